//! Snippets: nginx text, read into the Spec's own rules. Nothing is executed.
//!
//! [`Snippet::parse`] takes all of a snippet or none of it, because the half that was skipped could be the
//! access rule. Parsing is pure, and bounded in size, depth and patterns. The `apply_*` methods then lay
//! snippets over a route as nginx's `server`, `location` and `if` blocks inherit from one another.

mod apply;
mod block;
mod headers;
mod interpret;
mod location;
mod patterns;
mod precedence;
mod script;
mod sub_filter;
mod syntax;
#[cfg(test)]
mod tests;
mod unsupported;
mod upstream;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Weak};

pub use apply::Existing;
use block::Block;
use location::Location;
pub(crate) use patterns::patterns_in;
use postern_core::spec::Name;
pub use precedence::Ranking;

use crate::diagnostic::quoted;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snippet {
    /// What is left out, or may surprise its author.
    pub notices: Vec<SnippetDiagnostic>,
    block: Block,
    locations: Vec<Location>,
    defined: BTreeSet<Name>,
    /// Variables that it reads and does not set, each with the error for when no other snippet does.
    borrowed: Vec<(Name, SnippetDiagnostic)>,
}

/// The nginx block that a snippet was written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    Server,
    Location,
    /// The request to an auth service.
    Auth,
}

/// An error or a notice about one line. It never holds a header's value, which may be a credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SnippetDiagnostic {
    /// From 1, within the snippet.
    pub line: u32,
    pub directive: Option<String>,
    pub cause: String,
    pub fix: String,
}

impl Snippet {
    pub fn parse(text: &str, context: Context) -> Result<Self, SnippetDiagnostic> {
        interpret::snippet(&syntax::parse(text)?, context)
    }

    /// The same, held once: charts give many Ingresses the same text.
    pub fn shared(text: &str, context: Context) -> Result<Arc<Self>, SnippetDiagnostic> {
        const REMEMBERED: usize = 32;
        thread_local! {
            static RECENT: RefCell<Vec<(String, Context, Weak<Snippet>)>> = const { RefCell::new(Vec::new()) };
        }
        RECENT.with_borrow_mut(|recent| {
            let mut equal = recent.iter().filter(|(known, of, _)| known == text && *of == context);
            if let Some(snippet) = equal.find_map(|(.., snippet)| snippet.upgrade()) {
                return Ok(snippet);
            }
            let snippet = Arc::new(Self::parse(text, context)?);
            recent.truncate(REMEMBERED - 1);
            recent.insert(0, (text.to_owned(), context, Arc::downgrade(&snippet)));
            Ok(snippet)
        })
    }

    /// Adds what `later` says, as if it were written at the end. Its locations stay its own.
    pub fn extend(&mut self, later: &Self) {
        self.block.extend(later.block.clone());
        self.defined.extend(later.defined.iter().cloned());
        self.borrowed.extend(later.borrowed.iter().cloned());
    }

    pub fn defines(&self, variable: &str) -> bool {
        self.defined.contains(variable)
    }

    /// Fails if it reads a variable that nothing sets. Left empty, one could turn an access rule off.
    pub fn check_variables(&self, is_set_elsewhere: impl Fn(&str) -> bool) -> Result<(), &SnippetDiagnostic> {
        self.borrowed.iter().find(|(name, _)| !is_set_elsewhere(name)).map_or(Ok(()), |(_, error)| Err(error))
    }
}

/// The place and the cause, without the fix.
impl fmt::Display for SnippetDiagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.directive {
            Some(directive) => write!(f, "line {}, {}: {}", self.line, quoted(directive), self.cause),
            None => write!(f, "line {}: {}", self.line, self.cause),
        }
    }
}
