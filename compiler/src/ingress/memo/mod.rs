//! The Ingresses' part of the table, kept from one compile to the next.
//!
//! After a change, a [`Batch`] of the coupled Ingresses is compiled alone, and replaces what they gave before. If that
//! alters anything [`BroadRules`], all are compiled. Either way the result equals that of a new compiler.

mod index;
mod large_hosts;
mod selection;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use postern_core::spec::{HostPattern, Hosts, Name, ObjectRef, Route, ServedCertificate, SortedMap};

use self::index::{Index, hash, names};
use self::large_hosts::{LargeHost, path_hashes};
use self::selection::{Couplings, Selection};
use super::batch::{Batch, BroadRules, Inputs};
use super::broad_hosts::OlderHosts;
use super::class::Classes;
use super::ownership::RouteClaims;
use super::quota::Usage;
use super::translate::Translated;
use crate::context::{Context, Report};
use crate::objects::{Ingress, Kind};
use crate::store::lookups::{Lookup, Read};
use crate::{Diagnostic, NamespacedName};

#[derive(Clone, Default)]
pub(crate) struct IngressMemo {
    pub hosts: Hosts,
    pub certificates: SortedMap<(HostPattern, ServedCertificate)>,
    pub default_hosts: SortedMap<(Name, ())>,
    pub unmanaged: SortedMap<(NamespacedName, ())>,
    /// How many Ingresses the last compile took.
    pub batch_size: usize,
    /// The store's, at the last compile.
    revision: Option<usize>,
    entries: SortedMap<(NamespacedName, Entry)>,
    /// By each name and each look-up.
    index: Index,
    large_hosts: BTreeMap<HostPattern, LargeHost>,
    broad: BroadRules,
    /// The exact hosts that routes had claimed.
    routed: Vec<HostPattern>,
    /// What each namespace asks for, whether or not it gets it.
    usage: HashMap<Name, Usage>,
    offers: usize,
    lookups: SortedMap<(Lookup, u32)>,
    ingress_diagnostics: BTreeMap<NamespacedName, Vec<Arc<Diagnostic>>>,
    host_diagnostics: BTreeMap<HostPattern, Vec<Arc<Diagnostic>>>,
}

#[derive(Clone)]
struct Entry {
    translated: Arc<Translated>,
    secrets: Box<[NamespacedName]>,
}

/// What a batch stands for.
#[derive(Default)]
struct Scope {
    ingresses: BTreeSet<NamespacedName>,
    names: BTreeSet<HostPattern>,
    /// The large hosts of which it has only a part.
    parts: BTreeSet<HostPattern>,
}

/// Compiles these Ingresses alone.
pub(crate) type Compile<'a> = dyn FnMut(Vec<&Arc<Ingress>>, &Inputs, &mut Context) -> Batch + 'a;

impl IngressMemo {
    /// The last call of `compile` is the one that counts.
    pub fn update(
        &mut self,
        routed: &RouteClaims,
        compile: &mut Compile,
        context: &mut Context,
        report: &mut Report,
    ) -> OlderHosts {
        let classes = Classes::new(context.store, context.options, report);
        let (mut batch, scope) = match self.compile_changes(&classes, routed, compile, context) {
            Some(changes) => changes,
            None => {
                let known = |key: &NamespacedName| [self.translated(key).cloned(), None];
                let inputs = Inputs { classes: &classes, routed, previous_hosts: &self.hosts, known: &known };
                let batch = compile(context.store.ingresses().collect(), &inputs, context);
                let ingresses = context.store.ingresses().map(|ingress| ingress.key()).collect();
                *self = Self::default();
                (batch, Scope { ingresses, ..Scope::default() })
            }
        };
        let (older_hosts, own) = (std::mem::take(&mut batch.older_hosts), std::mem::take(&mut batch.report));
        let others = self.replace_diagnostics(own.diagnostics, &mut batch, &scope);
        self.replace_hosts(&batch, &scope, context);
        self.replace_ingresses(batch, &scope, context);
        self.routed = routed.keys().filter(|host| host.exact_name().is_some()).cloned().collect();
        (self.revision, self.batch_size) = (Some(context.store.journal.revision), scope.ingresses.len());

        let kept = self.ingress_diagnostics.values().chain(self.host_diagnostics.values());
        report.diagnostics.extend(kept.flatten().cloned().chain(others));
        report.lookups.include(&own.lookups);
        report.lookups.of_ingresses = self.lookups.clone();
        older_hosts
    }

    /// The managed Ingresses, by namespace and name.
    pub fn ingresses(&self) -> impl Iterator<Item = &Arc<Translated>> {
        self.entries.values().map(|entry| &entry.translated)
    }

    fn translated(&self, key: &NamespacedName) -> Option<&Arc<Translated>> {
        self.entries.value(key).map(|entry| &entry.translated)
    }

    /// `None` if everything must be compiled.
    fn compile_changes(
        &self,
        classes: &Classes,
        routed: &RouteClaims,
        compile: &mut Compile,
        context: &mut Context,
    ) -> Option<(Batch, Scope)> {
        let store = context.store;
        let changes = store.journal.since(self.revision.filter(|_| !self.entries.is_empty())?)?;
        let selects = context.options.namespace_selector.is_some();
        if changes
            .clone()
            .any(|(kind, _)| *kind == Kind::IngressClass || (selects && *kind == Kind::Namespace))
        {
            return None;
        }
        let changed = BTreeSet::from_iter(changes.clone().filter(|it| it.0 == Kind::Ingress).map(|it| &it.1));
        let namespaces = self.over_limit(&changed, context);
        let mut couplings = Couplings { by_service: self.offers > 0, namespaces, hosts: BTreeSet::new() };
        // A new translation shows couplings that the old one lacked, so the batch grows until it is closed.
        let mut tried = HashMap::<NamespacedName, Arc<Translated>>::default();
        let (mut chosen, mut last) = (BTreeSet::new(), None::<Batch>);
        loop {
            let mut selection = Selection::new(self, &couplings);
            let authors = self.broad.authors.iter().map(|author| author.ingress.key());
            let keys = changed.iter().copied().chain(&chosen).cloned();
            keys.chain(authors).for_each(|key| selection.add(key));
            changes.clone().for_each(|lookup| selection.follow(hash(lookup)));
            for name in self.broad.examples.iter().chain(&self.routed).chain(routed.keys()) {
                if name.exact_name().is_some() {
                    selection.add_host(name.clone(), None);
                }
            }
            for ingress in last.iter().flat_map(|batch| &batch.ingresses) {
                selection.add_coupled(ingress, context);
            }
            selection.complete(context).then_some(())?;
            let Selection { ingresses, names, .. } = selection;

            let Some(batch) = last.take().filter(|_| ingresses == chosen) else {
                let known = |key: &NamespacedName| [self.translated(key).cloned(), tried.get(key).cloned()];
                let inputs = Inputs { classes, routed, previous_hosts: &self.hosts, known: &known };
                let batch = compile(
                    ingresses.iter().filter_map(|key| store.ingress(key)).collect(),
                    &inputs,
                    context,
                );
                tried.extend(batch.ingresses.iter().map(|it| (it.ingress.key(), it.clone())));
                couplings.by_service |= batch.ingresses.iter().any(|it| it.offer.is_some());
                (chosen, last) = (ingresses, Some(batch));
                continue;
            };
            let is_part =
                |name: &&HostPattern| self.large_hosts.contains_key(name) && !couplings.hosts.contains(name);
            let (parts, users) =
                (BTreeSet::from_iter(names.iter().filter(is_part).cloned()), by_name(&batch.ingresses));
            let is_undisturbed = |host: &HostPattern| {
                self.large_hosts[host].is_undisturbed_by(
                    host,
                    users.get(host).map_or(&[], Vec::as_slice),
                    context,
                ) && self.certificates.value(host) == batch.certificates.get(host)
                    && self.hosts.get(host).is_some() == batch.merged.hosts.get(host).is_some()
            };
            let disturbed = Vec::from_iter(parts.iter().filter(|host| !is_undisturbed(host)).cloned());
            if disturbed.is_empty() {
                return (batch.broad == self.broad).then_some((batch, Scope { ingresses, names, parts }));
            }
            couplings.hosts.extend(disturbed);
            last = Some(batch);
        }
    }

    /// The namespaces that ask for more than their limits, before the change or after it.
    fn over_limit(&self, changed: &BTreeSet<&NamespacedName>, context: &Context) -> foldhash::HashSet<Name> {
        let mut usage = self.usage.clone();
        for key in changed {
            let total = usage.entry(key.namespace.clone()).or_default();
            let old = self.translated(key).map_or_else(Usage::default, |it| it.usage);
            let new = context.store.ingress(key).map_or_else(Usage::default, |it| Usage::of(it));
            *total = Usage {
                routes: total.routes + new.routes - old.routes,
                patterns: total.patterns + new.patterns - old.patterns,
            };
        }
        let over = self.usage.iter().chain(&usage).filter(|(_, usage)| usage.exceeds(context.options));
        over.map(|(namespace, _)| namespace.clone()).collect()
    }

    /// Gives those that are about no Ingress, which every batch makes again.
    fn replace_diagnostics(
        &mut self,
        found: Vec<Arc<Diagnostic>>,
        batch: &mut Batch,
        scope: &Scope,
    ) -> Vec<Arc<Diagnostic>> {
        let about = |diagnostic: &Diagnostic| {
            let object = diagnostic.object.as_ref().filter(|object| object.kind == Kind::Ingress.name());
            object.map(key_of)
        };
        scope.ingresses.iter().for_each(|key| drop(self.ingress_diagnostics.remove(key)));
        let mut others = Vec::new();
        for diagnostic in found {
            match about(&diagnostic) {
                Some(key) => self.ingress_diagnostics.entry(key).or_default().push(diagnostic),
                None => others.push(diagnostic),
            }
        }
        self.host_diagnostics.split_off(&HostPattern::first_broad());
        for name in &scope.names {
            let mut kept =
                self.host_diagnostics.remove(name).filter(|_| scope.parts.contains(name)).unwrap_or_default();
            kept.retain(|it| about(it).is_some_and(|key| !scope.ingresses.contains(&key)));
            self.host_diagnostics.extend((!kept.is_empty()).then(|| (name.clone(), kept)));
        }
        for (host, found) in std::mem::take(&mut batch.merged.diagnostics) {
            let all = self.host_diagnostics.entry(host).or_default();
            all.extend(found);
            all.sort_by(|a, b| a.object.cmp(&b.object));
        }
        others
    }

    fn replace_hosts(&mut self, batch: &Batch, scope: &Scope, context: &Context) {
        let broad =
            Vec::from_iter(self.hosts.iter_from(&HostPattern::first_broad()).map(|it| it.pattern.clone()));
        for name in scope.names.iter().chain(&broad) {
            if batch.merged.hosts.get(name).is_none() {
                self.hosts.remove(name);
            }
            if let Some(exact) = name.exact_name() {
                self.certificates.remove(name);
                self.default_hosts.remove(exact);
            }
        }
        self.certificates
            .extend(batch.certificates.iter().map(|(host, served)| (host.clone(), served.clone())));
        self.default_hosts.extend(batch.default_hosts.iter().map(|name| (name.clone(), ())));

        let entries = self.entries.clone();
        let translated = |key: &NamespacedName| entries.value(key).map(|entry| &entry.translated);
        let replaced = Vec::from_iter(scope.ingresses.iter().filter_map(translated).cloned());
        let (old_users, new_users) = (by_name(&replaced), by_name(&batch.ingresses));
        let by_key = HashMap::from_iter(
            batch.ingresses.iter().filter(|_| !scope.parts.is_empty()).map(|it| (it.ingress.key(), it)),
        );
        for host in &batch.merged.hosts {
            let name = &host.pattern;
            let host = match self.hosts.get(name).filter(|_| scope.parts.contains(name)) {
                Some(whole) => self.large_hosts[name].splice(
                    (whole, |route: &Route| translated(&key_of(&route.origin.object))),
                    (host, |route: &Route| by_key.get(&key_of(&route.origin.object)).copied()),
                    &old_users[name],
                ),
                None => host.clone(),
            };
            if !self.hosts.get(name).is_some_and(|known| Arc::ptr_eq(known, &host)) {
                self.hosts.insert(host);
            }
        }

        for name in scope.names.difference(&scope.parts) {
            self.large_hosts.remove(name);
        }
        for (name, users) in new_users {
            let Some(large) = self.large_hosts.get_mut(&name) else {
                self.large_hosts.extend(LargeHost::new(&name, &users, context).map(|large| (name, large)));
                continue;
            };
            old_users[&name].iter().for_each(|old| large.paths.remove(path_hashes(&name, old), old));
            users.iter().for_each(|new| large.paths.insert(path_hashes(&name, new), new));
        }
    }

    fn replace_ingresses(
        &mut self,
        Batch { ingresses, mut secrets, broad, .. }: Batch,
        scope: &Scope,
        context: &Context,
    ) {
        let mut new = HashMap::from_iter(ingresses.into_iter().map(|it| (it.ingress.key(), it)));
        for key in &scope.ingresses {
            if let Some((_, old)) = self.entries.remove(key) {
                self.forget(&old);
            }
            let translated = new.remove(key);
            match translated.is_none() && context.store.ingress(key).is_some() {
                true => self.unmanaged.insert((key.clone(), ())),
                false => self.unmanaged.remove(key),
            };
            if let Some(translated) = translated {
                let entry = Entry { translated, secrets: secrets.remove(key).unwrap_or_default() };
                self.remember(&entry);
                self.entries.insert((key.clone(), entry));
            }
        }
        self.broad = broad;
    }

    fn remember(&mut self, entry @ Entry { translated, .. }: &Entry) {
        self.index.insert(entry.hashes(), translated);
        for lookup in entry.lookups() {
            let count = self.lookups.value(&lookup).map_or(1, |count| count + 1);
            self.lookups.insert((lookup, count));
        }
        let total = self.usage.entry(translated.namespace().clone()).or_default();
        total.routes += translated.usage.routes;
        total.patterns += translated.usage.patterns;
        self.offers += usize::from(translated.offer.is_some());
    }

    fn forget(&mut self, entry @ Entry { translated, .. }: &Entry) {
        self.index.remove(entry.hashes(), translated);
        for lookup in entry.lookups() {
            let left = self.lookups.remove(&lookup).filter(|(_, count)| *count > 1);
            self.lookups.extend(left.map(|(lookup, count)| (lookup, count - 1)));
        }
        let mut total = self.usage.remove(translated.namespace()).unwrap_or_default();
        total.routes -= translated.usage.routes;
        total.patterns -= translated.usage.patterns;
        self.usage
            .extend((total.routes + total.patterns > 0).then(|| (translated.namespace().clone(), total)));
        self.offers -= usize::from(translated.offer.is_some());
    }
}

impl Entry {
    fn lookups(&self) -> impl Iterator<Item = Lookup> {
        let secrets = self.secrets.iter().map(|key| (Kind::Secret, key.clone()));
        self.translated.reads.iter().map(Read::lookup).chain(secrets)
    }

    fn hashes(&self) -> impl Iterator<Item = u64> {
        names(&self.translated).into_iter().map(hash).chain(self.lookups().map(hash))
    }
}

/// Each list keeps the order of `ingresses`.
fn by_name(ingresses: &[Arc<Translated>]) -> BTreeMap<HostPattern, Vec<&Arc<Translated>>> {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for ingress in ingresses {
        for name in BTreeSet::from_iter(names(ingress)) {
            users.entry(name).or_default().push(ingress);
        }
    }
    users
}

fn key_of(object: &ObjectRef) -> NamespacedName {
    NamespacedName::new(object.namespace.clone(), object.name.clone())
}
