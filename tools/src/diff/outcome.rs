//! Why one rule treats a request differently. A cause names rules and never the request, so that requests can be
//! grouped by it.

use compiler::Code;
use postern_core::spec::{
    AfterRewrite, BackendId, Balance, PathRewrite, Reason, Rewrite, Route, Rule, Step, Variable,
    WeightedBackend,
};

use super::access::Rules;
use super::across;
use super::headers::how;
use super::matching::{rule, slash_redirect};
use super::simulation::SimulatedRequest;
use crate::explain::words::{self, name};

/// The rule that the request took, preferably as the old side calls it.
pub fn subject(old: &SimulatedRequest, new: &SimulatedRequest) -> String {
    match (old.route().or(new.route()), old.host().or(new.host())) {
        (Some(route), _) => rule(route),
        (None, Some(host)) => format!("the host {}", host.pattern),
        (None, None) => "a host that no rule names".to_owned(),
    }
}

/// The objects that give the request its policies.
pub fn owners(old: &SimulatedRequest, new: &SimulatedRequest) -> String {
    let owner = |simulated: &SimulatedRequest| {
        let object = simulated.route().map(|route| &route.origin.object);
        object.filter(|object| !object.namespace.is_empty()).map(name)
    };
    match (owner(old), owner(new)) {
        (Some(old), Some(new)) if old != new => format!("{new}, which replaces {old}"),
        (Some(only), _) | (_, Some(only)) => only,
        (None, None) => subject(old, new),
    }
}

pub fn backend(old: &SimulatedRequest, new: &SimulatedRequest) -> String {
    if let Some(cause) = fallback(old, new) {
        return cause;
    }
    let heir =
        new.route().filter(|route| old.route().is_some_and(|old| old.origin.object != route.origin.object));
    let heir = heir.map(|route| format!("{} ", name(&route.origin.object))).unwrap_or_default();
    let now = if heir.is_empty() { "now goes to" } else { "now sends it to" };
    format!("{} went to {}, and {heir}{now} {}", subject(old, new), old.backend_names(), new.backend_names())
}

pub fn target(old: &SimulatedRequest, new: &SimulatedRequest) -> String {
    let (before, after) = (rewriting(old), rewriting(new));
    if before != after {
        return format!("{} had {before}, and now has {after}", subject(old, new));
    }
    match (old.route().and_then(path_rewrite), new.route().and_then(path_rewrite)) {
        (Some(before), Some(after)) if before.encoding != after.encoding => format!(
            "in the rewrite of {}, ingress-nginx decodes what it captures, and the standard dialect keeps the \
             client's escapes",
            subject(old, new)
        ),
        _ => {
            format!("{} has {before} on both sides, but its pattern or query is different", subject(old, new))
        }
    }
}

/// When the redirect to HTTPS is itself what changed.
pub fn https_redirect(old: &SimulatedRequest, new: &SimulatedRequest) -> Option<String> {
    let redirects = SimulatedRequest::is_sent_to_https;
    let is_default = |simulated: &SimulatedRequest, other: &SimulatedRequest| {
        let asks =
            |route| simulated.table.annotation(route, &["ssl-redirect", "force-ssl-redirect"]).is_some();
        simulated.is_nginx() && !simulated.route().is_some_and(asks) && !other.is_nginx()
    };
    let trims = |simulated: &SimulatedRequest| {
        simulated.policies().routing.https_redirect.as_ref().is_some_and(|it| it.trim_slash)
    };
    let cause = match (old.https_redirect(), new.https_redirect()) {
        _ if !redirects(old) && !redirects(new) => return None,
        (Some(_), None) if is_default(old, new) => {
            let fix = if new.is_gateway() { "add a RequestRedirect filter" } else { "set `ssl-redirect: \"true\"`" };
            format!("ingress-nginx redirected to HTTPS because the host has TLS; to keep that, {fix}")
        }
        (None, Some(_)) if is_default(new, old) => {
            "ingress-nginx redirects to HTTPS because the host has TLS; to stop that, set `ssl-redirect: \"false\"`"
                .to_owned()
        }
        (Some(before), Some(after)) if before != after => format!(
            "the redirect to HTTPS of {} was a {}, and is now a {}",
            owners(old, new),
            before.as_str(),
            after.as_str()
        ),
        (Some(_), Some(_)) if trims(old) != trims(new) && redirects(old) && redirects(new) => {
            "ingress-nginx's redirect to HTTPS drops a final slash, unless `preserve-trailing-slash` is set".to_owned()
        }
        (before, after) if before.is_some() != after.is_some() => {
            format!("the redirect to HTTPS {} in {}", how(before.is_some(), after.is_some()), owners(old, new))
        }
        _ => return None,
    };
    Some(cause)
}

/// When a Gateway API rule without backends takes the request, whichever rule had it before.
pub fn refusal(new: &SimulatedRequest) -> Option<String> {
    match (new.reason()?, new.route()) {
        (Reason::InvalidBackend, Some(route)) if route.targets().is_empty() => {
            Some(format!("{} has no backends, so it refuses what it matches", rule(route)))
        }
        (Reason::AmbiguousPath, _) if new.is_gateway() => {
            Some("a rule without backends also refuses the paths that can be read as its own".to_owned())
        }
        _ => None,
    }
}

pub fn hsts(old: &SimulatedRequest, new: &SimulatedRequest) -> String {
    match (old.policies().response.hsts.is_some(), old.is_nginx(), new.is_nginx()) {
        (true, true, false) if new.is_gateway() => {
            "ingress-nginx sent HSTS by default; in Gateway API only a rule's ResponseHeaderModifier does"
                .to_owned()
        }
        (true, true, false) => {
            "ingress-nginx sent HSTS by default; to keep it, set `hsts: \"true\"` in the --configmap"
                .to_owned()
        }
        (false, false, true) => {
            "ingress-nginx sends HSTS by default; to stop it, set `hsts: \"false\"` in the --configmap"
                .to_owned()
        }
        (was_on, ..) => format!("HSTS {}", how(was_on, !was_on)),
    }
}

/// When at least one side answers by itself.
pub fn response(old: &SimulatedRequest, new: &SimulatedRequest) -> String {
    if let Some(cause) = old.route().into_iter().chain(new.route()).find_map(slash_redirect) {
        return cause;
    }
    let is_closed = [old, new].iter().any(|simulated| simulated.reason() == Some(Reason::RouteClosed));
    fallback(old, new).filter(|_| !is_closed).unwrap_or_else(|| {
        format!("for {}, the answer was {}, and is now {}", subject(old, new), answer(old), answer(new))
    })
}

/// What differs in how the same backends are used. Each is a clause.
pub fn delivery(old: &SimulatedRequest, new: &SimulatedRequest) -> Vec<String> {
    let mut clauses = Vec::new();
    let protocol =
        |simulated: &SimulatedRequest| match simulated.route().and_then(|route| route.targets().first()) {
            Some(target) if !simulated.trace.passes_through => words::protocol(target),
            _ => words::PASSTHROUGH.to_owned(),
        };
    if protocol(old) != protocol(new) {
        clauses.push(format!("the backend was reached by {}, and now by {}", protocol(old), protocol(new)));
    }
    let mut compare = |name: &str, was: bool, is: bool, is_same: bool| {
        clauses.extend((!is_same).then(|| format!("{name} {}", how(was, is))));
    };
    let [before, after] = [old, new].map(|simulated| simulated.route().map_or(&[][..], Route::targets));
    let [was, is] =
        [before, after].map(|all| Vec::from_iter(all.iter().flat_map(|it| it.canary.iter().flatten())));
    let is_across = old.is_gateway() != new.is_gateway();
    if is_across {
        let [was, is] = [old, new].map(across::steering);
        compare("the choice of a backend by a header or cookie", !was.is_empty(), !is.is_empty(), was == is);
    } else {
        compare("the canary's header or cookie", !was.is_empty(), !is.is_empty(), was == is);
    }
    let [was, is] = [before, after].map(affinity);
    compare("session affinity", was.is_some(), is.is_some(), was == is);
    let [was, is] = [old, new].map(|simulated| {
        let copies = simulated.policies().body.mirrors.iter().map(|it| {
            let share = f64::from(it.share.0) / f64::from(it.share.1);
            (&it.url, it.url.is_none().then_some(&it.target.backend), share)
        });
        Vec::from_iter(copies)
    });
    let is_same = if is_across { across::mirrors(old) == across::mirrors(new) } else { was == is };
    compare("the mirror", !was.is_empty(), !is.is_empty(), is_same);
    let [was, is] = [old, new].map(|simulated| {
        let pages = simulated.policies().upstream.error_pages.as_ref();
        let service = |id: &BackendId| {
            let port = old.table.port_number(id).or(new.table.port_number(id)).ok_or(id.port.clone());
            (id.namespace.clone(), id.service.clone(), port)
        };
        pages.map(|it| (&it.statuses, it.target.as_ref().map(|target| service(&target.backend))))
    });
    compare("the backend for errors", was.is_some(), is.is_some(), was == is);
    let [was, is] = [old, new].map(|simulated| {
        let upstream = &simulated.policies().upstream;
        (!upstream.error_redirects.is_empty())
            .then_some((&upstream.error_redirects, upstream.intercepts_errors))
    });
    compare("a snippet's error page", was.is_some(), is.is_some(), was == is);
    let [was, is] = [old, new].map(|simulated| &simulated.policies().upstream.fastcgi);
    compare("what FastCGI is told", was.is_some(), is.is_some(), was == is);
    let [was, is] =
        [old, new].map(|simulated| simulated.rules().both().find_map(|it| it.routing.header_names));
    compare("the rule for odd header names", was.is_some(), is.is_some(), was == is);
    // They may depend on a header, which these requests lack.
    let [was, is] = [old, new].map(|simulated| {
        let Rules { route, host, .. } = simulated.rules();
        let steps = host.into_iter().chain([route]).flat_map(|policies| &policies.routing.script);
        let is_hidden = |step: &&Step| !is_across || !across::is_seen_by_requests(step);
        let is_conditional =
            |step: &&Step| matches!(step, Step::If(_, then) if !then.is_empty()) && !step.may_deny();
        Vec::from_iter(steps.filter(is_conditional).filter(is_hidden))
    });
    compare("a snippet's conditional rule", !was.is_empty(), !is.is_empty(), was == is);
    clauses
}

fn affinity(targets: &[WeightedBackend]) -> Option<&Balance> {
    let balance = targets.first().map(|target| &target.balance);
    balance.filter(|balance| matches!(balance, Balance::Cookie(_) | Balance::Hash { .. }))
}

/// When no declared path matches on either side.
fn fallback(old: &SimulatedRequest, new: &SimulatedRequest) -> Option<String> {
    let name = |simulated: &SimulatedRequest| match simulated.route() {
        Some(route) if matches!(route.origin.rule, Rule::DefaultBackend | Rule::Implied) => Some(rule(route)),
        None if simulated.reason() == Some(Reason::NoRoute) => Some("a 404".to_owned()),
        _ => None,
    };
    let (before, after) = (name(old)?, name(new)?);
    (before != after).then(|| format!("what no path matches fell to {before}, and now falls to {after}"))
}

fn answer(simulated: &SimulatedRequest) -> String {
    let Some(response) = &simulated.trace.response else {
        return format!("from {}", simulated.backend_names());
    };
    let (status, route) = (response.status.as_str(), simulated.route());
    let declared = || simulated.host()?.routes.first().map(|route| &**route);
    let error = route.or_else(declared).and_then(|route| {
        simulated.table.error(&route.origin.object, &[Code::RouteClosed, Code::InvalidRule])
    });
    let location = simulated.policies().routing.script.iter().find_map(|step| match step {
        Step::Redirect { location, .. } => Some(location),
        Step::Rewrite(rewrite) if matches!(rewrite.then, AfterRewrite::Redirect(_)) => Some(&rewrite.path),
        _ => None,
    });
    match (response.reason, error, location) {
        (Reason::Redirect, ..) if let Some(redirect) = &simulated.policies().routing.redirect => {
            format!("a {}", words::redirect(redirect))
        }
        (Reason::RouteClosed | Reason::InvalidFilter, Some(error), _) => format!("a {status} ({error})"),
        (Reason::Redirect, _, Some(location)) => format!("a {status} to `{location}`"),
        (reason, ..) => format!("a {status} ({reason})"),
    }
}

fn rewriting(simulated: &SimulatedRequest) -> String {
    if let Some(rewrite) = simulated.route().and_then(path_rewrite) {
        let is_missing = |it: &Variable| matches!(it, Variable::Capture(group) if usize::from(*group) > rewrite.pattern.groups());
        let note = match rewrite.path.variables().find(|variable| is_missing(variable)) {
            Some(capture) => format!(", in which `{capture}` is empty for want of a group"),
            None => String::new(),
        };
        return format!("a rewrite to `{}`{note}", rewrite.path);
    }
    match &simulated.policies().routing.rewrite {
        Some(Rewrite::ReplacePrefix(prefix)) => format!("its prefix replaced by `{prefix}`"),
        Some(Rewrite::ReplacePath(path))
            if path.split('$').skip(1).any(|it| it.starts_with(|next: char| next.is_ascii_digit())) =>
        {
            format!("its path replaced by the text `{path}`, since ReplaceFullPath has no captures")
        }
        Some(Rewrite::ReplacePath(path)) => format!("its path replaced by `{path}`"),
        None if simulated.target() != simulated.trace.request.target.as_bytes() => {
            "a rewrite by a snippet".to_owned()
        }
        None => "no rewrite".to_owned(),
    }
}

fn path_rewrite(route: &Route) -> Option<&PathRewrite> {
    route.policies.routing.script.iter().rev().find_map(|step| match step {
        Step::Rewrite(rewrite) => Some(&**rewrite),
        _ => None,
    })
}
