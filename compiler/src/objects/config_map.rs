//! ConfigMap. Its values never reach `Debug` output, because a header's value may be a credential.

use std::collections::BTreeMap;
use std::fmt;

use postern_core::spec::{Name, ObjectRef};
use serde::Deserialize;

use super::metadata::{default_namespace, namespace};
use super::{Kind, or_default};
use crate::NamespacedName;

#[derive(PartialEq, Deserialize)]
pub struct ConfigMap {
    metadata: Metadata,
    #[serde(default, deserialize_with = "or_default")]
    data: BTreeMap<Name, Option<Box<str>>>,
}

#[derive(PartialEq, Deserialize)]
struct Metadata {
    name: Name,
    #[serde(default = "default_namespace", deserialize_with = "namespace")]
    namespace: Name,
    uid: Option<Box<str>>,
}

impl ConfigMap {
    pub(crate) fn new<'a>(key: NamespacedName, values: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        Self {
            metadata: Metadata { name: key.name, namespace: key.namespace, uid: None },
            data: values.map(|(name, value)| (name.into(), Some(value.into()))).collect(),
        }
    }

    pub fn key(&self) -> NamespacedName {
        NamespacedName::new(self.metadata.namespace.clone(), self.metadata.name.clone())
    }

    pub fn uid(&self) -> Option<&str> {
        self.metadata.uid.as_deref()
    }

    pub fn reference(&self) -> ObjectRef {
        self.key().of_kind(Kind::ConfigMap.name())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.data.get(name).map(|value| value.as_deref().unwrap_or_default())
    }

    /// Sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.data.iter().map(|(name, value)| (&**name, value.as_deref().unwrap_or_default()))
    }
}

impl fmt::Debug for ConfigMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ConfigMap({})", self.key())
    }
}
