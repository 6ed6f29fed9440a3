//! Stands between postern and the real API server, and adds the faults that the real one can't be made to show.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::Response;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

use crate::{Cluster, Request, Source, until};

pub struct Relay {
    address: SocketAddr,
    state: Arc<State>,
    _server: JoinSet<()>,
}

/// One request from postern.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub path: String,
    pub query: String,
    pub accept: String,
    pub at: Instant,
    pub faulted: bool,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// Answer with this status and a Status object.
    Status(u16),
    /// Answer 429, with this `Retry-After`.
    Throttled(&'static str),
    /// Start a watch, and end it with the event for an expired resource version.
    Expired,
    /// Never answer.
    Hang,
    /// Send half of the real response to anything but a watch, then close the connection.
    Interrupt,
    /// Replace text in the real response to anything but a watch.
    Replace(&'static str, &'static str),
}

impl Relay {
    pub async fn start(cluster: &Cluster) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free port");
        let address = listener.local_addr().expect("the socket is bound");
        let mut tls = cluster.shared.authority.server(["127.0.0.1"]).server_config();
        tls.alpn_protocols.clear();
        let state = Arc::new(State {
            cluster: cluster.clone(),
            tls: Arc::new(tls).into(),
            rule: Mutex::new(Box::new(|_| None)),
            calls: Mutex::default(),
            silenced: watch::Sender::default(),
            ended: watch::Sender::default(),
        });
        Self { address, _server: JoinSet::from_iter([accept(listener, state.clone())]), state }
    }

    /// Like [`Cluster::source`], through the relay. The test's own writes go directly.
    pub fn source(&self) -> Source {
        let cluster = &self.state.cluster;
        Source::Cluster(cluster.clone(), cluster.kubeconfig("postern", self.address))
    }

    /// Decides the fault for each call from now on, and forgets the calls so far.
    pub fn inject(&self, rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        let mut current = lock(&self.state.rule);
        *current = Box::new(rule);
        lock(&self.state.calls).clear();
    }

    /// Lets new calls through again.
    pub fn heal(&self) {
        *lock(&self.state.rule) = Box::new(|_| None);
    }

    /// The watches that are open now pass nothing more on, and stay open.
    pub fn silence_watches(&self) {
        self.state.silenced.send_replace(());
    }

    /// The watches that are open now end cleanly.
    pub fn end_watches(&self) {
        self.state.ended.send_replace(());
    }

    pub fn calls(&self) -> Vec<Call> {
        lock(&self.state.calls).clone()
    }

    /// Waits for a watch on this resource, which may open a little after readiness.
    pub async fn watching(&self, resource: &str) {
        until("a watch to open", async || self.calls().iter().any(|call| call.watches(resource))).await;
    }

    /// Waits until `count` calls have met a fault, and returns them.
    pub async fn faulted(&self, count: usize) -> Vec<Call> {
        let faulted = || Vec::from_iter(self.calls().into_iter().filter(|call| call.faulted));
        until(&format!("{count} calls to meet the fault"), async || faulted().len() >= count).await;
        faulted()
    }
}

impl Call {
    pub fn lists(&self, resource: &str) -> bool {
        self.is_about(resource) && !self.is_watch()
    }

    pub fn watches(&self, resource: &str) -> bool {
        self.is_about(resource) && self.is_watch()
    }

    pub fn is_watch(&self) -> bool {
        self.query.split('&').any(|pair| pair == "watch=true" || pair == "watch=1")
    }

    fn is_about(&self, resource: &str) -> bool {
        self.method == "GET" && self.path.rsplit('/').next() == Some(resource)
    }
}

type Rule = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;
type Chunks = BoxStream<'static, io::Result<Bytes>>;
type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

struct State {
    cluster: Cluster,
    tls: TlsAcceptor,
    rule: Mutex<Rule>,
    calls: Mutex<Vec<Call>>,
    silenced: watch::Sender<()>,
    ended: watch::Sender<()>,
}

async fn accept(listener: TcpListener, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        connections.spawn(serve(socket, state.clone()));
    }
}

async fn serve(socket: TcpStream, state: Arc<State>) -> anyhow::Result<()> {
    socket.set_nodelay(true)?;
    let io = TokioIo::new(state.tls.accept(socket).await?);
    Ok(http1::Builder::new().serve_connection(io, service_fn(|request| relay(request, &state))).await?)
}

async fn relay(request: http::Request<Incoming>, state: &State) -> anyhow::Result<Response<Body>> {
    // Subscribing first means that a watch is either subject to a new rule or counts as open.
    let (silenced, mut ended) = (state.silenced.subscribe(), state.ended.subscribe());
    let (call, fault) = record(&request, state);
    match fault {
        Some(Fault::Hang) => return std::future::pending().await,
        Some(Fault::Status(code)) => return response(code, text(status(code))),
        Some(Fault::Throttled(wait)) => {
            let mut response = response(429, text(status(429)))?;
            response.headers_mut().insert("retry-after", wait.parse()?);
            return Ok(response);
        }
        Some(Fault::Expired) => return response(200, text(json!({"type": "ERROR", "object": status(410)}))),
        _ => {}
    }

    let (head, body) = forward(request, state.cluster.api.address).await?.into_parts();
    let mut chunks = body.into_data_stream().map_err(io::Error::other).boxed();
    if call.is_watch() {
        chunks = silenceable(chunks, silenced).take_until(async move { ended.changed().await }).boxed();
    } else if let Some(fault) = fault {
        let whole = String::from_utf8(chunks.try_collect::<Vec<_>>().await?.concat())?;
        chunks = match fault {
            Fault::Replace(from, to) => text(whole.replace(from, to)),
            _ => interrupted(Bytes::from(whole)),
        };
    }
    response(head.status.as_u16(), chunks)
}

fn record(request: &http::Request<Incoming>, state: &State) -> (Call, Option<Fault>) {
    let accept = request.headers().get("accept").and_then(|value| value.to_str().ok());
    let mut call = Call {
        method: request.method().to_string(),
        path: request.uri().path().into(),
        query: request.uri().query().unwrap_or_default().into(),
        accept: accept.unwrap_or_default().into(),
        at: Instant::now(),
        faulted: false,
    };
    let mut rule = lock(&state.rule);
    let fault = rule(&call);
    call.faulted = fault.is_some();
    lock(&state.calls).push(call.clone());
    (call, fault)
}

async fn forward(request: http::Request<Incoming>, server: SocketAddr) -> anyhow::Result<Response<Incoming>> {
    let (head, body) = request.into_parts();
    let mut request = Request::new(server, head.method.as_str(), &format!("https://{server}{}", head.uri));
    for name in ["authorization", "accept", "content-type", "user-agent"] {
        if let Some(value) = head.headers.get(name) {
            request = request.header(name, value.to_str()?);
        }
    }
    let request = request.body(body.collect().await?.to_bytes());
    request.connect().await?.stream(request).await
}

fn response(status: u16, chunks: Chunks) -> anyhow::Result<Response<Body>> {
    let body = StreamBody::new(chunks.map_ok(Frame::data).boxed());
    Ok(Response::builder().status(status).header("content-type", "application/json").body(body)?)
}

fn text(text: impl ToString) -> Chunks {
    stream::iter([Ok(Bytes::from(text.to_string() + "\n"))]).boxed()
}

fn silenceable(chunks: Chunks, silenced: watch::Receiver<()>) -> Chunks {
    let next = async |(mut chunks, silenced): (Chunks, watch::Receiver<()>)| {
        let chunk = chunks.next().await;
        if silenced.has_changed().unwrap_or(true) {
            std::future::pending::<()>().await;
        }
        Some((chunk?, (chunks, silenced)))
    };
    stream::unfold((chunks, silenced), next).boxed()
}

fn interrupted(whole: Bytes) -> Chunks {
    let failure = stream::once(async {
        // Lets the first half be flushed.
        tokio::task::yield_now().await;
        Err(io::ErrorKind::ConnectionReset.into())
    });
    stream::iter([Ok(whole.slice(..whole.len() / 2))]).chain(failure).boxed()
}

fn status(code: u16) -> Value {
    let reason = match code {
        401 => "Unauthorized",
        403 => "Forbidden",
        410 => "Expired",
        _ => "InternalError",
    };
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": "injected by the relay",
    })
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
