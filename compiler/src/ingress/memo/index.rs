//! Finds the Ingresses that have something in common.

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};

use postern_core::spec::{HostPattern, Keyed, SortedMap};

use crate::annotations::Hosts;
use crate::ingress::aliases::twin_of;
use crate::ingress::translate::{Translated, host_pattern, rule_host};

/// Random, so that no tenant can choose keys that collide.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// It holds only hashes of the keys. A collision makes a batch larger than it need be, and no less right.
#[derive(Clone, Default)]
pub(super) struct Index(SortedMap<Entry>);

/// Ordered by its hash, and then by the address of its Ingress. One without an Ingress starts a search.
#[derive(Clone)]
struct Entry(u64, Option<Arc<Translated>>);

pub(super) fn hash(key: impl Hash) -> u64 {
    HASHER.hash_one(key)
}

impl Index {
    pub fn get(&self, hash: u64) -> impl Iterator<Item = &Arc<Translated>> {
        let entries = self.0.iter_from(&Entry(hash, None));
        entries.take_while(move |entry| entry.0 == hash).flat_map(|entry| &entry.1)
    }

    pub fn insert(&mut self, hashes: impl Iterator<Item = u64>, ingress: &Arc<Translated>) {
        self.0.extend(hashes.map(|hash| Entry(hash, Some(ingress.clone()))));
    }

    pub fn remove(&mut self, hashes: impl Iterator<Item = u64>, ingress: &Arc<Translated>) {
        hashes.for_each(|hash| drop(self.0.remove(&Entry(hash, Some(ingress.clone())))));
    }
}

impl Keyed for Entry {
    type Key = Self;

    fn key(&self) -> &Self {
        self
    }
}

impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |Self(hash, ingress): &Self| (*hash, ingress.as_ref().map(Arc::as_ptr));
        rank(self).cmp(&rank(other))
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Entry {}

/// Every exact host that the Ingress may own, serve or certify. Some come twice.
pub(super) fn names(Translated { ingress, host_wide, .. }: &Translated) -> Vec<HostPattern> {
    let (annotations, asked) = (&ingress.metadata.annotations, host_wide.as_ref().map(|wide| &wide.asked));
    let mut names = Vec::from_iter(ingress.spec.rules.iter().filter_map(rule_host));
    if Hosts::has_www_twin(annotations) || asked.is_some_and(|asked| asked.www_twin) {
        names.extend(Vec::from_iter(names.iter().filter_map(twin_of)));
    }
    names.extend(Hosts::exact_aliases(annotations));
    names.extend(asked.iter().flat_map(|asked| &asked.aliases).cloned());
    names.extend(ingress.spec.tls.iter().flat_map(|entry| &entry.hosts).filter_map(host_pattern));
    names.retain(|name| name.exact_name().is_some());
    names
}
