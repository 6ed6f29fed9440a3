//! Pod and Node, of which only the addresses matter.

use std::net::IpAddr;

use ipnet::IpNet;
use postern_core::spec::Name;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::NamespacedName;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Written<PodSpec, PodStatus>")]
pub struct Pod {
    pub metadata: NamespacedName,
    /// None once it has finished, since another Pod may then have them.
    pub addresses: Box<[IpAddr]>,
    pub uses_host_network: bool,
    pub is_terminating: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Written<NodeSpec, NodeStatus>")]
pub struct Node {
    pub metadata: NamespacedName,
    pub addresses: Box<[IpAddr]>,
    pub pod_ranges: Box<[IpNet]>,
}

#[derive(Deserialize)]
struct Written<Spec, Status> {
    metadata: WrittenMetadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WrittenMetadata {
    name: Name,
    #[serde(default)]
    namespace: Name,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    host_network: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    #[serde(rename = "podIPs")]
    addresses: Vec<WrittenAddress>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    #[serde(rename = "podCIDRs")]
    pod_ranges: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    addresses: Vec<WrittenAddress>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenAddress {
    #[serde(alias = "ip")]
    address: String,
}

impl From<Written<PodSpec, PodStatus>> for Pod {
    fn from(Written { metadata, spec, status }: Written<PodSpec, PodStatus>) -> Self {
        let status = status.filter(|it| !matches!(&*it.phase, "Succeeded" | "Failed")).unwrap_or_default();
        Self {
            metadata: NamespacedName { name: metadata.name, namespace: metadata.namespace },
            addresses: parsed(&status.addresses).collect(),
            uses_host_network: spec.is_some_and(|spec| spec.host_network),
            is_terminating: metadata.deletion_timestamp.is_some(),
        }
    }
}

impl From<Written<NodeSpec, NodeStatus>> for Node {
    fn from(Written { metadata, spec, status }: Written<NodeSpec, NodeStatus>) -> Self {
        Self {
            metadata: NamespacedName { name: metadata.name, namespace: metadata.namespace },
            addresses: parsed(&status.unwrap_or_default().addresses).collect(),
            pod_ranges: spec.unwrap_or_default().pod_ranges.iter().filter_map(|it| it.parse().ok()).collect(),
        }
    }
}

/// A node also lists its host names.
fn parsed(written: &[WrittenAddress]) -> impl Iterator<Item = IpAddr> {
    written.iter().filter_map(|it| it.address.parse().ok())
}
