//! Declares the proxy's metrics, and reads them for a scrape.
//!
//! Series are made from live state on each scrape, so they go when their object goes.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;

use prometheus::proto::MetricFamily;
use prometheus::proto::MetricType::{COUNTER, GAUGE, HISTOGRAM};

use super::nginx_metrics::{self, NginxIdentity};
use super::readings::Readings;
use super::scrape::{Metric, Scrape, metrics};
use super::series::{LATENCY, SeriesKey, Totals};
use crate::upstream::{Backend, KeyedBackend};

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
    STREAMS COUNTER "postern_streams_total" [protocol, namespace, service, port, reason]
        "Finished TCP connections, UDP sessions and TLS passthrough connections.",
    STREAM_RECEIVED COUNTER "postern_stream_received_bytes_total" [protocol, namespace, service, port]
        "Bytes that their clients sent.",
    STREAM_SENT COUNTER "postern_stream_sent_bytes_total" [protocol, namespace, service, port]
        "Bytes that their backends sent.",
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
    LIMIT_STORE_FAILURES COUNTER "postern_rate_limit_store_failures_total" []
        "Requests under a shared limit that this replica counted alone, since the store did not answer.",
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
    SPANS_EXPORTED COUNTER "postern_spans_exported_total" []
        "Spans that the collector has taken.",
    SPANS_DROPPED COUNTER "postern_spans_dropped_total" []
        "Spans that found the queue full, or that the collector did not take.",
}

pub fn write_metrics(
    readings: &Readings<'_>,
    nginx: Option<&NginxIdentity>,
    process: &[MetricFamily],
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut scrape = Scrape::new(out, &[]);
    requests(readings, &mut scrape)?;
    streams(readings, &mut scrape)?;
    table(readings, &mut scrape)?;
    connections(readings, &mut scrape)?;
    nginx.map_or(Ok(()), |identity| nginx_metrics::write(readings, identity, process, out))
}

fn requests(readings: &Readings<'_>, scrape: &mut Scrape<'_>) -> io::Result<()> {
    let active = readings.series.native.active();
    // Read anew for each metric, so that a scrape holds no copy.
    let all = || {
        active.iter().map(|series| {
            let SeriesKey { namespace, ingress, service, host } = &series.key;
            ([&**namespace, ingress, service, host], Totals::of(series))
        })
    };
    for (labels, totals) in all() {
        for ((status, reason), count) in totals.requests {
            let outcome = [status.as_str(), reason.map_or("", |reason| reason.name())];
            scrape.add(REQUESTS, &[&labels[..], &outcome].concat(), count)?;
        }
    }
    all().try_for_each(|(labels, totals)| {
        scrape.add_histogram(DURATION, &labels, &LATENCY, &totals.duration)
    })?;
    for (labels, totals) in all().filter(|([_, _, service, _], _)| !service.is_empty()) {
        scrape.add_histogram(UPSTREAM, &labels, &LATENCY, &totals.upstream)?;
    }
    all().try_for_each(|(labels, totals)| scrape.add(REQUEST_BYTES, &labels, totals.request_bytes))?;
    all().try_for_each(|(labels, totals)| scrape.add(RESPONSE_BYTES, &labels, totals.response_bytes))
}

fn streams(readings: &Readings<'_>, scrape: &mut Scrape<'_>) -> io::Result<()> {
    let all = readings.streams.read(|id| readings.table.backends.get(id).is_some());
    let ports = Vec::from_iter(all.keys().map(|(_, id)| id.port.to_string()));
    let all = || {
        let labelled = all.iter().zip(&ports);
        labelled
            .map(|(((protocol, id), totals), port)| ([*protocol, &id.namespace, &id.service, port], totals))
    };
    for (labels, totals) in all() {
        for (reason, count) in &totals.by_reason {
            scrape.add(STREAMS, &[&labels[..], &[reason.map_or("", |it| it.name())]].concat(), count)?;
        }
    }
    all().try_for_each(|(labels, totals)| scrape.add(STREAM_RECEIVED, &labels, totals.received_bytes))?;
    all().try_for_each(|(labels, totals)| scrape.add(STREAM_SENT, &labels, totals.sent_bytes))
}

fn table(readings: &Readings<'_>, scrape: &mut Scrape<'_>) -> io::Result<()> {
    let table = &readings.table;
    scrape.add(VERSION, &[], table.version)?;
    scrape.add(ROUTES, &[], table.routes)?;
    // A Service's own address would repeat the labels of its endpoints.
    let mut backends: Vec<&Backend> = table.backends.iter().map(|KeyedBackend(backend)| &**backend).collect();
    backends.dedup_by_key(|Backend { id, .. }| (&id.namespace, &id.service, &id.port));
    let mut add = |metric: &Metric, value: fn(&Backend) -> Option<u64>| {
        let mut values = backends.iter().filter_map(|backend| Some((&backend.id, value(backend)?)));
        values.try_for_each(|(id, value)| {
            scrape.add(metric, &[&id.namespace, &id.service, &id.port.to_string()], value)
        })
    };
    // An external name has no addresses until its first request, and must not look like an outage.
    add(ENDPOINTS, |it| {
        Some(it.members()).filter(|it| !it.is_unresolved()).map(|it| it.endpoints.len() as u64)
    })?;
    add(EJECTED, |it| Some(it.members().endpoints.iter().filter(|it| it.is_ejected()).count() as u64))?;
    add(RETRIES, |it| Some(it.retries.load(Relaxed)))?;
    add(EJECTIONS, |it| Some(it.ejections.load(Relaxed)))?;
    let expiries: BTreeMap<_, _> =
        table.certificates.iter().map(|(_, served)| (&served.secret, served.certificate.not_after)).collect();
    expiries
        .into_iter()
        .try_for_each(|(secret, expiry)| scrape.add(EXPIRY, &[&secret.namespace, &secret.name], expiry))
}

fn connections(readings: &Readings<'_>, scrape: &mut Scrape<'_>) -> io::Result<()> {
    let counters = readings.counters;
    scrape.add(CONNECTIONS, &[], readings.open_connections())?;
    for (index, open) in readings.connections.iter().enumerate() {
        scrape.add(WORKER_CONNECTIONS, &[&index.to_string()], open)?;
    }
    scrape.add(CONNECTION_LIMIT, &[], readings.connection_limit)?;
    scrape.add(ACCEPTED, &[], counters.accepted.load(Relaxed))?;
    for (reason, count) in counters.dropped() {
        scrape.add(DROPPED, &[reason], count)?;
    }
    scrape.add(STREAM_LIMIT, &[], counters.stream_limit_reached.load(Relaxed))?;
    scrape.add(LIMIT_STORE_FAILURES, &[], counters.limit_store_failures.load(Relaxed))?;
    scrape.add(HANDSHAKES, &["full"], counters.full_handshakes.load(Relaxed))?;
    scrape.add(HANDSHAKES, &["resumed"], counters.resumed_handshakes.load(Relaxed))?;
    scrape.add(SPANS_EXPORTED, &[], readings.spans[0])?;
    scrape.add(SPANS_DROPPED, &[], readings.spans[1])?;
    scrape.add(TASKS, &[], readings.tasks)?;
    scrape.add(LOG_DROPPED, &[], readings.dropped_log_lines)
}
