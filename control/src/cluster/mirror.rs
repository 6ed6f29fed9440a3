//! Every object of one kind, for a reader that needs more of each than the store keeps.

use std::collections::BTreeMap;

use compiler::NamespacedName;
use compiler::objects::Kind;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::item::{Content, Item};
use super::watch::Watch;
use super::{Cluster, Event, QUEUE};
use crate::ClusterSource;

pub(crate) struct Mirror<T> {
    /// `None` until the first list has come.
    pub objects: Option<BTreeMap<NamespacedName, T>>,
    is_absent: bool,
    is_denied: bool,
    trim: Box<dyn Fn(Value) -> T + Send>,
    events: mpsc::Receiver<Event>,
    _watch: JoinSet<()>,
}

impl<T> Mirror<T> {
    /// `trim` takes what is worth keeping of an object.
    pub fn start(
        cluster: &Cluster,
        kind: Kind,
        namespace: Option<String>,
        trim: impl Fn(Value) -> T + Send + 'static,
    ) -> Self {
        let source = ClusterSource { watch_namespace: namespace, ..cluster.source.clone() };
        let (sender, events) = mpsc::channel(QUEUE);
        let mut watch = Watch::new(cluster.api.clone(), kind, &source, sender, cluster.metrics.clone());
        watch.decoder = Item::whole;
        Self {
            objects: None,
            is_absent: false,
            is_denied: false,
            trim: Box::new(trim),
            events,
            _watch: JoinSet::from_iter([watch.run()]),
        }
    }

    /// Whether the cluster has the kind, and lets us read it. `None` until that is known.
    pub fn is_served(&self) -> Option<bool> {
        if self.is_absent || self.is_denied { Some(false) } else { self.objects.as_ref().map(|_| true) }
    }

    /// Waits for an event, and applies it with all that are queued behind it.
    pub async fn update(&mut self) {
        let mut events = Vec::new();
        let count = self.events.recv_many(&mut events, QUEUE).await;
        assert!(count > 0, "a watch runs for as long as its mirror lives");
        let entry = |Item { key, content }| {
            let Content::Whole(raw) = content else { return None };
            Some((key, (self.trim)(serde_json::from_str(raw.get()).unwrap_or_default())))
        };
        for event in events {
            match (event, &mut self.objects) {
                (Event::Listed(_, items), all) => {
                    (*all, self.is_denied) = (Some(items.into_iter().filter_map(entry).collect()), false);
                }
                (Event::Absence(_, status), _) => self.is_absent = status.is_some(),
                (Event::Failed { denied: true, .. }, None) => self.is_denied = true,
                (Event::Changed(_, item), Some(all)) => all.extend(entry(item)),
                (Event::Deleted(_, key), Some(all)) => drop(all.remove(&key)),
                _ => {}
            }
        }
    }
}
