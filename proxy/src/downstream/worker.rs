//! A worker's thread and runtime. A connection stays on its worker for life.

use std::io;
use std::net::UdpSocket;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::accept::{Handover, Listener};
use super::{Server, checks, http3, ports, tls};
use crate::service::Worker;
use crate::upstream::{DestinationCheck, Pool};

/// A worker, with what it needs to take a connection from accept to its first request.
pub struct WorkerContext {
    pub worker: Rc<Worker>,
    pub(super) server: Arc<Server>,
    pub tls_configs: tls::Configs,
}

/// Those that are open from the start. The first worker has them all.
#[derive(Default)]
pub(super) struct Sockets {
    pub listeners: Vec<Listener>,
    pub quic: Option<UdpSocket>,
    pub checks: Option<mpsc::Receiver<checks::Order>>,
}

impl WorkerContext {
    fn new(index: usize, server: Arc<Server>) -> Self {
        let Server { shared, provider, own_sockets, .. } = &*server;
        let config = &shared.config;
        let check =
            DestinationCheck { allow_loopback: config.allow_loopback, own_sockets: own_sockets.clone() };
        let pool = Pool::new(shared.budget, check, provider.clone(), config.timeouts.pool_idle);
        let worker = Rc::new(Worker::new(index, shared.clone(), pool));
        Self { worker, server, tls_configs: tls::Configs::default() }
    }
}

pub(super) fn spawn(
    index: usize,
    server: Arc<Server>,
    inbox: mpsc::UnboundedReceiver<Handover>,
    sockets: Sockets,
) -> io::Result<()> {
    let stop = server.stop_accepting.subscribe();
    let body = move || {
        let _alarm = Alarm(server.clone());
        let mut builder = Builder::new_current_thread();
        let outcome =
            builder.enable_all().max_blocking_threads(16).build_local(LocalOptions::default()).and_then(
                |runtime| {
                    let _ = server.shared.workers[index].runtime.set(runtime.metrics());
                    runtime.block_on(async {
                        run(Rc::new(WorkerContext::new(index, server)), inbox, sockets, stop).await
                    })
                },
            );
        if let Err(error) = outcome {
            tracing::error!(%error, "worker {index} stopped");
        }
    };
    std::thread::Builder::new().name(format!("worker-{index}")).spawn(body).map(drop)
}

async fn run(
    context: Rc<WorkerContext>,
    mut inbox: mpsc::UnboundedReceiver<Handover>,
    Sockets { listeners, quic, checks }: Sockets,
    stop: watch::Receiver<bool>,
) -> io::Result<()> {
    let worker = &context.worker;
    let mut sockets = JoinSet::new();
    for listener in listeners {
        sockets.spawn_local(listener.serve(context.clone(), stop.clone()));
    }
    if let Some(socket) = quic {
        sockets.spawn_local(http3::listen(context.clone(), socket, stop.clone()));
    }
    if worker.index == 0 {
        sockets.spawn_local(ports::follow(context.clone(), stop.clone()));
    }
    if let Some(orders) = checks {
        tokio::task::spawn_local(checks::serve(worker.clone(), orders));
    }
    drop(stop);
    let mut sweep = tokio::time::interval(Duration::from_millis(500));
    sweep.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(handover) = inbox.recv() => handover.take(&context),
            Some(ended) = sockets.join_next() => ended??,
            is_urgent = worker.shared.budget.shortage(worker.index) => worker.pool.make_room(is_urgent),
            _ = sweep.tick() => {
                worker.pool.sweep(worker.shared.process_settings().pool_idle_timeout.unwrap_or(worker.shared.config.timeouts.pool_idle));
                (worker.shared.config.give_back_memory)();
            }
        }
    }
}

/// Reports a worker's end, even by a panic. Workers are meant to outlive everything else.
struct Alarm(Arc<Server>);

impl Drop for Alarm {
    fn drop(&mut self) {
        self.0.failed.send_replace(true);
    }
}
