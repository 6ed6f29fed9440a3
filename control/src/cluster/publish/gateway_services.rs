//! Keeps a Service for each Gateway that needs its own address, and finds those addresses.
//!
//! Each is a copy of our own Service with other ports, and is owned by it, so that none outlives an uninstall.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use compiler::gateway::{PublicPort, ServiceWish};
use compiler::objects::Kind;
use compiler::objects::gateway::Body;
use compiler::{NamespacedName, Status};
use http::Method;
use postern_core::spec::Name;
use serde_json::{Map, Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::addresses::{Addresses, of_service};
use super::reconciler::{Progress, Reconciler, Write};
use super::view::View;
use super::writer::{Trouble, Writer};
use super::{Election, next_view};
use crate::cluster::api::{ApiError, collection, items};

/// Its value is the name of our own Service.
const OWNER_LABEL: &str = "postern.dev/gateway-service-of";
const GATEWAY_LABEL: &str = "gateway.networking.k8s.io/gateway-name";
const GATEWAY_ANNOTATION: &str = "postern.dev/gateway";
/// The labels and annotations that we wrote, so that we can tell one that is no longer wanted from another's.
const KEYS_ANNOTATION: &str = "postern.dev/managed-keys";
/// An annotation with any of these in its key, whatever the case, names one object, balancer or address. It must
/// not be on a second Service.
const PERSONAL_ANNOTATIONS: &[&str] = &[
    "argocd.argoproj.io/",
    "external-dns.",
    "helm.sh/",
    "kubectl.kubernetes.io/",
    "lbipam.cilium.io/",
    "loadbalancerips",
    "allow-shared-ip",
    "eip-allocations",
    "private-ipv4-addresses",
    "ipv6-addresses",
    "pip-name",
    "dns-label-name",
    "load-balancer-ip-addresses",
    "load-balancer-ipv4",
    "load-balancer-ipv6",
    "load-balancer-id",
    "load-balancer-name",
    "load-balancer-address",
    "loadbalancer-id",
    "loadbalancer-name",
    "hetzner.cloud/name",
    "hetzner.cloud/hostname",
    "hetzner.cloud/id",
    "cloud.google.com/neg-status",
];
const COPIED_FIELDS: [&str; 7] = [
    "type",
    "selector",
    "externalTrafficPolicy",
    "internalTrafficPolicy",
    "ipFamilyPolicy",
    "loadBalancerClass",
    "loadBalancerSourceRanges",
];
/// While a balancer is being made.
const EAGER_POLL: Duration = Duration::from_millis(500);

/// By Gateway, each with the wish that its Service now meets.
pub(super) type Placements = BTreeMap<NamespacedName, Result<(ServiceWish, Addresses), String>>;

/// Never returns. `shared` are the addresses at which a NodePort Service is reached.
pub(super) async fn keep(
    writer: Writer,
    options: &Election,
    shared: watch::Receiver<Addresses>,
    mut views: watch::Receiver<Arc<View>>,
    placements: watch::Sender<Placements>,
) {
    let Some(template) = views.borrow().gateways.services.clone() else {
        return std::future::pending().await;
    };
    let path = collection(Kind::Service, Some(&template.namespace));
    let mut keeper = Keeper { path, reconciler: Reconciler::new(writer.clone()), writer, template, shared };
    let mut trouble = Trouble::default();
    let wanted = |views: &mut watch::Receiver<Arc<View>>| views.borrow_and_update().gateways_with_services();
    loop {
        // Without the whole picture, every Service would look unwanted.
        let Some(gateways) = wanted(&mut views) else {
            next_view(&mut views, None).await;
            continue;
        };
        let changed = Instant::now();
        loop {
            let classless = views.borrow().classless.clone();
            let wait = match keeper.reconcile(&gateways, &classless).await {
                Ok(found) => {
                    trouble.clear();
                    let is_waiting =
                        found.values().any(|it| it.as_ref().is_ok_and(|(_, addresses)| addresses.is_empty()));
                    placements.send_if_modified(|known| std::mem::replace(known, found) != *known);
                    let usual = options.lease_duration / if gateways.is_empty() { 1 } else { 3 };
                    let poll =
                        if is_waiting { (changed.elapsed() / 4).max(EAGER_POLL).min(usual) } else { usual };
                    keeper.reconciler.due().map_or(poll, |retry| poll.min(retry - Instant::now()))
                }
                Err(error) => {
                    sleep(trouble.report("keep the Gateways' Services (see --gateway-services)", &error))
                        .await;
                    Duration::ZERO
                }
            };
            let is_same = |now: &Vec<Arc<Status>>| {
                now.iter()
                    .map(|it| (&it.resource, it.service()))
                    .eq(gateways.iter().map(|it| (&it.resource, it.service())))
            };
            let differs = async {
                while wanted(&mut views).as_ref().is_some_and(is_same) {
                    next_view(&mut views, None).await;
                }
            };
            if timeout_at(Instant::now() + wait, differs).await.is_ok() {
                break;
            }
        }
    }
}

struct Keeper {
    writer: Writer,
    template: NamespacedName,
    path: String,
    shared: watch::Receiver<Addresses>,
    reconciler: Reconciler<ServiceWrite>,
}

#[derive(Clone)]
struct ServiceWrite {
    key: NamespacedName,
    method: Method,
    body: Value,
}

impl Keeper {
    async fn reconcile(
        &mut self,
        gateways: &[Arc<Status>],
        classless: &BTreeSet<String>,
    ) -> Result<Placements, ApiError> {
        let (writer, template, path) = (self.writer.clone(), self.template.clone(), self.path.clone());
        let listed: Value =
            writer.get(&format!("{path}?labelSelector={OWNER_LABEL}%3D{}", template.name)).await?;
        let mut existing: BTreeMap<&str, &Value> =
            items(&listed["items"]).filter_map(|it| Some((it["metadata"]["name"].as_str()?, it))).collect();
        let model = match gateways {
            [] => Value::Null,
            _ => writer.get(&format!("{path}/{}", template.name)).await?,
        };
        let (mut wanted, mut writes) = (Vec::new(), BTreeMap::new());
        for (status, wish) in gateways.iter().filter_map(|status| Some((status, status.service()?))) {
            let current = existing.remove(&*wish.key.name);
            if wish.ports.is_empty() || (current.is_none() && !wish.follows_gateway) {
                continue;
            }
            let desired = self.desired(&model, status, wish, current);
            if let Some((method, body)) = change(desired, current) {
                let key = template.sibling(&wish.key.name);
                writes.insert(key.name.clone(), ServiceWrite { key, method, body });
            }
            wanted.push((status, wish, current));
        }
        existing.retain(|_, service| {
            let gateway = service["metadata"]["annotations"][GATEWAY_ANNOTATION].as_str().unwrap_or_default();
            service["metadata"]["deletionTimestamp"].is_null() && !classless.contains(gateway)
        });
        let deletions = existing.into_iter().map(|(name, unwanted)| ServiceWrite {
            key: template.sibling(&name.into()),
            method: Method::DELETE,
            body: json!({"preconditions": {"uid": unwanted["metadata"]["uid"]}}),
        });
        self.reconciler.plan(writes.values().cloned().chain(deletions));
        let mut written = BTreeMap::new();
        while !self.reconciler.is_idle() {
            written.extend(self.reconciler.next().await.map(|(write, service)| (write.key.name, service)));
        }
        let mut placements = Placements::new();
        for (status, wish, current) in wanted {
            let name = &wish.key.name;
            let placement = match writes.get(name).map(|write| self.reconciler.progress(write)) {
                Some(Progress::Conflict(error) | Progress::Refused(error)) => {
                    Err(format!("cannot write the Service {}: {error}", wish.key))
                }
                _ => {
                    let service = written.get(name).or(current).unwrap_or(&Value::Null);
                    Ok((wish.clone(), of_service(service).unwrap_or_else(|| self.shared.borrow().clone())))
                }
            };
            placements.insert(status.resource.key(), placement);
        }
        Ok(placements)
    }

    fn desired(&self, model: &Value, status: &Status, wish: &ServiceWish, current: Option<&Value>) -> Value {
        let resource = &status.resource;
        let inherited = model["metadata"]["annotations"].as_object().into_iter().flatten();
        let inherited = inherited.filter(|(key, _)| {
            !PERSONAL_ANNOTATIONS.iter().any(|part| key.to_ascii_lowercase().contains(part))
        });
        let mut annotations: Map<_, _> = inherited.map(|(key, value)| (key.clone(), value.clone())).collect();
        let mut labels = Map::new();
        let mut spec: Map<_, _> =
            COPIED_FIELDS.iter().map(|field| ((*field).to_owned(), model["spec"][field].clone())).collect();
        if let Some(current) = current.filter(|_| !wish.follows_gateway) {
            // What the Gateway once put there stays as it is.
            for (field, key) in managed_keys(current) {
                let all = if field == "labels" { &mut labels } else { &mut annotations };
                if let Some(value) = current["metadata"][field].get(key) {
                    all.entry(key).or_insert(value.clone());
                }
            }
        } else if let Body::Gateway(gateway) = &resource.body {
            let own = &gateway.infrastructure;
            for (all, own) in [(&mut labels, &own.labels), (&mut annotations, &own.annotations)] {
                // The operator's win, so that a Gateway cannot make an internal balancer public.
                for (key, value) in own {
                    all.entry(&**key).or_insert(json!(value));
                }
            }
            let address = gateway.addresses.iter().find_map(|address| address.value.parse::<IpAddr>().ok());
            spec.insert(
                "loadBalancerIP".to_owned(),
                json!(address.filter(|_| model["spec"]["type"] == "LoadBalancer")),
            );
        }
        let keys = [("labels", &labels), ("annotations", &annotations)].into_iter();
        let keys =
            Vec::from_iter(keys.flat_map(|(field, all)| all.keys().map(move |key| format!("{field}:{key}"))));
        annotations.insert(KEYS_ANNOTATION.to_owned(), keys.join(" ").into());
        annotations.insert(GATEWAY_ANNOTATION.to_owned(), resource.key().to_string().into());
        labels.insert(OWNER_LABEL.to_owned(), json!(self.template.name));
        // A label's value is shorter than a name may be.
        if resource.metadata.name.len() <= 63 {
            labels.insert(GATEWAY_LABEL.to_owned(), json!(resource.metadata.name));
        }
        let port = |(PublicPort { number, is_udp }, target): (&PublicPort, _)| {
            let (name, protocol) = if *is_udp { ("udp", "UDP") } else { ("port", "TCP") };
            json!({"name": format!("{name}-{number}"), "port": number, "targetPort": target, "protocol": protocol})
        };
        spec.insert("ports".to_owned(), wish.ports.iter().map(port).collect());
        let owner = json!({"apiVersion": "v1", "kind": "Service", "name": self.template.name, "uid": model["metadata"]["uid"]});
        json!({
            "metadata": {"name": wish.key.name, "labels": labels, "annotations": annotations, "ownerReferences": [owner]},
            "spec": spec,
        })
    }
}

impl Write for ServiceWrite {
    type Key = Name;
    /// The Service as it then is.
    type Output = Value;

    fn key(&self) -> Name {
        self.key.name.clone()
    }

    fn namespace(&self) -> &Name {
        &self.key.namespace
    }

    fn describe(&self) -> String {
        format!("write the Service {}", self.key.name)
    }

    async fn send(&self, writer: &Writer) -> Result<Value, ApiError> {
        let all = collection(Kind::Service, Some(&self.key.namespace));
        let target = if self.creates() { all } else { format!("{all}/{}", self.key.name) };
        writer.write("Service", self.method.clone(), &target, &self.body).await
    }

    fn creates(&self) -> bool {
        self.method == Method::POST
    }
}

/// What to send, unless the Service is right already.
fn change(mut desired: Value, current: Option<&Value>) -> Option<(Method, Value)> {
    let Some(current) = current else { return Some((Method::POST, desired)) };
    for (field, key) in managed_keys(current) {
        if let Some(entries) = desired["metadata"].get_mut(field).and_then(Value::as_object_mut) {
            entries.entry(key).or_insert(Value::Null);
        }
    }
    // A merge patch would leave a label that has gone from the selector.
    for key in current["spec"]["selector"].as_object().into_iter().flat_map(Map::keys) {
        if let Some(selector) = desired["spec"]["selector"].as_object_mut() {
            selector.entry(key).or_insert(Value::Null);
        }
    }
    (!is_met(&desired, current)).then_some((Method::PATCH, desired))
}

/// Each label or annotation that we wrote, after the name of its field.
fn managed_keys(service: &Value) -> impl Iterator<Item = (&str, &str)> {
    let written = service["metadata"]["annotations"][KEYS_ANNOTATION].as_str().unwrap_or_default();
    written.split(' ').filter_map(|entry| entry.split_once(':'))
}

/// Whether `current` has all that is `desired`, whatever the API server and others have added.
fn is_met(desired: &Value, current: &Value) -> bool {
    match (desired, current) {
        (Value::Object(fields), _) => fields.iter().all(|(name, value)| is_met(value, &current[name])),
        (Value::Array(wanted), Value::Array(found)) => {
            wanted.len() == found.len()
                && wanted.iter().zip(found).all(|(wanted, found)| is_met(wanted, found))
        }
        _ => desired == current,
    }
}
