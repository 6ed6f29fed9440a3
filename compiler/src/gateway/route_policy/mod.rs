//! RoutePolicy: which routes each one holds for, and how it joins their other policies.
//!
//! One that cannot be honoured closes the rules that name it, and all routes of the listeners that it targets.

mod access;
mod limits;
mod rules;
mod translate;
mod tuning;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use http::StatusCode;
use postern_core::spec::{
    Action, Balance, HeaderEdit, HeaderRules, Policies, Reason, RemoteHost, Route, Step, WeightedBackend,
};

pub(crate) use self::rules::template;
pub(crate) use self::translate::{Effects, try_out};
use self::translate::{Policy, PolicyTranslator};
use super::ListenerId;
use super::error::{ConditionError, item};
use super::grants::Grants;
use super::parents::Parents;
use super::routes::Translated;
use super::status::{self, Status};
use crate::context::{Context, Report};
use crate::diagnostic::quoted;
use crate::ingress::quota::{Quotas, Usage, pattern_cost};
use crate::objects::Kind;
use crate::objects::gateway::{Body, GROUP, Reference, Resource};
use crate::objects::route_policy::TargetRef;
use crate::{Code, NamespacedName};

/// With an outer access rule, a route's own page for these would reach its backend from behind that rule.
const DENIALS: [StatusCode; 3] =
    [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN, StatusCode::TOO_MANY_REQUESTS];

#[derive(Default, PartialEq)]
pub(super) struct RoutePolicies {
    /// The most senior first, each with the reason why it has no hold on a target.
    all: Vec<(Arc<Policy>, Option<ConditionError>)>,
    positions: HashMap<NamespacedName, usize>,
    targeting: BTreeMap<ListenerId, Vec<usize>>,
    /// The position of each policy that targets a Gateway of ours or a part of it, and that Gateway's.
    gateways: BTreeSet<(usize, usize)>,
}

impl RoutePolicies {
    /// A policy of `known` whose objects are as they were is kept.
    pub fn new(
        known: Option<&Self>,
        parents: &Parents,
        grants: &Grants,
        context: &Context,
        report: &mut Report,
    ) -> Self {
        let mut resources = Vec::from_iter(context.store.resources(Kind::RoutePolicy));
        resources.sort_by(|a, b| a.seniority(b));
        let (mut next, mut quotas) = (Self::default(), Quotas::default());
        for resource in resources {
            let Body::Policy(spec) = &resource.body else { continue };
            let usage = Usage { routes: 0, patterns: spec.patterns().map(pattern_cost).sum() };
            let is_over_budget = quotas.take(&resource.metadata.namespace, usage, context.options).is_some();
            let kept = known
                .and_then(|known| Some(&known.all[*known.positions.get(&resource.key())?].0))
                .filter(|it| {
                    Arc::ptr_eq(&it.resource, resource)
                        && it.is_over_budget == is_over_budget
                        && it.reads.iter().all(|read| read.is_current(context.store))
                });
            let translate =
                || PolicyTranslator::new(resource, Some(grants), context).translate(spec, is_over_budget);
            let policy = kept.cloned().unwrap_or_else(|| Arc::new(translate()));
            report.lookups.extend(&policy.reads);
            report.diagnostics.extend(
                policy.warnings.iter().chain(policy.effects.as_ref().err()).map(|it| it.diagnostic.clone()),
            );
            let mut detached = None;
            for (position, target) in spec.target_refs.iter().enumerate() {
                if let Err(error) = next.attach(resource, target, parents, context) {
                    let error =
                        error.so("this has no effect there").of(resource, item("targetRefs", position));
                    detached.get_or_insert(error.reported(report));
                }
            }
            next.positions.insert(resource.key(), next.all.len());
            next.all.push((policy, detached));
        }
        next
    }

    /// The position of the one that a rule names, and what it does.
    pub fn named(
        &self,
        route: &Resource,
        reference: &Reference,
    ) -> (Option<usize>, Result<&Effects, ConditionError>) {
        let key = route.key().sibling(&reference.name);
        let (position, name) = (self.positions.get(&key).copied(), quoted(&reference.name));
        let error = |reason, what: &str, fix| {
            ConditionError::new(reason, Code::RouteClosed, format!("the RoutePolicy {name} {what}"), fix)
        };
        let effects = match position.map(|position| &self.all[position].0.effects) {
            Some(Ok(effects)) => Ok(effects),
            Some(Err(cause)) => Err(error("InvalidPolicy", "cannot be honoured", "see its status")
                .lacking(cause.diagnostic.lacks.as_deref().cloned())),
            None => Err(error(
                "PolicyNotFound",
                "does not exist",
                "create it in the route's namespace, or correct the name",
            )),
        };
        (position, effects)
    }

    pub fn targets(&self, listener: ListenerId) -> bool {
        self.targeting.contains_key(&listener)
    }

    /// The route as it is on a listener that policies target.
    pub fn inherited(&self, listener: ListenerId, route: &Route) -> (Policies, Action) {
        let (mut policies, mut action) = (Policies::clone(&route.policies), route.action.clone());
        for position in self.targeting.get(&listener).into_iter().flatten().rev() {
            match &self.all[*position].0.effects {
                Ok(effects) if !Kind::is_relayed(route.origin.object.kind) => {
                    effects.enclose(&mut policies, &mut action)
                }
                Ok(effects) if !effects.policies.restricts_access() => {}
                _ => {
                    (policies.routing.closed, action) =
                        (Some(Reason::RouteClosed), Action::Respond(Reason::RouteClosed))
                }
            }
        }
        (policies, action)
    }

    /// Whether some auth URL may lead to a route of the same host.
    pub fn asks_own_host(&self) -> bool {
        let usable = self.all.iter().filter_map(|(policy, _)| policy.effects.as_ref().ok());
        usable.into_iter().any(|effects| effects.policies.access.external_auth.is_some())
    }

    /// A policy's status has an entry for each Gateway that it targets, or that has a route which names it.
    pub fn statuses(&self, routes: &[Arc<Translated>], parents: &Parents) -> Vec<Arc<Status>> {
        let mut pairs = self.gateways.clone();
        for (route, position) in
            routes.iter().flat_map(|route| route.route_policies.iter().map(move |it| (route, *it)))
        {
            pairs.extend(route.attachments.iter().map(|it| (position, parents.all[it.listener.0].gateway)));
        }
        let status = |pairs: &[(usize, usize)]| {
            let (policy, detached) = &self.all[pairs[0].0];
            let refusal = policy.effects.as_ref().err().or(detached.as_ref());
            let is_unresolved =
                |error: &&ConditionError| matches!(error.reason, "RefNotPermitted" | "InvalidReference");
            let unresolved = refusal.into_iter().chain(&policy.warnings).find(is_unresolved);
            let gateways = pairs.iter().map(|(_, gateway)| &*parents.all[*gateway].resource);
            status::of_policy(&policy.resource, gateways, refusal, unresolved)
        };
        Vec::from_iter(pairs).chunk_by(|a, b| a.0 == b.0).map(status).collect()
    }

    fn attach(
        &mut self,
        policy: &Resource,
        target: &TargetRef,
        parents: &Parents,
        context: &Context,
    ) -> Result<(), ConditionError> {
        let refuse =
            |reason, cause: &str, fix| Err(ConditionError::new(reason, Code::PolicyRefused, cause, fix));
        let kind = Kind::named(target.group.as_deref().unwrap_or(GROUP), &target.kind);
        let Some(kind) = kind.filter(|kind| matches!(kind, Kind::Gateway | Kind::ListenerSet)) else {
            return refuse(
                "Invalid",
                "its target is not a Gateway or a ListenerSet",
                "name the policy in a rule's ExtensionRef filter",
            );
        };
        let key = policy.key().sibling(&(&target.name).into());
        let Some((position, parent)) = parents.find(kind, key.clone()) else {
            // Another installation may serve it, and files that hold no Gateway say nothing of it.
            if context.store.resource(kind, &key).is_some() || !context.store.has_any(Kind::Gateway) {
                return Ok(());
            }
            return refuse(
                "TargetNotFound",
                "its target does not exist in this namespace",
                "correct the name",
            );
        };
        self.gateways.insert((self.all.len(), parent.gateway));
        let covered =
            Vec::from_iter(parents.listeners().filter(|(id, owner, listener)| match &target.section_name {
                Some(name) => id.0 == position && *listener.name == **name,
                None => id.0 == position || owner.gateway == position,
            }));
        if covered.is_empty() && target.section_name.is_some() {
            return refuse(
                "TargetNotFound",
                "its target has no listener of that name",
                "correct `sectionName`",
            );
        }
        for (id, ..) in covered {
            let positions = self.targeting.entry(id).or_default();
            positions.extend(Some(self.all.len()).filter(|own| positions.last() != Some(own)));
        }
        Ok(())
    }
}

impl Effects {
    /// For the rule that names the policy.
    pub fn apply(&self, policies: &mut Policies) {
        let (own, outer) = (&self.policies, std::mem::take(&mut policies.access.outer));
        policies.access = own.access.clone();
        policies.access.outer = outer;
        policies.routing.script.clone_from(&own.routing.script);
        policies.routing.max_body_bytes = own.routing.max_body_bytes;
        policies.upstream.request_edits.clone_from(&own.upstream.request_edits);
        policies.response.response_edits.clone_from(&own.response.response_edits);
        self.fill(policies);
    }

    pub fn rewrites(&self) -> bool {
        self.policies.routing.script.iter().any(Step::may_end_script)
    }

    /// For a route on a listener that the policy targets. Its rules come before the route's, and its edits after.
    fn enclose(&self, policies: &mut Policies, action: &mut Action) {
        let own = &self.policies;
        if own.access.has_rules() {
            policies.access.outer.insert(0, Arc::new((*own.access).clone()));
        }
        if own.restricts_access() || own.access.has_rules() {
            let pages = policies.upstream.error_pages.iter_mut().map(Arc::make_mut);
            pages.for_each(|pages| pages.statuses.retain(|status| !DENIALS.contains(status)));
        }
        policies.routing.script.splice(..0, own.routing.script.iter().cloned());
        policies.routing.max_body_bytes =
            policies.routing.max_body_bytes.into_iter().chain(own.routing.max_body_bytes).min();
        let (requests, responses) = (&own.upstream.request_edits, &own.response.response_edits);
        policies.upstream.request_edits.extend_from_slice(requests);
        policies.response.response_edits.extend_from_slice(responses);
        yield_to(requests, &mut policies.upstream.request_headers);
        yield_to(responses, &mut policies.response.response_headers);
        self.fill(policies);
        let Action::Forward(targets) = action else { return };
        for target in targets {
            self.balance(target);
            if let Some(filters) = target.filters.as_mut().map(Arc::make_mut) {
                yield_to(requests, &mut filters.request_headers);
                yield_to(responses, &mut filters.response_headers);
            }
        }
    }

    pub fn balance(&self, target: &mut WeightedBackend) {
        if target.balance == Balance::Adaptive {
            target.balance = self.balance.clone();
        }
    }

    /// What the route leaves unsaid.
    fn fill(&self, policies: &mut Policies) {
        let own = &self.policies;
        policies.sources = [&own.sources[..], &policies.sources].concat().into();
        if policies.upstream.error_pages.is_none() {
            policies.upstream.error_pages.clone_from(&own.upstream.error_pages);
            policies.upstream.intercepts_errors = own.upstream.intercepts_errors;
        }
        policies.backend.fallback_backend =
            policies.backend.fallback_backend.take().or(own.backend.fallback_backend.clone());
        policies.response.substitutions =
            policies.response.substitutions.take().or(own.response.substitutions.clone());
        policies.response.compression =
            policies.response.compression.take().or(own.response.compression.clone());
    }

    /// Why it cannot hold for a whole listener.
    fn obstacle_to_targets(&self) -> Option<&'static str> {
        let auth = self.policies.access.external_auth.as_ref();
        if auth.is_some_and(|auth| auth.service.host == RemoteHost::Same) {
            return Some("an auth URL at `$host` would be behind its own auth");
        }
        self.rewrites().then_some("`rewrite` and `stop` would skip the routes' own rules")
    }
}

/// Header modifiers run last, and must not undo these edits.
fn yield_to(edits: &[HeaderEdit], rules: &mut Option<HeaderRules>) {
    let Some(HeaderRules { remove, set, add }) = rules else { return };
    let is_free = |name: &http::HeaderName| edits.iter().all(|edit| edit.name != name);
    remove.retain(is_free);
    [set, add].into_iter().for_each(|pairs| pairs.retain(|(name, _)| is_free(name)));
}
