//! nginx's `limit_req` and `limit_conn`. Counts are kept by zone and key, and outlive tables.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use postern_core::policy::LocalResponse;
use postern_core::spec::{Reason, Zone, ZoneLimits, ZoneRate};
use tokio::time::{Instant, sleep};

use super::exchange::Exchange;
use super::expiring::Expiring;
use super::matching;
use crate::upstream::Bucket;

const MAX_BUCKETS: usize = 200_000;

/// A seeded hash of the zone's name and the key, since clients may choose the key and its length.
type Key = u64;

pub struct Zones {
    hasher: RandomState,
    counts: Arc<Mutex<Counts>>,
}

struct Counts {
    /// A bucket is the time at which it will be empty.
    buckets: Expiring<Key, ()>,
    in_flight: HashMap<Key, u32>,
}

/// A request's place in each `limit_conn` zone.
pub struct ZonePermit(Arc<Mutex<Counts>>, Vec<Key>);

impl Default for Zones {
    fn default() -> Self {
        let counts = Counts { buckets: Expiring::new(MAX_BUCKETS), in_flight: HashMap::new() };
        Self { hasher: RandomState::new(), counts: Arc::new(Mutex::new(counts)) }
    }
}

/// Waits for the request's turn. A refused request counts against no limit.
pub async fn admit(limits: &ZoneLimits, exchange: &mut Exchange) -> Result<(), LocalResponse> {
    let (zones, variables) = (&exchange.connection.worker.shared.access.zones, exchange.variables());
    let key = |zone: &Zone| -> Result<Option<Key>, Reason> {
        let key = variables.expand_for_access(&zone.key)?;
        Ok((!key.is_empty()).then(|| zones.hasher.hash_one((&zone.name, key))))
    };
    let keys = matching::run(exchange, || limits.zones().map(key).collect::<Result<Vec<_>, _>>()).await??;
    let (permit, delay) = zones.count(limits, &keys, Instant::now())?;
    exchange.zone_permit = Some(Box::new(permit));
    if !delay.is_zero() {
        sleep(delay).await;
    }
    Ok(())
}

impl Zones {
    /// How long until every bucket has room. If that is now and `takes`, the request is counted.
    pub fn wait_for(&self, buckets: &[Bucket], now: Instant, takes: bool) -> Duration {
        let mut counts = self.counts.lock();
        let turn =
            |bucket: &Bucket| counts.buckets.get(&(bucket.key as Key), now).map_or(now, |(at, ())| *at);
        let turns = Vec::from_iter(buckets.iter().map(|bucket| (bucket, turn(bucket))));
        let waits = turns.iter().map(|(bucket, turn)| (*turn - now).saturating_sub(bucket.tolerance));
        let wait = waits.max().unwrap_or_default();
        for (bucket, turn) in turns.into_iter().filter(|_| takes && wait.is_zero()) {
            counts.buckets.insert(bucket.key as Key, turn + bucket.interval, (), now);
        }
        wait
    }

    /// `keys` are those of the rates, and then those of the other limits.
    fn count(
        &self,
        limits: &ZoneLimits,
        keys: &[Option<Key>],
        now: Instant,
    ) -> Result<(ZonePermit, Duration), LocalResponse> {
        let refuse = |status| Err(LocalResponse { status, ..Reason::RateLimited.into() });
        let (mut counts, mut turns, mut delay) = (self.counts.lock(), Vec::new(), Duration::ZERO);
        for (ZoneRate { rate, undelayed, .. }, key) in limits.rates.iter().zip(keys) {
            let Some(key) = key else { continue };
            let interval = rate.period / rate.requests.get();
            let turn = counts.buckets.get(key, now).map_or(now, |(empty_at, ())| *empty_at);
            if turn - now > interval.saturating_mul(rate.burst) {
                return refuse(limits.rate_status);
            }
            delay = delay.max((turn - now).saturating_sub(interval.saturating_mul(*undelayed)));
            turns.push((*key, turn + interval));
        }
        let mut held = Vec::new();
        for ((_, most), key) in limits.concurrent.iter().zip(&keys[limits.rates.len()..]) {
            if key.and_then(|key| counts.in_flight.get(&key)).is_some_and(|count| count >= most) {
                return refuse(limits.concurrent_status);
            }
            held.extend(key);
        }
        turns.into_iter().for_each(|(key, empty_at)| counts.buckets.insert(key, empty_at, (), now));
        held.iter().for_each(|key| *counts.in_flight.entry(*key).or_default() += 1);
        Ok((ZonePermit(self.counts.clone(), held), delay))
    }
}

impl Drop for ZonePermit {
    fn drop(&mut self) {
        for key in &self.1 {
            if let Entry::Occupied(mut count) = self.0.lock().in_flight.entry(*key) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use http::StatusCode;
    use postern_core::spec::{Rate, Template};

    use super::*;

    #[test]
    fn a_burst_passes_at_once_up_to_its_undelayed_part_and_then_waits_its_turn() {
        let zone = Zone { name: "z".into(), key: Template::default() };
        let rate = Rate { requests: NonZeroU32::new(10).unwrap(), period: Duration::from_secs(1), burst: 4 };
        let limits = ZoneLimits {
            rates: vec![ZoneRate { zone, rate, undelayed: 2 }],
            concurrent: Vec::new(),
            rate_status: StatusCode::TOO_MANY_REQUESTS,
            concurrent_status: StatusCode::TOO_MANY_REQUESTS,
        };
        let (zones, now) = (Zones::default(), Instant::now());
        let delay = |key| zones.count(&limits, &[key], now).ok().map(|(_, delay)| delay.as_millis());
        assert_eq!([Some(1); 6].map(delay), [Some(0), Some(0), Some(0), Some(100), Some(200), None]);
        assert_eq!([Some(2), None].map(delay), [Some(0); 2]);
    }
}
