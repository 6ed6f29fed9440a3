//! The annotations that hold nginx text.

use std::sync::Arc;

use super::{ClosedScope, Group, fail_closed};
use crate::snippets::{Context, Snippet, SnippetDiagnostic};
use crate::values::{Parsed, Refusal};
use crate::{Code, Diagnostic};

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
            settings.snippets.read(text, Context::Location).map(|snippet| settings.snippets.path = snippet)
        })
        .convertible()
        .doc("Directives for each of the Ingress's paths."),
        fail_closed(ClosedScope::Hosts, "server-snippet", "deny all;", |text, settings| {
            settings.snippets.read(text, Context::Server).map(|snippet| settings.snippets.server = snippet)
        })
        .convertible()
        .doc("Directives and locations for each of its hosts. The oldest Ingress that sets it decides."),
        fail_closed(
            ClosedScope::Authenticated,
            "auth-snippet",
            "proxy_set_header X-Method $request_method;",
            |text, settings| {
                settings.snippets.read(text, Context::Auth).map(|snippet| settings.snippets.auth = snippet)
            },
        )
        .doc("Directives for the request to `auth-url`."),
    ],
};

impl Snippets {
    pub(crate) fn may_deny_or_divert(&self) -> bool {
        [&self.server, &self.path].into_iter().flatten().any(|it| it.may_deny_or_divert())
    }

    /// For the ConfigMap, which is judged without any Ingress and so can use no variable of one.
    pub(crate) fn standalone(text: &str, context: Context) -> Parsed<Arc<Snippet>> {
        let snippet = Snippet::parse(text, context)?;
        snippet.check_variables(|_| false).map_err(SnippetDiagnostic::clone)?;
        Ok(Arc::new(snippet))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.path.is_none() && self.server.is_none() && self.auth.is_none()
    }

    /// Each comes with its snippet's name, from those given for the path's, the server's and the auth one.
    pub(crate) fn notices(&self, names: [&'static str; 3]) -> Vec<(&'static str, Diagnostic)> {
        let snippets = names.into_iter().zip([&self.path, &self.server, &self.auth]);
        let notices = snippets.flat_map(|(name, snippet)| {
            let notices = snippet.iter().flat_map(|snippet| &snippet.notices).take(MAX_NOTICES);
            notices.map(move |notice| {
                (name, Diagnostic::new(Code::SnippetNotice, notice.to_string(), &notice.fix))
            })
        });
        notices.collect()
    }

    fn read(&self, text: &str, context: Context) -> Parsed<Option<Arc<Snippet>>> {
        if text.trim().is_empty() {
            return Ok(None);
        }
        if self.are_forbidden {
            let fix = "pass `--allow-snippets`, or set `allow-snippet-annotations` and the risk level `Critical` in the ConfigMap";
            return Err(Refusal::WithFix {
                cause: "snippets are not allowed".to_owned(),
                fix: fix.to_owned(),
            });
        }
        Ok(Some(Snippet::shared(text, context)?))
    }
}

impl From<SnippetDiagnostic> for Refusal {
    fn from(error: SnippetDiagnostic) -> Self {
        Self::WithFix { cause: error.to_string(), fix: error.fix }
    }
}
