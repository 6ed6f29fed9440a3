//! Finishes a step whose patterns take too long for a worker. See [`postern_core::meter`].

use std::sync::Arc;

use postern_core::meter::{self, Backlog, Wanted};
use postern_core::policy::Variables;
use postern_core::request::Request;
use postern_core::spec::{Name, PathMatch, Reason, Route};

use super::exchange::{Exchange, RouteMatch};
use crate::net::fair_queue::{FairQueue, Party};

const MAX_WAITING: usize = 4096;

pub struct SlowMatches(FairQueue);

impl SlowMatches {
    pub fn new(workers: usize) -> Self {
        Self(FairQueue::new(workers, MAX_WAITING))
    }

    /// Runs a step that changes nothing.
    pub async fn run<T>(&self, party: impl FnOnce() -> Party, step: impl Fn() -> T) -> Result<T, Reason> {
        match meter::attempt(&step) {
            Ok(outcome) => Ok(outcome),
            Err(backlog) => Box::pin(self.finish(party(), backlog, step)).await,
        }
    }

    async fn finish<T>(
        &self,
        party: Party,
        mut backlog: Box<Backlog>,
        mut step: impl FnMut() -> T,
    ) -> Result<T, Reason> {
        // It goes with this future, when the client leaves.
        let interest = Arc::new(());
        loop {
            let (permit, interest) = (self.0.acquire(party).await, Arc::downgrade(&interest));
            let worked = permit.ok_or(Reason::PatternBusy)?.run(move || {
                backlog.work_off(|| interest.strong_count() == 0);
                backlog
            });
            match worked.await.ok_or(Reason::PatternLimit)?.attempt_again(&mut step) {
                Ok(outcome) => return Ok(outcome),
                Err(more) => backlog = more,
            }
        }
    }
}

/// Runs one of an exchange's steps that changes nothing.
pub async fn run<T>(exchange: &Exchange, step: impl Fn() -> T) -> Result<T, Reason> {
    exchange.connection.worker.shared.slow_matches.run(|| party(exchange), step).await
}

/// Goes on with a step whose first attempt left a backlog.
pub async fn resume<T>(
    exchange: &mut Exchange,
    backlog: Box<Backlog>,
    step: fn(&mut Exchange) -> T,
) -> Result<T, Reason> {
    let (worker, party) = (exchange.connection.worker.clone(), party(exchange));
    let outcome = worker.shared.slow_matches.finish(party, backlog, || step(exchange)).await;
    // Or the refusal's headers could run the pattern here after all.
    outcome.inspect_err(|_| exchange.request.scope_mut().captures = Some(Vec::new()))
}

/// `$1` runs the route's pattern again wherever it is used, even in the log. One that may be slow is run now instead.
pub fn settle_captures(route: &Route, request: &mut Request) {
    if let PathMatch::Pattern(pattern) = &route.path
        && pattern.groups() > 0
        && pattern.cost(request.path().len(), Wanted::Groups) > meter::FREE_COST
        && request.scope().is_none_or(|scope| scope.captures.is_none())
    {
        let captures = Variables::new(request, None).capture_path(pattern);
        request.scope_mut().captures = Some(captures.ok().flatten().unwrap_or_default());
    }
}

/// Who waits when this exchange has slow work. A host is its pattern, since a client can invent names.
pub fn party(exchange: &Exchange) -> Party {
    let (route, host) = match &exchange.route_match {
        RouteMatch::Route(route) => (Some(&route.spec), route.counters[0].native.key.host.clone()),
        RouteMatch::Host(virtual_host) => (virtual_host.routes().first(), virtual_host.host.pattern.label()),
        RouteMatch::Nowhere => (None, Name::default()),
    };
    let namespace = route.map_or("", |route| &route.origin.object.namespace);
    Party::new(namespace, &host, exchange.request.client.address)
}
