//! Where clients reach us: the addresses that go into each Ingress's status.
//!
//! Only the leader needs them and they seldom change, so it polls, and no replica watches Pods or Nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use compiler::NamespacedName;
use compiler::key::is_dns_name;
use compiler::objects::{Kind, LoadBalancerAddress};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Publishing;
use super::writer::{Trouble, Writer};
use crate::cluster::api::{ApiError, collection, items};

/// Labels that differ between the Pods of one installation, at least during an upgrade.
const PASSING_LABELS: [&str; 7] = [
    "app.kubernetes.io/version",
    "controller-revision-hash",
    "helm.sh/chart",
    "pod-template-generation",
    "pod-template-hash",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];
/// The labels that name an installation. A Pod that has them all is matched by them alone.
const NAMING_LABELS: [&str; 2] = ["app.kubernetes.io/instance", "app.kubernetes.io/name"];
const NODE_MEMORY: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub enum AddressSource {
    Fixed(Vec<Address>),
    Service(NamespacedName),
    /// The nodes that run a ready Pod like our own.
    Nodes,
}

/// It sorts and serialises as an entry of `status.loadBalancer.ingress`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Address {
    Ip(IpAddr),
    Hostname(String),
}

pub(crate) type Addresses = BTreeSet<Address>;

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
        let is_numeric = name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        match name.parse::<IpAddr>() {
            Ok(address) => Ok(Self::Ip(address.to_canonical())),
            Err(_) if is_dns_name(&name) && !is_numeric => Ok(Self::Hostname(name)),
            Err(_) => Err("write an IP address or a DNS name, such as `203.0.113.7` or `lb.example.com`"),
        }
    }
}

/// The addresses in a status, in whatever order and field they were written.
pub(crate) fn in_status(entries: &[LoadBalancerAddress]) -> Addresses {
    let texts = entries.iter().flat_map(|entry| [&entry.ip, &entry.hostname]).flatten();
    texts.filter_map(|text| text.parse().ok()).collect()
}

/// Keeps `found` current. A failed look-up, or one that finds nothing, leaves it as it was.
pub(super) async fn follow(
    writer: Writer,
    source: &AddressSource,
    publishing: &Publishing,
    namespace: &str,
    found: watch::Sender<Addresses>,
) {
    let (options, prefers_internal) = (&publishing.election, publishing.prefers_internal_addresses);
    let mut finder =
        Finder { writer, namespace, pod_name: &options.pod_name, prefers_internal, nodes: BTreeMap::new() };
    let (mut trouble, mut was_empty) = (Trouble::default(), false);
    loop {
        let (outcome, interval) = match source {
            AddressSource::Fixed(addresses) => (Ok(addresses.iter().cloned().collect()), Duration::MAX),
            AddressSource::Service(key) => (finder.of_service(key).await, options.lease_duration / 3),
            AddressSource::Nodes => (finder.of_nodes().await, options.lease_duration),
        };
        let wait = match outcome {
            Ok(addresses) if addresses.is_empty() => {
                if !std::mem::replace(&mut was_empty, true) {
                    tracing::info!("there is no address to publish yet, so no status is changed");
                }
                options.lease_duration / 3
            }
            Ok(addresses) => {
                trouble.clear();
                was_empty = false;
                if *found.borrow() != addresses {
                    tracing::info!(?addresses, "publishing");
                    found.send_replace(addresses);
                }
                interval
            }
            Err(error) => trouble.report(
                "find the addresses to publish (see --publish-service and --publish-address)",
                &error,
            ),
        };
        sleep(wait).await;
    }
}

struct Finder<'a> {
    writer: Writer,
    namespace: &'a str,
    pod_name: &'a str,
    prefers_internal: bool,
    nodes: BTreeMap<String, (Addresses, Instant)>,
}

impl Finder<'_> {
    async fn of_service(&mut self, key: &NamespacedName) -> Result<Addresses, ApiError> {
        let path = format!("{}/{}", collection(Kind::Service, Some(&key.namespace)), key.name);
        match of_service(&self.writer.get(&path).await?) {
            Some(addresses) => Ok(addresses),
            None => self.of_nodes().await,
        }
    }

    async fn of_nodes(&mut self) -> Result<Addresses, ApiError> {
        let pods = format!("/api/v1/namespaces/{}/pods", self.namespace);
        let own: Pod = self.writer.get(&format!("{pods}/{}", self.pod_name)).await?;
        let siblings = match own.selector() {
            Some(query) => self.writer.get::<PodList>(&format!("{pods}?{query}")).await?.items,
            None => vec![own],
        };
        let names: BTreeSet<String> = siblings.into_iter().filter_map(Pod::serving_node).collect();
        self.nodes.retain(|name, (_, read)| names.contains(name) && read.elapsed() < NODE_MEMORY);
        for name in names {
            if !self.nodes.contains_key(&name) {
                match self.writer.get(&format!("/api/v1/nodes/{name}")).await {
                    Ok(node) => {
                        drop(self.nodes.insert(name, (of_node(&node, self.prefers_internal), Instant::now())))
                    }
                    Err(error) if error.is(http::StatusCode::NOT_FOUND) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(self.nodes.values().flat_map(|(addresses, _)| addresses).cloned().collect())
    }
}

/// `None` if clients reach the Service at the nodes' own addresses.
pub(super) fn of_service(service: &Value) -> Option<Addresses> {
    let spec = &service["spec"];
    let external = parsed(items(&spec["externalIPs"]));
    Some(match spec["type"].as_str() {
        Some("LoadBalancer") => {
            let balancers = items(&service["status"]["loadBalancer"]["ingress"]);
            &parsed(balancers.flat_map(|entry| [&entry["ip"], &entry["hostname"]])) | &external
        }
        Some("ExternalName") => parsed([&spec["externalName"]]),
        _ if !external.is_empty() => external,
        Some("NodePort") => return None,
        _ => parsed(items(&spec["clusterIPs"]).filter(|address| *address != "None")),
    })
}

fn of_node(node: &Value, prefers_internal: bool) -> Addresses {
    let of_type = |wanted| {
        let entries = items(&node["status"]["addresses"]).filter(|entry| entry["type"] == wanted);
        parsed(entries.map(|entry| &entry["address"]))
    };
    Some(of_type("ExternalIP"))
        .filter(|found| !found.is_empty() && !prefers_internal)
        .unwrap_or_else(|| of_type("InternalIP"))
}

fn parsed<'a>(texts: impl IntoIterator<Item = &'a Value>) -> Addresses {
    texts.into_iter().filter_map(|text| text.as_str()?.parse().ok()).collect()
}

#[derive(Deserialize)]
struct PodList {
    items: Vec<Pod>,
}

/// Typed, unlike the rest, because a DaemonSet's list may be megabytes long.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: PodFields,
    spec: PodFields,
    status: PodFields,
}

/// The few fields that we read, of whichever part.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodFields {
    labels: BTreeMap<String, String>,
    deletion_timestamp: Option<String>,
    node_name: Option<String>,
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

impl Pod {
    /// A query for the Pods of the same installation. An empty selector would match every Pod.
    fn selector(&self) -> Option<String> {
        let labels = &self.metadata.labels;
        let is_named = NAMING_LABELS.iter().all(|key| labels.contains_key(*key));
        let shared = labels.iter().filter(|(key, _)| match is_named {
            true => NAMING_LABELS.contains(&key.as_str()),
            false => !PASSING_LABELS.contains(&key.as_str()),
        });
        let selector = shared.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
        let mut query = form_urlencoded::Serializer::new(String::new());
        (!selector.is_empty()).then(|| query.append_pair("labelSelector", &selector).finish())
    }

    fn serving_node(self) -> Option<String> {
        let is_ready = self.status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True");
        self.spec.node_name.filter(|_| is_ready && self.metadata.deletion_timestamp.is_none())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_type_of_service_gives_the_addresses_that_clients_use() {
        let found = |spec: Value| {
            let balancers =
                json!([{"hostname": "203.0.113.9"}, {"hostname": "lb.test", "ip": "203.0.113.10"}]);
            json!(of_service(&json!({"spec": spec, "status": {"loadBalancer": {"ingress": balancers}}})))
        };
        assert_eq!(
            found(json!({"type": "LoadBalancer", "externalIPs": ["203.0.113.9"]})),
            json!([{"ip": "203.0.113.9"}, {"ip": "203.0.113.10"}, {"hostname": "lb.test"}])
        );
        assert_eq!(found(json!({"type": "NodePort", "clusterIPs": ["10.0.0.1"]})), Value::Null);
        assert_eq!(found(json!({"type": "NodePort", "externalIPs": ["::1"]})), json!([{"ip": "::1"}]));
        assert_eq!(
            found(json!({"type": "ClusterIP", "clusterIPs": ["10.0.0.1"]})),
            json!([{"ip": "10.0.0.1"}])
        );
        assert_eq!(found(json!({"type": "ClusterIP", "clusterIPs": ["None"]})), json!([]));
        assert_eq!(
            found(json!({"type": "ExternalName", "externalName": "A.test."})),
            json!([{"hostname": "a.test"}])
        );
    }

    #[test]
    fn a_mistyped_address_is_not_taken_for_a_name() {
        for text in ["", "10.0.0.256", "10.0.0.1:80", "https://lb.test"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
