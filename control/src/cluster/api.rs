//! Calls to the API server, each under a deadline.
//!
//! kube supplies the configuration, the credentials and the connection. Bodies are read here, because kube
//! logs one that it cannot decode, and it may hold a Secret.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use compiler::objects::Kind;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::request::Builder;
use http::{Method, Request, StatusCode};
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use kube::client::Body;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use crate::{ClusterSource, Error};

pub(crate) const JSON: &str = "application/json";
pub(super) const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
/// A `Retry-After` beyond this is taken for a mistake.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(crate) struct Api {
    client: kube::Client,
    pub timeout: Duration,
    /// The `apiVersion` in which each kind was last listed, where that is not our usual one.
    served: Arc<Mutex<BTreeMap<Kind, String>>>,
}

/// No message holds any part of an object.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("status {}: {}", .0.code, .0.message.escape_debug())]
    Refused(Status),
    #[error("{0}")]
    Transport(String),
    #[error("no answer within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("the response is cut short or is not the JSON that was expected")]
    Malformed,
}

/// The API server's account of a failure.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub code: u16,
    pub message: String,
    details: Option<Details>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    retry_after_seconds: u64,
}

impl Api {
    pub async fn connect(source: &ClusterSource) -> Result<Self, Error> {
        let options = KubeConfigOptions { context: source.context.clone(), ..KubeConfigOptions::default() };
        let failed = |error: &dyn std::error::Error| Error::Cluster(with_causes(error));
        let mut config = match &source.kubeconfig {
            Some(path) => {
                let kubeconfig = Kubeconfig::read_from(path).map_err(|error| failed(&error))?;
                Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| failed(&error))?
            }
            None if source.context.is_some() => {
                Config::from_kubeconfig(&options).await.map_err(|error| failed(&error))?
            }
            None => Config::infer().await.map_err(|error| failed(&error))?,
        };
        // Its own retries would hide a failure for minutes.
        config.default_retry = false;
        let client = kube::Client::try_from(config).map_err(|error| failed(&error))?;
        Ok(Self { client, timeout: source.api_timeout, served: Arc::default() })
    }

    /// The whole body of a successful response.
    pub async fn get(&self, target: &str, accept: &'static str) -> Result<Bytes, ApiError> {
        self.in_time(async {
            Ok(self.send(reading(target, accept), Body::empty()).await?.collect_bytes().await?)
        })
        .await
    }

    /// The body of a successful response, once its head has come.
    pub async fn open(&self, target: &str, accept: &'static str) -> Result<Body, ApiError> {
        self.in_time(self.send(reading(target, accept), Body::empty())).await
    }

    /// Sends JSON, which for a PATCH is a merge patch, and gives the whole body of a successful response.
    pub async fn write(&self, method: Method, target: &str, json: String) -> Result<Bytes, ApiError> {
        let format = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let head = reading(target, JSON).method(method).header(CONTENT_TYPE, format);
        self.in_time(async { Ok(self.send(head, json.into_bytes().into()).await?.collect_bytes().await?) })
            .await
    }

    /// As this cluster serves the kind.
    pub fn api_version(&self, kind: Kind) -> String {
        self.served.lock().get(&kind).map_or(kind.api_version(), String::as_str).to_owned()
    }

    /// Says whether that is news.
    pub(super) fn set_api_version(&self, kind: Kind, version: &str) -> bool {
        let is_news = self.api_version(kind) != version;
        if is_news {
            self.served.lock().insert(kind, version.to_owned());
        }
        is_news
    }

    /// The pod's own, or that of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    async fn in_time<T>(&self, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        tokio::time::timeout(self.timeout, call).await.map_err(|_| ApiError::Timeout(self.timeout))?
    }

    async fn send(&self, head: Builder, body: Body) -> Result<Body, ApiError> {
        let agent = concat!("postern/", env!("CARGO_PKG_VERSION"));
        let request = head.header(USER_AGENT, agent).body(body);
        let response =
            self.client.send(request.map_err(|error| ApiError::Transport(error.to_string()))?).await?;
        let code = response.status();
        if code.is_success() {
            return Ok(response.into_body());
        }
        let asked =
            response.headers().get(RETRY_AFTER).and_then(|value| seconds_to_wait(value.to_str().ok()?));
        let status: Status =
            serde_json::from_slice(&response.into_body().collect_bytes().await?).unwrap_or_default();
        let details = asked.map(|retry_after_seconds| Details { retry_after_seconds }).or(status.details);
        Err(ApiError::Refused(Status { code: code.as_u16(), message: status.message, details }))
    }
}

impl ApiError {
    pub fn is(&self, code: StatusCode) -> bool {
        matches!(self, Self::Refused(status) if status.code == code.as_u16())
    }

    /// Zero unless the API server asked us to wait.
    pub fn retry_after(&self) -> Duration {
        let Self::Refused(Status { details: Some(details), .. }) = self else { return Duration::ZERO };
        Duration::from_secs(details.retry_after_seconds).min(LONGEST_RETRY_AFTER)
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        Self::Transport(with_causes(&error))
    }
}

/// The URL path of a kind's objects, in one namespace or in all.
pub(crate) fn collection(kind: Kind, namespace: Option<&str>) -> String {
    collection_in(kind.api_version(), kind, namespace)
}

/// The same in another `apiVersion`.
pub(super) fn collection_in(version: &str, kind: Kind, namespace: Option<&str>) -> String {
    let root = if version.contains('/') { "apis" } else { "api" };
    match namespace.filter(|_| kind.is_namespaced()) {
        Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{}", kind.plural()),
        None => format!("/{root}/{version}/{}", kind.plural()),
    }
}

/// Of a JSON array. Anything else has none.
pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The API server gives seconds, and a proxy in front of it may give a date.
fn seconds_to_wait(retry_after: &str) -> Option<u64> {
    retry_after.trim().parse().ok().or_else(|| {
        let date = DateTimeParser::new().parse_timestamp(retry_after).ok()?;
        (date.as_second() - Timestamp::now().as_second()).try_into().ok()
    })
}

fn reading(target: &str, accept: &'static str) -> Builder {
    Request::get(target).header(ACCEPT, accept)
}

/// Only the first line of each: a parser's later lines quote its input, and a kubeconfig holds credentials.
fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()) {
        let cause = cause.to_string();
        let line = cause.lines().next().unwrap_or_default();
        if !text.contains(line) {
            text.extend([if text.is_empty() { "" } else { ": " }, line]);
        }
    }
    text
}
