//! Decides when each wanted write is sent: status, Events, Gateways' Services and the bridge's routes alike.
//!
//! A refused write backs off alone, and for as long as `Retry-After` says. So does one that is wanted again after it
//! succeeded, so that another controller gets no busy loop. Namespaces are written side by side, one write at a time
//! in each, because an admission webhook that is slow or refuses is usually one namespace's.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use http::StatusCode;
use postern_core::spec::Name;
use tokio::time::{Instant, sleep};

use super::writer::{Trouble, Writer};
use crate::cluster::api::ApiError;
use crate::cluster::backoff::Backoff;

const CONCURRENT_WRITES: usize = 16;
/// Retries get fewer, so that those that hang leave room for first attempts.
const CONCURRENT_RETRIES: usize = 8;
/// A round of retries ends for a namespace at its first failure, and for all at this many. So a role that allows
/// no write does not flood the API server.
const FAILURES_PER_ROUND: usize = 8;
const ROUND: Duration = Duration::from_millis(250);
/// A namespace's pause after a failure.
const REST: Duration = Duration::from_millis(20);

pub(crate) trait Write: Send + Sync + 'static {
    /// What backs off alone.
    type Key: Clone + Eq + Hash + Send + Sync;
    type Output: Send;
    /// A namespace's pause after a success.
    const PACE: Duration = Duration::ZERO;
    /// An object that has needed no write for this long is no longer taken to be contested.
    const PEACE: Duration = Duration::ZERO;
    /// Within these bounds, a repeat also waits for a quarter of the time for which it has been tried.
    const WAITS: RangeInclusive<Duration> = Duration::ZERO..=Duration::ZERO;

    fn key(&self) -> Self::Key;
    fn namespace(&self) -> &Name;
    /// For the log, after `cannot`.
    fn describe(&self) -> String;
    fn send(&self, writer: &Writer) -> impl Future<Output = Result<Self::Output, ApiError>> + Send;

    /// A hash of what the object should become. A new aim waits only for `Retry-After`.
    fn aim(&self) -> u64 {
        0
    }

    /// Of the object that it was decided on. A watch may still show that after a success, which needs no repeat.
    fn revision(&self) -> Option<u64> {
        None
    }

    /// If so, a 404 is about its namespace or its kind, and does not mean that the object was just deleted.
    fn creates(&self) -> bool {
        false
    }

    /// A line for each new refusal. Without one, refusals are seldom logged.
    fn warning(&self, _: &ApiError) -> Option<String> {
        None
    }
}

pub(crate) struct Reconciler<W: Write> {
    writer: Writer,
    /// First attempts, and then retries. Each retry has the time at which it became due.
    waiting: VecDeque<(W, Option<Instant>)>,
    calls: FuturesUnordered<BoxFuture<'static, Ended<W>>>,
    running: Vec<Running<W::Key>>,
    attempts: HashMap<W::Key, Attempt>,
    failed_retries: usize,
    round_ends: Instant,
    due: Option<Instant>,
    trouble: Trouble,
}

/// What became of a write.
pub(crate) enum Progress<'a> {
    /// It has yet to be sent or answered.
    Pending,
    Written,
    /// The object had changed or gone, which a watch will soon show.
    Conflict(&'a ApiError),
    Refused(&'a ApiError),
}

type Ended<W> = (W, Result<<W as Write>::Output, ApiError>);

struct Running<K> {
    key: K,
    namespace: Name,
    is_retry: bool,
    /// A later plan wanted this object written too, perhaps differently.
    is_outdated: bool,
}

/// The tries at one aim for one object.
struct Attempt {
    aim: u64,
    since: Instant,
    backoff: Backoff,
    not_before: Instant,
    /// As the API server asked.
    retry_after: Instant,
    /// The revision that needs nothing more.
    settled: Option<u64>,
    successes: u32,
    /// Of the last try.
    error: Option<Box<ApiError>>,
}

impl<W: Write> Reconciler<W> {
    pub fn new(writer: Writer) -> Self {
        Self {
            writer,
            waiting: VecDeque::new(),
            calls: FuturesUnordered::new(),
            running: Vec::new(),
            attempts: HashMap::default(),
            failed_retries: 0,
            round_ends: Instant::now(),
            due: None,
            trouble: Trouble::default(),
        }
    }

    /// Takes every write that is wanted now, in place of those that have not started.
    pub fn plan(&mut self, writes: impl IntoIterator<Item = W>) {
        let (now, mut before, mut ready) = (Instant::now(), std::mem::take(&mut self.attempts), Vec::new());
        (self.failed_retries, self.round_ends, self.due) = (0, now + ROUND, None);
        for write in writes {
            let key = write.key();
            let last = before.remove(&key).filter(|last| last.applies_to(&write, now));
            match (self.running.iter_mut().find(|running| running.key == key), &last) {
                (Some(running), _) => running.is_outdated = true,
                (None, None) => ready.push((write, None)),
                (None, Some(last)) if last.has_settled(&write) => {}
                (None, Some(last)) if last.aim != write.aim() => self.come_back(last.retry_after),
                (None, Some(last)) if last.not_before > now => self.come_back(last.not_before),
                (None, Some(last)) => ready.push((write, last.error.as_ref().map(|_| last.not_before))),
            }
            self.attempts.extend(last.map(|last| (key, last)));
        }
        // A wait holds even if the write is not wanted for a moment.
        let recent = before.into_iter().filter(|(_, last)| last.not_before + W::PEACE > now);
        self.attempts.extend(recent.map(|(key, last)| (key, Attempt { settled: None, ..last })));
        ready.sort_by_key(|(_, due)| *due);
        self.waiting = ready.into();
    }

    /// When to [`plan`](Self::plan) again, if nothing else changes.
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    /// A failure stands until a retry succeeds. A success stands until it is time to repeat the write.
    pub fn progress(&self, write: &W) -> Progress<'_> {
        let now = Instant::now();
        let Some(last) = self.attempts.get(&write.key()).filter(|last| last.applies_to(write, now)) else {
            return Progress::Pending;
        };
        match &last.error {
            Some(error) if is_conflict(write, error) => Progress::Conflict(error),
            Some(error) => Progress::Refused(error),
            None if last.not_before > now || last.has_settled(write) => Progress::Written,
            None => Progress::Pending,
        }
    }

    /// How often the object has lately been written with its present aim.
    pub fn successes(&self, key: &W::Key) -> u32 {
        self.attempts.get(key).map_or(0, |last| last.successes)
    }

    /// Waits for a write to end, and unless it failed, gives it with its result. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Option<(W, W::Output)> {
        self.start();
        let Some((write, outcome)) = self.calls.next().await else { return std::future::pending().await };
        let (key, now) = (write.key(), Instant::now());
        let position = self.running.iter().position(|running| running.key == key)?;
        let ended = self.running.swap_remove(position);
        if ended.is_outdated {
            self.come_back(now);
        }
        let last = self.attempts.remove(&key).filter(|last| last.aim == write.aim());
        let mut attempt = last.unwrap_or_else(|| Attempt::new(write.aim(), now));
        let shortest = ((now - attempt.since) / 4).clamp(*W::WAITS.start(), *W::WAITS.end());
        attempt.retry_after = now + outcome.as_ref().err().map_or(Duration::ZERO, ApiError::retry_after);
        attempt.not_before = attempt.retry_after.max(now + attempt.backoff.fail().max(shortest));
        attempt.settled = write.revision().filter(|_| outcome.is_ok());
        let former = attempt.error.take();
        let error = match outcome {
            Ok(output) => {
                attempt.successes += 1;
                self.attempts.extend((!W::PEACE.is_zero()).then_some((key, attempt)));
                return Some((write, output));
            }
            Err(error) => error,
        };
        self.log(&write, &error, former.as_deref());
        self.come_back(attempt.not_before);
        self.attempts.insert(key, Attempt { error: Some(Box::new(error)), ..attempt });
        if ended.is_retry {
            self.end_round_for(&ended.namespace);
        }
        None
    }

    fn log(&mut self, write: &W, error: &ApiError, former: Option<&ApiError>) {
        match write.warning(error) {
            _ if is_conflict(write, error) => {}
            None => self.trouble.log(write.describe(), error),
            Some(line) if former.and_then(|it| write.warning(it)).as_ref() == Some(&line) => {}
            Some(line) => tracing::warn!("{line}"),
        }
    }

    fn start(&mut self) {
        while self.running.len() < CONCURRENT_WRITES {
            let may_retry = self.running.iter().filter(|it| it.is_retry).count() < CONCURRENT_RETRIES;
            let position = self.waiting.iter().position(|(write, due)| {
                (due.is_none() || may_retry)
                    && self.running.iter().all(|it| it.namespace != *write.namespace())
            });
            let Some((write, due)) = position.and_then(|position| self.waiting.remove(position)) else {
                return;
            };
            let (key, namespace) = (write.key(), write.namespace().clone());
            self.running.push(Running { key, namespace, is_retry: due.is_some(), is_outdated: false });
            let writer = self.writer.clone();
            self.calls.push(Box::pin(async move {
                let outcome = write.send(&writer).await;
                let pause = if outcome.is_ok() { W::PACE } else { REST };
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                (write, outcome)
            }));
        }
    }

    fn end_round_for(&mut self, namespace: &Name) {
        self.failed_retries += 1;
        let (others_go_on, count) = (self.failed_retries < FAILURES_PER_ROUND, self.waiting.len());
        self.waiting.retain(|(write, due)| due.is_none() || (others_go_on && write.namespace() != namespace));
        if self.waiting.len() < count {
            self.come_back(Instant::now());
        }
    }

    fn come_back(&mut self, at: Instant) {
        self.due = self.due.into_iter().chain([at.max(self.round_ends)]).min();
    }
}

impl Attempt {
    fn new(aim: u64, now: Instant) -> Self {
        Self {
            aim,
            since: now,
            backoff: Backoff::default(),
            not_before: now,
            retry_after: now,
            settled: None,
            successes: 0,
            error: None,
        }
    }

    fn applies_to(&self, write: &impl Write, now: Instant) -> bool {
        self.aim == write.aim() || self.retry_after > now
    }

    fn has_settled(&self, write: &impl Write) -> bool {
        self.settled.is_some() && self.settled == write.revision()
    }
}

/// For an [aim](Write::aim) or a [revision](Write::revision).
pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn is_conflict(write: &impl Write, error: &ApiError) -> bool {
    error.is(StatusCode::CONFLICT) || (error.is(StatusCode::NOT_FOUND) && !write.creates())
}
