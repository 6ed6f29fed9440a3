//! The admission webhook's port. It has a thread of its own, so that no caller delays a request, a table or a probe.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use control::{ClusterSource, Controller, Webhook, WebhookOptions};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::sign::SingleCertAndKey;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;

use super::connections::Connections;
use super::port::{Response, accept, response, text};
use crate::memory;

/// The API server opens one for each review that is in flight.
const MAX_CONNECTIONS: usize = 128;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the API server's own 90 s, so that it never sends on a connection that we are closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEAD_BYTES: usize = 16 << 10;
/// An object and its old version. etcd takes 1.5 MiB of each.
const MAX_BODY_BYTES: usize = 4 << 20;
/// Kubernetes allows a webhook no more.
const MAX_REVIEW_TIME: Duration = Duration::from_secs(30);

pub fn spawn(
    listener: std::net::TcpListener,
    options: WebhookOptions,
    source: ClusterSource,
    controller: &Controller,
) -> io::Result<()> {
    let (inspector, metrics) = (controller.inspector(), controller.metrics());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.spawn(memory::keep_giving_back());
    let run = async move {
        let webhook = Arc::new(Webhook::connect(options, &source, inspector, metrics).await?);
        tokio::join!(webhook.keep_credentials(), serve(TcpListener::from_std(listener)?, &webhook));
        anyhow::Ok(())
    };
    std::thread::Builder::new().name("webhook".to_owned()).spawn(move || {
        if let Err(error) = runtime.block_on(run) {
            tracing::error!("the webhook has stopped: {error:#}");
        }
    })?;
    Ok(())
}

async fn serve(listener: TcpListener, webhook: &Arc<Webhook>) {
    let connections = Connections::<MAX_CONNECTIONS>::default();
    loop {
        let (stream, client) = accept(&listener).await;
        let (webhook, evicted) = (webhook.clone(), connections.join(client.ip()));
        tokio::spawn(async move {
            tokio::select! {
                _ = exchange(stream, &webhook) => {}
                _ = evicted => {}
            }
        });
    }
}

async fn exchange(stream: TcpStream, webhook: &Webhook) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let certificate = SingleCertAndKey::from(webhook.credentials()?.certificate.key().clone());
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .ok()?;
    let config = config.with_no_client_auth().with_cert_resolver(Arc::new(certificate));
    let stream =
        timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(Arc::new(config)).accept(stream)).await.ok()?.ok()?;
    let service = service_fn(|request| async { Ok::<_, Infallible>(answer(request, webhook).await) });
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    connection.await.ok()
}

async fn answer(request: Request<Incoming>, webhook: &Webhook) -> Response {
    let is_api_server = webhook.credentials().is_some_and(|it| it.admits(request.uri().path()));
    if !is_api_server || request.method() != Method::POST {
        return text(StatusCode::FORBIDDEN, "this port is for the API server\n");
    }
    let allowed = request.uri().query().and_then(|query| query.strip_prefix("timeout="));
    let allowed = allowed.and_then(|time| humantime::parse_duration(time).ok()).unwrap_or(MAX_REVIEW_TIME);
    // Early enough that the warning about it still arrives.
    let deadline = Instant::now() + allowed.min(MAX_REVIEW_TIME) * 4 / 5;
    let body = timeout_at(deadline, Limited::new(request.into_body(), MAX_BODY_BYTES).collect()).await;
    let Ok(Ok(body)) = body else {
        return text(StatusCode::PAYLOAD_TOO_LARGE, "the review is over 4 MiB, or did not arrive in time\n");
    };
    match webhook.answer(&body.to_bytes(), deadline).await {
        Some(review) => response(StatusCode::OK, "application/json", review.to_string()),
        None => text(StatusCode::BAD_REQUEST, "the body is not an AdmissionReview\n"),
    }
}
