//! Growing, jittered waits between attempts, so that replicas don't return to the API server in step.

use std::time::Duration;

use super::api::ApiError;

const FIRST: Duration = Duration::from_millis(200);
const LONGEST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Backoff {
    pub failures: u32,
}

impl Backoff {
    /// Counts a failure, and says how long to wait.
    pub fn fail(&mut self) -> Duration {
        let ceiling = FIRST.saturating_mul(2u32.saturating_pow(self.failures)).min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    /// The same, but no shorter than the API server asked for.
    pub fn after(&mut self, error: &ApiError) -> Duration {
        self.fail().max(error.retry_after())
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_grow_to_a_limit_and_start_again_after_a_success() {
        let mut backoff = Backoff::default();
        let waits: Vec<_> = (0..100).map(|_| backoff.fail()).collect();
        assert!(waits[..6].is_sorted() && waits[0] >= FIRST / 2);
        assert!(waits[6..].iter().all(|wait| (LONGEST / 2..=LONGEST).contains(wait)));
        assert_ne!(waits[98], waits[99]);
        backoff.reset();
        assert!(backoff.fail() <= FIRST);
    }
}
