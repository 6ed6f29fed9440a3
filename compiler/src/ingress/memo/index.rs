//! Finds the Ingresses that have something in common.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};

use postern_core::spec::HostPattern;

use crate::annotations::Hosts;
use crate::ingress::aliases::twin_of;
use crate::ingress::translate::{Translated, host_pattern, rule_host};

/// Random, so that no tenant can choose keys that collide.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// It holds only hashes of the keys. A collision makes a batch larger than it need be, and no less right.
#[derive(Clone, Default)]
pub(super) struct Index(BTreeMap<(u64, usize), Arc<Translated>>);

pub(super) fn hash(key: impl Hash) -> u64 {
    HASHER.hash_one(key)
}

impl Index {
    pub fn get(&self, hash: u64) -> impl Iterator<Item = &Arc<Translated>> {
        self.0.range((hash, 0)..=(hash, usize::MAX)).map(|(_, ingress)| ingress)
    }

    pub fn insert(&mut self, hashes: impl Iterator<Item = u64>, ingress: &Arc<Translated>) {
        self.0.extend(hashes.map(|hash| ((hash, Arc::as_ptr(ingress).addr()), ingress.clone())));
    }

    pub fn remove(&mut self, hashes: impl Iterator<Item = u64>, ingress: &Arc<Translated>) {
        hashes.for_each(|hash| drop(self.0.remove(&(hash, Arc::as_ptr(ingress).addr()))));
    }
}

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
