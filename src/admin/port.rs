//! What every admin port has: a bounded, read-only HTTP/1 server, and the process's own metrics.
//!
//! It always accepts, and a probe shares no limit with the requests that take time or have long responses.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Encoder, IntCounter, IntGauge, Opts, Registry, TextEncoder};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use super::access::Ends;
use super::connections::Connections;
use crate::logging::Log;

const MAX_CONNECTIONS: usize = 32;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// Each connection carries one request, so this bounds a client that never reads its response.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

pub type Response = http::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// Marks a response that lasts for as long as its client reads.
#[derive(Clone)]
pub struct Endless;

/// Every metric but the proxy's.
pub struct Figures {
    registry: Registry,
    log: Log,
    log_dropped: IntCounter,
}

/// `answer` gets only GET and HEAD.
pub async fn serve<F: Future<Output = Response> + Send>(
    listener: TcpListener,
    answer: impl Fn(Request<Incoming>, Ends) -> F + Send + Sync + 'static,
) {
    let (answer, arrivals, slow) = (
        Arc::new(answer),
        Connections::<MAX_CONNECTIONS>::default(),
        Arc::new(Connections::<MAX_CONNECTIONS>::default()),
    );
    loop {
        let (stream, client) = accept(&listener).await;
        let Ok(local) = stream.local_addr() else { continue };
        let (answer, ends) = (answer.clone(), Ends { client: client.ip(), local: local.ip() });
        let (evicted, slow) = (arrivals.join(ends.client), slow.clone());
        tokio::spawn(async move {
            let is_slow = Notify::new();
            let exchange = exchange(stream, |request| {
                if !matches!(request.uri().path(), "/healthz" | "/readyz") {
                    is_slow.notify_one();
                }
                answer(request, ends)
            });
            let evicted = async {
                tokio::select! {
                    biased;
                    () = is_slow.notified() => {}
                    _ = evicted => return,
                }
                let _ = slow.join(ends.client).await;
            };
            tokio::select! {
                biased;
                () = exchange => {}
                () = evicted => {}
            }
        });
        // Lets it be read, before a flood behind it can push it out.
        tokio::task::yield_now().await;
    }
}

/// Outwaits a lack of descriptors.
pub(super) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn exchange<F: Future<Output = Response>>(stream: TcpStream, answer: impl Fn(Request<Incoming>) -> F) {
    let is_endless = AtomicBool::new(false);
    let service = service_fn(|request: Request<Incoming>| async {
        let reads = matches!(*request.method(), Method::GET | Method::HEAD);
        let response = if reads { answer(request).await } else { read_only() };
        is_endless.store(response.extensions().get::<Endless>().is_some(), Ordering::Relaxed);
        Ok::<_, Infallible>(response)
    });
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = std::pin::pin!(connection);
    if tokio::time::timeout(CONNECTION_TIMEOUT, &mut connection).await.is_err()
        && is_endless.load(Ordering::Relaxed)
    {
        let _ = connection.await;
    }
}

impl Figures {
    pub fn new(control: impl Collector + 'static, log: Log) -> prometheus::Result<Self> {
        let (registry, (collectors, log_dropped)) = (Registry::new(), collectors(control)?);
        collectors.into_iter().try_for_each(|collector| registry.register(collector))?;
        Ok(Self { registry, log, log_dropped })
    }

    /// Gives what it wrote.
    pub fn write(&self, mut out: &mut dyn io::Write) -> io::Result<Vec<MetricFamily>> {
        self.log_dropped.inc_by(self.log.dropped() - self.log_dropped.get());
        let families = self.registry.gather();
        TextEncoder::new().encode(&families, &mut out).map_err(io::Error::other)?;
        Ok(families)
    }
}

/// Every metric but the proxy's, and the counter of dropped log lines, which is among them.
pub fn collectors(
    control: impl Collector + 'static,
) -> prometheus::Result<(Vec<Box<dyn Collector>>, IntCounter)> {
    let build = Opts::new("postern_build_info", "Always 1. The label is postern's version.");
    let build = IntGauge::with_opts(build.const_label("version", env!("CARGO_PKG_VERSION")))?;
    build.set(1);
    let log_dropped = IntCounter::new(
        "postern_log_dropped_total",
        "Lines for stderr that were dropped because their reader fell behind.",
    )?;
    let all: Vec<Box<dyn Collector>> = vec![
        Box::new(control),
        Box::new(build),
        Box::new(log_dropped.clone()),
        #[cfg(target_os = "linux")]
        Box::new(prometheus::process_collector::ProcessCollector::for_self()),
    ];
    Ok((all, log_dropped))
}

pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    response(status, "text/plain; charset=utf-8", body)
}

pub fn response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).map_err(io::Error::other).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn read_only() -> Response {
    let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "the admin port is read-only\n");
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}
