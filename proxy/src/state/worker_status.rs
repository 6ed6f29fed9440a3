//! The part of a worker that other threads see.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;

use tokio::runtime::RuntimeMetrics;
use tokio::sync::watch;

#[derive(Default)]
pub struct WorkerStatus {
    pub connections: AtomicUsize,
    pub runtime: OnceLock<RuntimeMetrics>,
    draining: watch::Sender<bool>,
}

impl WorkerStatus {
    pub fn drain(&self) {
        self.draining.send_replace(true);
    }

    pub fn is_draining(&self) -> bool {
        *self.draining.borrow()
    }

    pub async fn draining(&self) {
        let _ = self.draining.subscribe().wait_for(|draining| *draining).await;
    }
}
