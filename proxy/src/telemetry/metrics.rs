//! Declares the proxy's metrics, and reads them for a scrape.
//!
//! Series are made from live state on each scrape, so they go when their object goes.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use prometheus::proto::MetricFamily;
use prometheus::proto::MetricType::{COUNTER, GAUGE, HISTOGRAM};

use super::nginx_metrics::{self, NginxIdentity};
use super::readings::Readings;
use super::scrape::{Metric, Scrape, metrics};
use super::series::{LATENCY, Totals};

metrics! {
    METRICS:
    REQUESTS COUNTER "postern_requests_total" [namespace, ingress, service, host, status, reason]
        "Finished requests. The reason is empty when the backend's response went out whole.",
    DURATION HISTOGRAM "postern_request_duration_seconds" [namespace, ingress, service, host]
        "Time from a request's head to the end of its response.",
    UPSTREAM HISTOGRAM "postern_upstream_duration_seconds" [namespace, ingress, service, host]
        "Time from the start of the last attempt to the head of the backend's response.",
    REQUEST_BYTES COUNTER "postern_request_bytes_total" [namespace, ingress, service, host]
        "Bytes of request bodies.",
    RESPONSE_BYTES COUNTER "postern_response_bytes_total" [namespace, ingress, service, host]
        "Bytes of response bodies.",
    ENDPOINTS GAUGE "postern_backend_endpoints" [namespace, service, port]
        "Endpoints that may be given requests.",
    EJECTED GAUGE "postern_backend_endpoints_ejected" [namespace, service, port]
        "Endpoints that are passed over for now, because they keep failing.",
    RETRIES COUNTER "postern_backend_retries_total" [namespace, service, port]
        "Attempts after a request's first.",
    EJECTIONS COUNTER "postern_backend_ejections_total" [namespace, service, port]
        "Times that an endpoint was ejected.",
    CONNECTIONS GAUGE "postern_connections" []
        "Open client connections.",
    WORKER_CONNECTIONS GAUGE "postern_worker_connections" [worker]
        "Open client connections of each worker.",
    CONNECTION_LIMIT GAUGE "postern_connections_limit" []
        "The most client connections that may be open.",
    ACCEPTED COUNTER "postern_connections_total" []
        "Accepted client connections.",
    DROPPED COUNTER "postern_connections_dropped_total" [reason]
        "Client connections that were refused or closed for a limit, a deadline or an error.",
    STREAM_LIMIT COUNTER "postern_stream_limit_reached_total" []
        "Times that a request took the last stream that its HTTP/2 connection may have.",
    HANDSHAKES COUNTER "postern_tls_handshakes_total" [kind]
        "Completed TLS handshakes with clients, full or resumed.",
    EXPIRY GAUGE "postern_certificate_expiry_timestamp_seconds" [namespace, secret]
        "When each served certificate expires.",
    VERSION GAUGE "postern_table_version" []
        "The number of routing tables that this process has applied.",
    ROUTES GAUGE "postern_routes" []
        "Routes in the live table.",
    TASKS GAUGE "postern_tasks" []
        "Live tasks on the workers.",
    LOG_DROPPED COUNTER "postern_access_log_dropped_total" []
        "Access log lines that were dropped because their reader fell behind.",
}

pub fn gather(
    readings: &Readings<'_>,
    nginx: Option<&NginxIdentity>,
    process: &[MetricFamily],
) -> Vec<MetricFamily> {
    let mut scrape = Scrape::default();
    requests(readings, &mut scrape);
    table(readings, &mut scrape);
    connections(readings, &mut scrape);
    let nginx = nginx.into_iter().flat_map(|identity| nginx_metrics::gather(readings, identity, process));
    scrape.finish().into_iter().chain(nginx).collect()
}

fn requests(readings: &Readings<'_>, scrape: &mut Scrape) {
    let active = readings.series.lock().native.active();
    for series in active {
        let totals = Totals::of(&series);
        let key = &series.key;
        let labels = [&*key.namespace, &key.ingress, &key.service, &key.host];
        for ((status, reason), count) in totals.requests {
            let outcome = [status.as_str(), reason.map_or("", |reason| reason.name())];
            scrape.add(REQUESTS, &[&labels[..], &outcome].concat(), count as f64);
        }
        scrape.add_histogram(DURATION, &labels, &LATENCY, &totals.duration);
        if !key.service.is_empty() {
            scrape.add_histogram(UPSTREAM, &labels, &LATENCY, &totals.upstream);
        }
        scrape.add(REQUEST_BYTES, &labels, totals.request_bytes as f64);
        scrape.add(RESPONSE_BYTES, &labels, totals.response_bytes as f64);
    }
}

fn table(readings: &Readings<'_>, scrape: &mut Scrape) {
    let table = &readings.table;
    scrape.add(VERSION, &[], table.version as f64);
    scrape.add(ROUTES, &[], table.routes as f64);
    // A Service's own address would repeat the labels of its endpoints.
    let mut backends: Vec<_> = table.backends.iter().map(|backend| (&backend.id, backend)).collect();
    backends.dedup_by_key(|(id, _)| (&id.namespace, &id.service, &id.port));
    for (id, backend) in backends {
        let (labels, members) = ([&*id.namespace, &id.service, &id.port.to_string()], backend.members());
        // An external name has no addresses until its first request, and must not look like an outage.
        if !members.is_unresolved() {
            scrape.add(ENDPOINTS, &labels, members.endpoints.len() as f64);
        }
        scrape.add(
            EJECTED,
            &labels,
            members.endpoints.iter().filter(|endpoint| endpoint.is_ejected()).count() as f64,
        );
        scrape.add(RETRIES, &labels, backend.retries.load(Relaxed) as f64);
        scrape.add(EJECTIONS, &labels, backend.ejections.load(Relaxed) as f64);
    }
    let expiries: BTreeMap<_, _> =
        table.certificates.iter().map(|(_, served)| (&served.secret, served.certificate.not_after)).collect();
    for (secret, expiry) in expiries {
        scrape.add(EXPIRY, &[&secret.namespace, &secret.name], expiry as f64);
    }
}

fn connections(readings: &Readings<'_>, scrape: &mut Scrape) {
    let counters = readings.counters;
    scrape.add(CONNECTIONS, &[], readings.open_connections() as f64);
    for (index, open) in readings.connections.iter().enumerate() {
        scrape.add(WORKER_CONNECTIONS, &[&index.to_string()], *open as f64);
    }
    scrape.add(CONNECTION_LIMIT, &[], readings.connection_limit as f64);
    scrape.add(ACCEPTED, &[], counters.accepted.load(Relaxed) as f64);
    for (reason, count) in counters.dropped() {
        scrape.add(DROPPED, &[reason], count as f64);
    }
    scrape.add(STREAM_LIMIT, &[], counters.stream_limit_reached.load(Relaxed) as f64);
    scrape.add(HANDSHAKES, &["full"], counters.full_handshakes.load(Relaxed) as f64);
    scrape.add(HANDSHAKES, &["resumed"], counters.resumed_handshakes.load(Relaxed) as f64);
    scrape.add(TASKS, &[], readings.tasks as f64);
    scrape.add(LOG_DROPPED, &[], readings.dropped_log_lines as f64);
}
