//! The control half's own figures.

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;

/// A handle to register with Prometheus.
#[derive(Clone)]
pub struct Metrics(pub(crate) ());

impl Collector for Metrics {
    fn desc(&self) -> Vec<&Desc> {
        Vec::new()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        Vec::new()
    }
}
