//! One request and its reply, from the first byte to the last.
//!
//! An exchange is counted and logged exactly once, when it is dropped, however it ended.

use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{Response, StatusCode};
use tokio::time::Instant;

use crate::body::{Next, Part, RequestBody, declared_length};
use crate::observe::Series;
use crate::request::Request;
use crate::server::Connection;
use crate::spec::Reason;
use crate::table::LiveRoute;
use crate::upstream::{Backend, Download, Trace};

pub struct Exchange {
    pub connection: Rc<Connection>,
    pub request: Request,
    pub body: RequestBody,
    pub started: Instant,
    pub landing: Landing,
    /// Which of the route's targets was chosen.
    pub target: usize,
    pub trace: Trace,
    /// `None` until a reply starts.
    pub status: Option<StatusCode>,
    /// Why we answered ourselves, or why the backend's reply was cut short.
    pub reason: Option<Reason>,
    pub sent_bytes: u64,
}

/// How far routing got.
pub enum Landing {
    Nowhere,
    Host(Arc<Series>),
    Route(Arc<LiveRoute>),
}

impl Exchange {
    pub fn begin(connection: Rc<Connection>, head: http::request::Parts, body: RequestBody) -> Box<Self> {
        connection.activity.request_began();
        Box::new(Self {
            request: Request::new(head, &connection.peer, &connection.worker.shared.config.edge),
            connection,
            body,
            started: Instant::now(),
            landing: Landing::Nowhere,
            target: 0,
            trace: Trace::default(),
            status: None,
            reason: None,
            sent_bytes: 0,
        })
    }

    pub fn route(&self) -> Option<&Arc<LiveRoute>> {
        if let Landing::Route(route) = &self.landing { Some(route) } else { None }
    }

    pub fn backend(&self) -> Option<&Arc<Backend>> {
        self.route()?.backends.get(self.target)
    }

    /// The status to record, which is 499 when the client left before there was one.
    pub fn final_status(&self) -> StatusCode {
        self.status.unwrap_or_else(|| Reason::ClientClosed.status())
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.status.is_none() {
            self.reason = Some(Reason::ClientClosed);
        }
        let now = Instant::now();
        let worker = &self.connection.worker;
        let series = match &self.landing {
            Landing::Nowhere => &worker.shared.unrouted,
            Landing::Host(series) => series,
            Landing::Route(route) => &route.series,
        };
        series.record(worker.index, self, now - self.started);
        if let Some(log) = &worker.access_log {
            log.write(self, now - self.started);
        }
        worker.recycle(std::mem::take(&mut self.request.headers));
        self.connection.activity.request_ended(now);
    }
}

/// A reply's body, which carries its exchange to the end.
pub struct ReplyBody {
    pub download: Download,
    pub exchange: Box<Exchange>,
    declared_length: Option<u64>,
    ended: bool,
}

impl ReplyBody {
    pub fn attach(reply: Response<Download>, exchange: Box<Exchange>) -> Response<Self> {
        let declared_length =
            if reply.body().remaining().is_none() { declared_length(reply.headers()) } else { None };
        reply.map(|download| Self { download, exchange, declared_length, ended: false })
    }

    pub fn is_exhausted(&self) -> bool {
        self.ended || self.download.remaining() == Some(0)
    }

    /// Records why the reply stops short.
    pub fn cut(&mut self, reason: Reason) {
        self.exchange.reason = Some(reason);
        self.ended = true;
    }

    /// For when the client has no room for more. After an error, the exchange must be aborted.
    pub fn while_blocked(&mut self, cx: &mut Context<'_>) -> Result<(), Reason> {
        self.download.while_blocked(cx, &mut self.exchange.body).inspect_err(|reason| self.cut(*reason))
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let next = ready!(self.download.poll_next(cx, &mut self.exchange.body));
        match &next {
            Ok(Some(Part::Data(data))) => self.exchange.sent_bytes += data.len() as u64,
            Ok(_) => self.ended = true,
            Err(reason) => self.cut(*reason),
        }
        Poll::Ready(next)
    }
}

impl Drop for ReplyBody {
    fn drop(&mut self) {
        // hyper stops reading at the declared length, before an HTTP/2 backend's end of stream.
        if !self.is_exhausted() && self.declared_length != Some(self.exchange.sent_bytes) {
            let stalled = self.exchange.connection.activity.has_timed_out();
            self.exchange.reason.get_or_insert(if stalled {
                Reason::ClientTimeout
            } else {
                Reason::ClientClosed
            });
        }
    }
}
