//! A progress bar on stderr. It appears only on a terminal and for work that lasts, and erases itself.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(200);
const WIDTH: u64 = 30;
const ERASE: &str = "\r\x1b[K";

pub struct Progress {
    label: &'static str,
    /// Zero for a stream of bytes whose length is unknown.
    total: u64,
    done: u64,
    /// `None` off a terminal.
    next_draw: Option<Instant>,
    is_shown: bool,
}

impl Progress {
    pub fn new(label: &'static str, total: u64) -> Self {
        let next_draw = stderr().is_terminal().then(|| Instant::now() + INTERVAL);
        Self { label, total, done: 0, next_draw, is_shown: false }
    }

    pub fn advance(&mut self, amount: u64) {
        self.done += amount;
        if self.next_draw.is_some_and(|next| next <= Instant::now()) {
            (self.next_draw, self.is_shown) = (Some(Instant::now() + INTERVAL), true);
            let _ = stderr().write_all(format!("{ERASE}{} {}", self.label, self.bar()).as_bytes());
        }
    }

    fn bar(&self) -> String {
        let Some(percent) = (self.done.min(self.total) * 100).checked_div(self.total) else {
            return format!("{} MB", self.done / 1_000_000);
        };
        format!("[{:1$}] {percent}%", "=".repeat((percent * WIDTH / 100) as usize), WIDTH as usize)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = stderr().write_all(ERASE.as_bytes());
        }
    }
}
