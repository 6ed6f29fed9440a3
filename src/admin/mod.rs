//! The admin port. It runs on the main thread, away from requests and compiles.
//!
//! Anyone may have the probes and the metrics. Everything else reveals configuration, and is behind the [`Guard`].

mod guard;
mod live;
mod page;
mod reveal;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use control::{Controller, Inspector};
use http::header::{ALLOW, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus::core::Collector;
use prometheus::{IntCounter, IntGauge, Opts, Registry, TextEncoder};
use proxy::Proxy;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};

use self::guard::Ends;
pub use self::guard::Guard;
use crate::logging::Log;

const MAX_CONNECTIONS: usize = 64;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// Each connection carries one request, so this bounds a client that never reads its reply.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

type Reply = Response<Full<Bytes>>;

pub struct Admin {
    proxy: Proxy,
    inspector: Inspector,
    /// Answers about the whole table are made one at a time, which bounds their memory.
    turn: Arc<Mutex<()>>,
    registry: Registry,
    log: Log,
    log_dropped: IntCounter,
    leaving: AtomicBool,
    guard: Guard,
}

impl Admin {
    pub fn new(proxy: Proxy, controller: &Controller, log: Log, guard: Guard) -> prometheus::Result<Self> {
        let (registry, (collectors, log_dropped)) = (Registry::new(), collectors(controller.metrics())?);
        collectors.into_iter().try_for_each(|collector| registry.register(collector))?;
        let (inspector, turn) = (controller.inspector(), Arc::default());
        Ok(Self {
            proxy,
            inspector,
            turn,
            registry,
            log,
            log_dropped,
            leaving: AtomicBool::new(false),
            guard,
        })
    }

    /// Fails readiness from now on.
    pub fn leave(&self) {
        self.leaving.store(true, Ordering::Relaxed);
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, client)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let Ok(local) = stream.local_addr() else { continue };
            let (admin, ends) = (self.clone(), Ends { client: client.ip(), local: local.ip() });
            tokio::spawn(async move {
                let service = service_fn(|request| admin.answer(request, ends));
                let connection = hyper::server::conn::http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(HEAD_TIMEOUT)
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(stream), service);
                let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
                drop(place);
            });
        }
    }

    async fn answer(&self, request: Request<Incoming>, ends: Ends) -> Result<Reply, Infallible> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let mut reply = text(StatusCode::METHOD_NOT_ALLOWED, "the admin port is read-only\n");
            reply.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return Ok(reply);
        }
        Ok(match request.uri().path() {
            "/healthz" => text(StatusCode::OK, "ok\n"),
            "/readyz" => self.readiness(),
            "/metrics" => self.metrics(),
            _ => match self.guard.check(ends, request.headers()) {
                Ok(()) => self.reveal(request.uri().clone()).await,
                Err(refusal) => text(StatusCode::FORBIDDEN, refusal),
            },
        })
    }

    async fn reveal(&self, uri: http::Uri) -> Reply {
        let turn = self.turn.clone().lock_owned().await;
        let (proxy, inspector) = (self.proxy.clone(), self.inspector.clone());
        let made = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            reveal::answer(&live::Live::new(proxy, inspector), &uri)
        });
        made.await
            .ok()
            .flatten()
            .unwrap_or_else(|| text(StatusCode::SERVICE_UNAVAILABLE, "the controller did not answer\n"))
    }

    fn readiness(&self) -> Reply {
        match self.proxy.version() {
            _ if self.leaving.load(Ordering::Relaxed) => text(StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
            0 => text(StatusCode::SERVICE_UNAVAILABLE, "waiting for the first complete table\n"),
            version => text(StatusCode::OK, format!("ready: table version {version}\n")),
        }
    }

    fn metrics(&self) -> Reply {
        self.log_dropped.inc_by(self.log.dropped() - self.log_dropped.get());
        let others = self.registry.gather();
        let mut families = self.proxy.metrics(&others);
        families.extend(others);
        match TextEncoder::new().encode_to_string(&families) {
            Ok(page) => reply(StatusCode::OK, prometheus::TEXT_FORMAT, page),
            Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        }
    }
}

/// Every metric but the proxy's, and the counter of dropped log lines, which is among them.
pub fn collectors(control: control::Metrics) -> prometheus::Result<(Vec<Box<dyn Collector>>, IntCounter)> {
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

fn text(status: StatusCode, body: impl Into<Bytes>) -> Reply {
    reply(status, "text/plain; charset=utf-8", body)
}

fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    reply
}
