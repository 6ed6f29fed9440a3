//! Keeps a failure that peers can repeat from flooding the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const INTERVAL: Duration = Duration::from_secs(1);

/// Holds when its line was last written.
pub struct LogLimit(Mutex<Option<Instant>>);

impl LogLimit {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn allows(&self) -> bool {
        let mut last = self.0.lock();
        last.take_if(|last| last.elapsed() >= INTERVAL);
        last.is_none() && last.replace(Instant::now()).is_none()
    }
}
