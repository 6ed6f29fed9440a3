//! Snippets: nginx text, read into the Spec's own rules. Nothing is executed.
//!
//! [`Snippet::parse`] takes all of a snippet or none of it, because the half that was skipped could be the
//! access rule. Parsing is pure, and bounded in size, depth and patterns. The `apply_*` methods then lay
//! snippets over a route as nginx's `http`, `server`, `location` and `if` blocks inherit from one another.

mod apply;
mod block;
mod compression;
mod definitions;
mod errors;
mod headers;
mod http_block;
mod inherited;
mod interpret;
mod limits;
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
use std::sync::{Arc, LazyLock, Weak};

pub use apply::Existing;
use block::Block;
pub use compression::Coding;
pub use http_block::{HttpBlock, OwnServer};
pub use inherited::{Inherited, RealIpSettings};
use location::{Location, NamedLocation};
pub(crate) use patterns::patterns_in;
use postern_core::spec::Name;
pub use precedence::Ranking;
pub(crate) use script::with_numbered_groups;

use crate::diagnostic::quoted;
use crate::{Code, Diagnostic};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snippet {
    /// What is left out, or may surprise its author.
    pub notices: Vec<SnippetDiagnostic>,
    block: Block,
    locations: Vec<Location>,
    named_locations: Vec<NamedLocation>,
    /// Its variables, its named locations with their `@`, and its zones with their directive.
    defined: BTreeSet<Name>,
    /// Those that it uses and does not define, each with the error for when no other snippet does.
    borrowed: Vec<(Name, SnippetDiagnostic)>,
    /// For a server, what is around it.
    http: Option<Arc<HttpBlock>>,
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
    /// For a notice: whether clients or backends can tell that the directive is left out.
    pub changes_traffic: bool,
}

impl Snippet {
    pub fn parse(text: &str, context: Context) -> Result<Self, SnippetDiagnostic> {
        interpret::snippet(&syntax::parse(text, syntax::ANNOTATION)?, context)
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

    /// Adds what `later` says, as if it were written at the end. The locations that have a path stay its own.
    pub fn extend(&mut self, later: &Self) {
        self.block.extend(later.block.clone());
        self.named_locations.extend(later.named_locations.iter().cloned());
        self.defined.extend(later.defined.iter().cloned());
        self.borrowed.extend(later.borrowed.iter().cloned());
    }

    /// A server's snippet, with what it inherits.
    pub fn within(self, http: &Arc<HttpBlock>) -> Self {
        Self { block: self.block.within(&http.snippet.block), http: Some(http.clone()), ..self }
    }

    pub fn defines(&self, name: &str) -> bool {
        self.defined.contains(name) || self.http.as_ref().is_some_and(|http| http.snippet.defines(name))
    }

    pub fn defined(&self) -> impl Iterator<Item = Name> {
        self.defined.iter().cloned()
    }

    fn http(&self) -> &HttpBlock {
        static EMPTY: LazyLock<HttpBlock> = LazyLock::new(HttpBlock::default);
        self.http.as_deref().unwrap_or(&EMPTY)
    }

    /// Fails if it uses a variable, a zone or a named location that nothing defines. Left out, one could turn an
    /// access rule off.
    pub fn check_references(
        &self,
        is_set_elsewhere: impl Fn(&str) -> bool,
    ) -> Result<(), &SnippetDiagnostic> {
        self.borrowed.iter().find(|(name, _)| !is_set_elsewhere(name)).map_or(Ok(()), |(_, error)| Err(error))
    }
}

impl SnippetDiagnostic {
    fn new(line: u32, directive: Option<&str>, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        let directive = directive.map(str::to_owned);
        Self { line, directive, cause: cause.into(), fix: fix.into(), changes_traffic: false }
    }

    pub(crate) fn as_notice(&self) -> Diagnostic {
        Diagnostic {
            changes_traffic: self.changes_traffic,
            ..Diagnostic::new(Code::SnippetNotice, self.to_string(), &self.fix)
        }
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
