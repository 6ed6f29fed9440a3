//! Our routes whose Ingress we do not serve: to delete, or to leave for another bridge.
//!
//! Bridges may share a `controllerName`. A route of a class that we do not map is released to the one that does.

use std::sync::Arc;

use compiler::NamespacedName;
use compiler::objects::Ingress;
use postern_core::spec::Name;

use super::plan::{Step, World};
use super::route::Existing;
use super::screen::class_of;

pub(super) struct Orphan {
    pub step: Arc<Step>,
    pub unseen: Unseen,
}

/// What must be confirmed before a deletion, since one watch may only be behind another.
#[derive(Clone, Default)]
pub(super) struct Unseen {
    /// The name and UID of its Ingress, if we have not seen that.
    pub owner: Option<(Name, Box<str>)>,
    /// Its class, if we neither map it nor have seen it name our controller.
    pub class: Option<Name>,
}

impl World<'_> {
    pub(super) fn orphan(
        &self,
        key: &NamespacedName,
        route: &Existing,
        owner: Option<&Ingress>,
    ) -> Option<Orphan> {
        if self.is_another_bridges(route, owner) {
            return Some(Orphan { step: Arc::new(Step::release(key, route)?), unseen: Unseen::default() });
        }
        let unseen = Unseen {
            owner: owner.is_none().then(|| route.owner.clone()),
            class: self.unmapped_class(route, owner).map(Name::from),
        };
        Some(Orphan { step: Arc::new(Step::delete(key, route)?), unseen })
    }

    pub(super) fn is_another_bridges(&self, route: &Existing, owner: Option<&Ingress>) -> bool {
        self.unmapped_class(route, owner).is_some_and(|name| {
            let mut classes = self.store.classes();
            classes.any(|it| *it.metadata.name == *name && *it.spec.controller == self.config.controller_name)
        })
    }

    /// ingress-gateway-bridge's routes do not name their class.
    fn unmapped_class<'r>(&self, route: &'r Existing, owner: Option<&'r Ingress>) -> Option<&'r str> {
        route.class().or(owner.and_then(class_of)).filter(|name| !self.config.classes.contains_key(*name))
    }
}
