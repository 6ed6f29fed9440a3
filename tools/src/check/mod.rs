//! What `check` found, for a person and as JSON.

mod excerpt;
mod findings;
pub mod text;

use std::time::{SystemTime, UNIX_EPOCH};

pub use findings::{Finding, Findings};

/// In seconds since the Unix epoch.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs().cast_signed())
}
