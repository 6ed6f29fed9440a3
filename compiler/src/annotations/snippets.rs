//! The annotations that hold nginx text.

use std::sync::{Arc, LazyLock};

use super::{ClosedScope, Group, Settings, fail_closed};
use crate::Diagnostic;
use crate::snippets::{Context, Snippet, SnippetDiagnostic};
use crate::values::{Parsed, Refusal};

/// Of one snippet. Each becomes an Event.
const MAX_NOTICES: usize = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snippets {
    /// Set before parsing, so that text which may not be used is never read.
    pub are_forbidden: bool,
    pub path: Option<Arc<Snippet>>,
    pub server: Option<Arc<Snippet>>,
    pub auth: Option<Arc<Snippet>>,
}

pub(super) const GROUP: Group = Group {
    title: "Snippets",
    introduction: "These need `--allow-snippets`, and are invalid without it. [Snippets](snippets.md) lists the \
                   directives that are understood.",
    annotations: &[
        fail_closed(ClosedScope::Routes, "configuration-snippet", "deny all;", |text, settings| {
            read(text, Context::Location, settings).map(|snippet| settings.snippets.path = snippet)
        })
        .convertible()
        .doc("Directives for each of the Ingress's paths."),
        fail_closed(ClosedScope::Hosts, "server-snippet", "deny all;", |text, settings| {
            read(text, Context::Server, settings).map(|snippet| settings.snippets.server = snippet)
        })
        .convertible()
        .doc("Directives and locations for each of its hosts. The oldest Ingress that sets it decides."),
        fail_closed(
            ClosedScope::Authenticated,
            "auth-snippet",
            "proxy_set_header X-Method $request_method;",
            |text, settings| {
                read(text, Context::Auth, settings).map(|snippet| settings.snippets.auth = snippet)
            },
        )
        .in_policy()
        .doc("Directives for the request to `auth-url`."),
    ],
};

impl Snippets {
    pub(crate) fn may_deny_or_divert(&self) -> bool {
        [&self.server, &self.path].into_iter().flatten().any(|it| it.may_deny_or_divert())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.path.is_none() && self.server.is_none() && self.auth.is_none()
    }

    /// Most Ingresses have none, and those share one allocation.
    pub(crate) fn shared(self) -> Arc<Self> {
        static NONE: LazyLock<Arc<Snippets>> = LazyLock::new(Arc::default);
        if self.is_empty() { NONE.clone() } else { Arc::new(self) }
    }

    /// Each comes with its snippet's name, from those given for the path's, the server's and the auth one.
    pub(crate) fn notices(&self, names: [&'static str; 3]) -> Vec<(&'static str, Diagnostic)> {
        let snippets = names.into_iter().zip([&self.path, &self.server, &self.auth]);
        let notices = snippets.flat_map(|(name, snippet)| {
            snippet.iter().flat_map(|snippet| Self::notices_of(snippet)).map(move |notice| (name, notice))
        });
        notices.collect()
    }

    /// Those that change traffic come first, so that none is lost behind mere tuning.
    pub(crate) fn notices_of(snippet: &Snippet) -> impl Iterator<Item = Diagnostic> {
        let (visible, others): (Vec<_>, Vec<_>) = snippet.notices.iter().partition(|it| it.changes_traffic);
        visible.into_iter().chain(others).take(MAX_NOTICES).map(SnippetDiagnostic::as_notice)
    }

    pub(crate) fn check_allowed(&self) -> Parsed<()> {
        let fix = "pass `--allow-snippets`, or set `allow-snippet-annotations` and the risk level `Critical` in the ConfigMap";
        match self.are_forbidden {
            true => {
                Err(Refusal::WithFix { cause: "snippets are not allowed".to_owned(), fix: fix.to_owned() })
            }
            false => Ok(()),
        }
    }
}

fn read(text: &str, context: Context, settings: &mut Settings) -> Parsed<Option<Arc<Snippet>>> {
    if text.trim().is_empty() {
        return Ok(None);
    }
    settings.snippets.check_allowed()?;
    let snippet = Snippet::shared(text, context)?;
    settings.defined.extend(snippet.defined());
    Ok(Some(snippet))
}

impl From<SnippetDiagnostic> for Refusal {
    fn from(error: SnippetDiagnostic) -> Self {
        Self::WithFix { cause: error.to_string(), fix: error.fix }
    }
}
