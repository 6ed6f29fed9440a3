//! The ConfigMap's access rules, on the routes at the Ingress address. Otherwise a route would be a way round them.
//!
//! As on an Ingress, a route's own allow list, auth service or firewall takes the place of the ConfigMap's.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use postern_core::spec::{Action, Host, ObjectRef, Policies, Reason, Route, Verdict};

use crate::configmap::Globals;
use crate::context::{Context, Report};
use crate::ingress::auth_routes::AuthRoutes;
use crate::ingress::{auth, host_wide, snippets, standard};
use crate::objects::Kind;
use crate::{Code, Diagnostic, Dialect, Field};

/// By the address of the host without the rules, which each entry keeps alive, and by whether it gets them.
#[derive(Clone, Default)]
pub(super) struct RestrictedHosts(HashMap<(usize, bool), Restricted>);

#[derive(Clone)]
struct Restricted {
    open: Arc<Host>,
    host: Arc<Host>,
    diagnostics: Vec<Arc<Diagnostic>>,
}

impl RestrictedHosts {
    /// Replaces each of `hosts` that is at the Ingress address with one that has the rules. If some route
    /// `asks_own_host` for a verdict, every host is checked for a rule that gives it.
    pub fn apply<'a>(
        &mut self,
        hosts: impl Iterator<Item = (&'a mut Arc<Host>, bool)>,
        asks_own_host: bool,
        context: &mut Context,
        report: &mut Report,
    ) {
        let has_rules = exist(context.globals);
        let mut previous = std::mem::take(&mut self.0);
        for (host, is_shared) in hosts.filter(|(_, is_shared)| asks_own_host || (has_rules && *is_shared)) {
            let address = (Arc::as_ptr(host).addr(), has_rules && is_shared);
            let restricted =
                previous.remove(&address).unwrap_or_else(|| Restricted::new(host, address.1, context));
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

    /// The objects with a route that the rules restrict further.
    pub fn bound(&self) -> BTreeSet<&ObjectRef> {
        let with_rules = self.0.iter().filter(|((_, gets_rules), _)| *gets_rules);
        with_rules.flat_map(|(_, restricted)| restricted.bound()).map(|route| &route.origin.object).collect()
    }
}

impl Restricted {
    fn new(open: &Arc<Host>, gets_rules: bool, context: &mut Context) -> Self {
        let (mut host, mut diagnostics) = (Host::clone(open), Vec::new());
        if gets_rules {
            add_rules(&mut host, context, &mut diagnostics);
        }
        AuthRoutes::new(vec![host.pattern.clone()], &[]).close_unserved(
            &mut host,
            context.pool,
            &mut diagnostics,
        );
        let host = if gets_rules || !diagnostics.is_empty() { Arc::new(host) } else { open.clone() };
        Self { open: open.clone(), host, diagnostics }
    }

    fn bound(&self) -> impl Iterator<Item = &Arc<Route>> {
        // A `location` of the global snippet is a route of the ConfigMap's.
        let is_location = |route: &Arc<Route>| route.origin.object.kind == Kind::ConfigMap.name();
        let is_host_wide = self.host.policies.is_some() || self.host.routes.iter().any(is_location);
        self.open.routes.iter().zip(&self.host.routes).filter_map(move |(open, restricted)| {
            let (was, is) = (&open.policies, &restricted.policies);
            (is_host_wide || was.access != is.access || was.routing.script != is.routing.script)
                .then_some(open)
        })
    }
}

fn add_rules(host: &mut Host, context: &mut Context, diagnostics: &mut Vec<Arc<Diagnostic>>) {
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
        match snippets::apply(host, Dialect::Standard, &[], &[], context, diagnostics) {
            Ok(server) => policies.routing.script.extend(server.steps()),
            Err(_) => policies.routing.closed = Some(Reason::RouteClosed),
        }
    }
    host.policies = (policies != Policies::default()).then(|| context.pool.share(policies));
}

fn exist(globals: &Globals) -> bool {
    globals.restricts_access() || has_access_snippet(globals) || globals.defaults.closed_scope.is_some()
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
    policies.access.firewall = own.access.firewall.clone().or(globals.firewall.clone());
    // The first rule that covers a client decides, and an allow list ends with one for everyone.
    let global = globals.defaults.access.address_rules(&globals.blocked_networks);
    let denials =
        global.iter().take_while(|rule| rule.verdict != Verdict::Allow && rule.network.is_some()).count();
    let has_list = own.access.addresses.last().is_some_and(|rule| rule.network.is_none());
    policies.access.addresses =
        [&global[..denials], &own.access.addresses, &global[if has_list { global.len() } else { denials }..]]
            .concat();
    let global =
        || auth::global(globals, &route.origin.object.namespace).filter(|_| !skips_auth).map(Arc::new);
    policies.access.external_auth = own.access.external_auth.clone().or_else(global);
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
