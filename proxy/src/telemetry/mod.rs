//! Metrics, the access log, spans and live views. Workers write to their own shards, and never wait for a reader.

mod access_log;
mod activity;
mod clock;
mod counters;
mod histogram;
mod line_format;
mod metrics;
mod nginx_metrics;
mod readings;
mod record;
mod registry;
mod scrape;
mod series;
mod sink;
mod streams;
mod traces;
mod watchers;

pub(crate) use access_log::AccessLog;
pub use access_log::{AccessLogConfig, Field, LogFormat};
pub use activity::{History, RouteKey, Sample};
pub(crate) use clock::Clock;
pub(crate) use counters::{Counters, Dropped};
pub use metrics::METRICS;
pub(crate) use metrics::write_metrics;
pub use nginx_metrics::{NGINX_METRICS, NginxIdentity};
pub(crate) use nginx_metrics::{NginxKey, NginxSeries};
pub(crate) use readings::{Readings, TableReadings};
pub(crate) use record::{Record, ResponseHeaders};
pub use scrape::Metric;
pub(crate) use series::{Series, SeriesKey, SeriesSet};
pub use sink::LogSink;
pub(crate) use streams::{StreamCounters, StreamRecord};
pub(crate) use traces::{Exporter, RequestSpan};
pub use watchers::{Entry, Finished, Tail, Watchers};
