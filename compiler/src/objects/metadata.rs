//! The parts of `metadata` that we keep.

use std::sync::LazyLock;

use k8s_openapi::jiff::Timestamp;
use postern_core::spec::Name;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::annotations::{Annotations, NGINX};
use crate::{NamespacedName, recent};

/// Only the name, so that an update to anything else in `metadata` compares equal.
impl<'de> Deserialize<'de> for NamespacedName {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Identity {
            name: Name,
            #[serde(default = "default_namespace", deserialize_with = "namespace")]
            namespace: Name,
        }
        Identity::deserialize(input).map(|it| Self::new(it.namespace, recent::share(it.name)))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: Name,
    #[serde(default = "default_namespace", deserialize_with = "namespace")]
    pub namespace: Name,
    pub uid: Option<Box<str>>,
    pub resource_version: Option<Box<str>>,
    /// Seconds since the Unix epoch.
    #[serde(default, rename = "creationTimestamp", deserialize_with = "seconds")]
    pub created: Option<i64>,
    #[serde(default, deserialize_with = "super::or_default")]
    pub annotations: Annotations,
}

pub(super) fn nginx_annotations<'de, D: Deserializer<'de>>(input: D) -> Result<Annotations, D::Error> {
    let all = Option::<Annotations>::deserialize(input)?.unwrap_or_default();
    Ok(all
        .iter()
        .filter(|(key, _)| key.starts_with(NGINX))
        .map(|(key, value)| (key.clone(), value))
        .collect())
}

pub(super) fn default_namespace() -> Name {
    static DEFAULT: LazyLock<Name> = LazyLock::new(|| "default".into());
    DEFAULT.clone()
}

pub(super) fn namespace<'de, D: Deserializer<'de>>(input: D) -> Result<Name, D::Error> {
    recent::name(input).map(|name| if name.is_empty() { default_namespace() } else { name })
}

pub(super) fn seconds<'de, D: Deserializer<'de>>(input: D) -> Result<Option<i64>, D::Error> {
    let Some(text) = Option::<String>::deserialize(input)? else { return Ok(None) };
    match text.parse::<Timestamp>() {
        Ok(time) => Ok(Some(time.as_second())),
        Err(_) => Err(D::Error::custom("`creationTimestamp` is not a time such as 2026-01-31T12:00:00Z")),
    }
}
