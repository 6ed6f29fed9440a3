//! Everything on a host that picks requests by their path, in the order in which it runs: the steps that
//! run before a route is chosen, and then each route, after those of its own steps that have a narrower pattern.

use std::sync::Arc;

use postern_core::spec::{
    AfterRewrite, Builtin, Condition, ObjectRef, PathMatch, Piece, Route, Rule, Step, Test, Variable,
};

use super::access_rules::{self, AccessRuleKind};
use super::host_rules::needs_policy;
use super::language::Language;
use super::paths::faithful;
use super::policy::Printer;
use super::simulator::HostSimulator;
use crate::diagnostic::quoted;
use crate::objects::PathType;

#[derive(Clone)]
pub struct MatchCandidate<'a> {
    pub path: PathMatch,
    /// Absent for a step that runs before a route is chosen.
    pub route: Option<&'a Arc<Route>>,
    pub owner: ObjectRef,
    /// Such as `` `/api` ``.
    pub label: String,
    /// It was declared Exact, whatever the dialect made of that.
    pub is_exact: bool,
    /// The steps that its requests pass through.
    pub steps: Vec<&'a Step>,
    pub access_rule: Option<AccessRuleKind>,
    /// A RoutePolicy is to say its steps and its access rules.
    pub uses_policy: bool,
    /// Why what it does cannot be said, though it protects nothing.
    pub obstacle: Option<&'static str>,
}

/// The error is an access rule that covers the whole host.
pub fn of<'a>(simulator: &HostSimulator<'a>) -> Result<Vec<MatchCandidate<'a>>, AccessRuleKind> {
    let mut claims = Vec::new();
    if let Some(policies) = &simulator.host.policies {
        access_rules::of_host(policies, simulator.is_secure && !simulator.verifies_clients())
            .map_or(Ok(()), Err)?;
        for step in simulator.live_steps(&policies.routing.script) {
            match path_of(step) {
                _ if simulator.script.is_needed && needs_policy(step) => {}
                Some(path) => claims.push(of_host_step(simulator, step, path)),
                None => access_rules::of_step(step).map_or(Ok(()), Err)?,
            }
        }
    }
    for route in &simulator.host.routes {
        // ingress-nginx's health check and status page are the controller's own.
        if route.origin.object.namespace.is_empty() && !route.path.matches(b"/").unwrap_or_default() {
            continue;
        }
        claims.extend(of_route(simulator, route));
    }
    // Where a request is routed again depends on its path, and it may be to a restricted route.
    if claims.iter().any(|claim| claim.access_rule.is_some()) {
        for claim in claims.iter_mut().filter(|claim| claim.reroutes() && !simulator.lands_openly(claim)) {
            claim.access_rule.get_or_insert(AccessRuleKind::InternalRedirect);
        }
        // Another reading of a path would land on the open rule that stands for a rewrite, and not on the policy's.
        let language = |claim: &MatchCandidate| Language::of(&faithful(&claim.path));
        let rewrites =
            claims.iter().filter(|it| it.route.is_none() && it.access_rule.is_none() && it.reroutes());
        let rewritten = Vec::from_iter(rewrites.map(language));
        for claim in claims.iter_mut().filter(|claim| claim.uses_policy && claim.access_rule.is_some()) {
            claim.uses_policy = rewritten.iter().all(|paths| paths.is_apart_from(&language(claim)));
        }
    }
    Ok(claims)
}

pub fn access_rule_of(simulator: &HostSimulator, route: &Route) -> Option<AccessRuleKind> {
    let is_left = |rule: &AccessRuleKind| match rule {
        AccessRuleKind::ClientCertificate => !simulator.verifies_clients(),
        AccessRuleKind::ExternalAuth => simulator.auth_filter.is_none(),
        _ => true,
    };
    let steps = simulator.live_steps(&route.policies.routing.script);
    let mut conditional = steps.iter().chain(&simulator.script.steps).filter(|step| path_of(step).is_none());
    let of_host =
        simulator.script.steps.iter().any(|step| step.may_deny()).then_some(AccessRuleKind::Snippet);
    let own = access_rules::of_route(&route.policies).filter(is_left).min();
    own.or_else(|| conditional.find_map(|step| access_rules::of_step(step))).or(of_host)
}

/// Whether a RoutePolicy can say the steps of the route, or without one those of the host.
pub fn has_script(simulator: &HostSimulator, route: Option<&Route>) -> bool {
    let Some(route) = route else { return !simulator.script.steps.is_empty() };
    let steps = simulator.live_steps(&route.policies.routing.script);
    let all = [&simulator.script.steps[..], &steps].concat();
    simulator.uses_policies()
        && (steps.is_empty() || !needs_filter(route))
        && Printer::new(simulator.source.spec, &all, Some(route)).rules(&steps).is_some()
}

/// Whether it changes the path or redirects, and not by a step.
pub fn needs_filter(route: &Route) -> bool {
    route.policies.routing.rewrite.is_some() || route.policies.routing.redirect.is_some()
}

impl MatchCandidate<'_> {
    pub fn reroutes(&self) -> bool {
        self.all_steps().any(|step| match step {
            Step::Rewrite(rewrite) if rewrite.then == AfterRewrite::Break => self.route.is_none(),
            Step::Rewrite(rewrite) => matches!(rewrite.then, AfterRewrite::Continue | AfterRewrite::Last),
            _ => false,
        })
    }

    /// Whether it answers its requests itself, which may be how a path is kept from the backend.
    pub fn answers(&self) -> bool {
        self.all_steps().any(|step| matches!(step, Step::Redirect { .. } | Step::Respond(..)))
    }

    /// The variables of its redirects and rewrites.
    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        let templates = self.all_steps().flat_map(|step| match step {
            Step::Redirect { location, .. } => [Some(location), None],
            Step::Rewrite(rewrite) => [Some(&rewrite.path), rewrite.query.as_ref()],
            _ => [None, None],
        });
        templates.flatten().flat_map(|template| template.variables())
    }

    /// Whether a part of the request's path can end up in a redirect or a rewrite.
    pub fn copies_path(&self) -> bool {
        let patterns = self.all_steps().filter_map(path_of).chain([self.path.clone()]);
        let groups =
            patterns.map(|path| if let PathMatch::Pattern(it) = path { it.groups() } else { 0 }).max();
        self.variables().any(|variable| match variable {
            Variable::Capture(group) => Some(usize::from(*group)) <= groups,
            other => matches!(other, Variable::Builtin(Builtin::Uri | Builtin::RequestUri)),
        })
    }

    fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().flat_map(|step| {
            let inner = if let Step::If(_, inner) = step { &inner[..] } else { &[] };
            [*step].into_iter().chain(inner)
        })
    }
}

fn of_host_step<'a>(simulator: &HostSimulator<'a>, step: &'a Step, path: PathMatch) -> MatchCandidate<'a> {
    let label = match &path {
        PathMatch::Pattern(pattern) => quoted(pattern.source()),
        PathMatch::Exact(path) => quoted(&String::from_utf8_lossy(path)),
        _ => "`/`".to_owned(),
    };
    MatchCandidate {
        access_rule: step.may_deny().then_some(AccessRuleKind::Snippet),
        owner: simulator.owner.clone(),
        path,
        route: None,
        label,
        is_exact: false,
        steps: vec![step],
        uses_policy: false,
        obstacle: None,
    }
}

fn of_route<'a>(simulator: &HostSimulator<'a>, route: &'a Arc<Route>) -> Vec<MatchCandidate<'a>> {
    let origin = &route.origin;
    let ingress = simulator.source.ingress(&origin.object);
    let declared = match origin.rule {
        Rule::Path { rule, path } => {
            ingress.and_then(|it| it.spec.rules.get(rule as usize)?.paths.get(path as usize))
        }
        _ => None,
    };
    let steps = simulator.live_steps(&route.policies.routing.script);
    let mut claim = MatchCandidate {
        path: route.path.clone(),
        route: Some(route),
        owner: if ingress.is_some() { origin.object.clone() } else { simulator.owner.clone() },
        label: match origin.rule {
            Rule::DefaultBackend => "the default backend".to_owned(),
            Rule::Implied => "what no path matches".to_owned(),
            _ => quoted(if origin.declared_path.is_empty() { "/" } else { &origin.declared_path }),
        },
        is_exact: declared.is_some_and(|declared| declared.path_type == Some(PathType::Exact)),
        access_rule: access_rule_of(simulator, route),
        steps: Vec::new(),
        uses_policy: false,
        obstacle: None,
    };
    let prefers_policy = claim.access_rule.is_some()
        || simulator.script.is_needed
        || simulator.verifies_clients()
        || steps.iter().any(|step| needs_policy(step));
    if prefers_policy && has_script(simulator, Some(route)) {
        return vec![MatchCandidate { steps, uses_policy: true, ..claim }];
    }
    let mut narrower = Vec::new();
    for step in steps {
        let Some(path) = path_of(step).filter(|path| *path != route.path && !is_root(path)) else {
            claim.steps.push(step);
            continue;
        };
        let [own, picked] = [&route.path, &path].map(|path| Language::of(&faithful(path)));
        if own.is_within(&picked) {
            claim.steps.push(step);
        } else if picked.is_within(&own) {
            narrower.push((step, path));
        } else if !picked.is_apart_from(&own) {
            claim.steps.push(step);
            claim.obstacle = Some("a snippet rewrites or redirects only some of its requests");
        }
    }
    let narrower = narrower.into_iter().map(|(step, path)| MatchCandidate {
        path,
        is_exact: false,
        steps: [&[step], &claim.steps[..]].concat(),
        ..claim.clone()
    });
    let mut claims = Vec::from_iter(narrower);
    claims.push(claim);
    claims
}

/// The paths that a step acts on, if it acts and nothing else decides that.
pub fn path_of(step: &Step) -> Option<PathMatch> {
    match step {
        Step::Rewrite(rewrite) => Some(PathMatch::Pattern(rewrite.pattern.clone())),
        Step::Redirect { .. } | Step::Respond(..) => Some(PathMatch::Prefix(Box::default())),
        Step::If(Condition { subject, test, negated: false }, steps)
            if subject.pieces() == [Piece::Variable(Builtin::Uri.into())]
                && steps.iter().any(|step| matches!(step, Step::Redirect { .. } | Step::Respond(..)))
                && steps.iter().all(|step| !matches!(step, Step::Rewrite(_) | Step::Break)) =>
        {
            match test {
                Test::Matches(pattern) => Some(PathMatch::Pattern(pattern.clone())),
                Test::Equals(text) if text.variables().next().is_none() => {
                    Some(PathMatch::Exact(text.to_string().into_bytes().into()))
                }
                _ => None,
            }
        }
        _ => None,
    }
}

fn is_root(path: &PathMatch) -> bool {
    matches!(path, PathMatch::Prefix(prefix) if prefix.is_empty())
}
