//! Pods without a container engine. The real kube-controller-manager makes Pods and EndpointSlices, and a
//! stand-in for the scheduler and the kubelet runs an echo backend for each Pod, named after it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use crate::{Api, Backend, Cluster, Echo, NAMESPACE, Objects, Process, eventually, object, pod_address};

const NODE: &str = "stand-in";

/// A Deployment and its Service. Another `version` starts a rollout.
pub fn deployment(name: &str, replicas: usize, version: &str) -> Vec<Value> {
    let labels = json!({"app": name});
    let ports = json!([{"name": "http", "containerPort": 8080}]);
    let container = json!({"name": "echo", "image": format!("echo:{version}"), "ports": ports});
    let deployment = json!({
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
    });
    let service = json!({"selector": labels, "ports": [{"name": "http", "port": 80, "targetPort": "http"}]});
    let deployment = object("apps/v1", "Deployment", name, json!({"spec": deployment}));
    (deployment, object("v1", "Service", name, json!({"spec": service}))).objects()
}

pub struct Node {
    api: Api,
    pods: Pods,
    _kubelet: JoinSet<()>,
    _controller_manager: Process,
}

/// Every Pod that has run, by name, with its backends, one for each container port.
type Pods = Arc<Mutex<BTreeMap<String, Vec<Backend>>>>;

impl Node {
    pub async fn start(cluster: &Cluster) -> Self {
        cluster.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}})).await;
        let pods = Pods::default();
        Self {
            api: cluster.api.clone(),
            _kubelet: JoinSet::from_iter([follow(cluster.api.clone(), pods.clone())]),
            pods,
            _controller_manager: cluster.controller_manager(&["deployment", "replicaset", "endpointslice"]),
        }
    }

    /// Waits until the Deployment has all of its new Pods ready and no others, and returns their names.
    pub async fn rolled_out(&self, name: &str) -> Vec<String> {
        eventually(&format!("{name} to roll out"), async || {
            let found =
                self.api.get(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{name}")).await;
            let pods =
                self.api.get(&format!("/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app={name}")).await;
            let (pods, replicas) = (pods["items"].as_array()?, &found["spec"]["replicas"]);
            let done = found["status"]["observedGeneration"] == found["metadata"]["generation"]
                && ["updatedReplicas", "readyReplicas"]
                    .iter()
                    .all(|field| found["status"][field] == *replicas)
                && *replicas == pods.len()
                && pods.iter().all(|pod| pod["status"]["phase"] == "Running" && !is_deleted(pod));
            done.then(|| pods.iter().map(|pod| metadata(pod, "name").to_owned()).collect())
        })
        .await
    }

    /// Crashes the Pod's servers. The cluster is not told, so its endpoint stays ready until it is deleted.
    pub async fn kill(&self, pod: &str) {
        for backend in self.pods.lock().await.get_mut(pod).expect("the Pod ran here") {
            backend.stop().await;
        }
    }

    /// What every Pod so far has received.
    pub async fn requests(&self) -> Vec<Echo> {
        self.pods.lock().await.values().flatten().flat_map(Backend::requests).collect()
    }
}

/// A watch without a version starts with every Pod, so it can simply be opened again.
async fn follow(api: Api, pods: Pods) {
    loop {
        let _ = watch(&api, &pods).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn watch(api: &Api, pods: &Pods) -> anyhow::Result<()> {
    let request = api.request("GET", "/api/v1/pods?watch=true");
    let mut body = request.connect().await?.stream(request).await?.into_body();
    let mut pending = Vec::new();
    while let Some(frame) = body.frame().await {
        pending.extend(frame?.into_data().unwrap_or_default());
        while let Some(end) = pending.iter().position(|&byte| byte == b'\n') {
            let event: Value = serde_json::from_slice(pending.drain(..=end).as_slice())?;
            anyhow::ensure!(event["type"] != "ERROR", "the watch failed: {event}");
            reconcile(api, pods, &event["object"], event["type"] == "DELETED").await?;
        }
    }
    Ok(())
}

/// The Pod may vanish at any moment, so responses are not checked: the next event says what became of it.
async fn reconcile(api: &Api, pods: &Pods, pod: &Value, gone: bool) -> anyhow::Result<()> {
    let (name, path) = (metadata(pod, "name"), Api::path(pod));
    let mut pods = pods.lock().await;
    if gone {
        for backend in pods.get_mut(name).into_iter().flatten() {
            backend.stop().await;
        }
    } else if is_deleted(pod) {
        let grace = pod["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or_default();
        for backend in pods.get_mut(name).into_iter().flatten() {
            let _ = tokio::time::timeout(Duration::from_secs(grace), backend.drain()).await;
        }
        api.request("DELETE", &format!("{path}?gracePeriodSeconds=0")).try_send().await?;
    } else if pod["spec"]["nodeName"].is_null() {
        let binding = json!({"metadata": {"name": name}, "target": {"kind": "Node", "name": NODE}});
        api.send("POST", &format!("{path}/binding"), "application/json", &binding).try_send().await?;
    } else if !pods.contains_key(name) {
        let address = pod_address();
        let start = |port| Backend::start_at(name, SocketAddr::new(address, port), None);
        pods.insert(name.into(), container_ports(pod).map(start).collect());
        let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
            .map(|kind| json!({"type": kind, "status": "True"}));
        let patch = json!({"status": {
            "phase": "Running",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": conditions,
        }});
        api.send("PATCH", &format!("{path}/status"), "application/merge-patch+json", &patch)
            .try_send()
            .await?;
    }
    Ok(())
}

fn container_ports(pod: &Value) -> impl Iterator<Item = u16> {
    let containers = pod["spec"]["containers"].as_array().into_iter().flatten();
    let ports = containers.filter_map(|container| container["ports"].as_array()).flatten();
    ports.filter_map(|port| port["containerPort"].as_u64()?.try_into().ok())
}

fn is_deleted(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

fn metadata<'a>(pod: &'a Value, field: &str) -> &'a str {
    pod["metadata"][field].as_str().unwrap_or_default()
}
