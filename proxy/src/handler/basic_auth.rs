//! Checks passwords. Slow hashes run off the request threads, a few at a time, and a success is remembered.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::expiring::Expiring;
use crate::policy::{OwnReply, basic_credentials};
use crate::spec::{BasicAuth, PasswordHash, Reason};

/// SHA-crypt's cost grows with the square of the length.
const MAX_PASSWORD_BYTES: usize = 256;
const MAX_WAITING: usize = 512;
const MAX_REMEMBERED: usize = 10_000;
const MEMORY: Duration = Duration::from_secs(300);

pub struct Passwords {
    /// By the stored hash, so that changing a password forgets the old one at once.
    accepted: Mutex<Expiring<(PasswordHash, Vec<u8>), ()>>,
    waiting: Semaphore,
    hashing: Arc<Semaphore>,
}

impl Passwords {
    pub fn new(workers: usize) -> Self {
        Self {
            accepted: Mutex::new(Expiring::new(MAX_REMEMBERED)),
            waiting: Semaphore::new(MAX_WAITING),
            hashing: Arc::new(Semaphore::new(workers.div_ceil(2))),
        }
    }

    pub async fn check(&self, auth: &BasicAuth, headers: &HeaderMap) -> Result<(), OwnReply> {
        if let Some((user, password)) = basic_credentials(headers)
            && let Some(hash) = str::from_utf8(&user).ok().and_then(|user| auth.users.get(user))
            && password.len() <= MAX_PASSWORD_BYTES
            && self.verify(hash, password).await?
        {
            return Ok(());
        }
        Err(OwnReply {
            headers: vec![(WWW_AUTHENTICATE, auth.challenge.clone())],
            ..Reason::Unauthenticated.into()
        })
    }

    async fn verify(&self, hash: &PasswordHash, password: Vec<u8>) -> Result<bool, Reason> {
        if !hash.is_slow() {
            return Ok(hash.verify(&password));
        }
        let key = (hash.clone(), digest(&SHA256, &password).as_ref().to_vec());
        let is_known = || self.accepted.lock().get(&key, Instant::now()).is_some();
        if is_known() {
            return Ok(true);
        }
        let _waiting = self.waiting.try_acquire().map_err(|_| Reason::AuthBusy)?;
        let turn = self.hashing.clone().acquire_owned().await.map_err(|_| Reason::AuthBusy)?;
        // A page's requests arrive together, and the first has just paid for them all.
        if is_known() {
            return Ok(true);
        }
        let hash = hash.clone();
        // The turn travels with the work, which goes on even if the client leaves.
        let work = tokio::task::spawn_blocking(move || (hash.verify(&password), turn));
        let (is_right, _turn) = work.await.map_err(|_| Reason::AuthBusy)?;
        if is_right {
            let now = Instant::now();
            self.accepted.lock().insert(key, now + MEMORY, (), now);
        }
        Ok(is_right)
    }
}
