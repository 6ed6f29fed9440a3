//! The time of day as text, formatted once a second.

use std::cell::{Ref, RefCell};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderValue;

#[derive(Default)]
pub struct Clock(RefCell<Option<Second>>);

pub struct Second {
    since_epoch: u64,
    /// As the Date header has it.
    pub date: HeaderValue,
    /// RFC 3339, up to the fraction.
    pub iso: String,
    /// As the common log format has it.
    pub common: String,
}

impl Clock {
    /// The current second, and the milliseconds into it.
    pub fn now(&self) -> (Ref<'_, Second>, u32) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        if self.0.borrow().as_ref().is_none_or(|second| second.since_epoch != now.as_secs()) {
            let time = UNIX_EPOCH + Duration::from_secs(now.as_secs());
            // Such as `Fri, 20 Mar 2026 10:00:00 GMT`, with fields of fixed width.
            let date = httpdate::fmt_http_date(time);
            self.0.replace(Some(Second {
                since_epoch: now.as_secs(),
                common: format!("{}:{} +0000", date[5..16].replace(' ', "/"), &date[17..25]),
                date: HeaderValue::try_from(date).expect("a date is visible ASCII"),
                iso: humantime::format_rfc3339_seconds(time).to_string().replace('Z', ""),
            }));
        }
        (Ref::map(self.0.borrow(), |second| second.as_ref().expect("it was set above")), now.subsec_millis())
    }
}
