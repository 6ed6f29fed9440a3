//! A map whose keys come from clients, and whose size therefore has a bound.

use std::collections::HashMap;
use std::hash::Hash;

use tokio::time::Instant;

const FIRST_SWEEP_AT: usize = 1024;

/// It keeps the standard hasher, since clients choose the keys.
pub struct Expiring<K, V> {
    entries: HashMap<K, (Instant, V)>,
    sweep_at: usize,
    capacity: usize,
}

impl<K: Eq + Hash, V> Expiring<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: HashMap::new(), sweep_at: FIRST_SWEEP_AT.min(capacity), capacity }
    }

    /// The entry's expiry and value.
    pub fn get(&self, key: &K, now: Instant) -> Option<&(Instant, V)> {
        self.entries.get(key).filter(|(expiry, _)| *expiry > now)
    }

    pub fn insert(&mut self, key: K, expiry: Instant, value: V, now: Instant) {
        if self.entries.len() >= self.sweep_at {
            self.sweep(now);
        }
        self.entries.insert(key, (expiry, value));
    }

    /// Drops what has expired. If that frees too little, those that expire soonest go too.
    fn sweep(&mut self, now: Instant) {
        let mut expiries: Vec<Instant> = self.entries.values().map(|(expiry, _)| *expiry).collect();
        let cutoff = match expiries.len().checked_sub(self.capacity * 3 / 4 + 1) {
            Some(excess) => now.max(*expiries.select_nth_unstable(excess).1),
            None => now,
        };
        self.entries.retain(|_, (expiry, _)| *expiry > cutoff);
        self.sweep_at = (self.entries.len() * 2).max(FIRST_SWEEP_AT).min(self.capacity);
        self.entries.shrink_to(self.sweep_at);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_flood_of_keys_stays_bounded_and_spares_the_longest_lived() {
        let (mut map, now) = (Expiring::new(100), Instant::now());
        map.insert(0, now + Duration::from_secs(60), (), now);
        for key in 1..10_000 {
            map.insert(key, now + Duration::from_secs(1), (), now);
            assert!(map.entries.len() <= 100);
        }
        assert!(map.get(&0, now).is_some());
        assert!(map.get(&0, now + Duration::from_secs(60)).is_none());
    }
}
