//! The rules that cover a whole host, whichever Ingress each of its routes came from. The oldest Ingress that
//! sets one decides.

use std::sync::Arc;

use http::StatusCode;
use http::header::{REFERER, USER_AGENT};
use proxy::spec::{
    BackendId, Builtin, ClientAuth, Condition, Demand, Host, HostPattern, HostTls, Policies, Reason, Route,
    ServerTls, Step, Template, Test, Variable, Via,
};

use super::auth::fixed;
use super::hosts::Claim;
use super::ingress::Translated;
use super::{Context, policies, snippets, standard};
use crate::annotations::{Closure, Hosts, NGINX, Settings};
use crate::{Code, Diagnostic, Dialect, Field};

/// What one Ingress asks of its hosts.
#[derive(Default, PartialEq)]
pub(super) struct HostWide {
    pub asked: Hosts,
    pub client_auth: Option<Arc<ClientAuth>>,
    /// It has a host-wide rule that cannot be honoured.
    pub closes: bool,
    relative_redirects: bool,
}

impl HostWide {
    /// Nothing for the many Ingresses that ask for nothing.
    pub fn new(settings: &Settings, client_auth: Option<Arc<ClientAuth>>) -> Option<Box<Self>> {
        let wide = Self {
            asked: settings.hosts.clone(),
            client_auth,
            closes: settings.closure == Some(Closure::Hosts),
            relative_redirects: settings.redirects.form.relative,
        };
        (wide != Self::default()).then(|| Box::new(wide))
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

pub(super) fn apply(
    host: &mut Host,
    dialect: Dialect,
    claims: &[Claim],
    lender: Option<&Translated>,
    context: &mut Context,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) {
    let mut claimants: Vec<&Translated> = claims.iter().map(|claim| &**claim.ingress).collect();
    claimants.dedup_by(|a, b| std::ptr::eq(*a, *b));
    let server = snippets::apply(host, dialect, &claimants, lender, context, diagnostics);
    let setters = Setters(
        claims
            .iter()
            .filter_map(|claim| Some((&**claim.ingress, claim.ingress.host_wide.as_deref()?)))
            .collect(),
    );
    let client_auth = setters.first(|wide| wide.client_auth.as_ref()).map(|(_, auth)| auth.clone());
    let mut unmet = unmet_demands(&setters, client_auth.as_deref(), diagnostics);
    if let Some((lender, annotation)) =
        lender.and_then(|it| Some((it, left_behind(it, &claimants, client_auth.as_deref())?)))
    {
        unmet.push(lender);
        // Once, though it may be lent to every host.
        if host.pattern == HostPattern::Any {
            let cause = "it does not hold on the hosts that the Ingress does not name, so its default backend answers 503 there";
            let fix = "name each host in a rule, and leave the others to another Ingress's default backend";
            diagnostics.push(blame(lender, annotation, Diagnostic::new(Code::RouteClosed, cause, fix)));
        }
    }
    let closed =
        (server.is_err() || setters.0.iter().any(|(_, wide)| wide.closes)).then_some(Reason::RouteClosed);
    if closed.is_some() || client_auth.is_some() || !unmet.is_empty() {
        for route in &mut host.routes {
            let mut policies = Policies::clone(&route.policies);
            let is_unmet = unmet.iter().any(|author| author.ingress.reference() == route.origin.object);
            let is_challenge = standard::is_acme_challenge(&route.origin.declared_path, &route.path);
            policies.client_auth = client_auth.clone().filter(|_| !is_challenge);
            policies.closed =
                policies.closed.or(closed).or((is_unmet && !is_challenge).then_some(Reason::RouteClosed));
            Arc::make_mut(route).policies = context.pool.share(policies);
        }
    }

    let mut policies = policies::for_own_replies(dialect, context.globals);
    policies.closed = closed;
    policies.client_auth = client_auth.clone();
    let server = server.unwrap_or_default();
    policies.script = blocks(context).chain(server.steps()).chain(app_root(&setters)).collect();
    policies.redirects.relative = setters.0.iter().any(|(_, wide)| wide.relative_redirects);
    server.apply_to_host(&mut policies);
    host.policies = (policies != Policies::default()).then(|| context.pool.share(policies));

    let usual = &context.globals.tls;
    let mut tls = ServerTls { client_auth, ..usual.clone() };
    if let Some((_, ciphers)) = setters.first(|wide| wide.asked.ciphers.as_ref()) {
        tls.suites.ciphers.clone_from(ciphers);
    }
    if let Some((_, prefer)) = setters.first(|wide| wide.asked.prefer_our_order) {
        tls.prefer_our_order = prefer;
    }
    let is_guarded = server.steps().iter().any(Step::may_deny);
    let passthrough = passthrough(host, is_guarded, &setters, context, diagnostics).map(HostTls::Passthrough);
    host.tls = passthrough.or_else(|| (tls != *usual).then_some(HostTls::Terminate(tls))).map(Arc::new);
}

impl<'a> Setters<'a> {
    fn first<T>(&self, setting: impl Fn(&'a HostWide) -> Option<T>) -> Option<(&'a Translated, T)> {
        self.0.iter().find_map(|(author, wide)| Some((*author, setting(wide)?)))
    }
}

fn unmet_demands<'a>(
    setters: &Setters<'a>,
    in_force: Option<&ClientAuth>,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) -> Vec<&'a Translated> {
    let mut unmet = Vec::new();
    for (author, wide) in &setters.0 {
        if wide.is_unmet_by(in_force) {
            let (cause, fix) = match in_force {
                Some(_) => (
                    "the host already has other rules for client certificates",
                    "give every Ingress of the host the same `auth-tls` annotations",
                ),
                None => ("client certificates are asked for, but no `auth-tls-secret` says whose", "add it"),
            };
            let cause = format!("{cause}, so {}", Closure::Authenticated.effect());
            diagnostics.push(blame(
                author,
                "auth-tls-secret",
                Diagnostic::new(Code::RouteClosed, cause, fix),
            ));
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
    if lender.snippets.server.as_deref().is_some_and(|own| own.may_turn_away() && Some(own) != chosen) {
        return Some("server-snippet");
    }
    let wide = lender.host_wide.as_deref()?;
    let annotation = if wide.client_auth.is_some() { "auth-tls-secret" } else { "auth-tls-verify-client" };
    wide.is_unmet_by(in_force).then_some(annotation)
}

fn blocks<'a>(context: &Context<'a>) -> impl Iterator<Item = Step> + use<'a> {
    let lists = [(USER_AGENT, &context.globals.blocked_agents), (REFERER, &context.globals.blocked_referers)];
    lists.into_iter().flat_map(|(header, tests)| {
        tests.iter().map(move |test| {
            let condition = Condition::new(Variable::Header(header.clone()), test.clone());
            Step::If(condition, [Step::Respond(StatusCode::FORBIDDEN, None)].into())
        })
    })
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
    is_guarded: bool,
    setters: &Setters,
    context: &Context,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) -> Option<BackendId> {
    let (author, ()) = setters.first(|wide| wide.asked.passthrough.then_some(()))?;
    let is_root = |route: &&Arc<Route>| matches!(&*route.origin.declared_path, "" | "/");
    let root = host.routes.iter().filter(is_root).find_map(|route| route.targets().first());
    let is_guarded = is_guarded || host.routes.iter().any(|route| route.policies.restricts_access());
    let (cause, fix) = match root {
        _ if !context.options.ssl_passthrough => ("passthrough is off", "pass `--enable-ssl-passthrough`"),
        _ if !matches!(host.pattern, HostPattern::Exact(_)) => {
            ("the host is not an exact name", "name it in full")
        }
        _ if is_guarded => (
            "the host has access rules, which passthrough would skip",
            "remove either them or this annotation",
        ),
        None => ("the host has no backend for `/`", "add that path"),
        Some(target) => return Some(BackendId { via: Via::ClusterIp, ..target.backend.clone() }),
    };
    let diagnostic = Diagnostic::new(Code::InvalidAnnotation, format!("{cause}, so TLS ends here"), fix);
    diagnostics.push(blame(author, "ssl-passthrough", diagnostic));
    None
}

fn blame(author: &Translated, annotation: &str, diagnostic: Diagnostic) -> Arc<Diagnostic> {
    Arc::new(author.ingress.blame(Field::Annotation([NGINX, annotation].concat().into()), diagnostic))
}
