//! Keeps one referenced object fetched: once at first, again whenever it is told to, and after a failure.

use std::sync::Arc;
use std::time::Duration;

use compiler::NamespacedName;
use compiler::objects::{Kind, Object};
use http::StatusCode;
use tokio::sync::{Notify, Semaphore, mpsc};

use super::api::{Api, ApiError, JSON, collection};
use super::backoff::Backoff;
use super::{Event, item};

pub(crate) const CONCURRENT_FETCHES: usize = 16;
/// A server error that comes this often for one object is about the object, such as one that cannot be decrypted.
const ERROR_THRESHOLD: u32 = 5;

/// What every fetch shares.
pub(super) struct Fetcher {
    api: Api,
    events: mpsc::Sender<Event>,
    slots: Semaphore,
}

pub(crate) enum Fetched {
    /// With its resource version.
    Found(Object, Option<Box<str>>),
    Missing,
    /// The API server is there, and will not give it to us.
    Refused(String),
    /// The API server may be down.
    Failed(String),
}

impl Fetcher {
    pub fn new(api: Api, events: mpsc::Sender<Event>) -> Self {
        Self { api, events, slots: Semaphore::new(CONCURRENT_FETCHES) }
    }

    /// `poll` is for an object that no watch covers. A `stale` signal during a fetch causes another.
    pub async fn keep(
        self: Arc<Self>,
        kind: Kind,
        key: NamespacedName,
        stale: Arc<Notify>,
        poll: Option<Duration>,
    ) {
        let mut backoff = Backoff::default();
        loop {
            // Boxed so that thousands of these tasks are small while they wait.
            let (fetched, wait) = match Box::pin(self.fetch(kind, &key)).await {
                Ok(fetched) => {
                    backoff.reset();
                    (fetched, poll)
                }
                Err(error) => {
                    if backoff.failures == 0 {
                        tracing::warn!("cannot get {}: {error}; trying again", key.of_kind(kind.name()));
                    }
                    let wait = backoff.after(&error);
                    (judge(&error, backoff.failures), Some(wait))
                }
            };
            if Box::pin(self.events.send(Event::Fetched(kind, key.clone(), fetched))).await.is_err() {
                return;
            }
            match wait {
                Some(wait) => drop(Box::pin(tokio::time::timeout(wait, stale.notified())).await),
                None => stale.notified().await,
            }
        }
    }

    async fn fetch(&self, kind: Kind, key: &NamespacedName) -> Result<Fetched, ApiError> {
        let _slot = self.slots.acquire().await;
        fetch(&self.api, kind, key).await
    }
}

/// Gives `Found` or `Missing`.
pub(crate) async fn fetch(api: &Api, kind: Kind, key: &NamespacedName) -> Result<Fetched, ApiError> {
    let target = format!("{}/{}", collection(kind, Some(&key.namespace)), key.name);
    match api.get(&target, JSON).await {
        Ok(body) => {
            let object = kind.decode(&mut serde_json::Deserializer::from_slice(&body));
            Ok(Fetched::Found(object.map_err(|_| ApiError::Malformed)?, item::version(&body)))
        }
        Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(Fetched::Missing),
        Err(error) => Err(error),
    }
}

fn judge(error: &ApiError, failures: u32) -> Fetched {
    let is_about_the_object =
        error.is(StatusCode::INTERNAL_SERVER_ERROR) || matches!(error, ApiError::Malformed);
    if error.is(StatusCode::FORBIDDEN) || (is_about_the_object && failures >= ERROR_THRESHOLD) {
        Fetched::Refused(error.to_string())
    } else {
        Fetched::Failed(error.to_string())
    }
}
