//! Keeps the chart's CRD and the reference page in step with the types. `UPDATE_DOCS=1` writes them.

use std::fmt::Write;

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::RoutePolicy;
use crate::objects::Kind;

const PAGE_START: &str = "# RoutePolicy fields

<!-- Generated from the resource's types. -->

[The guide](guides/route-policies.md) has examples, and says how a policy is attached. Text with variables uses
[nginx's names](snippets.md#variables), and `$$` for a dollar sign. A regex that starts with `(?i)` ignores case.

| Field | Type | Meaning |
|---|---|---|
";
/// Their fields are listed where they first appear.
const REPEATED: [&str; 9] = [
    "spec.responseHeaders[]",
    "spec.externalAuth.requestHeaders[]",
    "spec.requestHeaders[].when[]",
    "spec.rules[].then[].rewrite",
    "spec.rules[].then[].addresses",
    "spec.compression.gzip",
    "spec.compression.brotli.unless[]",
    "spec.errorPages.backendRef",
    "spec.externalAuth.variables[]",
];

/// As Kubernetes takes it: no references, no nulls and no defaults.
fn schema() -> Value {
    fn tidy(schema: &mut Value) {
        let fields = schema.as_object_mut().unwrap();
        fields.retain(|name, _| {
            !["$schema", "title", "default", "nullable", "additionalProperties"].contains(&&**name)
        });
        let properties = fields.get_mut("properties").and_then(Value::as_object_mut);
        properties.into_iter().flat_map(|all| all.values_mut()).for_each(tidy);
        fields.get_mut("items").map(tidy);
    }
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<RoutePolicy>().to_value();
    tidy(&mut schema);
    schema
}

fn keep(path: &str, text: &str) {
    let path = format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).unwrap() == text,
        "{path} is out of date; run the tests with UPDATE_DOCS=1"
    );
}

#[test]
fn the_chart_has_the_crd_of_these_types() {
    let (kind, text) = (Kind::RoutePolicy, json!({"type": "string"}));
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let accepted = ".status.ancestors[0].conditions[?(@.type==\"Accepted\")].status";
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{}.{}", kind.plural(), kind.group()),
            "labels": {"gateway.networking.k8s.io/policy": "Inherited"},
        },
        "spec": {
            "group": kind.group(),
            "scope": "Namespaced",
            "names": {"kind": kind.name(), "plural": kind.plural(), "singular": "routepolicy", "categories": ["gateway-api"]},
            "versions": [{
                "name": kind.api_version().split_once('/').unwrap().1,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": [
                    {"name": "Accepted", "type": "string", "jsonPath": accepted},
                    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
                ],
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "description": "Access rules, limits and edits for Gateway API's routes.",
                    "required": ["spec"],
                    "properties": {"apiVersion": text, "kind": text, "metadata": {"type": "object"}, "spec": schema(), "status": open},
                }},
            }],
        },
    });
    let yaml = serde_saphyr::to_string(&definition).unwrap();
    keep(
        "deploy/helm/postern/crds/routepolicies.yaml",
        &format!("# Generated from the resource's types.\n{yaml}"),
    );
}

#[test]
fn the_reference_page_has_every_field() {
    fn rows(path: &str, schema: &Value, page: &mut String) {
        for (name, field) in
            schema["properties"].as_object().into_iter().flatten().filter(|_| !REPEATED.contains(&path))
        {
            let (inner, list) = field.get("items").map_or((field, ""), |items| (items, "[]"));
            let is_required = schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            let (kind, meaning) = (inner["type"].as_str().unwrap(), field["description"].as_str().unwrap());
            let required = if is_required { ", required" } else { "" };
            let path = format!("{path}.{name}{list}");
            writeln!(page, "| `{}` | {kind}{required} | {meaning} |", &path["spec.".len()..]).unwrap();
            rows(&path, inner, page);
        }
    }
    let mut page = PAGE_START.to_owned();
    rows("spec", &schema(), &mut page);
    keep("docs/route-policy.md", &page);
}
