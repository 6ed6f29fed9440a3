//! Chooses the Ingresses to compile again: those that changed, and all that are coupled to them.
//!
//! Ingresses are coupled by a host's name, by a Service whose balancing or canary they share, and by a namespace
//! that is over its limits. The authors of wildcards and default backends are always chosen.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;
use postern_core::spec::{HostPattern, Name};

use super::IngressMemo;
use super::index::{hash, names};
use crate::context::Context;
use crate::ingress::translate::Translated;
use crate::store::lookups::Read;
use crate::{Dialect, NamespacedName};

pub(super) struct Selection<'a> {
    memo: &'a IngressMemo,
    rules: &'a Couplings,
    pub ingresses: BTreeSet<NamespacedName>,
    /// The exact hosts that they name, or named.
    pub names: BTreeSet<HostPattern>,
    followed: HashSet<u64>,
    pending: Vec<&'a Translated>,
}

/// The couplings that hold only at times.
#[derive(Default)]
pub(super) struct Couplings {
    /// Some Ingress has a canary, affinity or balancing to share.
    pub by_service: bool,
    pub namespaces: HashSet<Name>,
    /// Large hosts that must be merged whole.
    pub hosts: BTreeSet<HostPattern>,
}

impl<'a> Selection<'a> {
    pub fn new(memo: &'a IngressMemo, rules: &'a Couplings) -> Self {
        let (ingresses, names, followed, pending) = Default::default();
        Self { memo, rules, ingresses, names, followed, pending }
    }

    pub fn add(&mut self, key: NamespacedName) {
        let known = self.memo.translated(&key);
        if self.ingresses.insert(key) {
            self.pending.extend(known.map(Arc::as_ref));
        }
    }

    /// Adds those that have this key in the index.
    pub fn follow(&mut self, hash: u64) {
        if self.followed.insert(hash) {
            self.memo.index.get(hash).for_each(|it| self.add(it.ingress.key()));
        }
    }

    /// On a large host, it adds only those that matter to `ingress`.
    pub fn add_host(&mut self, host: HostPattern, ingress: Option<&Translated>) {
        match self.memo.large_hosts.get(&host).filter(|_| !self.rules.hosts.contains(&host)) {
            Some(large) => {
                large.neighbours(&host, ingress).into_iter().for_each(|it| self.add(it.ingress.key()))
            }
            None => self.follow(hash(&host)),
        }
        self.names.insert(host);
    }

    pub fn add_coupled(&mut self, ingress: &Translated, context: &Context) {
        names(ingress).into_iter().for_each(|name| self.add_host(name, Some(ingress)));
        let mut dialects = ingress.rules.iter().map(|rule| rule.dialect).chain([ingress.standing.dialect]);
        if self.rules.by_service && dialects.any(|dialect| dialect == Dialect::IngressNginx) {
            let is_own =
                |read: &&Read| matches!(read, Read::Service(key, _) if key.namespace == *ingress.namespace());
            ingress.reads.iter().filter(is_own).for_each(|read| self.follow(hash(read.lookup())));
        }
        let namespace = ingress.namespace();
        if self.rules.namespaces.contains(namespace) && self.followed.insert(hash(namespace)) {
            context.store.ingresses_in(namespace).for_each(|other| self.add(other.key()));
        }
    }

    /// Adds all that is coupled to what it has. False once that is so many that compiling everything is as quick.
    pub fn complete(&mut self, context: &Context) -> bool {
        let most = (self.memo.entries.len() / 2).max(64);
        while let Some(ingress) = self.pending.pop().filter(|_| self.ingresses.len() <= most) {
            self.add_coupled(ingress, context);
        }
        self.ingresses.len() <= most
    }
}
