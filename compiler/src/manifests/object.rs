//! One tree to one of our objects, to a diagnostic, or to nothing.

use std::sync::Arc;

use postern_core::spec::SourceLocation;

use super::decode::Decoder;
use super::tree::{Node, Value};
use super::{Detail, Manifest, ParseError, fields, gateway_fields, json};
use crate::diagnostic::quoted;
use crate::key::is_dns_name;
use crate::objects::{Kind, Object};
use crate::{Code, Diagnostic, Field, NamespacedName, suggest};

/// Gateway API's versions that have the same fields.
const TWIN_VERSIONS: [&str; 2] = ["v1", "v1beta1"];

/// An `apiVersion` and a `kind`.
pub(super) type Type<'a> = (&'a str, &'a str);

pub(super) fn has_kind(node: &Node) -> bool {
    text(node, "kind").is_some()
}

pub(super) fn is_list(node: &Node) -> bool {
    text(node, "kind").is_some_and(|kind| kind.ends_with("List"))
}

/// The type of the items of a list such as an `IngressList`.
pub(super) fn item_type<'a>(list: &'a Node) -> Option<Type<'a>> {
    let kind = text(list, "kind")?.strip_suffix("List").filter(|kind| !kind.is_empty())?;
    Some((text(list, "apiVersion")?, kind))
}

pub(super) fn read(node: &Node, implied: Option<Type>, manifest: &mut Manifest) -> Result<(), ParseError> {
    let Some((version, kind)) = declared_type(node, implied)? else { return Ok(()) };
    // A stray character would otherwise make one of our kinds a foreign one, skipped in silence.
    if !kind.bytes().all(|byte| byte.is_ascii_alphanumeric()) || !version.split('/').all(is_dns_name) {
        let cause = "`kind` or `apiVersion` has a character that Kubernetes does not allow there";
        return Err(ParseError::new(
            node.line as usize,
            cause,
            "retype them, as in `apiVersion: v1` and `kind: Service`",
        ));
    }
    if is_list(node) {
        let items = node.get("items").map_or(&[][..], Node::items);
        return items.iter().try_for_each(|item| read(item, item_type(node), manifest));
    }
    if manifest.detail == Detail::Whole && kind != Kind::Secret.name() {
        let mut whole = json::of(node);
        (whole["apiVersion"], whole["kind"]) = (version.into(), kind.into());
        manifest.whole.push(whole);
    }
    let is_named = |known_kind: &Kind| {
        known_kind.name().eq_ignore_ascii_case(kind) && !known_kind.only_holds_addresses()
    };
    let place = SourceLocation { file: manifest.file.clone(), line: node.line };
    let (group, number) = version.split_once('/').unwrap_or(("", version));
    let Some(known_kind) = Kind::ALL.into_iter().find(is_named) else {
        manifest.diagnostics.extend(misspelt(kind, group).map(|found| Arc::new(found.at(Some(place)))));
        return Ok(());
    };
    let is_twin = known_kind.is_custom()
        && group == known_kind.group()
        && (TWIN_VERSIONS.contains(&number)
            || known_kind.is_read_in_any_version()
            || known_kind.api_versions().any(|known| known == version));
    if version != known_kind.api_version() && !is_twin {
        // Other groups have kinds with the same names, such as Knative's Service and Istio's Gateway.
        if ["", "extensions", "networking.k8s.io", "discovery.k8s.io", known_kind.group()].contains(&group) {
            manifest.diagnostics.push(Arc::new(old_version(node, known_kind, version).at(Some(place))));
        }
        return Ok(());
    }
    if known_kind == Kind::Secret && text(node, "type") == Some("helm.sh/release.v1") {
        return Ok(());
    }
    let mut object = known_kind.decode(Decoder(node)).map_err(|error| error.broken(known_kind, node))?;
    check_name(&object, node)?;
    match &mut object {
        Object::Ingress(ingress) => {
            Arc::make_mut(ingress).lines = Some(Box::new(fields::lines(node, ingress, place)));
            manifest.diagnostics.extend(fields::unknown(node, ingress).into_iter().map(Arc::new));
        }
        Object::Resource(resource) => {
            let unknown = gateway_fields::unknown(node, resource, &place);
            manifest.diagnostics.extend(unknown.into_iter().map(Arc::new));
            Arc::make_mut(resource).lines = Some(Box::new(gateway_fields::lines(node, known_kind, place)));
        }
        Object::IngressClass(class) => Arc::make_mut(class).place = Some(place),
        _ => {}
    }
    manifest.objects.push((object, node.line));
    Ok(())
}

fn misspelt(written: &str, group: &str) -> Option<Diagnostic> {
    let kinds = Kind::ALL.into_iter().filter(|kind| kind.group() == group && !kind.only_holds_addresses());
    let names = Vec::from_iter(kinds.map(|kind| (kind.name().to_ascii_lowercase(), kind.name())));
    let nearest = suggest::nearest(written, names.iter().map(|(lower, _)| &**lower))?;
    let (_, meant) = names.iter().find(|(lower, _)| lower == nearest)?;
    let cause = format!("there is no kind {}, so this object is left out", quoted(written));
    Some(Diagnostic::new(Code::UnknownKind, cause, format!("write `kind: {meant}`")))
}

/// Nothing for what is plainly no object, such as a chart's values. An error for what may be part of one.
fn declared_type<'a>(node: &'a Node, implied: Option<Type<'a>>) -> Result<Option<Type<'a>>, ParseError> {
    let broken = |line: u32, cause, fix| Err(ParseError::new(line as usize, cause, fix));
    match node.value {
        Value::Null => return Ok(None),
        Value::Mapping(_) => {}
        _ => {
            return broken(
                node.line,
                "this is not a Kubernetes object",
                "remove stray text, and check that a plain space follows each colon",
            );
        }
    }
    if let Some((second, _)) = node.pairs().iter().filter(|(key, _)| key.text() == Some("kind")).nth(1) {
        return broken(second.line, "`kind` is given twice", "put `---` on a line between the objects");
    }
    let has = |key| node.get(key).is_some();
    match (text(node, "apiVersion"), text(node, "kind")) {
        (Some(version), Some(_))
            if node.pairs().len() == 2
                && !is_list(node)
                && Kind::ALL.iter().any(|known_kind| known_kind.api_version() == version) =>
        {
            broken(node.line, "this object ends after its `kind`, so it may be cut short", "complete it")
        }
        (Some(version), Some(kind)) => Ok(Some((version, kind))),
        (None, None) if implied.is_some() => Ok(implied),
        (None, Some(_)) if is_list(node) => Ok(Some(("v1", "List"))),
        (None, Some(_)) if has("metadata") => broken(node.line, "this object has no `apiVersion`", "add it"),
        // A `Chart.yaml` has an `apiVersion` and a `name`.
        (version, None) if has("metadata") || has("spec") || (version.is_some() && !has("name")) => {
            broken(node.line, "this object has no `kind`", "add it")
        }
        _ => Ok(None),
    }
}

/// Capitals in a name are forgiven, because older `helm template` writes `RELEASE-NAME`.
fn check_name(object: &Object, node: &Node) -> Result<(), ParseError> {
    let NamespacedName { namespace, name } = object.key();
    let invalid = if !is_dns_name(&name.to_ascii_lowercase()) {
        name
    } else if object.kind().is_namespaced() && !is_dns_name(&namespace) {
        namespace
    } else {
        return Ok(());
    };
    let line = node.get("metadata").unwrap_or(node).line;
    let cause = format!("{} is not a valid name or namespace", quoted(&invalid));
    Err(ParseError::new(line as usize, cause, "use lower-case letters and digits, with `-` between them"))
}

fn old_version(node: &Node, kind: Kind, version: &str) -> Diagnostic {
    let mut fix = format!("use `apiVersion: {}`", kind.api_version());
    if kind == Kind::Ingress {
        fix += ": rename `spec.backend` to `spec.defaultBackend`, `serviceName` to `service.name` and `servicePort` to \
                `service.port.number` or `.name`, and give each path a `pathType`; `kubectl convert` does all this";
    }
    let metadata = |key| node.get("metadata").and_then(|metadata| text(metadata, key));
    let namespace = if kind.is_namespaced() { metadata("namespace").unwrap_or("default") } else { "" };
    let object = NamespacedName::new(namespace, metadata("name").unwrap_or_default()).of_kind(kind.name());
    let cause = format!("Kubernetes does not serve {} in `{version}`, so it is skipped", kind.name());
    Diagnostic::new(Code::OldApiVersion, cause, fix).about(object).in_field(Field::Other("apiVersion".into()))
}

fn text<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    node.get(key)?.text()
}
