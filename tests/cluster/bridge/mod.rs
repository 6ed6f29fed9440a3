//! `postern bridge`, as the chart runs it and with only the chart's permissions.

mod faults;
mod installations;
mod lifecycle;
mod policies;
mod protections;
mod traffic;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use testkit::gateway::{GATEWAY_CONTROLLER, gateway, gateway_class, listener};
use testkit::{
    Api, Cluster, Ingress, Metrics, Objects, Process, Request, Value, eventually, ingress, json, until,
    write_atomically,
};

use crate::release::{Release, brisk, items, text};

const MARK: &str = "ingress-gateway-bridge.colah16.github.io";

/// A release whose name is also that of its Ingresses' namespace, of their class, and of a Gateway in `infra`
/// and its class, which is postern's.
struct Rig {
    name: &'static str,
    cluster: Cluster,
    release: Release,
}

struct Replica {
    process: Process,
    admin: SocketAddr,
}

impl Rig {
    /// The class redirects on the Gateway's listener `http`, and forwards on `https`. A second class, with `-plain`
    /// after the name, forwards on `http`.
    async fn install(cluster: &Cluster, name: &'static str, mut values: Value) -> Self {
        if cluster.api.request("GET", "/apis/gateway.networking.k8s.io/v1").await.status != 200 {
            cluster.install_gateway_api().await;
        }
        cluster.apply(gateway_class(name, GATEWAY_CONTROLLER)).await;
        let on = |listener| json!([{"namespace": "infra", "name": name, "sectionName": listener}]);
        let secure =
            json!({"tlsPolicy": "External", "parentRefs": on("https"), "httpRedirectParentRefs": on("http")});
        values["bridge"]["enabled"] = true.into();
        values["bridge"]["config"] = json!({
            "controllerName": format!("bridge.test/{name}"),
            "classes": {name: secure, format!("{name}-plain"): {"parentRefs": on("http")}},
        });
        let release = Release::install(cluster, name, brisk(values)).await;
        Self { name, cluster: cluster.clone(), release }
    }

    /// With its Gateway and one replica.
    async fn start(cluster: &Cluster, name: &'static str) -> (Self, Replica) {
        let rig = Self::install(cluster, name, json!({})).await;
        cluster.apply(rig.gateway()).await;
        let replica = rig.replica("a", &[]).await;
        (rig, replica)
    }

    fn gateway(&self) -> Value {
        let listeners = ["http HTTP 80", "https HTTPS 443"].map(listener).map(|mut listener| {
            listener["allowedRoutes"] = json!({"namespaces": {"from": "All"}});
            listener
        });
        let mut gateway = gateway(self.name, listeners).in_namespace("infra").remove(0);
        gateway["spec"]["gatewayClassName"] = self.name.into();
        gateway
    }

    async fn replica(&self, pod: &str, flags: &[&str]) -> Replica {
        let replica = self.unready_replica(pod, flags).await;
        until("the bridge to be ready", async || replica.admin("/readyz").await.status == 200).await;
        replica
    }

    async fn unready_replica(&self, pod: &str, flags: &[&str]) -> Replica {
        self.replica_with(pod, flags, self.cluster.kubeconfig(self.name, self.cluster.api.address)).await
    }

    async fn replica_with(&self, pod: &str, flags: &[&str], kubeconfig: PathBuf) -> Replica {
        let Self { name, cluster, release } = self;
        write_atomically(cluster.token_file(name), cluster.token(name, name).await);
        let config = kubeconfig.with_extension("yaml");
        write_atomically(&config, text(&release.get("api/v1", "configmaps").await["data"]["bridge.yaml"]));
        let pod = release.pod(pod).await;
        let container = &pod["spec"]["containers"][0];
        let mounted = format!("{}/bridge.yaml", text(&container["volumeMounts"][0]["mountPath"]));
        let mut command = Command::new(env!("CARGO_BIN_EXE_postern"));
        command
            .args(items(&container["args"]).map(|it| text(it).replace(&mounted, config.to_str().unwrap())));
        command.args(["--admin-addr=127.0.0.1:0", "--watch-timeout=1s", "--kubeconfig"]).arg(kubeconfig);
        let process = Process::spawn(command.args(flags).envs(crate::release::variables(&pod)));
        let line = process.logged("starting as a bridge").await;
        Replica { admin: line.split_once("admin=").unwrap().1.parse().unwrap(), process }
    }

    /// An Ingress of the first class.
    fn site(&self, name: &str) -> Ingress {
        ingress(name).class(self.name).namespace(self.name)
    }

    /// An Ingress of the second.
    fn plain(&self, name: &str) -> Ingress {
        self.site(name).class(&format!("{}-plain", self.name))
    }

    async fn apply(&self, objects: impl Objects) {
        self.cluster.apply(objects.in_namespace(self.name)).await;
    }

    /// The routes that name an Ingress as their source, by their [`outline`].
    async fn routes(&self, site: &Ingress) -> BTreeMap<String, Value> {
        let (namespace, name) = (text(&site.0["metadata"]["namespace"]), text(&site.0["metadata"]["name"]));
        let all = self
            .cluster
            .api
            .get(&format!("/apis/gateway.networking.k8s.io/v1/namespaces/{namespace}/httproutes"))
            .await;
        let is_its = |route: &&Value| {
            route["metadata"]["annotations"][format!("{MARK}/source")] == format!("{namespace}/{name}")
        };
        items(&all["items"]).filter(is_its).map(|route| (outline(route), route.clone())).collect()
    }

    /// Waits until the Ingress has exactly the routes with these outlines, and gives them in that order.
    async fn expect<const N: usize>(&self, site: &Ingress, outlines: [&str; N]) -> [Value; N] {
        let mut shown = Vec::new();
        eventually(&format!("the routes {outlines:#?}"), async || {
            let routes = self.routes(site).await;
            if !routes.keys().eq(&shown) {
                shown = routes.keys().cloned().collect();
                eprintln!("routes: {shown:#?}");
            }
            (routes.len() == N && outlines.iter().all(|outline| routes.contains_key(*outline)))
                .then(|| outlines.map(|outline| routes[outline].clone()))
        })
        .await
    }

    async fn events(&self, site: &Ingress) -> Vec<Value> {
        let metadata = self.cluster.api.get(&Api::path(&site.0)).await["metadata"].take();
        let (namespace, uid) = (text(&metadata["namespace"]), text(&metadata["uid"]));
        let path = format!("/api/v1/namespaces/{namespace}/events?fieldSelector=involvedObject.uid%3D{uid}");
        items(&self.cluster.api.get(&path).await["items"]).cloned().collect()
    }

    /// Waits for an Event with this reason, whose message has `words`.
    async fn event(&self, site: &Ingress, reason: &str, words: &str) -> Value {
        eventually(&format!("the Event {reason}: {words}"), async || {
            let mut events = self.events(site).await.into_iter();
            events.find(|event| event["reason"] == reason && text(&event["message"]).contains(words))
        })
        .await
    }
}

impl Replica {
    async fn admin(&self, path: &str) -> testkit::Response {
        Request::new(self.admin, "GET", &format!("http://{}{path}", self.admin)).await
    }

    async fn metric(&self, selector: &str) -> Option<f64> {
        Metrics { text: self.admin("/metrics").await.text() }.get(selector)
    }

    async fn reaches(&self, selector: &str, value: f64) {
        until(&format!("{selector} to be {value}"), async || self.metric(selector).await == Some(value))
            .await;
    }
}

/// Such as `a.test on https: Exact /a -> web:80, PathPrefix / -> 302`. Closed regexes are left out.
fn outline(route: &Value) -> String {
    let spec = &route["spec"];
    let rules = items(&spec["rules"]).flat_map(|rule| {
        let backends = items(&rule["backendRefs"]).map(|it| format!("{}:{}", text(&it["name"]), it["port"]));
        let redirect = rule.pointer("/filters/0/requestRedirect/statusCode").map(Value::to_string);
        let target = Some(Vec::from_iter(backends.chain(redirect)).join("+")).filter(|it| !it.is_empty());
        let paths = items(&rule["matches"]).map(|found| &found["path"]);
        let paths =
            Vec::from_iter(paths.filter(|path| target.is_some() || path["type"] != "RegularExpression"));
        let target = target.unwrap_or("closed".to_owned());
        paths
            .into_iter()
            .map(move |path| format!("{} {} -> {target}", text(&path["type"]), text(&path["value"])))
    });
    let (host, listener) =
        (spec["hostnames"][0].as_str().unwrap_or("*"), &spec["parentRefs"][0]["sectionName"]);
    format!("{host} on {}: {}", text(listener), Vec::from_iter(rules).join(", "))
}
