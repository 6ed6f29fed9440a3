//! A controller's workload: finding it, and what its flags and ConfigMap come to.

use std::collections::BTreeMap;

use anyhow::bail;
use serde_json::{Map, Value, json};

use super::objects::{INSTANCE_LABEL, NAME_LABEL, Object, find, is_empty, strings};

const PROGRAM: &str = "/nginx-ingress-controller";

/// A version, and a setting whose default was another before it.
type FormerDefault = ((u32, u32), &'static str, &'static str);

const FORMER_FLAGS: [FormerDefault; 2] =
    [((1, 12), "enable-annotation-validation", "false"), ((1, 12), "enable-metrics", "true")];
const FORMER_KEYS: [FormerDefault; 3] = [
    ((1, 9), "allow-snippet-annotations", "true"),
    ((1, 12), "annotations-risk-level", "Critical"),
    ((1, 12), "allow-cross-namespace-resources", "true"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    IngressNginx,
    Postern,
}

pub struct Controller<'a> {
    pub program: Program,
    pub(super) workload: &'a Value,
    pub(super) container: &'a Value,
}

impl<'a> Controller<'a> {
    /// In the order of their names.
    pub fn all(objects: &'a [Value]) -> Vec<Self> {
        let workloads = objects.iter().filter(|object| matches!(object.kind(), "Deployment" | "DaemonSet"));
        let found = workloads.filter_map(|workload| {
            let containers = workload["spec"]["template"]["spec"]["containers"].items();
            containers
                .iter()
                .find_map(|container| Some(Self { program: program(container)?, workload, container }))
        });
        BTreeMap::from_iter(found.map(|controller| (controller.key(), controller))).into_values().collect()
    }

    /// `wanted` is `NAMESPACE/NAME`, or empty for the only one. ingress-nginx's then goes before postern's.
    pub fn choose(mut all: Vec<Self>, wanted: &str) -> anyhow::Result<Self> {
        if wanted.is_empty() && all.iter().any(|it| it.program == Program::IngressNginx) {
            all.retain(|it| it.program == Program::IngressNginx);
        }
        let names = Vec::from_iter(all.iter().map(Self::key)).join(", ");
        all.retain(|it| wanted.is_empty() || it.key() == wanted || it.workload.name() == wanted);
        match all.pop() {
            Some(only) if all.is_empty() => Ok(only),
            Some(_) => bail!("there are several controllers. Fix: name one of {names}"),
            None if names.is_empty() => bail!(
                "no Deployment or DaemonSet runs ingress-nginx. Fix: check the context, or give the output of \
                 `helm template` with `--manifests`"
            ),
            None => {
                bail!("`{wanted}` is not a controller's Deployment or DaemonSet. Fix: name one of {names}")
            }
        }
    }

    /// Such as `ingress-nginx/ingress-nginx-controller`.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace(), self.workload.name())
    }

    pub fn namespace(&self) -> &'a str {
        self.workload.namespace()
    }

    /// What would make `postern serve` route as this controller does, among flags that it may not take.
    pub fn arguments(&self) -> Vec<String> {
        let own = (self.program == Program::IngressNginx)
            .then(|| ("dialect".to_owned(), Some("ingress-nginx".to_owned())));
        let variables =
            self.container["env"].items().iter().filter(|_| own.is_none()).filter_map(|variable| {
                let name = variable["name"].text().strip_prefix("POSTERN_")?.to_lowercase().replace('_', "-");
                Some((name, Some(variable["value"].as_str()?.to_owned()).filter(|value| value != "true")))
            });
        let all = own.clone().into_iter().chain(variables).chain(self.flag_list());
        all.map(|(name, value)| {
            value.map_or_else(|| format!("--{name}"), |value| format!("--{name}={value}"))
        })
        .collect()
    }

    /// Its ConfigMap with an old version's defaults written out, if that adds any.
    pub fn completed_config_map(&self, objects: &[Value]) -> Option<Value> {
        let config_map = find(objects, "ConfigMap", self.flags().get("configmap")?)?;
        let data = self.with_former_defaults(&config_map["data"]);
        let metadata = json!({"name": config_map.name(), "namespace": config_map.namespace()});
        (data != strings(&config_map["data"]))
            .then(|| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
    }

    /// A bare switch has the value `true`.
    pub(super) fn flags(&self) -> BTreeMap<String, String> {
        self.flag_list()
            .into_iter()
            .map(|(name, value)| (name, value.unwrap_or_else(|| "true".to_owned())))
            .collect()
    }

    pub(super) fn class(&self) -> String {
        self.flags().remove("ingress-class").unwrap_or_else(|| "nginx".to_owned())
    }

    pub(super) fn with_former_defaults(&self, data: &Value) -> Map<String, Value> {
        let defaults = self.former(&FORMER_KEYS).map(|(key, value)| (key.to_owned(), value.into()));
        defaults.chain(strings(data)).collect()
    }

    pub(super) fn pod(&self) -> &'a Value {
        &self.workload["spec"]["template"]["spec"]
    }

    pub(super) fn pod_labels(&self) -> &'a Value {
        &self.workload["spec"]["template"]["metadata"]["labels"]
    }

    /// Whether the same chart and release made `object`.
    pub(super) fn shares_release(&self, object: &Value) -> bool {
        let (own, other) = (&self.workload["metadata"]["labels"], &object["metadata"]["labels"]);
        !is_empty(&own[NAME_LABEL])
            && [NAME_LABEL, INSTANCE_LABEL].iter().all(|label| own[label] == other[label])
    }

    pub(super) fn version(&self) -> Option<(u32, u32)> {
        let parse = |text: &str| {
            let mut numbers = text.trim_start_matches('v').split('.').map(str::parse);
            Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
        };
        let tag = self.container["image"].text().split('@').next()?.rsplit(':').next()?;
        parse(tag).or_else(|| parse(self.workload["metadata"]["labels"]["app.kubernetes.io/version"].text()))
    }

    fn former(&self, all: &'static [FormerDefault]) -> impl Iterator<Item = (&'static str, &'static str)> {
        let version = self.version().filter(|_| self.program == Program::IngressNginx);
        all.iter()
            .filter(move |(since, ..)| version.is_some_and(|it| it < *since))
            .map(|&(_, key, value)| (key, value))
    }

    /// In order, however each was written, and with the variables that a kubelet would fill in.
    fn flag_list(&self) -> Vec<(String, Option<String>)> {
        let mut flags = Vec::from_iter(
            self.former(&FORMER_FLAGS).map(|(name, value)| (name.to_owned(), Some(value.to_owned()))),
        );
        let mut words = words(self.container).map(|word| self.expand(word)).peekable();
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix('-').map(|flag| flag.trim_start_matches('-')) else {
                continue;
            };
            match flag.split_once('=') {
                Some((name, value)) => flags.push((name.to_owned(), Some(value.to_owned()))),
                None if flag.is_empty() => {}
                None => flags.push((flag.to_owned(), words.next_if(|next| !next.starts_with(['-', '/'])))),
            }
        }
        flags
    }

    fn expand(&self, word: &str) -> String {
        self.container["env"].items().iter().rev().fold(word.to_owned(), |word, variable| {
            let is_namespace = variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.namespace";
            match variable["value"].as_str().or(is_namespace.then(|| self.namespace())) {
                Some(value) => word.replace(&format!("$({})", variable["name"].text()), value),
                None => word,
            }
        })
    }
}

fn program(container: &Value) -> Option<Program> {
    let image = container["image"].text();
    if words(container).any(|word| word.ends_with(PROGRAM)) || image.contains("ingress-nginx/controller") {
        return Some(Program::IngressNginx);
    }
    (container["name"] == "postern" && container["args"][0] == "serve").then_some(Program::Postern)
}

fn words(container: &Value) -> impl Iterator<Item = &str> {
    container["command"].items().iter().chain(container["args"].items()).map(Value::text)
}
