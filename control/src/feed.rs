//! A source at work: it fills a store and keeps it current.

use std::sync::Arc;

use compiler::manifests::{self, Manifest};
use compiler::{Code, Lookups, Options, Provenance, Store};
use tokio::sync::mpsc;

use crate::cluster::Cluster;
use crate::files::{Follower, Snapshot};
use crate::{Error, Metrics, Source};

pub(crate) enum Feed {
    /// Text in memory, which never changes.
    Fixed,
    Files(mpsc::Receiver<Snapshot>),
    Cluster(Box<Cluster>),
}

impl Feed {
    pub async fn start(source: Source, options: &Options, metrics: &Metrics) -> Result<(Self, Store), Error> {
        let (feed, snapshot) = match source {
            Source::Cluster(source) => {
                let cluster = Cluster::start(&source, options, metrics).await?;
                let mut store = Store::new(Provenance::Cluster).with_options(options);
                store.addresses_mut().sees_one_namespace = source.watch_namespace.is_some();
                return Ok((Self::Cluster(Box::new(cluster)), store));
            }
            Source::Text { name, text } => {
                (Self::Fixed, Manifest::parse(&name, text.into()).map(|found| vec![Arc::new(found)]))
            }
            Source::Files(paths) => {
                let (sender, mut snapshots) = mpsc::channel(1);
                // Not one of the runtime's threads: it would wait at exit for a read of standard input.
                let reader = std::thread::Builder::new().name("manifests".to_owned()).spawn(move || {
                    let (follower, first) = Follower::start(paths);
                    if sender.blocking_send(first).is_ok() {
                        follower.follow(&sender);
                    }
                });
                reader.map_err(Error::Thread)?;
                let first = next(&mut snapshots).await;
                (Self::Files(snapshots), first)
            }
        };
        let mut store = Store::new(Provenance::Files).with_options(options);
        manifests::fill(&mut store, &snapshot.map_err(Error::Manifests)?);
        Ok((feed, store))
    }

    /// Waits until something may have changed, and puts it in the store.
    pub async fn update(&mut self, store: &mut Store) {
        match self {
            Self::Fixed => std::future::pending().await,
            Self::Cluster(cluster) => cluster.update(store).await,
            Self::Files(snapshots) => match next(snapshots).await {
                Ok(manifests) => manifests::fill(store, &manifests),
                // No file's change is taken: an object may be on its way from a good file to the broken one.
                Err(broken) => {
                    let others =
                        store.source_diagnostics().iter().filter(|known| known.code != Code::BrokenFile);
                    store.set_source_diagnostics(others.cloned().chain([broken.into()]).collect());
                }
            },
        }
    }

    pub fn cluster(&self) -> Option<&Cluster> {
        if let Self::Cluster(cluster) = self { Some(cluster) } else { None }
    }

    /// Whether a table compiled now would be whole.
    pub fn is_complete(&self) -> bool {
        if let Self::Cluster(cluster) = self { cluster.is_complete() } else { true }
    }

    /// The latest failure that keeps it from being complete.
    pub fn take_obstacle(&mut self) -> Option<String> {
        if let Self::Cluster(cluster) = self { cluster.take_obstacle() } else { None }
    }

    /// Asks for what a compile looked up. The feed is incomplete until that has come.
    pub fn want(&mut self, lookups: &Lookups, store: &mut Store) {
        if let Self::Cluster(cluster) = self {
            cluster.want(lookups, store);
        }
    }
}

async fn next(snapshots: &mut mpsc::Receiver<Snapshot>) -> Snapshot {
    snapshots.recv().await.expect("the thread that reads manifests runs for as long as its receiver lives")
}
