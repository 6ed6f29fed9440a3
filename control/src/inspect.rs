//! Questions for a running controller. It answers between two changes.

use std::sync::Arc;

use compiler::admission::Trial;
use compiler::objects::Kind;
use compiler::{Diagnostic, ListedEndpoint, Listings, NamespacedName};
use postern_core::spec::BackendId;
use tokio::sync::{mpsc, oneshot};

/// Its methods block, and give `None` once the controller has stopped.
#[derive(Clone)]
pub struct Inspector(mpsc::Sender<Question>);

pub(crate) enum Question {
    Diagnostics(oneshot::Sender<Vec<Arc<Diagnostic>>>),
    Listings(oneshot::Sender<Listings>),
    Endpoints(BackendId, oneshot::Sender<Vec<ListedEndpoint>>),
    Notes(String, oneshot::Sender<Vec<String>>),
    Trial(Kind, NamespacedName, oneshot::Sender<Option<Trial>>),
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

    pub fn endpoints(&self, backend: BackendId) -> Option<Vec<ListedEndpoint>> {
        self.ask(|response| Question::Endpoints(backend, response))
    }

    /// Why objects that may be for a host are not in the table.
    pub fn notes(&self, host: String) -> Option<Vec<String>> {
        self.ask(|response| Question::Notes(host, response))
    }

    /// A copy of the live state, unless no version of this object could change the table. Before the first table it gives `None`.
    pub(crate) fn trial(&self, kind: Kind, key: NamespacedName) -> Option<Option<Trial>> {
        self.ask(|response| Question::Trial(kind, key, response))
    }

    fn ask<T>(&self, question: impl FnOnce(oneshot::Sender<T>) -> Question) -> Option<T> {
        let (response, answer) = oneshot::channel();
        self.0.blocking_send(question(response)).ok()?;
        answer.blocking_recv().ok()
    }
}
