//! Echo backends. Each says who it is and what it received, over HTTP/1.1 and HTTP/2, on the test's runtime.

use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use crate::{Certificate, Service, Stream, pod_address, service, until};

/// Stops, cutting its connections, when dropped.
pub struct Backend {
    pub address: SocketAddr,
    state: Arc<State>,
    server: Option<JoinHandle<()>>,
    /// Keeps a stopped backend's port from being given to another test.
    reserved: Option<TcpSocket>,
}

/// How a backend answers. One request can also ask with `x-echo-status: 404` and `x-echo-header: name: value`.
#[derive(Clone, Default)]
pub struct Behaviour {
    pub status: Option<u16>,
    pub headers: Vec<(String, String)>,
    /// Sent in place of the [`Echo`].
    pub body: Option<Bytes>,
    pub delay: Duration,
    /// While true, requests are recorded and left waiting.
    pub hold: bool,
}

/// One request as a backend received it, and the body of its response.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Echo {
    pub backend: String,
    /// Counts the backend's connections from 1.
    pub connection: usize,
    /// `HTTP/1.1` or `HTTP/2.0`.
    pub version: String,
    pub method: String,
    pub target: String,
    /// With lower-case names.
    pub headers: Vec<(String, String)>,
    pub body_bytes: usize,
}

impl Backend {
    pub fn start(name: &str) -> Self {
        Self::start_at(name, (pod_address(), 0).into(), None)
    }

    pub fn start_tls(name: &str, certificate: &Certificate) -> Self {
        Self::start_at(name, (pod_address(), 0).into(), Some(certificate.server_config()))
    }

    pub fn start_at(name: &str, address: SocketAddr, tls: Option<rustls::ServerConfig>) -> Self {
        let socket = bind(address).unwrap_or_else(|error| panic!("cannot bind {address}: {error}"));
        let address = socket.local_addr().expect("the socket is bound");
        let state = Arc::new(State {
            name: name.into(),
            tls: tls.map(|config| Arc::new(config).into()),
            behaviour: watch::Sender::default(),
            requests: Mutex::default(),
            draining: watch::Sender::default(),
            connections: Arc::default(),
        });
        let server = tokio::spawn(accept(socket.listen(1024).expect("the socket listens"), state.clone()));
        Self { address, state, server: Some(server), reserved: None }
    }

    /// A backend whose port refuses connections.
    pub async fn stopped(name: &str) -> Self {
        let mut backend = Self::start(name);
        backend.stop().await;
        backend
    }

    /// Closes the port and cuts every connection, as a crash does.
    pub async fn stop(&mut self) {
        if let Some(server) = self.server.take() {
            server.abort();
            let _ = server.await;
            self.reserved = bind(self.address).ok();
        }
    }

    /// Closes the port and idle connections, and waits for open requests, as a server does on SIGTERM.
    pub async fn drain(&mut self) {
        self.state.draining.send_replace(true);
        if let Some(server) = self.server.take() {
            let _ = server.await;
        }
    }

    pub fn name(&self) -> &str {
        &self.state.name
    }

    pub fn service(&self) -> Service {
        service(self.name()).endpoint(self.address)
    }

    pub fn behave(&self, change: impl FnOnce(&mut Behaviour)) {
        self.state.behaviour.send_modify(change);
    }

    /// Every request whose body has arrived in full.
    pub fn requests(&self) -> Vec<Echo> {
        self.state.requests().clone()
    }

    /// Waits until `count` requests have arrived.
    pub async fn received(&self, count: usize) {
        let what = format!("{count} requests at {}", self.name());
        until(&what, async || self.state.requests().len() >= count).await;
    }

    pub fn open_connections(&self) -> usize {
        Arc::strong_count(&self.state.connections) - 1
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.server.iter().for_each(JoinHandle::abort);
    }
}

impl Echo {
    /// The header's value, which must not be repeated.
    pub fn header(&self, name: &str) -> Option<&str> {
        let values = self.header_values(name);
        assert!(values.len() <= 1, "{name} arrived more than once: {values:?}");
        values.first().copied()
    }

    pub fn header_values(&self, name: &str) -> Vec<&str> {
        let named = self.headers.iter().filter(|(found, _)| found.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.as_str()).collect()
    }
}

struct State {
    name: String,
    tls: Option<TlsAcceptor>,
    behaviour: watch::Sender<Behaviour>,
    requests: Mutex<Vec<Echo>>,
    draining: watch::Sender<bool>,
    /// Each open connection holds a clone.
    connections: Arc<()>,
}

impl State {
    async fn draining(&self) {
        let _ = self.draining.subscribe().wait_for(|&draining| draining).await;
    }

    async fn run<C: Future>(&self, connection: C, shut_down: impl FnOnce(Pin<&mut C>)) {
        let mut connection = pin!(connection);
        tokio::select! {
            _ = connection.as_mut() => return,
            () = self.draining() => shut_down(connection.as_mut()),
        }
        connection.await;
    }

    fn requests(&self) -> MutexGuard<'_, Vec<Echo>> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

async fn accept(listener: TcpListener, state: Arc<State>) {
    let mut connections = JoinSet::new();
    for number in 1.. {
        let (socket, _) = tokio::select! {
            accepted = listener.accept() => accepted.expect("a backend accepts"),
            () = state.draining() => break,
        };
        while connections.try_join_next().is_some() {}
        connections.spawn(serve(socket, number, state.clone()));
    }
    drop(listener);
    connections.join_all().await;
}

async fn serve(socket: TcpStream, number: usize, state: Arc<State>) -> anyhow::Result<()> {
    let _open = state.connections.clone();
    socket.set_nodelay(true)?;
    let mut stream = BufReader::new(match &state.tls {
        Some(tls) => Box::new(tls.accept(socket).await?) as Box<dyn Stream>,
        None => Box::new(socket),
    });
    let is_h2 = tokio::select! {
        start = stream.fill_buf() => start?.starts_with(b"PRI "),
        () = state.draining() => return Ok(()),
    };
    let service = service_fn(|request| answer(request, number, state.clone()));
    let io = TokioIo::new(stream);
    if is_h2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let connection = builder.max_header_list_size(1 << 20).serve_connection(io, service);
        state.run(connection, http2::Connection::graceful_shutdown).await;
    } else {
        let connection = http1::Builder::new().max_headers(1000).serve_connection(io, service);
        state.run(connection, http1::Connection::graceful_shutdown).await;
    }
    Ok(())
}

async fn answer(
    request: Request<Incoming>,
    connection: usize,
    state: Arc<State>,
) -> anyhow::Result<Response<Full<Bytes>>> {
    let (head, mut body) = request.into_parts();
    let mut body_bytes = 0;
    while let Some(frame) = body.frame().await {
        body_bytes += frame?.data_ref().map_or(0, Bytes::len);
    }
    let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let echo = Echo {
        backend: state.name.clone(),
        connection,
        version: format!("{:?}", head.version),
        method: head.method.to_string(),
        target: head.uri.to_string(),
        headers: head.headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect(),
        body_bytes,
    };
    state.requests().push(echo.clone());

    let behaviour = state.behaviour.subscribe().wait_for(|behaviour| !behaviour.hold).await?.clone();
    if !behaviour.delay.is_zero() {
        tokio::time::sleep(behaviour.delay).await;
    }
    let status = echo.header("x-echo-status").map(str::parse).transpose()?.or(behaviour.status);
    let asked = echo.header_values("x-echo-header").into_iter().filter_map(|line| line.split_once(": "));
    let told = behaviour.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let mut response = Response::builder().status(status.unwrap_or(200));
    for (name, value) in told.chain(asked) {
        response = response.header(name, value);
    }
    Ok(response.body(Full::new(behaviour.body.unwrap_or(serde_json::to_vec(&echo)?.into())))?)
}
