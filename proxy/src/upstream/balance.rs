//! Chooses an endpoint: each in turn while they are alike, and a slow one less often.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::endpoint::Endpoint;

/// An endpoint is slow when it costs more than this many times another.
const ALIKE_RATIO: u64 = 3;
/// A slow endpoint keeps at least one turn in this many, so that we notice when it recovers.
const RAREST_TURN: u64 = 32;

/// `endpoints` is not empty. Ejected and tried ones are used only when nothing else is left.
pub fn pick<'a>(
    endpoints: &'a [Arc<Endpoint>],
    turn: &AtomicUsize,
    tried: &[Arc<Endpoint>],
) -> &'a Arc<Endpoint> {
    let untried = |endpoint: &Arc<Endpoint>| !tried.iter().any(|tried| Arc::ptr_eq(tried, endpoint));
    let usable = |endpoint: &Arc<Endpoint>| untried(endpoint) && !endpoint.is_ejected();
    let from = |start: usize| {
        (0..endpoints.len()).map(move |step| &endpoints[start.wrapping_add(step) % endpoints.len()])
    };

    let start = turn.fetch_add(1, Relaxed);
    let Some((skipped, next)) = from(start).enumerate().find(|(_, endpoint)| usable(endpoint)) else {
        return from(start).find(|endpoint| untried(endpoint)).unwrap_or(&endpoints[start % endpoints.len()]);
    };
    if skipped > 0 {
        // Otherwise the neighbour of an ejected endpoint would take both turns.
        turn.fetch_add(skipped, Relaxed);
    }
    let rival =
        from(fastrand::usize(..endpoints.len())).find(|other| !Arc::ptr_eq(other, next) && usable(other));
    match rival.map(|rival| (rival, next.cost() / rival.cost())) {
        Some((rival, ratio)) if ratio > ALIKE_RATIO && fastrand::u64(..ratio.min(RAREST_TURN)) != 0 => rival,
        _ => next,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::spec::Reason;

    fn endpoints(count: u16) -> Vec<Arc<Endpoint>> {
        (0..count).map(|port| Arc::new(Endpoint::new(([192, 0, 2, 1], port).into()))).collect()
    }

    fn picks(endpoints: &[Arc<Endpoint>], tried: &[Arc<Endpoint>], count: usize) -> Vec<u16> {
        let turn = AtomicUsize::new(0);
        (0..count).map(|_| pick(endpoints, &turn, tried).address.port()).collect()
    }

    fn eject(endpoint: &Endpoint) {
        assert!((0..3).any(|_| endpoint.failed(Reason::ConnectRefused)));
    }

    #[test]
    fn endpoints_that_are_alike_take_turns() {
        let all = endpoints(3);
        all[1].answered(Duration::from_millis(40));
        assert_eq!(picks(&all, &[], 6), [0, 1, 2, 0, 1, 2]);
    }

    #[test]
    fn a_slow_endpoint_gets_less_but_not_nothing() {
        fastrand::seed(1);
        let all = endpoints(2);
        (0..20).for_each(|_| all[0].answered(Duration::from_millis(200)));
        let slow = picks(&all, &[], 1000).iter().filter(|port| **port == 0).count();
        assert!((5..100).contains(&slow), "{slow}");
    }

    #[tokio::test(start_paused = true)]
    async fn an_ejection_is_brief_and_never_covers_every_endpoint() {
        let all = endpoints(3);
        eject(&all[0]);
        assert_eq!(picks(&all, &[], 4), [1, 2, 1, 2]);
        assert_eq!(picks(&all, &all[1..], 2), [0, 0]);
        eject(&all[1]);
        eject(&all[2]);
        assert_eq!(picks(&all, &[], 3), [0, 1, 2]);
        tokio::time::advance(Duration::from_secs(6)).await;
        assert!(!all[0].is_ejected());
    }
}
