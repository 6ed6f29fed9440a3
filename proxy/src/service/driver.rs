//! Performs the pipeline's effects for a live request.

use std::net::IpAddr;
use std::sync::Arc;

use http::Response;
use postern_core::meter;
use postern_core::pipeline::{AccessCheck, Answer, Driver};
use postern_core::policy::{self, LocalResponse};
use postern_core::spec::{AddressRule, Reason, Route, Tracing};

use super::exchange::{Exchange, RouteMatch};
use super::{access, buffering, matching, mirror, send};
use crate::telemetry::RequestSpan;
use crate::upstream::UpstreamBody;

impl Driver for Exchange {
    type Response = Response<UpstreamBody>;

    async fn find_route(&mut self) -> Result<(), LocalResponse> {
        match meter::attempt(|| route(self)) {
            Ok(routed) => routed?,
            Err(backlog) => Box::pin(matching::resume(self, backlog, route)).await??,
        }
        self.occupy_connection()?;
        // A default backend answers any path, so its 200 is not an auth service's verdict.
        if self.is_subrequest && self.route().is_some_and(|route| route.spec.origin.rule.is_fallback()) {
            return Err(Reason::NoRoute.into());
        }
        Ok(())
    }

    fn matched_route(&self) -> Option<&Arc<Route>> {
        self.route().map(|route| &route.spec)
    }

    fn client_address(&self, _: &[AddressRule]) -> Option<IpAddr> {
        Some(self.request.client.address)
    }

    async fn check_access(&mut self, check: AccessCheck<'_>) -> Answer {
        access::perform(check, self).await.into()
    }

    async fn choose_backend(&mut self) -> Result<Option<usize>, Reason> {
        let route = self.route().ok_or(Reason::NoRoute)?;
        self.target = match route.spec.targets().len() {
            1 => 0,
            _ => matching::run(self, || send::choose(route, self)).await??,
        };
        Ok(Some(self.target))
    }

    async fn prepare_body(&mut self) -> Result<(), Reason> {
        let RouteMatch::Route(route) = &self.route_match else { return Err(Reason::NoRoute) };
        let policies = &route.spec.policies;
        self.body.limit_to(policies.routing.max_body_bytes);
        if !self.body.is_received() {
            let granted =
                self.request.scope().into_iter().flat_map(|scope| &scope.granted).map(|(name, _)| name);
            self.body.refuse_trailers(policies.access.granted_headers().chain(granted).cloned().collect());
        }
        let has_mirrors = !policies.body.mirrors.is_empty();
        let must_spool = self.body.length() != Some(0) && buffering::prepare(self);
        if must_spool || has_mirrors {
            Box::pin(mirror::spool_and_mirror(self, must_spool)).await?;
        }
        Ok(())
    }

    fn forward(&mut self) -> impl Future<Output = Result<Self::Response, Reason>> {
        send::forward(self)
    }
}

/// If a match is deferred, it leaves the request as it found it.
fn route(exchange: &mut Exchange) -> Result<(), LocalResponse> {
    let shared = &exchange.connection.worker.shared;
    if exchange.request.headers.len() > shared.config.limits.headers {
        return Err(Reason::HeadTooLarge.into());
    }
    let table = shared.table.load();
    if table.log_reads_response_headers {
        exchange.logged_headers.get_or_insert_default();
    }
    let Some(virtual_host) = table.route_table.virtual_host(&exchange.request)? else {
        begin_span(table.settings.tracing.as_ref(), exchange);
        return Err(if table.version == 0 { Reason::NotReady } else { Reason::NoRoute }.into());
    };
    if table.log_reads_client_headers {
        exchange.request.keep_client_headers();
    }
    let checkpoint = exchange.request.checkpoint();
    let decision = policy::decide(virtual_host, &mut exchange.request);
    exchange.route_match = match decision.route {
        Some(position) => RouteMatch::Route(virtual_host.state.routes[position].clone()),
        None => RouteMatch::Host(virtual_host.clone()),
    };
    if let RouteMatch::Route(route) = &exchange.route_match {
        matching::settle_captures(&route.spec, &mut exchange.request);
    }
    if meter::has_deferred() {
        exchange.request.restore(checkpoint);
    } else {
        begin_span(table.settings.tracing.as_ref(), exchange);
    }
    decision.outcome
}

/// The first route decides.
#[inline]
fn begin_span(settings: Option<&Arc<Tracing>>, exchange: &mut Exchange) {
    let Some(settings) = settings.filter(|_| exchange.span.is_none() && !exchange.request.is_redirected())
    else {
        return;
    };
    let own = match &exchange.route_match {
        RouteMatch::Route(route) => route.spec.policies.upstream.tracing.as_deref(),
        _ => None,
    };
    exchange.span = RequestSpan::begin(settings, own, &mut exchange.request);
}
