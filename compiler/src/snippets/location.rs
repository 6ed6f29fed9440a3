//! The `location` blocks of a server snippet. One has no backend: it answers, denies or routes again.

use http::StatusCode;
use postern_core::spec::{Case, Name, PathMatch, Step, Template, Verdict};

use super::block::Statement;
use super::interpret::{Interpreter, Scope};
use super::syntax::Directive;
use super::{Block, SnippetDiagnostic};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Location {
    /// Never a [`PathMatch::Prefix`]: nginx's prefixes are by bytes.
    pub path: PathMatch,
    /// `^~`: when it is the longest prefix, no pattern is tried.
    pub stops_patterns: bool,
    /// With its modifier.
    pub declared: Name,
    pub line: u32,
    pub block: Block,
}

impl Interpreter {
    pub fn location(&mut self, directive: &Directive) -> Result<(), SnippetDiagnostic> {
        self.count(directive, "locations")?;
        let misused = || directive.misused("[=|^~|~|~*] PATH { ... }");
        let (modifier, text) = match directive.words()[..] {
            [modifier, text] => (modifier, text),
            [joined] => {
                let split = |modifier| Some((modifier, joined.strip_prefix(modifier)?));
                ["=", "^~", "~*", "~"].into_iter().find_map(split).unwrap_or(("", joined))
            }
            _ => return Err(misused()),
        };
        let path = match modifier {
            "~" | "~*" => {
                let case = if modifier == "~" { Case::Sensitive } else { Case::Insensitive };
                PathMatch::Pattern(self.pattern(directive, text, case)?)
            }
            _ if !text.starts_with('/') => {
                return Err(directive.diagnostic("no request's path can match it", "start its path with `/`"));
            }
            "=" => PathMatch::Exact(text.as_bytes().into()),
            "" | "^~" => PathMatch::StartsWith(text.as_bytes().into()),
            _ => return Err(misused()),
        };
        let is_repeat = self.snippet.locations.iter().any(|earlier| earlier.path == path);
        if is_repeat && !matches!(path, PathMatch::Pattern(_)) {
            return Err(directive.diagnostic("an earlier location has the same path", "join the two"));
        }

        let block = self.block(directive.block.as_ref().ok_or_else(misused)?, Scope::Location)?;
        if !ends_requests(&block) {
            let cause = "a location has no backend, so what it lets through gets 404, as in ingress-nginx";
            self.notice(directive, cause, "give the path an Ingress of its own");
        }
        let declared = format!("{modifier} {text}").trim_start().into();
        self.snippet.locations.push(Location {
            path,
            stops_patterns: modifier == "^~",
            declared,
            line: directive.line,
            block,
        });
        Ok(())
    }
}

impl Location {
    pub fn diagnostic(&self, cause: impl Into<String>, fix: impl Into<String>) -> SnippetDiagnostic {
        SnippetDiagnostic {
            line: self.line,
            directive: Some("location".to_owned()),
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    /// The type that nginx gives a fixed response for its path's extension, which beats `default_type`.
    pub fn media_type(&self) -> Option<Template> {
        let media_type = match self.declared.trim_end_matches('$').rsplit_once('.')?.1 {
            "txt" => "text/plain",
            "html" | "htm" => "text/html",
            "css" => "text/css",
            "xml" => "text/xml",
            "js" => "application/javascript",
            "json" => "application/json",
            _ => return None,
        };
        Some(Template::literal(media_type))
    }
}

/// `internal` returns 404 before anything else. Unlike nginx's, it does so after a rewrite too.
pub(super) fn make_internal(block: &mut Block) {
    block.statements.insert(0, Statement::Step(Step::Respond(StatusCode::NOT_FOUND, None)));
}

/// Whether it has something to say to every request, as far as a glance can tell.
fn ends_requests(block: &Block) -> bool {
    let denies_all = block.addresses.iter().all(|rule| rule.verdict == Verdict::Deny)
        && block.addresses.iter().any(|rule| rule.network.is_none());
    let answers = |statement: &Statement| {
        matches!(statement, Statement::Step(Step::Respond(..) | Step::Redirect { .. } | Step::Rewrite(_)))
    };
    denies_all || block.statements.iter().any(answers)
}
