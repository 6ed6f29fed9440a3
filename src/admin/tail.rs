//! `/api/tail`: a line of JSON for each finished request, for as long as the client reads.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use control::Inspector;
use http::StatusCode;
use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use postern_core::spec::{BackendId, Name};
use proxy::Proxy;
use proxy::telemetry::{Entry, Field, LogFormat, Tail};
use tokio::time::{Instant, sleep, timeout};
use tools::explain::words;
use tools::tail::{Event, Filter, Request};

use super::port::{Endless, Response, response, text};

/// An empty line this often shows either side that the other has gone.
const HEARTBEAT: Duration = Duration::from_secs(1);
const STALL: Duration = Duration::from_secs(30);
/// With the size of a batch, it bounds what a tail takes from the thread that answers the probes.
const PAUSE: Duration = Duration::from_millis(50);
const BATCH: usize = 500;
const POD_LIFETIME: Duration = Duration::from_secs(5);

struct Stream {
    tail: Tail,
    inspector: Inspector,
    /// The access log's fields, if the operator has chosen them.
    fields: Option<Vec<Field>>,
    pods: HashMap<BackendId, HashMap<SocketAddr, Option<Name>>>,
    pods_since: Instant,
}

pub fn answer(proxy: &Proxy, inspector: &Inspector, query: &str) -> Response {
    let matcher = match Filter::decode(query).matcher() {
        Ok(matcher) => matcher,
        Err(cause) => return text(StatusCode::BAD_REQUEST, cause + "\n"),
    };
    let Some(tail) = proxy.watchers().tail(Box::new(move |it| {
        matcher.matches(
            it.host,
            it.path,
            it.status.as_u16(),
            it.reason,
            it.origin.map(|origin| &origin.object),
        )
    })) else {
        return text(StatusCode::TOO_MANY_REQUESTS, "too many tails are open; close one\n");
    };
    let fields = proxy
        .access_log()
        .and_then(|log| if let LogFormat::Json(all) = &log.format { Some(all.clone()) } else { None });
    let stream = Stream {
        tail,
        inspector: inspector.clone(),
        fields,
        pods: HashMap::new(),
        pods_since: Instant::now(),
    };
    let (sender, body) = Channel::<Bytes, io::Error>::new(1);
    tokio::spawn(stream.run(sender));
    let mut answer = response(StatusCode::OK, "application/x-ndjson", "").map(|_| body.boxed_unsync());
    answer.extensions_mut().insert(Endless);
    answer
}

impl Stream {
    async fn run(mut self, mut sender: Sender<Bytes, io::Error>) {
        let mut lines = b"\n".to_vec();
        while let Ok(Ok(())) = timeout(STALL, sender.send_data(std::mem::take(&mut lines).into())).await {
            sleep(PAUSE).await;
            let mut entries = Vec::new();
            let _ = timeout(HEARTBEAT, self.tail.entries.recv_many(&mut entries, BATCH)).await;
            let mut events = Vec::new();
            for entry in entries {
                let pod = self.pod(&entry).await;
                events.push(Event::Request(Box::new(self.describe(entry, pod))));
            }
            events.extend(
                Some(self.tail.take_missed())
                    .filter(|count| *count > 0)
                    .map(|missed| Event::Missed { missed }),
            );
            lines = events
                .iter()
                .filter_map(|event| serde_json::to_vec(event).ok())
                .collect::<Vec<_>>()
                .join(&b'\n');
            lines.push(b'\n');
        }
    }

    /// An address may pass to another Pod, so what is known is soon forgotten.
    async fn pod(&mut self, entry: &Entry) -> Option<Name> {
        let (backend, address) = entry.backend.as_ref().zip(entry.endpoint)?;
        if self.pods_since.elapsed() > POD_LIFETIME {
            (self.pods, self.pods_since) = (HashMap::new(), Instant::now());
        }
        let known = self.pods.entry(backend.clone()).or_default();
        if !known.contains_key(&address) {
            let (inspector, backend) = (self.inspector.clone(), backend.clone());
            let listed =
                tokio::task::spawn_blocking(move || inspector.endpoints(backend)).await.ok().flatten();
            known.extend(listed.into_iter().flatten().map(|endpoint| (endpoint.address, endpoint.pod)));
        }
        known.entry(address).or_default().clone()
    }

    fn describe(&self, entry: Entry, pod: Option<Name>) -> Request {
        let shows = |field| self.fields.as_ref().is_none_or(|fields| fields.contains(&field));
        let millis = |time: Duration| time.as_micros() as f64 / 1000.0;
        let path = entry.target.split(|byte| *byte == b'?').next().unwrap_or_default();
        let origin = entry.origin.as_ref();
        Request {
            time: humantime::format_rfc3339_millis(entry.time).to_string(),
            client: shows(Field::Client).then(|| entry.client.to_string()),
            method: entry.method.to_string(),
            scheme: entry.scheme.to_owned(),
            target: words::bytes(if shows(Field::Target) { &entry.target } else { path }),
            host: entry.host,
            status: entry.status.as_u16(),
            reason: entry.reason.map(|reason| reason.name().to_owned()),
            object: origin.map(|origin| origin.object.to_string()),
            rule: origin.map(|origin| origin.rule.to_string()),
            route: origin.map(|origin| origin.declared_path.to_string()),
            backend: entry.backend.map(|id| id.to_string()),
            endpoint: entry.endpoint.map(|address| address.to_string()),
            pod: pod.map(|name| name.to_string()),
            attempts: entry.attempts,
            duration_ms: millis(entry.duration),
            upstream_ms: entry.upstream.map(millis),
            trace_id: entry.trace_id.map(|id| format!("{id:032x}")),
            replica: None,
        }
    }
}
