//! Request counts and latencies. Every label comes from the table or from a closed set, never from a client.

use http::StatusCode;
use postern_core::spec::{HostPattern, Name, Reason};
use smallvec::SmallVec;

use super::histogram::{Histogram, Scale};
use super::nginx_metrics::{NginxKey, NginxTotals};
use super::record::Record;
use super::registry::{Registry, Sharded};

pub const LATENCY: Scale = Scale {
    bounds: &[
        1_000, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000, 5_000_000,
        10_000_000, 30_000_000,
    ],
    per_unit: 1e6,
};

pub type Series = Sharded<SeriesKey, Totals>;

pub struct SeriesSet {
    pub native: Registry<SeriesKey, Totals>,
    /// Only when ingress-nginx's metrics are exported too.
    pub nginx: Option<Registry<NginxKey, NginxTotals>>,
    /// Their `host` label is empty, which to Prometheus is the same as absent.
    pub omits_nginx_host: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SeriesKey {
    pub namespace: Name,
    pub ingress: Name,
    pub service: Name,
    /// The pattern, not the name that the client sent.
    pub host: Name,
}

/// What every request writes comes first, so that it touches few cache lines.
#[derive(Clone, Default)]
#[repr(C)]
pub struct Totals {
    pub request_bytes: u64,
    pub response_bytes: u64,
    pub requests: SmallVec<[(Outcome, u64); 1]>,
    pub duration: Histogram,
    pub upstream: Histogram,
}

type Outcome = (StatusCode, Option<Reason>);

impl SeriesKey {
    /// For the requests to a host that none of its routes takes.
    pub fn unrouted(host: &HostPattern) -> Self {
        Self { host: host.label(), ..Self::default() }
    }
}

impl SeriesSet {
    pub fn new(workers: usize, with_nginx: bool) -> Self {
        Self {
            native: Registry::new(workers),
            nginx: with_nginx.then(|| Registry::new(workers)),
            omits_nginx_host: false,
        }
    }

    pub fn tidy(&self) {
        self.native.tidy();
        self.nginx.iter().for_each(Registry::tidy);
    }
}

impl Totals {
    pub fn record(&mut self, record: &Record<'_>) {
        self.count((record.status, record.reason), 1);
        // A tunnel's lifetime is not a latency.
        let is_tunnel = record.status == StatusCode::SWITCHING_PROTOCOLS;
        self.duration
            .observe_time(&LATENCY, record.trace.latency.filter(|_| is_tunnel).unwrap_or(record.duration));
        if let Some(latency) = record.trace.latency {
            self.upstream.observe_time(&LATENCY, latency);
        }
        self.request_bytes += record.received_bytes;
        self.response_bytes += record.sent_bytes;
    }

    pub fn of(series: &Series) -> Self {
        let mut sum = Self::default();
        for shard in series.copies() {
            shard.requests.iter().for_each(|(outcome, count)| sum.count(*outcome, *count));
            sum.duration.add(&shard.duration);
            sum.upstream.add(&shard.upstream);
            sum.request_bytes += shard.request_bytes;
            sum.response_bytes += shard.response_bytes;
        }
        sum.requests.sort_unstable();
        sum
    }

    fn count(&mut self, outcome: Outcome, more: u64) {
        match self.requests.iter_mut().find(|(known, _)| *known == outcome) {
            Some((_, count)) => *count += more,
            None => self.requests.push((outcome, more)),
        }
    }
}
