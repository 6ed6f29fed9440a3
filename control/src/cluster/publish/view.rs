//! What the writer knows of the live table. It shares the store's objects, and never waits for the store.

use std::sync::Arc;

use proxy::spec::ObjectRef;

use crate::objects::{Ingress, IngressClass};
use crate::{Compiler, Diagnostic, Store};

#[derive(Default)]
pub(crate) struct View {
    /// By namespace, then name.
    pub(super) ingresses: Vec<Seen>,
    pub(super) classes: Vec<Arc<IngressClass>>,
    pub(super) diagnostics: Vec<Arc<Diagnostic>>,
}

pub(super) struct Seen {
    pub ingress: Arc<Ingress>,
    pub is_ours: bool,
}

impl View {
    /// `compiler` must have compiled the store as it is now, status aside.
    pub fn new(store: &Store, compiler: &Compiler, diagnostics: &[Arc<Diagnostic>]) -> Self {
        let see = |ingress: &Arc<Ingress>| Seen {
            is_ours: compiler.serves(&ingress.key()),
            ingress: ingress.clone(),
        };
        Self {
            ingresses: store.ingresses().map(see).collect(),
            classes: store.classes().cloned().collect(),
            diagnostics: diagnostics.to_vec(),
        }
    }

    pub(super) fn ingresses_in(&self, namespace: &str) -> &[Seen] {
        let rest = &self.ingresses
            [self.ingresses.partition_point(|seen| *seen.ingress.metadata.namespace < *namespace)..];
        &rest[..rest.partition_point(|seen| *seen.ingress.metadata.namespace == *namespace)]
    }

    pub(super) fn ingress(&self, object: &ObjectRef) -> Option<&Seen> {
        let position = self.ingresses.binary_search_by(|Seen { ingress, .. }| {
            (&ingress.metadata.namespace, &ingress.metadata.name).cmp(&(&object.namespace, &object.name))
        });
        position.ok().map(|position| &self.ingresses[position])
    }
}
