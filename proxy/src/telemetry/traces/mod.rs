//! OpenTelemetry spans: one for a request, with a child for each auth call and each attempt.
//!
//! They follow the HTTP semantic conventions, and hold no query and no header but User-Agent.

mod collector;
mod exporter;
mod messages;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::USER_AGENT;
use http::{HeaderMap, Method, StatusCode};
use postern_core::request::{Request, protocol_name};
use postern_core::spec::{BackendId, Reason, RouteTracing, Template, Tracing};
use tokio::time::Instant;

pub use self::exporter::Exporter;
use self::messages::{CLIENT, ERROR, KeyValue, SERVER, Span, Status};
use super::record::{Record, known_method};
use crate::net::trace_context::Context;
use crate::upstream::Trace;

/// A request that is sampled.
pub struct RequestSpan {
    settings: Arc<Tracing>,
    context: Context,
    parent_id: Option<u64>,
    operation: Option<Template>,
    /// One moment on both clocks.
    origin: (Instant, Duration),
    children: RefCell<Vec<Span>>,
    /// While the backend is being tried: the first attempt's context, and how many attempts came before it.
    attempts: Cell<Option<(Context, usize, u8)>>,
}

/// A call to an auth service, which ends when this is dropped.
pub struct AuthSpan<'a> {
    parent: &'a RequestSpan,
    context: Context,
    started: Instant,
    attributes: Vec<KeyValue>,
    pub status: Option<StatusCode>,
}

impl RequestSpan {
    /// Decides whether the request is sampled. Its `traceparent` tells the backend, either way.
    pub fn begin(
        settings: &Arc<Tracing>,
        route: Option<&RouteTracing>,
        request: &mut Request,
    ) -> Option<Box<Self>> {
        let setting =
            |get: fn(&RouteTracing) -> Option<bool>| route.and_then(get).or(get(&settings.defaults));
        if setting(|it| it.is_on) == Some(false) {
            return None;
        }
        let is_trusted = request.client.is_subrequest || setting(|it| it.trusts_parent) != Some(false);
        let parent = Context::of(&request.headers).filter(|_| is_trusted);
        let trace_id = parent.map_or_else(|| fastrand::u128(1..), |parent| parent.trace_id);
        let is_sampled = settings.sampler.samples(trace_id, parent.map(|parent| parent.is_sampled));
        let context = Context { trace_id, span_id: 0, is_sampled }.child();
        if parent.is_none() {
            request.headers.remove(const { http::HeaderName::from_static("tracestate") });
        }
        if is_sampled || parent.is_none_or(|parent| parent.is_sampled) {
            context.write(&mut request.headers);
        }
        is_sampled.then(|| {
            Box::new(Self {
                settings: settings.clone(),
                context,
                parent_id: parent.map(|parent| parent.span_id),
                operation: route.and_then(|it| it.operation.clone()).or(settings.defaults.operation.clone()),
                origin: (Instant::now(), SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()),
                children: RefCell::default(),
                attempts: Cell::new(None),
            })
        })
    }

    /// `headers` are those that the service gets.
    pub fn call_auth(
        &self,
        method: &Method,
        service: Option<&BackendId>,
        headers: &mut HeaderMap,
    ) -> AuthSpan<'_> {
        let context = self.context.child();
        context.write(headers);
        let mut attributes = vec![method_attribute(method)];
        attributes.extend(service.map(|id| KeyValue::text("server.address", &*id.service)));
        AuthSpan { parent: self, context, started: Instant::now(), attributes, status: None }
    }

    pub fn begin_attempts(&self, trace: &Trace, headers: &mut HeaderMap) {
        let context = self.context.child();
        context.write(headers);
        self.attempts.set(Some((context, trace.earlier.len(), trace.attempts)));
    }

    /// `failure` is why the last one got no response.
    pub fn end_attempts(&self, trace: &Trace, request: &Request, failure: Option<Reason>) {
        let Some((first, skipped, before)) = self.attempts.take() else { return };
        let earlier = trace.earlier[skipped..].iter();
        let earlier =
            earlier.map(|it| (it.endpoint, it.started, it.duration, it.failure.map_or(Ok(it.status), Err)));
        let last = trace.endpoint.zip(trace.started).map(|(endpoint, started)| {
            let outcome =
                trace.status.filter(|_| failure.is_none()).ok_or(failure.unwrap_or(Reason::ClientClosed));
            (endpoint, started, started.elapsed(), outcome)
        });
        let (method, all) =
            (request.current_method(), earlier.chain(last).take((trace.attempts - before).into()));
        for (count, (endpoint, started, duration, outcome)) in all.enumerate() {
            let mut attributes = vec![
                method_attribute(method),
                KeyValue::text("server.address", endpoint.ip().to_string()),
                KeyValue::number("server.port", endpoint.port()),
                KeyValue::text("url.path", request.current_target().path()),
            ];
            attributes
                .extend((count > 0).then(|| KeyValue::number("http.request.resend_count", count as u32)));
            let span = self.span(first.resent(count), name_of(method).to_owned(), started, duration);
            self.add_child(Span { attributes, ..span }, outcome.map_err(Reason::name));
        }
    }

    pub fn finish(self, record: &Record<'_>, exporter: &Exporter) {
        let request = record.request;
        self.end_attempts(record.trace, request, record.reason);
        let origin = record.route.map(|route| &route.origin);
        let path = origin.map(|origin| &*origin.declared_path).filter(|path| !path.is_empty());
        let chosen = self.operation.as_ref().and_then(|name| record.variables().expand(name).ok());
        let name = chosen.map(|name| String::from_utf8_lossy(&name[..name.len().min(256)]).into_owned());
        let name = name.unwrap_or_else(|| {
            [name_of(&request.method)].into_iter().chain(path).collect::<Vec<_>>().join(" ")
        });
        let mut attributes = vec![
            method_attribute(&request.method),
            KeyValue::text("url.scheme", request.client.scheme()),
            KeyValue::text("url.path", request.target.path()),
            KeyValue::text("server.address", request.host.name()),
            KeyValue::text("client.address", &request.client.text),
            KeyValue::text(
                "network.protocol.version",
                protocol_name(request.version)
                    .trim_start_matches("HTTP/")
                    .replace("2.0", "2")
                    .replace("3.0", "3"),
            ),
            KeyValue::number("http.response.status_code", record.status.as_u16()),
        ];
        attributes.extend(
            request.headers.get(USER_AGENT).map(|agent| KeyValue::text("user_agent.original", agent)),
        );
        attributes.extend(path.map(|path| KeyValue::text("http.route", path)));
        attributes.extend(origin.map(|origin| KeyValue::text("postern.object", origin.object.to_string())));
        attributes
            .extend(record.backend.map(|backend| KeyValue::text("postern.backend", backend.id.to_string())));
        attributes.extend(record.reason.map(|reason| KeyValue::text("postern.reason", reason.name())));
        let mut span = Span {
            parent_span_id: self.parent_id.map(|id| id.to_be_bytes().into()).unwrap_or_default(),
            kind: SERVER,
            attributes,
            ..self.span(self.context, name, record.started, record.duration)
        };
        let cut_short =
            record.reason.filter(|reason| reason.status().is_server_error() && !record.is_complete);
        if record.status.is_server_error() || cut_short.is_some() {
            fail(&mut span, cut_short.map_or(record.status.as_str(), |reason| reason.name()));
        }
        let mut spans = self.children.into_inner();
        spans.push(span);
        exporter.send(&self.settings, spans);
    }

    fn add_child(&self, mut span: Span, outcome: Result<StatusCode, &str>) {
        span.attributes.extend(
            outcome.ok().map(|status| KeyValue::number("http.response.status_code", status.as_u16())),
        );
        match outcome {
            Ok(status) if status.as_u16() < 400 => {}
            Ok(status) => fail(&mut span, status.as_str()),
            Err(cause) => fail(&mut span, cause),
        }
        self.children.borrow_mut().push(span);
    }

    /// As a child of the request's.
    fn span(&self, context: Context, name: String, started: Instant, duration: Duration) -> Span {
        let (instant, since_epoch) = self.origin;
        let start = (since_epoch + started.saturating_duration_since(instant))
            .saturating_sub(instant.saturating_duration_since(started));
        Span {
            trace_id: context.trace_id.to_be_bytes().into(),
            span_id: context.span_id.to_be_bytes().into(),
            parent_span_id: self.context.span_id.to_be_bytes().into(),
            kind: CLIENT,
            start_time_unix_nano: start.as_nanos() as u64,
            end_time_unix_nano: (start + duration).as_nanos() as u64,
            name,
            ..Span::default()
        }
    }
}

impl Drop for AuthSpan<'_> {
    fn drop(&mut self) {
        let span = self.parent.span(self.context, "auth".to_owned(), self.started, self.started.elapsed());
        let attributes = std::mem::take(&mut self.attributes);
        self.parent.add_child(Span { attributes, ..span }, self.status.ok_or(Reason::AuthFailed.name()));
    }
}

fn fail(span: &mut Span, kind: &str) {
    span.attributes.push(KeyValue::text("error.type", kind));
    span.status = Some(Status { code: ERROR });
}

fn name_of(method: &Method) -> &'static str {
    known_method(method).unwrap_or("HTTP")
}

fn method_attribute(method: &Method) -> KeyValue {
    KeyValue::text("http.request.method", known_method(method).unwrap_or("_OTHER"))
}
