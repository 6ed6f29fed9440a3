//! Writes back to the cluster: each object's status, each Gateway's Service, and an Event for each diagnostic.
//!
//! Only the holder of a Lease writes. It works in a task of its own from a [`View`] of the live table, so a slow
//! or denied write holds up no table and no request.

mod addresses;
mod events;
mod gateway_services;
mod gateway_status;
mod lease;
mod status;
mod view;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

pub use self::addresses::{Address, AddressSource};
use self::lease::Lease;
pub(crate) use self::view::View;
use self::writer::Writer;
use super::Cluster;
use crate::Metrics;

/// A view costs a pass over every Ingress, so a storm of changes gets no more than one in this time.
const VIEW_INTERVAL: Duration = Duration::from_millis(250);
/// How long an exit waits for the Lease to be released. Otherwise it expires.
const RELEASE_PATIENCE: Duration = Duration::from_secs(2);

/// What to write, and how the replicas agree on who writes it.
#[derive(Clone, Debug)]
pub struct Publishing {
    /// Without it, no status is written.
    pub addresses: Option<AddressSource>,
    pub events: bool,
    pub lease_name: String,
    /// Of the Lease and of our Pods. Without it: the pod's own, or that of the kubeconfig's context.
    pub namespace: Option<String>,
    pub lease_duration: Duration,
    pub pod_name: String,
}

/// Lets a process that is leaving hand the Lease on at once.
pub struct Resignation(watch::Sender<bool>);

/// The controller's end of the task that writes.
pub(crate) struct Publisher {
    views: watch::Sender<Arc<View>>,
    is_behind: bool,
    next_view_at: Instant,
    task: JoinSet<()>,
}

/// A publisher that has no cluster yet.
pub(crate) struct Candidacy {
    options: Publishing,
    resigned: watch::Receiver<bool>,
}

impl Resignation {
    /// Stops writing for good, and releases the Lease if we hold it.
    pub async fn submit(&self) {
        self.0.send_replace(true);
        timeout(RELEASE_PATIENCE, self.0.closed()).await.ok();
    }
}

impl Candidacy {
    pub fn new(options: Publishing) -> (Option<Self>, Resignation) {
        let (sender, resigned) = watch::channel(false);
        let has_work = options.addresses.is_some() || options.events;
        (has_work.then_some(Self { options, resigned }), Resignation(sender))
    }

    async fn run(mut self, writer: Writer, scope: Option<String>, mut views: watch::Receiver<Arc<View>>) {
        let options = &self.options;
        let namespace = options.namespace.as_deref().unwrap_or(writer.api.default_namespace());
        let mut lease = Lease::new(writer.clone(), namespace, options);
        let campaign = async {
            // A replica without a table has nothing to write, and must not keep the Lease from one that has.
            views.changed().await.ok();
            loop {
                lease.acquire().await;
                writer.metrics.set_leader(true);
                let status = status::keep(writer.clone(), options, namespace, views.clone());
                let events = events::keep(writer.clone(), options, scope.as_deref(), views.clone());
                tokio::select! {
                    biased;
                    () = lease.hold() => {}
                    _ = async { tokio::join!(status, events) } => {}
                }
                writer.metrics.set_leader(false);
            }
        };
        tokio::select! {
            biased;
            _ = self.resigned.wait_for(|resigned| *resigned) => {}
            () = campaign => {}
        }
        writer.metrics.set_leader(false);
        lease.release().await;
    }
}

impl Publisher {
    /// Without both a candidacy and a cluster, it never wants a view.
    pub fn start(candidacy: Option<Candidacy>, cluster: Option<&Cluster>, metrics: &Metrics) -> Self {
        let (views, receiver) = watch::channel(Arc::default());
        let mut task = JoinSet::new();
        if let Some((candidacy, cluster)) = candidacy.zip(cluster) {
            metrics.set_leader(false);
            let writer = Writer::new(cluster.api.clone(), metrics.clone());
            task.spawn(candidacy.run(writer, cluster.source.watch_namespace.clone(), receiver));
        }
        Self { views, is_behind: false, next_view_at: Instant::now(), task }
    }

    /// The last view no longer tells the truth.
    pub fn invalidate(&mut self) {
        self.is_behind = !self.views.is_closed();
    }

    /// Returns when it is time to [`show`](Self::show) it a view.
    pub async fn wants_view(&mut self) {
        if let Some(Err(error)) = self.task.try_join_next() {
            tracing::error!("status and Events are no longer written by this replica: {error}");
        }
        if self.is_behind { sleep_until(self.next_view_at).await } else { std::future::pending().await }
    }

    pub fn show(&mut self, view: View) {
        self.views.send_replace(Arc::new(view));
        (self.is_behind, self.next_view_at) = (false, Instant::now() + VIEW_INTERVAL);
    }
}

/// Waits for a new view, or until `due`.
async fn next_view(views: &mut watch::Receiver<Arc<View>>, due: Option<Instant>) {
    tokio::select! {
        Ok(()) = views.changed() => {}
        () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        else => std::future::pending().await,
    }
}
