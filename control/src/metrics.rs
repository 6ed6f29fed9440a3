//! The control half's own figures. Labels come from fixed lists, so the number of series is bounded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use compiler::objects::Kind;
use compiler::{Code, Diagnostic};
use parking_lot::Mutex;
use postern_core::spec::Spec;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Histogram, HistogramOpts, IntCounterVec, IntGauge, IntGaugeVec, Opts};

use crate::digest::digest;

const NO_LABELS: &[&str] = &[];

/// A handle to register with Prometheus.
#[derive(Clone)]
pub struct Metrics(Arc<Figures>);

struct Figures {
    last_heard: Mutex<BTreeMap<Kind, Instant>>,
    staleness: GaugeVec,
    last_good: IntGauge,
    diagnostics: IntGaugeVec,
    compile_time: Histogram,
    /// The live table, until a scrape has worked out its digest. No table waits for that.
    undigested: Mutex<Option<Spec>>,
    /// This and the next are vectors without labels, so that they have no series until they have a value.
    digest: IntGaugeVec,
    leader: IntGaugeVec,
    writes: IntCounterVec,
    reviews: IntCounterVec,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Figures::new().expect("the names, labels and buckets are constant and valid")))
    }

    /// The API server has shown that our copy of this kind is current.
    pub(crate) fn heard_from(&self, kind: Kind) {
        self.0.last_heard.lock().insert(kind, Instant::now());
    }

    pub(crate) fn compiled_in(&self, time: Duration) {
        self.0.compile_time.observe(time.as_secs_f64());
    }

    pub(crate) fn set_table(&self, spec: Spec) {
        *self.0.undigested.lock() = Some(spec);
    }

    pub(crate) fn set_leader(&self, leads: bool) {
        self.0.leader.with_label_values(NO_LABELS).set(leads.into());
    }

    pub(crate) fn count_write(&self, kind: &str, result: &str) {
        self.0.writes.with_label_values(&[kind, result]).inc();
    }

    pub(crate) fn count_review(&self, result: &str) {
        self.0.reviews.with_label_values(&[result]).inc();
    }

    /// Every code has a series, so that an alert can see one rise from zero.
    pub(crate) fn set_diagnostics(&self, diagnostics: &[Arc<Diagnostic>]) {
        let mut counts: BTreeMap<Code, i64> =
            Code::ALL.iter().filter(|code| !code.is_found_on_request()).map(|code| (*code, 0)).collect();
        for diagnostic in diagnostics {
            *counts.entry(diagnostic.code).or_default() += 1;
        }
        for (code, count) in &counts {
            self.0.diagnostics.with_label_values(&[code.severity().name(), code.name()]).set(*count);
        }
        self.0
            .last_good
            .set(counts.iter().filter(|(code, _)| code.uses_last_good()).map(|(_, count)| count).sum());
    }

    fn collectors(&self) -> [&dyn Collector; 8] {
        let Figures {
            staleness, last_good, diagnostics, compile_time, digest, leader, writes, reviews, ..
        } = &*self.0;
        [staleness, last_good, diagnostics, compile_time, digest, leader, writes, reviews]
    }
}

impl Collector for Metrics {
    fn desc(&self) -> Vec<&Desc> {
        self.collectors().into_iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        for (kind, heard) in &*self.0.last_heard.lock() {
            self.0.staleness.with_label_values(&[kind.name()]).set(heard.elapsed().as_secs_f64());
        }
        let table = self.0.undigested.lock().take();
        if let Some(table) = table {
            self.0.digest.with_label_values(NO_LABELS).set(digest(&table).into());
        }
        let families = self.collectors().into_iter().flat_map(Collector::collect);
        families.filter(|family| !family.get_metric().is_empty()).collect()
    }
}

impl Figures {
    fn new() -> prometheus::Result<Self> {
        let staleness = Opts::new(
            "postern_watch_staleness_seconds",
            "Time since the API server last confirmed our copy of this kind. A quiet watch reaches --watch-timeout.",
        );
        let last_good = Opts::new(
            "postern_last_good_in_use",
            "Certificates, header rules, ConfigMaps and manifests served from a last good value, which a restart would forget.",
        );
        let diagnostics = Opts::new("postern_diagnostics", "Diagnostics that apply to the live table.");
        let compile_time =
            HistogramOpts::new("postern_compile_duration_seconds", "Time taken to compile a table.");
        let digest = Opts::new(
            "postern_table_digest",
            "A hash of the live routes, certificates and settings. Replicas of one version that route alike have the same.",
        );
        let leader =
            Opts::new("postern_leader", "1 in the replica that writes to the cluster, 0 in the others.");
        let writes = Opts::new(
            "postern_api_writes_total",
            "Writes of a Lease, a status, a Gateway's Service, a bridge's route, the webhook's certificate or an Event. The result is ok, conflict, missing, denied or failed.",
        );
        let reviews = Opts::new(
            "postern_webhook_reviews_total",
            "The admission webhook's answers. The result is allowed, denied, warned (by --webhook-warn-only) or unchecked.",
        );
        Ok(Self {
            reviews: IntCounterVec::new(reviews, &["result"])?,
            undigested: Mutex::default(),
            digest: IntGaugeVec::new(digest, NO_LABELS)?,
            leader: IntGaugeVec::new(leader, NO_LABELS)?,
            writes: IntCounterVec::new(writes, &["kind", "result"])?,
            last_heard: Mutex::default(),
            staleness: GaugeVec::new(staleness, &["kind"])?,
            last_good: IntGauge::with_opts(last_good)?,
            diagnostics: IntGaugeVec::new(diagnostics, &["severity", "code"])?,
            compile_time: Histogram::with_opts(
                compile_time.buckets(vec![0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0]),
            )?,
        })
    }
}
