//! Why a Gateway API rule lost: to its own conditions, to the order of precedence, or to the choice of a host.

use compiler::objects::Kind;
use postern_core::request::Request;
use postern_core::routing::ListenerRouter;
use postern_core::spec::{Host, HostPattern, PathMatch, Predicates, Route, Socket};

use super::{Model, Trace};

/// The first of the route's conditions, beside its path, that the request does not meet.
pub fn unmet(route: &Route, request: &Request) -> Option<String> {
    let asked = route.predicates.as_deref()?;
    let (headers, query) = (&request.headers, request.target.query().get(1..).unwrap_or_default());
    let fails = |alone: Predicates| alone.hold(&request.method, headers, query) != Ok(true);
    if fails(Predicates { method: asked.method.clone(), ..Predicates::default() }) {
        return Some(format!("the method is {}", request.method));
    }
    let lacks = |what: &str, name: &str, is_sent: bool| match is_sent {
        true => format!("the {what} `{name}` has another value"),
        false => format!("the request has no {what} `{name}`"),
    };
    let header = asked
        .headers
        .iter()
        .find(|it| fails(Predicates { headers: vec![(*it).clone()], ..Predicates::default() }));
    if let Some((name, _)) = header {
        return Some(lacks("header", name.as_str(), headers.contains_key(name)));
    }
    let (name, _) = asked
        .query
        .iter()
        .find(|it| fails(Predicates { query: vec![(*it).clone()], ..Predicates::default() }))?;
    Some(lacks("parameter", name, form_urlencoded::parse(query).any(|(key, _)| *key == **name)))
}

/// The criterion that put `winner` first. Both match, and are on one host.
pub fn precedence(winner: &Route, loser: &Route) -> String {
    let (won, lost) = (&winner.origin, &loser.origin);
    let asks = |route: &Route| {
        route
            .predicates
            .as_ref()
            .map_or((false, 0, 0), |it| (it.method.is_some(), it.headers.len(), it.query.len()))
    };
    let (more, less) = (asks(winner), asks(loser));
    let is_grpc = won.object.kind == Kind::GrpcRoute.name();
    let path = &won.declared_path;
    match (&winner.path, &loser.path) {
        _ if is_grpc && path.len() != lost.declared_path.len() => {
            format!("`{path}` names more of the service and method")
        }
        (PathMatch::Exact(_), PathMatch::Pattern(_) | PathMatch::Prefix(_)) if !is_grpc => {
            "Exact comes first".to_owned()
        }
        (PathMatch::Pattern(_), PathMatch::Prefix(_)) if !is_grpc => {
            "a regex comes before any PathPrefix".to_owned()
        }
        (PathMatch::Prefix(long), PathMatch::Prefix(short)) if long.len() > short.len() => {
            format!("`{path}` is longer")
        }
        (PathMatch::Pattern(_), PathMatch::Pattern(_)) if path.len() > lost.declared_path.len() => {
            format!("`{path}` is longer")
        }
        _ if more.0 && !less.0 => "a match that names a method comes first".to_owned(),
        _ if more.1 > less.1 => "a match with more headers comes first".to_owned(),
        _ if more.2 > less.2 => "a match with more query parameters comes first".to_owned(),
        _ if won.object == lost.object => format!("{} is written first", won.rule),
        _ => format!("{} is older, or as old and first by name", won.object),
    }
}

/// The Gateways' hosts that might have been expected to get the request, each with why it did not.
pub fn hosts<'a>(model: &'a Model, trace: &'a Trace<'a>) -> impl Iterator<Item = (&'a Host, String)> {
    let name = trace.request.host.name();
    model.route_table.gateway_listeners().flat_map(move |(socket, router)| {
        let covering = router.covering(name).filter_map(move |virtual_host| {
            Some((&*virtual_host.host, passed_over(model, socket, router, trace)?))
        });
        let hosts = router.listener.hosts().iter().filter(move |_| socket.bind == trace.request.peer.bind());
        covering.chain(hosts.filter_map(move |host| Some((&**host, misspelt(&host.pattern, name)?))))
    })
}

/// Why a host that looks as if it covered the name does not.
pub fn misspelt(pattern: &HostPattern, name: &str) -> Option<String> {
    match pattern {
        HostPattern::Suffix(parent) if name == &**parent => {
            Some(format!("`{pattern}` needs one more label than `{name}` has"))
        }
        HostPattern::Exact(exact)
            if exact.strip_prefix("www.") == Some(name) || name.strip_prefix("www.") == Some(exact) =>
        {
            Some(format!("`{exact}` and `{name}` are different hosts"))
        }
        _ => None,
    }
}

fn passed_over(model: &Model, socket: &Socket, router: &ListenerRouter, trace: &Trace<'_>) -> Option<String> {
    let (listener, bind) = (&router.listener, trace.request.peer.bind());
    if socket.bind != bind {
        // Most routes are on several ports, so that is news only when nothing here has a rule.
        let is_unserved = trace.route.is_none_or(|route| route.origin.rule.is_fallback());
        let (name, parent, port) = (&listener.origin.name, &listener.origin.parent, socket.public_port);
        return is_unserved
            .then(|| format!("it is attached to the listener `{name}` of {parent}, on port {port}"));
    }
    let chosen = &model.route_table.listener(bind, trace.request.host.name())?.listener;
    if chosen.hostname != listener.hostname {
        return Some(format!(
            "it is attached to the listener `{}`, but `{}` has the more specific hostname and sees only its own routes",
            listener.origin.name, chosen.origin.name
        ));
    }
    let host = &trace.virtual_host?.host.pattern;
    Some(match trace.router {
        Some(_) => format!("it also matches, but `{host}` is the more specific host"),
        None => format!(
            "an Ingress has `{host}` on the shared socket, and wins unless a Gateway's host is more specific"
        ),
    })
}
