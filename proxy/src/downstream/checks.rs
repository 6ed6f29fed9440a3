//! Runs connection checks on the first worker, which has the resolver and the rules for what may be dialled.

use std::rc::Rc;
use std::sync::{Arc, mpsc::SyncSender};

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::service::Worker;
use crate::upstream::{Backend, checks};

/// For one look at the page.
const MAX_BACKENDS: usize = 200;
const MAX_ENDPOINTS_EACH: usize = 100;
const MAX_AT_ONCE: usize = 256;

/// The sender is dropped once all are done.
pub(super) type Order = (Vec<Arc<Backend>>, SyncSender<()>);

/// Never returns.
pub(super) async fn serve(worker: Rc<Worker>, mut orders: mpsc::Receiver<Order>) {
    let places = Rc::new(tokio::sync::Semaphore::new(MAX_AT_ONCE));
    while let Some((backends, _done)) = orders.recv().await {
        let mut running = JoinSet::new();
        for backend in backends.into_iter().take(MAX_BACKENDS) {
            let (worker, places) = (worker.clone(), places.clone());
            running.spawn_local(async move {
                let mut own = JoinSet::new();
                for endpoint in checks::due(&backend).await.into_iter().take(MAX_ENDPOINTS_EACH) {
                    let (worker, backend, places) = (worker.clone(), backend.clone(), places.clone());
                    own.spawn_local(async move {
                        let _place = places.acquire().await;
                        checks::check(&worker.pool, &backend, &endpoint).await;
                    });
                }
                own.join_all().await;
            });
        }
        running.join_all().await;
    }
}
