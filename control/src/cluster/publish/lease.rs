//! Leader election on a Lease.
//!
//! Every update names the resource version that it replaces, so only one of two candidates succeeds. No clock is
//! compared with another's: a follower times the Lease from when it last saw it change, and the leader gives up
//! at two thirds of the duration from before it sent its last good renewal.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use http::{Method, StatusCode};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Election;
use super::writer::{Trouble, Writer};
use crate::cluster::api::ApiError;

pub(super) struct Lease {
    writer: Writer,
    collection: String,
    name: String,
    identity: String,
    duration: Duration,
    /// The object as we last saw it, and when its `spec` last changed.
    seen: Option<(Value, Instant)>,
    /// When we sent the last update that made us the holder.
    renewed: Instant,
    /// An update in our name has been sent, though perhaps never answered.
    has_claimed: bool,
    trouble: Trouble,
}

enum Outcome {
    Managed,
    /// Another's until then, unless it is renewed.
    Theirs(Instant),
}

impl Lease {
    pub fn new(writer: Writer, options: &Election) -> Self {
        let namespace = options.namespace(&writer).to_owned();
        Self {
            writer,
            collection: format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"),
            name: options.lease_name.clone(),
            // Two processes may share a host name.
            identity: format!("{}_{:08x}", options.pod_name, fastrand::u32(..)),
            duration: options.lease_duration,
            seen: None,
            renewed: Instant::now(),
            has_claimed: false,
            trouble: Trouble::default(),
        }
    }

    pub async fn acquire(&mut self) {
        loop {
            match self.attempt(false).await {
                Ok(Outcome::Managed) => break,
                Ok(Outcome::Theirs(expiry)) => sleep_until(expiry.min(Instant::now() + self.period())).await,
                Err(wait) => sleep(wait).await,
            }
        }
        tracing::info!(lease = %self.name, identity = %self.identity, "leading");
    }

    /// Renews the Lease, and returns as soon as we may no longer write.
    pub async fn hold(&mut self) {
        let mut is_current = true;
        loop {
            let deadline = self.renewed + self.duration * 2 / 3;
            let renewal = async {
                sleep(self.period()).await;
                self.attempt(is_current).await
            };
            tokio::select! {
                biased;
                () = passed(deadline) => break,
                outcome = renewal => match outcome {
                    Ok(Outcome::Theirs(_)) => break,
                    outcome => is_current = outcome.is_ok(),
                },
            }
        }
        tracing::warn!(lease = %self.name, "no longer leading: the Lease was taken, or not renewed in time");
    }

    pub async fn release(&mut self) {
        // A renewal that was abandoned half-way may still arrive first.
        for _ in 0..if self.has_claimed { 3 } else { 0 } {
            match self.vacate().await {
                Err(error) if error.is(StatusCode::CONFLICT) => {}
                Err(error) => return tracing::warn!("cannot release the Lease {}: {error}", self.name),
                Ok(()) => return,
            }
        }
    }

    /// Two seconds of the default fifteen.
    fn period(&self) -> Duration {
        self.duration * 2 / 15
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, self.name)
    }

    /// The error is how long to wait. A call that hangs leaves time for another before the deadline.
    async fn attempt(&mut self, is_current: bool) -> Result<Outcome, Duration> {
        let timeouts = self.duration / 3;
        match timeout(timeouts, self.claim(is_current)).await.unwrap_or(Err(ApiError::Timeout(timeouts))) {
            Ok(outcome) => {
                self.trouble.clear();
                Ok(outcome)
            }
            Err(error) if error.is(StatusCode::CONFLICT) => Err(self.period()),
            Err(error) => {
                let job = format!("take the Lease {}, which every write waits for", self.name);
                Err(self.trouble.report(job, &error))
            }
        }
    }

    /// `is_current` saves the read when our own last update is likely the latest.
    async fn claim(&mut self, is_current: bool) -> Result<Outcome, ApiError> {
        if !is_current {
            self.read().await?;
        }
        let (mut lease, method, target) = match &self.seen {
            Some((lease, changed)) => {
                if holder(lease).is_some_and(|holder| holder != self.identity) {
                    let seconds = lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or_default();
                    let expiry = *changed + Duration::from_secs(seconds.min(i32::MAX as u64));
                    if Instant::now() < expiry {
                        return Ok(Outcome::Theirs(expiry));
                    }
                }
                (lease.clone(), Method::PUT, self.path())
            }
            None => (json!({"metadata": {"name": self.name}}), Method::POST, self.collection.clone()),
        };
        let now = json!(format!("{:.6}", Timestamp::now()));
        let (before, stays) = (&lease["spec"], holder(&lease) == Some(&self.identity));
        let transitions = before["leaseTransitions"].as_i64();
        lease["spec"] = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self.duration.as_secs_f64().ceil() as u64,
            "acquireTime": if stays { &before["acquireTime"] } else { &now },
            "renewTime": now,
            "leaseTransitions": transitions.map_or(0, |count| count + i64::from(!stays)),
        });
        let sent = Instant::now();
        self.has_claimed = true;
        let written = self.writer.write("Lease", method, &target, &lease).await?;
        (self.seen, self.renewed) = (Some((written, Instant::now())), sent);
        Ok(Outcome::Managed)
    }

    async fn read(&mut self) -> Result<(), ApiError> {
        match self.writer.get::<Value>(&self.path()).await {
            Ok(lease) if lease.is_object() => {
                let unchanged = self.seen.take().filter(|(before, _)| before["spec"] == lease["spec"]);
                self.seen = Some((lease, unchanged.map_or_else(Instant::now, |(_, changed)| changed)));
            }
            Ok(_) => return Err(ApiError::Malformed),
            Err(error) if error.is(StatusCode::NOT_FOUND) => self.seen = None,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn vacate(&mut self) -> Result<(), ApiError> {
        self.read().await?;
        if let Some((mut lease, _)) = self.seen.take()
            && holder(&lease) == Some(&self.identity)
        {
            lease["spec"]["holderIdentity"] = Value::Null;
            self.writer.write("Lease", Method::PUT, &self.path(), &lease).await?;
            tracing::info!(lease = %self.name, "released the Lease");
        }
        Ok(())
    }
}

fn holder(lease: &Value) -> Option<&str> {
    lease["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty())
}

/// Reads the clock on every poll: after a stall, other work may be polled before the timer has fired.
async fn passed(deadline: Instant) {
    let mut timer = pin!(sleep_until(deadline));
    std::future::poll_fn(
        |cx| if Instant::now() >= deadline { Poll::Ready(()) } else { timer.as_mut().poll(cx) },
    )
    .await;
}
