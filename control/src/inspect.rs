//! Questions for a running controller. It answers between two changes, and keeps nothing for the purpose.

use std::collections::BTreeMap;
use std::sync::Arc;

use proxy::spec::{BackendId, Spec};
use tokio::sync::{mpsc, oneshot};

use crate::compile::listed_endpoints;
use crate::{Diagnostic, ListedEndpoint, Store};

/// Every endpoint that Kubernetes lists for each backend, ready or not.
pub type Listings = BTreeMap<BackendId, Vec<ListedEndpoint>>;

/// Its methods block, and give `None` once the controller has stopped.
#[derive(Clone)]
pub struct Inspector(mpsc::Sender<Question>);

pub(crate) enum Question {
    Diagnostics(oneshot::Sender<Vec<Arc<Diagnostic>>>),
    Listings(oneshot::Sender<Listings>),
}

pub fn listings(spec: &Spec, store: &Store) -> Listings {
    spec.backends.keys().map(|id| (id.clone(), listed_endpoints(id, store))).collect()
}

impl Inspector {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Question>) {
        let (sender, questions) = mpsc::channel(1);
        (Self(sender), questions)
    }

    /// The compiler's, and those that only `check` looks for.
    pub fn diagnostics(&self) -> Option<Vec<Arc<Diagnostic>>> {
        self.ask(Question::Diagnostics)
    }

    pub fn listings(&self) -> Option<Listings> {
        self.ask(Question::Listings)
    }

    fn ask<T>(&self, question: fn(oneshot::Sender<T>) -> Question) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.0.blocking_send(question(reply)).ok()?;
        answer.blocking_recv().ok()
    }
}
