//! Answers the pipeline's effects from what a query says, and records in a [`Trace`] how far the request gets.

use std::net::IpAddr;
use std::sync::Arc;

use http::header::AUTHORIZATION;
use postern_core::pipeline::{self, AccessCheck, Answer, Driver};
use postern_core::policy::error_page::{self, Handler};
use postern_core::policy::{self, LocalResponse};
use postern_core::routing::VirtualHost;
use postern_core::spec::{Action, AddressRule, Reason, Route, WeightedBackend};

use super::{Query, Trace};

/// An error of our own goes on to its `error_page`, as it does in the server.
pub fn simulate<'a>(
    virtual_host: &'a VirtualHost,
    query: &Query,
    trace: &mut Trace<'a>,
) -> Result<(), LocalResponse> {
    let Err(error) = run(virtual_host, query, trace) else { return Ok(()) };
    let route = trace.route.map(|route| &**route);
    let nested = trace.request.scope().and_then(|scope| scope.location.clone());
    let policies =
        nested.as_deref().or(route.map(|it| &*it.policies)).or(virtual_host.host.policies.as_deref());
    let Some((policies, Handler::Redirect(page))) =
        policies.and_then(|it| Some((it, error_page::handler(it, Err(&error))?)))
    else {
        return Err(error);
    };
    error_page::follow(page, Err(&error), (policies, route), &mut trace.request)?;
    trace.refusal = None;
    let status = error_page::page_status(page, Err(&error));
    run(virtual_host, query, trace).map_err(|own| error_page::with_status(own, status))
}

fn run<'a>(virtual_host: &'a VirtualHost, query: &Query, trace: &mut Trace<'a>) -> Result<(), LocalResponse> {
    let outcome =
        pipeline::simulate(&mut Tracer { virtual_host, knows_client: query.client.is_some(), trace });
    // With no backend to show, a denial is the response, since it comes before the route's own.
    match trace.refusal {
        Some(reason) if trace.route.is_some_and(|route| own_answer(route).is_some()) => Err(reason.into()),
        _ => outcome,
    }
}

/// What every request that reaches the route's action gets, if no backend gets any.
pub fn own_answer(route: &Route) -> Option<Reason> {
    match &route.action {
        Action::Respond(reason) => Some(*reason),
        Action::Forward(targets) => {
            targets.iter().map(WeightedBackend::refusal).reduce(|first, next| next.and(first))?
        }
    }
}

struct Tracer<'a, 't> {
    virtual_host: &'a VirtualHost,
    knows_client: bool,
    trace: &'t mut Trace<'a>,
}

impl Driver for Tracer<'_, '_> {
    type Response = ();

    async fn find_route(&mut self) -> Result<(), LocalResponse> {
        let decision = policy::decide(self.virtual_host, &mut self.trace.request);
        self.trace.route = decision.route.map(|position| &self.virtual_host.routes()[position]);
        decision.outcome
    }

    fn matched_route(&self) -> Option<&Arc<Route>> {
        self.trace.route
    }

    /// Any address will do if the first rule covers every client.
    fn client_address(&self, rules: &[AddressRule]) -> Option<IpAddr> {
        let is_decided = self.knows_client || rules.first().is_some_and(|rule| rule.network.is_none());
        is_decided.then_some(self.trace.request.client.address)
    }

    /// Passwords and tokens are never checked here, or the admin port could be used to guess them.
    async fn check_access(&mut self, check: AccessCheck<'_>) -> Answer {
        match check {
            AccessCheck::Password(_) | AccessCheck::Token(_)
                if !self.trace.request.headers.contains_key(AUTHORIZATION) =>
            {
                Answer::Deny(Reason::Unauthenticated.into())
            }
            AccessCheck::RateLimit(_)
            | AccessCheck::ZoneLimit(_)
            | AccessCheck::KeyedLimit(_)
            | AccessCheck::Token(_)
            | AccessCheck::Inspection(_)
            | AccessCheck::Password(_)
            | AccessCheck::AuthRequest(_) => Answer::Unknown,
        }
    }

    fn deny(&mut self, denial: LocalResponse) -> Result<(), LocalResponse> {
        self.trace.refusal = Some(denial.reason);
        Ok(())
    }

    /// Every backend is shown with its own status, so the choice is left open unless none may be used.
    async fn choose_backend(&mut self) -> Result<Option<usize>, Reason> {
        let route = self.trace.route.ok_or(Reason::NoRoute)?;
        if own_answer(route).is_some() {
            return Ok(Some(0));
        }
        self.trace.steered = policy::steer(route, &self.trace.request)?;
        Ok(None)
    }

    async fn prepare_body(&mut self) -> Result<(), Reason> {
        Ok(())
    }

    async fn forward(&mut self) -> Result<(), Reason> {
        Ok(())
    }
}
