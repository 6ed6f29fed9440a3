//! The minimum rate of a request body. Only time in which we wait for the client, and nobody else, counts.

use std::num::NonZeroU32;
use std::time::Duration;

use tokio::time::Instant;

/// Waiting puts a client behind, and each byte makes some of that up. It never gets ahead, so a fast start buys
/// no trickle afterwards.
#[derive(Default)]
pub struct BodyRate {
    /// Bytes a second.
    pub minimum: Option<NonZeroU32>,
    behind: Duration,
    waiting_since: Option<Instant>,
}

impl BodyRate {
    /// Starts a wait, unless one is running. Gives how long it may last, for a client that may be `limit` behind.
    pub fn wait(&mut self, limit: Duration) -> Duration {
        if self.minimum.is_some() {
            self.waiting_since.get_or_insert_with(Instant::now);
        }
        limit.saturating_sub(self.behind)
    }

    /// Forgets a wait that was ended by something other than the client.
    pub fn interrupt(&mut self) {
        self.waiting_since = None;
    }

    pub fn received(&mut self, bytes: usize) {
        let Some(minimum) = self.minimum else { return };
        let waited = self.waiting_since.take().map_or(Duration::ZERO, |since| since.elapsed());
        self.behind =
            (self.behind + waited).saturating_sub(Duration::from_secs(bytes as u64) / minimum.get());
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_waits_count_and_a_fast_start_is_not_saved_up() {
        let seconds = Duration::from_secs;
        let mut rate = BodyRate { minimum: NonZeroU32::new(100), ..BodyRate::default() };
        rate.received(1 << 20);
        assert_eq!(rate.wait(seconds(60)), seconds(60));
        advance(seconds(10)).await;
        rate.received(100);
        advance(seconds(500)).await;
        rate.received(100);
        assert_eq!(rate.wait(seconds(60)), seconds(52));
        advance(seconds(500)).await;
        rate.interrupt();
        rate.received(800);
        assert_eq!(rate.wait(seconds(60)), seconds(60));
    }
}
