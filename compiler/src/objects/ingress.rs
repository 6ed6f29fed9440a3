//! Ingress and IngressClass.

use std::sync::Arc;

use postern_core::spec::{Name, ObjectRef, SourceLocation};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::{Kind, Metadata, or_default};
use crate::annotations::NGINX;
use crate::recent::{self, MAX_ITEMS, Recent};
use crate::{Diagnostic, Field, NamespacedName};

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Ingress {
    pub metadata: Metadata,
    pub spec: IngressSpec,
    /// Most Ingresses have the same, and share one list.
    #[serde(default = "no_addresses", rename = "status", deserialize_with = "addresses")]
    pub addresses: Arc<Vec<LoadBalancerAddress>>,
    #[serde(skip)]
    pub lines: Option<Box<Lines>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IngressSpec {
    #[serde(deserialize_with = "recent::optional_name")]
    pub ingress_class_name: Option<Name>,
    pub default_backend: Option<Box<Backend>>,
    pub tls: Box<[IngressTls]>,
    pub rules: Box<[IngressRule]>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IngressTls {
    pub hosts: Box<[Name]>,
    pub secret_name: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct IngressRule {
    pub host: Option<Name>,
    #[serde(rename = "http", deserialize_with = "paths")]
    pub paths: Box<[HttpPath]>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HttpPath {
    #[serde(default, deserialize_with = "recent::name")]
    pub path: Name,
    pub path_type: Option<PathType>,
    pub backend: Backend,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub enum PathType {
    Exact,
    Prefix,
    ImplementationSpecific,
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Backend {
    pub service: Option<ServiceBackend>,
    pub resource: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ServiceBackend {
    #[serde(deserialize_with = "recent::name")]
    pub name: Name,
    pub port: BackendPort,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct BackendPort {
    #[serde(deserialize_with = "recent::optional_name")]
    pub name: Option<Name>,
    pub number: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct LoadBalancerAddress {
    pub ip: Option<Box<str>>,
    pub hostname: Option<Box<str>>,
}

/// Where an object and its fields stand in a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Lines {
    pub object: SourceLocation,
    /// Sorted.
    pub fields: Box<[(Field, u32)]>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct IngressClass {
    pub metadata: Metadata,
    pub spec: IngressClassSpec,
    #[serde(skip)]
    pub place: Option<SourceLocation>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct IngressClassSpec {
    pub controller: Box<str>,
    pub parameters: Option<IgnoredAny>,
}

impl Ingress {
    pub fn key(&self) -> NamespacedName {
        NamespacedName::new(self.metadata.namespace.clone(), self.metadata.name.clone())
    }

    pub fn reference(&self) -> ObjectRef {
        self.key().of_kind(Kind::Ingress.name())
    }

    /// Whether it gives one of ingress-nginx's annotations a value.
    pub(crate) fn sets(&self, annotation: &str) -> bool {
        self.metadata.annotations.with_prefix(NGINX, annotation).is_some_and(|value| !value.trim().is_empty())
    }

    /// The field's own line, else the object's.
    pub fn place(&self, field: &Field) -> Option<SourceLocation> {
        Some(self.lines.as_ref()?.place(field))
    }

    /// Says that `diagnostic` is about one of this Ingress's fields.
    pub fn blame(&self, field: Field, diagnostic: Diagnostic) -> Diagnostic {
        diagnostic.about(self.reference()).at(self.place(&field)).in_field(field)
    }

    /// Gives the annotations under `prefix` ingress-nginx's own prefix. Those that had it are for another controller.
    pub(crate) fn adopt_prefix(&mut self, prefix: &str) {
        let adopt = |key: &Name| match key.strip_prefix(prefix) {
            Some(name) => Some(Name::from([NGINX, name].concat())),
            None => (!key.starts_with(NGINX)).then(|| key.clone()),
        };
        let annotations =
            self.metadata.annotations.iter().filter_map(|(key, value)| Some((adopt(key)?, value)));
        self.metadata.annotations = annotations.collect();
        if let Some(lines) = &mut self.lines {
            let adopt = |(field, line): &(Field, u32)| match field {
                Field::Annotation(key) => Some((Field::Annotation(adopt(key)?), *line)),
                other => Some((other.clone(), *line)),
            };
            lines.fields = lines.fields.iter().filter_map(adopt).collect();
            lines.fields.sort();
        }
    }

    /// Whether the two differ only in what cannot affect a table, such as status.
    pub fn routes_like(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.metadata, &other.metadata);
        (&own.uid, own.created, &own.annotations, &self.spec, &self.lines)
            == (&theirs.uid, theirs.created, &theirs.annotations, &other.spec, &other.lines)
    }
}

impl Lines {
    /// The object's own, for a field whose line is not known.
    pub fn place(&self, field: &Field) -> SourceLocation {
        let found = self.fields.binary_search_by(|(other, _)| other.cmp(field));
        SourceLocation {
            line: found.map_or(self.object.line, |position| self.fields[position].1),
            ..self.object.clone()
        }
    }
}

impl IngressClass {
    pub fn key(&self) -> NamespacedName {
        NamespacedName::new("", self.metadata.name.clone())
    }
}

impl From<String> for PathType {
    fn from(text: String) -> Self {
        match &*text {
            "Exact" => Self::Exact,
            "Prefix" => Self::Prefix,
            "ImplementationSpecific" => Self::ImplementationSpecific,
            _ => Self::Unknown,
        }
    }
}

fn paths<'de, D: Deserializer<'de>>(input: D) -> Result<Box<[HttpPath]>, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Http {
        #[serde(deserialize_with = "or_default")]
        paths: Box<[HttpPath]>,
    }
    or_default(input).map(|http: Http| http.paths)
}

fn share(addresses: Vec<LoadBalancerAddress>) -> Arc<Vec<LoadBalancerAddress>> {
    thread_local!(static RECENT: Recent<Arc<Vec<LoadBalancerAddress>>> = Recent::new());
    let addresses = Arc::new(addresses);
    if addresses.len() > MAX_ITEMS { addresses } else { RECENT.with(|recent| recent.share(addresses)) }
}

fn no_addresses() -> Arc<Vec<LoadBalancerAddress>> {
    share(Vec::new())
}

fn addresses<'de, D: Deserializer<'de>>(input: D) -> Result<Arc<Vec<LoadBalancerAddress>>, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Status {
        load_balancer: LoadBalancer,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct LoadBalancer {
        ingress: Vec<LoadBalancerAddress>,
    }
    or_default(input).map(|status: Status| share(status.load_balancer.ingress))
}
