//! Light, steady traffic in the background while a test changes something.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::{Request, until};

const CLIENTS: usize = 2;
const PAUSE: Duration = Duration::from_millis(10);

/// Stops when dropped.
pub struct Load {
    sent: Arc<AtomicUsize>,
    running: watch::Sender<bool>,
    clients: JoinSet<Vec<String>>,
}

impl Load {
    /// Repeats `request` on kept-alive connections. Each copy has its own number in `x-load-id`.
    pub fn start(request: Request) -> Self {
        let (sent, running) = (Arc::<AtomicUsize>::default(), watch::Sender::new(true));
        let clients =
            (0..CLIENTS).map(|_| repeat(request.clone(), sent.clone(), running.subscribe())).collect();
        Self { sent, running, clients }
    }

    /// Waits until `count` more requests have been sent.
    pub async fn run_for(&self, count: usize) {
        let goal = self.sent.load(Ordering::Relaxed) + count;
        until("the load to make progress", async || self.sent.load(Ordering::Relaxed) >= goal).await;
    }

    /// Sends a few more, stops, and describes each request that did not end in a 200.
    pub async fn failures(self) -> Vec<String> {
        self.run_for(10).await;
        self.running.send_replace(false);
        self.clients.join_all().await.concat()
    }
}

async fn repeat(request: Request, sent: Arc<AtomicUsize>, running: watch::Receiver<bool>) -> Vec<String> {
    let mut failures = Vec::new();
    let mut kept = None;
    while *running.borrow() {
        let id = sent.fetch_add(1, Ordering::Relaxed);
        let attempt = async {
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => request.connect().await?,
            };
            let response = connection.send(request.clone().header("x-load-id", id)).await?;
            anyhow::ensure!(response.status == 200, "{} {}", response.status, response.text());
            Ok(response.header("connection").is_none_or(|value| value != "close").then_some(connection))
        };
        match attempt.await {
            Ok(connection) => kept = connection,
            Err(error) => failures.push(format!("request {id}: {error:#}")),
        }
        tokio::time::sleep(PAUSE).await;
    }
    failures
}
