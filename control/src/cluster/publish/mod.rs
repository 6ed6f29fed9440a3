//! Writes back to the cluster: each object's status, each Gateway's Service, and an Event for each diagnostic.
//!
//! Only the holder of a Lease writes, but for a failed bind. It works in a task of its own from a [`View`] of the
//! live table, so a slow or denied write holds up no table and no request.

mod addresses;
mod crd_versions;
mod election;
pub(crate) mod events;
mod gateway_services;
mod gateway_status;
mod lease;
pub(crate) mod reconciler;
mod status;
mod view;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use compiler::Code;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

pub use self::addresses::{Address, AddressSource};
pub(crate) use self::addresses::{Addresses, in_status};
pub(crate) use self::election::StepDownReceiver;
pub use self::election::{Election, StepDownSender};
pub(crate) use self::status::Statuses;
pub(crate) use self::view::{Seen, View};
pub(crate) use self::writer::{Trouble, Writer};
use super::Cluster;
use crate::Metrics;

/// A view costs a pass over every Ingress, so a storm of changes gets no more than one in this time.
const VIEW_INTERVAL: Duration = Duration::from_millis(250);

/// What to write, and how the replicas agree on who writes it.
#[derive(Clone, Debug)]
pub struct Publishing {
    /// Without it, no status is written.
    pub addresses: Option<AddressSource>,
    /// Without it, only Gateway API's status is.
    pub ingress_status: bool,
    /// Of a node, publish the internal addresses even if it has external ones.
    pub prefers_internal_addresses: bool,
    pub events: bool,
    pub election: Election,
}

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
    step_down_receiver: StepDownReceiver,
}

impl Candidacy {
    pub fn new(options: Publishing) -> (Option<Self>, StepDownSender) {
        let (step_down_receiver, step_down_sender) = StepDownReceiver::new();
        let has_work = options.addresses.is_some() || options.events;
        (has_work.then_some(Self { options, step_down_receiver }), step_down_sender)
    }

    async fn run(self, writer: Writer, scope: Option<String>, views: watch::Receiver<Arc<View>>) {
        let (options, mut first) = (&self.options, views.clone());
        let record = async |is_wanted: fn(Code) -> bool| {
            if options.events {
                let of_view = |view: &View| events::of_diagnostics(view, scope.as_deref(), is_wanted);
                events::keep(writer.clone(), &options.election, views.clone(), of_view).await;
            }
        };
        let work = || async {
            tokio::join!(
                status::keep(writer.clone(), options, views.clone()),
                record(|code| code != Code::BindFailed)
            )
        };
        // A port may be taken on one node alone, so each replica speaks for itself.
        let own = async {
            record(|code| code == Code::BindFailed).await;
            std::future::pending().await
        };
        let is_ready = async move { first.changed().await };
        tokio::select! {
            () = self.step_down_receiver.serve(&options.election, &writer, is_ready, work) => {}
            () = own => {}
        }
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
pub(crate) async fn next_view<V>(views: &mut watch::Receiver<V>, due: Option<Instant>) {
    tokio::select! {
        Ok(()) = views.changed() => {}
        () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        else => std::future::pending().await,
    }
}
