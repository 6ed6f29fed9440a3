//! Routes. Every other kind has a part of HTTPRoute's fields.

use std::fmt;
use std::sync::Arc;

use postern_core::spec::Name;
use serde::{Deserialize, Serialize};

use super::{Reference, Word};
use crate::objects::route_policy::RoutePolicy;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteSpec {
    pub parent_refs: Box<[Reference]>,
    pub hostnames: Box<[Name]>,
    /// `None` when the field is absent, which the API server fills with one empty rule.
    pub rules: Option<Box<[RouteRule]>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteRule {
    pub name: Option<Name>,
    pub matches: Box<[Match]>,
    pub filters: Box<[Filter]>,
    pub backend_refs: Box<[BackendRef]>,
    pub timeouts: Option<Box<Timeouts>>,
    pub retry: Option<Box<RetryRule>>,
    pub session_persistence: Option<Box<SessionPersistence>>,
    /// What `convert` wants the rule's RoutePolicy to say.
    #[serde(skip)]
    pub policy: Option<Arc<RoutePolicy>>,
    /// Why `convert` wrote the rule, where that is not plain. It may hold a client's text.
    #[serde(skip)]
    pub comment: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Match {
    pub path: PathValue,
    pub method: Option<Box<MethodMatch>>,
    pub headers: Box<[NamedValue]>,
    pub query_params: Box<[NamedValue]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PathValue {
    pub r#type: Option<Word>,
    pub value: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(untagged, expecting = "an HTTP method, or a gRPC `service` and `method`")]
pub enum MethodMatch {
    Http(Name),
    Grpc { r#type: Option<Word>, service: Option<Name>, method: Option<Name> },
}

/// A header or a query parameter, to match or to set.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct NamedValue {
    pub r#type: Option<Word>,
    pub name: Name,
    pub value: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendRef {
    pub group: Option<Word>,
    pub kind: Option<Word>,
    pub namespace: Option<Name>,
    pub name: Name,
    pub port: Option<i32>,
    pub weight: Option<i32>,
    pub filters: Box<[Filter]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Filter {
    pub r#type: Word,
    pub request_header_modifier: Option<Box<HeaderModifier>>,
    pub response_header_modifier: Option<Box<HeaderModifier>>,
    pub request_redirect: Option<Box<UrlChange>>,
    pub url_rewrite: Option<Box<UrlChange>>,
    pub request_mirror: Option<Box<MirrorFilter>>,
    pub cors: Option<Box<CorsFilter>>,
    pub external_auth: Option<Box<AuthFilter>>,
    pub extension_ref: Option<Box<Reference>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AuthFilter {
    pub protocol: Word,
    pub backend_ref: Reference,
    pub grpc: AuthProtocol,
    pub http: AuthProtocol,
    pub forward_body: ForwardBody,
}

/// gRPC has only `allowedHeaders`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AuthProtocol {
    pub path: Option<Name>,
    pub allowed_headers: Box<[Name]>,
    pub allowed_response_headers: Box<[Name]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ForwardBody {
    pub max_size: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionPersistence {
    pub session_name: Option<Name>,
    pub absolute_timeout: Option<Name>,
    pub r#type: Option<Word>,
    pub cookie_config: CookieConfig,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CookieConfig {
    pub lifetime_type: Option<Word>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HeaderModifier {
    pub set: Box<[NamedValue]>,
    pub add: Box<[NamedValue]>,
    pub remove: Box<[Name]>,
}

/// A redirect. A rewrite has only `hostname` and `path`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UrlChange {
    pub scheme: Option<Word>,
    pub hostname: Option<Name>,
    pub port: Option<i32>,
    pub path: Option<PathModifier>,
    pub status_code: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PathModifier {
    pub r#type: Word,
    pub replace_full_path: Option<Name>,
    pub replace_prefix_match: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MirrorFilter {
    pub backend_ref: Reference,
    pub percent: Option<i32>,
    pub fraction: Option<Fraction>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Fraction {
    pub numerator: i32,
    pub denominator: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CorsFilter {
    pub allow_origins: Box<[Name]>,
    pub allow_credentials: bool,
    pub allow_methods: Box<[Name]>,
    pub allow_headers: Box<[Name]>,
    pub expose_headers: Box<[Name]>,
    pub max_age: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Timeouts {
    pub request: Option<Name>,
    pub backend_request: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RetryRule {
    pub codes: Box<[i32]>,
    pub attempts: Option<i32>,
    pub backoff: Option<Name>,
}

impl RouteRule {
    /// With neither a backend nor a filter, it refuses what it matches.
    pub fn refuses(&self) -> bool {
        self.backend_refs.is_empty() && self.filters.is_empty()
    }

    /// Its backends, mirrors and auth services.
    pub fn services(&self) -> impl Iterator<Item = Reference> {
        let mirrors = self.filters.iter().filter_map(|it| Some(&it.request_mirror.as_ref()?.backend_ref));
        let auth = self.filters.iter().filter_map(|it| Some(&it.external_auth.as_ref()?.backend_ref));
        self.backend_refs.iter().map(BackendRef::reference).chain(mirrors.chain(auth).cloned())
    }

    /// The name in its ExtensionRef.
    pub fn extension(&self) -> Option<&Name> {
        self.filters.iter().find_map(|filter| Some(&filter.extension_ref.as_ref()?.name))
    }

    /// The redirect that it starts with.
    pub fn redirect(&self) -> Option<&UrlChange> {
        self.filters.first()?.request_redirect.as_deref()
    }
}

impl PathValue {
    pub fn new(r#type: &str, value: &str) -> Self {
        Self { r#type: Some(r#type.into()), value: Some(value.into()) }
    }

    /// Its type and value, if both are written.
    pub fn parts(&self) -> Option<(&str, &str)> {
        self.r#type.as_deref().zip(self.value.as_deref())
    }
}

impl NamedValue {
    pub fn matching(r#type: &str, name: &str, value: &str) -> Self {
        Self { r#type: Some(r#type.into()), name: name.into(), value: value.into() }
    }
}

impl Filter {
    /// Without its settings.
    pub fn of_type(r#type: &str) -> Self {
        Self { r#type: r#type.into(), ..Self::default() }
    }
}

impl UrlChange {
    /// Whether it leads to HTTPS on the same host.
    pub fn is_upgrade(&self) -> bool {
        self.scheme.as_deref() == Some("https") && self.hostname.is_none()
    }
}

impl PathModifier {
    pub fn full_path(path: &str) -> Self {
        Self { r#type: "ReplaceFullPath".into(), replace_full_path: Some(path.into()), ..Self::default() }
    }

    pub fn prefix(prefix: &str) -> Self {
        Self {
            r#type: "ReplacePrefixMatch".into(),
            replace_prefix_match: Some(prefix.into()),
            ..Self::default()
        }
    }
}

impl BackendRef {
    pub fn reference(&self) -> Reference {
        let Self { group, kind, namespace, name, port, .. } = self.clone();
        Reference { group, kind, namespace, name, port, section_name: None }
    }
}

/// The value may be a credential.
impl fmt::Debug for NamedValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NamedValue").field("name", &self.name).finish_non_exhaustive()
    }
}
