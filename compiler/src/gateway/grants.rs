//! References: which kinds they may name, and when they may cross a namespace.

use std::sync::Arc;

use super::error::ConditionError;
use crate::diagnostic::quoted;
use crate::objects::Kind;
use crate::objects::gateway::{Body, Reference, Resource};
use crate::{Code, NamespacedName, Store};

/// By namespace.
#[derive(Default, PartialEq)]
pub(crate) struct Grants(Vec<Arc<Resource>>);

impl Grants {
    pub fn new(store: &Store) -> Self {
        Self(store.resources(Kind::ReferenceGrant).cloned().collect())
    }

    /// What `reference` names, if it is of one of `kinds` and `from` may refer to it. The first of `kinds` is
    /// the default, and `wrong_kind` the reason for any other.
    pub fn follow(
        &self,
        from: &Resource,
        reference: &Reference,
        kinds: &[Kind],
        wrong_kind: &'static str,
    ) -> Result<(Kind, NamespacedName), ConditionError> {
        let Some(kind) = reference.kind_or(kinds[0]).filter(|kind| kinds.contains(kind)) else {
            let parts = [reference.group.as_deref(), reference.kind.as_deref().or(Some(kinds[0].name()))];
            let written =
                Vec::from_iter(parts.into_iter().flatten().filter(|part| !part.is_empty())).join("/");
            let known = Vec::from_iter(kinds.iter().map(|kind| kind.name())).join(" or a ");
            let cause = format!("the kind {} is not supported here", quoted(&written));
            return Err(ConditionError::new(
                wrong_kind,
                Code::InvalidReference,
                cause,
                format!("refer to a {known}"),
            ));
        };
        let key = reference.key(&from.metadata.namespace);
        if key.namespace == from.metadata.namespace || self.permits(from, kind, &key) {
            return Ok((kind, key));
        }
        let cause = format!("no ReferenceGrant allows the {} {}", kind.name(), quoted(&key.to_string()));
        let fix = format!(
            "create one in its namespace, from the kind {} in `{}`",
            from.kind.name(),
            from.metadata.namespace
        );
        Err(ConditionError::new("RefNotPermitted", Code::ReferenceNotPermitted, cause, fix))
    }

    fn permits(&self, from: &Resource, kind: Kind, key: &NamespacedName) -> bool {
        let is_kind = |entry: &Reference, kind: Kind| {
            entry.group.as_deref().unwrap_or_default() == kind.group()
                && entry.kind.as_deref() == Some(kind.name())
        };
        let there = self.0[self.0.partition_point(|grant| grant.metadata.namespace < key.namespace)..].iter();
        there.take_while(|grant| grant.metadata.namespace == key.namespace).any(|grant| {
            let Body::Grant(grant) = &grant.body else { return false };
            grant
                .from
                .iter()
                .any(|it| is_kind(it, from.kind) && it.namespace.as_ref() == Some(&from.metadata.namespace))
                && grant.to.iter().any(|it| is_kind(it, kind) && (it.name.is_empty() || it.name == key.name))
        })
    }
}
