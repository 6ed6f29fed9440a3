//! What we were not shown. An application's files seldom hold its Secrets or endpoints, and a reader's account
//! may not see Secrets. That is one note, not an error in every route.

use std::collections::BTreeSet;

use postern_core::spec::ObjectRef;

use super::Note;
use crate::objects::Kind;
use crate::{Code, Diagnostic, Lookups, NamespacedName, Provenance, Store};

pub(super) struct Gaps<'a> {
    store: &'a Store,
    /// A cluster's Secrets and ConfigMaps are in the store only if they were asked for.
    fetched: &'a Lookups,
    met: BTreeSet<Kind>,
}

impl<'a> Gaps<'a> {
    pub fn new(store: &'a Store, fetched: &'a Lookups) -> Self {
        Self { store, fetched, met: store.addresses().denied().collect() }
    }

    /// Whether the diagnostic says no more than that an object is out of our sight.
    pub fn explains(&mut self, diagnostic: &Diagnostic) -> bool {
        let absent = |kind| self.is_from_files() && !self.store.has_any(kind);
        let kind = match diagnostic.code {
            Code::MissingService => Some(Kind::Service).filter(|kind| absent(*kind)),
            Code::NoEndpoints => Some(Kind::EndpointSlice).filter(|kind| absent(*kind)),
            _ => diagnostic.lacks.as_deref().and_then(|object| self.hidden(object)),
        };
        self.met.extend(kind);
        kind.is_some()
    }

    pub fn notes(&self) -> Vec<Note> {
        let note = |kind: &Kind| {
            let (code, unchecked) = match kind {
                Kind::Service => ("services_not_seen", "backends and their ports"),
                Kind::EndpointSlice => ("endpoints_not_seen", "endpoints"),
                Kind::Secret => ("secrets_not_seen", "certificates and credentials"),
                Kind::Pod => ("pods_not_seen", "addresses in other namespaces' Services"),
                Kind::Node => ("nodes_not_seen", "addresses in tenants' Services"),
                Kind::Namespace => ("namespaces_not_seen", "listeners' selectors"),
                _ => ("config_maps_not_seen", "header lists and authorities"),
            };
            let text = match self.is_from_files() {
                true => format!("the files hold no {}, so {unchecked} were not checked", kind.name()),
                false => {
                    format!("some {}s could not be read, so their {unchecked} were not checked", kind.name())
                }
            };
            Note { code, text }
        };
        self.met.iter().map(note).collect()
    }

    fn is_from_files(&self) -> bool {
        self.store.provenance() == Provenance::Files
    }

    fn hidden(&self, object: &ObjectRef) -> Option<Kind> {
        let kind = Kind::ALL.into_iter().find(|kind| kind.name() == object.kind)?;
        let key = NamespacedName::new(object.namespace.clone(), object.name.clone());
        let is_hidden =
            self.store.hides(object) || !(self.is_from_files() || self.fetched.contains(kind, &key));
        is_hidden.then_some(kind)
    }
}
