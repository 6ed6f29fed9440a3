//! Rules and hosts that another takes all the requests of. The router decides who wins.

use foldhash::{HashMap, HashSet};
use postern_core::routing::{ListenerRouter, RouteTable, VirtualHost};
use postern_core::spec::{BindId, HostPattern, PathMatch, Predicates, Route, Spec};

use crate::diagnostic::quoted;
use crate::lint::blame;
use crate::{Code, Diagnostic};

/// Put after a prefix, it stands for whatever may follow.
const ANY_REST: &[u8] = b"/\x01 zZ9/.~";

pub(super) fn analyse(spec: &Spec, found: &mut Vec<Diagnostic>) {
    if !spec.has_gateways() {
        return;
    }
    let route_table = RouteTable::new(spec);
    let mut told = HashSet::default();
    for (socket, router) in route_table.gateway_listeners() {
        let mut virtual_hosts = Vec::from_iter(router.router.virtual_hosts());
        virtual_hosts.sort_by_key(|virtual_host| &virtual_host.host.pattern);
        for virtual_host in virtual_hosts {
            // A rule is reported once, on the first of its listeners and hosts.
            let lost = unreachable(virtual_host).into_iter();
            for (route, senior) in lost.filter(|(it, _)| told.insert((&it.origin.object, it.origin.rule))) {
                found.push(blame(&route.origin, shadowed(route, senior, virtual_host, router)));
            }
            if socket.bind.is_shared() {
                against_ingress(&route_table, socket.bind, virtual_host, found);
            }
        }
    }
}

/// Pairs of a route, and an earlier one that is certain to match all that it does.
fn unreachable(virtual_host: &VirtualHost) -> Vec<(&Route, &Route)> {
    let (mut by_start, mut lost) = (HashMap::<_, Vec<&Route>>::default(), Vec::new());
    for (position, route) in virtual_host.routes().iter().enumerate() {
        let earlier = by_start.entry(route.path.required_start()).or_default();
        let twin =
            earlier.iter().copied().find(|other| other.path == route.path && asks_the_same(other, route));
        earlier.push(route);
        // It is usual to redirect a listener's requests to HTTPS past the routes that are attached to all.
        let is_upgrade = |senior: &&Route| {
            senior.policies.routing.redirect.as_ref().is_some_and(|it| it.to_https == Some(true))
        };
        let senior =
            twin.or_else(|| covering_pattern(virtual_host, position)).filter(|senior| !is_upgrade(senior));
        // A rule may say one thing twice without harm, and so may two routes that both close a path.
        let is_own = |senior: &&Route| {
            (senior.origin.object == route.origin.object || route.targets().is_empty())
                && (&senior.policies, &senior.action) == (&route.policies, &route.action)
        };
        lost.extend(senior.filter(|senior| !is_own(senior)).map(|senior| (&**route, senior)));
    }
    lost
}

fn asks_the_same(one: &Route, other: &Route) -> bool {
    let within = |a: &Predicates, b: &Predicates| {
        a.method == b.method
            && a.headers.iter().all(|it| b.headers.contains(it))
            && a.query.iter().all(|it| b.query.contains(it))
    };
    match (&one.predicates, &other.predicates) {
        (Some(a), Some(b)) => within(a, b) && within(b, a),
        (a, b) => a == b,
    }
}

/// A regex comes before every prefix, however long, and one that ends in `.*` may leave it nothing.
fn covering_pattern(virtual_host: &VirtualHost, position: usize) -> Option<&Route> {
    let PathMatch::Prefix(prefix) = &virtual_host.routes()[position].path else { return None };
    let winner =
        virtual_host.first_match(&[prefix, ANY_REST].concat()).ok()?.filter(|winner| *winner < position)?;
    let senior = &*virtual_host.routes()[winner];
    let PathMatch::Pattern(pattern) = &senior.path else { return None };
    let is_open = pattern.source().trim_end_matches([')', '?', '$']).ends_with(".*")
        && !pattern.source().contains("(?!");
    let paths = [prefix.to_vec(), [prefix, &b"/"[..]].concat()];
    (is_open && paths.iter().all(|path| path.is_empty() || pattern.is_match(path) == Ok(true)))
        .then_some(senior)
}

fn shadowed(
    route: &Route,
    senior: &Route,
    virtual_host: &VirtualHost,
    router: &ListenerRouter,
) -> Diagnostic {
    let (how, fix) = match senior.path == route.path {
        true => ("has the same match, and comes first", "remove one of the two, or tell them apart"),
        false => (
            "is a regex, which comes before every PathPrefix, and matches all that it does",
            "narrow the regex, or make this one too",
        ),
    };
    let cause = format!(
        "{} is never reached for `{}` on the listener {}: {} of {} {how}",
        quoted(&route.origin.declared_path),
        virtual_host.host.pattern,
        quoted(&router.listener.origin.name),
        senior.origin.rule,
        senior.origin.object,
    );
    Diagnostic::new(Code::ShadowedPath, cause, fix)
}

/// On a shared socket one of the two has a name, whatever the path.
fn against_ingress(
    route_table: &RouteTable,
    bind: BindId,
    virtual_host: &VirtualHost,
    found: &mut Vec<Diagnostic>,
) {
    let host = &virtual_host.host.pattern;
    let name = match host {
        HostPattern::Exact(name) => name.to_string(),
        HostPattern::Suffix(parent) => format!("any-name.{parent}"),
        _ => return,
    };
    let Ok(Some(competitor)) = route_table.ingress().router.virtual_host(&name) else { return };
    let Some(first) = competitor.routes().first().filter(|_| competitor.host.pattern != HostPattern::Any)
    else {
        return;
    };
    let (pattern, protected) =
        (&competitor.host.pattern, competitor.routes().iter().find(|it| it.policies.restricts_access()));
    let is_lost = matches!(route_table.sni_match(bind, &name), Ok(Some(found)) if !found.listener.listener.is_of_gateway());
    let mut told = HashSet::default();
    for route in virtual_host.routes().iter().filter(|route| told.insert(&route.origin.object)) {
        let diagnostic = match protected.map(|it| &it.origin.object) {
            _ if is_lost => Diagnostic::new(
                Code::ContestedHost,
                format!(
                    "{} has `{pattern}` on the socket that this Gateway shares, and gets all of its requests",
                    first.origin.object
                ),
                "remove the host from every Ingress once this route should serve it",
            ),
            Some(restricted_route) if restricted_route.namespace != route.origin.object.namespace => {
                Diagnostic::new(
                    Code::ShadowedProtection,
                    format!(
                        "it takes `{host}` from `{pattern}` of {restricted_route}, in another namespace, whose access rules do not apply to it"
                    ),
                    "make sure that the host needs none, or keep it on an Ingress that has them",
                )
            }
            _ => continue,
        };
        found.push(blame(&route.origin, diagnostic));
    }
}
