//! Finds a host's first matching route without trying them all.
//!
//! The index only proposes candidates: the routes whose required start, ignoring case, begins the path.
//! [`PathMatch::matches`](crate::spec::PathMatch::matches) decides, or a [`RegexPrefilter`] made of the same patterns.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use super::prefilter::RegexPrefilter;
use crate::spec::{Predicates, Route, StepLimit};

/// Up to this many routes, trying each is as fast as an index and takes no memory.
const SCAN_LIMIT: usize = 8;

pub struct PathIndex(Option<Arc<Starts>>);

struct Starts {
    /// The lengths that required starts have, ascending.
    lengths: Vec<usize>,
    /// By the fingerprint of a required start.
    groups: HashMap<u64, Group>,
    /// Each route's fingerprint and the length of its start, so that the next index need not read the route.
    of_routes: Box<[(u64, usize)]>,
}

/// The routes that share a required start.
enum Group {
    /// Nearly all are, and then they take no memory of their own.
    One(u32),
    Many(Box<(Vec<u32>, Vec<RegexPrefilter>)>),
}

impl PathIndex {
    /// `positions` are those that the routes have in the host that `before` indexes.
    pub fn new(
        routes: &[Arc<Route>],
        before: Option<&Self>,
        positions: impl Iterator<Item = Option<usize>> + Clone,
    ) -> Self {
        if routes.len() <= SCAN_LIMIT || u32::try_from(routes.len()).is_err() {
            return Self(None);
        }
        let before = before.and_then(|before| before.0.as_ref());
        if before.is_some_and(|before| before.fits(routes, positions.clone())) {
            return Self(before.cloned());
        }
        let start = |(route, known): (&Arc<Route>, Option<usize>)| {
            before.zip(known).map_or_else(|| start_of(route), |(before, position)| before.of_routes[position])
        };
        let of_routes = Box::from_iter(routes.iter().zip(positions).map(start));
        let (mut lengths, mut groups) = (Vec::new(), HashMap::with_capacity(routes.len()));
        for (position, &(print, length)) in (0..).zip(&of_routes) {
            if let Err(gap) = lengths.binary_search(&length) {
                lengths.insert(gap, length);
            }
            let join = |group: &mut Group| match group {
                Group::One(first) => *group = Group::Many(Box::new((vec![*first, position], Vec::new()))),
                Group::Many(many) => many.0.push(position),
            };
            groups.entry(print).and_modify(join).or_insert(Group::One(position));
        }
        for (print, group) in &mut groups {
            if let Group::Many(many) = group {
                let known = before.and_then(|before| before.groups.get(print));
                let known = if let Some(Group::Many(known)) = known { &known.1[..] } else { &[] };
                many.1 = RegexPrefilter::take_from(&mut many.0, routes, known);
            }
        }
        Self(Some(Arc::new(Starts { lengths, groups, of_routes })))
    }

    /// A pattern's step limit is an error only when no earlier route matches.
    pub fn first_match(
        &self,
        routes: &[Arc<Route>],
        path: &[u8],
        holds: impl Fn(&Predicates) -> Result<bool, StepLimit>,
    ) -> Result<Option<usize>, StepLimit> {
        let decide = |position: usize| {
            let route = &routes[position];
            let outcome = match (route.path.matches(path), &route.predicates) {
                (Ok(true), Some(predicates)) => holds(predicates),
                (outcome, _) => outcome,
            };
            (outcome != Ok(false)).then_some((position, outcome))
        };
        let decided = match &self.0 {
            None => (0..routes.len()).find_map(decide),
            Some(starts) => {
                let mut best = None;
                let (mut print, mut read) = (FNV_OFFSET, 0);
                for &length in starts.lengths.iter().take_while(|length| **length <= path.len()) {
                    print = fingerprint(print, &path[read..length]);
                    read = length;
                    let (candidates, prefilters) = match starts.groups.get(&print) {
                        None => continue,
                        Some(Group::One(only)) => (std::slice::from_ref(only), &[][..]),
                        Some(Group::Many(many)) => (&many.0[..], &many.1[..]),
                    };
                    let is_earlier = |best: Option<(usize, _)>, position: &usize| {
                        best.is_none_or(|(known, _)| *position < known)
                    };
                    let prefiltered =
                        prefilters.iter().find_map(|prefilter| prefilter.first_match(routes, path));
                    best = prefiltered.filter(|(position, _)| is_earlier(best, position)).or(best);
                    let candidates = candidates.iter().map(|position| *position as usize);
                    best = candidates
                        .take_while(|position| is_earlier(best, position))
                        .find_map(decide)
                        .or(best);
                }
                best
            }
        };
        decided.map(|(position, outcome)| outcome.map(|_| position)).transpose()
    }
}

impl Starts {
    /// Whether routes have only been replaced by others with the same start, as when a backend changes.
    fn fits(&self, routes: &[Arc<Route>], positions: impl Iterator<Item = Option<usize>>) -> bool {
        let is_in_place = |(position, known): (usize, Option<usize>)| match known {
            Some(known) => known == position,
            None => {
                let start = self.of_routes[position];
                start == start_of(&routes[position])
                    && matches!(self.groups.get(&start.0), Some(Group::One(_)))
            }
        };
        routes.len() == self.of_routes.len() && positions.enumerate().all(is_in_place)
    }
}

fn start_of(route: &Route) -> (u64, usize) {
    (fingerprint(FNV_OFFSET, route.path.required_start()), route.path.required_start().len())
}

const FNV_OFFSET: u64 = 0xcbf2_9ce4_8422_2325;

/// FNV-1a, because it can be carried from one length to the next. A collision only adds a candidate.
fn fingerprint(so_far: u64, more: &[u8]) -> u64 {
    more.iter().fold(so_far, |print, byte| {
        (print ^ u64::from(byte.to_ascii_lowercase())).wrapping_mul(0x100_0000_01b3)
    })
}
