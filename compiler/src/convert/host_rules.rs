//! Access rules that are carried over for a whole host: its script, its client certificates, and one auth service.

use postern_core::spec::{Demand, HostPattern, HostTls, Name, Piece, Route, Satisfy, Step, TrustRoots};

use super::Extensions;
use super::claims::path_of;
use super::policy::Printer;
use super::rules::in_cluster;
use super::simulator::HostSimulator;
use crate::annotations::External;
use crate::ingress::auth::request_edits;
use crate::objects::gateway::{AuthFilter, AuthProtocol, Reference};

/// The steps that run before a route is chosen, if a RoutePolicy can say them all.
#[derive(Default)]
pub struct HostScript<'a> {
    pub steps: Vec<&'a Step>,
    /// Some of them have no match and filter to stand for them, so every rule runs them.
    pub is_needed: bool,
}

impl<'a> HostSimulator<'a> {
    pub fn uses_policies(&self) -> bool {
        self.source.settings.extensions == Extensions::RoutePolicy
    }

    pub(super) fn find_script(&self) -> HostScript<'a> {
        let Some(policies) = self.host.policies.as_deref().filter(|_| self.uses_policies()) else {
            return HostScript::default();
        };
        let steps = self.live_steps(&policies.routing.script);
        // In one script with the route's, such a step would end that too.
        if steps.iter().any(|step| step.may_end_script())
            || Printer::new(self.source.spec, &steps, None).rules(&steps).is_none()
        {
            return HostScript::default();
        }
        HostScript { is_needed: steps.iter().any(|step| needs_policy(step)), steps }
    }

    /// The authorities that a Gateway for this host alone can ask of every client.
    pub fn client_authorities(&self) -> Option<&'a TrustRoots> {
        let HostTls::Terminate(tls) = self.host.tls.as_deref()? else { return None };
        let auth = tls.client_auth.as_deref()?;
        let is_plain =
            auth.demand == Demand::Required && auth.subject.is_none() && !auth.roots.has_revocations();
        let has_listener =
            self.source.settings.makes_listeners && matches!(self.host.pattern, HostPattern::Exact(_));
        (is_plain && has_listener && self.uses_policies()).then_some(&auth.roots)
    }

    /// Whether the listener has verified the client before any rule is chosen.
    pub fn verifies_clients(&self) -> bool {
        self.is_secure && self.client_authorities().is_some()
    }

    /// The filter, if every path has the same auth service. Then no way of matching can lead round it.
    pub(super) fn find_auth_filter(&self) -> Option<AuthFilter> {
        (self.source.settings.extensions == Extensions::AuthFilter).then_some(())?;
        let mut routes = self.host.routes.iter().filter(|route| !route.targets().is_empty());
        let first = routes.next()?;
        let auth = first.policies.access.external_auth.as_ref()?;
        let is_alike = |route: &Route| {
            route.policies.access.external_auth.as_ref() == Some(auth)
                && route.policies.access.satisfy == Satisfy::All
        };
        let is_plain = !auth.service.is_https
            && auth.sign_in.is_none()
            && auth.variables.is_empty()
            && auth.request_edits == request_edits(&External::default());
        (is_plain && is_alike(first) && routes.all(|route| is_alike(route))).then_some(())?;
        // The request's path is added to this one, so from `/` a client could reach any page of the service.
        let [Piece::Text(path)] = auth.service.target.pieces() else { return None };
        (&**path != "/" && !path.contains('?')).then_some(())?;
        let service = in_cluster(&auth.service.backend()?.backend, self.source.store)?;
        Some(AuthFilter {
            protocol: "HTTP".into(),
            backend_ref: Reference {
                port: Some(self.source.port(&service)?.into()),
                name: service.service,
                namespace: Some(service.namespace),
                ..Reference::default()
            },
            http: AuthProtocol {
                path: Some(path.clone()),
                allowed_headers: ["cookie".into()].into(),
                allowed_response_headers: auth
                    .copied_headers
                    .iter()
                    .map(|it| Name::from(it.as_str()))
                    .collect(),
            },
            ..AuthFilter::default()
        })
    }
}

/// Whether no match and filter can stand for the step.
pub fn needs_policy(step: &Step) -> bool {
    let responds = |step: &Step| matches!(step, Step::Respond(..));
    path_of(step).is_none()
        || responds(step)
        || matches!(step, Step::If(_, steps) if steps.iter().any(responds))
}
