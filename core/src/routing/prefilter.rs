//! Tries many patterns in one pass, for those that share a literal start and so defeat the index.

use std::sync::Arc;

use regex_automata::meta::{Config, Regex};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};

use crate::meter;
use crate::spec::{PathMatch, Pattern, Route, StepLimit};

/// Fewer than this are as fast one by one.
const MIN_PATTERNS: usize = 4;
/// Bounds the size of one automaton.
const MAX_PATTERNS: usize = 1024;

pub struct RegexPrefilter {
    regex: Regex,
    patterns: Box<[Pattern]>,
    /// The route of each of its patterns, ascending.
    positions: Box<[u32]>,
    /// For each byte of a path.
    cost: u64,
}

impl RegexPrefilter {
    /// Moves the routes that they can take out of `candidates`, which are ascending. An automaton in `known` is
    /// used again if its patterns are unchanged.
    pub fn take_from(candidates: &mut Vec<u32>, routes: &[Arc<Route>], known: &[Self]) -> Vec<Self> {
        let pattern = |position: &u32| match &*routes[*position as usize] {
            Route { path: PathMatch::Pattern(pattern), predicates: None, .. }
                if pattern.is_linear_at_start() =>
            {
                Some((*position, pattern.clone()))
            }
            _ => None,
        };
        let patterns = Vec::from_iter(candidates.iter().filter_map(pattern));
        let batches = patterns.chunks(MAX_PATTERNS).filter(|batch| batch.len() >= MIN_PATTERNS);
        let all = Vec::from_iter(batches.filter_map(|batch| Self::new(batch, known)));
        candidates.retain(|position| all.iter().all(|it| it.positions.binary_search(position).is_err()));
        all
    }

    fn new(batch: &[(u32, Pattern)], known: &[Self]) -> Option<Self> {
        let (positions, patterns): (Vec<u32>, Vec<Pattern>) = batch.iter().cloned().unzip();
        let build = || {
            let config =
                Config::new().utf8_empty(false).auto_prefilter(false).which_captures(WhichCaptures::Implicit);
            let syntax = syntax::Config::new().unicode(false).utf8(false);
            let sources = Vec::from_iter(patterns.iter().map(Pattern::with_options));
            Regex::builder().configure(config).syntax(syntax).build_many(&sources).ok()
        };
        let regex =
            known.iter().find(|it| *it.patterns == patterns).map(|it| it.regex.clone()).or_else(build)?;
        let cost = patterns.iter().map(Pattern::states).sum();
        Some(Self { regex, patterns: patterns.into(), positions: positions.into(), cost })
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
