//! Each route's requests over the last minutes, from when the admin page is opened until a while after it is closed.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use http::StatusCode;
use parking_lot::Mutex;
use postern_core::spec::Origin;
use tokio::time::Instant;

use super::Record;

/// Of [`Sample::PERIOD`] each.
const KEPT: u32 = 60;
const LINGERING: u32 = 180;
/// For each worker.
const MAX_ROUTES: usize = 10_000;

/// Names a route across tables.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RouteKey(u64);

#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub requests: u32,
    /// Those with a status from 500 up.
    pub errors: u32,
    /// The sum of their durations.
    pub seconds: f32,
}

pub struct History {
    /// Those of the periods that have ended, the oldest first.
    pub samples: Vec<Sample>,
    /// The last few seconds, up to now.
    pub recent: Sample,
    pub recent_seconds: f32,
}

/// Each sample with the number of its period.
type Shard = HashMap<RouteKey, VecDeque<(u32, Sample)>>;

pub(super) struct Activity {
    epoch: Instant,
    since: Mutex<Instant>,
    /// The period after the watch's last.
    until: AtomicU32,
    shards: Box<[Mutex<Shard>]>,
}

impl RouteKey {
    /// `host` is the label of the route's host.
    pub fn new(host: &str, origin: &Origin) -> Self {
        let object = &origin.object;
        Self(FixedState::default().hash_one((
            host,
            object.kind,
            &object.namespace,
            &object.name,
            origin.rule,
            &origin.declared_path,
        )))
    }
}

impl Sample {
    pub const PERIOD: Duration = Duration::from_secs(5);

    fn add(&mut self, other: Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.errors = self.errors.saturating_add(other.errors);
        self.seconds += other.seconds;
    }
}

impl Activity {
    pub fn new(workers: usize) -> Self {
        let epoch = Instant::now();
        Self {
            epoch,
            since: Mutex::new(epoch),
            until: AtomicU32::new(0),
            shards: (0..workers).map(|_| Mutex::default()).collect(),
        }
    }

    pub fn renew(&self) {
        let now = self.period(Instant::now());
        if self.until.swap(now + LINGERING, Relaxed) <= now {
            *self.since.lock() = Instant::now();
        }
    }

    /// Says whether it is watched. If not, it forgets all.
    pub fn keep_if_watched(&self) -> bool {
        let is_watched = self.period(Instant::now()) < self.until.load(Relaxed);
        if !is_watched {
            self.shards.iter().for_each(|shard| *shard.lock() = Shard::default());
        }
        is_watched
    }

    /// Says whether it is watched.
    pub fn record(&self, worker: usize, route: Option<RouteKey>, record: &Record<'_>) -> bool {
        let now = self.period(record.started + record.duration);
        let is_watched = now < self.until.load(Relaxed);
        let Some(route) = route.filter(|_| is_watched) else { return is_watched };
        let mut shard = self.shards[worker].lock();
        if shard.len() >= MAX_ROUTES && !shard.contains_key(&route) {
            return true;
        }
        let samples = shard.entry(route).or_default();
        // A tunnel's lifetime is not a latency.
        let duration = record.trace.latency.filter(|_| record.status == StatusCode::SWITCHING_PROTOCOLS);
        let (errors, seconds) =
            (record.status.is_server_error().into(), duration.unwrap_or(record.duration).as_secs_f32());
        let sample = Sample { requests: 1, errors, seconds };
        match samples.back_mut().filter(|(period, _)| *period == now) {
            Some((_, current)) => current.add(sample),
            None => {
                samples.retain(|(period, _)| period + KEPT > now);
                samples.push_back((now, sample));
            }
        }
        true
    }

    pub fn history(&self, route: RouteKey) -> History {
        let (now, since) = (self.period(Instant::now()), *self.since.lock());
        let first = (now + 1).saturating_sub(KEPT).max(self.period(since)).min(now);
        let mut all = vec![Sample::default(); (now + 1 - first) as usize];
        for shard in &self.shards {
            for (period, sample) in shard.lock().get(&route).into_iter().flatten() {
                let slot = period.checked_sub(first).and_then(|position| all.get_mut(position as usize));
                slot.into_iter().for_each(|slot| slot.add(*sample));
            }
        }
        let mut recent = all.pop().unwrap_or_default();
        recent.add(all.last().copied().unwrap_or_default());
        let began = since.max(self.epoch + Sample::PERIOD * now.saturating_sub(1));
        History { samples: all, recent, recent_seconds: began.elapsed().as_secs_f32().max(1.0) }
    }

    fn period(&self, time: Instant) -> u32 {
        ((time - self.epoch).as_secs() / Sample::PERIOD.as_secs()) as u32
    }
}
