//! Tries many patterns in one pass, for those that share a literal start and so defeat the index.

use std::sync::Arc;

use regex_automata::meta::{Config, Regex};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};

use crate::meter;
use crate::spec::{PathMatch, Route, StepLimit};

/// Fewer than this are as fast one by one.
const MIN_PATTERNS: usize = 4;
/// Bounds the time to build one. Any beyond it are tried one by one.
const MAX_PATTERNS: usize = 1024;

pub struct RegexPrefilter {
    regex: Regex,
    /// The route of each of its patterns, ascending.
    positions: Box<[u32]>,
    /// For each byte of a path.
    cost: u64,
}

impl RegexPrefilter {
    /// Moves the routes that it can take out of `candidates`, which are ascending.
    pub fn take_from(candidates: &mut Vec<u32>, routes: &[Arc<Route>]) -> Option<Self> {
        if candidates.len() < MIN_PATTERNS {
            return None;
        }
        let source = |position: &u32| match &*routes[*position as usize] {
            Route { path: PathMatch::Pattern(pattern), predicates: None, .. } => {
                Some((*position, pattern.linear_source()?))
            }
            _ => None,
        };
        let (positions, sources): (Vec<u32>, Vec<String>) =
            candidates.iter().filter_map(source).take(MAX_PATTERNS).unzip();
        if positions.len() < MIN_PATTERNS {
            return None;
        }
        let config =
            Config::new().utf8_empty(false).auto_prefilter(false).which_captures(WhichCaptures::Implicit);
        let syntax = syntax::Config::new().unicode(false).utf8(false);
        let regex = Regex::builder().configure(config).syntax(syntax).build_many(&sources).ok()?;
        candidates.retain(|position| positions.binary_search(position).is_err());
        let cost = |position: &u32| match &routes[*position as usize].path {
            PathMatch::Pattern(pattern) => pattern.cost(0, meter::Wanted::Match),
            _ => 0,
        };
        Some(Self { regex, cost: positions.iter().map(cost).sum(), positions: positions.into() })
    }

    /// All its patterns start where the path does, so the engine's leftmost-first match is the earliest route.
    pub fn first_match(
        &self,
        routes: &[Arc<Route>],
        path: &[u8],
    ) -> Option<(usize, Result<bool, StepLimit>)> {
        // Only a pattern itself knows that its `$` also matches before a final newline, and can be deferred.
        if path.ends_with(b"\n") || !meter::allows(self.cost * (path.len() as u64 + 1)) {
            let positions = self.positions.iter().map(|position| *position as usize);
            let mut outcomes = positions.map(|position| (position, routes[position].path.matches(path)));
            return outcomes.find(|(_, outcome)| *outcome != Ok(false));
        }
        let found = self.regex.search_half(&Input::new(path).anchored(Anchored::Yes))?;
        Some((self.positions[found.pattern().as_usize()] as usize, Ok(true)))
    }
}
