//! The parts of `metadata` that we keep.

use std::cell::RefCell;
use std::sync::LazyLock;

use k8s_openapi::jiff::Timestamp;
use postern_core::spec::Name;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::NamespacedName;
use crate::annotations::{Annotations, NGINX};

/// Only the name, so that an update to anything else in `metadata` compares equal.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Identity {
    pub name: Name,
    #[serde(default = "default_namespace", deserialize_with = "namespace")]
    pub namespace: Name,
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

impl Identity {
    pub fn key(&self) -> NamespacedName {
        NamespacedName::new(self.namespace.clone(), self.name.clone())
    }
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
    thread_local! {
        /// A list comes sorted by namespace, so most objects can share the name of the one before.
        static LAST: RefCell<Name> = RefCell::new(default_namespace());
    }
    let name =
        Option::<Name>::deserialize(input)?.filter(|name| !name.is_empty()).unwrap_or_else(default_namespace);
    Ok(LAST.with_borrow_mut(|last| {
        if *last != name {
            *last = name;
        }
        last.clone()
    }))
}

pub(super) fn seconds<'de, D: Deserializer<'de>>(input: D) -> Result<Option<i64>, D::Error> {
    let Some(text) = Option::<String>::deserialize(input)? else { return Ok(None) };
    match text.parse::<Timestamp>() {
        Ok(time) => Ok(Some(time.as_second())),
        Err(_) => Err(D::Error::custom("`creationTimestamp` is not a time such as 2026-01-31T12:00:00Z")),
    }
}
