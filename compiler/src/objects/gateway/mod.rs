//! Gateway API's kinds. They share one envelope, a [`Resource`], which holds no status: an update to that
//! alone compares equal.
//!
//! The compiler reads these types, and `convert` and the bridge write them.

mod listeners;
mod policies;
mod policy_references;
mod routes;
mod status;

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

pub use listeners::*;
pub use policies::*;
use postern_core::spec::{Name, ObjectRef, SourceLocation};
pub use routes::*;
use serde::{Deserialize, Deserializer, Serialize};
pub use status::{StatusPrint, entries_field};

use super::metadata::{default_namespace, namespace, nginx_annotations, seconds};
use super::route_policy::RoutePolicy;
use super::{Kind, Lines};
use crate::annotations::Annotations;
use crate::{Diagnostic, Field, NamespacedName};

pub const GROUP: &str = "gateway.networking.k8s.io";

#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub kind: Kind,
    pub metadata: Stamp,
    pub body: Body,
    /// Known when it came from a file.
    pub lines: Option<Box<Lines>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Stamp {
    pub name: Name,
    #[serde(default = "default_namespace", deserialize_with = "namespace")]
    pub namespace: Name,
    pub uid: Option<Box<str>>,
    pub generation: Option<i32>,
    /// Seconds since the Unix epoch.
    #[serde(default, rename = "creationTimestamp", deserialize_with = "seconds")]
    pub created: Option<i64>,
    /// Only ingress-nginx's, which people copy from an Ingress.
    #[serde(default, deserialize_with = "nginx_annotations")]
    pub annotations: Annotations,
}

/// A resource's `spec`.
#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Class(Box<GatewayClass>),
    Gateway(Box<Gateway>),
    ListenerSet(Box<ListenerSet>),
    /// Of any kind of route.
    Route(RouteSpec),
    Grant(ReferenceGrant),
    BackendTls(Box<BackendTlsPolicy>),
    Policy(Arc<RoutePolicy>),
}

/// Another object. What is absent has a default that depends on the field.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    pub group: Option<Word>,
    pub kind: Option<Word>,
    pub namespace: Option<Name>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub name: Name,
    pub section_name: Option<Name>,
    pub port: Option<i32>,
}

/// Text from a small vocabulary. The API server writes the defaults into every object, so those share memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Word(Name);

impl Resource {
    pub fn key(&self) -> NamespacedName {
        NamespacedName::new(self.metadata.namespace.clone(), self.metadata.name.clone())
    }

    pub fn reference(&self) -> ObjectRef {
        self.key().of_kind(self.kind.name())
    }

    pub fn place(&self, field: &Field) -> Option<SourceLocation> {
        Some(self.lines.as_ref()?.place(field))
    }

    /// Says that `diagnostic` is about one of its fields.
    pub(crate) fn blame(&self, field: Field, diagnostic: Diagnostic) -> Diagnostic {
        diagnostic.about(self.reference()).at(self.place(&field)).in_field(field)
    }

    /// The specification's order in a conflict: the oldest first, and then by `namespace/name`.
    pub(crate) fn seniority(&self, other: &Self) -> std::cmp::Ordering {
        fn path(stamp: &Stamp) -> impl Iterator<Item = u8> {
            stamp.namespace.bytes().chain([b'/']).chain(stamp.name.bytes())
        }
        let [own, theirs] = [self, other].map(|it| it.metadata.created.unwrap_or(i64::MAX));
        own.cmp(&theirs).then_with(|| match self.metadata.namespace == other.metadata.namespace {
            true => self.metadata.name.cmp(&other.metadata.name),
            false => path(&self.metadata).cmp(path(&other.metadata)),
        })
    }

    pub(super) fn decode<'de, D: Deserializer<'de>, S: Deserialize<'de> + Default>(
        kind: Kind,
        input: D,
        body: fn(S) -> Body,
    ) -> Result<Arc<Self>, D::Error> {
        #[derive(Deserialize)]
        struct Written<S> {
            metadata: Stamp,
            spec: Option<S>,
        }
        let Written { mut metadata, spec } = Written::deserialize(input)?;
        if !kind.is_namespaced() {
            metadata.namespace = Name::default();
        }
        Ok(Arc::new(Self { kind, metadata, body: body(spec.unwrap_or_default()), lines: None }))
    }
}

impl Reference {
    /// To an object of the core group, in the same namespace.
    pub fn local(kind: &str, name: Name) -> Self {
        Self { group: Some("".into()), kind: Some(kind.into()), name, ..Self::default() }
    }

    /// The kind that it names, if we know it. `usual` stands for what it leaves out.
    pub fn kind_or(&self, usual: Kind) -> Option<Kind> {
        let group = self.group.as_deref().unwrap_or(usual.group());
        Kind::named(group, self.kind.as_deref().unwrap_or(usual.name()))
    }

    /// `namespace` is that of the object that makes the reference.
    pub fn key(&self, namespace: &Name) -> NamespacedName {
        NamespacedName::new(self.namespace.as_ref().unwrap_or(namespace).clone(), self.name.clone())
    }
}

impl From<&str> for Word {
    fn from(word: &str) -> Self {
        static COMMON: LazyLock<[Name; 6]> =
            LazyLock::new(|| ["", GROUP, "Gateway", "Service", "PathPrefix", "Exact"].map(Name::from));
        Self(COMMON.iter().find(|common| ***common == *word).cloned().unwrap_or_else(|| word.into()))
    }
}

impl Deref for Word {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Self::from(&*String::deserialize(input)?))
    }
}
