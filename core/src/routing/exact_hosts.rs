//! The virtual hosts with exact names, in shards, so that the next table copies only the shards that change.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::VirtualHost;

const SHARDS: usize = 64;

type Shard<S> = HashTable<Arc<VirtualHost<S>>>;

pub(super) struct ExactHosts<S> {
    hasher: RandomState,
    shards: [Option<Arc<Shard<S>>>; SHARDS],
}

impl<S> ExactHosts<S> {
    pub fn get(&self, name: &str) -> Option<&Arc<VirtualHost<S>>> {
        let hash = self.hasher.hash_one(name);
        self.shards[shard(hash)].as_ref()?.find(hash, |host| name_of(host) == name)
    }

    pub fn set(&mut self, name: &str, host: Option<Arc<VirtualHost<S>>>) {
        let hash = self.hasher.hash_one(name);
        let table = Arc::make_mut(self.shards[shard(hash)].get_or_insert_default());
        if let Ok(old) = table.find_entry(hash, |host| name_of(host) == name) {
            old.remove();
        }
        if let Some(host) = host {
            table.insert_unique(hash, host, |host| self.hasher.hash_one(name_of(host)));
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &Arc<VirtualHost<S>>> {
        self.shards.iter().flatten().flat_map(|shard| shard.iter())
    }
}

/// The table itself uses the lowest and the highest bits.
fn shard(hash: u64) -> usize {
    (hash >> 32) as usize % SHARDS
}

fn name_of<S>(host: &VirtualHost<S>) -> &str {
    host.host.pattern.exact_name().map_or("", |name| name)
}

impl<S> Default for ExactHosts<S> {
    fn default() -> Self {
        Self { hasher: RandomState::default(), shards: [const { None }; SHARDS] }
    }
}

impl<S> Clone for ExactHosts<S> {
    fn clone(&self) -> Self {
        Self { hasher: self.hasher.clone(), shards: self.shards.clone() }
    }
}
