//! `error_page`, and the named locations that it leads to.

use std::sync::Arc;

use http::StatusCode;
use postern_core::spec::{ErrorRedirect, ErrorTarget, Name, PageStatus, Policies, Template};

use super::headers::checked;
use super::interpret::Interpreter;
use super::syntax::Directive;
use super::{Snippet, SnippetDiagnostic};
use crate::diagnostic::quoted;
use crate::values::status;

#[derive(Clone, Debug, PartialEq)]
pub struct ErrorPage {
    statuses: Vec<StatusCode>,
    page_status: PageStatus,
    target: Target,
}

#[derive(Clone, Debug, PartialEq)]
enum Target {
    Location(Template),
    /// Its location may be in another snippet.
    Named(Name),
}

impl Interpreter {
    pub(super) fn error_page(&mut self, directive: &Directive) -> Result<ErrorPage, SnippetDiagnostic> {
        self.count(directive, "error pages")?;
        let (misused, words) =
            (|| directive.misused("STATUS... [=[STATUS]] PATH|URL|@NAME"), directive.words());
        let (statuses, page_status, target) = match &words[..] {
            [statuses @ .., "=", target] => (statuses, PageStatus::OfPage, target),
            [statuses @ .., own, target] if own.starts_with('=') => {
                (statuses, PageStatus::Fixed(status(&own[1..], 200, 599).map_err(|_| misused())?), target)
            }
            [statuses @ .., target] => (statuses, PageStatus::OfError, target),
            [] => return Err(misused()),
        };
        let statuses = statuses.iter().map(|word| status(word, 300, 599).ok()).collect::<Option<Vec<_>>>();
        let statuses = statuses.filter(|all| !all.is_empty()).ok_or_else(misused)?;
        let target = if target.starts_with('@') {
            let cause = format!("no `server-snippet` has the location {}", quoted(target));
            self.borrow(target, directive.diagnostic(cause, "add it there, or correct the name"));
            Target::Named((*target).into())
        } else {
            Target::Location(checked(directive, self.template(directive, target)?)?)
        };
        Ok(ErrorPage { statuses, page_status, target })
    }
}

impl Snippet {
    /// `self` is the server's. Its named locations start from `base`.
    pub(super) fn error_redirects(&self, pages: &[ErrorPage], base: &Policies) -> Vec<ErrorRedirect> {
        let redirect = |page: &ErrorPage| {
            let target = match &page.target {
                Target::Location(template) => ErrorTarget::Location(template.clone()),
                Target::Named(name) => {
                    let location = self.named_locations.iter().find(|location| location.name == *name)?;
                    ErrorTarget::Named(name.clone(), Arc::new(location.policies(self, base)))
                }
            };
            Some(ErrorRedirect { statuses: page.statuses.clone(), page_status: page.page_status, target })
        };
        pages.iter().filter_map(redirect).collect()
    }
}
