//! What is gathered only while someone looks: a tail of requests, and each route's recent figures.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;
use http::{Method, StatusCode};
use parking_lot::Mutex;
use postern_core::spec::{BackendId, Name, Origin, Reason};
use tokio::sync::mpsc;

use super::Record;
use super::activity::{Activity, History, RouteKey};

const MAX_TAILS: usize = 8;
const QUEUE: usize = 1024;

pub struct Watchers {
    /// All that a request reads while nobody looks.
    is_active: AtomicBool,
    tails: ArcSwap<Vec<Arc<Subscriber>>>,
    activity: Activity,
    /// Held while `is_active` is brought up to date.
    changing: Mutex<()>,
}

/// Says which requests a tail wants. It runs on the workers.
pub type Wanted = Box<dyn Fn(&Finished<'_>) -> bool + Send + Sync>;

struct Subscriber {
    wanted: Wanted,
    sender: mpsc::Sender<Entry>,
    missed: AtomicU64,
}

/// What a tail may choose by.
pub struct Finished<'a> {
    pub host: &'a str,
    pub path: &'a [u8],
    pub status: StatusCode,
    pub reason: Option<Reason>,
    pub origin: Option<&'a Origin>,
}

pub struct Entry {
    pub time: SystemTime,
    pub client: IpAddr,
    pub method: Method,
    pub scheme: &'static str,
    pub host: String,
    pub target: Vec<u8>,
    pub status: StatusCode,
    pub reason: Option<Reason>,
    pub origin: Option<Origin>,
    pub backend: Option<BackendId>,
    pub endpoint: Option<SocketAddr>,
    pub attempts: u8,
    pub duration: Duration,
    pub upstream: Option<Duration>,
    pub trace_id: Option<u128>,
}

/// Dropping it ends the watch.
pub struct Tail {
    pub entries: mpsc::Receiver<Entry>,
    subscriber: Arc<Subscriber>,
    watchers: Arc<Watchers>,
}

impl Watchers {
    pub(crate) fn new(workers: usize) -> Self {
        let (is_active, tails, changing) = Default::default();
        Self { is_active, tails, activity: Activity::new(workers), changing }
    }

    /// Nothing while there are too many.
    pub fn tail(self: &Arc<Self>, wanted: Wanted) -> Option<Tail> {
        let (sender, entries) = mpsc::channel(QUEUE);
        let subscriber = Arc::new(Subscriber { wanted, sender, missed: AtomicU64::new(0) });
        let joins = self.change(|tails| (tails.len() < MAX_TAILS).then(|| tails.push(subscriber.clone())));
        joins.map(|()| Tail { entries, subscriber, watchers: self.clone() })
    }

    /// Starts gathering each route's figures, or keeps that going.
    pub fn watch_routes(&self) {
        self.change(|_| self.activity.renew());
    }

    pub fn history(&self, route: RouteKey) -> History {
        self.activity.history(route)
    }

    #[inline]
    pub(crate) fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    /// `host` is the label of the route's host.
    #[cold]
    pub(crate) fn record(&self, worker: usize, host: &Name, record: &Record<'_>) {
        let (request, origin) = (record.request, record.route.map(|route| &route.origin));
        let is_gathering =
            self.activity.record(worker, origin.map(|origin| RouteKey::new(host, origin)), record);
        let (status, reason, tails) = (record.status, record.reason, self.tails.load());
        let finished =
            Finished { host: request.host.name(), path: request.target.path(), status, reason, origin };
        for tail in tails.iter().filter(|tail| (tail.wanted)(&finished)) {
            match tail.sender.try_reserve() {
                Ok(place) => place.send(Entry::new(record)),
                Err(_) => drop(tail.missed.fetch_add(1, Relaxed)),
            }
        }
        if !is_gathering && tails.is_empty() {
            self.change(|_| ());
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Vec<Arc<Subscriber>>) -> T) -> T {
        let _changing = self.changing.lock();
        let mut tails = Vec::clone(&self.tails.load());
        let outcome = change(&mut tails);
        self.is_active.store(self.activity.keep_if_watched() || !tails.is_empty(), Relaxed);
        self.tails.store(Arc::new(tails));
        outcome
    }
}

impl Tail {
    /// How many requests found the queue full, since this was last asked.
    pub fn take_missed(&self) -> u64 {
        self.subscriber.missed.swap(0, Relaxed)
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.watchers.change(|tails| tails.retain(|other| !Arc::ptr_eq(other, &self.subscriber)));
    }
}

impl Entry {
    fn new(record: &Record<'_>) -> Self {
        const MAX_TARGET_BYTES: usize = 2048;
        let (request, target) = (record.request, record.request.target.as_bytes());
        Self {
            time: SystemTime::now(),
            client: request.client.address,
            method: request.method.clone(),
            scheme: request.client.scheme(),
            host: request.host.name().to_owned(),
            target: target[..target.len().min(MAX_TARGET_BYTES)].to_vec(),
            status: record.status,
            reason: record.reason,
            origin: record.route.map(|route| route.origin.clone()),
            backend: record.backend.map(|backend| backend.id.clone()),
            endpoint: record.trace.endpoint,
            attempts: record.trace.attempts,
            duration: record.duration,
            upstream: record.trace.latency,
            trace_id: crate::net::trace_context::Context::of(&request.headers)
                .map(|context| context.trace_id),
        }
    }
}
