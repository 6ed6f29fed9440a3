//! Keeps a tenant's Service from leading to another namespace's Pods, or to a node.
//!
//! An address is refused only when it is known to be another's, so an outside database needs no permission.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use postern_core::spec::Name;

use super::names::ClusterName;
use super::restricted::RestrictedServices;
use crate::objects::Service;
use crate::store::Owner;
use crate::{NamespacedName, Options, Provenance, Store};

/// How many ExternalNames may lead from one to the next.
const LONGEST_CHAIN: usize = 8;

/// For one state of the store.
pub(crate) struct Isolation<'a> {
    store: &'a Store,
    options: &'a Options,
    restricted: HashMap<Name, RestrictedServices>,
    /// Whether an answer so far has depended on more than one Service's own slices.
    pub(super) has_looked_further: bool,
}

/// What a Service may not lead to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Foreign {
    Pod,
    Node,
    Service,
    RestrictedService,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Refusal {
    /// Sorted, and never empty.
    Endpoints(Vec<(IpAddr, Foreign)>),
    Name(Name, Foreign),
}

impl<'a> Isolation<'a> {
    pub fn new(store: &'a Store, options: &'a Options) -> Self {
        Self { store, options, restricted: HashMap::default(), has_looked_further: false }
    }

    /// Files are the operator's own.
    pub fn applies_to(&self, namespace: &str) -> bool {
        let allowed = &self.options.cross_namespace_endpoints;
        self.store.provenance() == Provenance::Cluster
            && !allowed.iter().any(|it| it == "*" || it == namespace)
    }

    pub fn refusal(&mut self, key: &NamespacedName) -> Option<Refusal> {
        let store = self.store;
        if let Some(host) = &store.service(key)?.spec.external_name {
            return self.external_name(&key.namespace, host).err().map(|it| Refusal::Name(host.clone(), it));
        }
        let refuse = |address| Some((address, self.endpoint(&key.namespace, address).err()?));
        let mut refused = Vec::from_iter(addresses_of(key, store).filter_map(refuse));
        refused.sort_unstable_by_key(|(address, _)| *address);
        refused.dedup();
        (!refused.is_empty()).then_some(Refusal::Endpoints(refused))
    }

    /// An address in one of the namespace's slices.
    pub fn endpoint(&mut self, namespace: &str, address: IpAddr) -> Result<(), Foreign> {
        if !self.applies_to(namespace) {
            return Ok(());
        }
        let addresses = self.store.addresses();
        let mut own_service = |key: &NamespacedName| {
            if *key.namespace != *namespace {
                return Err(Foreign::Service);
            }
            self.has_looked_further = true;
            self.behind(key)
        };
        match addresses.owner(address, namespace) {
            Owner::Service(key) => own_service(key),
            Owner::LoadBalancer | Owner::Outside => {
                addresses.exposed_at(address, namespace).try_for_each(own_service)
            }
            owner => direct(owner),
        }
    }

    /// Gives the Service that the name ends at, if it is known to.
    pub fn external_name(&mut self, namespace: &str, host: &str) -> Result<Option<NamespacedName>, Foreign> {
        if !self.applies_to(namespace) {
            return Ok(None);
        }
        self.has_looked_further = true;
        let (store, mut host) = (self.store, host);
        for _ in 0..LONGEST_CHAIN {
            let key = match ClusterName::parse(host) {
                Some(ClusterName::Pod(_, other)) if other != namespace => return Err(Foreign::Pod),
                Some(ClusterName::Address(address) | ClusterName::Pod(address, _)) => {
                    return self.resolved(namespace, None, address).map(|()| None);
                }
                Some(ClusterName::Service(key)) => key,
                Some(ClusterName::MaybeService(key)) if store.service(&key).is_some() => key,
                _ => return Ok(None),
            };
            match store.service(&key).and_then(|service| service.spec.external_name.as_ref()) {
                Some(_) if self.is_restricted_from(namespace, &key) => {
                    return Err(Foreign::RestrictedService);
                }
                Some(next) => host = next,
                None => return self.service(namespace, &key).map(|()| Some(key)),
            }
        }
        Err(Foreign::Service)
    }

    /// An address that one of the namespace's ExternalNames resolved to. `named` is what [`Self::external_name`] gave.
    pub fn resolved(
        &mut self,
        namespace: &str,
        named: Option<&NamespacedName>,
        address: IpAddr,
    ) -> Result<(), Foreign> {
        if !self.applies_to(namespace) {
            return Ok(());
        }
        let store = self.store;
        // A headless Service's name resolves to its Pods.
        let is_its_pod = |key: &NamespacedName| match store.service(key) {
            Some(_) => addresses_of(key, store).any(|endpoint| endpoint == address),
            None => store.addresses().sees_one_namespace && *key.namespace != *namespace,
        };
        match store.addresses().owner(address, namespace) {
            Owner::Service(key) => self.service(namespace, key),
            _ if named.is_some_and(is_its_pod) => Ok(()),
            Owner::LoadBalancer | Owner::Outside => store
                .addresses()
                .exposed_at(address, namespace)
                .try_for_each(|key| self.service(namespace, key)),
            owner => direct(owner),
        }
    }

    /// Whether an ExternalName of the namespace may stand for the Service.
    fn service(&mut self, namespace: &str, key: &NamespacedName) -> Result<(), Foreign> {
        if *key.namespace != *namespace && !self.options.may_serve_nginx() {
            return Err(Foreign::Service);
        }
        if self.is_restricted_from(namespace, key) {
            Err(Foreign::RestrictedService)
        } else {
            self.behind(key)
        }
    }

    /// kube-proxy sends a cluster IP's traffic to any of the Service's endpoints.
    fn behind(&self, key: &NamespacedName) -> Result<(), Foreign> {
        let mut addresses = addresses_of(key, self.store).filter(|_| self.applies_to(&key.namespace));
        addresses.try_for_each(|address| direct(self.store.addresses().owner(address, &key.namespace)))
    }

    fn is_restricted_from(&mut self, namespace: &str, key: &NamespacedName) -> bool {
        let store = self.store;
        *key.namespace != *namespace
            && (self.restricted.entry(key.namespace.clone()))
                .or_insert_with(|| RestrictedServices::of(&key.namespace, store))
                .covers(key, store)
    }
}

/// Where the ingress-nginx dialect is served too, its ExternalNames for shared Services are resolved. This says
/// whether a route that does not have that dialect leads to one. `service` looks one up.
pub(crate) fn names_shared_service<'a>(
    (namespace, mut host): (&str, &'a str),
    (store, options): (&Store, &Options),
    mut service: impl FnMut(&NamespacedName) -> Option<&'a Arc<Service>>,
) -> bool {
    if !options.may_serve_nginx() || !Isolation::new(store, options).applies_to(namespace) {
        return false;
    }
    for _ in 0..LONGEST_CHAIN {
        let key = match ClusterName::parse(host) {
            Some(ClusterName::Service(key)) => key,
            Some(ClusterName::MaybeService(key)) if service(&key).is_some() => key,
            _ => return false,
        };
        match service(&key).and_then(|it| it.spec.external_name.as_ref()) {
            Some(next) => host = next,
            None => return *key.namespace != *namespace,
        }
    }
    false
}

fn direct(owner: Owner) -> Result<(), Foreign> {
    match owner {
        Owner::OwnPod | Owner::Outside => Ok(()),
        Owner::OtherPod => Err(Foreign::Pod),
        Owner::Node => Err(Foreign::Node),
        Owner::Service(_) | Owner::LoadBalancer => Err(Foreign::Service),
    }
}

fn addresses_of<'a>(service: &NamespacedName, store: &'a Store) -> impl Iterator<Item = IpAddr> + use<'a> {
    store.slices_of(service).iter().flat_map(|slice| &slice.endpoints).map(|endpoint| endpoint.address)
}
