//! Limits on each client's rate and concurrency. They are keyed by object and address, and outlive tables.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use postern_core::policy::LocalResponse;
use postern_core::spec::{ClientLimits, ObjectRef, Rate, Reason};
use tokio::time::Instant;

use super::expiring::Expiring;

const SHARDS: usize = 16;
const MAX_BUCKETS: usize = 200_000;

type Client = (ObjectRef, IpAddr);

pub struct Limiter([Arc<Mutex<Shard>>; SHARDS]);

struct Shard {
    /// A bucket is the time at which it will be empty, which is also when it can be forgotten.
    buckets: Expiring<(Client, Duration), ()>,
    in_flight: HashMap<Client, u32>,
}

/// One of a client's concurrent requests.
pub struct ConcurrencyPermit(Arc<Mutex<Shard>>, Client);

impl Default for Limiter {
    fn default() -> Self {
        let shard = |_| Shard { buckets: Expiring::new(MAX_BUCKETS / SHARDS), in_flight: HashMap::new() };
        Self(std::array::from_fn(shard).map(|shard| Arc::new(Mutex::new(shard))))
    }
}

impl Limiter {
    /// A refused request counts against no limit.
    pub fn admit(
        &self,
        limits: &ClientLimits,
        object: &ObjectRef,
        address: IpAddr,
    ) -> Result<Option<ConcurrencyPermit>, LocalResponse> {
        if limits.exempt.iter().any(|network| network.contains(&address)) {
            return Ok(None);
        }
        let last_byte = match address {
            IpAddr::V4(address) => address.octets()[3],
            IpAddr::V6(address) => address.octets()[15],
        };
        let lock = &self.0[usize::from(last_byte) % SHARDS];
        let (mut shard, client, now) = (lock.lock(), (object.clone(), address), Instant::now());
        let refuse = |status| Err(LocalResponse { status, ..Reason::RateLimited.into() });

        let interval = |rate: &Rate| rate.period / rate.requests.get();
        let empty_at = |shard: &Shard, rate: &Rate| {
            shard.buckets.get(&(client.clone(), rate.period), now).map_or(now, |(empty_at, ())| *empty_at)
        };
        if limits
            .rates
            .iter()
            .any(|rate| empty_at(&shard, rate) - now > interval(rate).saturating_mul(rate.burst))
        {
            return refuse(limits.rate_status);
        }
        if limits
            .concurrent
            .is_some_and(|limit| shard.in_flight.get(&client).is_some_and(|count| *count >= limit))
        {
            return refuse(limits.concurrent_status);
        }
        for rate in &limits.rates {
            let later = empty_at(&shard, rate) + interval(rate);
            shard.buckets.insert((client.clone(), rate.period), later, (), now);
        }
        Ok(limits.concurrent.map(|_| {
            *shard.in_flight.entry(client.clone()).or_default() += 1;
            ConcurrencyPermit(lock.clone(), client)
        }))
    }
}

impl Drop for ConcurrencyPermit {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.0.lock().in_flight.entry(self.1.clone()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_bucket_admits_its_burst_and_then_its_rate() {
        let limits = ClientLimits {
            owner: None,
            rates: vec![Rate { requests: 2.try_into().unwrap(), period: Duration::from_secs(60), burst: 10 }],
            concurrent: None,
            exempt: Vec::new(),
            rate_status: StatusCode::SERVICE_UNAVAILABLE,
            concurrent_status: StatusCode::SERVICE_UNAVAILABLE,
        };
        let (limiter, object) =
            (Limiter::default(), ObjectRef { kind: "Ingress", namespace: "a".into(), name: "b".into() });
        let admitted = |client: u8| {
            (0..30).filter(|_| limiter.admit(&limits, &object, [192, 0, 2, client].into()).is_ok()).count()
        };
        assert_eq!((admitted(1), admitted(17)), (11, 11));
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!(admitted(1), 2);
    }
}
