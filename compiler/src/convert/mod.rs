//! Ingress to Gateway API, as a pure function of a compiled table.
//!
//! It translates what the table does, whichever annotation or dialect asked for it. It never drops an access rule: one
//! becomes a RoutePolicy where the Gateway has those, or else its path gets a rule without backends, or else its whole
//! host does. Each route stays safe without the others: see [`Shield`].
//!
//! [`translate`] gives [`RuleSet`]s, which lack only a name and parents. [`Translation::objects`] makes manifests.

mod access_rules;
mod backends;
mod certificates;
mod claims;
mod effect;
mod finding;
mod gateway;
mod header_effects;
mod headers;
mod host_rules;
mod hosts;
mod language;
mod leftovers;
mod manifest;
mod order;
mod overlaps;
mod paths;
mod plan;
mod policy;
mod rules;
mod sets;
mod shield;
mod simulator;

use std::collections::{BTreeMap, BTreeSet};

pub use certificates::Certificates;
pub use finding::{Finding, Kind};
pub use gateway::Parent;
pub use header_effects::{HeaderEffects, ResolvedEdit};
pub use hosts::contains;
pub use leftovers::outside_the_table;
pub use manifest::{Manifest, to_json};
use postern_core::spec::{BackendId, Name, ObjectRef, ServicePort, Spec};
pub use rules::{header_match, mirrored_service};
pub use sets::fits_a_route;
pub use sets::{RuleSet, Schemes};
pub use shield::Shield;
pub use simulator::is_constant;

use crate::objects::Ingress;
use crate::{NamespacedName, Options, Store, of_other_classes};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub extensions: Extensions,
    /// Serve wildcard hosts, though they then cover any number of labels.
    pub wildcards: bool,
    /// Use a regex wherever a plain match would take fewer variants of a path.
    pub full_fidelity: bool,
    /// Withhold every host that has an access rule, for a Gateway whose regexes cannot be relied on.
    pub withhold_protected: bool,
    /// A redirect to HTTPS also covers what no path of its host matches.
    pub redirect_whole_host: bool,
    /// Make GRPCRoutes for the hosts that serve only gRPC.
    pub grpc_routes: bool,
    /// The listeners will be made from [`Translation::certificates`], so a host without a Secret is a finding.
    pub makes_listeners: bool,
    /// The host and target of each request in real use. Each gets an Exact match if it would otherwise fare otherwise.
    pub used: Vec<(String, String)>,
}

/// What the Gateway has beyond the standard channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extensions {
    #[default]
    None,
    /// The `ExternalAuth` filter.
    AuthFilter,
    RoutePolicy,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Translation {
    pub rule_sets: Vec<RuleSet>,
    /// By hostname, over HTTPS where that is served. The rule sets already honour them.
    pub shields: BTreeMap<Option<Name>, Shield>,
    pub passthroughs: Vec<Passthrough>,
    /// BackendTLSPolicies and their ConfigMaps, each with the first Ingress that needs it.
    pub policies: Vec<(ObjectRef, Manifest)>,
    pub certificates: Certificates,
    /// The hosts that ask for a client's certificate, each with its authorities in PEM.
    pub client_authorities: BTreeMap<Name, Name>,
    /// Each object with a hostname on which some of its rules stand for an access rule.
    pub protected: BTreeSet<(ObjectRef, Option<Name>)>,
    /// The gravest first.
    pub findings: BTreeSet<Finding>,
}

/// A host whose TLS connections go to a Service as they are.
#[derive(Clone, Debug, PartialEq)]
pub struct Passthrough {
    pub owner: ObjectRef,
    pub hostname: Name,
    pub service: NamespacedName,
    pub port: u16,
}

/// `spec` is what `store` compiled to with `options`. Only its Ingresses' part is read.
pub fn translate(spec: &Spec, store: &Store, options: &Options, settings: &Settings) -> Translation {
    let mut ingresses =
        BTreeMap::from_iter(store.ingresses().map(|ingress| (ingress.reference(), &**ingress)));
    for (other, _) in of_other_classes(store, options) {
        ingresses.remove(&other.reference());
    }
    let source = Source { spec, store, options, settings, ingresses };
    let mut translation =
        Translation { certificates: certificates::declared(&source), ..Translation::default() };
    let uses = hosts::translate(&source, &mut translation);
    translation.policies = backends::policies(&source, &uses, &mut translation.findings);
    leftovers::find(&source, &mut translation.findings);
    translation
}

/// Whether a GatewayClass's controller is postern, whose handling of regexes the closed rules rely on.
pub fn is_postern(controller: &str, options: &Options) -> bool {
    controller.starts_with("postern.dev/") || controller == options.gateways.controller()
}

impl Translation {
    /// What is closed or withheld for an Ingress's sake. An edit adds an access rule if this gains a member.
    pub fn access_rule_findings<'a>(&'a self, ingress: &'a ObjectRef) -> impl Iterator<Item = &'a Finding> {
        let all = self.findings.iter().take_while(|finding| finding.kind.is_access_rule());
        all.filter(move |finding| finding.object == *ingress)
    }
}

/// What every part of one translation reads.
struct Source<'a> {
    spec: &'a Spec,
    store: &'a Store,
    options: &'a Options,
    settings: &'a Settings,
    /// Those of our classes.
    ingresses: BTreeMap<ObjectRef, &'a Ingress>,
}

impl<'a> Source<'a> {
    fn ingress(&self, object: &ObjectRef) -> Option<&'a Ingress> {
        self.ingresses.get(object).copied()
    }

    fn port(&self, backend: &BackendId) -> Option<u16> {
        match backend.port {
            ServicePort::Number(number) => Some(number),
            ServicePort::Name(_) => {
                self.store.service(&backends::service_key(backend))?.port(&backend.port)?.number
            }
        }
    }
}
