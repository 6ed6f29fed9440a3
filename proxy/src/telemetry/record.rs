//! A finished request, as logs and metrics see it. They read nothing else of it.

use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use postern_core::policy::Variables;
use postern_core::request::Request;
use postern_core::spec::{Policies, Reason, Route};
use tokio::time::Instant;

use crate::upstream::{Backend, Trace};

pub struct Record<'a> {
    pub request: &'a Request,
    pub route: Option<&'a Route>,
    /// The route's, or else the host's.
    pub policies: Option<&'a Policies>,
    /// Which of the route's backends was chosen.
    pub target: usize,
    pub backend: Option<&'a Backend>,
    pub trace: &'a Trace,
    /// 499 when the client left before there was one.
    pub status: StatusCode,
    /// Why we answered ourselves, or why the backend's response was cut short.
    pub reason: Option<Reason>,
    pub started: Instant,
    pub duration: Duration,
    /// Of the request's body.
    pub received_bytes: u64,
    /// Of the response's body.
    pub sent_bytes: u64,
    /// Whether the whole response went out.
    pub is_complete: bool,
    /// The serial number of the client's connection, and of the request on it.
    pub connection: u64,
    pub position: u32,
    /// Only when the log's format reads them.
    pub headers: Option<&'a ResponseHeaders>,
    /// Zero where the head was not seen as text. Finding it takes a scan, and few readers want it.
    pub raw_head_length: &'a dyn Fn() -> usize,
}

#[derive(Default)]
pub struct ResponseHeaders {
    pub upstream: HeaderMap,
    pub sent: HeaderMap,
}

impl Record<'_> {
    pub fn variables(&self) -> Variables<'_> {
        Variables { target: self.target, ..Variables::new(self.request, self.route) }
    }

    /// The bytes of the request's head and body. Where the head was not seen as HTTP/1, its size as such.
    pub fn request_length(&self) -> u64 {
        let request = self.request;
        let fields =
            || request.client_headers().iter().map(|(name, value)| name.as_str().len() + value.len() + 4);
        let head = match (self.raw_head_length)() {
            0 => {
                request.method.as_str().len() + request.target.as_bytes().len() + 14 + fields().sum::<usize>()
            }
            seen => seen,
        };
        head as u64 + self.received_bytes
    }
}

/// A client can invent methods, so only these become a label or a span's name.
pub(super) fn known_method(method: &Method) -> Option<&'static str> {
    let known = ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"];
    known.into_iter().find(|name| *name == method.as_str())
}
