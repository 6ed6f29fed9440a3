//! The standard dialect: what a declared path matches, which of two routes comes first, and where a request
//! goes when no path matches.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use proxy::spec::{Anchor, Case, HostPattern, Name, PathMatch, Pattern, Route};

use super::hosts::Claim;
use super::ingress::Translated;
use super::literal;
use crate::annotations::Settings;
use crate::objects::{HttpPath, PathType};

/// A dot is not one: it is far more often part of a name.
const REGEX_CHARACTERS: [char; 13] = ['\\', '^', '$', '*', '+', '?', '(', ')', '[', ']', '{', '}', '|'];
const ACME_CHALLENGE: &str = "/.well-known/acme-challenge";

pub(super) struct InvalidPath {
    /// Completes a sentence about the path.
    pub cause: String,
    pub fix: &'static str,
}

/// The default backends that serve hosts beyond their own Ingress's.
#[derive(Default)]
pub(super) struct Fallbacks<'a> {
    without_rules: Option<&'a Arc<Route>>,
    without_rules_by_namespace: HashMap<&'a Name, &'a Arc<Route>>,
    oldest: Option<&'a Arc<Route>>,
    oldest_by_namespace: HashMap<&'a Name, &'a Arc<Route>>,
}

pub(super) fn path_match(declared: &HttpPath, settings: &Settings) -> Result<PathMatch, InvalidPath> {
    let literal = |text| {
        let fix = "write a path such as `/api/v1`, as it is after slashes are merged and dots resolved";
        literal::parse(text).map_err(|cause| InvalidPath { cause: cause.to_owned(), fix })
    };
    match read(declared, settings) {
        Reading::Exact(text) => Ok(PathMatch::Exact(literal(text)?.into())),
        Reading::Prefix(text) => {
            literal(text).map(|path| PathMatch::Prefix(path.strip_suffix(b"/").unwrap_or(&path).into()))
        }
        Reading::Regex(source, anchor) => Pattern::new(source, anchor, Case::Sensitive)
            .map(PathMatch::Pattern)
            .map_err(|error| InvalidPath {
                cause: format!("is not a valid regex ({error})"),
                fix: "mend the pattern, or use `pathType: Prefix` if it is meant literally",
            }),
        Reading::Unknown(_) => Err(InvalidPath {
            cause: "has an unknown `pathType`".to_owned(),
            fix: "use Exact, Prefix or ImplementationSpecific",
        }),
    }
}

/// What to close in place of a protected path that cannot be served. It needs no valid pattern.
pub(super) fn literal_cover(declared: &HttpPath, settings: &Settings) -> PathMatch {
    match read(declared, settings) {
        Reading::Exact(text) | Reading::Prefix(text) => PathMatch::Prefix(literal::normalise(text).into()),
        // These have no start that every match shares.
        Reading::Regex(source, anchor)
            if has_alternatives(source) || (anchor == Anchor::Anywhere && !source.starts_with('^')) =>
        {
            PathMatch::StartsWith(Box::default())
        }
        Reading::Regex(source, _) | Reading::Unknown(source) => {
            let source = source.strip_prefix('^').unwrap_or(source);
            let end =
                source.find(|next| next == '.' || REGEX_CHARACTERS.contains(&next)).unwrap_or(source.len());
            let mut start = source[..end].to_owned();
            // These make the character before them optional.
            if source[end..].starts_with(['*', '?', '{']) {
                start.pop();
            }
            PathMatch::StartsWith(start.into_bytes().into())
        }
    }
}

/// Whether the route can match nothing but challenges. A pattern that merely starts like one can.
pub(super) fn is_acme_challenge(declared: &HttpPath, path: &PathMatch) -> bool {
    let is_plain = match path {
        PathMatch::Pattern(pattern) => {
            pattern.anchor() != Anchor::Anywhere && !declared.path.contains(REGEX_CHARACTERS)
        }
        _ => true,
    };
    is_plain
        && declared
            .path
            .strip_prefix(ACME_CHALLENGE)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The longest first, then Exact, Prefix and patterns. A stable sort leaves the rest to age.
pub(super) fn precedence(route: &Arc<Route>) -> impl Ord + use<> {
    match &route.path {
        PathMatch::Exact(path) => (Reverse(path.len()), 0),
        PathMatch::Prefix(path) => (Reverse(path.len()), 1),
        PathMatch::StartsWith(_) | PathMatch::Pattern(_) => (Reverse(route.origin.declared_path.len()), 2),
    }
}

impl<'a> Fallbacks<'a> {
    /// `ingresses` are oldest first.
    pub fn new(ingresses: &'a [Arc<Translated>]) -> Self {
        let mut fallbacks = Self::default();
        for translated in ingresses {
            let Some(route) = &translated.default_backend else { continue };
            fallbacks.oldest.get_or_insert(route);
            fallbacks.oldest_by_namespace.entry(translated.namespace()).or_insert(route);
            if translated.ingress.spec.rules.is_empty() {
                fallbacks.without_rules.get_or_insert(route);
                fallbacks.without_rules_by_namespace.entry(translated.namespace()).or_insert(route);
            }
        }
        fallbacks
    }

    /// The route for requests that match no path. A host with an owner takes none from another namespace.
    pub fn for_host(
        &self,
        host: &HostPattern,
        claims: &[Claim<'a>],
        owner: Option<&Name>,
    ) -> Option<&'a Arc<Route>> {
        let (without_rules, oldest) = match owner {
            Some(owner) => (
                self.without_rules_by_namespace.get(owner).copied(),
                self.oldest_by_namespace.get(owner).copied(),
            ),
            None => (self.without_rules, self.oldest),
        };
        let own = claims.iter().find_map(|claim| claim.ingress.default_backend.as_ref());
        own.or(without_rules).or(oldest.filter(|_| *host == HostPattern::Any))
    }
}

enum Reading<'a> {
    Exact(&'a str),
    Prefix(&'a str),
    Regex(&'a str, Anchor),
    Unknown(&'a str),
}

fn read<'a>(declared: &'a HttpPath, settings: &Settings) -> Reading<'a> {
    let text = &*declared.path;
    match (declared.path_type.unwrap_or(PathType::ImplementationSpecific), settings.path_regex) {
        (PathType::Exact, _) => Reading::Exact(text),
        (PathType::Prefix, _) => Reading::Prefix(text),
        (PathType::Unknown, _) => Reading::Unknown(text),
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

/// Whether a `|` stands outside every group.
fn has_alternatives(source: &str) -> bool {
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
