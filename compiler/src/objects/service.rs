//! Service and EndpointSlice. A list that is mostly empty is a `ThinVec`, which then takes one word.

use std::net::IpAddr;
use std::sync::Arc;

use postern_core::spec::{Name, ServicePort, Via};
use serde::{Deserialize, Deserializer};
use thin_vec::ThinVec;

use super::metadata::{default_namespace, namespace};
use super::or_default;
use crate::NamespacedName;
use crate::recent::{self, MAX_ITEMS, Recent};

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Service {
    pub metadata: NamespacedName,
    #[serde(default)]
    pub spec: ServiceSpec,
    #[serde(default, deserialize_with = "or_default")]
    pub status: ServiceStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "WrittenSpec")]
pub struct ServiceSpec {
    pub ports: Arc<[Port]>,
    /// Set only when the type is ExternalName.
    pub external_name: Option<Name>,
    pub cluster_ip: Option<IpAddr>,
    /// Of the other family, for a dual-stack Service.
    pub second_cluster_ip: Option<IpAddr>,
    pub primary_family: Family,
    /// Whoever writes the Service chooses these.
    pub external_ips: ThinVec<IpAddr>,
    /// It has a `trafficDistribution`, so its endpoints' hints count without a flag.
    pub prefers_near: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "WrittenStatus")]
pub struct ServiceStatus {
    pub load_balancer_ips: ThinVec<IpAddr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Family {
    #[default]
    V4,
    V6,
}

/// A port of a Service or of a slice. The two are joined by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "WrittenPort")]
pub struct Port {
    pub name: Name,
    /// Absent unless it is a TCP port with a valid number.
    pub number: Option<u16>,
    /// The same for a UDP port.
    pub udp_number: Option<u16>,
    pub app_protocol: Option<Name>,
    /// A Service's `targetPort`.
    pub target: Option<ServicePort>,
    /// What the store last knew this number as, if it was renamed.
    pub former_name: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "WrittenSlice")]
pub struct EndpointSlice {
    pub metadata: NamespacedName,
    pub service: Option<Name>,
    pub ports: Arc<[Port]>,
    /// Only those that may be given traffic.
    pub endpoints: Box<[Endpoint]>,
    /// The others, which are only ever reported.
    pub unready: ThinVec<IpAddr>,
    /// The zones that should use each endpoint, if its Service asks for topology-aware routing.
    pub hints: ThinVec<(IpAddr, Name)>,
    /// The same for nodes.
    pub node_hints: ThinVec<(IpAddr, Name)>,
    /// The name of each endpoint's Pod, which is only ever reported.
    pub pods: Box<[(IpAddr, Name)]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub address: IpAddr,
    /// If not, it is terminating but still serving.
    pub ready: bool,
}

impl Service {
    pub fn cluster_ips(&self) -> impl Iterator<Item = IpAddr> {
        self.spec.cluster_ip.into_iter().chain(self.spec.second_cluster_ip)
    }

    /// The TCP port that a route means.
    pub fn port(&self, wanted: &ServicePort) -> Option<&Port> {
        self.port_via(wanted, Via::Endpoints)
    }

    pub fn port_via(&self, wanted: &ServicePort, via: Via) -> Option<&Port> {
        self.spec.ports.iter().find(|port| match wanted {
            ServicePort::Number(number) => port.number_via(via) == Some(*number),
            ServicePort::Name(name) => port.number_via(via).is_some() && port.name == *name,
        })
    }

    /// The number that ingress-nginx uses in place of `wanted`. It takes the first port whose number, name or
    /// `targetPort` is the one wanted, and dials an ExternalName on its port's `targetPort`.
    pub fn port_by_target(&self, wanted: &ServicePort) -> Option<u16> {
        let named = self.port(wanted);
        if self.spec.external_name.is_some() {
            let Some(ServicePort::Number(target @ 1..)) = named?.target else { return None };
            return Some(target);
        }
        let mut earlier = self.spec.ports.iter().take_while(|port| Some(*port) != named);
        earlier.find_map(|port| port.number.filter(|_| port.target.as_ref() == Some(wanted)))
    }
}

impl Port {
    pub fn number_via(&self, via: Via) -> Option<u16> {
        if via == Via::Udp { self.udp_number } else { self.number }
    }
}

impl EndpointSlice {
    pub fn service_key(&self) -> Option<NamespacedName> {
        Some(NamespacedName::new(self.metadata.namespace.clone(), self.service.clone()?))
    }
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenSpec {
    r#type: String,
    #[serde(deserialize_with = "ports")]
    ports: Arc<[Port]>,
    external_name: Name,
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    #[serde(rename = "clusterIPs", deserialize_with = "or_default")]
    cluster_ips: Vec<String>,
    ip_families: Vec<String>,
    #[serde(rename = "externalIPs", deserialize_with = "or_default")]
    external_ips: Vec<String>,
    traffic_distribution: Option<String>,
}

impl From<WrittenSpec> for ServiceSpec {
    fn from(spec: WrittenSpec) -> Self {
        let is_v6 = spec.ip_families.first().is_some_and(|family| family == "IPv6");
        Self {
            ports: spec.ports,
            external_name: (spec.r#type == "ExternalName").then_some(spec.external_name),
            cluster_ip: spec.cluster_ip.parse().ok(),
            second_cluster_ip: spec.cluster_ips.get(1).and_then(|address| address.parse().ok()),
            primary_family: if is_v6 { Family::V6 } else { Family::V4 },
            prefers_near: spec.traffic_distribution.is_some(),
            external_ips: spec.external_ips.iter().filter_map(|text| address(text)).collect(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenStatus {
    load_balancer: Option<LoadBalancer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LoadBalancer {
    ingress: Option<Vec<LoadBalancerIngress>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LoadBalancerIngress {
    ip: Option<String>,
}

impl From<WrittenStatus> for ServiceStatus {
    fn from(status: WrittenStatus) -> Self {
        let points = status.load_balancer.and_then(|it| it.ingress).unwrap_or_default();
        Self { load_balancer_ips: points.iter().filter_map(|it| address(it.ip.as_ref()?)).collect() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenPort {
    name: Option<Name>,
    port: Option<i32>,
    protocol: Option<String>,
    app_protocol: Option<Name>,
    target_port: Option<NumberOrName>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum NumberOrName {
    Number(u16),
    /// From a file, a number is text too.
    Text(Name),
}

impl From<WrittenPort> for Port {
    fn from(port: WrittenPort) -> Self {
        let is_tcp = matches!(port.protocol.as_deref(), None | Some("" | "TCP"));
        let number = port.port.and_then(|number| u16::try_from(number).ok()).filter(|number| *number != 0);
        Self {
            name: port.name.unwrap_or_default(),
            number: number.filter(|_| is_tcp),
            udp_number: number.filter(|_| port.protocol.as_deref() == Some("UDP")),
            app_protocol: port.app_protocol,
            target: port.target_port.map(|target| match target {
                NumberOrName::Number(number) => ServicePort::Number(number),
                NumberOrName::Text(text) => text.parse().map_or(ServicePort::Name(text), ServicePort::Number),
            }),
            former_name: None,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WrittenSlice {
    metadata: SliceMetadata,
    #[serde(default)]
    address_type: String,
    #[serde(default, deserialize_with = "ports")]
    ports: Arc<[Port]>,
    #[serde(default, deserialize_with = "or_default")]
    endpoints: Vec<WrittenEndpoint>,
}

#[derive(Deserialize)]
struct SliceMetadata {
    name: Name,
    #[serde(default = "default_namespace", deserialize_with = "namespace")]
    namespace: Name,
    #[serde(default)]
    labels: SliceLabels,
}

#[derive(Default, Deserialize)]
struct SliceLabels {
    #[serde(default, rename = "kubernetes.io/service-name", deserialize_with = "recent::optional_name")]
    service: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenEndpoint {
    #[serde(deserialize_with = "or_default")]
    addresses: Vec<String>,
    conditions: Conditions,
    #[serde(deserialize_with = "or_default")]
    hints: Hints,
    #[serde(rename = "targetRef", deserialize_with = "or_default")]
    target_ref: TargetRef,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TargetRef {
    kind: Option<String>,
    name: Option<Name>,
}

impl TargetRef {
    fn pod(&self) -> Option<Name> {
        self.name.clone().filter(|_| self.kind.as_deref() == Some("Pod"))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Hints {
    #[serde(deserialize_with = "or_default")]
    for_zones: Vec<Hint>,
    #[serde(deserialize_with = "or_default")]
    for_nodes: Vec<Hint>,
}

#[derive(Deserialize)]
struct Hint {
    name: Name,
}

#[derive(Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

impl From<WrittenSlice> for EndpointSlice {
    fn from(slice: WrittenSlice) -> Self {
        let SliceMetadata { name, namespace, labels } = slice.metadata;
        let endpoints = slice.endpoints.iter().filter(|_| slice.address_type != "FQDN");
        Self {
            metadata: NamespacedName { namespace, name },
            service: labels.service,
            ports: slice.ports,
            unready: endpoints
                .clone()
                .filter(|it| it.usable().is_none())
                .filter_map(WrittenEndpoint::address)
                .collect(),
            hints: endpoints.clone().flat_map(|it| it.hinted(&it.hints.for_zones)).collect(),
            node_hints: endpoints.clone().flat_map(|it| it.hinted(&it.hints.for_nodes)).collect(),
            pods: endpoints.clone().filter_map(|it| it.address().zip(it.target_ref.pod())).collect(),
            endpoints: endpoints.filter_map(WrittenEndpoint::usable).collect(),
        }
    }
}

impl WrittenEndpoint {
    fn usable(&self) -> Option<Endpoint> {
        let Conditions { ready, serving, terminating } = self.conditions;
        let ready = ready.unwrap_or(true);
        let draining = serving.unwrap_or(true) && terminating.unwrap_or(false);
        (ready || draining).then_some(Endpoint { address: self.address()?, ready })
    }

    fn hinted(&self, hints: &[Hint]) -> impl Iterator<Item = (IpAddr, Name)> {
        hints.iter().filter_map(|hint| Some((self.address()?, hint.name.clone())))
    }

    /// Kubernetes gives no meaning to an endpoint's other addresses.
    fn address(&self) -> Option<IpAddr> {
        address(self.addresses.first()?)
    }
}

fn ports<'de, D: Deserializer<'de>>(input: D) -> Result<Arc<[Port]>, D::Error> {
    thread_local!(static RECENT: Recent<Arc<[Port]>> = Recent::new());
    let ports: Arc<[Port]> = or_default(input)?;
    Ok(if ports.len() > MAX_ITEMS { ports } else { RECENT.with(|recent| recent.share(ports)) })
}

/// Kubernetes takes leading zeros as decimal, so kube-proxy sends traffic to such an address.
fn address(text: &str) -> Option<IpAddr> {
    let padded = || {
        let octets: Vec<u8> = text.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
        <[u8; 4]>::try_from(octets).ok().map(IpAddr::from)
    };
    text.parse().ok().or_else(padded)
}
