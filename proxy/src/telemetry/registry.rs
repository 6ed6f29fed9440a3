//! Counters that outlive table swaps. Each is split by worker, and goes when its last route does.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use foldhash::HashSet;
use parking_lot::{Mutex, MutexGuard};

const SWEPT_FOR_EACH_CHANGE: usize = 64;

/// It takes almost no memory until it is first written.
pub struct Sharded<K, T> {
    pub key: K,
    workers: usize,
    shards: OnceLock<Box<[Shard<T>]>>,
}

/// A worker's lock is its own, but for the moment in which a scrape copies the shard.
#[derive(Default)]
#[repr(align(64))]
struct Shard<T>(Mutex<T>);

impl<K, T: Default + Clone> Sharded<K, T> {
    pub fn lock(&self, worker: usize) -> MutexGuard<'_, T> {
        self.shards.get_or_init(|| (0..self.workers).map(|_| Shard::default()).collect())[worker].0.lock()
    }

    pub fn copies(&self) -> impl Iterator<Item = T> {
        self.shards.get().into_iter().flatten().map(|shard| shard.0.lock().clone())
    }
}

/// Every counter that a table or a request still holds.
pub struct Registry<K, T> {
    workers: usize,
    /// Held for one look-up or one sweep. A worker takes it only for a host's first request that no route takes.
    counters: Mutex<Counters<K, T>>,
}

struct Counters<K, T> {
    all: HashSet<ByKey<K, T>>,
    /// The counters asked for and the tables made, since unused counters were last forgotten.
    changes: usize,
}

impl<K: Hash + Ord, T> Registry<K, T> {
    pub fn new(workers: usize) -> Self {
        Self { workers, counters: Mutex::new(Counters { all: HashSet::default(), changes: 0 }) }
    }

    pub fn existing(&self, key: &K) -> Option<Arc<Sharded<K, T>>> {
        self.counters.lock().all.get(key).map(|known| known.0.clone())
    }

    pub fn get(&self, key: K) -> Arc<Sharded<K, T>> {
        let mut counters = self.counters.lock();
        counters.changes += 1;
        if let Some(known) = counters.all.get(&key) {
            return known.0.clone();
        }
        let counter = Arc::new(Sharded { key, workers: self.workers, shards: OnceLock::new() });
        counters.all.insert(ByKey(counter.clone()));
        counter
    }

    /// For after a table. It reads every counter, so a large registry waits for several changes, or for a scrape.
    pub fn tidy(&self) {
        let mut counters = self.counters.lock();
        counters.changes += 1;
        if counters.changes * SWEPT_FOR_EACH_CHANGE >= counters.all.len() {
            counters.forget_unused();
        }
    }

    /// Those that have been written, in order of their keys.
    pub fn active(&self) -> Vec<Arc<Sharded<K, T>>> {
        let mut counters = self.counters.lock();
        counters.forget_unused();
        let written = counters.all.iter().filter(|counter| counter.0.shards.get().is_some());
        let mut active = Vec::from_iter(written.map(|counter| counter.0.clone()));
        drop(counters);
        active.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        active
    }
}

impl<K, T> Counters<K, T> {
    fn forget_unused(&mut self) {
        self.changes = 0;
        self.all.retain(|counter| Arc::strong_count(&counter.0) > 1);
    }
}

/// Lets the set find a counter by its key without a second copy of it.
struct ByKey<K, T>(Arc<Sharded<K, T>>);

impl<K, T> Borrow<K> for ByKey<K, T> {
    fn borrow(&self) -> &K {
        &self.0.key
    }
}

impl<K: Hash, T> Hash for ByKey<K, T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key.hash(state);
    }
}

impl<K: Eq, T> PartialEq for ByKey<K, T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl<K: Eq, T> Eq for ByKey<K, T> {}
