//! Regular expressions over bytes, with PCRE's ASCII semantics.
//!
//! Tenants write these, so each is capped in size, and is either linear in time or limited in steps.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use regex_syntax::hir::{Class, Hir, HirKind};

use super::meter::{self, Effort, Found, Wanted};
use super::pattern_states;

pub(super) const MAX_SOURCE_BYTES: usize = 4096;
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_CACHE_BYTES: usize = 256 << 10;
const MAX_BACKTRACKS: usize = 100_000;
const BRIEF_BACKTRACKS: usize = 300;
/// A brief search is taken to read its text this often, or once from each byte, as a look-ahead in a loop does.
const BRIEF_PASSES: usize = 64;

/// Compared by its source and options.
#[derive(Clone)]
pub struct Pattern(Arc<Compiled>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Anchor {
    Start,
    Anywhere,
    Whole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Case {
    Sensitive,
    Insensitive,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PatternError(String);

/// The match was abandoned. This is never the same as "no match".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepLimit;

impl Pattern {
    pub fn new(source: &str, anchor: Anchor, case: Case) -> Result<Self, PatternError> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(PatternError(format!("it is longer than {MAX_SOURCE_BYTES} bytes")));
        }
        let translated = from_pcre(source);
        // Parsing the bare source first keeps `a)(b` from pairing up with the anchoring group.
        let parsed = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(&translated);
        let anchored = match anchor {
            Anchor::Start => format!("^(?:{translated})"),
            Anchor::Anywhere => translated.clone(),
            Anchor::Whole => format!("^(?:{translated})$"),
        };
        let mut start = Vec::new();
        let engine = match &parsed {
            Ok(hir) => {
                if anchor != Anchor::Anywhere {
                    literal_start(hir, &mut start);
                }
                match hir.kind() {
                    HirKind::Literal(_) if anchor == Anchor::Start => Engine::Literal,
                    _ => linear(&anchored, case)?,
                }
            }
            Err(_) => backtracking(&translated, &anchored, case)?,
        };
        let states = if matches!(engine, Engine::Literal) { 0 } else { pattern_states(source) as u32 };
        Ok(Self(Arc::new(Compiled {
            source: source.into(),
            anchor,
            case,
            start: start.into(),
            states,
            engine,
        })))
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// The source as engines other than PCRE need it.
    pub fn respelt(&self) -> String {
        from_pcre(&self.0.source)
    }

    pub fn anchor(&self) -> Anchor {
        self.0.anchor
    }

    pub fn case(&self) -> Case {
        self.0.case
    }

    /// Whether a match can hit the step limit.
    pub fn backtracks(&self) -> bool {
        matches!(self.0.engine, Engine::Backtracking(_))
    }

    /// The number of capture groups, not counting the whole match.
    pub fn groups(&self) -> usize {
        match &self.0.engine {
            Engine::Literal => 0,
            Engine::Linear(regex) => regex.captures_len() - 1,
            Engine::Backtracking(engine) => engine.full.captures_len() - 1,
        }
    }

    /// The number and name of each named group.
    pub fn named_groups(&self) -> Vec<(usize, &str)> {
        let names: Vec<Option<&str>> = match &self.0.engine {
            Engine::Literal => Vec::new(),
            Engine::Linear(regex) => regex.capture_names().collect(),
            Engine::Backtracking(engine) => engine.full.capture_names().collect(),
        };
        names.into_iter().enumerate().filter_map(|(number, name)| Some((number, name?))).collect()
    }

    /// Bytes that every match starts with, ignoring case. May be empty.
    pub fn required_start(&self) -> &[u8] {
        &self.0.start
    }

    pub fn is_match(&self, text: &[u8]) -> Result<bool, StepLimit> {
        match self.0.engine {
            Engine::Literal => Ok(self.starts(text)),
            _ => meter::search(self, text, Wanted::Match).map(|found| found.is_some()),
        }
    }

    /// Where each group matched, with the whole match first. A group that took no part is empty.
    pub fn captures(&self, text: &[u8]) -> Result<Option<Vec<Range<usize>>>, StepLimit> {
        meter::search(self, text, Wanted::Groups)
    }

    /// About the most steps that a brief search of `length` bytes takes.
    pub fn cost(&self, length: usize, wanted: Wanted) -> u64 {
        // Each state carries the groups' positions along.
        let weight = if wanted == Wanted::Groups { 1 + self.groups() as u64 / 8 } else { 1 };
        let pass = u64::from(self.0.states) * (length as u64 + 1) * weight;
        match self.0.engine {
            Engine::Backtracking(_) => meter::FREE_COST + pass * length.max(BRIEF_PASSES) as u64,
            Engine::Literal | Engine::Linear(_) => pass,
        }
    }

    pub(crate) fn search(&self, text: &[u8], wanted: Wanted, effort: Effort) -> Found {
        match (self.search_as_it_is(text, wanted, effort)?, self.before_final_newline(text)) {
            (None, Some(line)) => self.search_as_it_is(line, wanted, effort),
            (found, _) => Ok(found),
        }
    }

    /// PCRE's `$` also matches there, so `\.php$` covers `/x.php%0A`. Our engines' does not.
    fn before_final_newline<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        text.strip_suffix(b"\n").filter(|_| self.0.source.contains('$'))
    }

    fn starts(&self, text: &[u8]) -> bool {
        text.get(..self.0.start.len()).is_some_and(|start| match self.0.case {
            Case::Sensitive => start == &*self.0.start,
            Case::Insensitive => start.eq_ignore_ascii_case(&self.0.start),
        })
    }

    fn search_as_it_is(&self, text: &[u8], wanted: Wanted, effort: Effort) -> Found {
        Ok(match (&self.0.engine, wanted) {
            (Engine::Literal, _) => {
                self.starts(text).then(|| std::iter::once(0..self.0.start.len()).collect())
            }
            (Engine::Linear(regex), Wanted::Match) => regex.is_match(text).then(Vec::new),
            (Engine::Linear(regex), Wanted::Groups) => regex
                .captures(text)
                .map(|found| found.iter().map(|group| group.map_or(0..0, |group| group.range())).collect()),
            (Engine::Backtracking(engine), _) => {
                let regex = if effort == Effort::Brief { &engine.brief } else { &engine.full };
                match wanted {
                    Wanted::Match => regex.is_match(text).map_err(|_| StepLimit)?.then(Vec::new),
                    Wanted::Groups => regex.captures(text).map_err(|_| StepLimit)?.map(|found| {
                        found.iter().map(|group| group.map_or(0..0, |group| group.range())).collect()
                    }),
                }
            }
        })
    }

    /// As the `regex` crate would take it, if that is its engine and it matches only at the start.
    pub(crate) fn linear_source(&self) -> Option<String> {
        let Engine::Linear(regex) = &self.0.engine else { return None };
        let flags = if self.0.case == Case::Insensitive { "(?i)" } else { "" };
        (self.0.anchor != Anchor::Anywhere).then(|| format!("{flags}{}", regex.as_str()))
    }

    fn key(&self) -> (&str, Anchor, Case) {
        (&self.0.source, self.0.anchor, self.0.case)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Pattern {}

impl PartialOrd for Pattern {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Pattern {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.key().cmp(&other.key())
    }
}

impl std::hash::Hash for Pattern {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pattern{:?}", self.key())
    }
}

struct Compiled {
    source: Box<str>,
    anchor: Anchor,
    case: Case,
    start: Box<[u8]>,
    states: u32,
    engine: Engine,
}

enum Engine {
    /// The pattern is only `start`. Most paths on a host in regex mode are, and a regex costs kilobytes.
    Literal,
    Linear(regex::bytes::Regex),
    Backtracking(Box<Backtracking>),
}

/// The limit on steps is fixed when a regex is built.
struct Backtracking {
    brief: fancy_regex::Regex,
    full: fancy_regex::Regex,
}

fn linear(anchored: &str, case: Case) -> Result<Engine, PatternError> {
    regex::bytes::RegexBuilder::new(anchored)
        .unicode(false)
        .case_insensitive(case == Case::Insensitive)
        .size_limit(MAX_COMPILED_BYTES)
        .dfa_size_limit(MAX_CACHE_BYTES)
        .build()
        .map(Engine::Linear)
        .map_err(|error| describe(&error))
}

fn backtracking(bare: &str, anchored: &str, case: Case) -> Result<Engine, PatternError> {
    fancy_regex::Expr::parse_tree(bare).map_err(|error| describe(&error))?;
    let build = |backtracks| {
        fancy_regex::RegexBuilder::new(anchored)
            .bytes_mode(fancy_regex::BytesMode::Ascii)
            .case_insensitive(case == Case::Insensitive)
            .backtrack_limit(backtracks)
            .delegate_size_limit(MAX_COMPILED_BYTES)
            .delegate_dfa_size_limit(MAX_CACHE_BYTES)
            .build()
            .map_err(|error| describe(&error))
    };
    let (full, brief) = (build(MAX_BACKTRACKS)?, build(BRIEF_BACKTRACKS)?);
    Ok(Engine::Backtracking(Box::new(Backtracking { brief, full })))
}

/// The engines draw the pattern and a caret over several lines. The cause is the last.
fn describe(error: &dyn std::error::Error) -> PatternError {
    let text = error.to_string();
    let cause = text.lines().last().unwrap_or_default();
    PatternError(cause.trim_start_matches("error: ").to_owned())
}

/// Respells what PCRE and the `regex` crate both accept but read differently: `\<` and `\>`, and `[`, `&&`
/// and `~~` inside a class. PCRE takes them all literally.
pub(super) fn from_pcre(source: &str) -> String {
    let mut out = String::with_capacity(source.len());
    let mut rest = source;
    let mut in_class = false;
    while let Some(next) = rest.chars().next() {
        let mut taken = next.len_utf8();
        match next {
            '\\' if rest[1..].starts_with(['<', '>']) => {
                rest = &rest[1..];
                continue;
            }
            '\\' => taken += rest[1..].chars().next().map_or(0, char::len_utf8),
            '[' if !in_class => {
                in_class = true;
                // A `]` that comes first is a member, not the end.
                taken += ["^]", "]"]
                    .iter()
                    .find(|first| rest[1..].starts_with(**first))
                    .map_or(0, |first| first.len());
            }
            '[' if rest.starts_with("[:") && rest.contains(":]") => {
                taken = rest.find(":]").map_or(1, |end| end + 2)
            }
            '[' | '&' | '~' if in_class => out.push('\\'),
            ']' => in_class = false,
            _ => {}
        }
        out.push_str(&rest[..taken]);
        rest = &rest[taken..];
    }
    out
}

/// Appends the bytes that every match of `hir` starts with, and says whether they are all of it.
fn literal_start(hir: &Hir, start: &mut Vec<u8>) -> bool {
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => true,
        HirKind::Literal(literal) => {
            start.extend_from_slice(&literal.0);
            true
        }
        // `(?i)` turns a letter into a class of its two cases.
        HirKind::Class(Class::Bytes(class)) => match class.ranges() {
            [upper, lower]
                if upper.len() == 1
                    && lower.len() == 1
                    && upper.start().eq_ignore_ascii_case(&lower.start()) =>
            {
                start.push(lower.start());
                true
            }
            _ => false,
        },
        HirKind::Capture(capture) => literal_start(&capture.sub, start),
        HirKind::Concat(parts) => parts.iter().all(|part| literal_start(part, start)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(source: &str, anchor: Anchor, case: Case, text: &str) -> bool {
        Pattern::new(source, anchor, case).unwrap().is_match(text.as_bytes()).unwrap()
    }

    #[test]
    fn the_end_is_also_before_a_final_newline() {
        for source in [r"/(.)\.php$", r"/(?!y)(.)\.php$"] {
            let pattern = Pattern::new(source, Anchor::Start, Case::Sensitive).unwrap();
            assert_eq!(pattern.captures(b"/x.php\n"), Ok(Some(vec![0..6, 1..2])));
            let texts = ["/x.php\n", "/x.php\n\n", "/x.php\nx"];
            assert_eq!(texts.map(|text| pattern.is_match(text.as_bytes()).unwrap()), [true, false, false]);
        }
    }

    #[test]
    fn anchors_cover_every_alternative() {
        assert!(matches("/a|/b", Anchor::Start, Case::Sensitive, "/b/c"));
        assert!(!matches("/a|/b", Anchor::Start, Case::Sensitive, "/x/b"));
        assert!(matches("/a|/b", Anchor::Anywhere, Case::Sensitive, "/x/b"));
        assert!(!matches("/a|/b", Anchor::Whole, Case::Sensitive, "/ab"));
    }

    #[test]
    fn a_pattern_cannot_close_the_anchoring_group() {
        assert!(Pattern::new("/a)|(/b", Anchor::Start, Case::Sensitive).is_err());
    }

    #[test]
    fn a_literal_follows_the_case_option() {
        assert!(matches("/Foo", Anchor::Start, Case::Insensitive, "/fOObar"));
        assert!(!matches("/Foo", Anchor::Start, Case::Sensitive, "/foo"));
    }

    #[test]
    fn look_arounds_work_on_bytes_that_are_not_utf8() {
        let pattern = Pattern::new("/(?!metrics)(.*)", Anchor::Start, Case::Insensitive).unwrap();
        assert_eq!(pattern.captures(b"/\xff\xfe"), Ok(Some(vec![0..3, 1..3])));
        assert_eq!(pattern.is_match(b"/METRICS"), Ok(false));
    }

    #[test]
    fn classes_and_escapes_read_as_in_pcre() {
        assert!(matches(r"/[a[]x", Anchor::Whole, Case::Sensitive, "/[x"));
        assert!(matches(r"/[a&&b]", Anchor::Whole, Case::Sensitive, "/&"));
        assert!(matches(r"/[[:digit:]x]+", Anchor::Whole, Case::Sensitive, "/1x"));
        assert!(matches(r"/\<a\>", Anchor::Whole, Case::Sensitive, "/<a>"));
    }

    #[test]
    fn runaway_backtracking_is_an_error_and_not_a_miss() {
        let pattern = Pattern::new(r"/(a|aa)+\1(?=b)", Anchor::Start, Case::Sensitive).unwrap();
        assert_eq!(pattern.is_match(format!("/{}!b", "a".repeat(60)).as_bytes()), Err(StepLimit));
    }

    #[test]
    fn the_required_start_stops_at_the_first_choice() {
        let start =
            |source| Pattern::new(source, Anchor::Start, Case::Sensitive).unwrap().required_start().to_vec();
        assert_eq!(start("/api(/|$)(.*)"), b"/api");
        assert_eq!(start("^/ab?"), b"/a");
        assert_eq!(start("(?i)/Ab.c"), b"/ab");
    }
}
