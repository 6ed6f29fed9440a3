//! One request and its response, from the first byte to the last.
//!
//! An exchange is counted and logged exactly once, when it is dropped, however it ended.

use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use postern_core::policy::{Progress, Variables};
use postern_core::request::{Request, RequestTarget, declared_length, is_multiplexed};
use postern_core::routing::VirtualHost;
use postern_core::spec::{Policies, Reason, Transaction};
use tokio::time::Instant;

use super::ConcurrencyPermit;
use super::connection::Connection;
use super::filter::Filter;
use super::zones::ZonePermit;
use crate::net::body::{Next, Part, RequestBody};
use crate::net::budget::{BackendPermit, Holder};
use crate::state::table::{LiveHost, LiveRoute};
use crate::telemetry::{Record, RequestSpan, ResponseHeaders, SeriesKey};
use crate::upstream::{Backend, Caller, EarlyHints, Trace, UpstreamBody};

pub struct Exchange {
    pub connection: Rc<Connection>,
    pub request: Request,
    pub body: RequestBody,
    pub started: Instant,
    pub route_match: RouteMatch,
    /// Which of the route's targets was chosen.
    pub target: usize,
    pub trace: Trace,
    /// For a request that is sampled.
    pub span: Option<Box<RequestSpan>>,
    /// `None` until a response starts.
    pub status: Option<StatusCode>,
    /// Why we answered ourselves, or why the backend's response was cut short.
    pub reason: Option<Reason>,
    pub sent_bytes: u64,
    is_complete: bool,
    /// For a log format that reads them.
    pub logged_headers: Option<Box<ResponseHeaders>>,
    /// Among the requests of its connection, from 1.
    position: u32,
    /// Its places among the client's concurrent requests.
    pub permits: Vec<ConcurrencyPermit>,
    pub zone_permit: Option<Box<ZonePermit>>,
    /// The firewalls', until they have seen the response.
    pub inspections: Vec<Box<dyn Transaction>>,
    /// Set by a protocol that can send them.
    pub early_hints: Option<Rc<dyn EarlyHints>>,
    backend_wait: Option<BackendWait>,
    /// The proxy itself is the client, asking an auth service that it also serves.
    pub is_subrequest: bool,
}

/// An exchange's hold on its client's connection.
enum BackendWait {
    Exclusive {
        _permit: BackendPermit,
    },
    /// Shared with the connection's other streams to this backend.
    Multiplexed {
        backend: Holder,
    },
}

/// How far routing got.
pub enum RouteMatch {
    Nowhere,
    Host(Arc<VirtualHost<LiveHost>>),
    Route(Arc<LiveRoute>),
}

impl Exchange {
    pub fn begin(connection: Rc<Connection>, head: http::request::Parts, body: RequestBody) -> Box<Self> {
        connection.activity.request_began();
        connection.requests.set(connection.requests.get().wrapping_add(1));
        Self::new(connection, head, body, false)
    }

    /// Counts and logs a request whose head could not be read.
    pub fn record_unparsed(connection: Rc<Connection>, reason: Reason) {
        let mut exchange =
            Self::begin(connection, http::Request::new(()).into_parts().0, RequestBody::empty());
        exchange.request.target = RequestTarget::Raw(Bytes::new());
        (exchange.status, exchange.reason) = (Some(reason.status()), Some(reason));
    }

    /// A request of our own, on behalf of this one's client.
    pub fn begin_subrequest(&self, head: http::request::Parts) -> Box<Self> {
        Self::new(self.connection.clone(), head, RequestBody::empty(), true)
    }

    fn new(
        connection: Rc<Connection>,
        head: http::request::Parts,
        body: RequestBody,
        is_subrequest: bool,
    ) -> Box<Self> {
        let shared = &connection.worker.shared;
        let request =
            Request::new(head, connection.peer.clone(), &shared.config.edge, &shared.table.load().settings);
        Box::new(Self {
            request,
            is_complete: false,
            logged_headers: None,
            position: connection.requests.get(),
            permits: Vec::new(),
            zone_permit: None,
            inspections: Vec::new(),
            early_hints: None,
            backend_wait: None,
            is_subrequest,
            connection,
            body,
            started: Instant::now(),
            route_match: RouteMatch::Nowhere,
            target: 0,
            trace: Trace::default(),
            span: None,
            status: None,
            reason: None,
            sent_bytes: 0,
        })
    }

    pub fn route(&self) -> Option<&Arc<LiveRoute>> {
        if let RouteMatch::Route(route) = &self.route_match { Some(route) } else { None }
    }

    /// The route's, or else the host's.
    pub fn policies(&self) -> Option<&Policies> {
        match &self.route_match {
            RouteMatch::Nowhere => None,
            RouteMatch::Host(virtual_host) => virtual_host.host.policies.as_deref(),
            RouteMatch::Route(route) => Some(&route.spec.policies),
        }
    }

    /// The same, unless a nested or named location answers.
    pub fn response_policies(&self) -> Option<&Policies> {
        self.request.scope().and_then(|scope| scope.location.as_deref()).or_else(|| self.policies())
    }

    pub fn variables(&self) -> Variables<'_> {
        Variables {
            target: self.target,
            ..Variables::new(&self.request, self.route().map(|route| &*route.spec))
        }
    }

    pub fn progress(&self) -> Progress {
        let Trace { endpoint, status, connecting, latency, .. } = self.trace;
        let connecting = latency.and(Some(connecting));
        Progress { elapsed: self.started.elapsed(), endpoint, status, connecting, latency }
    }

    pub fn caller(&self) -> Caller<'_> {
        Caller { address: self.request.client.address, private: &self.connection.private }
    }

    /// Counts the client's connection against the route's backend, until the exchange ends.
    pub fn occupy_connection(&mut self) -> Result<(), Reason> {
        let is_due = !self.is_subrequest && self.backend_wait.is_none();
        if let Some(backend) = self.backend().filter(|_| is_due) {
            let (holders, connection) = (backend.holders(self.caller().holder()), &self.connection);
            let (budget, status) = (connection.worker.shared.budget, connection.activity.status());
            let backend_wait = if is_multiplexed(self.request.version) {
                connection
                    .awaited_backends
                    .join(budget, holders, status)
                    .map(|backend| BackendWait::Multiplexed { backend })
            } else {
                budget.occupy(holders, status).map(|_permit| BackendWait::Exclusive { _permit })
            };
            self.backend_wait = Some(backend_wait.ok_or(Reason::Overloaded)?);
        }
        Ok(())
    }

    /// How long the client may pause in its body.
    pub fn body_timeout(&self) -> Duration {
        let (shared, own) = (&self.connection.worker.shared, self.policies().and_then(|it| it.body.timeout));
        // Most requests have no body, and need not read the table.
        let global =
            || (!self.body.is_received()).then(|| shared.table.load().settings.body_timeout).flatten();
        own.or_else(global).unwrap_or(shared.config.timeouts.stall)
    }

    /// How long both sides of a tunnel may be silent.
    pub fn tunnel_timeout(&self) -> Duration {
        let own = self.policies().and_then(|policies| policies.upstream.timeouts.read);
        own.unwrap_or(self.connection.worker.shared.config.timeouts.tunnel)
    }

    pub fn backend(&self) -> Option<&Arc<Backend>> {
        self.route()?.backends.get(self.target)
    }

    fn record(&self, now: Instant, span: Option<Box<RequestSpan>>) {
        let worker = &self.connection.worker;
        let record = Record {
            request: &self.request,
            route: self.route().map(|route| &*route.spec),
            policies: self.policies(),
            target: self.target,
            backend: self.backend().map(|backend| &**backend),
            trace: &self.trace,
            status: self.status.unwrap_or_else(|| Reason::ClientClosed.status()),
            reason: self.reason,
            started: self.started,
            duration: now - self.started,
            received_bytes: self.body.received(),
            sent_bytes: self.sent_bytes,
            is_complete: self.is_complete,
            connection: self.connection.serial,
            position: self.position,
            headers: self.logged_headers.as_deref(),
            raw_head_length: &|| self.connection.activity.raw_head().len(),
        };
        let series = match &self.route_match {
            RouteMatch::Nowhere => &worker.shared.unrouted,
            RouteMatch::Host(virtual_host) => {
                let key = || SeriesKey::unrouted(&virtual_host.host.pattern);
                virtual_host.state.unrouted.get_or_init(|| worker.shared.series.native.get(key()))
            }
            RouteMatch::Route(route) => {
                let counters = &route.counters[self.target];
                counters.nginx.iter().for_each(|nginx| nginx.lock(worker.index).record(&record));
                &counters.native
            }
        };
        series.lock(worker.index).record(&record);
        if let Some(log) = &worker.access_log {
            log.write(&record, &worker.shared.table.load().settings, &worker.clock);
        }
        if worker.shared.watchers.is_active() {
            worker.shared.watchers.record(worker.index, &series.key.host, &record);
        }
        if let Some(span) = span {
            span.finish(&record, &worker.shared.exporter);
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.status.is_none() {
            self.reason = Some(Reason::ClientClosed);
        }
        if self.reason == Some(Reason::ClientClosed) && self.connection.activity.status().is_shed() {
            self.reason = Some(Reason::Overloaded);
        }
        let (now, span) = (Instant::now(), self.span.take());
        self.record(now, span);
        self.connection.worker.recycle(std::mem::take(&mut self.request.headers));
        if let Some(BackendWait::Multiplexed { backend }) = self.backend_wait {
            self.connection.awaited_backends.leave(backend);
        }
        if !self.is_subrequest {
            self.connection.activity.request_ended(now);
        }
    }
}

/// A response's body, which carries its exchange to the end.
pub struct ResponseBody {
    pub download: UpstreamBody,
    pub exchange: Box<Exchange>,
    filter: Option<Box<Filter>>,
    declared_length: Option<u64>,
    ended: bool,
}

impl ResponseBody {
    pub fn attach(mut response: Response<UpstreamBody>, mut exchange: Box<Exchange>) -> Response<Self> {
        let filter = exchange.policies().and_then(|policies| Filter::new(policies, &exchange, &mut response));
        let declared_length = if filter.is_some() || response.body().remaining().is_none() {
            declared_length(response.headers())
        } else {
            None
        };
        if let Some(logged) = &mut exchange.logged_headers {
            logged.sent = response.headers().clone();
        }
        exchange.is_complete = true;
        response.map(|download| Self { download, exchange, filter, declared_length, ended: false })
    }

    /// The bytes still to come, where that is known.
    pub fn remaining(&self) -> Option<u64> {
        self.download.remaining().filter(|_| self.filter.is_none())
    }

    pub fn is_exhausted(&self) -> bool {
        self.ended || self.remaining() == Some(0)
    }

    /// Records why the response stops short.
    pub fn cut(&mut self, reason: Reason) {
        (self.exchange.reason, self.exchange.is_complete) = (Some(reason), false);
        self.ended = true;
    }

    /// For when the client has no room for more. After an error, the exchange must be aborted.
    pub fn while_blocked(&mut self, cx: &mut Context<'_>) -> Result<(), Reason> {
        self.download.while_blocked(cx, &mut self.exchange.body).inspect_err(|reason| self.cut(*reason))
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        // A throttle may leave the download alone for long.
        if self.filter.is_some() {
            self.download.check_permit(cx).inspect_err(|reason| self.cut(*reason))?;
        }
        let mut download = |cx: &mut Context<'_>| self.download.poll_next(cx, &mut self.exchange.body);
        let next = ready!(match &mut self.filter {
            None => download(cx),
            Some(filter) => filter.poll_next(cx, download),
        });
        match &next {
            Ok(Some(Part::Data(data))) => self.exchange.sent_bytes += data.len() as u64,
            Ok(_) => self.ended = true,
            Err(reason) => self.cut(*reason),
        }
        Poll::Ready(next)
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        // A protocol may stop reading at the declared length, before an HTTP/2 backend's end of stream.
        if !self.is_exhausted() && self.declared_length != Some(self.exchange.sent_bytes) {
            self.exchange.is_complete = false;
            let stalled = self.exchange.connection.activity.has_timed_out();
            self.exchange.reason.get_or_insert(if stalled {
                Reason::ClientTimeout
            } else {
                Reason::ClientClosed
            });
        }
    }
}
