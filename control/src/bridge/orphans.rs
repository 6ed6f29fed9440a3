//! Routes with our controller's mark whose Ingress we do not serve: ours to delete, or another bridge's.
//!
//! Bridges may share a `controllerName`. A route belongs to the one that maps the class in its annotation.

use compiler::NamespacedName;
use compiler::objects::Ingress;
use postern_core::spec::Name;

use super::plan::{Step, World};
use super::route::Existing;
use super::screen::class_of;

/// A deletion, with what must be confirmed first, since one watch may only be behind another.
pub(super) struct Orphan {
    pub step: Step,
    /// The name and UID of its Ingress, if we have not seen that.
    pub unseen_owner: Option<(Name, Box<str>)>,
    /// Its class, if we neither map it nor have seen it name our controller.
    pub unseen_class: Option<Name>,
}

impl World<'_> {
    pub(super) fn orphan(
        &self,
        key: &NamespacedName,
        route: &Existing,
        owner: Option<&Ingress>,
    ) -> Option<Orphan> {
        (!self.is_another_bridges(route, owner)).then_some(())?;
        Some(Orphan {
            step: Step::delete(key, route)?,
            unseen_owner: owner.is_none().then(|| route.owner.clone()),
            unseen_class: self.unmapped_class(route, owner).map(Name::from),
        })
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
