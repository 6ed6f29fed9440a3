//! `location` blocks. One has no backend: it answers, denies or routes again.

use std::cmp::Reverse;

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

#[derive(Clone, Debug, PartialEq)]
pub(super) struct NamedLocation {
    /// With its `@`.
    pub name: Name,
    pub block: Block,
}

impl Interpreter {
    /// `parent` is the block in which it stands.
    pub fn location(
        &mut self,
        directive: &Directive,
        scope: Scope,
        parent: &mut Block,
    ) -> Result<(), SnippetDiagnostic> {
        self.count(directive, "locations")?;
        let misused = || directive.misused("[=|^~|~|~*] PATH { ... }");
        let body = directive.block.as_ref().ok_or_else(misused)?;
        let (modifier, text) = match directive.words()[..] {
            [name] if name.starts_with('@') && scope == Scope::Server => {
                let block = self.block(body, Scope::NamedLocation)?;
                self.snippet.defined.insert(name.into());
                self.snippet.named_locations.push(NamedLocation { name: name.into(), block });
                return Ok(());
            }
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
        let block = self.block(body, Scope::Location)?;
        if !ends_requests(&block) {
            let cause = "a location has no backend, so what it lets through gets 404, as in ingress-nginx";
            self.notice(directive, cause, "give the path an Ingress of its own");
        }
        let declared = format!("{modifier} {text}").trim_start().into();
        let siblings = if scope == Scope::Server { &mut self.snippet.locations } else { &mut parent.nested };
        if !matches!(path, PathMatch::Pattern(_)) && siblings.iter().any(|earlier| earlier.path == path) {
            return Err(directive.diagnostic("an earlier location has the same path", "join the two"));
        }
        siblings.push(Location {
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
        SnippetDiagnostic::new(self.line, Some("location"), cause, fix)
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

/// Orders the locations within a location so that the first match is the one that nginx chooses.
pub(super) fn rank_nested(locations: &mut [Location]) -> Result<(), SnippetDiagnostic> {
    let hides = |stopping: &Location, other: &Location| match (&stopping.path, &other.path) {
        (PathMatch::StartsWith(start), PathMatch::StartsWith(longer)) => {
            stopping.stops_patterns && !other.stops_patterns && longer.starts_with(start)
        }
        _ => false,
    };
    if let Some(hidden) = locations.iter().find(|it| locations.iter().any(|other| hides(other, it))) {
        return Err(
            hidden.diagnostic("it lies under a location with `^~`, in the same location", "give it `^~` too")
        );
    }
    locations.sort_by_key(|location| match &location.path {
        PathMatch::Exact(_) => (0, Reverse(0)),
        PathMatch::Pattern(_) => (2, Reverse(0)),
        prefix => (if location.stops_patterns { 1 } else { 3 }, Reverse(prefix.required_start().len())),
    });
    Ok(())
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
