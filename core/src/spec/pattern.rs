//! Regular expressions over bytes, with PCRE's ASCII semantics.
//!
//! Tenants write these, so each is capped in size, and is either linear in time or limited in steps.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use regex_syntax::ast::{self, AssertionKind, Ast};
use regex_syntax::hir::{Class, Hir, HirKind};

use super::meter::{self, Effort, Found, Wanted};
use super::pattern_engine::{Engine, anchored};
use super::pattern_states;

pub(super) const MAX_SOURCE_BYTES: usize = 4096;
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
pub struct PatternError(pub(super) String);

/// The match was abandoned. This is never the same as "no match".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepLimit;

impl Pattern {
    pub fn new(source: &str, anchor: Anchor, case: Case) -> Result<Self, PatternError> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(PatternError(format!("it is longer than {MAX_SOURCE_BYTES} bytes")));
        }
        let translated = from_pcre(source);
        let hir = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(&translated);
        let (mut start, hir) = (Vec::new(), hir.ok().filter(|_| anchor != Anchor::Anywhere));
        let is_literal = hir.as_ref().is_some_and(|hir| {
            literal_start(hir, &mut start)
                && anchor == Anchor::Start
                && matches!(hir.kind(), HirKind::Literal(_))
        });
        let (skipped, rest) = hir.and_then(|_| split_literal(&translated)).unwrap_or((0, &translated));
        let engine = (!is_literal).then(|| Engine::shared(rest, anchor, case)).transpose()?;
        let (states, skipped) =
            if is_literal { (0, start.len()) } else { (pattern_states(source) as u32, skipped) };
        Ok(Self(Arc::new(Compiled {
            source: source.into(),
            anchor,
            case,
            start: start.into(),
            skipped,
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
        self.0.engine.as_ref().is_some_and(|engine| engine.backtracks())
    }

    /// The number of capture groups, not counting the whole match.
    pub fn groups(&self) -> usize {
        self.0.engine.as_ref().map_or(0, |engine| engine.names.len())
    }

    /// The number and name of each named group.
    pub fn named_groups(&self) -> Vec<(usize, &str)> {
        let names = self.0.engine.iter().flat_map(|engine| &engine.names);
        (1..).zip(names).filter_map(|(number, name)| Some((number, name.as_deref()?))).collect()
    }

    /// Bytes that every match starts with, ignoring case. May be empty.
    pub fn required_start(&self) -> &[u8] {
        &self.0.start
    }

    pub fn is_match(&self, text: &[u8]) -> Result<bool, StepLimit> {
        match self.starts(text) && self.0.engine.is_some() {
            true => meter::search(self, text, Wanted::Match).map(|found| found.is_some()),
            false => Ok(self.starts(text)),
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
        let pass = self.states() * (length as u64 + 1) * weight;
        match &self.0.engine {
            Some(engine) if engine.backtracks() => meter::FREE_COST + pass * length.max(BRIEF_PASSES) as u64,
            Some(engine) if !engine.is_built() => meter::FREE_COST + pass,
            _ => pass,
        }
    }

    pub(crate) fn states(&self) -> u64 {
        self.0.states.into()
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

    /// Whether the text has the literal start that the engine does not see.
    fn starts(&self, text: &[u8]) -> bool {
        let wanted = &self.0.start[..self.0.skipped];
        text.get(..wanted.len()).is_some_and(|start| match self.0.case {
            Case::Sensitive => start == wanted,
            Case::Insensitive => start.eq_ignore_ascii_case(wanted),
        })
    }

    fn search_as_it_is(&self, text: &[u8], wanted: Wanted, effort: Effort) -> Found {
        let skipped = self.0.skipped;
        let mut found = match &self.0.engine {
            _ if !self.starts(text) => None,
            None => Some(std::iter::once(skipped..skipped).collect()),
            Some(engine) => engine.search(text, skipped, wanted, effort)?,
        };
        if let Some(whole) = found.as_mut().and_then(|groups| groups.first_mut()) {
            whole.start -= skipped;
        }
        Ok(found)
    }

    /// Whether it has an automaton, and matches only at the start.
    pub(crate) fn is_linear_at_start(&self) -> bool {
        self.0.engine.is_some() && !self.backtracks() && self.0.anchor != Anchor::Anywhere
    }

    /// As the `regex` crate would take it, with its anchor and its case.
    pub(crate) fn with_options(&self) -> String {
        let flags = if self.0.case == Case::Insensitive { "(?i)" } else { "" };
        format!("{flags}{}", anchored(&self.respelt(), self.0.anchor))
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
    /// How much of `start` is compared here, before the engine runs. Patterns that differ only in that share an engine.
    skipped: usize,
    states: u32,
    /// None if the pattern is only `start`, as most paths on a host in regex mode are.
    engine: Option<Arc<Engine>>,
}

/// The number of plain characters that a valid pattern starts with, and the source of what follows them.
fn split_literal(source: &str) -> Option<(usize, &str)> {
    let Ast::Concat(concat) = &ast::parse::Parser::new().parse(source).ok()? else { return None };
    let is_caret = |part: &&Ast| matches!(part, Ast::Assertion(it) if it.kind == AssertionKind::StartLine);
    let is_plain = |part: &&Ast| matches!(part, Ast::Literal(it) if it.c.is_ascii());
    let (position, last) = concat.asts.iter().skip_while(is_caret).take_while(is_plain).enumerate().last()?;
    Some((position + 1, &source[last.span().end.offset..]))
}

/// Respells what PCRE and the `regex` crate both accept but read differently: `\<` and `\>`, and `[`, `&&`
/// and `~~` inside a class. PCRE takes them all literally, as it does the text between `\Q` and `\E`.
pub(super) fn from_pcre(source: &str) -> String {
    let mut out = String::with_capacity(source.len());
    let mut rest = source;
    let mut in_class = false;
    while let Some(next) = rest.chars().next() {
        let mut taken = next.len_utf8();
        match next {
            '\\' if rest[1..].starts_with('Q') => {
                let (literal, after) = rest[2..].split_once("\\E").unwrap_or((&rest[2..], ""));
                regex_syntax::escape_into(literal, &mut out);
                rest = after;
                continue;
            }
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
    fn a_split_pattern_finds_what_one_regex_would() {
        let starts = ["", "/", "/ab", "^/a", r"/a\.b", "/aB"];
        let ends = [
            "",
            "(.*)",
            "(/|$)(.*)",
            "/?",
            "b+(b)",
            r"\b(.*)",
            "$",
            "|/b",
            "^b",
            "(?i)B",
            "([^a]*)/?(x)?",
            "(a){0}(b)",
        ];
        let texts =
            ["", "/", "/a", "/ab", "/AB/x", "/abb/", "/a.b/c\nd", "/a/\n", "/b", "x/ab", "/aab", "/ab\n/"];
        for source in starts.iter().flat_map(|start| ends.map(|end| format!("{start}{end}"))) {
            for (anchor, case) in [Anchor::Start, Anchor::Whole, Anchor::Anywhere]
                .into_iter()
                .flat_map(|anchor| [(anchor, Case::Sensitive), (anchor, Case::Insensitive)])
            {
                let pattern = Pattern::new(&source, anchor, case).unwrap();
                let regex = regex::bytes::Regex::new(&format!("(?-u){}", pattern.with_options())).unwrap();
                assert_eq!(pattern.groups() + 1, regex.captures_len(), "{pattern:?}");
                for text in texts.map(str::as_bytes) {
                    let groups = |text| {
                        Some(Vec::from_iter(
                            regex.captures(text)?.iter().map(|it| it.map_or(0..0, |it| it.range())),
                        ))
                    };
                    let wanted = groups(text).or_else(|| groups(pattern.before_final_newline(text)?));
                    assert_eq!(pattern.is_match(text), Ok(wanted.is_some()), "{pattern:?} {text:?}");
                    assert_eq!(pattern.captures(text), Ok(wanted), "{pattern:?} {text:?}");
                }
            }
        }
    }

    #[test]
    fn patterns_that_differ_only_in_their_start_share_an_engine_that_is_built_at_first_use() {
        let [one, other] = ["/one/([0-9]{2})x", "/other/([0-9]{2})x"]
            .map(|it| Pattern::new(it, Anchor::Start, Case::Sensitive).unwrap());
        let is_built = || other.0.engine.as_ref().unwrap().is_built();
        assert!(one.is_match(b"/two/12x") == Ok(false) && !is_built());
        assert!(one.is_match(b"/one/12x") == Ok(true) && is_built());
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
