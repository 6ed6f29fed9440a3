//! The bridge's own figures, beside those of its watches and writes.

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{IntGaugeVec, Opts};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::plan::{Plan, State};
use super::route::Acceptance;
use crate::Metrics;

const STATES: [(State, &str); 4] = [
    (State::Current, "current"),
    (State::Pending, "pending"),
    (State::Waiting, "waiting"),
    (State::Invalid, "invalid"),
];
const ACCEPTANCES: [(Acceptance, &str); 3] = [
    (Acceptance::Accepted, "accepted"),
    (Acceptance::Unanswered, "unanswered"),
    (Acceptance::Rejected, "rejected"),
];

/// A handle to register with Prometheus.
#[derive(Clone)]
pub struct BridgeMetrics {
    pub(super) control: Metrics,
    ingresses: IntGaugeVec,
    routes: IntGaugeVec,
    has_plan: Arc<AtomicBool>,
}

impl BridgeMetrics {
    /// Whether it has seen the whole cluster.
    pub fn is_ready(&self) -> bool {
        self.has_plan.load(Ordering::Relaxed)
    }

    pub(super) fn show(&self, plan: &Plan) {
        for (state, name) in STATES {
            let count = plan.entries.iter().filter(|entry| entry.state == state).count();
            self.ingresses.with_label_values(&[name]).set(count as i64);
        }
        for (acceptance, name) in ACCEPTANCES {
            let count = plan.acceptances.iter().filter(|found| **found == acceptance).count();
            self.routes.with_label_values(&[name]).set(count as i64);
        }
        self.has_plan.store(true, Ordering::Relaxed);
    }

    fn collectors(&self) -> [&dyn Collector; 3] {
        [&self.control, &self.ingresses, &self.routes]
    }
}

impl Default for BridgeMetrics {
    fn default() -> Self {
        let by_state = |name, help| {
            IntGaugeVec::new(Opts::new(name, help), &["state"])
                .expect("the name and label are constant and valid")
        };
        Self {
            control: Metrics::new(),
            ingresses: by_state(
                "postern_bridge_ingresses",
                "The bridge's Ingresses. The state is current, pending (a write is due or failing), waiting or invalid.",
            ),
            routes: by_state(
                "postern_bridge_routes",
                "The bridge's routes, by what their Gateways say: accepted, rejected or unanswered.",
            ),
            has_plan: Arc::default(),
        }
    }
}

impl Collector for BridgeMetrics {
    fn desc(&self) -> Vec<&Desc> {
        self.collectors().into_iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        self.collectors().into_iter().flat_map(Collector::collect).collect()
    }
}
