//! What only a file can tell about a Gateway API resource: the line of each entry, and the misspelt fields.

use postern_core::spec::{Rule, SourceLocation};

use super::fields::{self, numbered, unknown_among};
use super::tree::Node;
use crate::objects::gateway::Resource;
use crate::objects::{Kind, Lines};
use crate::{Diagnostic, Field};

pub(super) fn lines(node: &Node, kind: Kind, object: SourceLocation) -> Lines {
    let list = |name: &str| numbered(node.get("spec").and_then(|spec| spec.get(name)));
    let mut fields = Vec::new();
    for name in ["listeners", "addresses", "parentRefs", "hostnames", "targetRefs"] {
        fields.extend(list(name).map(|(position, item)| (Field::Item { list: name, position }, item.line)));
    }
    for (rule, written) in list("rules") {
        let at = |position| Field::Route(Rule::Match { rule, position });
        fields.push((at(None), written.line));
        fields
            .extend(numbered(written.get("matches")).map(|(position, item)| (at(Some(position)), item.line)));
        for list in ["filters", "backendRefs"] {
            let items = numbered(written.get(list));
            fields
                .extend(items.map(|(position, item)| (Field::RuleItem { rule, list, position }, item.line)));
        }
    }
    for (key, _) in node.get("spec").map_or(&[][..], Node::pairs).iter().filter(|_| kind == Kind::RoutePolicy)
    {
        fields.extend(key.text().map(|name| (Field::Other(format!("spec.{name}").into()), key.line)));
    }
    fields.sort();
    Lines { object, fields: fields.into() }
}

/// The API server would refuse these. Here, `filter` for `filters` would silently skip a filter.
pub(super) fn unknown(node: &Node, resource: &Resource, place: &SourceLocation) -> Vec<Diagnostic> {
    let schema = match resource.kind {
        kind if Kind::ROUTES.contains(&kind) => of_route,
        Kind::Gateway | Kind::ListenerSet => of_gateway,
        // Its own type refuses an unknown field in `spec`.
        Kind::RoutePolicy => of_any,
        _ => of_others,
    };
    unknown_among(schema, node, &resource.reference(), place)
}

fn of_route(parent: &str) -> Option<&'static [&'static str]> {
    Some(match parent {
        "spec" => &["parentRefs", "hostnames", "rules", "useDefaultGateways"],
        "rules" => &["name", "matches", "filters", "backendRefs", "timeouts", "retry", "sessionPersistence"],
        "matches" => &["path", "method", "headers", "queryParams"],
        "path" => &["type", "value", "replaceFullPath", "replacePrefixMatch"],
        "method" => &["type", "service", "method"],
        "headers" | "queryParams" => &["type", "name", "value"],
        "backendRefs" => &["group", "kind", "namespace", "name", "port", "weight", "filters"],
        "filters" => &[
            "type",
            "requestHeaderModifier",
            "responseHeaderModifier",
            "requestRedirect",
            "urlRewrite",
            "requestMirror",
            "cors",
            "externalAuth",
            "extensionRef",
        ],
        "requestHeaderModifier" | "responseHeaderModifier" => &["set", "add", "remove"],
        "set" | "add" => &["name", "value"],
        "requestRedirect" => &["scheme", "hostname", "port", "path", "statusCode"],
        "urlRewrite" => &["hostname", "path"],
        "requestMirror" => &["backendRef", "percent", "fraction"],
        "fraction" => &["numerator", "denominator"],
        "cors" => {
            &["allowOrigins", "allowCredentials", "allowMethods", "allowHeaders", "exposeHeaders", "maxAge"]
        }
        "externalAuth" => &["protocol", "backendRef", "grpc", "http", "forwardBody"],
        "grpc" => &["allowedHeaders"],
        "http" => &["path", "allowedHeaders", "allowedResponseHeaders"],
        "forwardBody" => &["maxSize"],
        "sessionPersistence" => &["sessionName", "absoluteTimeout", "type", "cookieConfig"],
        "cookieConfig" => &["lifetimeType"],
        "timeouts" => &["request", "backendRequest"],
        "retry" => &["codes", "attempts", "backoff"],
        _ => return of_any(parent),
    })
}

fn of_gateway(parent: &str) -> Option<&'static [&'static str]> {
    Some(match parent {
        "spec" => &[
            "gatewayClassName",
            "parentRef",
            "listeners",
            "addresses",
            "infrastructure",
            "allowedListeners",
            "tls",
            "defaultScope",
        ],
        "listeners" => &["name", "hostname", "port", "protocol", "tls", "allowedRoutes"],
        "tls" => &["mode", "certificateRefs", "options", "backend", "frontend", "validation"],
        "allowedRoutes" | "allowedListeners" => &["namespaces", "kinds"],
        "namespaces" => &["from", "selector"],
        "selector" => &["matchLabels", "matchExpressions"],
        "matchExpressions" => &["key", "operator", "values"],
        "addresses" => &["type", "value"],
        "infrastructure" => &["labels", "annotations", "parametersRef"],
        "backend" => &["clientCertificateRef"],
        "frontend" => &["default", "perPort"],
        "default" => &["validation"],
        "perPort" => &["port", "tls"],
        "validation" => &["caCertificateRefs", "mode"],
        _ => return of_any(parent),
    })
}

fn of_others(parent: &str) -> Option<&'static [&'static str]> {
    Some(match parent {
        "spec" => &[
            "controllerName",
            "parametersRef",
            "description",
            "from",
            "to",
            "targetRefs",
            "validation",
            "options",
            // A BackendTLSPolicy's, in `v1alpha2`.
            "targetRef",
            "tls",
        ],
        "tls" => &["caCertRefs", "wellKnownCACerts", "hostname"],
        "from" => &["group", "kind", "namespace"],
        "to" => &["group", "kind", "name"],
        "validation" => &["caCertificateRefs", "wellKnownCACertificates", "hostname", "subjectAltNames"],
        "subjectAltNames" => &["type", "hostname", "uri"],
        _ => return of_any(parent),
    })
}

fn of_any(parent: &str) -> Option<&'static [&'static str]> {
    match parent {
        "" | "metadata" => fields::fields_of(parent),
        _ if parent == "kinds" || parent.trim_end_matches('s').ends_with("Ref") => {
            Some(&["group", "kind", "namespace", "name", "sectionName", "port"])
        }
        _ => None,
    }
}
