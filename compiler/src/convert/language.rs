//! Compares regexes by the paths that they match, by walking their automata side by side.
//!
//! Only paths without a newline count. A host with an access rule refuses the others.

use std::collections::VecDeque;

use foldhash::HashSet;
use regex_automata::hybrid::dfa::DFA;
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, MatchKind};

/// Tenants write the patterns, so the walk is bounded.
const MAX_STATES: usize = 4096;
const MAX_BYTES: usize = 1 << 20;

/// The paths that a regex matches whole. Every question has a cautious answer when it is too hard.
pub struct Language(Option<DFA>);

impl Language {
    pub fn of(regex: &str) -> Self {
        let dfa = DFA::builder()
            .syntax(syntax::Config::new().unicode(false).utf8(false))
            .thompson(thompson::Config::new().utf8(false).nfa_size_limit(Some(MAX_BYTES)))
            .configure(DFA::config().match_kind(MatchKind::All).minimum_cache_clear_count(Some(0)))
            .build(&format!(r"(?:{regex})\z"));
        Self(dfa.ok())
    }

    /// Whether it needs no look-around or back-reference, so that any engine takes it.
    pub fn is_regular(&self) -> bool {
        self.0.is_some()
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.search(other, false) == Some(None)
    }

    pub fn is_apart_from(&self, other: &Self) -> bool {
        self.search(other, true) == Some(None)
    }

    /// One of the shortest paths that both match.
    pub fn common_path(&self, other: &Self) -> Option<Vec<u8>> {
        self.search(other, true).flatten()
    }

    /// A path of ours that `other` matches, or that it does not. `None` if there is no telling.
    fn search(&self, other: &Self, is_in_other: bool) -> Option<Option<Vec<u8>>> {
        let (own, theirs) = (self.0.as_ref()?, other.0.as_ref()?);
        let (our_cache, their_cache) = (&mut own.create_cache(), &mut theirs.create_cache());
        let mut classes = HashSet::default();
        let ordinary_first = (b'a'..=b'z').chain(b'0'..=b'9').chain(1..=u8::MAX);
        let bytes = Vec::from_iter([b'/'].into_iter().chain(ordinary_first).filter(|&byte| {
            byte != b'\n' && classes.insert([own, theirs].map(|dfa| dfa.byte_classes().get(byte)))
        }));
        let start = start::Config::new().anchored(Anchored::Yes);
        let start = (own.start_state(our_cache, &start).ok()?, theirs.start_state(their_cache, &start).ok()?);
        let (mut queue, mut seen) = (VecDeque::from([(start, Vec::new())]), HashSet::default());
        while let Some(((our, their), path)) = queue.pop_front().filter(|_| seen.len() < MAX_STATES) {
            for &byte in if path.is_empty() { &bytes[..1] } else { &bytes } {
                let our = own.next_state(our_cache, our, byte).ok()?;
                let their = theirs.next_state(their_cache, their, byte).ok()?;
                if our.is_dead() || (is_in_other && their.is_dead()) || !seen.insert((our, their)) {
                    continue;
                }
                let path = [&path[..], &[byte]].concat();
                if own.next_eoi_state(our_cache, our).ok()?.is_match()
                    && theirs.next_eoi_state(their_cache, their).ok()?.is_match() == is_in_other
                {
                    return Some(Some(path));
                }
                queue.push_back(((our, their), path));
            }
        }
        (seen.len() < MAX_STATES).then_some(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regexes_are_compared_by_what_they_match() {
        let [booking, prefix, digits] = ["(?i)/a(/|$)(.*)", "/a(/.*)?", r".*/\d\d"].map(Language::of);
        assert!(prefix.is_within(&booking) && !booking.is_within(&prefix));
        assert_eq!(prefix.common_path(&digits).unwrap(), b"/a/00");
        assert!(booking.is_apart_from(&Language::of("/ab.*")) && !booking.is_apart_from(&digits));
    }

    #[test]
    fn what_is_too_hard_is_neither_within_nor_apart() {
        for hard in ["/(?!b).*", "/[ab]*a[ab]{20}"].map(Language::of) {
            assert!(
                !hard.is_within(&Language::of("/[ab]*")) && !hard.is_apart_from(&Language::of("/[ab]*c"))
            );
        }
    }
}
