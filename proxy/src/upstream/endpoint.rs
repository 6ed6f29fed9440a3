//! What we have seen of one endpoint: its speed, its load and its failures.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use postern_core::spec::{Name, Reason};
use tokio::time::Instant;

const FAILURES_TO_EJECT: u32 = 3;
const EJECTION: Duration = Duration::from_secs(5);
/// Below this, a difference in latency is noise.
const LATENCY_FLOOR_MICROS: u64 = 10_000;

const CHECK_INTERVAL_MILLIS: u64 = 700;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// An address that leaves a backend and comes back is a new endpoint, since it may be a new pod.
pub struct Endpoint {
    pub address: SocketAddr,
    waiting: AtomicU32,
    /// A moving average of the time to a response's head.
    latency_micros: AtomicU64,
    /// In a row. While it is zero, no request locks `observed`.
    failures: AtomicU32,
    observed: Mutex<Option<Box<Observed>>>,
    session_key: OnceLock<Name>,
    /// When a request last told us anything, as [`millis`] has it.
    used_at: AtomicU64,
}

/// Most endpoints never fail, and are never checked.
#[derive(Default)]
struct Observed {
    trouble: Option<Trouble>,
    /// When the latest connection check was, and how it failed.
    check: Option<(u64, Option<Reason>)>,
}

/// The latest that requests and connection checks have shown.
pub struct Health {
    /// None for an external name that has no address.
    pub address: Option<SocketAddr>,
    pub has_answered: bool,
    pub failure: Option<Reason>,
    pub is_ejected: bool,
    /// How long ago that was. None if it was never tried.
    pub age: Option<Duration>,
}

/// Since the first endpoint was made, and never zero.
fn millis(time: Instant) -> u64 {
    let since = time.saturating_duration_since(*EPOCH);
    since.as_secs() * 1000 + u64::from(since.subsec_millis()) + 1
}

#[derive(Clone, Copy)]
struct Trouble {
    reason: Reason,
    ejected_until: Option<Instant>,
}

impl Endpoint {
    pub fn new(address: SocketAddr) -> Self {
        let zero = AtomicU32::default;
        LazyLock::force(&EPOCH);
        Self {
            address,
            waiting: zero(),
            latency_micros: AtomicU64::new(0),
            failures: zero(),
            observed: Mutex::new(None),
            session_key: OnceLock::new(),
            used_at: AtomicU64::new(0),
        }
    }

    pub fn is_ejected(&self) -> bool {
        self.trouble().and_then(|trouble| trouble.ejected_until).is_some_and(|until| until > Instant::now())
    }

    pub fn health(&self) -> Health {
        let (used_at, mut failure) =
            (self.used_at.load(Relaxed), self.trouble().map(|trouble| trouble.reason));
        let check = self.observed.lock().as_ref().and_then(|observed| observed.check);
        let check = check.filter(|(checked_at, _)| *checked_at >= used_at);
        if let Some((_, of_check)) = check {
            // That it accepts a connection says nothing of what goes wrong later.
            let is_connecting = |it: &Reason| {
                matches!(it, Reason::ConnectRefused | Reason::ConnectTimeout | Reason::ConnectFailed)
            };
            failure = of_check.or(failure.filter(|it| !is_connecting(it)));
        }
        let seen_at = check.map_or(used_at, |(checked_at, _)| checked_at);
        Health {
            address: Some(self.address),
            has_answered: self.latency_micros.load(Relaxed) > 0,
            is_ejected: self.is_ejected(),
            age: (seen_at > 0).then(|| Duration::from_millis(millis(Instant::now()).saturating_sub(seen_at))),
            failure,
        }
    }

    pub(super) fn needs_check(&self) -> bool {
        self.health().age.is_none_or(|age| age > Duration::from_millis(CHECK_INTERVAL_MILLIS))
    }

    pub(super) fn checked(&self, failure: Option<Reason>) {
        self.observed.lock().get_or_insert_default().check = Some((millis(Instant::now()), failure));
    }

    /// What a persistent session cookie calls it. `make` runs once.
    pub(super) fn session_key(&self, make: impl FnOnce(SocketAddr) -> String) -> &[u8] {
        self.session_key.get_or_init(|| make(self.address).into()).as_bytes()
    }

    /// The expected wait, in no particular unit.
    pub(super) fn cost(&self) -> u64 {
        (self.latency_micros.load(Relaxed) + LATENCY_FLOOR_MICROS) * u64::from(self.waiting.load(Relaxed) + 1)
    }

    pub(super) fn attempt(&self) -> Attempt<'_> {
        self.waiting.fetch_add(1, Relaxed);
        Attempt(self)
    }

    pub(crate) fn answered(&self, started: Instant, latency: Duration) {
        self.used_at.store(millis(started + latency), Relaxed);
        // Racing workers may lose a sample, which an average can afford.
        let sample = u64::from(u32::try_from(latency.as_micros()).unwrap_or(u32::MAX));
        self.latency_micros.store((self.latency_micros.load(Relaxed) * 7 + sample) / 8, Relaxed);
        if self.failures.load(Relaxed) != 0 {
            self.failures.store(0, Relaxed);
            self.observed.lock().get_or_insert_default().trouble = None;
        }
    }

    /// Says whether this failure ejected the endpoint. After an ejection, one more failure renews it.
    pub(super) fn failed(&self, reason: Reason) -> bool {
        let (now, mut observed) = (Instant::now(), self.observed.lock());
        let trouble = &mut observed.get_or_insert_default().trouble;
        self.used_at.store(millis(now), Relaxed);
        let running = trouble.and_then(|trouble| trouble.ejected_until).filter(|until| *until > now);
        let ejects = self.failures.fetch_add(1, Relaxed) >= FAILURES_TO_EJECT - 1 && running.is_none();
        *trouble =
            Some(Trouble { reason, ejected_until: if ejects { Some(now + EJECTION) } else { running } });
        ejects
    }

    fn trouble(&self) -> Option<Trouble> {
        if self.failures.load(Relaxed) == 0 { None } else { self.observed.lock().as_ref()?.trouble }
    }
}

pub(super) struct Attempt<'a>(&'a Endpoint);

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}
