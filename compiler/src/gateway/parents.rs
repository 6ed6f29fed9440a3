//! What routes attach to: our Gateways, and the ListenerSets that those allow.

use std::sync::Arc;

use foldhash::HashMap;
use postern_core::spec::{Certificate, Socket};

use super::error::{ConditionError, item};
use super::grants::Grants;
use super::listeners::{self, Listener};
use super::ports::{self, ServiceWish};
use super::{ListenerId, annotations, attach, certificates};
use crate::context::{Context, Report};
use crate::diagnostic::quoted;
use crate::objects::Kind;
use crate::objects::gateway::{Body, Gateway, Resource};
use crate::store::lookups::Reader;
use crate::{Code, Field, NamespacedName, Provenance};

pub(super) struct Classes<'a> {
    /// Each with the reason why it is not accepted.
    pub managed: Vec<(&'a Arc<Resource>, Option<ConditionError>)>,
    /// Files often hold an application's manifests and nothing of the controller's.
    takes_every_gateway: bool,
}

/// In order of precedence: each Gateway by seniority, followed by its ListenerSets in the same order.
#[derive(Default, PartialEq)]
pub(super) struct Parents {
    pub all: Vec<Parent>,
    positions: HashMap<(Kind, NamespacedName), usize>,
}

#[derive(PartialEq)]
pub(super) struct Parent {
    pub resource: Arc<Resource>,
    /// The position of its Gateway, which for a Gateway is its own.
    pub gateway: usize,
    /// Why none of it is served.
    pub refusal: Option<ConditionError>,
    pub listeners: Vec<Listener>,
    /// It has an annotation that restricts access, so its routes are closed.
    pub is_closed: bool,
    /// What a Gateway shows to backends, and why it cannot.
    pub client_certificate: Option<Arc<Certificate>>,
    pub unresolved: Option<ConditionError>,
    /// A Gateway without one is at the Ingress address.
    pub service: Option<ServiceWish>,
}

pub(super) fn classes<'a>(context: &Context<'a>, report: &mut Report) -> Classes<'a> {
    let (store, options) = (context.store, &context.options.gateways);
    let managed = store.resources(Kind::GatewayClass).filter_map(|resource| {
        let Body::Class(class) = &resource.body else { return None };
        let refuse = |_| no_parameters(resource, "spec.parametersRef").reported(report);
        (*class.controller_name == *options.controller())
            .then(|| (resource, class.parameters_ref.as_ref().map(refuse)))
    });
    let takes_every_gateway = store.provenance() == Provenance::Files
        && options.controller.is_none()
        && !store.has_any(Kind::GatewayClass);
    Classes { managed: managed.collect(), takes_every_gateway }
}

impl Classes<'_> {
    pub fn is_empty(&self) -> bool {
        self.managed.is_empty() && !self.takes_every_gateway
    }

    /// Whether the Gateway's class is accepted, if it is managed.
    fn accepts(&self, gateway: &Gateway) -> Option<bool> {
        let class = self.managed.iter().find(|(class, _)| class.metadata.name == gateway.gateway_class_name);
        class.map(|(_, refusal)| refusal.is_none()).or(self.takes_every_gateway.then_some(true))
    }
}

impl Parents {
    pub fn new(
        classes: &Classes,
        grants: &Grants,
        tcp: &[Socket],
        context: &Context,
        report: &mut Report,
    ) -> Self {
        let by_seniority = |kind| {
            let mut all = Vec::from_iter(context.store.resources(kind));
            all.sort_by(|a, b| a.seniority(b));
            all
        };
        let mut sets: HashMap<NamespacedName, Vec<_>> = HashMap::default();
        for resource in by_seniority(Kind::ListenerSet) {
            if let Body::ListenerSet(set) = &resource.body
                && set.parent_ref.kind_or(Kind::Gateway) == Some(Kind::Gateway)
            {
                sets.entry(set.parent_ref.key(&resource.metadata.namespace))
                    .or_default()
                    .push((resource, set));
            }
        }

        let (mut all, mut reader) = (Vec::new(), Reader::new(context.store));
        for resource in by_seniority(Kind::Gateway) {
            let Body::Gateway(spec) = &resource.body else { continue };
            let Some(has_class) = classes.accepts(spec) else { continue };
            let builder = listeners::Builder::new(resource, spec, grants, context, &mut reader);
            let mut gateway = Parent::new(resource, all.len(), refusal(resource, spec, has_class), report);
            gateway.listeners = builder.build(resource, &spec.listeners, report);
            if let Some(reference) = &spec.tls.backend.client_certificate_ref {
                let world = (grants, context.store);
                let (served, error) = certificates::certificate(
                    resource,
                    reference,
                    "InvalidClientCertificateRef",
                    world,
                    report,
                );
                let field = Field::Other("spec.tls.backend.clientCertificateRef".into());
                gateway.client_certificate = served.map(|served| served.certificate);
                gateway.unresolved = error.map(|error| error.of(resource, field).reported(report));
            }
            let (position, is_accepted) = (gateway.gateway, gateway.refusal.is_none());
            all.push(gateway);

            for (set, set_spec) in sets.remove(&resource.key()).unwrap_or_default() {
                let namespaces = &spec.allowed_listeners.namespaces;
                let is_allowed = attach::admits(namespaces, "None", resource, set, &mut reader);
                let mut parent =
                    Parent::new(set, position, set_refusal(set, is_allowed, is_accepted), report);
                if parent.refusal.is_none() {
                    parent.listeners = builder.build(set, &set_spec.listeners, report);
                }
                all.push(parent);
            }
        }
        ports::assign(&mut all, tcp, &context.options.gateways, &mut reader, report);
        report.lookups.extend(&reader.reads);
        let keys = all.iter().map(|parent| (parent.resource.kind, parent.resource.key()));
        Self { positions: keys.zip(0..).collect(), all }
    }

    pub fn find(&self, kind: Kind, key: NamespacedName) -> Option<(usize, &Parent)> {
        self.positions.get(&(kind, key)).map(|position| (*position, &self.all[*position]))
    }

    pub fn gateway_of(&self, parent: &Parent) -> &Parent {
        &self.all[parent.gateway]
    }

    pub fn listener(&self, (parent, listener): ListenerId) -> &Listener {
        &self.all[parent].listeners[listener]
    }

    /// Whether its clients connect to the address that Ingresses have.
    pub fn is_at_ingress_address(&self, id: ListenerId) -> bool {
        let has_own_address = self.gateway_of(&self.all[id.0]).service.is_some();
        self.listener(id).bind.is_some_and(|bind| bind.is_shared() || !has_own_address)
    }

    pub fn listeners(&self) -> impl Iterator<Item = (ListenerId, &Parent, &Listener)> {
        self.all.iter().enumerate().flat_map(|(position, parent)| {
            parent
                .listeners
                .iter()
                .enumerate()
                .map(move |(own, listener)| ((position, own), parent, listener))
        })
    }
}

impl Parent {
    fn new(
        resource: &Arc<Resource>,
        gateway: usize,
        refusal: Option<ConditionError>,
        report: &mut Report,
    ) -> Self {
        report.diagnostics.extend(annotations::ignored(resource).map(|error| error.diagnostic));
        Self {
            is_closed: annotations::access_rule(resource).map(|error| error.reported(report)).is_some(),
            resource: resource.clone(),
            gateway,
            refusal: refusal.map(|error| error.reported(report)),
            listeners: Vec::new(),
            client_certificate: None,
            unresolved: None,
            service: None,
        }
    }
}

fn refusal(resource: &Resource, gateway: &Gateway, has_class: bool) -> Option<ConditionError> {
    if !has_class {
        let error = ConditionError::new(
            "Invalid",
            Code::GatewayRefused,
            "its class is not accepted",
            "see the class's status",
        );
        return Some(error.of(resource, Field::Other("spec.gatewayClassName".into())));
    }
    if gateway.infrastructure.parameters_ref.is_some() {
        return Some(no_parameters(resource, "spec.infrastructure.parametersRef"));
    }
    gateway.addresses.iter().enumerate().find_map(|(position, address)| {
        let unknown = address.r#type.as_deref().filter(|kind| !["IPAddress", "Hostname"].contains(kind))?;
        let cause = format!("the type of address {} is not supported", quoted(unknown));
        let error = ConditionError::new(
            "UnsupportedAddress",
            Code::GatewayRefused,
            cause,
            "use IPAddress or Hostname",
        );
        Some(error.of(resource, item("addresses", position)))
    })
}

fn set_refusal(set: &Resource, is_allowed: bool, is_accepted: bool) -> Option<ConditionError> {
    let (reason, cause, fix) = match (is_allowed, is_accepted) {
        (true, true) => return None,
        (false, _) => (
            "NotAllowed",
            "the Gateway takes no ListenerSet from this namespace",
            "add it to the Gateway's `allowedListeners`",
        ),
        (true, false) => ("ParentNotAccepted", "the Gateway is not accepted", "see the Gateway's status"),
    };
    Some(
        ConditionError::new(reason, Code::GatewayRefused, cause, fix)
            .of(set, Field::Other("spec.parentRef".into())),
    )
}

fn no_parameters(resource: &Resource, field: &str) -> ConditionError {
    let cause = "there are no parameters of any kind, so it is not accepted";
    ConditionError::new("InvalidParameters", Code::GatewayRefused, cause, "remove the reference")
        .of(resource, Field::Other(field.into()))
}
