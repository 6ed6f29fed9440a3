//! Kubernetes objects of any kind, as JSON.

use serde_json::{Map, Value};

pub(super) const NAME_LABEL: &str = "app.kubernetes.io/name";
pub(super) const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";

/// The labels that say which chart and release an object came from.
const RELEASE_LABELS: [&str; 7] = [
    NAME_LABEL,
    INSTANCE_LABEL,
    "app.kubernetes.io/version",
    "app.kubernetes.io/part-of",
    "app.kubernetes.io/managed-by",
    "app.kubernetes.io/component",
    "helm.sh/chart",
];
/// The starts of the labels and annotations that tools write for themselves.
const BOOKKEEPING: [&str; 7] = [
    "meta.helm.sh/",
    "kubectl.kubernetes.io/",
    "argocd.argoproj.io/",
    "helm.toolkit.fluxcd.io/",
    "kustomize.toolkit.fluxcd.io/",
    "cloud.google.com/neg-status",
    "checksum/",
];

pub(super) trait Object {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn kind(&self) -> &str;
    fn name(&self) -> &str;
    fn namespace(&self) -> &str;
    /// Such as `Service shop/web`.
    fn title(&self) -> String;
    /// Whether an API server has filled in its defaults.
    fn is_live(&self) -> bool;
    /// Of a map of labels or annotations, those that a person chose.
    fn chosen(&self) -> Map<String, Value>;
    /// Of an object, these fields.
    fn pick(&self, fields: &[&str]) -> Map<String, Value>;
}

impl Object for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn kind(&self) -> &str {
        self["kind"].text()
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn namespace(&self) -> &str {
        self["metadata"]["namespace"].as_str().unwrap_or("default")
    }

    fn title(&self) -> String {
        format!("{} {}/{}", self.kind(), self.namespace(), self.name())
    }

    fn is_live(&self) -> bool {
        self["metadata"]["uid"].is_string()
    }

    fn chosen(&self) -> Map<String, Value> {
        let mut all = strings(self);
        all.retain(|key, _| {
            !RELEASE_LABELS.contains(&&**key) && !BOOKKEEPING.iter().any(|start| key.starts_with(start))
        });
        all
    }

    fn pick(&self, fields: &[&str]) -> Map<String, Value> {
        let present = fields.iter().filter(|field| !is_empty(&self[field]));
        present.map(|field| ((*field).to_owned(), self[field].clone())).collect()
    }
}

pub(super) fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object.kind() == kind)
}

/// `key` is like `shop/web`. Of two, the later wins, as with kubectl.
pub(super) fn find<'a>(objects: &'a [Value], kind: &str, key: &str) -> Option<&'a Value> {
    let (namespace, name) = key.split_once('/')?;
    objects.iter().rfind(|it| (it.kind(), it.namespace(), it.name()) == (kind, namespace, name))
}

pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// A map whose values must be text, though a file may have left the quotes out.
pub(super) fn strings(map: &Value) -> Map<String, Value> {
    let text = |value: &Value| match value {
        Value::Null | Value::String(_) => value.text().into(),
        other => other.to_string().into(),
    };
    entries(map).map(|(key, value)| (key.clone(), text(value))).collect()
}

/// A field that must be a number, but has one in quotes.
pub(super) fn quoted_number(value: &Value) -> Option<&str> {
    const NUMBERS: [&str; 7] =
        ["replicas", "Replicas", "port", "Port", "Seconds", "averageUtilization", "Percentage"];
    let in_fields = entries(value).filter(|(name, _)| !matches!(&***name, "metadata" | "data")).find_map(
        |(name, field)| {
            let is_quoted =
                field.text().parse::<u64>().is_ok() && NUMBERS.iter().any(|end| name.ends_with(end));
            is_quoted.then_some(&**name).or_else(|| quoted_number(field))
        },
    );
    in_fields.or_else(|| value.items().iter().find_map(quoted_number))
}

pub(super) fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

/// Whether `labels` has all of `wanted`, which is not empty.
pub(super) fn has_labels(labels: &Value, wanted: &Value) -> bool {
    !is_empty(wanted) && entries(wanted).all(|(key, value)| labels[key] == *value)
}

/// Whether a LabelSelector picks these labels out. An empty one takes all, and so picks nothing out.
pub(super) fn selects(selector: &Value, labels: &Value) -> bool {
    let (equal, expressions) = (&selector["matchLabels"], selector["matchExpressions"].items());
    let holds = |expression: &Value| {
        let value = &labels[expression["key"].text()];
        match expression["operator"].text() {
            "In" => expression["values"].items().contains(value),
            "NotIn" => !expression["values"].items().contains(value),
            operator => value.is_null() == (operator == "DoesNotExist"),
        }
    };
    let matches = if is_empty(equal) { !expressions.is_empty() } else { has_labels(labels, equal) };
    matches && expressions.iter().all(holds)
}
