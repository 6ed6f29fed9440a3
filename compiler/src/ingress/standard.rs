//! The standard dialect: what a declared path matches, and which of two routes comes first.

use std::cmp::Reverse;
use std::sync::Arc;

use postern_core::spec::{
    Action, Anchor, Case, Name, Origin, PathMatch, Pattern, PatternError, Policies, Reason, Route,
};

use super::nginx::declared_text;
use crate::annotations::Settings;
use crate::diagnostic::quoted;
use crate::objects::{HttpPath, PathType};
use crate::{Code, Diagnostic, literal};

/// A dot is not one: it is far more often part of a name.
pub(crate) const REGEX_CHARACTERS: [char; 13] =
    ['\\', '^', '$', '*', '+', '?', '(', ')', '[', ']', '{', '}', '|'];
const ACME_CHALLENGE: &str = "/.well-known/acme-challenge";

pub(crate) struct InvalidPath {
    /// Completes a sentence about the path.
    pub cause: String,
    pub fix: &'static str,
}

impl InvalidPath {
    pub fn literal(cause: &str) -> Self {
        let fix = "write a path such as `/api/v1`, as it is after slashes are merged and dots resolved";
        Self { cause: cause.to_owned(), fix }
    }

    pub fn regex(error: PatternError) -> Self {
        let fix = "mend the pattern, or make it a plain Prefix if it is meant literally";
        Self { cause: format!("is not a valid regex ({error})"), fix }
    }

    pub fn unknown_type() -> Self {
        Self {
            cause: "has an unknown `pathType`".to_owned(),
            fix: "use Exact, Prefix or ImplementationSpecific",
        }
    }

    pub fn diagnostic(self, path: &str, is_restricted: bool) -> Diagnostic {
        let effect = if is_restricted { "what it starts with returns 503" } else { "it is dropped" };
        Diagnostic::new(Code::InvalidPath, format!("{} {}, so {effect}", quoted(path), self.cause), self.fix)
    }
}

pub(crate) fn path_match(declared: &HttpPath, settings: &Settings) -> Result<PathMatch, InvalidPath> {
    let literal = |text| literal::parse(text).map_err(InvalidPath::literal);
    let regex = |source, anchor, case| {
        Pattern::new(source, anchor, case).map(PathMatch::Pattern).map_err(InvalidPath::regex)
    };
    match read(declared, settings) {
        Reading::Exact(text) => Ok(PathMatch::Exact(literal(text)?.into())),
        Reading::Prefix(text) => {
            literal(text).map(|path| PathMatch::Prefix(path.strip_suffix(b"/").unwrap_or(&path).into()))
        }
        Reading::Regex(source, anchor) => regex(source, anchor, Case::Sensitive),
        Reading::Caseless(source, anchor) => regex(source, anchor, Case::Insensitive),
        Reading::Unknown(_) => Err(InvalidPath::unknown_type()),
    }
}

pub(crate) fn closed_route(origin: Origin, path: PathMatch) -> Route {
    let policies = Arc::new(Policies::closed(Reason::RouteClosed));
    Route { origin, path, policies, action: Action::Respond(Reason::RouteClosed), predicates: None }
}

pub(crate) fn is_cover(route: &Route) -> bool {
    route.action == Action::Respond(Reason::RouteClosed)
}

/// What to close in place of a restricted path that cannot be served. It needs no valid pattern.
pub(crate) fn literal_cover(declared: &HttpPath, settings: &Settings) -> PathMatch {
    match read(declared, settings) {
        // As a Prefix it would lose to an older Prefix of the same path, which it outranked.
        Reading::Exact(text) if let Ok(path) = literal::parse(text) => PathMatch::Exact(path.into()),
        Reading::Exact(text) | Reading::Prefix(text) => PathMatch::Prefix(literal::normalise(text).into()),
        Reading::Regex(source, Anchor::Anywhere) if !source.starts_with('^') => {
            PathMatch::StartsWith(Box::default())
        }
        Reading::Regex(source, _) | Reading::Unknown(source) => {
            PathMatch::StartsWith(literal_start(source).as_bytes().into())
        }
        Reading::Caseless(source, _) => caseless_cover(source),
    }
}

/// The same, for a caseless regex.
pub(crate) fn caseless_cover(source: &str) -> PathMatch {
    let start = Pattern::new(literal_start(source), Anchor::Start, Case::Insensitive);
    start.map_or_else(|_| PathMatch::StartsWith(Box::default()), PathMatch::Pattern)
}

/// Whether the route can match nothing but challenges.
pub(crate) fn is_acme_challenge(declared: &str, path: &PathMatch) -> bool {
    is_under(declared, path, ACME_CHALLENGE)
        && matches!(declared.as_bytes().get(ACME_CHALLENGE.len()), None | Some(b'/'))
}

/// Whether the route is a challenge, or matches only below one of `starts`.
pub(crate) fn is_exempt(declared: &str, path: &PathMatch, starts: &[Name]) -> bool {
    is_acme_challenge(declared, path) || starts.iter().any(|start| is_under(declared, path, start))
}

/// Whether the route matches only below `start`. A pattern that merely starts like it may match elsewhere.
fn is_under(declared: &str, path: &PathMatch, start: &str) -> bool {
    let may_stray = matches!(path, PathMatch::Pattern(pattern) if pattern.anchor() == Anchor::Anywhere);
    declared.starts_with(start) && !declared.contains('|') && !may_stray
}

/// The longest first, then Exact, Prefix and patterns. A stable sort leaves the rest to age.
pub(crate) fn precedence(route: &Route) -> (Reverse<usize>, u8) {
    match &route.path {
        PathMatch::Exact(path) => (Reverse(path.len()), 0),
        PathMatch::Prefix(path) => (Reverse(path.len()), 1),
        PathMatch::StartsWith(_) | PathMatch::Pattern(_) => (Reverse(route.origin.declared_path.len()), 2),
    }
}

enum Reading<'a> {
    Exact(&'a str),
    Prefix(&'a str),
    Regex(&'a str, Anchor),
    Caseless(&'a str, Anchor),
    Unknown(&'a str),
}

fn read<'a>(declared: &'a HttpPath, settings: &Settings) -> Reading<'a> {
    let text = &*declared.path;
    match (declared.path_type.unwrap_or(PathType::ImplementationSpecific), settings.path_regex) {
        (PathType::Unknown, _) => Reading::Unknown(text),
        (kind, anchor) if settings.makes_regex(declared_text(text)) => {
            let anchor =
                if kind == PathType::Exact { Anchor::Whole } else { anchor.unwrap_or(Anchor::Start) };
            Reading::Caseless(declared_text(text), anchor)
        }
        (PathType::Exact, _) => Reading::Exact(text),
        (PathType::Prefix, _) => Reading::Prefix(text),
        (PathType::ImplementationSpecific, _) if text.is_empty() => Reading::Prefix("/"),
        (PathType::ImplementationSpecific, Some(anchor)) => Reading::Regex(text, anchor),
        (PathType::ImplementationSpecific, None) => {
            let text = if text.ends_with("/*") { &text[..text.len() - 1] } else { text };
            if text.contains(REGEX_CHARACTERS) {
                Reading::Regex(declared.path.strip_suffix("/*").unwrap_or(text), Anchor::Start)
            } else {
                Reading::Prefix(text)
            }
        }
    }
}

/// What every match of an anchored regex starts with.
pub(crate) fn literal_start(source: &str) -> &str {
    let source = if has_alternatives(source) { "" } else { source.strip_prefix('^').unwrap_or(source) };
    let end = source.find(|next| next == '.' || REGEX_CHARACTERS.contains(&next)).unwrap_or(source.len());
    let mut start = source[..end].chars();
    // These make the character before them optional.
    if source[end..].starts_with(['*', '?', '{']) {
        start.next_back();
    }
    start.as_str()
}

/// Whether a `|` stands outside every group.
pub(crate) fn has_alternatives(source: &str) -> bool {
    let (mut depth, mut characters) = (0usize, source.chars());
    while let Some(character) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            '|' if depth == 0 => return true,
            _ => {}
        }
    }
    false
}
