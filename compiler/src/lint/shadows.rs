//! Routes that take other routes' requests. The router decides who wins; nothing here matches paths its own way.

use foldhash::{HashMap, HashSet};
use postern_core::routing::{Router, VirtualHost};
use postern_core::spec::{
    AccessRule, Action, Case, HostPattern, PathMatch, Pattern, Policies, Reason, Route, Rule, Spec,
};

use super::blame;
use super::declared::Declared;
use crate::diagnostic::quoted;
use crate::{Code, Diagnostic};

/// Put after a path, it stands for whatever may follow: `.` cannot match it, and `$` cannot match before it.
const ANYTHING: &[u8] = b"\n\x01";

pub(super) fn analyse(spec: &Spec, declared: &[Declared], found: &mut Vec<Diagnostic>) {
    let router = Router::new(spec.ingress().hosts());
    let virtual_hosts: HashMap<_, _> =
        router.virtual_hosts().map(|virtual_host| (&virtual_host.host.pattern, &**virtual_host)).collect();
    // From the Ingresses, because a restricted rule that lost a contest is not in the table.
    let mut protected = HashMap::<_, Vec<&Route>>::default();
    for (rule, route) in declared.iter().flat_map(Declared::routes) {
        if route.policies.restricts_access() {
            protected.entry(&rule.host).or_default().push(route);
        }
    }
    for (host, virtual_host) in &virtual_hosts {
        unreachable(virtual_host, found);
        let mut taken =
            protected.get(host).map_or_else(Vec::new, |protected| taken_within(virtual_host, protected));
        if let HostPattern::Exact(name) = host
            && let Some((_, parent)) = name.split_once('.')
            && let Some(wildcard) = virtual_hosts.get(&HostPattern::OneLabel(parent.into()))
        {
            taken.extend(taken_from_wildcard(virtual_host, wildcard));
        }
        let mut told = HashSet::default();
        for (taker, victim) in taken.into_iter().filter(|(taker, victim)| bypasses(taker, victim)) {
            if told.insert((&taker.origin.object, taker.origin.rule)) {
                found.push(bypass(taker, victim, host));
            }
        }
    }
}

/// Only what is certain is reported: one earlier route matches everything that the rule does.
fn unreachable(virtual_host: &VirtualHost, found: &mut Vec<Diagnostic>) {
    let mut rules = HashMap::default();
    for (position, route) in virtual_host.routes().iter().enumerate().filter(|(_, route)| is_declared(route))
    {
        let cover = covering(virtual_host, position);
        // A rule may be two routes, and is alive if either is. One that covers the other has no say.
        if cover.is_none_or(|cover| cover.origin != route.origin) {
            let known = rules.entry((&route.origin.object, route.origin.rule)).or_insert((route, cover));
            known.1 = known.1.and(cover);
        }
    }
    for (route, cover) in rules.into_values() {
        let Some(cover) = cover else { continue };
        let cause = format!(
            "{} is never reached on `{}`: {} of {} comes first, and matches all that it does",
            quoted(&route.origin.declared_path),
            virtual_host.host.pattern,
            quoted(&cover.origin.declared_path),
            cover.origin.object,
        );
        let fix = "narrow the other pattern, or remove this rule; the longer text comes first";
        found.push(blame(&route.origin, Diagnostic::new(Code::ShadowedPath, cause, fix)));
    }
}

fn covering(virtual_host: &VirtualHost, position: usize) -> Option<&Route> {
    let earlier = |path: &[u8]| {
        let winner = virtual_host.first_match(path).ok()?.filter(|winner| *winner < position)?;
        Some(&*virtual_host.routes()[winner])
    };
    let all_from = |start: &[u8], case| {
        let probe = [start, ANYTHING].concat();
        earlier(&probe).filter(|route| match &route.path {
            PathMatch::Pattern(pattern) => ends_within(pattern, &probe, start.len(), case),
            _ => false,
        })
    };
    let route = &virtual_host.routes()[position];
    match &route.path {
        PathMatch::Exact(path) => earlier(path),
        PathMatch::Prefix(path) if !path.is_empty() => {
            earlier(path).and(all_from(&[path, &b"/"[..]].concat(), Case::Sensitive))
        }
        PathMatch::Pattern(pattern) => all_from(sample(route), pattern.case()),
        _ => all_from(sample(route), Case::Sensitive),
    }
}

/// Whether the match needs only the first `length` bytes, in any `case` that they may have.
fn ends_within(pattern: &Pattern, probe: &[u8], length: usize, case: Case) -> bool {
    let source = pattern.source();
    let looks_ahead =
        source.replace("(?:", "").contains("(?") || source.contains("\\b") || source.contains("\\B");
    let end = pattern.captures(probe).ok().flatten().and_then(|groups| Some(groups.first()?.end));
    !looks_ahead
        && (case == Case::Sensitive || pattern.case() == Case::Insensitive)
        && end.is_some_and(|end| end <= length)
}

/// Pairs of a route and the restricted one whose requests it gets.
fn taken_within<'a>(virtual_host: &'a VirtualHost, protected: &[&'a Route]) -> Vec<(&'a Route, &'a Route)> {
    let routes = virtual_host.routes();
    let own_paths =
        protected.iter().filter_map(|victim| Some((winner(virtual_host, sample(victim))?, *victim)));
    // A rule does not lose what it never matched.
    let mut taken: Vec<_> = own_paths.filter(|(_, victim)| matches(victim, sample(victim))).collect();
    // Only a route whose required start begins a path can match it, so this need not try every pair.
    let mut by_start = HashMap::<_, Vec<usize>>::default();
    for (position, route) in routes.iter().enumerate() {
        by_start.entry(route.path.required_start().to_ascii_lowercase()).or_default().push(position);
    }
    for (position, taker) in routes.iter().enumerate() {
        let start = sample(taker).to_ascii_lowercase();
        let is_next = |other: &&usize| {
            **other > position
                && is_foreign(taker, &routes[**other])
                && matches(&routes[**other], sample(taker))
        };
        let candidates = (0..=start.len()).filter_map(|length| by_start.get(&start[..length]));
        let next = candidates.filter_map(|positions| positions.iter().find(is_next)).min();
        taken.extend(next.map(|next| (&**taker, &*routes[*next])));
    }
    taken
}

/// An exact host takes all of a wildcard's requests for that name.
fn taken_from_wildcard<'a>(
    virtual_host: &'a VirtualHost,
    wildcard: &'a VirtualHost,
) -> Vec<(&'a Route, &'a Route)> {
    let from =
        virtual_host.routes().iter().filter_map(|taker| Some((&**taker, winner(wildcard, sample(taker))?)));
    let to = wildcard
        .routes()
        .iter()
        .filter_map(|victim| Some((winner(virtual_host, sample(victim))?, &**victim)));
    from.chain(to).collect()
}

fn bypasses(taker: &Route, victim: &Route) -> bool {
    // An issuer's solver does this on purpose.
    let is_challenge = taker.origin.declared_path.starts_with("/.well-known/acme-challenge/")
        && !taker.origin.declared_path.contains('|');
    fn access(policies: &Policies) -> impl PartialEq {
        let comparable = |rule| match rule {
            // Why a route is closed makes no difference to who gets in.
            AccessRule::Closed(_) => Some(AccessRule::Closed(Reason::RouteClosed)),
            AccessRule::ClientCertificate(_)
            | AccessRule::Firewall(_)
            | AccessRule::Addresses(_)
            | AccessRule::BasicAuth(_)
            | AccessRule::Jwt(_)
            | AccessRule::ExternalAuth(_) => Some(rule),
            // Scripts do much else, so one counts only as a restriction. A limit keeps nobody out.
            AccessRule::Script(_)
            | AccessRule::Limits(_)
            | AccessRule::ZoneLimits(_)
            | AccessRule::KeyedLimits(_) => None,
        };
        let rules = Vec::from_iter(policies.access_rules().filter_map(comparable));
        (rules, policies.access.satisfy, policies.restricts_access())
    }
    is_declared(taker)
        && !is_challenge
        && is_foreign(taker, victim)
        && victim.policies.restricts_access()
        && access(&taker.policies) != access(&victim.policies)
}

fn bypass(taker: &Route, victim: &Route, host: &HostPattern) -> Diagnostic {
    let cause = format!(
        "{} takes requests for `{host}` from {} of {}, in another namespace, and its access rules do not apply to them",
        quoted(&taker.origin.declared_path),
        quoted(&victim.origin.declared_path),
        victim.origin.object,
    );
    let fix = "give this Ingress the same access rules, or keep the host to one namespace: stop sharing it, or in the ingress-nginx dialect pass `--host-ownership`";
    blame(&taker.origin, Diagnostic::new(Code::ShadowedProtection, cause, fix))
}

/// Written as a path, and not the redirect that a dialect adds beside one.
fn is_declared(route: &Route) -> bool {
    matches!(route.origin.rule, Rule::Path { .. }) && route.action != Action::Respond(Reason::Redirect)
}

fn is_foreign(route: &Route, other: &Route) -> bool {
    route.origin.object.namespace != other.origin.object.namespace
}

/// What every path that the route matches starts with.
fn sample(route: &Route) -> &[u8] {
    Some(route.path.required_start()).filter(|start| !start.is_empty()).unwrap_or(b"/")
}

fn matches(route: &Route, path: &[u8]) -> bool {
    route.path.matches(path) == Ok(true)
}

fn winner<'a>(virtual_host: &'a VirtualHost, path: &[u8]) -> Option<&'a Route> {
    Some(&virtual_host.routes()[virtual_host.first_match(path).ok()??])
}
