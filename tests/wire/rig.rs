//! A client, the proxy and a backend, in each pairing of protocols.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use testkit::{Ingress, Objects, Proxy, Raw, Value, service, within};
use tokio::task::JoinHandle;

use crate::origin::{Arrival, Body, Feed, Fields, Origin, map, whole};
use crate::{postern, site};
use Wire::{Http1, Http1Tls, Http2, Http2Tls, Http3};

/// The deadline that tests give to flags as `1s`.
pub const DEADLINE: Duration = Duration::from_secs(1);

/// The client's protocol, then the backend's. Each protocol appears on each side with and without TLS.
pub const PAIRINGS: [(Wire, Wire); 8] = [
    (Http3, Http1),
    (Http3, Http2),
    (Http1, Http1),
    (Http1, Http2),
    (Http2Tls, Http1),
    (Http2Tls, Http2),
    (Http1Tls, Http1Tls),
    (Http2, Http2Tls),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wire {
    Http1,
    Http2,
    Http1Tls,
    Http2Tls,
    /// Only for clients.
    Http3,
}

impl Wire {
    /// To a test, HTTP/3 looks the same.
    pub fn is_http2(self) -> bool {
        matches!(self, Http2 | Http2Tls | Http3)
    }

    pub fn is_tls(self) -> bool {
        matches!(self, Http1Tls | Http2Tls | Http3)
    }

    /// Makes `ingress` speak this to its backends.
    pub fn annotate(self, ingress: Ingress) -> Ingress {
        ingress.annotate("nginx/backend-protocol", ["HTTP", "GRPC", "HTTPS", "GRPCS"][self as usize])
    }

    pub fn request(self, proxy: &Proxy, method: &str, target: &str) -> testkit::Request {
        let request = proxy.request(method, &self.url(target));
        match self {
            Http3 => request.h3(),
            Http2 | Http2Tls => request.h2(),
            Http1 | Http1Tls => request,
        }
    }

    pub async fn raw(self, proxy: &Proxy) -> Raw {
        self.request(proxy, "GET", "/").raw().await.unwrap()
    }

    fn url(self, target: &str) -> String {
        format!("{}://a.test{target}", if self.is_tls() { "https" } else { "http" })
    }
}

pub async fn on_each_pairing(flags: &str, test: impl AsyncFn(Rig)) {
    on_pairings(|_, _| true, flags, test).await;
}

pub async fn on_pairings(wanted: impl Fn(Wire, Wire) -> bool, flags: &str, test: impl AsyncFn(Rig)) {
    let pairings = PAIRINGS.into_iter().filter(|(client, backend)| wanted(*client, *backend));
    on_each(pairings, async |(client, backend)| test(Rig::start(client, backend, flags).await).await).await;
}

/// Runs the cases side by side, and names those that fail.
pub async fn on_each<T: Copy + std::fmt::Debug>(cases: impl IntoIterator<Item = T>, test: impl AsyncFn(T)) {
    let run = async |case| AssertUnwindSafe(test(case)).catch_unwind().await.err().map(|_| case);
    let failed: Vec<T> = join_all(cases.into_iter().map(run)).await.into_iter().flatten().collect();
    assert!(failed.is_empty(), "failed for {failed:?}");
}

pub struct Rig {
    pub proxy: Proxy,
    pub origin: Origin,
    pub client: Wire,
    pub backend: Wire,
}

impl Rig {
    pub async fn start(client: Wire, backend: Wire, flags: &str) -> Self {
        let origin = Origin::start(backend).await;
        let objects = (backend.annotate(site()), service("app").endpoint(origin.address));
        let postern = postern(flags).flags(if client == Http3 { "--http3" } else { "" });
        Self { proxy: postern.serve(objects).await, origin, client, backend }
    }

    /// Serves `ingress` in place of the usual one, along with `others`.
    pub async fn apply(&mut self, ingress: Ingress, others: impl Objects) {
        let app = service("app").endpoint(self.origin.address);
        self.proxy.apply((self.backend.annotate(ingress), app, others)).await;
    }

    pub fn request(&self, method: &str, target: &str) -> testkit::Request {
        self.client.request(&self.proxy, method, target)
    }

    pub async fn connect(&self) -> Client {
        let io = TokioIo::new(self.client.raw(&self.proxy).await.stream);
        let sender = if self.client.is_http2() {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.max_header_list_size(1 << 20).initial_stream_window_size(65_535);
            let (sender, driver) =
                builder.initial_connection_window_size(1 << 30).handshake(io).await.unwrap();
            tokio::spawn(driver);
            Sender::Http2(sender)
        } else {
            let (sender, driver) = http1::handshake(io).await.unwrap();
            tokio::spawn(driver);
            Sender::Http1(sender)
        };
        Client { sender, wire: self.client }
    }

    /// Sends a request like `GET /a` with no body, and waits for it at the backend.
    pub async fn send(&mut self, line: &str, headers: Fields<'_>) -> (Arrival, Pending) {
        let mut pending = self.connect().await.send(line, headers, whole("")).await;
        tokio::select! {
            arrival = self.origin.next() => (arrival, pending),
            response = &mut pending.0 => panic!("{line} never reached the backend: {response:?}"),
        }
    }

    /// The same with a body, of which `first` has been sent.
    pub async fn upload(
        &mut self,
        line: &str,
        headers: Fields<'_>,
        first: &[u8],
    ) -> (Feed, Arrival, Pending) {
        let (feed, body) = Feed::new();
        let pending = self.connect().await.send(line, headers, body).await;
        feed.send(first.to_vec()).await;
        (feed, self.origin.next().await, pending)
    }

    /// A GET whose response has started.
    pub async fn download(&mut self, target: &str, headers: Fields<'_>) -> (Feed, Incoming) {
        let (mut arrival, pending) = self.send(&format!("GET {target}"), &[]).await;
        (arrival.stream(headers), pending.response().await.into_body())
    }
}

pub struct Client {
    sender: Sender,
    wire: Wire,
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Client {
    pub async fn send(&mut self, line: &str, headers: Fields<'_>, body: Body) -> Pending {
        let (method, target) = line.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(target).body(body).unwrap();
        *request.headers_mut() = map(headers);
        Pending(match &mut self.sender {
            Sender::Http1(sender) => {
                request.headers_mut().insert("host", "a.test".parse().unwrap());
                sender.ready().await.unwrap();
                tokio::spawn(sender.send_request(request))
            }
            Sender::Http2(sender) => {
                *request.uri_mut() = self.wire.url(target).parse().unwrap();
                tokio::spawn(sender.send_request(request))
            }
        })
    }

    /// Asserts that the connection still carries requests.
    pub async fn works(&mut self) {
        assert_eq!(self.send("GET /ok", &[], whole("")).await.response().await.status(), 200);
    }
}

/// A request that awaits its response.
pub struct Pending(JoinHandle<hyper::Result<Response<Incoming>>>);

impl Pending {
    pub async fn response(self) -> Response<Incoming> {
        within("a response", self.0).await.unwrap().unwrap()
    }

    pub fn abandon(self) {
        self.0.abort();
    }
}

/// Asserts what the access log and the metrics say about the request for `target`.
pub async fn recorded(proxy: &Proxy, target: &str, status: u16, reason: &str) -> Value {
    let line = proxy.access(target).await;
    assert_eq!((&line["status"], line["reason"].as_str().unwrap_or("")), (&status.into(), reason), "{line}");
    proxy
        .metric(&format!(r#"postern_requests_total{{status="{status}",reason="{reason}"}}"#), |n| n >= 1.0)
        .await;
    line
}

/// Waits until this many connections have been dropped for `reason`.
pub async fn dropped(proxy: &Proxy, reason: &str, count: u32) {
    let selector = format!(r#"postern_connections_dropped_total{{reason="{reason}"}}"#);
    assert_eq!(proxy.metric(&selector, |found| found >= count.into()).await, f64::from(count), "{reason}");
}

/// An HTTP/1.1 request for `a.test`, with `|` for each line end.
pub fn head(line: &str, fields: &str) -> String {
    crlf(&format!("{line} HTTP/1.1|Host: a.test|{fields}|"))
}

pub fn crlf(text: &str) -> String {
    text.replace('|', "\r\n")
}
