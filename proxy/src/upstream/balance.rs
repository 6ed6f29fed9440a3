//! Chooses an endpoint. By default: round-robin while they are alike, and a slow one less often.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::endpoint::Endpoint;

/// An endpoint is slow when it costs more than this many times another.
const ALIKE_RATIO: u64 = 3;
/// A slow endpoint keeps at least one request in this many, so that we notice when it recovers.
const RAREST_TURN: u64 = 32;
/// How many endpoints a key is ranked against. Replicas of different releases must agree on it.
const CANDIDATES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    Adaptive,
    RoundRobin,
    /// One of the `spread` endpoints that rank highest for the key.
    Hashed {
        key: u64,
        spread: usize,
    },
    Pinned {
        address: SocketAddr,
        may_move: bool,
    },
}

impl Choice {
    pub fn hashed(key: &[u8], subset: Option<NonZeroU16>) -> Self {
        Self::Hashed { key: digest(key), spread: subset.map_or(1, |size| size.get().into()) }
    }
}

/// A backend's endpoints in the order of their hashes, so that a key is ranked only against those that follow it.
/// It is made when a key first needs it.
#[derive(Default)]
pub struct Ring(OnceLock<Box<[Point]>>);

struct Point {
    hash: u64,
    address: SocketAddr,
    position: usize,
}

impl Ring {
    /// The endpoint that a key belongs to. Every replica agrees, and adding or removing one moves its own keys. With
    /// more than [`CANDIDATES`] endpoints, about as many other keys move too.
    pub fn owner<'a>(&self, endpoints: &'a [Arc<Endpoint>], key: &[u8]) -> Option<&'a Arc<Endpoint>> {
        let best = self.ranked(endpoints, digest(key), CANDIDATES).max();
        best.map(|(_, position)| &endpoints[position])
    }

    /// The rank and the position of each of the key's candidates.
    fn ranked(
        &self,
        endpoints: &[Arc<Endpoint>],
        key: u64,
        count: usize,
    ) -> impl Iterator<Item = (u64, usize)> {
        let points = self.0.get_or_init(|| {
            let addresses = endpoints.iter().map(|endpoint| endpoint.address).enumerate();
            let mut points: Box<[Point]> = addresses
                .map(|(position, address)| Point { hash: rank(0, address), address, position })
                .collect();
            points.sort_unstable_by_key(|point| (point.hash, point.position));
            points
        });
        let (before, after) = points.split_at(points.partition_point(|point| point.hash < key));
        after.iter().chain(before).take(count).map(move |point| (rank(key, point.address), point.position))
    }
}

/// `endpoints` is sorted and not empty. Ejected and tried ones are used only when nothing else is left, or when pinned.
pub fn pick<'a>(
    choice: Choice,
    endpoints: &'a [Arc<Endpoint>],
    ring: &Ring,
    cursor: &AtomicU32,
    tried: &[Arc<Endpoint>],
) -> &'a Arc<Endpoint> {
    let untried = |endpoint: &Arc<Endpoint>| !tried.iter().any(|tried| Arc::ptr_eq(tried, endpoint));
    let usable = |endpoint: &Arc<Endpoint>| untried(endpoint) && !endpoint.is_ejected();
    let from = |start: usize| {
        (0..endpoints.len()).map(move |step| &endpoints[start.wrapping_add(step) % endpoints.len()])
    };

    let bound = match choice {
        Choice::Adaptive | Choice::RoundRobin => None,
        Choice::Pinned { address, may_move } => {
            let position = endpoints.binary_search_by_key(&address, |endpoint| endpoint.address);
            position
                .ok()
                .map(|position| &endpoints[position])
                .filter(|endpoint| !may_move || usable(endpoint))
        }
        Choice::Hashed { key, spread } => {
            let ranked = || ring.ranked(endpoints, key, spread.max(CANDIDATES));
            // Nearly always the best one will do, and then no other's health is read.
            let best = ranked().filter(|_| spread == 1).max().map(|(_, position)| &endpoints[position]);
            best.filter(|endpoint| usable(endpoint)).or_else(|| {
                let mut ranked: Vec<_> =
                    ranked().filter(|(_, position)| usable(&endpoints[*position])).collect();
                let place =
                    ranked.len().checked_sub(1 + fastrand::usize(..spread.min(ranked.len()).max(1)))?;
                Some(&endpoints[ranked.select_nth_unstable(place).1.1])
            })
        }
    };
    if let Some(endpoint) = bound {
        return endpoint;
    }

    let start = cursor.fetch_add(1, Relaxed) as usize;
    let Some((skipped, next)) = from(start).enumerate().find(|(_, endpoint)| usable(endpoint)) else {
        return from(start).find(|endpoint| untried(endpoint)).unwrap_or(&endpoints[start % endpoints.len()]);
    };
    if skipped > 0 {
        // Otherwise the neighbour of an ejected endpoint would take both shares.
        cursor.fetch_add(skipped as u32, Relaxed);
    }
    if choice == Choice::RoundRobin {
        return next;
    }
    let competitor =
        from(fastrand::usize(..endpoints.len())).find(|other| !Arc::ptr_eq(other, next) && usable(other));
    match competitor.map(|competitor| (competitor, next.cost() / competitor.cost())) {
        Some((competitor, ratio)) if ratio > ALIKE_RATIO && fastrand::u64(..ratio.min(RAREST_TURN)) != 0 => {
            competitor
        }
        _ => next,
    }
}

/// Rendezvous hashing. It is fixed here, because replicas of different releases must agree.
fn rank(key: u64, address: SocketAddr) -> u64 {
    let bits = match address.ip() {
        IpAddr::V4(ip) => u128::from(ip.to_bits()),
        IpAddr::V6(ip) => ip.to_bits(),
    };
    [bits as u64, (bits >> 64) as u64, address.port().into()].into_iter().fold(key, mix)
}

fn digest(key: &[u8]) -> u64 {
    key.iter().fold(0, |state, byte| mix(state, u64::from(*byte)))
}

/// SplitMix64's step.
fn mix(state: u64, value: u64) -> u64 {
    let bits = (state ^ value).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use postern_core::spec::Reason;

    fn endpoints(count: u16) -> Vec<Arc<Endpoint>> {
        (0..count).map(|port| Arc::new(Endpoint::new(([192, 0, 2, 1], port).into()))).collect()
    }

    fn picks(endpoints: &[Arc<Endpoint>], tried: &[Arc<Endpoint>], count: usize) -> Vec<u16> {
        let cursor = AtomicU32::new(0);
        (0..count)
            .map(|_| pick(Choice::Adaptive, endpoints, &Ring::default(), &cursor, tried).address.port())
            .collect()
    }

    fn eject(endpoint: &Endpoint) {
        assert!((0..3).any(|_| endpoint.failed(Reason::ConnectRefused)));
    }

    #[test]
    fn endpoints_that_are_alike_get_round_robin() {
        let all = endpoints(3);
        all[1].answered(tokio::time::Instant::now(), Duration::from_millis(40));
        assert_eq!(picks(&all, &[], 6), [0, 1, 2, 0, 1, 2]);
    }

    #[test]
    fn keys_spread_evenly_and_only_a_removed_endpoints_keys_move() {
        let all = endpoints(4);
        let port = |endpoints: &[Arc<Endpoint>], key: u32| {
            Ring::default().owner(endpoints, key.to_string().as_bytes()).unwrap().address.port()
        };
        let moved = (0..4000).filter(|key| port(&all, *key) != port(&all[1..], *key));
        assert!((900..1100).contains(&moved.inspect(|key| assert_eq!(port(&all, *key), 0)).count()));
    }

    #[test]
    fn among_many_endpoints_keys_spread_and_few_move() {
        let ports = |endpoints: &[Arc<Endpoint>]| {
            let (ring, cursor) = (Ring::default(), AtomicU32::new(0));
            Vec::from_iter((0..50_000).map(|key: u32| {
                let key = key.to_string().into_bytes();
                let picked = pick(Choice::hashed(&key, None), endpoints, &ring, &cursor, &[]);
                assert_eq!(picked.address, ring.owner(endpoints, &key).unwrap().address);
                picked.address.port()
            }))
        };
        let all = endpoints(250);
        let (before, after) = (ports(&all), ports(&all[1..]));
        let mut shares = [0; 250];
        before.iter().for_each(|port| shares[usize::from(*port)] += 1);
        assert!(shares.iter().all(|share| (100..320).contains(share)), "{shares:?}");
        let moved = before.iter().zip(&after).filter(|(before, after)| before != after).count();
        assert!((shares[0]..shares[0] * 5 / 2).contains(&moved), "{moved}");
    }

    #[test]
    fn a_slow_endpoint_gets_less_but_not_nothing() {
        fastrand::seed(1);
        let all = endpoints(2);
        (0..20).for_each(|_| all[0].answered(tokio::time::Instant::now(), Duration::from_millis(200)));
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
