//! The admin port. It runs on the main thread, which leaves all but the probes to others.
//!
//! Anyone may have the probes and the metrics. Everything else reveals configuration, and is behind the [`AdminAccess`].

mod access;
mod connections;
mod live;
mod page;
pub mod port;
mod reveal;
mod scrapes;
mod tail;
pub mod webhook;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use control::{Controller, Inspector};
use http::{Request, StatusCode};
use hyper::body::Incoming;
use proxy::Proxy;
use tokio::net::TcpListener;
use tokio::sync::Mutex;

pub use self::access::AdminAccess;
use self::access::Ends;
use self::port::{Figures, Response, response, text};
pub use self::scrapes::Scrapes;
use crate::logging::Log;

pub struct Admin {
    proxy: Proxy,
    inspector: Inspector,
    /// Answers about the whole table are made one at a time, which bounds their memory.
    lock: Arc<Mutex<()>>,
    scrapes: Scrapes,
    leaving: AtomicBool,
    access: AdminAccess,
}

impl Admin {
    pub fn new(
        proxy: Proxy,
        controller: &Controller,
        log: Log,
        access: AdminAccess,
    ) -> prometheus::Result<Self> {
        let (figures, measured) = (Figures::new(controller.metrics(), log)?, proxy.clone());
        let scrapes = Scrapes::new(move |out| measured.write_metrics(&figures.write(out)?, out));
        let (inspector, lock) = (controller.inspector(), Arc::default());
        Ok(Self { proxy, inspector, lock, scrapes, leaving: AtomicBool::new(false), access })
    }

    /// Fails readiness from now on.
    pub fn leave(&self) {
        self.leaving.store(true, Ordering::Relaxed);
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        port::serve(listener, move |request, ends| self.clone().answer(request, ends)).await;
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>, ends: Ends) -> Response {
        match request.uri().path() {
            "/healthz" => text(StatusCode::OK, "ok\n"),
            "/readyz" => self.readiness(),
            "/metrics" => self.scrapes.answer(request.headers()).await,
            path => match self.access.check(ends, request.headers()) {
                Ok(()) if path == "/api/tail" => reveal::confine(tail::answer(
                    &self.proxy,
                    &self.inspector,
                    request.uri().query().unwrap_or_default(),
                )),
                Ok(()) => reveal::confine(self.reveal(request.uri().clone()).await),
                Err(refusal) => text(StatusCode::FORBIDDEN, refusal),
            },
        }
    }

    async fn reveal(&self, uri: http::Uri) -> Response {
        let lock = self.lock.clone().lock_owned().await;
        let (proxy, inspector) = (self.proxy.clone(), self.inspector.clone());
        let made = tokio::task::spawn_blocking(move || {
            let _lock = lock;
            reveal::answer(&live::Live::new(proxy, inspector), &uri)
        });
        made.await
            .ok()
            .flatten()
            .unwrap_or_else(|| text(StatusCode::SERVICE_UNAVAILABLE, "the controller did not answer\n"))
    }

    fn readiness(&self) -> Response {
        match self.proxy.is_ready() {
            _ if self.leaving.load(Ordering::Relaxed) => text(StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
            false => text(StatusCode::SERVICE_UNAVAILABLE, "waiting for the first complete table\n"),
            true => text(StatusCode::OK, format!("ready: table version {}\n", self.proxy.version())),
        }
    }
}
