//! Snippets on a host's routes. This waits until the host is merged, because a path inherits from a server
//! snippet that another Ingress may have written.

use std::sync::Arc;

use foldhash::HashMap;
use postern_core::spec::{
    Action, Host, HostPattern, Name, ObjectRef, Origin, PathMatch, Policies, Reason, Route, Rule,
};

use super::ownership::how_to_share;
use super::policies;
use super::translate::Translated;
use crate::annotations::{ClosedScope, Snippets};
use crate::context::Context;
use crate::snippets::{Existing, Ranking, Snippet, SnippetDiagnostic};
use crate::{Code, Diagnostic, Dialect, Field};

const PATH: &str = "nginx.ingress.kubernetes.io/configuration-snippet";
const SERVER: &str = "nginx.ingress.kubernetes.io/server-snippet";
const AUTH: &str = "nginx.ingress.kubernetes.io/auth-snippet";

/// The host's server snippet cannot be honoured.
pub(crate) struct Closed {
    pub by: ObjectRef,
}

/// Gives the server snippet, for what it does before a path is chosen. `claimants` name the host, and are oldest
/// first. `visitors` only give it paths or a default backend.
pub(crate) fn apply(
    host: &mut Host,
    dialect: Dialect,
    claimants: &[&Translated],
    visitors: &[&Translated],
    context: &mut Context,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) -> Result<Snippet, Closed> {
    let global = &context.globals.snippets;
    let authors = || claimants.iter().chain(visitors).copied();
    if !context.globals.has_snippets() && authors().all(|author| author.snippets.is_empty()) {
        return Ok(Snippet::default());
    }
    let chosen = oldest_server_snippet(claimants, diagnostics);
    let server =
        joined(chosen.map(|(_, snippet)| snippet), global.server.as_deref()).within(&context.globals.http);

    // As in nginx, a variable exists if anything sets it, and is empty on the routes that don't.
    let routes = host.routes.clone();
    let is_set = |reader: &Translated, name: &str| {
        let counts =
            |it: &Name| it == reader.namespace() || claimants.iter().any(|owner| owner.namespace() == it);
        let setters = authors().filter(|author| counts(author.namespace()));
        let mut own = setters.flat_map(|author| &author.snippets.path).chain(&global.path);
        server.defines(name)
            || context.globals.defaults.defined.contains(name)
            || own.any(|own| own.defines(name))
            || routes
                .iter()
                .any(|route| captures(&route.path, name) && counts(&route.origin.object.namespace))
    };
    let mut is_unmet = |author: &Translated, key: &str, snippet: Option<&Snippet>, closed_scope| {
        let error = snippet.and_then(|snippet| snippet.check_references(|name| is_set(author, name)).err());
        diagnostics.extend(error.map(|error| blame(author, key, closing(error, closed_scope))));
        error.is_some()
    };
    if let Some((author, _)) =
        chosen.filter(|(author, it)| is_unmet(author, SERVER, Some(it), ClosedScope::Hosts))
    {
        return Err(Closed { by: author.ingress.reference() });
    }
    let of_globals = Existing {
        global_rules: context.globals.blocked_networks.len(),
        global_edits: context.globals.response_edits.len(),
        has_satisfy: true,
        has_error_pages: false,
    };
    let by_object = authors().map(|author| {
        let Snippets { path, auth, .. } = &*author.snippets;
        let is_closed = is_unmet(author, PATH, path.as_deref(), ClosedScope::Routes)
            || is_unmet(author, AUTH, auth.as_deref(), ClosedScope::Routes);
        let existing = Existing {
            has_satisfy: author.ingress.sets("satisfy"),
            has_error_pages: author.ingress.sets("custom-http-errors"),
            ..of_globals
        };
        let snippet = joined(path.as_deref(), global.path.as_deref());
        (author.ingress.reference(), Own { snippet, is_closed, existing })
    });
    let by_object: HashMap<_, _> = by_object.collect();
    let other = Own { snippet: joined(None, global.path.as_deref()), is_closed: false, existing: of_globals };
    for route in &mut host.routes {
        by_object.get(&route.origin.object).unwrap_or(&other).apply(&server, Arc::make_mut(route), context);
    }

    let sources = location_sources(chosen, context);
    let mut base = policies::for_local_responses(dialect, context.globals);
    base.response.hsts = None;
    let ranking = if dialect == Dialect::IngressNginx { Ranking::AsNginx } else { Ranking::ByLength };
    let outcome = server.add_locations(&sources, &mut host.routes, ranking, &base);
    let mut report = |origin: &Origin, mut found: Diagnostic| {
        let field = match origin.rule {
            Rule::Annotation(key) => Field::Annotation(key.into()),
            _ => Field::Other("data[server-snippet]".into()),
        };
        found.cause = format!("on `{}`, {}", host.pattern, found.cause);
        diagnostics
            .push(Arc::new(found.about(origin.object.clone()).in_field(field).at(origin.place.clone())));
    };
    let notices = outcome.map_err(|(origin, error)| {
        report(origin, closing(&error, ClosedScope::Hosts));
        Closed { by: origin.object.clone() }
    })?;
    for (origin, notice) in notices {
        report(origin, notice.as_notice());
    }
    Ok(server)
}

/// The guests whose server snippet restricts access, and is not the host's. Their own paths must close.
pub(crate) fn unmet_by_guests<'a>(
    guests: &[&'a Translated],
    owners: &[&Translated],
    host: &HostPattern,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) -> Vec<&'a Translated> {
    let (chosen, mut unmet) = (owners.iter().find_map(|owner| owner.snippets.server.as_deref()), Vec::new());
    for guest in guests {
        let Some(own) = guest.snippets.server.as_deref().filter(|own| Some(*own) != chosen) else { continue };
        let (code, effect) = match own.may_deny_or_divert() {
            true => (Code::RouteClosed, ClosedScope::Authenticated.effect()),
            false => (Code::HostRuleIgnored, "it has no effect"),
        };
        let cause = format!("it is for all of `{host}`, which belongs to another namespace, so {effect}");
        let fix = format!("move it to `configuration-snippet`, or {}", how_to_share(guest.namespace()));
        diagnostics.push(blame(guest, SERVER, Diagnostic::new(code, cause, fix)));
        unmet.extend((code == Code::RouteClosed).then_some(*guest));
    }
    unmet
}

/// What one Ingress's routes get.
struct Own {
    snippet: Snippet,
    is_closed: bool,
    existing: Existing,
}

impl Own {
    fn apply(&self, server: &Snippet, route: &mut Route, context: &mut Context) {
        let before = route.policies.clone();
        self.snippet.apply_to_route(server, self.existing, route);
        let mut policies = Arc::unwrap_or_clone(std::mem::replace(&mut route.policies, before.clone()));
        // The redirect that adds a slash, and the balancer's health check, come before any step or rule.
        if matches!(route.action, Action::Respond(Reason::Redirect | Reason::FixedResponse)) {
            let applied = std::mem::replace(&mut policies, Policies::clone(&before));
            policies.response.response_edits.clone_from(&applied.response.response_edits);
            policies.routing.redirects = applied.routing.redirects;
        }
        policies.routing.closed = policies.routing.closed.or(self.is_closed.then_some(Reason::RouteClosed));
        route.policies = context.pool.share(policies);
    }
}

fn oldest_server_snippet<'a>(
    claimants: &[&'a Translated],
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) -> Option<(&'a Translated, &'a Snippet)> {
    let mut written =
        claimants.iter().filter_map(|author| Some((*author, author.snippets.server.as_deref()?)));
    let (winner, chosen) = written.next()?;
    for (loser, _) in written.filter(|(_, snippet)| *snippet != chosen) {
        let cause = format!(
            "{} has an older one for the same host, so this one is unused",
            winner.ingress.reference()
        );
        diagnostics.push(blame(loser, SERVER, Diagnostic::new(Code::SnippetNotice, cause, "join the two")));
    }
    Some((winner, chosen))
}

fn location_sources<'a>(
    chosen: Option<(&Translated, &'a Snippet)>,
    context: &Context<'a>,
) -> Vec<(&'a Snippet, Origin)> {
    let origin = |object, rule, place| Origin { object, rule, declared_path: "".into(), place };
    let own = chosen.map(|(Translated { ingress, .. }, snippet)| {
        let place = ingress.place(&Field::Annotation(SERVER.into()));
        (snippet, origin(ingress.reference(), Rule::Annotation(SERVER), place))
    });
    let global = context.globals.snippets.server.as_deref().zip(context.options.config_map.as_ref());
    let global = global.map(|(snippet, key)| {
        let object =
            ObjectRef { kind: "ConfigMap", namespace: key.namespace.clone(), name: key.name.clone() };
        (snippet, origin(object, Rule::Implied, None))
    });
    own.into_iter().chain(global).collect()
}

fn joined(own: Option<&Snippet>, global: Option<&Snippet>) -> Snippet {
    let mut snippet = Snippet::default();
    own.into_iter().chain(global).for_each(|part| snippet.extend(part));
    snippet
}

fn captures(path: &PathMatch, variable: &str) -> bool {
    let PathMatch::Pattern(pattern) = path else { return false };
    pattern.named_groups().iter().any(|(_, name)| name.eq_ignore_ascii_case(variable))
}

fn closing(error: &SnippetDiagnostic, closed_scope: ClosedScope) -> Diagnostic {
    Diagnostic::new(Code::RouteClosed, format!("{error}, so {}", closed_scope.effect()), &error.fix)
}

fn blame(author: &Translated, key: &str, diagnostic: Diagnostic) -> Arc<Diagnostic> {
    Arc::new(author.ingress.blame(Field::Annotation(key.into()), diagnostic))
}
