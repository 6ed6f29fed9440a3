//! Deadlines that move with every request without touching the runtime's timer wheel.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// A deadline that is cheap to postpone: it stays armed for the earlier time, and looks again when that comes.
#[derive(Default)]
pub struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    pub fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if sleep.deadline() > deadline {
            sleep.as_mut().reset(deadline);
        }
        loop {
            ready!(sleep.as_mut().poll(cx));
            if sleep.deadline() >= deadline {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline);
        }
    }
}

/// Measures how long a peer has kept us waiting. Time in which we were not waiting does not count.
#[derive(Default)]
pub struct InactivityTimer {
    timer: Timer,
    since: Option<Instant>,
}

impl InactivityTimer {
    pub fn reset(&mut self) {
        self.since = None;
    }

    pub fn poll_exceeds(&mut self, cx: &mut Context<'_>, limit: Duration) -> Poll<()> {
        let since = *self.since.get_or_insert_with(Instant::now);
        self.timer.poll_until(cx, since + limit)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn progress_restarts_the_count_and_a_shorter_limit_takes_effect() {
        let (mut inactivity, start) = (InactivityTimer::default(), Instant::now());
        let seconds = Duration::from_secs;
        for _ in 0..3 {
            assert!(
                timeout(seconds(7), poll_fn(|cx| inactivity.poll_exceeds(cx, seconds(10)))).await.is_err()
            );
            inactivity.reset();
        }
        poll_fn(|cx| inactivity.poll_exceeds(cx, seconds(1))).await;
        assert_eq!(start.elapsed().as_secs(), 22);
    }
}
