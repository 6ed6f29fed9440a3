//! A path of the table as Gateway API's matches: the plain ones that its author meant, or one regex that says
//! exactly what it matched.

use std::collections::BTreeSet;
use std::fmt::Write;

use postern_core::spec::{Anchor, Case, PathMatch, Pattern};
use regex_syntax::hir::literal::Extractor;

use super::language::Language;
use crate::ingress::standard::has_alternatives;
use crate::objects::gateway::PathValue;

/// The longest value that the API takes for a path.
pub const MAX_PATH_BYTES: usize = 1024;
/// How many plain matches may stand for one pattern.
const MAX_STARTS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Matcher {
    Exact(Vec<u8>),
    /// Without a final slash.
    Prefix(Vec<u8>),
    /// On the whole path.
    Regex(String),
}

/// Matches that take no path which the original did not, but perhaps a prefix with or without its final slash.
pub struct Plain {
    pub matchers: Vec<Matcher>,
    pub loss: Loss,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    None,
    /// What matched only because a path was read as a caseless regex.
    Leniency,
    /// What the author may have meant too, as `/apix` for `/api.*`.
    Intent,
}

impl Matcher {
    pub const ROOT: Self = Self::Prefix(Vec::new());

    /// The greatest of those that match wins.
    pub fn rank(&self) -> (u8, usize) {
        match self {
            Self::Exact(_) => (2, 0),
            Self::Regex(regex) => (1, regex.len()),
            Self::Prefix(prefix) => (0, prefix.len()),
        }
    }

    pub fn regex(&self) -> String {
        match self {
            Self::Exact(path) => literal(path),
            Self::Prefix(prefix) => format!("(?s){}(/.*)?", literal(prefix)),
            Self::Regex(regex) => regex.clone(),
        }
    }

    /// As the router takes it. `None` if the API server or the router would refuse it.
    pub fn compile(&self) -> Option<PathMatch> {
        let is_valid = |path: &[u8]| crate::literal::parse(&encode(path)).is_ok();
        match self {
            Self::Regex(regex) if regex.len() <= MAX_PATH_BYTES => {
                Pattern::new(regex, Anchor::Whole, Case::Sensitive).ok().map(PathMatch::Pattern)
            }
            Self::Regex(_) => None,
            Self::Exact(path) | Self::Prefix(path) if encode(path).len() > MAX_PATH_BYTES => None,
            Self::Exact(path) => is_valid(path).then(|| PathMatch::Exact(path[..].into())),
            Self::Prefix(path) => {
                is_valid(&[path, &b"/"[..]].concat()).then(|| PathMatch::Prefix(path[..].into()))
            }
        }
    }

    pub fn written(&self) -> PathValue {
        match self {
            Self::Exact(path) => PathValue::new("Exact", &encode(path)),
            Self::Prefix(prefix) if prefix.is_empty() => PathValue::new("PathPrefix", "/"),
            Self::Prefix(prefix) => PathValue::new("PathPrefix", &encode(prefix)),
            Self::Regex(regex) => PathValue::new("RegularExpression", regex),
        }
    }
}

/// One regex for exactly the paths that match.
pub fn faithful(path: &PathMatch) -> String {
    match path {
        PathMatch::Exact(path) => literal(path),
        PathMatch::Prefix(prefix) => Matcher::Prefix(prefix.to_vec()).regex(),
        PathMatch::StartsWith(start) => format!("(?s){}.*", literal(start)),
        PathMatch::Pattern(pattern) => whole(pattern),
    }
}

/// The pattern, respelt to match a text whole.
pub fn whole(pattern: &Pattern) -> String {
    let source = pattern.respelt();
    let is_choice = has_alternatives(&source);
    let anchored =
        source.strip_prefix('^').filter(|rest| !is_choice && !rest.starts_with(['*', '+', '?', '{']));
    let (is_open, source) =
        (anchored.is_none() && pattern.anchor() == Anchor::Anywhere, anchored.unwrap_or(&source));
    let without = |end| source.strip_suffix(end).filter(|rest| !is_choice && !rest.ends_with('\\'));
    let is_ended = pattern.anchor() == Anchor::Whole || without("$").is_some();
    let body = if is_ended { source } else { without("(.*)").or(without(".*")).unwrap_or(source) };
    // What surrounds a match may hold a newline, which the pattern's own dots must not come to match.
    let has_dots = body.replace(r"\\", "").replace(r"\.", "").contains('.');
    let any = if has_dots { "(?s:.*)" } else { ".*" };
    let flags = match (pattern.case() == Case::Insensitive, !has_dots && (is_open || !is_ended)) {
        (true, true) => "(?is)",
        (true, false) => "(?i)",
        (false, true) => "(?s)",
        (false, false) => "",
    };
    let (start, end) = (if is_open { any } else { "" }, if is_ended { "" } else { any });
    if is_choice { format!("{flags}{start}(?:{body}){end}") } else { format!("{flags}{start}{body}{end}") }
}

/// `is_exact` is whether the path was declared Exact.
pub fn plain(path: &PathMatch, is_exact: bool) -> Option<Plain> {
    let one = |matcher, loss| Some(Plain { matchers: vec![matcher], loss });
    let pattern = match path {
        PathMatch::Exact(path) => return one(Matcher::Exact(path.to_vec()), Loss::None),
        PathMatch::Prefix(prefix) => return one(Matcher::Prefix(prefix.to_vec()), Loss::None),
        PathMatch::StartsWith(start) if start.is_empty() || start.ends_with(b"/") => {
            return one(prefix(start), Loss::None);
        }
        PathMatch::StartsWith(start) => return one(prefix(start), Loss::Intent),
        PathMatch::Pattern(pattern) => pattern,
    };
    let source = with_literal_dots(&pattern.respelt());
    let text = source.strip_prefix('^').or((pattern.anchor() != Anchor::Anywhere).then_some(&source));
    let text = text.map(|text| text.replace(r"\.", "."));
    match text.filter(|text| text.starts_with('/') && !text.contains(|next| r"\^$*+?()[]{}|".contains(next)))
    {
        Some(text) if is_exact || pattern.anchor() == Anchor::Whole => {
            one(Matcher::Exact(text.into_bytes()), Loss::Leniency)
        }
        Some(text) if text == "/" => one(Matcher::ROOT, Loss::None),
        Some(text) => one(prefix(text.as_bytes()), Loss::Leniency),
        None => by_starts(pattern, &source),
    }
}

/// Whether its required start alone decides what matches.
pub fn is_its_start(path: &PathMatch) -> bool {
    plain(path, false).is_some_and(|plain| match &plain.matchers[..] {
        [Matcher::Exact(only) | Matcher::Prefix(only)] => only.len() <= path.required_start().len(),
        _ => false,
    })
}

/// Finds the few literals that every match starts with, and proves that they say the same as the pattern.
fn by_starts(pattern: &Pattern, source: &str) -> Option<Plain> {
    let actual = Language::of(&whole(pattern));
    // Such a pattern need have no literal start, as `/?(.*)` has none.
    if Language::of("(?s)/.*").is_within(&actual) {
        return Some(Plain { matchers: vec![Matcher::ROOT], loss: Loss::None });
    }
    let hir = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(source).ok()?;
    let starts =
        Extractor::new().limit_class(4).limit_repeat(1).limit_literal_len(MAX_PATH_BYTES).extract(&hir);
    let meant = Language::of(&whole(&Pattern::new(source, pattern.anchor(), Case::Sensitive).ok()?));
    let mut matchers = BTreeSet::new();
    for start in starts.literals()?.iter().map(|start| start.as_bytes()) {
        let below = Language::of(&format!("{}/.+", literal(start.strip_suffix(b"/").unwrap_or(start))));
        matchers.insert(if below.is_within(&meant) { prefix(start) } else { Matcher::Exact(start.to_vec()) });
    }
    let union =
        |regex: fn(&Matcher) -> String| Language::of(&Vec::from_iter(matchers.iter().map(regex)).join("|"));
    let by_bytes = |matcher: &Matcher| match matcher {
        Matcher::Prefix(start) => literal(start) + ".*",
        other => other.regex(),
    };
    let all = union(Matcher::regex);
    let is_sound = |matcher: &Matcher| {
        matcher.compile().is_some()
            && (matches!(matcher, Matcher::Prefix(_)) || Language::of(&matcher.regex()).is_within(&meant))
    };
    let loss = match () {
        () if matchers.is_empty() || matchers.len() > MAX_STARTS || !matchers.iter().all(is_sound) => {
            return None;
        }
        () if actual.is_within(&all) => Loss::None,
        () if meant.is_within(&all) => Loss::Leniency,
        () if meant.is_within(&union(by_bytes)) => Loss::Intent,
        () => return None,
    };
    Some(Plain { matchers: Vec::from_iter(matchers), loss })
}

fn prefix(path: &[u8]) -> Matcher {
    Matcher::Prefix(path.strip_suffix(b"/").unwrap_or(path).to_vec())
}

/// A dot before a letter is meant as one, as in `/robots.txt`.
fn with_literal_dots(source: &str) -> String {
    let mut out = String::with_capacity(source.len());
    let mut characters = source.chars().peekable();
    while let Some(next) = characters.next() {
        if next == '.' && characters.peek().is_some_and(char::is_ascii_alphanumeric) {
            out.push('\\');
        }
        out.push(next);
        out.extend(if next == '\\' { characters.next() } else { None });
    }
    out
}

/// A regex for these bytes alone.
pub fn literal(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut out, &byte| {
        let _ = match byte {
            _ if br"\^$.*+?()[]{}|".contains(&byte) => write!(out, r"\{}", char::from(byte)),
            _ if byte.is_ascii_graphic() => out.write_char(byte.into()),
            _ => write!(out, r"\x{byte:02X}"),
        };
        out
    })
}

/// A decoded path as a URL has it.
pub fn encode(path: &[u8]) -> String {
    path.iter().fold(String::new(), |mut out, &byte| {
        let _ = match byte.is_ascii_alphanumeric() || b"-/._~!$&'()*+,;=:@".contains(&byte) {
            true => out.write_char(byte.into()),
            false => write!(out, "%{byte:02X}"),
        };
        out
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(source: &str) -> String {
        let path = PathMatch::Pattern(Pattern::new(source, Anchor::Start, Case::Insensitive).unwrap());
        let Some(plain) = plain(&path, false) else { return faithful(&path) };
        let show = |path: PathValue| path.parts().map(|(kind, value)| format!("{kind}({value})"));
        let written = Vec::from_iter(plain.matchers.iter().filter_map(|matcher| show(matcher.written())));
        written.join(" ") + ["", " but case", " and more"][plain.loss as usize]
    }

    #[test]
    fn a_pattern_is_plain_only_if_it_says_the_same() {
        for (source, expected) in [
            ("/booking(/|$)(.*)", "PathPrefix(/booking) but case"),
            ("/robots.txt", "PathPrefix(/robots.txt) but case"),
            (r"/(a|b)\.php$", "Exact(/a.php) Exact(/b.php) but case"),
            ("/(api|app)/(.*)$", "PathPrefix(/api) PathPrefix(/app) but case"),
            ("/?(.*)", "PathPrefix(/)"),
            ("/grafana/?(.*)", "PathPrefix(/grafana) and more"),
            (r"/v\d+/users", r"(?is)/v\d+/users.*"),
            (r"/.*\.css$", r"(?i)/.*\.css$"),
            (r"/\d|/\w\w", r"(?is)(?:/\d|/\w\w).*"),
            ("/(?!api)", "(?is)/(?!api).*"),
            ("/.+/x(.*)", "(?i)/.+/x(?s:.*)"),
        ] {
            assert_eq!(said(source), expected, "{source}");
        }
    }
}
