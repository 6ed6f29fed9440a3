//! One route, translated.
//!
//! A rule with a filter that cannot be honoured stays in the table and answers with an error, as does a rule
//! without backends. Neither ever lets its requests fall through to a broader rule.

use std::sync::Arc;

use http::StatusCode;
use postern_core::spec::{
    Action, Certificate, HostPattern, Mirror, Origin, PathMatch, Policies, Reason, Route, Rule, Security,
    TargetFilters, WeightedBackend,
};

use super::error::{ConditionError, item};
use super::matches::{self, Matcher, Rank};
use super::parents::{Parent, Parents};
use super::status::{Status, Verdict};
use super::{ListenerId, Surroundings, annotations, attach, filters, tuning};
use crate::context::{Context, Pool};
use crate::diagnostic::quoted;
use crate::ingress::quota::{Limit, pattern_cost};
use crate::objects::Kind;
use crate::objects::gateway::{BackendRef, Body, Filter, Match, Reference, Resource, RouteRule, RouteSpec};
use crate::store::lookups::{Read, Reader};
use crate::{Code, Diagnostic, Field, Options, Provenance};

pub(super) struct Translated {
    pub status: Arc<Status>,
    pub attachments: Box<[Attachment]>,
    pub names_hosts: bool,
    /// What its regular expressions count for, and whether that is more than its namespace has left.
    pub patterns: usize,
    pub is_over_budget: bool,
    /// The positions of the BackendTLSPolicies on its Services.
    pub policies: Box<[usize]>,
    pub reads: Box<[Read]>,
    pub diagnostics: Box<[Arc<Diagnostic>]>,
}

pub(super) struct Attachment {
    pub listener: ListenerId,
    pub hosts: Box<[HostPattern]>,
    pub routes: Ranked,
    /// If not, its routes are only there to stay closed.
    pub is_accepted: bool,
}

type Ranked = Arc<[(Rank, Arc<Route>)]>;

pub(super) struct Translator<'a> {
    pub resource: &'a Resource,
    pub surroundings: &'a Surroundings,
    pub options: &'a Options,
    pub reader: Reader<'a>,
    /// That of the Gateway for which the rules are being translated.
    pub client_certificate: Option<Arc<Certificate>>,
    pub policies: Vec<usize>,
    /// Whether a backend to which it relays connections has a BackendTLSPolicy.
    pub has_backend_policy: bool,
    pool: &'a mut Pool,
    diagnostics: Vec<Arc<Diagnostic>>,
    /// The first error of each sort.
    unresolved: Option<ConditionError>,
    invalid: Option<ConditionError>,
    has_valid_rule: bool,
    /// Why no pattern may be built.
    over_budget: Option<ConditionError>,
}

/// What the regular expressions of a route that may be managed count for.
pub(super) fn pattern_count(resource: &Resource, parents: &Parents) -> usize {
    let Body::Route(spec) = &resource.body else { return 0 };
    let matches = spec.rules.iter().flatten().flat_map(|rule| &rule.matches);
    let is_managed = parents.all.is_empty() || named_parents(resource, spec, parents).next().is_some();
    matches.filter(|_| is_managed).flat_map(matches::patterns).map(pattern_cost).sum()
}

/// Each with the position of its reference, and its own.
fn named_parents<'a>(
    resource: &'a Resource,
    spec: &'a RouteSpec,
    parents: &'a Parents,
) -> impl Iterator<Item = (usize, &'a Reference, (usize, &'a Parent))> {
    spec.parent_refs.iter().enumerate().filter_map(|(position, reference)| {
        let found =
            parents.find(reference.kind_or(Kind::Gateway)?, reference.key(&resource.metadata.namespace))?;
        Some((position, reference, found))
    })
}

/// The same routes, each answering 503.
fn closed(routes: &Ranked, pool: &mut Pool) -> Ranked {
    let policies = pool.share(Policies::closed(Reason::RouteClosed));
    let close = |route: &Route| Route {
        policies: policies.clone(),
        action: Action::Respond(Reason::RouteClosed),
        ..route.clone()
    };
    routes.iter().map(|(rank, route)| (*rank, Arc::new(close(route)))).collect()
}

fn in_the_clear() -> ConditionError {
    let cause = "the listener ends TLS, and a BackendTLSPolicy cannot start it again for a TLSRoute, so its connections are closed";
    ConditionError::new(
        "UnsupportedValue",
        Code::RouteClosed,
        cause,
        "use `tls.mode: Passthrough`, or an HTTPRoute",
    )
}

impl Translated {
    /// `None` if it names no managed parent.
    pub fn new(
        resource: &Arc<Resource>,
        (patterns, is_over_budget): (usize, bool),
        surroundings: &Surroundings,
        context: &mut Context,
    ) -> Option<Self> {
        let Body::Route(spec) = &resource.body else { return None };
        let parents = &surroundings.parents;
        let named = Vec::from_iter(named_parents(resource, spec, parents));
        let is_alone = context.options.gateways.is_offline
            && context.store.provenance() == Provenance::Files
            && !context.store.has_any(Kind::Gateway);
        if named.is_empty() && !is_alone {
            return None;
        }
        let mut translator = Translator::new(resource, surroundings, context);
        if is_over_budget {
            let error = ConditionError::from_diagnostic(
                "UnsupportedValue",
                Limit::Patterns.diagnostic(translator.options),
            );
            translator.over_budget = Some(translator.report(error, &Field::Other("spec.rules".into())));
        }
        let access_rule = annotations::access_rule(resource);
        let annotated = access_rule.iter().cloned().chain(annotations::ignored(resource));
        translator.diagnostics.extend(annotated.map(|error| error.diagnostic));
        // Without TLS or HTTP, nothing gives a name.
        let has_names = !matches!(resource.kind, Kind::TcpRoute | Kind::UdpRoute);
        let hostnames = has_names.then(|| translator.hostnames(spec)).flatten();
        if is_alone {
            // For its diagnostics.
            translator.rules(spec);
        }
        let (mut attachments, mut verdicts) = (Vec::<Attachment>::new(), Vec::new());
        let mut translations: Vec<(Option<Arc<Certificate>>, Ranked)> = Vec::new();
        for (position, reference, (parent_position, parent)) in named {
            let certificate = &parents.gateway_of(parent).client_certificate;
            let known =
                translations.iter().find(|(other, _)| other == certificate).map(|(_, routes)| routes.clone());
            let routes = known.unwrap_or_else(|| {
                translator.client_certificate = certificate.clone();
                let routes = translator.rules(spec);
                translations.push((certificate.clone(), routes.clone()));
                routes
            });
            let is_closed = access_rule.is_some() || parent.is_closed || parents.gateway_of(parent).is_closed;
            let routes = if is_closed { closed(&routes, translator.pool) } else { routes };
            let found =
                attach::listeners(resource, hostnames.as_deref(), reference, parent, &mut translator.reader);
            let found = found.map_err(|error| translator.report(error, &item("parentRefs", position)));
            verdicts.push(Verdict {
                reference: position,
                parent: parent_position,
                refusal: found.as_ref().err().cloned(),
            });
            for (own, hosts) in found.into_iter().flatten() {
                let listener = (parent_position, own);
                if attachments.iter().all(|known| known.listener != listener) {
                    let ends_tls =
                        matches!(parent.listeners[own].security, Some(Security::Terminated { .. }));
                    let is_exposed = ends_tls && translator.has_backend_policy;
                    if is_exposed {
                        translator.invalidate(in_the_clear(), &item("parentRefs", position));
                    }
                    attachments.push(Attachment {
                        listener,
                        hosts: hosts.into(),
                        routes: if is_exposed { closed(&routes, translator.pool) } else { routes.clone() },
                        is_accepted: access_rule.is_none()
                            && (translator.has_valid_rule || translator.invalid.is_none()),
                    });
                }
            }
        }

        let Translator {
            reader,
            diagnostics,
            mut policies,
            unresolved,
            mut invalid,
            has_valid_rule,
            over_budget,
            ..
        } = translator;
        let refusal = access_rule.or(invalid.take_if(|_| !has_valid_rule));
        let status = Status::of_route(resource, verdicts, unresolved, invalid);
        policies.sort_unstable();
        policies.dedup();
        let translated = Self {
            patterns,
            is_over_budget,
            status: Arc::new(
                refusal.map_or_else(|| status.clone(), |error| status.refused(|_| true, &error)),
            ),
            attachments: attachments.into(),
            names_hosts: hostnames.is_some(),
            policies: policies.into(),
            reads: reader.reads.into(),
            diagnostics: diagnostics.into(),
        };
        let Some(error) = over_budget else { return Some(translated) };
        let refused = translated.without(|_| true, &error);
        Some(Self { reads: translated.reads, diagnostics: translated.diagnostics, ..refused })
    }

    /// The same, refused by some listeners. Its closed rules stay there, so that their paths do not open.
    pub fn without(&self, is_lost: impl Fn(ListenerId) -> bool, error: &ConditionError) -> Self {
        let reduce = |Attachment { listener, hosts, routes, is_accepted }: &Attachment| {
            let kept = routes
                .iter()
                .filter(|(_, route)| !is_lost(*listener) || route.policies.routing.closed.is_some());
            let (routes, is_accepted): (Ranked, _) =
                (kept.cloned().collect(), *is_accepted && !is_lost(*listener));
            (is_accepted || !routes.is_empty()).then(|| Attachment {
                listener: *listener,
                hosts: hosts.clone(),
                routes,
                is_accepted,
            })
        };
        let has_none_left =
            |parent| self.attachments.iter().all(|it| it.listener.0 != parent || is_lost(it.listener));
        Self {
            status: Arc::new(self.status.refused(has_none_left, error)),
            attachments: self.attachments.iter().filter_map(reduce).collect(),
            names_hosts: self.names_hosts,
            patterns: self.patterns,
            is_over_budget: self.is_over_budget,
            policies: self.policies.clone(),
            reads: Box::default(),
            diagnostics: Box::default(),
        }
    }

    pub fn resource(&self) -> &Resource {
        &self.status.resource
    }

    pub fn hosts(&self) -> impl Iterator<Item = (ListenerId, &HostPattern, &Attachment)> {
        self.attachments.iter().flat_map(|it| it.hosts.iter().map(move |host| (it.listener, host, it)))
    }
}

impl<'a> Translator<'a> {
    fn new(resource: &'a Resource, surroundings: &'a Surroundings, context: &'a mut Context) -> Self {
        Self {
            resource,
            surroundings,
            options: context.options,
            reader: Reader::new(context.store),
            client_certificate: None,
            policies: Vec::new(),
            has_backend_policy: false,
            pool: context.pool,
            diagnostics: Vec::new(),
            unresolved: None,
            invalid: None,
            has_valid_rule: false,
            over_budget: None,
        }
    }

    pub fn leave_unresolved(&mut self, error: ConditionError, field: &Field) {
        let error = self.report(error, field);
        self.unresolved.get_or_insert(error);
    }

    fn invalidate(&mut self, error: ConditionError, field: &Field) {
        let error = self.report(error, field);
        // An ExtensionRef is a reference that does not resolve, and not a value that is refused.
        if error.reason == "InvalidKind" { &mut self.unresolved } else { &mut self.invalid }
            .get_or_insert(error);
    }

    fn report(&mut self, error: ConditionError, field: &Field) -> ConditionError {
        let error = error.of(self.resource, field.clone());
        if !self.diagnostics.contains(&error.diagnostic) {
            self.diagnostics.push(error.diagnostic.clone());
        }
        error
    }

    /// `None` if it lists none. When all that it lists are invalid, it must not become a route for every host.
    fn hostnames(&mut self, spec: &RouteSpec) -> Option<Vec<HostPattern>> {
        let mut valid = Vec::new();
        for (position, name) in spec.hostnames.iter().enumerate() {
            match attach::host_pattern(name) {
                Some(pattern) => valid.push(pattern),
                None => {
                    let cause = format!("{} is not a host name, so it is skipped", quoted(name));
                    let fix = "write a DNS name, with or without `*.` before it";
                    self.invalidate(
                        ConditionError::new("UnsupportedValue", Code::InvalidHost, cause, fix),
                        &item("hostnames", position),
                    );
                }
            }
        }
        (!spec.hostnames.is_empty()).then_some(valid)
    }

    fn rules(&mut self, spec: &RouteSpec) -> Ranked {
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
        let mut policies = self.policies(rule, written, has_only_prefixes);
        let is_honoured = policies.routing.closed.is_none() || self.invalid.is_none();

        let targets =
            (0..).zip(&written.backend_refs).map(|(position, it)| self.weighted(rule, position, it));
        let action = match Vec::from_iter(targets.filter(|target| target.weight > 0)) {
            _ if policies.routing.redirect.is_some() => Action::Respond(Reason::Redirect),
            none if none.is_empty() => Action::Respond(self.refusal(Reason::InvalidBackend)),
            targets => Action::Forward(targets),
        };
        // Closed, so that no other reading of one of its paths gets past it. A preflight needs no backend.
        if written.backend_refs.is_empty()
            && policies.routing.redirect.is_none()
            && policies.routing.cors.is_none()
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

    fn policies(&mut self, rule: u32, written: &RouteRule, has_only_prefixes: bool) -> Policies {
        let mut policies = Policies::default();
        policies.backend.missing_backend_status =
            (self.resource.kind == Kind::HttpRoute).then_some(StatusCode::INTERNAL_SERVER_ERROR);
        policies.upstream.preserve_header_case = self.options.preserve_header_case;
        for (position, filter) in (0..).zip(&written.filters) {
            let field = Field::RuleItem { rule, list: "filters", position };
            let outcome = match &*filter.r#type {
                filters::MIRROR => {
                    self.mirror(filter, &field).map(|mirror| policies.body.mirrors.extend(mirror))
                }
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
        if written.session_persistence.is_some() {
            let fix = "remove it, or keep the host on an Ingress with cookie affinity";
            self.report(
                ConditionError::new(
                    "UnsupportedValue",
                    Code::IgnoredField,
                    "`sessionPersistence` has no effect",
                    fix,
                ),
                &field,
            );
        }
        policies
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
