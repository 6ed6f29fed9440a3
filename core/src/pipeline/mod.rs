//! The order of a request's phases: route, check access, choose a backend, prepare the body, forward.
//!
//! Nothing here does I/O. Each effect is left to a [`Driver`]: the server performs it, and the offline commands say
//! what they know of its result. An `Err` from any phase is the response.

mod access;
mod satisfy;

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::policy::LocalResponse;
use crate::spec::{
    Action, AddressRule, BasicAuth, ClientLimits, ExternalAuth, Firewall, Jwt, KeyedLimit, Reason, Route,
    ZoneLimits,
};

/// Takes a checked request to its response.
pub async fn run<D: Driver>(driver: &mut D) -> Result<D::Response, LocalResponse> {
    driver.find_route().await?;
    if route(driver)?.policies.access.has_rules() {
        // Boxed, so that the future of a request without access rules stays small.
        Box::pin(access::check(driver)).await.or_else(|denial| driver.deny(denial))?;
    }
    if let Action::Respond(reason) = route(driver)?.action {
        return Err(reason.into());
    }
    if let Some(position) = driver.choose_backend().await?
        && let Some(reason) = route(driver)?.targets()[position].refusal()
    {
        return Err(reason.into());
    }
    driver.prepare_body().await?;
    Ok(driver.forward().await?)
}

/// [`run`], for a driver that never waits.
pub fn simulate<D: Driver>(driver: &mut D) -> Result<D::Response, LocalResponse> {
    match pin!(run(driver)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => unreachable!("a simulation does no I/O"),
    }
}

/// Holds one request, and performs or simulates its effects. Methods are in the order in which they are called.
pub trait Driver {
    type Response;

    /// Finds the virtual host and runs [`decide`](crate::policy::decide) on it.
    fn find_route(&mut self) -> impl Future<Output = Result<(), LocalResponse>>;

    /// What [`find_route`](Self::find_route) found.
    fn matched_route(&self) -> Option<&Arc<Route>>;

    /// The address to look up in `rules`, or `None` to leave their verdict unknown.
    fn client_address(&self, rules: &[AddressRule]) -> Option<IpAddr>;

    fn check_access(&mut self, check: AccessCheck<'_>) -> impl Future<Output = Answer>;

    /// Access is denied. A simulation may return `Ok`, to see what lies behind the rules.
    fn deny(&mut self, denial: LocalResponse) -> Result<(), LocalResponse> {
        Err(denial)
    }

    /// A position among the route's backends, or `None` if a simulation leaves it open.
    fn choose_backend(&mut self) -> impl Future<Output = Result<Option<usize>, Reason>>;

    /// Limits, buffers and mirrors the body.
    fn prepare_body(&mut self) -> impl Future<Output = Result<(), Reason>>;

    fn forward(&mut self) -> impl Future<Output = Result<Self::Response, Reason>>;
}

/// An effect that an access rule needs.
#[derive(Clone, Copy, Debug)]
pub enum AccessCheck<'a> {
    RateLimit(&'a ClientLimits),
    ZoneLimit(&'a ZoneLimits),
    Inspection(&'a Firewall),
    Password(&'a BasicAuth),
    Token(&'a Jwt),
    AuthRequest(&'a Arc<ExternalAuth>),
    KeyedLimit(&'a [KeyedLimit]),
}

#[derive(Debug)]
pub enum Answer {
    Allow,
    Deny(LocalResponse),
    /// Only for simulations. The request goes on, since it is not certain to be denied.
    Unknown,
}

impl From<Result<(), LocalResponse>> for Answer {
    fn from(result: Result<(), LocalResponse>) -> Self {
        result.map_or_else(Self::Deny, |()| Self::Allow)
    }
}

fn route<D: Driver>(driver: &D) -> Result<&Arc<Route>, Reason> {
    driver.matched_route().ok_or(Reason::NoRoute)
}
