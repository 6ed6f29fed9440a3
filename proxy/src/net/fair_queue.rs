//! Runs slow work beside the workers, in a fair queue: among namespaces, then a namespace's hosts, then a host's
//! clients, then a client's users.
//!
//! A job cannot be interrupted. So a host with none running gets a spare thread, and does not wait for another's.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

const SPARE_THREADS: usize = 7;
const SPARE_THREADS_PER_NAMESPACE: usize = 3;

/// Only its pool of blocking threads is used. Their priority cannot be raised again, so they do nothing else.
static THREADS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_current_thread().thread_name("slow-work").on_thread_start(lower_priority).build()
});

pub struct FairQueue(Arc<Mutex<State>>);

/// Who the work is for, from the widest group to the narrowest.
#[derive(Clone, Copy)]
pub struct Party([u64; 4]);

/// The right to run one job.
pub struct Permit {
    state: Arc<Mutex<State>>,
    party: Party,
    /// `None` once it has been granted.
    grant: Option<oneshot::Receiver<()>>,
}

impl FairQueue {
    pub fn new(workers: usize, max_waiting: usize) -> Self {
        let state = State { all: Group::default(), threads: workers.div_ceil(2), max_waiting };
        Self(Arc::new(Mutex::new(state)))
    }

    /// `None` when the queue is full, and `party` holds the largest share of it.
    pub async fn acquire(&self, party: Party) -> Option<Permit> {
        let (sender, grant) = oneshot::channel();
        let mut permit = Permit { state: self.0.clone(), party, grant: Some(grant) };
        self.0.lock().join(party, sender);
        permit.grant.as_mut()?.await.ok()?;
        permit.grant = None;
        Some(permit)
    }
}

impl Party {
    pub fn new(namespace: &str, host: &str, client: IpAddr) -> Self {
        let client = match client.to_canonical() {
            // One subscriber has a whole /64.
            IpAddr::V6(address) => key(address.to_bits() >> 64),
            address => key(address),
        };
        Self([key(namespace), key(host), client, 0])
    }

    /// Tells apart those who share a load balancer's address.
    pub fn with_user(mut self, user: &[u8]) -> Self {
        self.0[3] = key(user);
        self
    }
}

impl Permit {
    /// The permit travels with the job, which goes on even if the client leaves. `None` if the job panics.
    pub async fn run<T: Send + 'static>(self, job: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let running = THREADS.as_ref().ok()?.spawn_blocking(move || {
            let _permit = self;
            job()
        });
        running.await.ok()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let was_granted = self.grant.take().is_none_or(|mut grant| {
            grant.close();
            grant.try_recv().is_ok()
        });
        if was_granted {
            let mut state = self.state.lock();
            state.all.finish(&self.party.0);
            state.grant();
        }
    }
}

struct State {
    all: Group,
    /// Without the spare ones.
    threads: usize,
    max_waiting: usize,
}

impl State {
    fn join(&mut self, party: Party, sender: oneshot::Sender<()>) {
        self.all.push(&party.0, Waiter { party, sender });
        self.grant();
        if self.all.waiting > self.max_waiting {
            self.all.shed();
        }
    }

    fn grant(&mut self) {
        loop {
            let limits: &[usize] = match self.all.running < self.threads {
                true => &[],
                false => &[self.threads + SPARE_THREADS, self.threads + SPARE_THREADS_PER_NAMESPACE, 1],
            };
            let Some(Waiter { party, sender }) = self.all.start(limits) else { return };
            if sender.send(()).is_err() {
                self.all.finish(&party.0);
            }
        }
    }
}

struct Waiter {
    party: Party,
    sender: oneshot::Sender<()>,
}

/// It exists only while it has a job. The counts include those of its members.
#[derive(Default)]
struct Group {
    key: u64,
    running: usize,
    waiting: usize,
    /// The one that started a job last is at the back.
    members: VecDeque<Group>,
    /// Only the narrowest groups have any.
    queue: VecDeque<Waiter>,
}

impl Group {
    fn push(&mut self, keys: &[u64], waiter: Waiter) {
        self.waiting += 1;
        let Some((&key, rest)) = keys.split_first() else { return self.queue.push_back(waiter) };
        let position = self.position(key).unwrap_or_else(|| {
            self.members.push_back(Self { key, ..Self::default() });
            self.members.len() - 1
        });
        self.members[position].push(rest, waiter);
    }

    /// `limits` has the most jobs that this group may run, then the most for each member, and so on.
    fn can_start(&self, limits: &[usize]) -> bool {
        self.waiting > 0
            && limits.split_first().is_none_or(|(limit, inner)| {
                self.running < *limit && self.members.iter().any(|member| member.can_start(inner))
            })
    }

    fn start(&mut self, limits: &[usize]) -> Option<Waiter> {
        self.can_start(limits).then_some(())?;
        (self.waiting, self.running) = (self.waiting - 1, self.running + 1);
        let inner = limits.get(1..).unwrap_or_default();
        let ready = self.members.iter().enumerate().filter(|(_, member)| member.can_start(inner));
        let Some((position, _)) = ready.min_by_key(|(_, member)| member.running) else {
            return self.queue.pop_front();
        };
        let mut member = self.members.remove(position)?;
        let waiter = member.start(inner);
        self.members.push_back(member);
        waiter
    }

    fn finish(&mut self, keys: &[u64]) {
        self.running -= 1;
        if let Some((&key, rest)) = keys.split_first()
            && let Some(mut member) = self.position(key).and_then(|position| self.members.remove(position))
        {
            member.finish(rest);
            // Behind those who came while it ran.
            self.members.extend(member.has_jobs().then_some(member));
        }
    }

    /// Refuses the newest job of whoever has the most waiting.
    fn shed(&mut self) {
        self.waiting -= 1;
        match self.members.iter_mut().max_by_key(|member| member.waiting) {
            Some(largest) => largest.shed(),
            None => drop(self.queue.pop_back()),
        }
        self.members.retain(Self::has_jobs);
    }

    fn position(&self, key: u64) -> Option<usize> {
        self.members.iter().position(|member| member.key == key)
    }

    fn has_jobs(&self) -> bool {
        self.running + self.waiting > 0
    }
}

/// Seeded, so that nobody can choose a name that shares another's place in the queue.
fn key(name: impl Hash) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(name)
}

/// So that the workers go first when cores are short. Only Linux has a priority for each thread.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(5);
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    type Job<'a> = Pin<Box<dyn Future<Output = Option<Permit>> + 'a>>;

    fn ask<'a>(queue: &'a FairQueue, namespace: &str, host: &str, client: u8) -> Job<'a> {
        Box::pin(queue.acquire(Party::new(namespace, host, [192, 0, 2, client].into())))
    }

    fn poll(job: &mut Job<'_>) -> Poll<Option<Permit>> {
        job.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }

    fn granted(job: &mut Job<'_>) -> Permit {
        let Poll::Ready(Some(permit)) = poll(job) else { panic!("not granted") };
        permit
    }

    fn waiting(mut job: Job<'_>) -> Job<'_> {
        assert!(poll(&mut job).is_pending());
        job
    }

    #[test]
    fn a_client_waits_for_one_job_of_a_flood_and_the_flood_is_shed_for_it() {
        let queue = FairQueue::new(1, 3);
        let running = granted(&mut ask(&queue, "shop", "a", 1));
        let mut flood = [(); 3].map(|()| waiting(ask(&queue, "shop", "a", 1)));
        assert!(matches!(poll(&mut ask(&queue, "shop", "a", 1)), Poll::Ready(None)));

        let mut other = waiting(ask(&queue, "shop", "a", 2));
        assert!(matches!(poll(&mut flood[2]), Poll::Ready(None)));
        drop(running);
        assert!(poll(&mut flood[0]).is_pending());
        drop(granted(&mut other));
        granted(&mut flood[0]);
    }

    #[test]
    fn other_hosts_start_at_once_and_one_namespace_cannot_take_every_spare_thread() {
        let queue = FairQueue::new(1, 100);
        let _running = ["a", "b", "c", "d"].map(|host| granted(&mut ask(&queue, "shop", host, 1)));
        let _fifth = waiting(ask(&queue, "shop", "e", 1));
        granted(&mut ask(&queue, "blog", "f", 1));
    }

    #[test]
    fn clients_that_leave_before_or_after_their_turn_comes_hold_nothing() {
        let queue = FairQueue::new(1, 100);
        let running = granted(&mut ask(&queue, "shop", "a", 1));
        let [early, late] = [2, 3].map(|client| waiting(ask(&queue, "shop", "a", client)));
        drop((early, running, late));
        let state = queue.0.lock();
        assert!(!state.all.has_jobs() && state.all.members.is_empty());
    }
}
