//! The objects of one kind that the table refers to. Only these are ever fetched or held; the kind's metadata
//! watch says when to fetch one again.

use std::sync::Arc;

use compiler::objects::{Kind, Object, Secret};
use compiler::{Lookups, NamespacedName, Store};
use foldhash::{HashMap, HashSet};
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};

use super::fetch::{Fetched, Fetcher};
use super::item::{Content, Item};
use crate::ClusterSource;

pub(super) struct Referenced {
    kind: Kind,
    fetcher: Arc<Fetcher>,
    source: ClusterSource,
    entries: HashMap<NamespacedName, Entry>,
    /// Those that a new table should wait for.
    awaited: HashSet<NamespacedName>,
}

struct Entry {
    task: AbortHandle,
    stale: Arc<Notify>,
    /// Of the copy in the store.
    version: Option<Box<str>>,
}

impl Referenced {
    pub fn new(kind: Kind, fetcher: Arc<Fetcher>, source: ClusterSource) -> Self {
        Self { kind, fetcher, source, entries: HashMap::default(), awaited: HashSet::default() }
    }

    pub fn is_waiting(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn stop_waiting(&mut self) {
        self.awaited.clear();
    }

    /// Starts fetching what a compile looked up, and forgets what it did not.
    pub fn want(&mut self, lookups: &Lookups, store: &mut Store, tasks: &mut JoinSet<()>) {
        for (key, entry) in self.entries.extract_if(|key, _| !lookups.contains(self.kind, key)) {
            entry.task.abort();
            self.awaited.remove(&key);
            store.remove(self.kind, &key);
        }
        for key in lookups.of_kind(self.kind) {
            // Names go into URLs, and the API server still admits references to invalid ones.
            if self.entries.contains_key(key) || !key.is_valid() {
                continue;
            }
            let is_watched =
                self.source.watch_namespace.as_deref().is_none_or(|watched| *watched == *key.namespace);
            let (stale, poll) = (Arc::new(Notify::new()), (!is_watched).then_some(self.source.watch_timeout));
            let task = tasks.spawn(self.fetcher.clone().keep(self.kind, key.clone(), stale.clone(), poll));
            self.entries.insert(key.clone(), Entry { task, stale, version: None });
            self.awaited.insert(key.clone());
        }
    }

    pub fn listed(&self, items: &[Item]) {
        let versions: HashMap<_, _> = items.iter().map(|item| (&item.key, version(item))).collect();
        for (key, entry) in &self.entries {
            // Until the first fetch is in, we cannot tell which of it and the list is the newer.
            if versions.get(key).copied().flatten() != entry.version.as_deref() || self.awaited.contains(key)
            {
                entry.stale.notify_one();
            }
        }
    }

    pub fn changed(&self, key: &NamespacedName) {
        if let Some(entry) = self.entries.get(key) {
            entry.stale.notify_one();
        }
    }

    /// Without a watch, asking again is the only way to see a change.
    pub fn refresh_all(&self) {
        self.entries.values().for_each(|entry| entry.stale.notify_one());
    }

    pub fn fetched(&mut self, key: &NamespacedName, fetched: Fetched, store: &mut Store) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        match fetched {
            Fetched::Found(object, version) => {
                entry.version = version;
                store.insert(object);
            }
            Fetched::Missing => {
                entry.version = None;
                store.remove(self.kind, key);
            }
            Fetched::Refused(why) if entry.version.is_none() && self.kind == Kind::Secret => {
                store.insert(Object::Secret(Arc::new(Secret::unreadable(key.clone(), why))));
            }
            // The copy that we hold stays in use.
            Fetched::Refused(_) => {}
            Fetched::Failed(_) => return,
        }
        self.awaited.remove(key);
    }
}

fn version(item: &Item) -> Option<&str> {
    if let Content::Version(version) = &item.content { version.as_deref() } else { None }
}
