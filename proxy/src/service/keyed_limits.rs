//! Rates by a header, a claim or the client's address, in one replica or across all.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use http::StatusCode;
use http::header::RETRY_AFTER;
use postern_core::policy::LocalResponse;
use postern_core::spec::{KeyedLimit, Reason};
use tokio::time::Instant;

use super::exchange::Exchange;
use crate::upstream::Bucket;

/// A refusal says when to come back.
pub async fn admit(limits: &[KeyedLimit], exchange: &Exchange) -> Result<(), LocalResponse> {
    let (worker, variables) = (&exchange.connection.worker, exchange.variables());
    let mut buckets = Vec::with_capacity(limits.len());
    for KeyedLimit { zone, rate, is_shared } in limits {
        // A digest, since the key may be a credential and the client chooses its length.
        let mut digest = Context::new(&SHA256);
        [zone.name.as_bytes(), b"\0", &variables.expand_for_access(&zone.key)?]
            .iter()
            .for_each(|it| digest.update(it));
        let key = u128::from_be_bytes(std::array::from_fn({
            let digest = digest.finish();
            move |position| digest.as_ref()[position]
        }));
        let interval = rate.period / rate.requests.get();
        buckets.push(Bucket {
            key,
            interval,
            tolerance: interval.saturating_mul(rate.burst),
            is_shared: *is_shared,
        });
    }
    let zones = &worker.shared.access.zones;
    // What this replica has admitted by itself is enough to refuse, and is all that counts while the store is away.
    let mut wait = zones.wait_for(&buckets, Instant::now(), false);
    let shared = buckets.iter().filter(|bucket| bucket.is_shared);
    if let Some(store) = worker.limit_store.as_ref().filter(|_| wait.is_zero() && shared.clone().count() > 0)
    {
        match store.take(shared).await {
            Some(answer) => wait = answer,
            None => _ = worker.shared.counters.limit_store_failures.fetch_add(1, Relaxed),
        }
    }
    if wait.is_zero() {
        wait = zones.wait_for(&buckets, Instant::now(), true);
    }
    if wait.is_zero() { Ok(()) } else { Err(refusal(wait)) }
}

fn refusal(wait: Duration) -> LocalResponse {
    LocalResponse {
        status: StatusCode::TOO_MANY_REQUESTS,
        headers: vec![(RETRY_AFTER, (wait.as_secs() + u64::from(wait.subsec_nanos() > 0)).into())],
        ..Reason::RateLimited.into()
    }
}
