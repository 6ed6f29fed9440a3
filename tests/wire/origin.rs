//! A backend that a test plays by hand, message by message.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::poll_fn;
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use testkit::{Bare, Certificate, Stream, within};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::rig::Wire;

/// Several times what the sockets of two hops can hold.
const UNBOUNDED_BYTES: usize = 128 << 20;

pub type Body = UnsyncBoxBody<Bytes, h2::Error>;
pub type Fields<'a> = &'a [(&'static str, &'a str)];

/// Hands each request to the test, except that it answers `/ok` by itself.
pub struct Origin {
    pub address: SocketAddr,
    arrivals: mpsc::UnboundedReceiver<Arrival>,
}

pub struct Arrival {
    pub head: http::request::Parts,
    pub body: Incoming,
    /// Counts the backend's connections from 1.
    pub connection: usize,
    response: Option<oneshot::Sender<Response<Body>>>,
}

impl Origin {
    pub async fn start(wire: Wire) -> Self {
        let Bare { listener, address } = Bare::start().await;
        let (sender, arrivals) = mpsc::unbounded_channel();
        let tls = wire.is_tls().then(|| Arc::new(Certificate::new(["pod.test"]).server_config()).into());
        tokio::spawn(async move {
            for number in 1.. {
                let (socket, _) = listener.accept().await.unwrap();
                tokio::spawn(serve(socket, number, wire, tls.clone(), sender.clone()));
            }
        });
        Self { address, arrivals }
    }

    pub async fn next(&mut self) -> Arrival {
        within("a request at the backend", self.arrivals.recv()).await.unwrap()
    }

    pub fn is_untouched(&self) -> bool {
        self.arrivals.is_empty()
    }
}

impl Arrival {
    pub fn target(&self) -> &str {
        self.head.uri.path_and_query().unwrap().as_str()
    }

    pub fn answer(&mut self, status: u16, headers: Fields, body: &'static str) {
        self.send(status, headers, whole(body));
    }

    pub fn stream(&mut self, headers: Fields) -> Feed {
        let (feed, body) = Feed::new();
        self.send(200, headers, body);
        feed
    }

    /// Waits until the proxy gives this request up.
    pub async fn cancelled(&mut self) {
        within("the request to be cancelled", self.response.as_mut().unwrap().closed()).await;
    }

    fn send(&mut self, status: u16, headers: Fields, body: Body) {
        let mut response = Response::builder().status(status).body(body).unwrap();
        *response.headers_mut() = map(headers);
        assert!(self.response.take().unwrap().send(response).is_ok(), "the proxy gave the request up");
    }
}

/// Writes a body piece by piece. Dropping it ends the body cleanly.
pub struct Feed(mpsc::Sender<Result<Frame<Bytes>, h2::Error>>);

impl Feed {
    pub fn new() -> (Self, Body) {
        let (sender, mut receiver) = mpsc::channel(1);
        (Self(sender), StreamBody::new(poll_fn(move |cx| receiver.poll_recv(cx))).boxed_unsync())
    }

    pub async fn send(&self, data: impl Into<Bytes>) {
        assert!(self.offer(data).await, "the peer gave the body up");
    }

    /// False once the peer has given the body up.
    pub async fn offer(&self, data: impl Into<Bytes>) -> bool {
        within("room for more of a body", self.0.send(Ok(Frame::data(data.into())))).await.is_ok()
    }

    /// Sends for as long as the peer takes any.
    pub async fn flood(&self) {
        while self.offer(vec![b'x'; 64 << 10]).await {}
    }

    /// Sends until nothing more is taken, and gives what was sent.
    pub async fn fill(&self) -> Vec<u8> {
        let mut sent = Vec::new();
        loop {
            let piece = vec![(sent.len() % 251) as u8; 50_000];
            if timeout(Duration::from_millis(500), self.send(piece.clone())).await.is_err() {
                return sent;
            }
            sent.extend_from_slice(&piece);
            assert!(sent.len() < UNBOUNDED_BYTES, "the proxy takes a body that nobody reads");
        }
    }

    pub async fn trailers(self, trailers: Fields<'_>) {
        self.0.send(Ok(Frame::trailers(map(trailers)))).await.unwrap();
    }

    /// Resets an HTTP/2 stream with the most innocent code, and closes an HTTP/1 connection.
    pub async fn abort(self) {
        self.0.send(Err(h2::Reason::NO_ERROR.into())).await.unwrap();
    }

    pub async fn cancelled(&self) {
        within("the body to be cancelled", self.0.closed()).await;
    }
}

pub fn whole(text: &'static str) -> Body {
    Full::from(text).map_err(|never| match never {}).boxed_unsync()
}

pub fn map(fields: Fields) -> HeaderMap {
    fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

/// Asserts that these bytes come next, without waiting for any more.
pub async fn expect(body: &mut Incoming, wanted: impl AsRef<[u8]>) {
    let mut found = Vec::new();
    while found.len() < wanted.as_ref().len() {
        let frame = within("more of a body", body.frame()).await.expect("the body ended early").unwrap();
        found.extend(frame.into_data().unwrap());
    }
    assert_eq!(found.escape_ascii().to_string(), wanted.as_ref().escape_ascii().to_string());
}

/// The rest of a body and its trailers, or `None` if it was aborted.
pub async fn rest(body: &mut Incoming) -> Option<(Bytes, HeaderMap)> {
    let collected = within("the end of a body", body.collect()).await.ok()?;
    let trailers = collected.trailers().cloned().unwrap_or_default();
    Some((collected.to_bytes(), trailers))
}

async fn serve(
    socket: tokio::net::TcpStream,
    connection: usize,
    wire: Wire,
    tls: Option<TlsAcceptor>,
    arrivals: mpsc::UnboundedSender<Arrival>,
) -> anyhow::Result<()> {
    socket.set_nodelay(true)?;
    let io = TokioIo::new(match tls {
        Some(tls) => Box::new(tls.accept(socket).await?) as Box<dyn Stream>,
        None => Box::new(socket),
    });
    let service = service_fn(|request: Request<Incoming>| {
        let ((head, body), (response, replied)) = (request.into_parts(), oneshot::channel());
        let mut arrival = Arrival { head, body, connection, response: Some(response) };
        match arrival.head.uri.path() {
            "/ok" => arrival.answer(200, &[], "ok"),
            _ => drop(arrivals.send(arrival)),
        }
        replied
    });
    if wire.is_http2() {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.max_header_list_size(1 << 20).initial_stream_window_size(65_535);
        builder.initial_connection_window_size(1 << 30).serve_connection(io, service).await?;
    } else {
        http1::Builder::new().max_headers(2000).serve_connection(io, service).await?;
    }
    Ok(())
}
