//! What the bridge has to say about an Ingress. Each note becomes an Event.

use std::fmt::Display;

use compiler::Diagnostic;
use compiler::convert::Finding;
use compiler::objects::Ingress;

use crate::cluster::publish::events::{self, Event};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Note {
    pub is_warning: bool,
    /// In CamelCase, as an Event has it.
    pub reason: String,
    pub text: String,
}

impl Note {
    pub fn warning(reason: &str, cause: impl Display, fix: impl Display) -> Self {
        Self { is_warning: true, reason: reason.to_owned(), text: format!("{cause}. Fix: {fix}") }
    }

    pub fn of_diagnostic(diagnostic: &Diagnostic, ingress: &Ingress) -> Self {
        let (reason, text) =
            (events::reason(diagnostic.code), events::message(diagnostic, &ingress.reference()));
        Self { is_warning: true, reason, text }
    }

    pub fn of_finding(Finding { kind, host, cause, .. }: &Finding) -> Self {
        let text = host.as_ref().map_or_else(|| cause.clone(), |host| format!("{host}: {cause}"));
        Self { is_warning: true, reason: format!("{kind:?}"), text }
    }

    pub fn event(&self, ingress: &Ingress) -> Event {
        let uid = ingress.metadata.uid.as_deref();
        Event::new(ingress.reference(), uid, self.is_warning, self.reason.clone(), &self.text)
    }

    /// One line, with control characters escaped.
    pub fn line(&self, ingress: &Ingress) -> String {
        format!("{}: {} [{}]", ingress.reference(), events::fitted(&self.text, usize::MAX), self.reason)
    }
}
