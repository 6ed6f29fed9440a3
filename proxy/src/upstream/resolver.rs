//! Threads for the system's resolver, which blocks and cannot be interrupted.
//!
//! They do nothing else, and each namespace has one that no other can take. So hung names delay only their own.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use postern_core::spec::Name;

const MAX_THREADS: usize = 512;
/// For all queues together, beyond the first of each. Every look-up also has a socket.
const SPARE_THREADS: usize = 32;
const SPARE_THREADS_PER_QUEUE: usize = 7;

/// Only its pool of blocking threads is used.
static THREADS: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_current_thread().thread_name("resolver").max_blocking_threads(MAX_THREADS).build()
});
static SPARE: Semaphore = Semaphore::const_new(SPARE_THREADS);
static QUEUES: LazyLock<Mutex<HashMap<QueueKey, Weak<Queue>>>> = LazyLock::new(Mutex::default);

pub type Lookup = JoinHandle<Vec<SocketAddr>>;

#[derive(PartialEq, Eq, Hash)]
pub struct QueueKey {
    pub namespace: Name,
    /// Names that work do not wait behind those of their namespace that never have.
    pub has_addresses: bool,
}

struct Queue {
    own: Arc<Semaphore>,
    spare: Arc<Semaphore>,
}

/// Waits for a thread, and starts the look-up on it. A failed look-up gives no address.
pub async fn start(key: QueueKey, host: Name, port: u16) -> Option<Lookup> {
    let queue = queue(key);
    let spare = async { (queue.spare.clone().acquire_owned().await, SPARE.acquire().await.ok()) };
    let permits = tokio::select! {
        biased;
        own = queue.own.clone().acquire_owned() => (own, None),
        spare = spare => spare,
    };
    Some(THREADS.as_ref().ok()?.spawn_blocking(move || {
        // Until the resolver returns, which may be long after anyone waits for it.
        let _held = (queue, permits);
        (&*host, port).to_socket_addrs().into_iter().flatten().collect()
    }))
}

fn queue(key: QueueKey) -> Arc<Queue> {
    let mut queues = QUEUES.lock();
    if let Some(queue) = queues.get(&key).and_then(Weak::upgrade) {
        return queue;
    }
    queues.retain(|_, queue| queue.strong_count() > 0);
    let [own, spare] = [1, SPARE_THREADS_PER_QUEUE].map(|threads| Arc::new(Semaphore::new(threads)));
    let queue = Arc::new(Queue { own, spare });
    queues.insert(key, Arc::downgrade(&queue));
    queue
}
