//! Decides whether to try a request again. Unless a route asks for it, nothing that a backend may have acted
//! on is repeated, except a request that is idempotent and has no body.

use std::time::Duration;

use http::{Method, Response};
use postern_core::spec::{Reason, Retry};

use super::{Call, Choice, Trace, UpstreamBody};
use crate::net::body::RequestBody;

pub const USUAL_ATTEMPTS: u8 = 3;
const MAX_ATTEMPTS: u8 = 16;

pub struct Failure {
    pub reason: Reason,
    pub stage: Stage,
}

/// How far an attempt got, which decides whether another is safe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Connecting,
    /// The backend cannot have acted on the request: it said so, or not a byte was written.
    Refused,
    /// The backend may have acted on the request, and has said nothing.
    Sent {
        reused: bool,
    },
    Responding,
}

impl Failure {
    /// The request got no permit for a connection, or lost it. Another endpoint would fare no better.
    pub const SHED: Self = Self { reason: Reason::Overloaded, stage: Stage::Responding };

    /// A pooled connection that closes as we use it is an ordinary race, and says nothing about health.
    pub fn blames_endpoint(&self) -> bool {
        match self.stage {
            Stage::Connecting => self.reason != Reason::Overloaded,
            Stage::Sent { reused } => {
                self.reason == Reason::BackendTimeout || (self.reason == Reason::BackendClosed && !reused)
            }
            Stage::Refused | Stage::Responding => false,
        }
    }
}

/// `duration` is that of the attempt that has just ended.
pub fn is_wanted(
    outcome: &Result<Response<UpstreamBody>, Failure>,
    call: &Call<'_>,
    body: &RequestBody,
    trace: &Trace,
    duration: Duration,
) -> bool {
    let is_listed = match outcome {
        Ok(response) => call.retry.is_some_and(|retry| retry.on_statuses.contains(&response.status())),
        Err(failure) => lists(call.retry, failure),
    };
    let spent = || trace.earlier.iter().map(|attempt| attempt.duration).sum::<Duration>() + duration;
    let would_start_late = || {
        let wait = call.retry.and_then(|retry| retry.backoff).unwrap_or_default();
        call.deadlines
            .is_some_and(|(it, began)| it.request.is_some_and(|limit| began.elapsed() + wait >= limit))
    };
    if !is_listed
        || would_start_late()
        || !body.can_rewind()
        || trace.attempts >= call.retry.map_or(USUAL_ATTEMPTS, |retry| retry.attempts.min(MAX_ATTEMPTS))
        || call.retry.and_then(|retry| retry.within).is_some_and(|limit| spent() >= limit)
    {
        return false;
    }
    match outcome.as_ref().err().map(|failure| failure.stage) {
        // Dialling the same endpoint again at once would only fail again.
        Some(Stage::Connecting) => {
            call.backend.members().endpoints.len() > trace.attempts.into()
                && !matches!(call.choice, Choice::Pinned { may_move: false, .. })
        }
        Some(Stage::Refused) => true,
        Some(Stage::Sent { .. } | Stage::Responding) | None => {
            is_repeatable(call, body) && call.backend.spend_resend()
        }
    }
}

fn is_repeatable(call: &Call<'_>, body: &RequestBody) -> bool {
    match call.retry {
        Some(retry) => {
            retry.non_idempotent
                || !(matches!(*call.method, Method::POST | Method::PATCH) || call.method == "LOCK")
        }
        None => call.method.is_idempotent() && body.length() == Some(0),
    }
}

fn lists(retry: Option<&Retry>, failure: &Failure) -> bool {
    match (failure.stage, failure.reason, retry) {
        (Stage::Refused, ..) | (Stage::Connecting, _, None) => true,
        (Stage::Connecting, Reason::ConnectTimeout, Some(retry)) => retry.on_timeout,
        (Stage::Connecting, _, Some(retry)) => retry.on_error,
        (Stage::Sent { .. }, Reason::BackendClosed, None) => true,
        (_, Reason::BackendClosed, Some(retry)) => retry.on_error,
        (_, Reason::BackendTimeout, Some(retry)) => retry.on_timeout,
        (_, Reason::BadResponse, Some(retry)) => retry.on_bad_response,
        _ => false,
    }
}
