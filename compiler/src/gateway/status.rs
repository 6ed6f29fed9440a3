//! What each resource's status should say. It has no clock: the writer adds the times of transitions.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use postern_core::spec::{Name, Security, ServedCertificate};
use serde_json::{Value, json};

use super::error::ConditionError;
use super::listeners::{self, Listener};
use super::parents::{Parent, Parents};
use super::ports::ServiceWish;
use super::{ListenerId, attach};
use crate::objects::Kind;
use crate::objects::gateway::{Body, GROUP, Reference, Resource, StatusPrint, entries_field};

/// Those whose conformance tests pass, in the order that the API demands.
const FEATURES: &[&str] = &[
    "BackendTLSPolicy",
    "BackendTLSPolicySANValidation",
    "GRPCRoute",
    "GRPCRouteNamedRouteRule",
    "Gateway",
    "GatewayAddressEmpty",
    "GatewayBackendClientCertificate",
    "GatewayFrontendClientCertificateValidation",
    "GatewayFrontendClientCertificateValidationInsecureFallback",
    "GatewayHTTPListenerIsolation",
    "GatewayHTTPSListenerDetectMisdirectedRequests",
    "GatewayInfrastructure",
    "GatewayPort8080",
    "GatewayStaticAddresses",
    "HTTPRoute",
    "HTTPRoute303RedirectStatusCode",
    "HTTPRoute307RedirectStatusCode",
    "HTTPRoute308RedirectStatusCode",
    "HTTPRouteBackendProtocolH2C",
    "HTTPRouteBackendProtocolWebSocket",
    "HTTPRouteBackendRequestHeaderModification",
    "HTTPRouteBackendTimeout",
    "HTTPRouteCORS",
    "HTTPRouteDestinationPortMatching",
    "HTTPRouteHostRewrite",
    "HTTPRouteMethodMatching",
    "HTTPRouteNamedRouteRule",
    "HTTPRouteParentRefPort",
    "HTTPRoutePathRedirect",
    "HTTPRoutePathRewrite",
    "HTTPRoutePortRedirect",
    "HTTPRouteQueryParamMatching",
    "HTTPRouteRequestMirror",
    "HTTPRouteRequestMultipleMirrors",
    "HTTPRouteRequestPercentageMirror",
    "HTTPRouteRequestTimeout",
    "HTTPRouteResponseHeaderModification",
    "HTTPRouteSchemeRedirect",
    "ListenerSet",
    "ReferenceGrant",
    "TCPRoute",
    "TLSRoute",
    "TLSRouteModeMixed",
    "TLSRouteModeTerminate",
    "UDPRoute",
];
/// The API's limit on a policy's entries.
const MAX_ANCESTORS: usize = 16;

#[derive(Clone, Debug)]
pub struct Status {
    pub resource: Arc<Resource>,
    detail: Detail,
    print: OnceLock<u64>,
}

#[derive(Clone, Debug, PartialEq)]
enum Detail {
    /// Routes are many, so theirs is written out only when it is needed.
    Route {
        parents: Box<[Verdict]>,
        unresolved: Option<ConditionError>,
        partly_invalid: Option<ConditionError>,
    },
    Written(Box<(Value, Option<ServiceWish>)>),
}

/// What one of a route's `parentRefs` came to.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Verdict {
    /// Its position among those, and that of the parent among ours.
    pub reference: usize,
    pub parent: usize,
    pub refusal: Option<ConditionError>,
}

impl Status {
    /// Our part of `status`. A Gateway's lacks its addresses, which only the writer knows.
    pub fn to_json(&self, controller: &str) -> Value {
        let mut status = match &self.detail {
            Detail::Written(written) => written.0.clone(),
            Detail::Route { parents, unresolved, partly_invalid } => {
                let references =
                    if let Body::Route(spec) = &self.resource.body { &*spec.parent_refs } else { &[] };
                let entries = parents.iter().map(|Verdict { reference, refusal, .. }| {
                    let mut conditions = Conditions::of(&self.resource);
                    conditions.unless("Accepted", refusal.as_ref());
                    conditions.unless("ResolvedRefs", unresolved.as_ref());
                    if let Some(error) = partly_invalid.as_ref().filter(|_| refusal.is_none()) {
                        let message = format!("Dropped Rule: {}", error.message());
                        conditions.add("PartiallyInvalid", true, "UnsupportedValue", &message);
                    }
                    json!({"parentRef": echo(&references[*reference]), "conditions": conditions.all})
                });
                json!({"parents": Vec::from_iter(entries)})
            }
        };
        let entries = entries_field(self.resource.kind).and_then(|field| status[field].as_array_mut());
        entries.into_iter().flatten().for_each(|entry| entry["controllerName"] = controller.into());
        status
    }

    /// Of [`Status::to_json`]. The controller is the same on every call.
    pub fn print(&self, controller: &str) -> u64 {
        *self
            .print
            .get_or_init(|| StatusPrint::of(self.resource.kind, &self.to_json(controller)).share(controller))
    }

    /// The Service that a Gateway should have.
    pub fn service(&self) -> Option<&ServiceWish> {
        if let Detail::Written(written) = &self.detail { written.1.as_ref() } else { None }
    }

    pub fn order(&self) -> (Kind, &Name, &Name) {
        (self.resource.kind, &self.resource.metadata.namespace, &self.resource.metadata.name)
    }

    pub(super) fn of_route(
        resource: &Arc<Resource>,
        parents: Vec<Verdict>,
        unresolved: Option<ConditionError>,
        partly_invalid: Option<ConditionError>,
    ) -> Self {
        Self::new(resource, Detail::Route { parents: parents.into(), unresolved, partly_invalid })
    }

    /// The same route's, with the parents at some positions refusing it.
    pub(super) fn refused(&self, by: impl Fn(usize) -> bool, error: &ConditionError) -> Self {
        let mut detail = self.detail.clone();
        if let Detail::Route { parents, .. } = &mut detail {
            for verdict in parents.iter_mut().filter(|verdict| by(verdict.parent)) {
                verdict.refusal.get_or_insert_with(|| error.clone());
            }
        }
        Self::new(&self.resource, detail)
    }

    fn written(resource: &Arc<Resource>, status: Value, service: Option<ServiceWish>) -> Arc<Self> {
        Arc::new(Self::new(resource, Detail::Written(Box::new((status, service)))))
    }

    fn new(resource: &Arc<Resource>, detail: Detail) -> Self {
        Self { resource: resource.clone(), detail, print: OnceLock::new() }
    }
}

impl PartialEq for Status {
    fn eq(&self, other: &Self) -> bool {
        (&self.resource, &self.detail) == (&other.resource, &other.detail)
    }
}

pub(super) fn of_class(class: &Arc<Resource>, refusal: &Option<ConditionError>) -> Arc<Status> {
    let mut conditions = Conditions::of(class);
    conditions.unless("Accepted", refusal.as_ref());
    let features = Vec::from_iter(FEATURES.iter().map(|name| json!({"name": name})));
    Status::written(class, json!({"conditions": conditions.all, "supportedFeatures": features}), None)
}

pub(super) fn of_policy<'a>(
    policy: &Arc<Resource>,
    gateways: impl Iterator<Item = &'a Resource>,
    refusal: Option<&ConditionError>,
    unresolved: Option<&ConditionError>,
) -> Arc<Status> {
    let mut conditions = Conditions::of(policy);
    conditions.unless("Accepted", refusal);
    conditions.unless("ResolvedRefs", unresolved);
    let entries = gateways.take(MAX_ANCESTORS).map(|Resource { metadata, .. }| {
        let gateway = json!({"group": GROUP, "kind": "Gateway", "namespace": metadata.namespace, "name": metadata.name});
        json!({"ancestorRef": gateway, "conditions": conditions.all})
    });
    Status::written(policy, json!({"ancestors": Vec::from_iter(entries)}), None)
}

pub(super) fn of_parents(parents: &Parents, attached: &HashMap<ListenerId, usize>) -> Vec<Arc<Status>> {
    let mut statuses = Vec::new();
    for family in parents.all.chunk_by(|a, b| a.gateway == b.gateway) {
        let served_sets =
            family[1..].iter().filter(|set| set.listeners.iter().any(Listener::is_served)).count();
        let ending_tls =
            Vec::from_iter(family.iter().flat_map(|parent| &parent.listeners).filter(|it| ends_tls(it)));
        for (position, parent) in (family[0].gateway..).zip(family) {
            let listeners = parent.listeners.iter().enumerate();
            let listeners = listeners.map(|(own, it)| {
                of_listener(it, parent, &ending_tls, attached.get(&(position, own)).copied())
            });
            let mut status = json!({"listeners": Vec::from_iter(listeners)});
            status["conditions"] = of_parent(parent, served_sets > 0).all.into();
            if parent.resource.kind == Kind::Gateway {
                status["attachedListenerSets"] = served_sets.into();
            }
            statuses.push(Status::written(&parent.resource, status, parent.service.clone()));
        }
    }
    statuses
}

fn of_parent(parent: &Parent, has_served_set: bool) -> Conditions {
    const NOT_VALID: &str = "ListenersNotValid";
    let gateway = if let Body::Gateway(gateway) = &parent.resource.body { Some(gateway) } else { None };
    let is_served = parent.listeners.iter().any(|it| it.is_served() && it.unbound.is_none())
        || (gateway.is_some() && has_served_set);
    // A Gateway that waits for its certificate is still a valid one.
    let is_valid = |it: &&Listener| if gateway.is_some() { it.refusal.is_none() } else { it.is_served() };
    let invalid = Vec::from_iter(parent.listeners.iter().filter(|it| !is_valid(it)).map(|it| &*it.name));
    let which = format!("these listeners are not valid: {}", invalid.join(", "));

    let mut conditions = Conditions::of(&parent.resource);
    match &parent.refusal {
        None if !invalid.is_empty() => {
            conditions.add(
                "Accepted",
                is_served || invalid.len() < parent.listeners.len(),
                NOT_VALID,
                &which,
            );
        }
        refusal => conditions.unless("Accepted", refusal.as_ref()),
    }
    match (&parent.refusal, gateway) {
        (Some(error), Some(_)) => conditions.add("Programmed", false, "Invalid", &error.message()),
        (None, Some(_)) if !is_served => {
            conditions.add("Programmed", false, "Invalid", "no listener can be served")
        }
        (None, None) if !is_served => conditions.add("Programmed", false, NOT_VALID, &which),
        (refusal, _) => conditions.unless("Programmed", refusal.as_ref()),
    }
    let Some(gateway) = gateway else { return conditions };
    match (&parent.unresolved, parent.listeners.iter().find_map(|it| it.unresolved.as_ref())) {
        (None, Some(error)) => {
            conditions.add("ResolvedRefs", false, "ListenersNotResolved", &error.message())
        }
        (own, _) => conditions.unless("ResolvedRefs", own.as_ref()),
    }
    if listeners::falls_back(gateway) {
        let message = "clients without a valid certificate are let in, and backends must judge them";
        conditions.add("InsecureFrontendValidationMode", true, "ConfigurationChanged", message);
    }
    conditions
}

/// Empty unless it is served and ends TLS.
fn certificates(listener: &Listener) -> &[ServedCertificate] {
    match &listener.security {
        Some(Security::Terminated { certificates, .. }) if listener.is_served() => certificates,
        _ => &[],
    }
}

fn ends_tls(listener: &Listener) -> bool {
    listener.is_served() && !listener.relays && matches!(listener.security, Some(Security::Terminated { .. }))
}

/// Another listener whose connections a client may reuse for this one. The specification ranks the two reasons.
fn overlap<'a>(listener: &Listener, ending_tls: &[&'a Listener]) -> Option<(&'a Listener, &'static str)> {
    let vouches_for = |one: &Listener, other: &Listener| {
        let mut names = certificates(other).iter().flat_map(|served| &served.certificate.names);
        names.any(|name| certificates(one).iter().any(|served| served.certificate.covers(name)))
    };
    let is_neighbour = |other: &&Listener| {
        ends_tls(listener) && !std::ptr::eq(*other, listener) && other.bind == listener.bind
    };
    let neighbours = || ending_tls.iter().copied().filter(is_neighbour);
    if let Some(other) =
        neighbours().find(|other| vouches_for(listener, other) || vouches_for(other, listener))
    {
        return Some((other, "OverlappingCertificates"));
    }
    let other =
        neighbours().find(|other| attach::intersection(&other.hostname, &listener.hostname).is_some())?;
    Some((other, "OverlappingHostnames"))
}

/// `ending_tls` are the Gateway's listeners that do, its ListenerSets' included.
fn of_listener(
    listener: &Listener,
    parent: &Parent,
    ending_tls: &[&Listener],
    attached: Option<usize>,
) -> Value {
    let mut conditions = Conditions::of(&parent.resource);
    conditions.unless("Accepted", listener.refusal.as_ref().or(listener.unbound.as_ref()));
    conditions.unless("ResolvedRefs", listener.unresolved.as_ref());
    let error = listener.refusal.as_ref().or(parent.refusal.as_ref()).or(listener.unresolved.as_ref());
    match error.filter(|_| !listener.is_served()).or(listener.unbound.as_ref()) {
        Some(error) if listener.is_conflicted() => {
            conditions.add("Programmed", false, error.reason, &error.message());
            conditions.add("Conflicted", true, error.reason, &error.message());
        }
        error => {
            let reason = if error.is_some() { "Invalid" } else { "Programmed" };
            conditions.add(
                "Programmed",
                error.is_none(),
                reason,
                &error.map(ConditionError::message).unwrap_or_default(),
            );
            conditions.add("Conflicted", false, "NoConflicts", "");
        }
    }
    if let Some((other, reason)) = overlap(listener, ending_tls) {
        let message =
            format!("a connection made for the listener {} gets 421 here, and the reverse", other.name);
        conditions.add("OverlappingTLSConfig", true, reason, &message);
    }
    let kinds =
        Vec::from_iter(listener.kinds.iter().map(|kind| json!({"group": GROUP, "kind": kind.name()})));
    json!({"name": listener.name, "supportedKinds": kinds, "attachedRoutes": attached.unwrap_or(0), "conditions": conditions.all})
}

/// With the defaults that the API server would add.
fn echo(reference: &Reference) -> Value {
    let Reference { group, kind, namespace, name, section_name, port } = reference;
    let fields = [
        ("group", json!(group.as_deref().unwrap_or(GROUP))),
        ("kind", json!(kind.as_deref().unwrap_or("Gateway"))),
        ("namespace", json!(namespace)),
        ("name", json!(name)),
        ("sectionName", json!(section_name)),
        ("port", json!(port)),
    ];
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

struct Conditions {
    generation: Option<i32>,
    all: Vec<Value>,
}

impl Conditions {
    fn of(resource: &Resource) -> Self {
        Self { generation: resource.metadata.generation, all: Vec::new() }
    }

    /// A condition that holds unless there is an error. Its reason is then its own name.
    fn unless(&mut self, name: &str, error: Option<&ConditionError>) {
        let reason = error.map_or(name, |error| error.reason);
        self.add(name, error.is_none(), reason, &error.map(ConditionError::message).unwrap_or_default());
    }

    fn add(&mut self, name: &str, holds: bool, reason: &str, message: &str) {
        self.all.push(json!({
            "type": name,
            "status": if holds { "True" } else { "False" },
            "reason": reason,
            "message": message,
            "observedGeneration": self.generation.unwrap_or(0),
        }));
    }
}
