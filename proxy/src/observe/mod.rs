//! Metrics and the access log. Workers write to their own shards, and never wait for a reader.

mod access_log;
mod clock;
mod counters;
mod metrics;
mod series;
mod sink;

pub(crate) use access_log::AccessLog;
pub use access_log::{AccessLogConfig, Field};
pub(crate) use clock::Clock;
pub(crate) use counters::{Counters, Dropped};
pub(crate) use metrics::gather;
pub use metrics::{METRICS, Metric};
pub(crate) use series::{Series, SeriesKey, SeriesSet};
pub use sink::LogSink;
