//! A route's rules as routes of the table.
//!
//! A rule with a filter that cannot be honoured stays in the table and answers with an error, as does a rule
//! without backends. Neither ever lets its requests fall through to a broader rule.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use http::StatusCode;
use postern_core::spec::{
    Action, Balance, Mirror, Origin, PathMatch, Policies, Reason, Route, Rule, Step, TargetFilters,
    WeightedBackend,
};

use super::error::ConditionError;
use super::matches::{self, Matcher, Rank};
use super::route_policy::Effects;
use super::routes::{Ranked, Translator};
use super::{auth_filter, filters, tuning};
use crate::diagnostic::quoted;
use crate::objects::Kind;
use crate::objects::gateway::{BackendRef, Filter, Match, RouteRule, RouteSpec};
use crate::{Code, Field};

impl<'a> Translator<'a> {
    pub fn rules(&mut self, spec: &RouteSpec) -> Ranked {
        let usual = [RouteRule::default()];
        let usual = if self.resource.kind == Kind::HttpRoute { &usual[..] } else { &[] };
        (0..)
            .zip(spec.rules.as_deref().unwrap_or(usual))
            .flat_map(|(rule, written)| self.rule(rule, written))
            .collect()
    }

    fn rule(&mut self, rule: u32, written: &RouteRule) -> Vec<(Rank, Arc<Route>)> {
        let kind = self.resource.kind;
        let (listed, builds_patterns) = ((0..).map(Some).zip(&written.matches), self.over_budget.is_none());
        let mut matchers = Vec::from_iter(
            listed.map(|(position, it)| (position, matches::translate(kind, it, builds_patterns))),
        );
        if matchers.is_empty() {
            matchers.push((None, matches::translate(kind, &Match::default(), true)));
        }
        let has_only_prefixes = matchers.iter().all(|(_, (it, _))| matches!(it.path, PathMatch::Prefix(_)));
        let (mut policies, named) = self.policies(rule, written, has_only_prefixes);
        let is_honoured = policies.routing.closed.is_none() || self.invalid.is_none();

        let balance = self.session(rule, written);
        let targets = (0..).zip(&written.backend_refs).map(|(position, it)| {
            let mut target =
                WeightedBackend { balance: balance.clone(), ..self.weighted(rule, position, it) };
            named.inspect(|effects| effects.balance(&mut target));
            target
        });
        let action = match Vec::from_iter(targets.filter(|target| target.weight > 0)) {
            _ if policies.routing.redirect.is_some() => Action::Respond(Reason::Redirect),
            none if none.is_empty() => Action::Respond(self.refusal(Reason::InvalidBackend)),
            targets => Action::Forward(targets),
        };
        // Closed, so that no other reading of one of its paths gets past it. A preflight needs no backend, and
        // nor does a policy that answers.
        if written.backend_refs.is_empty()
            && policies.routing.redirect.is_none()
            && policies.routing.cors.is_none()
            && !policies
                .routing
                .script
                .iter()
                .any(|step| matches!(step, Step::Respond(..) | Step::Redirect { .. }))
        {
            policies.routing.closed.get_or_insert(self.refusal(Reason::InvalidBackend));
        }

        let policies = self.pool.share(policies);
        let mut routes = Vec::with_capacity(matchers.len());
        for (position, (Matcher { rank, declared, path, predicates }, error)) in matchers {
            let rule = Rule::Match { rule, position };
            let field = Field::Route(rule);
            match error {
                None => self.has_valid_rule |= is_honoured,
                // The whole route is refused, and only its closed rules stay.
                Some(_) if !builds_patterns => {}
                Some(error) if policies.routing.closed.is_some() => {
                    self.invalidate(error.so("all that it might have matched is closed"), &field);
                }
                Some(error) => {
                    self.invalidate(error.so("the match is dropped"), &field);
                    continue;
                }
            }
            let origin = Origin {
                object: self.resource.reference(),
                rule,
                declared_path: declared,
                place: self.resource.place(&field),
            };
            let (policies, action) = (policies.clone(), action.clone());
            routes.push((rank, Arc::new(Route { origin, path, predicates, policies, action })));
        }
        routes
    }

    /// They come with the RoutePolicy that the rule names.
    fn policies(
        &mut self,
        rule: u32,
        written: &RouteRule,
        has_only_prefixes: bool,
    ) -> (Policies, Option<&'a Effects>) {
        let (mut policies, mut named) = (Policies::default(), None);
        policies.backend.missing_backend_status =
            (self.resource.kind == Kind::HttpRoute).then_some(StatusCode::INTERNAL_SERVER_ERROR);
        policies.upstream.preserve_header_case = self.options.preserve_header_case;
        for (position, filter) in (0..).zip(&written.filters) {
            let field = Field::RuleItem { rule, list: "filters", position };
            let outcome = match &*filter.r#type {
                filters::MIRROR => {
                    self.mirror(filter, &field).map(|mirror| policies.body.mirrors.extend(mirror))
                }
                filters::AUTH => self.external_auth(filter, &field, &mut policies),
                filters::EXTENSION => match self.route_policy(filter) {
                    Ok(effects) if named.replace(effects).is_none() => Ok(()),
                    Ok(_) => Err(incompatible("a rule names two RoutePolicies", "join them into one")),
                    // It is a reference that does not resolve, and not a value that is refused.
                    Err(error) => {
                        policies.routing.closed = Some(self.refusal(Reason::InvalidFilter));
                        self.leave_unresolved(error.so("the rule answers with an error"), &field);
                        Ok(())
                    }
                },
                _ => filters::apply(
                    filter,
                    &written.filters[..position as usize],
                    has_only_prefixes,
                    &mut policies,
                ),
            };
            if let Err(error) = outcome {
                policies.routing.closed = Some(self.refusal(Reason::InvalidFilter));
                self.invalidate(error.so("the rule answers with an error"), &field);
            }
        }
        let field = Field::Route(Rule::Match { rule, position: None });
        let timeouts = written.timeouts.as_ref().map(|timeouts| tuning::timeouts(timeouts, &mut policies));
        let retry = written.retry.as_ref().map(|retry| tuning::retry(retry, &mut policies));
        for error in [timeouts, retry].into_iter().filter_map(|outcome| outcome?.err()) {
            self.invalidate(error.so("the default holds"), &field);
        }
        let redirects_path = policies.routing.redirect.as_ref().is_some_and(|it| it.path.is_some());
        if named.is_some_and(Effects::rewrites) && (policies.routing.rewrite.is_some() || redirects_path) {
            let error =
                incompatible("both its RoutePolicy and a filter change the path", "keep one of the two");
            policies.routing.closed = Some(self.refusal(Reason::InvalidFilter));
            self.invalidate(error.so("the rule answers with an error"), &field);
        }
        named.inspect(|effects| effects.apply(&mut policies));
        (policies, named)
    }

    fn route_policy(&mut self, filter: &Filter) -> Result<&'a Effects, ConditionError> {
        let reference = filters::settings(&filter.extension_ref, "extensionRef")?;
        let [group, kind] = [&reference.group, &reference.kind].map(|it| it.as_deref().unwrap_or_default());
        if Kind::named(group, kind) != Some(Kind::RoutePolicy) {
            let cause = format!("the extension {} is not supported", quoted(&format!("{group}/{kind}")));
            let fix = "use a RoutePolicy of the group `postern.dev`";
            return Err(ConditionError::new("InvalidKind", Code::InvalidRule, cause, fix));
        }
        let (position, effects) = self.surroundings.route_policies.named(self.resource, reference);
        self.route_policies.extend(position);
        effects
    }

    fn external_auth(
        &mut self,
        filter: &Filter,
        field: &Field,
        policies: &mut Policies,
    ) -> Result<(), ConditionError> {
        let written = filters::settings(&filter.external_auth, "externalAuth")?;
        match self.target(&written.backend_ref, field) {
            Ok(target) => policies.access.outer.push(Arc::new(auth_filter::layer(written, target)?)),
            Err(_) => policies.routing.closed = Some(self.refusal(Reason::InvalidFilter)),
        }
        Ok(())
    }

    fn session(&mut self, rule: u32, written: &RouteRule) -> Balance {
        let Some(asked) = &written.session_persistence else { return Balance::default() };
        // Each rule has sessions of its own, and every replica must come to the same name.
        let digest = digest(&SHA256, format!("{} {rule}", self.resource.reference()).as_bytes());
        let name =
            digest.as_ref()[..4].iter().fold("postern-".to_owned(), |name, byte| format!("{name}{byte:02x}"));
        tuning::session(asked, &name).unwrap_or_else(|error| {
            self.invalidate(
                error.so("the default holds"),
                &Field::Route(Rule::Match { rule, position: None }),
            );
            Balance::default()
        })
    }

    /// The specification has a mirror whose backend cannot be used left out.
    fn mirror(&mut self, filter: &Filter, field: &Field) -> Result<Option<Arc<Mirror>>, ConditionError> {
        let written = filters::settings(&filter.request_mirror, "requestMirror")?;
        let share = filters::share(written)?;
        let target = self.target(&written.backend_ref, field).ok();
        Ok(target.map(|target| Arc::new(Mirror { target, url: None, with_body: true, share })))
    }

    fn weighted(&mut self, rule: u32, position: u32, written: &BackendRef) -> WeightedBackend {
        let field = Field::RuleItem { rule, list: "backendRefs", position };
        let mut own = TargetFilters::default();
        let target = self.target(&written.reference(), &field).unwrap_or_else(|unusable| {
            own.refusal = Some(self.refusal(Reason::InvalidBackend));
            *unusable
        });
        for (position, filter) in written.filters.iter().enumerate() {
            if let Err(error) = filters::apply_to_target(filter, &written.filters[..position], &mut own) {
                own.refusal = Some(self.refusal(Reason::InvalidFilter));
                self.invalidate(error.so("the backend's share answers with an error"), &field);
            }
        }
        let weight = written.weight.unwrap_or(1).max(0).unsigned_abs();
        WeightedBackend {
            weight,
            filters: (own != TargetFilters::default()).then(|| Arc::new(own)),
            ..target
        }
    }

    /// A gRPC client must see UNAVAILABLE, which is how it reads a 503.
    fn refusal(&self, for_http: Reason) -> Reason {
        match (self.resource.kind, for_http) {
            (Kind::GrpcRoute, Reason::InvalidFilter) => Reason::RouteClosed,
            (Kind::GrpcRoute, _) => Reason::UnsupportedBackend,
            _ => for_http,
        }
    }
}

fn incompatible(cause: &str, fix: &str) -> ConditionError {
    ConditionError::new("IncompatibleFilters", Code::InvalidRule, cause, fix)
}
