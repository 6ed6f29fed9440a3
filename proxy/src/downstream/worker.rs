//! A worker: one thread, one runtime and one pool. A connection stays on its worker for life.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::HeaderMap;
use tokio::runtime::{Builder, LocalOptions, RuntimeMetrics};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::accept::{Handover, Listener};
use super::{Shared, ports, tls};
use crate::telemetry::{AccessLog, Clock};
use crate::upstream::{DestinationCheck, Pool};

const MAX_SPARE_MAPS: usize = 256;
const MAX_SPARE_MAP_ENTRIES: usize = 96;

pub struct Worker {
    pub index: usize,
    pub shared: Arc<Shared>,
    pub pool: Pool,
    pub clock: Clock,
    pub access_log: Option<AccessLog>,
    pub(super) tls_configs: tls::Configs,
    spare_maps: RefCell<Vec<HeaderMap>>,
}

/// The part of a worker that other threads see.
pub struct WorkerHandle {
    pub connections: AtomicUsize,
    pub runtime: OnceLock<RuntimeMetrics>,
    pub(super) inbox: mpsc::UnboundedSender<Handover>,
    draining: watch::Sender<bool>,
}

impl WorkerHandle {
    pub(super) fn new() -> (Self, mpsc::UnboundedReceiver<Handover>) {
        let (inbox, receiver) = mpsc::unbounded_channel();
        let draining = watch::Sender::new(false);
        (Self { connections: AtomicUsize::new(0), runtime: OnceLock::new(), inbox, draining }, receiver)
    }

    pub(super) fn drain(&self) {
        self.draining.send_replace(true);
    }
}

impl Worker {
    /// An empty map that has already grown.
    pub fn spare_headers(&self) -> HeaderMap {
        self.spare_maps.borrow_mut().pop().unwrap_or_default()
    }

    pub fn recycle(&self, mut headers: HeaderMap) {
        let mut spare = self.spare_maps.borrow_mut();
        if spare.len() < MAX_SPARE_MAPS && headers.capacity() <= MAX_SPARE_MAP_ENTRIES {
            headers.clear();
            spare.push(headers);
        }
    }

    /// How long a client's connection may wait for its next request.
    pub(super) fn idle_timeout(&self) -> Duration {
        self.shared.table.load().settings.idle_timeout.unwrap_or(self.shared.config.timeouts.idle)
    }

    pub(super) fn handle(&self) -> &WorkerHandle {
        &self.shared.workers[self.index]
    }

    pub(super) fn is_draining(&self) -> bool {
        *self.handle().draining.borrow()
    }

    pub(super) async fn draining(&self) {
        let _ = self.handle().draining.subscribe().wait_for(|draining| *draining).await;
    }

    fn new(index: usize, shared: Arc<Shared>) -> Self {
        let config = &shared.config;
        let check = DestinationCheck {
            allow_loopback: config.allow_loopback,
            own_sockets: shared.own_sockets.clone(),
        };
        let log = config.access_log.clone().zip(shared.log_sink.clone());
        Self {
            index,
            pool: Pool::new(shared.budget, check, shared.provider.clone(), config.timeouts.pool_idle),
            tls_configs: tls::Configs::default(),
            clock: Clock::default(),
            access_log: log.map(|(config, sink)| AccessLog { config, sink }),
            spare_maps: RefCell::default(),
            shared,
        }
    }
}

pub(super) fn spawn(
    index: usize,
    shared: Arc<Shared>,
    inbox: mpsc::UnboundedReceiver<Handover>,
    listeners: Vec<Listener>,
) -> io::Result<()> {
    let stop = shared.stop_accepting.subscribe();
    let body = move || {
        let _alarm = Alarm(shared.clone());
        let mut builder = Builder::new_current_thread();
        let outcome =
            builder.enable_all().max_blocking_threads(16).build_local(LocalOptions::default()).and_then(
                |runtime| {
                    let _ = shared.workers[index].runtime.set(runtime.metrics());
                    runtime.block_on(run(Rc::new(Worker::new(index, shared)), inbox, listeners, stop))
                },
            );
        if let Err(error) = outcome {
            tracing::error!(%error, "worker {index} stopped");
        }
    };
    std::thread::Builder::new().name(format!("worker-{index}")).spawn(body).map(drop)
}

async fn run(
    worker: Rc<Worker>,
    mut inbox: mpsc::UnboundedReceiver<Handover>,
    listeners: Vec<Listener>,
    stop: watch::Receiver<bool>,
) -> io::Result<()> {
    let mut sockets = JoinSet::new();
    for listener in listeners {
        sockets.spawn_local(listener.serve(worker.clone(), stop.clone()));
    }
    if worker.index == 0 {
        sockets.spawn_local(ports::follow(worker.clone(), stop.clone()));
    }
    drop(stop);
    let mut sweep = tokio::time::interval(Duration::from_millis(500));
    sweep.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(handover) = inbox.recv() => handover.take(&worker),
            Some(ended) = sockets.join_next() => ended??,
            is_urgent = worker.shared.budget.shortage(worker.index) => worker.pool.make_room(is_urgent),
            _ = sweep.tick() => {
                worker.pool.sweep();
                (worker.shared.config.give_back_memory)();
            }
        }
    }
}

/// Reports a worker's end, even by a panic. Workers are meant to outlive everything else.
struct Alarm(Arc<Shared>);

impl Drop for Alarm {
    fn drop(&mut self) {
        self.0.failed.send_replace(true);
    }
}
