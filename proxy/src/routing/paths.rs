//! Finds a host's first matching route without trying them all.
//!
//! The index only proposes candidates: the routes whose required start, ignoring case, begins the path.
//! [`PathMatch::matches`](crate::spec::PathMatch::matches) alone decides.

use std::sync::Arc;

use foldhash::HashMap;

use crate::spec::{Route, StepLimit};

/// Up to this many routes, trying each is as fast as an index and takes no memory.
const SCAN_LIMIT: usize = 8;

pub struct PathIndex(Option<Box<Starts>>);

struct Starts {
    /// The lengths that required starts have, ascending.
    lengths: Vec<usize>,
    /// By the fingerprint of a required start: the first route with it.
    first: HashMap<u64, u32>,
    /// For each route, the next with the same fingerprint, or one past the last route.
    next: Vec<u32>,
}

impl PathIndex {
    pub fn new(routes: &[Arc<Route>]) -> Self {
        let Some(count) = u32::try_from(routes.len()).ok().filter(|_| routes.len() > SCAN_LIMIT) else {
            return Self(None);
        };
        let mut starts =
            Starts { lengths: Vec::new(), first: HashMap::default(), next: vec![count; routes.len()] };
        for (position, route) in (0..count).zip(routes).rev() {
            let start = route.path.required_start();
            if let Err(gap) = starts.lengths.binary_search(&start.len()) {
                starts.lengths.insert(gap, start.len());
            }
            if let Some(later) = starts.first.insert(fingerprint(FNV_OFFSET, start), position) {
                starts.next[position as usize] = later;
            }
        }
        Self(Some(Box::new(starts)))
    }

    /// A pattern's step limit is an error only when no earlier route matches.
    pub fn first_match(&self, routes: &[Arc<Route>], path: &[u8]) -> Result<Option<usize>, StepLimit> {
        let decide = |position: usize| match routes[position].path.matches(path) {
            Ok(false) => None,
            outcome => Some((position, outcome)),
        };
        let decided = match &self.0 {
            None => (0..routes.len()).find_map(decide),
            Some(starts) => {
                let mut best = None;
                let (mut print, mut read) = (FNV_OFFSET, 0);
                for &length in starts.lengths.iter().take_while(|length| **length <= path.len()) {
                    print = fingerprint(print, &path[read..length]);
                    read = length;
                    let bound = best.map_or(routes.len(), |(position, _)| position);
                    let first = starts.first.get(&print).map(|first| *first as usize);
                    let candidates =
                        std::iter::successors(first, |at| starts.next.get(*at).map(|next| *next as usize));
                    best = candidates.take_while(|position| *position < bound).find_map(decide).or(best);
                }
                best
            }
        };
        decided.map(|(position, outcome)| outcome.map(|_| position)).transpose()
    }
}

const FNV_OFFSET: u64 = 0xcbf2_9ce4_8422_2325;

/// FNV-1a, because it can be carried from one length to the next. A collision only adds a candidate.
fn fingerprint(so_far: u64, more: &[u8]) -> u64 {
    more.iter().fold(so_far, |print, byte| {
        (print ^ u64::from(byte.to_ascii_lowercase())).wrapping_mul(0x100_0000_01b3)
    })
}
