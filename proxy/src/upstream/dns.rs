//! Resolves a backend's external name with the system's resolver, and caches the answer.
//!
//! Only a backend with no address yet makes its requests wait. Otherwise look-ups run beside the traffic.

use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use postern_core::spec::{Destination, Name, Reason, Resolution, Via};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::backend::{Backend, EndpointSet};
use super::resolver::{self, Lookup, QueueKey};

/// Answers with the addresses that may be dialled.
type Reviewer = mpsc::Sender<(Resolution, oneshot::Sender<Vec<SocketAddr>>)>;

/// One for the process, as the resolver is.
static REVIEWER: OnceLock<Reviewer> = OnceLock::new();

/// From now on, no address of a Service's external name is dialled until `reviewer` permits it.
pub fn review_external_names(reviewer: Reviewer) {
    REVIEWER.get_or_init(|| reviewer);
}

/// The system's resolver does not tell a record's own lifetime.
const LIFETIME: Duration = Duration::from_secs(10);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(5);
/// Known addresses outlive this many failed look-ups in a row, so that a lost packet costs nothing.
const FAILURES_TO_FORGET: u32 = 3;

#[derive(Default)]
pub struct Lookups {
    schedule: Arc<Mutex<Schedule>>,
    is_refused: AtomicBool,
    pub(super) has_run: AtomicBool,
}

#[derive(Default)]
struct Schedule {
    due: Option<Instant>,
    failures: u32,
    /// One that outlasted our patience. It is awaited again, so that a hung name takes only one thread.
    running: Option<Lookup>,
}

impl Schedule {
    async fn resolve(&mut self, queue: QueueKey, host: &Name, port: u16) -> Option<Vec<SocketAddr>> {
        if let Ok(address) = host.parse() {
            return Some(vec![SocketAddr::new(address, port)]);
        }
        // An answer that came while nobody waited may be of any age.
        if self.running.as_ref().is_none_or(Lookup::is_finished) {
            self.running = resolver::start(queue, host.clone(), port).await;
        }
        let answer = self.running.as_mut()?.await;
        self.running = None;
        answer.ok()
    }
}

impl Lookups {
    /// Why the name has no address.
    pub(super) fn failure(&self) -> Reason {
        if self.is_refused.load(Relaxed) { Reason::ForbiddenDestination } else { Reason::DnsFailed }
    }
}

/// Starts a look-up if one is due, and waits for it unless the backend's addresses are recent.
pub async fn refresh(backend: &Arc<Backend>) {
    let members = backend.members.load_full();
    let Some(lookups) = &members.lookups else { return };
    let mut must_wait = members.is_unresolved();
    if let Ok(schedule) = lookups.schedule.clone().try_lock_owned() {
        let now = Instant::now();
        if schedule.due.is_some_and(|due| due > now) {
            return;
        }
        must_wait |= schedule.due.is_some_and(|due| due + LIFETIME < now);
        // In its own task, so that a client that leaves does not cancel it for the others.
        tokio::task::spawn_local(look_up(backend.clone(), members.clone(), schedule));
    }
    if must_wait {
        drop(lookups.schedule.lock().await);
    }
}

async fn look_up(backend: Arc<Backend>, members: Arc<EndpointSet>, mut schedule: OwnedMutexGuard<Schedule>) {
    let Destination::External { host, port } = &members.destination else { return };
    let queue = QueueKey { namespace: backend.id.namespace.clone(), has_addresses: !members.is_unresolved() };
    let answer = timeout(TIMEOUT, schedule.resolve(queue, host, *port)).await;
    let mut addresses = answer.ok().flatten().unwrap_or_default();
    // Most clusters have no route for IPv6.
    if addresses.iter().any(SocketAddr::is_ipv4) {
        addresses.retain(SocketAddr::is_ipv4);
    }
    addresses.sort_unstable();
    addresses.dedup();
    let mut is_refused = false;
    if let Some(reviewer) = REVIEWER.get().filter(|_| backend.id.via != Via::Dns && !addresses.is_empty()) {
        let (permitted, verdict) = oneshot::channel();
        let resolution = Resolution { backend: backend.id.clone(), host: host.clone(), addresses };
        let review = async {
            reviewer.send((resolution, permitted)).await.ok()?;
            verdict.await.ok()
        };
        // No verdict counts as a failed look-up.
        let verdict = timeout(TIMEOUT, review).await.ok().flatten();
        is_refused = verdict.as_ref().is_some_and(Vec::is_empty);
        addresses = verdict.unwrap_or_default();
    }
    if let Some(lookups) = &members.lookups {
        lookups.is_refused.store(is_refused, Relaxed);
        lookups.has_run.store(true, Relaxed);
    }

    schedule.failures = if addresses.is_empty() { schedule.failures.saturating_add(1) } else { 0 };
    let wait = match schedule.failures {
        0 => LIFETIME,
        failures => FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(failures - 1)).min(LIFETIME),
    };
    schedule.due = Some(Instant::now() + wait);
    if is_refused || !(1..=FAILURES_TO_FORGET).contains(&schedule.failures) {
        // If the destination changed meanwhile, this answer is for the old one.
        backend.members.compare_and_swap(&members, Arc::new(members.resolved_to(&addresses)));
    }
}
