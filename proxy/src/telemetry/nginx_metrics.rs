//! ingress-nginx's metric names and labels, for the dashboards, alerts and Flagger checks written against them.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use http::StatusCode;
use postern_core::spec::Name;
use prometheus::proto::MetricFamily;
use prometheus::proto::MetricType::{COUNTER, GAUGE, HISTOGRAM};

use super::histogram::{Histogram, Scale};
use super::readings::Readings;
use super::record::{Record, known_method};
use super::registry::Sharded;
use super::scrape::{Metric, Scrape, metrics};
use super::series::{LATENCY, SeriesKey, Totals};

const TIME: Scale = Scale { bounds: LATENCY.bounds.split_at(12).0.split_at(1).1, ..LATENCY };
const SIZE: Scale = Scale { bounds: &[10, 20, 30, 40, 50, 60, 70, 80, 90, 100], per_unit: 1.0 };
const SENT: Scale =
    Scale { bounds: &[10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000], per_unit: 1.0 };

/// The labels that every one of these series has.
#[derive(Clone, Debug)]
pub struct NginxIdentity {
    pub controller_class: String,
    pub namespace: String,
    pub pod: String,
    /// Whether requests are counted for each host.
    pub labels_hosts: bool,
}

pub type NginxSeries = Sharded<NginxKey, NginxTotals>;

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NginxKey {
    /// A canary's traffic keeps its primary's labels.
    pub primary: SeriesKey,
    pub path: Name,
    pub canary: Name,
}

/// By method and status. The histograms are in the order of `HISTOGRAMS`.
#[derive(Clone, Default)]
pub struct NginxTotals(Vec<(Outcome, [Histogram; HISTOGRAMS.len()])>);

type Outcome = (&'static str, StatusCode);

metrics! {
    NGINX_METRICS:
    REQUESTS COUNTER "nginx_ingress_controller_requests" [namespace, ingress, service, host, path, canary, method, status]
        "Finished requests.",
    REQUEST_TIME HISTOGRAM "nginx_ingress_controller_request_duration_seconds" [namespace, ingress, service, host, path, canary, method, status]
        "Time from a request's head to the end of its response.",
    RESPONSE_TIME HISTOGRAM "nginx_ingress_controller_response_duration_seconds" [namespace, ingress, service, host, path, canary, method, status]
        "Time from the start of the last attempt to the end of the response.",
    HEADER_TIME HISTOGRAM "nginx_ingress_controller_header_duration_seconds" [namespace, ingress, service, host, path, canary, method, status]
        "Time from the start of the last attempt to the head of the response.",
    CONNECT_TIME HISTOGRAM "nginx_ingress_controller_connect_duration_seconds" [namespace, ingress, service, host, path, canary, method, status]
        "Time to connect to the endpoint, which is zero for a pooled connection.",
    REQUEST_SIZE HISTOGRAM "nginx_ingress_controller_request_size" [namespace, ingress, service, host, path, canary, method, status]
        "Bytes of a request's head and body.",
    RESPONSE_SIZE HISTOGRAM "nginx_ingress_controller_response_size" [namespace, ingress, service, host, path, canary, method, status]
        "Bytes of a response's body.",
    BYTES_SENT HISTOGRAM "nginx_ingress_controller_bytes_sent" [namespace, ingress, service, host, path, canary, method, status]
        "Bytes of a response's body, in wider buckets.",
    CONNECTIONS GAUGE "nginx_ingress_controller_nginx_process_connections" [state]
        "Open client connections. Only the state `active` is exported.",
    ACCEPTED COUNTER "nginx_ingress_controller_nginx_process_connections_total" [state]
        "Accepted client connections.",
    ALL_REQUESTS COUNTER "nginx_ingress_controller_nginx_process_requests_total" []
        "Finished requests of every current route.",
    CPU COUNTER "nginx_ingress_controller_nginx_process_cpu_seconds_total" []
        "The process's CPU time.",
    MEMORY GAUGE "nginx_ingress_controller_nginx_process_resident_memory_bytes" []
        "The process's resident memory.",
    RELOADS COUNTER "nginx_ingress_controller_success" []
        "Applied tables.",
    CONFIG_HASH GAUGE "nginx_ingress_controller_config_hash" []
        "The table's version. Dashboards fill their pickers from this series.",
    RELOADED GAUGE "nginx_ingress_controller_config_last_reload_successful" []
        "1 once a table is live, since applying one cannot fail.",
    RELOADED_AT GAUGE "nginx_ingress_controller_config_last_reload_successful_timestamp_seconds" []
        "When the live table was applied.",
    EXPIRY GAUGE "nginx_ingress_controller_ssl_expire_time_seconds" [host, namespace, secret_name]
        "When each host's certificate expires.",
}

const HISTOGRAMS: [(&Metric, &Scale); 7] = [
    (REQUEST_TIME, &TIME),
    (RESPONSE_TIME, &TIME),
    (HEADER_TIME, &TIME),
    (CONNECT_TIME, &TIME),
    (REQUEST_SIZE, &SIZE),
    (RESPONSE_SIZE, &SIZE),
    (BYTES_SENT, &SENT),
];

impl NginxTotals {
    pub fn record(&mut self, record: &Record<'_>) {
        let method = known_method(&record.request.method).unwrap_or("invalid_method");
        let (trace, key) = (record.trace, (method, record.status));
        let position =
            self.0.binary_search_by_key(&key, |(outcome, _)| *outcome).unwrap_or_else(|position| {
                // Most routes have one or two, and each is large.
                self.0.reserve_exact(1);
                self.0.insert(position, (key, Default::default()));
                position
            });
        let [request, response, header, connect, request_size, response_size, sent] = &mut self.0[position].1;
        request.observe_time(&TIME, record.duration);
        if let Some(started) = trace.started {
            response.observe_time(&TIME, record.duration.saturating_sub(started - record.started));
        }
        if let Some(latency) = trace.latency {
            header.observe_time(&TIME, latency);
            connect.observe_time(&TIME, trace.connecting);
        }
        request_size.observe(&SIZE, record.request_length());
        response_size.observe(&SIZE, record.sent_bytes);
        sent.observe(&SENT, record.sent_bytes);
    }
}

/// `process` holds the usual `process_*` metrics.
pub fn write(
    readings: &Readings<'_>,
    identity: &NginxIdentity,
    process: &[MetricFamily],
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut scrape = Scrape::new(
        out,
        &[
            ("controller_class", &identity.controller_class),
            ("controller_namespace", &identity.namespace),
            ("controller_pod", &identity.pod),
        ],
    );
    let series = readings.series;
    let (native, theirs) = (series.native.active(), series.nginx.as_ref().map(|registry| registry.active()));
    requests(&theirs.unwrap_or_default(), &mut scrape)?;
    scrape.add(
        ALL_REQUESTS,
        &[],
        native.iter().map(|series| Totals::of(series).duration.count()).sum::<u64>(),
    )?;
    scrape.add(CONNECTIONS, &["active"], readings.open_connections())?;
    scrape.add(ACCEPTED, &["accepted"], readings.counters.accepted.load(Relaxed))?;

    let sample = |name: &str| process.iter().find(|family| family.name() == name)?.get_metric().first();
    if let (Some(cpu), Some(memory)) =
        (sample("process_cpu_seconds_total"), sample("process_resident_memory_bytes"))
    {
        scrape.add(CPU, &[], cpu.get_counter().get_value())?;
        scrape.add(MEMORY, &[], memory.get_gauge().get_value())?;
    }

    let table = &readings.table;
    scrape.add(RELOADS, &[], table.version)?;
    scrape.add(CONFIG_HASH, &[], table.version)?;
    scrape.add(RELOADED, &[], f64::from(table.applied.is_some()))?;
    if let Some(applied) = table.applied.and_then(|applied| applied.duration_since(UNIX_EPOCH).ok()) {
        scrape.add(RELOADED_AT, &[], applied.as_secs())?;
    }
    // A series that came twice would fail the whole scrape.
    let expiries = (table.certificates.iter())
        .filter_map(|(host, it)| Some(((host.as_ref()?, &it.secret), it.certificate.not_after)));
    for ((host, secret), expiry) in BTreeMap::from_iter(expiries) {
        scrape.add(EXPIRY, &[host, &secret.namespace, &secret.name], expiry)?;
    }
    Ok(())
}

fn requests(active: &[Arc<NginxSeries>], scrape: &mut Scrape<'_>) -> io::Result<()> {
    for_each_outcome(active, 0, |labels, histogram| scrape.add(REQUESTS, labels, histogram.count()))?;
    HISTOGRAMS.into_iter().enumerate().try_for_each(|(position, (metric, scale))| {
        for_each_outcome(active, position, |labels, histogram| {
            scrape.add_histogram(metric, labels, scale, histogram)
        })
    })
}

/// With the histogram at this position of `HISTOGRAMS`, unless it is empty.
fn for_each_outcome(
    active: &[Arc<NginxSeries>],
    position: usize,
    mut add: impl FnMut(&[&str], &Histogram) -> io::Result<()>,
) -> io::Result<()> {
    for series in active {
        let mut sums = BTreeMap::<_, Histogram>::new();
        for (outcome, histograms) in series.copies().flat_map(|shard| shard.0) {
            sums.entry(outcome).or_default().add(&histograms[position]);
        }
        let NginxKey { primary: SeriesKey { namespace, ingress, service, host }, path, canary } = &series.key;
        for ((method, status), sum) in sums.iter().filter(|(_, sum)| sum.count() > 0) {
            add(&[namespace, ingress, service, host, path, canary, method, status.as_str()], sum)?;
        }
    }
    Ok(())
}
