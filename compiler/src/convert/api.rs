//! The parts of Gateway API's standard channel that a translation writes.

use postern_core::spec::Name;
use serde::{Deserialize, Serialize};

use crate::NamespacedName;

pub const GROUP: &str = "gateway.networking.k8s.io";
const VERSION: &str = "gateway.networking.k8s.io/v1";

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Object {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub metadata: Metadata,
    #[serde(flatten)]
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Metadata {
    pub name: Name,
    pub namespace: Name,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Body {
    Gateway { spec: GatewaySpec },
    HttpRoute { spec: RouteSpec },
    GrpcRoute { spec: RouteSpec },
    TlsRoute { spec: RouteSpec },
    ReferenceGrant { spec: GrantSpec },
    BackendTlsPolicy { spec: BackendTlsSpec },
    ConfigMap { data: Authorities },
}

impl Object {
    pub fn new(NamespacedName { namespace, name }: NamespacedName, body: Body) -> Self {
        let (api_version, kind) = match body {
            Body::Gateway { .. } => (VERSION, "Gateway"),
            Body::HttpRoute { .. } => (VERSION, "HTTPRoute"),
            Body::GrpcRoute { .. } => (VERSION, "GRPCRoute"),
            Body::TlsRoute { .. } => (VERSION, "TLSRoute"),
            Body::ReferenceGrant { .. } => (VERSION, "ReferenceGrant"),
            Body::BackendTlsPolicy { .. } => (VERSION, "BackendTLSPolicy"),
            Body::ConfigMap { .. } => ("v1", "ConfigMap"),
        };
        Self { api_version, kind, metadata: Metadata { name, namespace }, body }
    }

    /// None unless it is a route.
    pub fn rules(&self) -> &[Rule] {
        match &self.body {
            Body::HttpRoute { spec } | Body::GrpcRoute { spec } | Body::TlsRoute { spec } => &spec.rules,
            _ => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteSpec {
    pub parent_refs: Vec<ParentRef>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hostnames: Vec<Name>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ParentRef {
    pub name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub section_name: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

/// With neither a backend nor a redirect, it refuses what it matches.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    /// Why the rule is there, where that is not plain. It may hold a client's text.
    #[serde(skip)]
    pub comment: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub matches: Vec<Match>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub backend_refs: Vec<BackendRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeouts: Option<Timeouts>,
}

impl Rule {
    pub fn refuses(&self) -> bool {
        self.backend_refs.is_empty() && self.filters.is_empty()
    }

    /// Its backends and mirrors.
    pub fn services(&self) -> impl Iterator<Item = &BackendRef> {
        let mirrors = self.filters.iter().filter_map(|filter| match filter {
            Filter::RequestMirror { request_mirror } => Some(&request_mirror.backend_ref),
            _ => None,
        });
        self.backend_refs.iter().chain(mirrors)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Match {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<PathMatch>,
    /// Only in a GRPCRoute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<GrpcMethod>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<HeaderMatch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "value")]
pub enum PathMatch {
    Exact(String),
    PathPrefix(String),
    RegularExpression(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GrpcMethod {
    pub service: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum HeaderMatch {
    Exact { name: String, value: String },
    RegularExpression { name: String, value: String },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum Filter {
    RequestHeaderModifier {
        request_header_modifier: HeaderModifier,
    },
    ResponseHeaderModifier {
        response_header_modifier: HeaderModifier,
    },
    RequestRedirect {
        request_redirect: Redirect,
    },
    #[serde(rename = "URLRewrite")]
    UrlRewrite {
        url_rewrite: Rewrite,
    },
    RequestMirror {
        request_mirror: Mirror,
    },
    #[serde(rename = "CORS")]
    Cors {
        cors: Cors,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct HeaderModifier {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub set: Vec<Header>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub add: Vec<Header>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remove: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Header {
    pub name: String,
    pub value: String,
}

/// The value may be a credential.
impl std::fmt::Debug for Header {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Header").field("name", &self.name).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Redirect {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheme: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<NewPath>,
    pub status_code: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Rewrite {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<NewPath>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum NewPath {
    ReplaceFullPath { replace_full_path: String },
    ReplacePrefixMatch { replace_prefix_match: String },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mirror {
    pub backend_ref: BackendRef,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cors {
    pub allow_origins: Vec<String>,
    pub allow_credentials: bool,
    pub allow_methods: Vec<String>,
    pub allow_headers: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub expose_headers: Vec<String>,
    pub max_age: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BackendRef {
    pub name: Name,
    /// Only when it is not the route's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Name>,
    pub port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeouts {
    pub backend_request: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewaySpec {
    pub gateway_class_name: String,
    pub listeners: Vec<Listener>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    pub name: Name,
    pub protocol: &'static str,
    pub port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<ListenerTls>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_routes: Option<AllowedRoutes>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "mode", rename_all_fields = "camelCase")]
pub enum ListenerTls {
    Terminate { certificate_refs: Vec<SecretRef> },
    Passthrough,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SecretRef {
    pub name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AllowedRoutes {
    pub namespaces: Namespaces,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "from")]
pub enum Namespaces {
    All,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GrantSpec {
    pub from: [GrantFrom; 1],
    pub to: Vec<LocalRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct GrantFrom {
    pub group: &'static str,
    pub kind: &'static str,
    pub namespace: Name,
}

/// An object of the core group, in the same namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LocalRef {
    pub group: &'static str,
    pub kind: &'static str,
    pub name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub section_name: Option<Name>,
}

impl LocalRef {
    pub fn new(kind: &'static str, name: Name) -> Self {
        Self { group: "", kind, name, section_name: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendTlsSpec {
    pub target_refs: [LocalRef; 1],
    pub validation: Validation,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Validation {
    pub hostname: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ca_certificate_refs: Vec<LocalRef>,
    #[serde(rename = "wellKnownCACertificates", skip_serializing_if = "Option::is_none")]
    pub well_known: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Authorities {
    #[serde(rename = "ca.crt")]
    pub pem: String,
}
