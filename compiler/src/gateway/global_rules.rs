//! The ConfigMap's access rules, on the routes at the Ingress address. Otherwise a route would be a way round them.

use std::sync::Arc;

use foldhash::HashMap;
use postern_core::spec::{Action, Host, Policies, Reason, Route};

use crate::configmap::Globals;
use crate::context::{Context, Report};
use crate::ingress::auth_routes::AuthRoutes;
use crate::ingress::{auth, host_wide, snippets, standard};
use crate::objects::Kind;
use crate::{Code, Diagnostic, Dialect, Field};

/// By the address of the host without the rules, which each entry keeps alive.
#[derive(Clone, Default)]
pub(super) struct RestrictedHosts(HashMap<usize, Restricted>);

#[derive(Clone)]
struct Restricted {
    _open: Arc<Host>,
    host: Arc<Host>,
    diagnostics: Vec<Arc<Diagnostic>>,
}

impl RestrictedHosts {
    /// Replaces each of `hosts` with one that has the rules.
    pub fn apply<'a>(
        &mut self,
        hosts: impl Iterator<Item = &'a mut Arc<Host>>,
        context: &mut Context,
        report: &mut Report,
    ) {
        let globals = context.globals;
        if !(globals.restricts_access()
            || has_access_snippet(globals)
            || globals.defaults.closed_scope.is_some())
        {
            return;
        }
        let mut previous = std::mem::take(&mut self.0);
        for host in hosts {
            let address = Arc::as_ptr(host).addr();
            let restricted = previous.remove(&address).unwrap_or_else(|| Restricted::new(host, context));
            for found in &restricted.diagnostics {
                // A route is often on several listeners.
                if !report.diagnostics.contains(found) {
                    report.diagnostics.push(found.clone());
                }
            }
            *host = restricted.host.clone();
            self.0.insert(address, restricted);
        }
    }
}

impl Restricted {
    fn new(open: &Arc<Host>, context: &mut Context) -> Self {
        let (mut host, mut diagnostics) = (Host::clone(open), Vec::new());
        for route in host.routes.iter_mut().map(Arc::make_mut) {
            if Kind::is_relayed(route.origin.object.kind) {
                route.action = Action::Respond(Reason::RouteClosed);
                diagnostics.push(Arc::new(passthrough_refused(route)));
            }
            route.policies = context.pool.share(with_rules(route, context.globals));
        }
        let mut policies = Policies::default();
        policies.routing.script.extend(host_wide::blocks(context.globals));
        if has_access_snippet(context.globals) {
            match snippets::apply(&mut host, Dialect::Standard, &[], &[], context, &mut diagnostics) {
                Ok(server) => policies.routing.script.extend(server.steps()),
                Err(_) => policies.routing.closed = Some(Reason::RouteClosed),
            }
        }
        AuthRoutes::new(vec![host.pattern.clone()], &[]).close_unserved(
            &mut host,
            context.pool,
            &mut diagnostics,
        );
        host.policies = (policies != Policies::default()).then(|| context.pool.share(policies));
        Self { _open: open.clone(), host: Arc::new(host), diagnostics }
    }
}

fn has_access_snippet(globals: &Globals) -> bool {
    [&globals.snippets.server, &globals.snippets.path].into_iter().flatten().any(|it| it.may_deny_or_divert())
        || globals.http.snippet.may_deny_or_divert()
}

fn with_rules(route: &Route, globals: &Globals) -> Policies {
    let (declared, own) = (&route.origin.declared_path, &*route.policies);
    let skips_auth = standard::is_exempt(declared, &route.path, &globals.paths_without_auth);
    let mut policies = own.clone();
    policies.routing.closed =
        own.routing.closed.or(globals.defaults.closed_scope.map(|_| Reason::RouteClosed));
    policies.access.firewall = globals.firewall.clone();
    policies.access.addresses = globals.defaults.access.address_rules(&globals.blocked_networks);
    policies.access.external_auth =
        auth::global(globals, &route.origin.object.namespace).filter(|_| !skips_auth).map(Arc::new);
    policies
}

fn passthrough_refused(route: &Route) -> Diagnostic {
    let cause = "the ConfigMap's access rules apply to the Ingress address, and passthrough would skip them, so its \
                 connections are closed";
    let diagnostic = Diagnostic::new(Code::RouteClosed, cause, "use a Gateway with an address of its own");
    diagnostic
        .about(route.origin.object.clone())
        .in_field(Field::Route(route.origin.rule))
        .at(route.origin.place.clone())
}
