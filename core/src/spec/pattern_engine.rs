//! What runs a pattern. An engine takes kilobytes, so equal patterns share one, and a small one is built at first use.

use std::ops::Range;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, meta};
use regex_syntax::hir::{Hir, HirKind};

use super::meter::{Effort, Found, Wanted};
use super::{Anchor, Case, PatternError, StepLimit, pattern_states};

const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_CACHE_BYTES: usize = 256 << 10;
const MAX_BACKTRACKS: usize = 100_000;
const BRIEF_BACKTRACKS: usize = 300;
/// An automaton of this many states is far below the limit on size, so building it later cannot fail.
const MAX_LAZY_STATES: usize = 256;

type Key = (Box<str>, Anchor, Case);

static ENGINES: LazyLock<Mutex<HashMap<Key, Weak<Engine>>>> = LazyLock::new(Mutex::default);

pub(super) struct Engine {
    /// One for each capture group.
    pub names: Box<[Option<Box<str>>]>,
    kind: Kind,
}

enum Kind {
    /// `(.*)`
    Rest,
    /// `(/|$)(.*)`
    Subpath,
    Linear {
        key: Key,
        regex: OnceLock<Result<meta::Regex, PatternError>>,
    },
    /// The limit on steps is fixed when a regex is built.
    Backtracking {
        brief: Box<fancy_regex::Regex>,
        full: Box<fancy_regex::Regex>,
    },
}

impl Engine {
    /// `source` is in the syntax of the `regex` crate, or of `fancy-regex`.
    pub fn shared(source: &str, anchor: Anchor, case: Case) -> Result<Arc<Self>, PatternError> {
        let key = (source.into(), anchor, case);
        if let Some(known) = ENGINES.lock().get(&key).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let engine = Arc::new(Self::new(&key)?);
        let mut engines = ENGINES.lock();
        if engines.len() == engines.capacity() {
            engines.retain(|_, engine| engine.strong_count() > 0);
            let live = engines.len();
            engines.reserve(live);
        }
        engines.insert(key, Arc::downgrade(&engine));
        Ok(engine)
    }

    pub fn backtracks(&self) -> bool {
        matches!(self.kind, Kind::Backtracking { .. })
    }

    pub fn is_built(&self) -> bool {
        !matches!(&self.kind, Kind::Linear { regex, .. } if regex.get().is_none())
    }

    /// Searches from `start`, which is zero for an engine that backtracks.
    pub fn search(&self, text: &[u8], start: usize, wanted: Wanted, effort: Effort) -> Found {
        // A dot takes no newline.
        let line_end = || memchr::memchr(b'\n', &text[start..]).map_or(text.len(), |length| start + length);
        let groups =
            |all: &dyn Fn() -> Vec<Range<usize>>| if wanted == Wanted::Groups { all() } else { Vec::new() };
        Ok(match &self.kind {
            Kind::Rest => Some(groups(&|| vec![start..line_end(); 2])),
            Kind::Subpath => matches!(text.get(start), None | Some(b'/')).then(|| {
                let slash = text.len().min(start + 1);
                groups(&|| vec![start..line_end(), start..slash, slash..line_end()])
            }),
            Kind::Linear { key, regex } => {
                let regex = regex.get_or_init(|| linear(key)).as_ref().map_err(|_| StepLimit)?;
                let anchored = if key.1 == Anchor::Anywhere { Anchored::No } else { Anchored::Yes };
                let input = Input::new(text).range(start..).anchored(anchored);
                if wanted == Wanted::Match {
                    return Ok(regex.is_match(input).then(Vec::new));
                }
                let mut found = regex.create_captures();
                regex.search_captures(&input, &mut found);
                found
                    .is_match()
                    .then(|| found.iter().map(|group| group.map_or(0..0, |it| it.range())).collect())
            }
            Kind::Backtracking { brief, full } => {
                let regex = if effort == Effort::Brief { brief } else { full };
                match wanted {
                    Wanted::Match => regex.is_match(text).map_err(|_| StepLimit)?.then(Vec::new),
                    Wanted::Groups => regex.captures(text).map_err(|_| StepLimit)?.map(|found| {
                        found.iter().map(|group| group.map_or(0..0, |group| group.range())).collect()
                    }),
                }
            }
        })
    }

    fn new(key @ (source, anchor, case): &Key) -> Result<Self, PatternError> {
        // Parsing the bare source first keeps `a)(b` from pairing up with the anchoring group.
        if syntax::parse_with(source, &syntax_of(Case::Sensitive)).is_err() {
            return backtracking(key);
        }
        let hir =
            syntax::parse_with(&anchored(source, *anchor), &syntax_of(*case)).map_err(|it| describe(&it))?;
        let mut names = vec![None; hir.properties().explicit_captures_len()];
        name_groups(&hir, &mut names);
        let kind = match (&**source, anchor) {
            ("(.*)", Anchor::Start) => Kind::Rest,
            ("(/|$)(.*)", Anchor::Start) => Kind::Subpath,
            _ if pattern_states(source) <= MAX_LAZY_STATES => {
                Kind::Linear { key: key.clone(), regex: OnceLock::new() }
            }
            _ => Kind::Linear { key: key.clone(), regex: Ok(linear(key)?).into() },
        };
        Ok(Self { names: names.into(), kind })
    }
}

pub(super) fn anchored(source: &str, anchor: Anchor) -> String {
    match anchor {
        Anchor::Start => format!("^(?:{source})"),
        Anchor::Anywhere => source.to_owned(),
        Anchor::Whole => format!("^(?:{source})$"),
    }
}

fn syntax_of(case: Case) -> syntax::Config {
    syntax::Config::new().unicode(false).utf8(false).case_insensitive(case == Case::Insensitive)
}

/// The search is anchored and not the regex, so that it can start after a pattern's literal start.
fn linear((source, anchor, case): &Key) -> Result<meta::Regex, PatternError> {
    let config = meta::Config::new()
        .utf8_empty(false)
        .auto_prefilter(*anchor == Anchor::Anywhere)
        .nfa_size_limit(Some(MAX_COMPILED_BYTES))
        .hybrid_cache_capacity(MAX_CACHE_BYTES);
    let source = if *anchor == Anchor::Whole { &format!("(?:{source})$") } else { &**source };
    meta::Regex::builder().configure(config).syntax(syntax_of(*case)).build(source).map_err(|error| {
        match error.size_limit() {
            Some(limit) => PatternError(format!("Compiled regex exceeds size limit of {limit} bytes.")),
            None => describe(&error),
        }
    })
}

fn backtracking((source, anchor, case): &Key) -> Result<Engine, PatternError> {
    fancy_regex::Expr::parse_tree(source).map_err(|error| describe(&error))?;
    let build = |backtracks| {
        fancy_regex::RegexBuilder::new(&anchored(source, *anchor))
            .bytes_mode(fancy_regex::BytesMode::Ascii)
            .case_insensitive(*case == Case::Insensitive)
            .backtrack_limit(backtracks)
            .delegate_size_limit(MAX_COMPILED_BYTES)
            .delegate_dfa_size_limit(MAX_CACHE_BYTES)
            .build()
            .map(Box::new)
            .map_err(|error| describe(&error))
    };
    let (full, brief) = (build(MAX_BACKTRACKS)?, build(BRIEF_BACKTRACKS)?);
    let names = full.capture_names().skip(1).map(|name| name.map(Box::from)).collect();
    Ok(Engine { names, kind: Kind::Backtracking { brief, full } })
}

fn name_groups(hir: &Hir, names: &mut Vec<Option<Box<str>>>) {
    if let HirKind::Capture(group) = hir.kind() {
        // A group that is repeated no times keeps its number, and is not in the tree.
        names.resize(names.len().max(group.index as usize), None);
        names[group.index as usize - 1].clone_from(&group.name);
    }
    hir.kind().subs().iter().for_each(|part| name_groups(part, names));
}

/// The engines draw the pattern and a caret over several lines. The cause is the last.
fn describe(error: &dyn std::error::Error) -> PatternError {
    let text = error.to_string();
    let cause = text.lines().last().unwrap_or_default();
    PatternError(cause.trim_start_matches("error: ").to_owned())
}
