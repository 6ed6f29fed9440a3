//! Questions for a running controller. It answers between two changes, and keeps nothing for the purpose.

use std::sync::Arc;

use compiler::{Diagnostic, Listings};
use tokio::sync::{mpsc, oneshot};

/// Its methods block, and give `None` once the controller has stopped.
#[derive(Clone)]
pub struct Inspector(mpsc::Sender<Question>);

pub(crate) enum Question {
    Diagnostics(oneshot::Sender<Vec<Arc<Diagnostic>>>),
    Listings(oneshot::Sender<Listings>),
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
        let (response, answer) = oneshot::channel();
        self.0.blocking_send(question(response)).ok()?;
        answer.blocking_recv().ok()
    }
}
