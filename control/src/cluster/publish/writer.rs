//! JSON calls for the Lease, status and Events. Writes are counted, and a failure that persists is seldom logged.

use std::fmt::Display;
use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Metrics;
use crate::cluster::api::{Api, ApiError, JSON};
use crate::cluster::backoff::Backoff;

const WARNING_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub(crate) struct Writer {
    pub api: Api,
    pub metrics: Metrics,
}

/// A run of failures of one job.
#[derive(Default)]
pub(crate) struct Trouble {
    pub backoff: Backoff,
    /// A success does not reset it, since one object may keep failing among others that do not.
    warned: Option<Instant>,
}

impl Writer {
    pub fn new(api: Api, metrics: Metrics) -> Self {
        Self { api, metrics }
    }

    pub async fn get<T: DeserializeOwned>(&self, target: &str) -> Result<T, ApiError> {
        serde_json::from_slice(&self.api.get(target, JSON).await?).map_err(|_| ApiError::Malformed)
    }

    /// `kind` labels the count. A PATCH is a merge patch.
    pub async fn write(
        &self,
        kind: &'static str,
        method: Method,
        target: &str,
        body: &Value,
    ) -> Result<Value, ApiError> {
        let response = self.api.write(method, target, body.to_string()).await;
        let result = match &response {
            Ok(_) => "ok",
            Err(error) if error.is(StatusCode::CONFLICT) => "conflict",
            Err(error) if error.is(StatusCode::NOT_FOUND) => "missing",
            Err(error) if error.is(StatusCode::FORBIDDEN) => "denied",
            Err(_) => "failed",
        };
        self.metrics.count_write(kind, result);
        serde_json::from_slice(&response?).map_err(|_| ApiError::Malformed)
    }
}

impl Trouble {
    /// Says how long to wait before the next call.
    pub fn report(&mut self, job: impl Display, error: &ApiError) -> Duration {
        self.log(job, error);
        self.backoff.after(error)
    }

    pub fn log(&mut self, job: impl Display, error: &ApiError) {
        if self.warned.is_none_or(|warned| warned.elapsed() > WARNING_INTERVAL) {
            self.warned = Some(Instant::now());
            tracing::warn!("cannot {job}: {error}; traffic is not affected, and we keep trying");
        } else {
            tracing::debug!("cannot {job}: {error}");
        }
    }

    pub fn clear(&mut self) {
        self.backoff.reset();
    }
}
