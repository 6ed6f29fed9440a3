//! ingress-nginx's metric names and labels, for the dashboards, alerts and Flagger checks written against them.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use http::{Method, StatusCode};
use postern_core::spec::Name;
use prometheus::proto::MetricFamily;
use prometheus::proto::MetricType::{COUNTER, GAUGE, HISTOGRAM};

use super::histogram::{Histogram, Scale};
use super::readings::Readings;
use super::record::Record;
use super::registry::Sharded;
use super::scrape::{Metric, Scrape, metrics};
use super::series::{LATENCY, SeriesKey, Totals};

const TIME: Scale = Scale { bounds: LATENCY.bounds.split_at(12).0.split_at(1).1, ..LATENCY };
const SIZE: Scale = Scale { bounds: &[10, 20, 30, 40, 50, 60, 70, 80, 90, 100], per_unit: 1.0 };
const SENT: Scale =
    Scale { bounds: &[10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000], per_unit: 1.0 };
const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"];

/// The labels that every one of these series has.
#[derive(Clone, Debug)]
pub struct NginxIdentity {
    pub controller_class: String,
    pub namespace: String,
    pub pod: String,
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
pub struct NginxTotals(BTreeMap<(&'static str, StatusCode), Box<[Histogram; HISTOGRAMS.len()]>>);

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
        let (trace, key) = (record.trace, (method_label(&record.request.method), record.status));
        let [request, response, header, connect, request_size, response_size, sent] =
            &mut **self.0.entry(key).or_default();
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
pub fn gather(
    readings: &Readings<'_>,
    identity: &NginxIdentity,
    process: &[MetricFamily],
) -> Vec<MetricFamily> {
    let mut scrape = Scrape::with_labels([
        ("controller_class", &identity.controller_class),
        ("controller_namespace", &identity.namespace),
        ("controller_pod", &identity.pod),
    ]);
    let (native, theirs) = {
        let mut series = readings.series.lock();
        (series.native.active(), series.nginx.as_mut().map(|registry| registry.active()))
    };
    theirs.iter().flatten().for_each(|series| requests(series, &mut scrape));
    scrape.add(
        ALL_REQUESTS,
        &[],
        native.iter().map(|series| Totals::of(series).duration.count()).sum::<u64>() as f64,
    );
    scrape.add(CONNECTIONS, &["active"], readings.open_connections() as f64);
    scrape.add(ACCEPTED, &["accepted"], readings.counters.accepted.load(Relaxed) as f64);

    let sample = |name: &str| process.iter().find(|family| family.name() == name)?.get_metric().first();
    if let (Some(cpu), Some(memory)) =
        (sample("process_cpu_seconds_total"), sample("process_resident_memory_bytes"))
    {
        scrape.add(CPU, &[], cpu.get_counter().get_value());
        scrape.add(MEMORY, &[], memory.get_gauge().get_value());
    }

    let table = &readings.table;
    scrape.add(RELOADS, &[], table.version as f64);
    scrape.add(CONFIG_HASH, &[], table.version as f64);
    scrape.add(RELOADED, &[], f64::from(table.applied.is_some()));
    if let Some(applied) = table.applied.and_then(|applied| applied.duration_since(UNIX_EPOCH).ok()) {
        scrape.add(RELOADED_AT, &[], applied.as_secs() as f64);
    }
    // A series that came twice would fail the whole scrape.
    let expiries = (table.certificates.iter())
        .filter_map(|(host, it)| Some(((host.as_ref()?, &it.secret), it.certificate.not_after)));
    for ((host, secret), expiry) in BTreeMap::from_iter(expiries) {
        scrape.add(EXPIRY, &[host, &secret.namespace, &secret.name], expiry as f64);
    }
    scrape.finish()
}

fn requests(series: &NginxSeries, scrape: &mut Scrape) {
    let mut sum = NginxTotals::default();
    for (outcome, histograms) in series.copies().flat_map(|shard| shard.0) {
        sum.0.entry(outcome).or_default().iter_mut().zip(&*histograms).for_each(|(sum, more)| sum.add(more));
    }
    let NginxKey { primary: SeriesKey { namespace, ingress, service, host }, path, canary } = &series.key;
    for ((method, status), histograms) in sum.0 {
        let labels = [&**namespace, ingress, service, host, path, canary, method, status.as_str()];
        scrape.add(REQUESTS, &labels, histograms[0].count() as f64);
        for ((metric, scale), histogram) in
            HISTOGRAMS.iter().zip(&*histograms).filter(|(_, found)| found.count() > 0)
        {
            scrape.add_histogram(metric, &labels, scale, histogram);
        }
    }
}

/// Clients choose the method, so only the usual ones become a label.
fn method_label(method: &Method) -> &'static str {
    METHODS.into_iter().find(|known| *known == method.as_str()).unwrap_or("invalid_method")
}
