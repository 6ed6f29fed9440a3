//! The rules that cover a whole host, whichever Ingress each of its routes came from. The oldest Ingress that
//! sets one decides. A guest, whose paths are merged into another namespace's host, decides none: its access rules
//! close its namespace's paths unless the host already has them.

use std::sync::Arc;

use http::header::{REFERER, USER_AGENT};
use http::{HeaderName, StatusCode};
use postern_core::spec::{
    AccessRule, BackendId, Builtin, ClientAuth, Condition, Demand, HeaderEdit, Host, HostPattern, HostTls,
    ObjectRef, Policies, Reason, Route, ServerTls, Step, Template, Test, Variable, Via,
};

use super::auth::fixed;
use super::auth_routes::AuthRoutes;
use super::backend_tls::{self, BackendTlsRule};
use super::hosts::HostRuleRef;
use super::ownership::how_to_share;
use super::references::Resolved;
use super::translate::Translated;
use super::{policies, snippets, standard};
use crate::annotations::{ClosedScope, Hosts, Settings};
use crate::configmap::Globals;
use crate::context::Context;
use crate::diagnostic::Dependency;
use crate::{Code, Diagnostic, Dialect, Field};

/// What one Ingress asks of its hosts.
#[derive(Default, PartialEq)]
pub(crate) struct HostWide {
    pub asked: Hosts,
    pub client_auth: Option<Arc<ClientAuth>>,
    pub backend_tls: BackendTlsRule,
    /// It has a host-wide rule that cannot be honoured.
    pub closes: bool,
    relative_redirects: bool,
}

impl HostWide {
    /// Nothing for the many Ingresses that ask for nothing.
    pub fn new(settings: &Settings, resolved: Resolved) -> Option<Box<Self>> {
        let wide = Self {
            asked: settings.hosts.clone(),
            client_auth: resolved.client_auth,
            backend_tls: BackendTlsRule::new(settings, resolved.backend_tls),
            closes: settings.closed_scope == Some(ClosedScope::Hosts),
            relative_redirects: settings.redirects.form.relative,
        };
        (wide != Self::default()).then(|| Box::new(wide))
    }

    /// The annotations that it sets, and that restrict nothing.
    fn preferences(&self) -> impl Iterator<Item = &'static str> {
        let asked = &self.asked;
        let all = [
            ("app-root", asked.app_root.is_some()),
            ("server-alias", !asked.aliases.is_empty()),
            ("from-to-www-redirect", asked.www_twin),
            ("ssl-passthrough", asked.passthrough),
            ("ssl-ciphers", asked.ciphers.is_some()),
            ("ssl-prefer-server-ciphers", asked.prefer_our_order.is_some()),
        ];
        all.into_iter().filter_map(|(name, is_set)| is_set.then_some(name))
    }

    /// Whether it asks for client certificates, and `in_force` would admit clients that it meant to refuse.
    fn is_unmet_by(&self, in_force: Option<&ClientAuth>) -> bool {
        let Hosts { demand, subject, .. } = &self.asked;
        let asks = self.client_auth.is_some() || subject.is_some() || *demand == Some(Some(Demand::Required));
        let is_met = in_force.is_some_and(|auth| {
            self.client_auth.as_ref().is_none_or(|own| own.roots == auth.roots)
                && (subject.is_none() || *subject == auth.subject)
                && (auth.demand == Demand::Required
                    || demand.flatten() == Some(auth.demand)
                    || *demand == Some(Some(Demand::Unchecked)))
        });
        asks && *demand != Some(None) && !is_met && !self.closes
    }
}

struct Setters<'a>(Vec<(&'a Translated, &'a HostWide)>);

pub(crate) fn apply(
    host: &mut Host,
    dialect: Dialect,
    claims: &[HostRuleRef],
    lender: Option<&Translated>,
    context: &mut Context,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) {
    let authors = |is_guest: bool| {
        let mut all =
            Vec::from_iter(claims.iter().filter(|it| it.is_guest() == is_guest).map(|it| &**it.ingress));
        all.dedup_by(|a, b| std::ptr::eq(*a, *b));
        all
    };
    let (owners, guests) = (authors(false), authors(true));
    let setters = Setters::of(&owners);
    let aliases = setters.0.iter().flat_map(|(_, wide)| &wide.asked.aliases);
    let auth_routes = AuthRoutes::new(aliases.chain([&host.pattern]).cloned().collect(), claims);
    if !guests.is_empty() {
        auth_routes.demote_intruders(host, diagnostics);
        report_ignored(&Setters::of(&guests), &setters, &host.pattern, diagnostics);
    }
    // These have routes on the host, and no say in the others'.
    let visitors = Vec::from_iter(guests.iter().copied().chain(lender));
    let is_tls_shared = dialect == Dialect::IngressNginx && !context.globals.backend_tls_per_ingress;
    let tls_setters = if is_tls_shared { (&owners[..], &guests[..]) } else { Default::default() };
    backend_tls::apply(host, tls_setters, &[&owners[..], &visitors].concat(), context.pool, diagnostics);
    let server = snippets::apply(host, dialect, &owners, &visitors, context, diagnostics);
    let client_auth = setters.first(|wide| wide.client_auth.as_ref()).map(|(_, auth)| auth.clone());
    let mut unmet = unmet_demands((&setters, &Setters::of(&guests)), client_auth.as_deref(), diagnostics);
    unmet.extend(snippets::unmet_by_guests(&guests, &owners, &host.pattern, diagnostics));
    unmet.extend(siblings(&guests, &unmet, &host.pattern, claims, diagnostics));
    if let Some((lender, annotation)) =
        lender.and_then(|it| Some((it, left_behind(it, &owners, client_auth.as_deref())?)))
    {
        unmet.push(lender);
        // Once, though it may be lent to every host.
        if host.pattern == HostPattern::Any {
            let cause = "it does not hold on the hosts that the Ingress does not name, so its default backend returns 503 there";
            let fix = "name each host in a rule, and leave the others to another Ingress's default backend";
            diagnostics.push(lender.blame(annotation, Diagnostic::new(Code::RouteClosed, cause, fix)));
        }
    }
    let closer =
        setters.first(|wide| wide.closes.then_some(())).map(|(author, ())| author.ingress.reference());
    let culprit = closer.or_else(|| server.as_ref().err().map(|closed| closed.by.clone()));
    if let Some(culprit) = &culprit {
        announce_closing(host, culprit, claims, diagnostics);
    }
    let closed = culprit.map(|_| Reason::RouteClosed);
    if closed.is_some() || client_auth.is_some() || !unmet.is_empty() {
        for route in &mut host.routes {
            let mut policies = Policies::clone(&route.policies);
            let is_unmet = unmet.iter().any(|author| author.ingress.reference() == route.origin.object);
            let is_challenge = standard::is_acme_challenge(&route.origin.declared_path, &route.path);
            policies.routing.client_auth = client_auth.clone().filter(|_| !is_challenge);
            policies.routing.closed = policies
                .routing
                .closed
                .or(closed)
                .or((is_unmet && !is_challenge).then_some(Reason::RouteClosed));
            Arc::make_mut(route).policies = context.pool.share(policies);
        }
    }

    if client_auth.is_none()
        && setters
            .0
            .iter()
            .any(|(_, wide)| wide.asked.authorities.is_some() && wide.asked.demand == Some(None))
    {
        for route in host.routes.iter_mut().map(Arc::make_mut) {
            let mut policies = Policies::clone(&route.policies);
            policies.upstream.request_edits.push(HeaderEdit::set(
                HeaderName::from_static("ssl-client-verify"),
                Template::literal("NONE"),
            ));
            route.policies = context.pool.share(policies);
        }
    }

    auth_routes.close_unserved(host, context.pool, diagnostics);

    let mut policies = policies::for_local_responses(dialect, context.globals);
    policies.routing.closed = closed;
    policies.routing.client_auth = client_auth.clone();
    let server = server.unwrap_or_default();
    policies.routing.script =
        blocks(context.globals).chain(server.steps()).chain(app_root(&setters)).collect();
    policies.routing.redirects.relative = setters.0.iter().any(|(_, wide)| wide.relative_redirects);
    server.apply_to_host(&mut policies);
    let unused = Policies { dialect: Some(dialect), ..Policies::default() };
    host.policies = (policies != unused).then(|| context.pool.share(policies));

    let usual = &context.globals.tls;
    let mut tls = ServerTls { client_auth, ..usual.clone() };
    if let Some((_, ciphers)) = setters.first(|wide| wide.asked.ciphers.as_ref()) {
        tls.suites.ciphers.clone_from(ciphers);
    }
    if let Some((_, prefer)) = setters.first(|wide| wide.asked.prefer_our_order) {
        tls.prefer_our_order = prefer;
    }
    server.apply_to_tls(&mut tls);
    let is_restricted = server.steps().iter().any(Step::may_deny);
    let passthrough =
        passthrough(host, is_restricted, &setters, &guests, context, diagnostics).map(HostTls::Passthrough);
    host.tls = passthrough.or_else(|| (tls != *usual).then_some(HostTls::Terminate(tls))).map(Arc::new);
}

impl<'a> Setters<'a> {
    fn of(authors: &[&'a Translated]) -> Self {
        Self(authors.iter().filter_map(|author| Some((*author, author.host_wide.as_deref()?))).collect())
    }

    fn first<T>(&self, setting: impl Fn(&'a HostWide) -> Option<T>) -> Option<(&'a Translated, T)> {
        self.0.iter().find_map(|(author, wide)| Some((*author, setting(wide)?)))
    }
}

/// Each Ingress is told, since only its own Events may be visible to its author.
fn announce_closing(
    host: &mut Host,
    culprit: &ObjectRef,
    claims: &[HostRuleRef],
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) {
    let why = format!("{culprit} has a rule for all of `{}` that cannot be honoured", host.pattern);
    for HostRuleRef { ingress, rule } in
        claims.iter().filter(|claim| claim.ingress.ingress.reference() != *culprit)
    {
        let cause = format!("{why}, so every path of that host returns 503");
        let diagnostic = Diagnostic::new(
            Code::RouteClosed,
            cause,
            format!("mend {culprit}, which closes all of `{}`", host.pattern),
        )
        .depending_on(Dependency::Closed(culprit.clone()));
        diagnostics.push(Arc::new(ingress.ingress.blame(Field::Host { rule: rule.position }, diagnostic)));
    }
    host.note = Some(format!("every path returns 503, because {why}").into());
}

/// A guest's access rule for the whole host was meant for its namespace's other paths there too.
fn siblings<'a>(
    guests: &[&'a Translated],
    unmet: &[&Translated],
    host: &HostPattern,
    claims: &[HostRuleRef],
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) -> Vec<&'a Translated> {
    let is_closed = |guest: &&&Translated| {
        unmet.iter().any(|it| std::ptr::eq(*it, **guest))
            || guest.host_wide.as_ref().is_some_and(|it| it.closes)
    };
    let (culprits, others): (Vec<&&Translated>, Vec<_>) = guests.iter().partition(is_closed);
    let closed = others.into_iter().filter_map(|guest| {
        let culprit = culprits.iter().find(|it| it.namespace() == guest.namespace())?.ingress.reference();
        let rule = claims.iter().find(|it| std::ptr::eq(&**it.ingress, *guest))?.rule.position;
        let cause = format!(
            "{culprit} has an access rule for all of `{host}` that cannot be honoured, so its namespace's paths \
             there return 503"
        );
        let diagnostic = Diagnostic::new(Code::RouteClosed, cause, format!("mend {culprit}")).depending_on(Dependency::Closed(culprit));
        diagnostics.push(Arc::new(guest.ingress.blame(Field::Host { rule }, diagnostic)));
        Some(*guest)
    });
    closed.collect()
}

/// Where the host has such a rule already, a younger one had no effect in ingress-nginx either.
fn report_ignored(
    guests: &Setters,
    setters: &Setters,
    host: &HostPattern,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) {
    for (guest, wide) in &guests.0 {
        let is_unset =
            |name: &&str| setters.0.iter().all(|(_, wide)| wide.preferences().all(|set| set != *name));
        for name in wide.preferences().filter(is_unset) {
            let cause = format!("`{host}` belongs to another namespace, so this has no effect on it");
            let diagnostic = Diagnostic::new(Code::HostRuleIgnored, cause, how_to_share(guest.namespace()));
            diagnostics.push(guest.blame(name, diagnostic));
        }
    }
}

fn unmet_demands<'a>(
    (setters, guests): (&Setters<'a>, &Setters<'a>),
    in_force: Option<&ClientAuth>,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) -> Vec<&'a Translated> {
    let mut unmet = Vec::new();
    for (author, wide) in setters.0.iter().chain(&guests.0) {
        if wide.is_unmet_by(in_force) {
            let (cause, fix) = match in_force {
                Some(_) => (
                    "the host already has other rules for client certificates",
                    "give every Ingress of the host the same `auth-tls` annotations",
                ),
                None if wide.client_auth.is_some() => (
                    "client certificates are for a whole host, which belongs to another namespace",
                    "use a host of your own, or have the owner share it or set the same `auth-tls` annotations",
                ),
                None => ("client certificates are asked for, but no `auth-tls-secret` says whose", "add it"),
            };
            let cause = format!("{cause}, so {}", ClosedScope::Authenticated.effect());
            diagnostics.push(author.blame("auth-tls-secret", Diagnostic::new(Code::RouteClosed, cause, fix)));
            unmet.push(*author);
        }
    }
    unmet
}

/// The annotation with an access rule that a default backend would lose on a host of `claimants`.
fn left_behind(
    lender: &Translated,
    claimants: &[&Translated],
    in_force: Option<&ClientAuth>,
) -> Option<&'static str> {
    let chosen = claimants.iter().find_map(|author| author.snippets.server.as_deref());
    if lender.snippets.server.as_deref().is_some_and(|own| own.may_deny_or_divert() && Some(own) != chosen) {
        return Some("server-snippet");
    }
    let wide = lender.host_wide.as_deref()?;
    let annotation = if wide.client_auth.is_some() { "auth-tls-secret" } else { "auth-tls-verify-client" };
    wide.is_unmet_by(in_force).then_some(annotation)
}

pub(crate) fn blocks(globals: &Globals) -> impl Iterator<Item = Step> {
    let lists = [(USER_AGENT, &globals.blocked_agents), (REFERER, &globals.blocked_referers)];
    lists
        .into_iter()
        .flat_map(|(header, tests)| tests.iter().map(move |test| block(header.clone(), test.clone())))
}

pub(crate) fn block(header: HeaderName, test: Test) -> Step {
    Step::If(
        Condition::new(Variable::Header(header), test),
        [Step::Respond(StatusCode::FORBIDDEN, None)].into(),
    )
}

fn app_root(setters: &Setters) -> Option<Step> {
    let (_, (path, is_relative)) =
        setters.first(|wide| Some((wide.asked.app_root.as_ref()?, wide.relative_redirects)))?;
    let start = fixed(if is_relative { "" } else { "$scheme://$http_host" });
    let location = start.pieces().iter().chain(path.pieces()).cloned().collect();
    let redirect = Step::Redirect { status: StatusCode::FOUND, location, trim_slash: false };
    Some(Step::If(Condition::new(Builtin::Uri, Test::Equals(Template::literal("/"))), [redirect].into()))
}

fn passthrough(
    host: &Host,
    is_restricted: bool,
    setters: &Setters,
    guests: &[&Translated],
    context: &Context,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) -> Option<BackendId> {
    let (author, ()) = setters.first(|wide| wide.asked.passthrough.then_some(()))?;
    let is_root = |route: &&Arc<Route>| matches!(&*route.origin.declared_path, "" | "/");
    let is_own =
        |route: &&Arc<Route>| guests.iter().all(|it| *it.namespace() != route.origin.object.namespace);
    let root = host.routes.iter().filter(is_own).filter(is_root).find_map(|route| route.targets().first());
    // Any Ingress may opt out of the ConfigMap's firewall.
    let is_binding = |rule: AccessRule| {
        rule.restricts_access() && !matches!(rule, AccessRule::Firewall(it) if it.is_global)
    };
    let is_restricted = is_restricted
        || host.routes.iter().filter(is_own).any(|route| route.policies.access_rules().any(is_binding));
    let (cause, fix) = match root {
        _ if !context.options.ssl_passthrough => ("passthrough is off", "pass `--enable-ssl-passthrough`"),
        _ if !matches!(host.pattern, HostPattern::Exact(_)) => {
            ("the host is not an exact name", "name it in full")
        }
        _ if is_restricted => (
            "the host has access rules, which passthrough would skip",
            "remove either them or this annotation",
        ),
        None => ("the host has no backend for `/`", "add that path"),
        Some(target) => return Some(BackendId { via: Via::ClusterIp, ..target.backend.clone() }),
    };
    let diagnostic = Diagnostic::new(Code::InvalidAnnotation, format!("{cause}, so TLS ends here"), fix);
    diagnostics.push(author.blame("ssl-passthrough", diagnostic));
    None
}
