//! Sends the writes that are due, so that no object's trouble delays another's.
//!
//! A refused write backs off alone. Namespaces are written side by side, one write at a time in each, because an
//! admission webhook that is slow or refuses is usually one namespace's.

use std::collections::VecDeque;
use std::hash::Hash;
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

pub(super) trait Write: Send + Sync + 'static {
    /// What backs off alone.
    type Key: Clone + Eq + Hash + Send + Sync;
    /// A namespace's pause after a success.
    const PACE: Duration = Duration::ZERO;

    fn key(&self) -> Self::Key;
    fn namespace(&self) -> &Name;
    /// For the log, after `cannot`.
    fn describe(&self) -> String;
    /// `false` if the write turned out to be needless.
    fn send(&self, writer: &Writer) -> impl Future<Output = Result<bool, ApiError>> + Send;
}

pub(super) struct Queue<W: Write> {
    writer: Writer,
    /// First attempts, and then retries. Each retry has the time at which it became due.
    waiting: VecDeque<(W, Option<Instant>)>,
    calls: FuturesUnordered<BoxFuture<'static, (W, Result<bool, ApiError>)>>,
    running: Vec<Running<W::Key>>,
    refused: HashMap<W::Key, (Backoff, Instant)>,
    failed_retries: usize,
    round_ends: Instant,
    due: Option<Instant>,
    trouble: Trouble,
}

struct Running<K> {
    key: K,
    namespace: Name,
    is_retry: bool,
    /// A later plan wanted this object written too, perhaps differently.
    is_outdated: bool,
}

impl<W: Write> Queue<W> {
    pub fn new(writer: Writer) -> Self {
        Self {
            writer,
            waiting: VecDeque::new(),
            calls: FuturesUnordered::new(),
            running: Vec::new(),
            refused: HashMap::default(),
            failed_retries: 0,
            round_ends: Instant::now(),
            due: None,
            trouble: Trouble::default(),
        }
    }

    /// Takes every write that is wanted now, in place of those that have not started.
    pub fn plan(&mut self, writes: impl IntoIterator<Item = W>) {
        let (now, mut before, mut ready) = (Instant::now(), std::mem::take(&mut self.refused), Vec::new());
        (self.failed_retries, self.round_ends, self.due) = (0, now + ROUND, None);
        for write in writes {
            let key = write.key();
            let refusal = before.remove_entry(&key);
            let not_before = refusal.as_ref().map(|(_, (_, not_before))| *not_before);
            self.refused.extend(refusal);
            match (self.running.iter_mut().find(|running| running.key == key), not_before) {
                (Some(running), _) => running.is_outdated = true,
                (None, Some(later)) if later > now => self.come_back(later),
                (None, due) => ready.push((write, due)),
            }
        }
        // The API server's `Retry-After` holds even if the write is not wanted for a moment.
        self.refused.extend(before.into_iter().filter(|(_, (_, not_before))| *not_before > now));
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

    /// Waits for a write to end, and unless it failed, gives it with its result. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Option<(W, bool)> {
        self.start();
        let Some((write, outcome)) = self.calls.next().await else { return std::future::pending().await };
        let key = write.key();
        let position = self.running.iter().position(|running| running.key == key)?;
        let ended = self.running.swap_remove(position);
        if ended.is_outdated {
            self.come_back(Instant::now());
        }
        let mut backoff = self.refused.remove(&key).map(|(backoff, _)| backoff).unwrap_or_default();
        let error = match outcome {
            Ok(has_written) => return Some((write, has_written)),
            Err(error) => error,
        };
        if !error.is(StatusCode::CONFLICT) {
            self.trouble.log(write.describe(), &error);
        }
        let not_before = Instant::now() + backoff.after(&error);
        self.refused.insert(key, (backoff, not_before));
        self.come_back(not_before);
        if ended.is_retry {
            self.end_round_for(&ended.namespace);
        }
        None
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
