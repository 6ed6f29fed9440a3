//! A translation as whole objects: its routes named and attached, a Gateway for them, and the grants they need.

use std::collections::{BTreeMap, BTreeSet};

use postern_core::spec::Name;

use super::hosts::contains;
use super::manifest::{Authorities, Content, Manifest};
use super::{Passthrough, RuleSet, Schemes, Translation};
use crate::NamespacedName;
use crate::objects::Kind;
use crate::objects::gateway::{
    Allowed, BackendRef, ClientValidation, Gateway, Listener, ListenerTls, Namespaces, Reference,
    ReferenceGrant, RouteRule, RouteSpec,
};

const MAX_LISTENERS: usize = 64;
const MAX_PARENTS: usize = 32;
const MAX_GRANTED: usize = 16;
/// Leaves room for a number, within the 253 bytes of a name.
const MAX_STEM_BYTES: usize = 220;

/// What the routes attach to.
#[derive(Clone, Debug)]
pub enum Parent {
    /// A Gateway that is made for them, of this class.
    New { gateway: NamespacedName, class: String },
    /// One that exists, with the names of its listeners for each scheme. Without names, the port chooses.
    Existing { gateway: NamespacedName, http: Vec<Name>, https: Vec<Name> },
}

/// A listener, and the Gateway that has it.
type Placed = (NamespacedName, Listener);

impl Translation {
    /// In an order that depends only on their names.
    pub fn objects(&self, parent: &Parent) -> Vec<Manifest> {
        let listeners = self.listeners(parent);
        let served = BTreeSet::from_iter(self.rule_sets.iter().map(|set| &set.hostname));
        let parents = |hostname: &Option<Name>, protocols: &[&str], namespace: &Name| {
            let mut all = match parent {
                Parent::Existing { gateway, http, https } => existing(gateway, http, https, protocols),
                Parent::New { .. } => {
                    protocols.iter().flat_map(|it| chosen(&listeners, it, hostname, &served)).collect()
                }
            };
            all.iter_mut().for_each(|parent| drop(parent.namespace.take_if(|own| own == namespace)));
            all
        };
        let mut hosts = BTreeMap::<_, BTreeSet<_>>::new();
        for set in &self.rule_sets {
            hosts.entry(&set.owner).or_default().insert(&set.hostname);
        }
        let (mut objects, mut names) = (Vec::new(), Names::default());
        for set in &self.rule_sets {
            let stem = stem(set, hosts[&set.owner].len() > 1);
            let protocols = match set.schemes {
                Schemes::Both => &["HTTP", "HTTPS"][..],
                Schemes::Https => &["HTTPS"],
                Schemes::Http => &["HTTP"],
            };
            for some in parents(&set.hostname, protocols, &set.owner.namespace).chunks(MAX_PARENTS) {
                objects.push(set.route(names.free(&set.owner.namespace, &stem), some.into()));
            }
        }
        for through in &self.passthroughs {
            let (namespace, hostname) = (&through.owner.namespace, Some(through.hostname.clone()));
            let name = names.free(namespace, &format!("{}-passthrough", through.owner.name));
            objects.push(through.route(name, parents(&hostname, &["TLS"], namespace).into()));
        }
        objects.extend(self.policies.iter().map(|(_, object)| object.clone()));
        let policies = self.rule_sets.iter().flat_map(RuleSet::policies);
        objects.extend(BTreeMap::from_iter(policies.map(|it| (it.key.clone(), it))).into_values());
        if let Parent::New { class, .. } = parent {
            objects.extend(gateways(listeners, class).into_iter().flat_map(|it| self.with_validation(it)));
        }
        objects.extend(grants(&objects));
        objects.sort_by_cached_key(|it| (it.kind != Kind::Gateway, it.key.clone(), it.kind.name()));
        objects
    }

    /// A Gateway such as an existing one is taken to be, for trying the routes on.
    pub fn stand_in(&self, parent: &Parent) -> Vec<Manifest> {
        let Parent::Existing { gateway, http, https } = parent else { return Vec::new() };
        let mut listeners = self.listeners(parent);
        listeners.retain(|(_, listener)| &*listener.protocol == "TLS");
        let secret = self.certificates.values().next();
        for (protocol, names, secret) in [("HTTP", http, None), ("HTTPS", https, secret)] {
            let usual = listener(gateway, protocol, &None, secret);
            let name = names.first().cloned().unwrap_or(usual.name.clone());
            let is_needed = protocol == "HTTP" || secret.is_some();
            listeners.extend(is_needed.then(|| (gateway.clone(), Listener { name, ..usual })));
        }
        listeners.iter_mut().for_each(|(_, listener)| listener.allowed_routes = everyone());
        let objects = gateways(listeners, "postern");
        [grants(&objects), objects].concat()
    }

    /// A Gateway for a host that asks for a client's certificate comes with the ConfigMap of its authorities.
    fn with_validation(&self, mut gateway: Manifest) -> Vec<Manifest> {
        let key = gateway.key.clone();
        let Content::Gateway { spec } = &mut gateway.content else { return vec![gateway] };
        let Some(pem) = spec.listeners[0].hostname.as_ref().and_then(|it| self.client_authorities.get(it))
        else {
            return vec![gateway];
        };
        let ca_certificate_refs = [Reference::local("ConfigMap", key.name.clone())].into();
        spec.tls.frontend.default.validation = Some(ClientValidation { ca_certificate_refs, mode: None });
        let content = Content::Authorities { data: Authorities { pem: pem.clone() } };
        vec![gateway, Manifest { kind: Kind::ConfigMap, key, content }]
    }

    /// A further Gateway has an address of its own, so it takes its hosts over both schemes.
    fn listeners(&self, parent: &Parent) -> Vec<Placed> {
        let (Parent::New { gateway: first, .. } | Parent::Existing { gateway: first, .. }) = parent;
        let passed = self.passthroughs.iter().map(|through| (Some(through.hostname.clone()), None));
        let secure = self.certificates.iter().map(|(hostname, secret)| (hostname.clone(), Some(secret)));
        let mut all = vec![(first.clone(), listener(first, "HTTP", &None, None))];
        let mut shared = BTreeMap::from_iter(secure.chain(passed));
        shared.retain(|name, _| !name.as_ref().is_some_and(|it| self.client_authorities.contains_key(it)));
        for (hostname, secret) in shared {
            let number = all.len() / MAX_LISTENERS;
            let gateway = match number {
                0 => first.clone(),
                _ => first.sibling(&format!("{}-{}", first.name, number + 1).into()),
            };
            let protocols =
                [(number > 0).then_some("HTTP"), Some(if secret.is_some() { "HTTPS" } else { "TLS" })];
            all.extend(
                protocols
                    .into_iter()
                    .flatten()
                    .map(|it| (gateway.clone(), listener(first, it, &hostname, secret))),
            );
        }
        // A Gateway asks for certificates on a whole port.
        for hostname in self.client_authorities.keys().cloned().map(Some) {
            let gateway = first.sibling(&label(&hostname, &first.name, "").into());
            let covering = self.certificates.iter().filter(|(other, _)| contains(other, &hostname));
            let secret = covering.max_by_key(|(other, _)| narrowness(other)).map(|(_, secret)| secret);
            all.extend(["HTTP", "HTTPS"].map(|it| (gateway.clone(), listener(first, it, &hostname, secret))));
        }
        let owners =
            self.rule_sets.iter().map(|set| &set.owner).chain(self.passthroughs.iter().map(|it| &it.owner));
        let is_shared = owners.into_iter().any(|owner| owner.namespace != first.namespace);
        let mut names = Names::default();
        for (_, listener) in &mut all {
            listener.name = names.free(&first.namespace, &listener.name);
            listener.allowed_routes = if is_shared { everyone() } else { Allowed::default() };
        }
        all
    }
}

impl Passthrough {
    pub fn route(&self, name: Name, parent_refs: Box<[Reference]>) -> Manifest {
        let namespace = Some(self.service.namespace.clone()).filter(|it| *it != self.owner.namespace);
        let port = Some(self.port.into());
        let backend =
            BackendRef { name: self.service.name.clone(), namespace, port, ..BackendRef::default() };
        let rules = Some([RouteRule { backend_refs: [backend].into(), ..RouteRule::default() }].into());
        let spec = RouteSpec { parent_refs, hostnames: [self.hostname.clone()].into(), rules };
        let key = NamespacedName::new(self.owner.namespace.clone(), name);
        Manifest { kind: Kind::TlsRoute, key, content: Content::Route { spec } }
    }
}

fn everyone() -> Allowed {
    Allowed { namespaces: Namespaces { from: Some("All".into()), selector: None }, ..Allowed::default() }
}

/// A name made of a hostname, between two words that may be empty.
pub fn label(hostname: &Option<Name>, before: &str, after: &str) -> String {
    let host = hostname.as_deref().unwrap_or(if before.is_empty() { "default" } else { "" });
    let host = host.replace('*', "wildcard").replace('.', "-");
    let words = [before, host[..host.len().min(MAX_STEM_BYTES)].trim_end_matches('-'), after];
    Vec::from_iter(words.into_iter().filter(|word| !word.is_empty())).join("-")
}

/// The names that are taken.
#[derive(Default)]
struct Names(BTreeSet<NamespacedName>);

impl Names {
    fn free(&mut self, namespace: &Name, stem: &str) -> Name {
        let stem = stem[..stem.floor_char_boundary(MAX_STEM_BYTES)].trim_end_matches(['-', '.']);
        let mut names = [stem.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        let name = names.find(|name| self.0.insert(NamespacedName::new(namespace.clone(), &**name)));
        name.expect("the numbers never end").into()
    }
}

fn stem(set: &RuleSet, has_other_hosts: bool) -> String {
    let hostname = set.hostname.clone().filter(|_| has_other_hosts);
    label(&hostname, &set.owner.name, if set.schemes == Schemes::Http { "http" } else { "" })
}

fn listener(
    gateway: &NamespacedName,
    protocol: &'static str,
    hostname: &Option<Name>,
    secret: Option<&NamespacedName>,
) -> Listener {
    let reference = |secret: &NamespacedName| Reference {
        name: secret.name.clone(),
        namespace: Some(secret.namespace.clone()).filter(|namespace| *namespace != gateway.namespace),
        ..Reference::default()
    };
    let tls = || ListenerTls {
        mode: Some(if secret.is_some() { "Terminate" } else { "Passthrough" }.into()),
        certificate_refs: secret.into_iter().map(reference).collect(),
        ..ListenerTls::default()
    };
    Listener {
        name: label(hostname, &protocol.to_ascii_lowercase(), "").into(),
        protocol: protocol.into(),
        port: if protocol == "HTTP" { 80 } else { 443 },
        hostname: hostname.clone(),
        tls: if protocol == "HTTP" { ListenerTls::default() } else { tls() },
        allowed_routes: Allowed::default(),
    }
}

/// The listeners that get the hostname's requests: the narrowest that covers it, and those inside it whose names
/// no narrower route has.
fn chosen(
    listeners: &[Placed],
    protocol: &str,
    hostname: &Option<Name>,
    served: &BTreeSet<&Option<Name>>,
) -> Vec<Reference> {
    let all = listeners.iter().filter(|(_, listener)| &*listener.protocol == protocol);
    let around = all.clone().filter(|(_, it)| contains(&it.hostname, hostname));
    let inside = all.filter(|(_, Listener { hostname: own, .. })| {
        let is_nearer =
            |other: &&Option<Name>| contains(other, own) && narrowness(other) > narrowness(hostname);
        own != hostname && contains(hostname, own) && !served.iter().any(is_nearer)
    });
    let all = around.max_by_key(|(_, it)| narrowness(&it.hostname)).into_iter().chain(inside);
    all.map(|(gateway, listener)| Reference { section_name: Some(listener.name.clone()), ..whole(gateway) })
        .collect()
}

fn narrowness(hostname: &Option<Name>) -> Option<(bool, usize)> {
    hostname.as_ref().map(|name| (!name.starts_with('*'), name.len()))
}

fn existing(gateway: &NamespacedName, http: &[Name], https: &[Name], protocols: &[&str]) -> Vec<Reference> {
    let (names, port) = match protocols {
        ["HTTP"] => (http.to_vec(), Some(80)),
        ["HTTPS"] => (https.to_vec(), Some(443)),
        ["TLS"] => (Vec::new(), Some(443)),
        _ if http.is_empty() || https.is_empty() => (Vec::new(), None),
        _ => ([http, https].concat(), None),
    };
    if names.is_empty() {
        return vec![Reference { port, ..whole(gateway) }];
    }
    let names = BTreeSet::from_iter(names).into_iter();
    names.map(|name| Reference { section_name: Some(name), ..whole(gateway) }).collect()
}

fn whole(gateway: &NamespacedName) -> Reference {
    Reference {
        name: gateway.name.clone(),
        namespace: Some(gateway.namespace.clone()),
        ..Reference::default()
    }
}

fn gateways(listeners: Vec<Placed>, class: &str) -> Vec<Manifest> {
    let gateway = |own: &[Placed]| {
        let listeners = own.iter().map(|(_, listener)| listener.clone()).collect();
        let spec = Box::new(Gateway { gateway_class_name: class.into(), listeners, ..Gateway::default() });
        Manifest { kind: Kind::Gateway, key: own[0].0.clone(), content: Content::Gateway { spec } }
    };
    listeners.chunk_by(|one, next| one.0 == next.0).map(gateway).collect()
}

/// One for each reference that leaves its namespace, and only to the objects that are named.
fn grants(objects: &[Manifest]) -> Vec<Manifest> {
    let mut wanted = BTreeMap::<(Name, [&str; 3], &Name), BTreeSet<Reference>>::new();
    for object in objects {
        let services = object.rules().iter().flat_map(RouteRule::services).map(|it| ("Service", it));
        let listeners =
            if let Content::Gateway { spec } = &object.content { &spec.listeners[..] } else { &[] };
        let secrets = listeners.iter().flat_map(|listener| &listener.tls.certificate_refs);
        let policy = if let Content::Policy { spec } = &object.content { Some(spec) } else { None };
        let of_policy = policy.into_iter().flat_map(|policy| policy.references());
        for (kind, Reference { namespace, name, .. }) in
            services.chain(secrets.map(|it| ("Secret", it.clone()))).chain(of_policy)
        {
            if let Some(namespace) = namespace {
                let from = (
                    namespace,
                    [object.kind.name(), object.kind.group(), object.kind.plural()],
                    &object.key.namespace,
                );
                wanted.entry(from).or_default().insert(Reference::local(kind, name));
            }
        }
    }
    let (mut grants, mut names) = (Vec::new(), Names::default());
    for ((namespace, [from_kind, group, plural], from_namespace), targets) in wanted {
        let from = Reference {
            group: Some(group.into()),
            kind: Some(from_kind.into()),
            namespace: Some(from_namespace.clone()),
            ..Reference::default()
        };
        for some in Vec::from_iter(targets).chunks(MAX_GRANTED) {
            let name = names.free(&namespace, &format!("{plural}-of-{from_namespace}"));
            let spec = ReferenceGrant { from: [from.clone()].into(), to: some.into() };
            let key = NamespacedName::new(namespace.clone(), name);
            grants.push(Manifest { kind: Kind::ReferenceGrant, key, content: Content::Grant { spec } });
        }
    }
    grants
}
