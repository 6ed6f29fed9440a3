//! Checks passwords. Slow hashes run off the request threads, in a fair queue, and a success is remembered.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use http::header::WWW_AUTHENTICATE;
use parking_lot::Mutex;
use postern_core::policy::{LocalResponse, basic_credentials};
use postern_core::spec::{BasicAuth, PasswordHash, Reason};
use tokio::time::Instant;

use super::exchange::Exchange;
use super::expiring::Expiring;
use super::matching::party;
use crate::net::fair_queue::{FairQueue, Party};

/// SHA-crypt's cost grows with the square of the length.
const MAX_PASSWORD_BYTES: usize = 256;
const MAX_WAITING: usize = 512;
const MAX_REMEMBERED: usize = 10_000;
const MEMORY: Duration = Duration::from_secs(300);

type Accepted = Expiring<(PasswordHash, Vec<u8>), ()>;

pub struct Passwords {
    /// By the stored hash, so that changing a password forgets the old one at once.
    accepted: Arc<Mutex<Accepted>>,
    hashing: FairQueue,
}

impl Passwords {
    pub fn new(workers: usize) -> Self {
        Self {
            accepted: Arc::new(Mutex::new(Expiring::new(MAX_REMEMBERED))),
            hashing: FairQueue::new(workers, MAX_WAITING),
        }
    }

    pub async fn check(&self, auth: &BasicAuth, exchange: &Exchange) -> Result<(), LocalResponse> {
        if let Some((user, password)) = basic_credentials(&exchange.request.headers)
            && let Some(hash) = str::from_utf8(&user).ok().and_then(|user| auth.users.get(user))
            && password.len() <= MAX_PASSWORD_BYTES
            && self.verify(hash, password, || party(exchange).with_user(&user)).await?
        {
            return Ok(());
        }
        Err(LocalResponse {
            headers: vec![(WWW_AUTHENTICATE, auth.challenge.clone())],
            ..Reason::Unauthenticated.into()
        })
    }

    async fn verify(
        &self,
        hash: &PasswordHash,
        password: Vec<u8>,
        party: impl FnOnce() -> Party,
    ) -> Result<bool, Reason> {
        if !hash.is_slow() {
            return Ok(hash.verify(&password));
        }
        let key = (hash.clone(), digest(&SHA256, &password).as_ref().to_vec());
        let is_known = || self.accepted.lock().get(&key, Instant::now()).is_some();
        if is_known() {
            return Ok(true);
        }
        let permit = self.hashing.acquire(party()).await.ok_or(Reason::AuthBusy)?;
        // A page's requests arrive together, and the first has just paid for them all.
        if is_known() {
            return Ok(true);
        }
        let accepted = self.accepted.clone();
        let checked = permit.run(move || {
            let is_right = key.0.verify(&password);
            if is_right {
                let now = Instant::now();
                accepted.lock().insert(key, now + MEMORY, (), now);
            }
            is_right
        });
        checked.await.ok_or(Reason::AuthBusy)
    }
}
