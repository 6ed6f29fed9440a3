//! Request counts and latencies. Every label comes from the table or from a closed set, never from a client.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::HashSet;
use http::StatusCode;
use parking_lot::Mutex;

use crate::exchange::Exchange;
use crate::spec::{Name, Reason};

/// Upper bounds, in milliseconds.
pub const BUCKETS: [u64; 13] = [1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000];

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SeriesKey {
    pub namespace: Name,
    pub ingress: Name,
    pub service: Name,
    /// The pattern, not the name that the client sent.
    pub host: Name,
}

/// It takes almost no memory until its first request.
pub struct Series {
    pub key: SeriesKey,
    workers: usize,
    /// A worker's lock is its own but for the moment in which a scrape copies the shard.
    shards: OnceLock<Box<[Mutex<Totals>]>>,
}

#[derive(Clone, Default)]
#[repr(align(64))]
pub struct Totals {
    pub requests: Vec<((StatusCode, Option<Reason>), u64)>,
    pub duration: Histogram,
    pub upstream: Histogram,
    pub request_bytes: u64,
    pub response_bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Histogram {
    /// Not cumulative. The last is for everything above the bounds.
    pub counts: [u64; BUCKETS.len() + 1],
    pub sum: Duration,
}

impl Series {
    pub fn record(&self, worker: usize, exchange: &Exchange, duration: Duration) {
        let shards = self.shards.get_or_init(|| (0..self.workers).map(|_| Mutex::default()).collect());
        let mut totals = shards[worker].lock();
        totals.count((exchange.final_status(), exchange.reason), 1);
        // A tunnel's lifetime is not a latency.
        let is_tunnel = exchange.status == Some(StatusCode::SWITCHING_PROTOCOLS);
        totals.duration.observe(exchange.trace.latency.filter(|_| is_tunnel).unwrap_or(duration));
        if let Some(latency) = exchange.trace.latency {
            totals.upstream.observe(latency);
        }
        totals.request_bytes += exchange.body.received();
        totals.response_bytes += exchange.sent_bytes;
    }

    /// `None` before the first request.
    pub fn totals(&self) -> Option<Totals> {
        let mut sum = Totals::default();
        for shard in self.shards.get()? {
            let shard = shard.lock().clone();
            shard.requests.iter().for_each(|(outcome, count)| sum.count(*outcome, *count));
            sum.duration.add(&shard.duration);
            sum.upstream.add(&shard.upstream);
            sum.request_bytes += shard.request_bytes;
            sum.response_bytes += shard.response_bytes;
        }
        sum.requests.sort_unstable();
        Some(sum)
    }
}

impl Totals {
    fn count(&mut self, outcome: (StatusCode, Option<Reason>), more: u64) {
        match self.requests.iter_mut().find(|(known, _)| *known == outcome) {
            Some((_, count)) => *count += more,
            None => self.requests.push((outcome, more)),
        }
    }
}

impl Histogram {
    fn observe(&mut self, duration: Duration) {
        let bucket = BUCKETS.iter().take_while(|bound| duration > Duration::from_millis(**bound)).count();
        self.counts[bucket] += 1;
        self.sum += duration;
    }

    fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum += other.sum;
    }
}

/// Every series that a table or a request still holds.
pub struct SeriesSet {
    workers: usize,
    all: HashSet<ByKey>,
}

impl SeriesSet {
    pub fn new(workers: usize) -> Self {
        Self { workers, all: HashSet::default() }
    }

    pub fn get(&mut self, key: SeriesKey) -> Arc<Series> {
        if let Some(known) = self.all.get(&key) {
            return known.0.clone();
        }
        let series = Arc::new(Series { key, workers: self.workers, shards: OnceLock::new() });
        self.all.insert(ByKey(series.clone()));
        series
    }

    pub fn forget_unused(&mut self) {
        self.all.retain(|series| Arc::strong_count(&series.0) > 1);
    }

    /// Those that have counted a request.
    pub fn active(&self) -> Vec<Arc<Series>> {
        self.all
            .iter()
            .filter(|series| series.0.shards.get().is_some())
            .map(|series| series.0.clone())
            .collect()
    }
}

/// Lets the set find a series by its key without a second copy of it.
struct ByKey(Arc<Series>);

impl std::borrow::Borrow<SeriesKey> for ByKey {
    fn borrow(&self) -> &SeriesKey {
        &self.0.key
    }
}

impl std::hash::Hash for ByKey {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.key.hash(state);
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for ByKey {}
