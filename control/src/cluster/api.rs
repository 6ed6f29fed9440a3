//! Calls to the API server, each under a deadline.
//!
//! kube supplies the configuration, the credentials and the connection. Bodies are read here, because kube
//! logs one that it cannot decode, and it may hold a Secret.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::request::Builder;
use http::{Method, Request, StatusCode};
use kube::client::Body;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use serde::Deserialize;
use serde_json::Value;

use crate::objects::Kind;
use crate::{ClusterSource, Error};

pub(crate) const JSON: &str = "application/json";
pub(super) const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

#[derive(Clone)]
pub(crate) struct Api {
    client: kube::Client,
    pub timeout: Duration,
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
    #[error("the reply is cut short or is not the JSON that was expected")]
    Malformed,
}

/// The API server's account of a failure.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub code: u16,
    pub message: String,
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
        Ok(Self { client, timeout: source.api_timeout })
    }

    /// The whole body of a successful reply.
    pub async fn get(&self, target: &str, accept: &'static str) -> Result<Bytes, ApiError> {
        self.in_time(async {
            Ok(self.send(reading(target, accept), Body::empty()).await?.collect_bytes().await?)
        })
        .await
    }

    /// The body of a successful reply, once its head has come.
    pub async fn open(&self, target: &str, accept: &'static str) -> Result<Body, ApiError> {
        self.in_time(self.send(reading(target, accept), Body::empty())).await
    }

    /// Sends JSON, which for a PATCH is a merge patch, and gives the whole body of a successful reply.
    pub async fn write(&self, method: Method, target: &str, json: String) -> Result<Bytes, ApiError> {
        let format = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let head = reading(target, JSON).method(method).header(CONTENT_TYPE, format);
        self.in_time(async { Ok(self.send(head, json.into_bytes().into()).await?.collect_bytes().await?) })
            .await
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
        let reply =
            self.client.send(request.map_err(|error| ApiError::Transport(error.to_string()))?).await?;
        let code = reply.status();
        if code.is_success() {
            return Ok(reply.into_body());
        }
        let status: Status =
            serde_json::from_slice(&reply.into_body().collect_bytes().await?).unwrap_or_default();
        Err(ApiError::Refused(Status { code: code.as_u16(), ..status }))
    }
}

impl ApiError {
    pub fn is(&self, code: StatusCode) -> bool {
        matches!(self, Self::Refused(status) if status.code == code.as_u16())
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        Self::Transport(with_causes(&error))
    }
}

/// The URL path of a kind's objects, in one namespace or in all.
pub(crate) fn collection(kind: Kind, namespace: Option<&str>) -> String {
    let version = kind.api_version();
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
