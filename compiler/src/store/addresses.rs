//! Whose each address in the cluster is. Only what tenants cannot write counts against another namespace: the status
//! of a Pod, a node or a Service, and the cluster IPs that the API server gives out. A slice's labels and `targetRef`
//! prove nothing.

use std::collections::BTreeSet;
use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use postern_core::spec::Name;

use crate::NamespacedName;
use crate::objects::{Kind, Node, Pod, Service};

#[derive(Clone, Default)]
pub struct Addresses {
    /// An address has several holders on the host's network, and while it passes from one Pod to the next.
    holders: BTreeSet<(IpAddr, Role, NamespacedName)>,
    pods: HashMap<NamespacedName, (Role, Box<[IpAddr]>)>,
    nodes: HashMap<NamespacedName, Node>,
    pub sees_one_namespace: bool,
    /// Those of Pod and Node that we may not list.
    denied: BTreeSet<Kind>,
    /// Those whose holders have changed.
    moved: HashSet<IpAddr>,
    have_all_moved: bool,
}

/// Whose an address is, as one namespace sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner<'a> {
    OwnPod,
    OtherPod,
    Node,
    /// It is a cluster IP, of any namespace.
    Service(&'a NamespacedName),
    /// It is the address of one or more Services' load balancer.
    LoadBalancer,
    Outside,
}

/// In the order in which they are trusted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Pod,
    /// Its address may be another Pod's already.
    TerminatingPod,
    HostNetworkPod,
    Service,
    Node,
    /// Some load balancers have the nodes' addresses.
    LoadBalancer,
    ExternalIp,
}

impl Addresses {
    pub fn owner(&self, address: IpAddr, namespace: &str) -> Owner<'_> {
        let (address, sees_pods) = (address.to_canonical(), !self.denied.contains(&Kind::Pod));
        let holders = self.holders_from(address, Role::Pod);
        let Some((_, role, key)) = holders.clone().next().filter(|(_, role, _)| *role != Role::ExternalIp)
        else {
            // Other namespaces' Pods are out of sight, and only the nodes say where Pods are.
            let mut ranges = self.nodes.values().flat_map(|node| &node.pod_ranges);
            let is_unseen_pod =
                self.sees_one_namespace && sees_pods && ranges.any(|it| it.contains(&address));
            return if is_unseen_pod { Owner::OtherPod } else { Owner::Outside };
        };
        let mut trusted = holders.filter(|(_, other, _)| other == role || *other == Role::HostNetworkPod);
        match role {
            Role::Service => Owner::Service(key),
            Role::LoadBalancer => Owner::LoadBalancer,
            Role::ExternalIp => Owner::Outside,
            // Without Pods, one on the host's network cannot be told from its node.
            Role::Node if !sees_pods => Owner::Outside,
            _ if trusted.any(|(.., holder)| *holder.namespace == *namespace) => Owner::OwnPod,
            Role::Pod | Role::TerminatingPod => Owner::OtherPod,
            Role::HostNetworkPod | Role::Node => Owner::Node,
        }
    }

    /// The Services that an address outside the Pods' network leads to. Another namespace's `externalIPs` are left
    /// out, or any tenant could have an outside address refused for all.
    pub fn exposed_at(&self, address: IpAddr, namespace: &str) -> impl Iterator<Item = &NamespacedName> {
        self.holders_from(address.to_canonical(), Role::LoadBalancer)
            .filter(move |(_, role, key)| *role == Role::LoadBalancer || *key.namespace == *namespace)
            .map(|(.., key)| key)
    }

    pub fn denied(&self) -> impl Iterator<Item = Kind> {
        self.denied.iter().copied()
    }

    pub fn set_denied(&mut self, kind: Kind, is_denied: bool) {
        if kind.only_holds_addresses() {
            self.have_all_moved |=
                if is_denied { self.denied.insert(kind) } else { self.denied.remove(&kind) };
        }
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = &NamespacedName> {
        self.pods.keys()
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &NamespacedName> {
        self.nodes.keys()
    }

    pub(super) fn set_pod(&mut self, key: &NamespacedName, pod: Option<&Pod>) {
        let new = pod.filter(|pod| !pod.addresses.is_empty()).map(|pod| (role(pod), pod.addresses.clone()));
        if self.pods.get(key) == new.as_ref() {
            return;
        }
        if let Some((role, addresses)) = self.pods.remove(key) {
            self.replace(key, role, addresses, []);
        }
        if let Some((role, addresses)) = new {
            self.replace(key, role, [], addresses.iter().copied());
            self.pods.insert(key.clone(), (role, addresses));
        }
    }

    pub(super) fn set_node(&mut self, key: &NamespacedName, node: Option<&Node>) {
        if self.nodes.get(key) == node {
            return;
        }
        let old = self.nodes.remove(key);
        self.replace(key, Role::Node, old.iter().flat_map(of_node), node.into_iter().flat_map(of_node));
        self.nodes.extend(node.map(|node| (key.clone(), node.clone())));
        self.have_all_moved |= self.sees_one_namespace;
    }

    pub(super) fn set_service(&mut self, key: &NamespacedName, old: Option<&Service>, new: Option<&Service>) {
        let of = |service: Option<&Service>| {
            service.map_or_else(Default::default, |it| {
                [
                    it.cluster_ips().collect(),
                    it.status.load_balancer_ips.to_vec(),
                    it.spec.external_ips.to_vec(),
                ]
            })
        };
        let roles = [Role::Service, Role::LoadBalancer, Role::ExternalIp];
        for (role, (old, new)) in roles.into_iter().zip(of(old).into_iter().zip(of(new))) {
            if old != new {
                self.replace(key, role, old, new);
            }
        }
    }

    /// A test for the addresses whose owner may have changed since the last call, if there are any.
    pub(super) fn take_moved(&mut self) -> Option<impl Fn(IpAddr) -> bool + use<>> {
        let (moved, all) = (std::mem::take(&mut self.moved), std::mem::take(&mut self.have_all_moved));
        (all || !moved.is_empty())
            .then_some(move |address: IpAddr| all || moved.contains(&address.to_canonical()))
    }

    fn holders_from(
        &self,
        address: IpAddr,
        role: Role,
    ) -> impl Iterator<Item = &(IpAddr, Role, NamespacedName)> + Clone {
        let first = (address, role, NamespacedName::new(Name::default(), Name::default()));
        self.holders.range(first..).take_while(move |(other, ..)| *other == address)
    }

    fn replace(
        &mut self,
        key: &NamespacedName,
        role: Role,
        old: impl IntoIterator<Item = IpAddr>,
        new: impl IntoIterator<Item = IpAddr>,
    ) {
        for address in old {
            self.holders.remove(&(address, role, key.clone()));
            self.moved.insert(address);
        }
        for address in new {
            self.holders.insert((address, role, key.clone()));
            self.moved.insert(address);
        }
    }
}

fn role(pod: &Pod) -> Role {
    match (pod.uses_host_network, pod.is_terminating) {
        (true, _) => Role::HostNetworkPod,
        (false, true) => Role::TerminatingPod,
        (false, false) => Role::Pod,
    }
}

/// The usual network plugins also give the node the first two addresses of its Pods' range.
fn of_node(node: &Node) -> impl Iterator<Item = IpAddr> {
    let bridges = node.pod_ranges.iter().flat_map(|range| {
        let second = match range.network() {
            IpAddr::V4(first) => IpAddr::V4((first.to_bits() | 1).into()),
            IpAddr::V6(first) => IpAddr::V6((first.to_bits() | 1).into()),
        };
        [range.network(), second]
    });
    node.addresses.iter().copied().chain(bridges)
}
