//! Runs work only while this replica holds the Lease.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::lease::Lease;
use super::writer::Writer;
use crate::cluster::api::Api;

/// How long an exit waits for the Lease to be released. Otherwise it expires.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// How the replicas agree on who writes.
#[derive(Clone, Debug)]
pub struct Election {
    pub lease_name: String,
    /// Of the Lease and of our Pods. Without it: the pod's own, or that of the kubeconfig's context.
    pub namespace: Option<String>,
    pub lease_duration: Duration,
    pub pod_name: String,
}

/// Lets a process that is leaving hand the Lease on at once.
pub struct StepDownSender(watch::Sender<bool>);

/// The other end of a [`StepDownSender`].
pub(crate) struct StepDownReceiver(watch::Receiver<bool>);

impl Election {
    pub(super) fn namespace<'a>(&'a self, writer: &'a Writer) -> &'a str {
        self.namespace.as_deref().unwrap_or(writer.api.default_namespace())
    }

    /// The Lease as `NAMESPACE/NAME`. The replicas of one installation share it, and no other installation does.
    pub(crate) fn installation(&self, api: &Api) -> String {
        format!("{}/{}", self.namespace.as_deref().unwrap_or(api.default_namespace()), self.lease_name)
    }
}

impl StepDownSender {
    /// Stops writing for good, and releases the Lease if we hold it.
    pub async fn submit(&self) {
        self.0.send_replace(true);
        timeout(RELEASE_TIMEOUT, self.0.closed()).await.ok();
    }
}

impl StepDownReceiver {
    pub fn new() -> (Self, StepDownSender) {
        let (sender, resigned) = watch::channel(false);
        (Self(resigned), StepDownSender(sender))
    }

    /// Starts `work` afresh for each term, until the resignation. A replica that is not `ready` has nothing to
    /// write, and must not keep the Lease from one that has.
    pub async fn serve<W: Future>(
        mut self,
        election: &Election,
        writer: &Writer,
        ready: impl Future,
        work: impl Fn() -> W,
    ) {
        writer.metrics.set_leader(false);
        let mut lease = Lease::new(writer.clone(), election);
        let campaign = async {
            ready.await;
            loop {
                lease.acquire().await;
                writer.metrics.set_leader(true);
                tokio::select! {
                    biased;
                    () = lease.hold() => {}
                    _ = work() => {}
                }
                writer.metrics.set_leader(false);
            }
        };
        tokio::select! {
            biased;
            _ = self.0.wait_for(|resigned| *resigned) => {}
            () = campaign => {}
        }
        writer.metrics.set_leader(false);
        lease.release().await;
    }
}
