//! A release of the Helm chart, and replicas that run with its arguments, variables and ServiceAccount.

use std::process::Command;

use testkit::{Cluster, Metrics, Postern, Process, Proxy, Source, Value, json, write_atomically};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/helm/postern");

/// Its name is also its namespace's and its class's.
pub struct Release {
    pub name: &'static str,
    pub cluster: Cluster,
    kind: &'static str,
}

impl Release {
    /// Into a namespace that enforces the restricted Pod Security Standard.
    pub async fn install(cluster: &Cluster, name: &'static str, values: Value) -> Self {
        let kind = if values["kind"] == "DaemonSet" { "daemonsets" } else { "deployments" };
        let release = Self { name, cluster: cluster.clone(), kind };
        release.enforce("restricted").await;
        let folder = testkit::tempdir().unwrap();
        let file = folder.path().join("values.json");
        write_atomically(&file, values.to_string());
        let names = format!("--set=fullnameOverride={name},ingressClass.name={name}");
        // A check that wants the CRD installs it.
        release
            .helm(&["install", name, CHART, &names, "--skip-crds", "--values", file.to_str().unwrap()])
            .await;
        release
    }

    /// One with a Deployment, which an earlier check installed.
    pub fn existing(cluster: &Cluster, name: &'static str) -> Self {
        Self { name, cluster: cluster.clone(), kind: "deployments" }
    }

    pub async fn enforce(&self, standard: &str) {
        let metadata = json!({"name": self.name, "labels": {"pod-security.kubernetes.io/enforce": standard}});
        self.cluster.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await;
    }

    pub async fn helm(&self, arguments: &[&str]) -> String {
        let config = self.cluster.kubeconfig("admin", self.cluster.api.address);
        let cache = config.with_file_name("cache");
        let mut helm = Command::new("helm");
        run(helm
            .args(arguments)
            .args(["--namespace", self.name])
            .env("KUBECONFIG", config)
            .env("KUBECACHEDIR", cache))
        .await
    }

    /// Where its object of this kind lives. `group` is like `api/v1` or `apis/apps/v1`.
    pub fn path(&self, group: &str, kinds: &str) -> String {
        format!("/{group}/namespaces/{0}/{kinds}/{0}", self.name)
    }

    pub async fn get(&self, group: &str, kinds: &str) -> Value {
        self.cluster.api.get(&self.path(group, kinds)).await
    }

    pub async fn lease(&self) -> Value {
        self.get("apis/coordination.k8s.io/v1", "leases").await["spec"].take()
    }

    pub async fn workload(&self) -> Value {
        self.get("apis/apps/v1", self.kind).await
    }

    /// A Pod from the workload's template.
    pub async fn pod(&self, name: &str) -> Value {
        let mut pod = self.workload().await["spec"]["template"].take();
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        (pod["metadata"]["name"], pod["metadata"]["namespace"]) = (name.into(), self.name.into());
        pod
    }

    pub async fn replica(&self, pod: &str) -> Proxy {
        let token = self.cluster.token(self.name, self.name).await;
        write_atomically(self.cluster.token_file(self.name), token);
        let config = self.cluster.kubeconfig(self.name, self.cluster.api.address);
        self.replica_on(Source::Cluster(self.cluster.clone(), config), pod).await
    }

    pub async fn replica_on(&self, source: Source, pod: &str) -> Proxy {
        let pod = self.pod(pod).await;
        let container = &pod["spec"]["containers"][0];
        let arguments: Vec<_> = items(&container["args"]).map(text).collect();
        let flags = arguments.strip_prefix(&["serve"]).unwrap().join(" ");
        let flags =
            variables(&pod).fold(flags, |flags, (name, value)| flags.replace(&format!("$({name})"), value));
        let postern = Postern::new(env!("CARGO_BIN_EXE_postern")).source(source).flags(&flags);
        // Replicas share one network here. The Pod's own variable wins.
        let webhook = [("POSTERN_WEBHOOK_ADDR", "127.0.0.1:0")];
        let proxy = postern.start_with(|command| _ = command.envs(webhook).envs(variables(&pod))).await;
        proxy.ready().await;
        proxy
    }
}

/// What the kubelet would set for the Pod's container.
pub fn variables(pod: &Value) -> impl Iterator<Item = (&str, &str)> {
    items(&pod["spec"]["containers"][0]["env"]).map(|variable| {
        let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
            Some(field) => pod.pointer(&format!("/{}", field.replace('.', "/"))).unwrap(),
            None => &variable["value"],
        };
        (text(&variable["name"]), text(value))
    })
}

/// `values`, with a Lease and polls that are short enough for a test.
pub fn brisk(mut values: Value) -> Value {
    values["extraEnv"] = json!([{"name": "POSTERN_LEASE_DURATION", "value": "3s"}]);
    values
}

/// The API server's own count, or zero.
pub async fn counted(cluster: &Cluster, selector: &str) -> f64 {
    Metrics { text: cluster.api.request("GET", "/metrics").await.text() }.get(selector).unwrap_or_default()
}

/// Gives the stdout of a program that must succeed.
pub async fn run(command: &mut Command) -> String {
    let mut process = Process::spawn(command);
    assert!(process.exit().await.success(), "{command:?} failed");
    process.stdout()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}
