//! What is wrong with a resource, said once for both its status and the diagnostics.

use std::sync::Arc;

use postern_core::spec::ObjectRef;

use crate::context::Report;
use crate::objects::gateway::Resource;
use crate::{Code, Diagnostic, Field};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ConditionError {
    /// The specification's name for it, in a condition.
    pub reason: &'static str,
    pub diagnostic: Arc<Diagnostic>,
}

impl ConditionError {
    pub fn new(reason: &'static str, code: Code, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::from_diagnostic(reason, Diagnostic::new(code, cause, fix))
    }

    pub fn from_diagnostic(reason: &'static str, diagnostic: Diagnostic) -> Self {
        Self { reason, diagnostic: Arc::new(diagnostic) }
    }

    /// A value in a route's rule that cannot be honoured.
    pub fn unsupported(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new("UnsupportedValue", Code::InvalidRule, cause, fix)
    }

    /// Adds what follows from it to its cause.
    pub fn so(mut self, effect: &str) -> Self {
        Arc::make_mut(&mut self.diagnostic).cause.extend([", so ", effect]);
        self
    }

    pub fn lacking(self, object: Option<ObjectRef>) -> Self {
        Self::from_diagnostic(self.reason, Arc::unwrap_or_clone(self.diagnostic).lacking(object))
    }

    pub fn of(self, resource: &Resource, field: Field) -> Self {
        Self::from_diagnostic(self.reason, resource.blame(field, Arc::unwrap_or_clone(self.diagnostic)))
    }

    pub fn reported(self, report: &mut Report) -> Self {
        report.diagnostics.push(self.diagnostic.clone());
        self
    }

    pub fn message(&self) -> String {
        let Diagnostic { field, cause, fix, .. } = &*self.diagnostic;
        let field = field.as_ref().map(|field| format!("{field}: ")).unwrap_or_default();
        format!("{field}{cause}. Fix: {fix}")
    }
}

pub(super) fn item(list: &'static str, position: usize) -> Field {
    Field::Item { list, position: position as u32 }
}
