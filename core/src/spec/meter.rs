//! Keeps long pattern matches off the workers, while routing and policies stay pure and synchronous.
//!
//! Inside [`attempt`], a match that may take long is not run. It is noted in a [`Backlog`] and reads as "no match",
//! and the attempt's result is thrown away. The server works the backlog off on another thread, and attempts the
//! step again with the answers. Outside an attempt, as in the offline commands, every match runs in place.
//!
//! A cost is a worst case, in steps of an automaton. Nearly every match takes far less, so those of middling cost
//! run in place against the clock. A worker that has lost too much time to them defers them too, for a while.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Pattern, StepLimit};

/// A step's matches up to this cost in all are not even timed.
pub const FREE_COST: u64 = 1 << 14;
/// A match above this never runs on a worker.
const MAX_COST: u64 = 1 << 21;
/// After this long, a step's other matches are deferred.
const SLICE: Duration = Duration::from_micros(250);
/// Steps that outlast their slice may have one part in this many of a worker's time, after a burst.
const SHARE: u32 = 20;
const BURST: Duration = Duration::from_millis(20);
/// For the texts that one step's deferred matches read.
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_ROUNDS: usize = 256;

thread_local! {
    static PHASE: Cell<Phase> = const { Cell::new(Phase::Off) };
    static BACKLOG: RefCell<Option<Box<Backlog>>> = const { RefCell::new(None) };
    /// When this worker's slow steps will have been paid for.
    static PAID_AT: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Where each group matched. It is empty unless they were wanted.
pub type Found = Result<Option<Vec<Range<usize>>>, StepLimit>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Wanted {
    Match,
    Groups,
}

/// How far a backtracking pattern may go before it gives up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    Brief,
    Full,
}

/// One step's deferred matches, and the answers so far.
#[derive(Default)]
pub struct Backlog {
    texts: Vec<Arc<[u8]>>,
    open: Vec<Question>,
    answers: HashMap<Question, Found>,
    rounds: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Question {
    pattern: Pattern,
    /// Its position in [`Backlog::texts`].
    text: usize,
    wanted: Wanted,
}

#[derive(Clone, Copy)]
enum Phase {
    Off,
    /// With the cost so far.
    Free(u64),
    Timed(Instant),
    /// There is a backlog.
    Deferring,
}

/// Runs `step`, which must change nothing for good once [`has_deferred`].
#[inline]
pub fn attempt<T>(step: impl FnOnce() -> T) -> Result<T, Box<Backlog>> {
    let _running = Running::begin(Phase::Free(0));
    let outcome = step();
    match PHASE.get() {
        Phase::Off | Phase::Free(_) => Ok(outcome),
        Phase::Timed(_) | Phase::Deferring => conclude().map_or(Ok(outcome), Err),
    }
}

/// Whether the running attempt's result will be thrown away.
#[inline]
pub fn has_deferred() -> bool {
    matches!(PHASE.get(), Phase::Deferring)
        && BACKLOG.with_borrow(|backlog| backlog.as_ref().is_some_and(|backlog| !backlog.open.is_empty()))
}

/// Whether work of this cost may run here and now.
pub fn allows(cost: u64) -> bool {
    match PHASE.get() {
        Phase::Off => true,
        Phase::Free(spent) if spent.saturating_add(cost) <= FREE_COST => {
            PHASE.set(Phase::Free(spent + cost));
            true
        }
        _ if cost > MAX_COST => false,
        Phase::Free(_) => {
            let now = Instant::now();
            let has_time = PAID_AT.get().is_none_or(|paid_at| paid_at <= now + BURST * SHARE);
            if has_time {
                PHASE.set(Phase::Timed(now));
            }
            has_time
        }
        Phase::Timed(since) => since.elapsed() < SLICE,
        Phase::Deferring => false,
    }
}

pub fn search(pattern: &Pattern, text: &[u8], wanted: Wanted) -> Found {
    if matches!(PHASE.get(), Phase::Off) {
        return pattern.search(text, wanted, Effort::Full);
    }
    if allows(pattern.cost(text.len(), wanted))
        && let Ok(found) = pattern.search(text, wanted, Effort::Brief)
    {
        return Ok(found);
    }
    defer(pattern, text, wanted)
}

impl Backlog {
    /// Answers the open questions. It blocks, and stops early once `is_abandoned`.
    pub fn work_off(&mut self, is_abandoned: impl Fn() -> bool) {
        self.rounds += 1;
        for question in std::mem::take(&mut self.open) {
            if self.answers.contains_key(&question) {
                continue;
            }
            let found = question.pattern.search(&self.texts[question.text], question.wanted, Effort::Full);
            // What follows a match was asked on a wrong guess, and a route's search does not need it. A script
            // may, and must not take a round for each of its conditions.
            let is_enough = found != Ok(None) && self.rounds <= 4;
            self.answers.insert(question, found);
            if is_enough || is_abandoned() {
                return;
            }
        }
    }

    /// Like [`attempt`], with the answers so far.
    pub fn attempt_again<T>(self: Box<Self>, step: impl FnOnce() -> T) -> Result<T, Box<Self>> {
        let _running = Running::begin(Phase::Deferring);
        BACKLOG.set(Some(self));
        let outcome = step();
        conclude().map_or(Ok(outcome), Err)
    }

    fn ask(&mut self, pattern: &Pattern, text: &[u8], wanted: Wanted) -> Found {
        // With questions open, the error too is thrown away.
        let text = self.position_of(text).ok_or(StepLimit)?;
        let question = Question { pattern: pattern.clone(), text, wanted };
        match self.answers.get(&question) {
            Some(found) => found.clone(),
            None if self.rounds >= MAX_ROUNDS => Err(StepLimit),
            None => {
                self.open.push(question);
                Ok(None)
            }
        }
    }

    fn position_of(&mut self, text: &[u8]) -> Option<usize> {
        self.texts.iter().rposition(|known| **known == *text).or_else(|| {
            let held: usize = self.texts.iter().map(|known| known.len()).sum();
            (held + text.len() <= MAX_TEXT_BYTES).then(|| self.texts.push(text.into()))?;
            Some(self.texts.len() - 1)
        })
    }
}

/// Ends an attempt even on a panic, or the worker's other matches would all read as "no match".
struct Running;

impl Running {
    #[inline]
    fn begin(phase: Phase) -> Self {
        PHASE.set(phase);
        Self
    }
}

impl Drop for Running {
    #[inline]
    fn drop(&mut self) {
        if matches!(PHASE.replace(Phase::Off), Phase::Deferring) {
            BACKLOG.take();
        }
    }
}

#[cold]
fn defer(pattern: &Pattern, text: &[u8], wanted: Wanted) -> Found {
    charge();
    PHASE.set(Phase::Deferring);
    BACKLOG.with_borrow_mut(|backlog| backlog.get_or_insert_default().ask(pattern, text, wanted))
}

/// The backlog, if it has open questions.
fn conclude() -> Option<Box<Backlog>> {
    charge();
    BACKLOG.take().filter(|backlog| !backlog.open.is_empty())
}

fn charge() {
    let Phase::Timed(since) = PHASE.get() else { return };
    let taken = since.elapsed();
    if taken >= SLICE {
        PAID_AT.set(Some(PAID_AT.get().map_or(since, |paid_at| paid_at.max(since)) + taken * SHARE));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{Anchor, Case};

    fn pattern(source: &str) -> Pattern {
        Pattern::new(source, Anchor::Start, Case::Sensitive).unwrap()
    }

    /// With the number of times that the step left the worker.
    fn settle<T>(step: impl Fn() -> T) -> (T, usize) {
        let (mut outcome, mut rounds) = (attempt(&step), 0);
        loop {
            match outcome {
                Ok(settled) => return (settled, rounds),
                Err(mut backlog) => {
                    backlog.work_off(|| false);
                    (outcome, rounds) = (backlog.attempt_again(&step), rounds + 1);
                }
            }
        }
    }

    #[test]
    fn usual_patterns_on_usual_paths_stay_on_the_worker() {
        for source in ["/api(/|$)(.*)", "/(?!metrics|health)(.*)", r"/[a-z]+/v[0-9]+/.*\.(js|css)$"] {
            let (pattern, path) = (pattern(source), b"/api/v1/customers/8f14e45f/orders/2024/invoice.js");
            PAID_AT.take();
            let (found, rounds) = settle(|| pattern.captures(path));
            assert!(found.unwrap().is_some() && rounds == 0, "{source}");
        }
    }

    #[test]
    fn long_matches_leave_the_worker_and_give_the_same_answers() {
        let cases = [
            (r"/(a|aa)+\1(?=b)", format!("/{}!b", "a".repeat(60))),
            (r"/(a|aa)+\1(?=b)", format!("/{}!b", "a".repeat(16))),
            ("/([ab]*)a[ab]{500}$", format!("/{}", "a".repeat(8000))),
        ];
        for (source, path) in cases {
            let (pattern, path) = (pattern(source), path.as_bytes());
            assert_eq!(settle(|| pattern.captures(path)), (pattern.captures(path), 1), "{source}");
        }
    }

    #[test]
    fn a_worker_that_has_lost_its_share_defers_middling_matches_but_not_small_ones() {
        let pattern = pattern("/[a-z]+/x");
        assert_eq!(pattern.is_match(b"/"), Ok(false), "the engine is built");
        PAID_AT.set(Some(Instant::now() + Duration::from_secs(3600)));
        assert_eq!(settle(|| pattern.is_match(b"/a/x")), (Ok(true), 0));
        assert_eq!(settle(|| (0..5000).all(|_| pattern.is_match(b"/a/x") == Ok(true))), (true, 1));
    }
}
