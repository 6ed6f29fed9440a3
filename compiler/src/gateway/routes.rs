//! One route, translated: the listeners that take it, and what its status says.

use std::sync::Arc;

use postern_core::spec::{Action, Certificate, HostPattern, Policies, Reason, Route, Security};

use super::error::{ConditionError, item};
use super::matches::{self, Rank};
use super::parents::{Parent, Parents};
use super::status::{Status, Verdict};
use super::{ListenerId, Surroundings, annotations, attach};
use crate::context::{Context, Pool};
use crate::diagnostic::quoted;
use crate::ingress::quota::{Limit, pattern_cost};
use crate::objects::Kind;
use crate::objects::gateway::{Body, Reference, Resource, RouteSpec};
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
    /// Those of the RoutePolicies that its rules name.
    pub route_policies: Box<[usize]>,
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

pub(super) type Ranked = Arc<[(Rank, Arc<Route>)]>;

pub(super) struct Translator<'a> {
    pub resource: &'a Resource,
    pub surroundings: &'a Surroundings,
    pub options: &'a Options,
    pub reader: Reader<'a>,
    /// That of the Gateway for which the rules are being translated.
    pub client_certificate: Option<Arc<Certificate>>,
    pub policies: Vec<usize>,
    pub route_policies: Vec<usize>,
    /// Whether a backend to which it relays connections has a BackendTLSPolicy.
    pub has_backend_policy: bool,
    pub pool: &'a mut Pool,
    diagnostics: Vec<Arc<Diagnostic>>,
    /// The first error of each sort.
    unresolved: Option<ConditionError>,
    pub invalid: Option<ConditionError>,
    pub has_valid_rule: bool,
    /// Why no pattern may be built.
    pub over_budget: Option<ConditionError>,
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
                        routes: match is_exposed {
                            true => closed(&routes, translator.pool),
                            false => translator.inherit(listener, &routes, position),
                        },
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
            route_policies,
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
            route_policies: route_policies.into(),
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
            route_policies: self.route_policies.clone(),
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
            route_policies: Vec::new(),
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

    pub fn invalidate(&mut self, error: ConditionError, field: &Field) {
        let error = self.report(error, field);
        self.invalid.get_or_insert(error);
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

    /// With the RoutePolicies that target the listener. `reference` is the position of the `parentRef` that led there.
    fn inherit(&mut self, listener: ListenerId, routes: &Ranked, reference: usize) -> Ranked {
        let all = &self.surroundings.route_policies;
        if !all.targets(listener) {
            return routes.clone();
        }
        let inherit = |(rank, route): &(Rank, Arc<Route>)| {
            let (policies, action) = all.inherited(listener, route);
            (*rank, Arc::new(Route { policies: self.pool.share(policies), action, ..Route::clone(route) }))
        };
        let inherited: Ranked = routes.iter().map(inherit).collect();
        if inherited.iter().any(|(_, route)| route.action == Action::Respond(Reason::RouteClosed)) {
            let (cause, fix) = match Kind::is_relayed(self.resource.kind.name()) {
                true => (
                    "has access rules, which only hold for requests",
                    "have it target only the HTTP and HTTPS listeners",
                ),
                false => ("cannot be honoured", "see the status of the Gateway's policies"),
            };
            let cause = format!("a RoutePolicy of its listener {cause}, so the route is closed");
            self.leave_unresolved(
                ConditionError::new("InvalidPolicy", Code::RouteClosed, cause, fix),
                &item("parentRefs", reference),
            );
        }
        inherited
    }
}
