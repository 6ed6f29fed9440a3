//! What only a file can tell about an Ingress: the line of each field, and the fields that are misspelt.

use postern_core::spec::{ObjectRef, Rule, SourceLocation};

use super::tree::Node;
use crate::diagnostic::quoted;
use crate::objects::{Ingress, Lines};
use crate::{Code, Diagnostic, Field};

pub(super) fn lines(node: &Node, ingress: &Ingress, object: SourceLocation) -> Lines {
    let child = |parent: &str, key: &str| node.get(parent)?.get(key);
    let mut fields = Vec::new();

    let written = child("metadata", "annotations").map_or(&[][..], Node::pairs);
    let lines: foldhash::HashMap<_, _> = written.iter().map(|(key, _)| (key.text(), key.line)).collect();
    for (key, _) in ingress.metadata.annotations.iter() {
        fields.extend(lines.get(&Some(&**key)).map(|line| (Field::Annotation(key.clone()), *line)));
    }
    fields.extend(
        child("spec", "defaultBackend").map(|backend| (Field::Route(Rule::DefaultBackend), backend.line)),
    );
    let class = child("spec", "ingressClassName");
    fields.extend(class.map(|name| (Field::Other("spec.ingressClassName".into()), name.line)));
    fields.extend(numbered(child("spec", "tls")).map(|(position, entry)| (Field::Tls(position), entry.line)));
    for (rule, written) in numbered(child("spec", "rules")) {
        fields.push((Field::Host { rule }, written.get("host").unwrap_or(written).line));
        let paths = numbered(written.get("http").and_then(|http| http.get("paths")));
        fields.extend(paths.map(|(path, written)| (Field::Route(Rule::Path { rule, path }), written.line)));
    }
    fields.sort();
    Lines { object, fields: fields.into() }
}

/// The API server would refuse these. Here, `hosts` for `host` would silently make a rule for every host.
pub(super) fn unknown(node: &Node, ingress: &Ingress) -> Vec<Diagnostic> {
    let Some(lines) = &ingress.lines else { return Vec::new() };
    unknown_among(fields_of, node, &ingress.reference(), &lines.object)
}

/// The fields that a parent may have, by its own name. The whole object's name is empty.
pub(super) type Schema = fn(&str) -> Option<&'static [&'static str]>;

pub(super) fn unknown_among(
    schema: Schema,
    node: &Node,
    object: &ObjectRef,
    place: &SourceLocation,
) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    visit(schema, node, "", &mut |parent, key, known| {
        let name = key.text().unwrap_or_default();
        let parent = if parent.is_empty() { format!("this {}", object.kind) } else { format!("`{parent}`") };
        let cause = format!("{} is not a field of {parent}, so it is ignored", quoted(name));
        let fix = format!("check its spelling and indentation; the fields here are {}", known.join(", "));
        let diagnostic = Diagnostic::new(Code::UnknownField, cause, fix).about(object.clone());
        found.push(
            diagnostic
                .in_field(Field::Other(name.into()))
                .at(Some(SourceLocation { line: key.line, ..place.clone() })),
        );
    });
    found
}

pub(super) fn numbered<'a>(list: Option<&'a Node<'a>>) -> impl Iterator<Item = (u32, &'a Node<'a>)> {
    (0..).zip(list.map_or(&[][..], Node::items))
}

fn visit(schema: Schema, node: &Node, parent: &str, report: &mut impl FnMut(&str, &Node, &[&str])) {
    let Some(known) = schema(parent) else { return };
    for (key, value) in node.pairs().iter().chain(node.items().iter().flat_map(Node::pairs)) {
        match key.text() {
            Some(name) if known.contains(&name) => visit(schema, value, name, report),
            _ => report(parent, key, known),
        }
    }
}

pub(super) fn fields_of(parent: &str) -> Option<&'static [&'static str]> {
    Some(match parent {
        "" => &["apiVersion", "kind", "metadata", "spec", "status"],
        "metadata" => &[
            "name",
            "namespace",
            "labels",
            "annotations",
            "creationTimestamp",
            "deletionGracePeriodSeconds",
            "deletionTimestamp",
            "finalizers",
            "generateName",
            "generation",
            "managedFields",
            "ownerReferences",
            "resourceVersion",
            "selfLink",
            "uid",
        ],
        "spec" => &["ingressClassName", "defaultBackend", "tls", "rules"],
        "tls" => &["hosts", "secretName"],
        "rules" => &["host", "http"],
        "http" => &["paths"],
        "paths" => &["path", "pathType", "backend"],
        "backend" | "defaultBackend" => &["service", "resource"],
        "service" => &["name", "port"],
        "port" => &["name", "number"],
        _ => return None,
    })
}
