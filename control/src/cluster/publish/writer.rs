//! JSON calls for the Lease, status and Events. Writes are counted, and a failure that persists is logged once.

use std::fmt::Display;
use std::time::Duration;

use http::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Metrics;
use crate::cluster::api::{Api, ApiError, JSON};
use crate::cluster::backoff::Backoff;

#[derive(Clone)]
pub(super) struct Writer {
    pub api: Api,
    pub metrics: Metrics,
}

/// A run of failures of one job.
#[derive(Default)]
pub(super) struct Trouble(Backoff);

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
        let reply = self.api.write(method, target, body.to_string()).await;
        let result = match &reply {
            Ok(_) => "ok",
            Err(error) if error.is(StatusCode::CONFLICT) => "conflict",
            Err(error) if error.is(StatusCode::NOT_FOUND) => "missing",
            Err(error) if error.is(StatusCode::FORBIDDEN) => "denied",
            Err(_) => "failed",
        };
        self.metrics.count_write(kind, result);
        serde_json::from_slice(&reply?).map_err(|_| ApiError::Malformed)
    }
}

impl Trouble {
    /// Says how long to wait before the next call.
    pub fn report(&mut self, job: impl Display, error: &ApiError) -> Duration {
        if self.0.failures == 0 {
            tracing::warn!("cannot {job}: {error}; traffic is not affected, and we keep trying");
        } else {
            tracing::debug!("cannot {job}: {error}");
        }
        self.0.fail()
    }

    pub fn clear(&mut self) {
        self.0.reset();
    }
}
