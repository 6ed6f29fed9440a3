//! A store in, a Spec and diagnostics out.
//!
//! The result depends only on the store's contents and the options: there is no I/O, no clock, and no trace
//! of the order in which objects arrived. A [`Compiler`] remembers its work on each Ingress and each host, and
//! gives exactly what a new one would.

mod backend;
mod certificates;
mod class;
mod endpoints;
mod hosts;
mod ingress;
pub(crate) mod literal;
mod lookups;
mod ownership;
mod standard;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use certificates::expired_certificates;
pub(crate) use endpoints::destination;
use foldhash::{HashMap, HashMapExt};
pub use lookups::Lookups;
use proxy::spec::{Action, BackendId, Destination, Host, Listener, Name, Policies, Spec};

use self::class::Classes;
use self::hosts::HostMemo;
use self::ingress::Translated;
use self::ownership::Owners;
use crate::objects::Ingress;
use crate::{Diagnostic, NamespacedName, Options, Store};

#[derive(Clone, Debug, PartialEq)]
pub struct Compiled {
    pub spec: Spec,
    pub diagnostics: Vec<Arc<Diagnostic>>,
    pub lookups: Lookups,
}

pub struct Compiler {
    options: Options,
    /// Shared by every route that has no policy of its own.
    plain: Arc<Policies>,
    ingresses: HashMap<NamespacedName, Arc<Translated>>,
    hosts: HostMemo,
}

pub fn compile(store: &Store, options: &Options) -> Compiled {
    Compiler::new(options.clone()).compile(store)
}

impl Compiler {
    pub fn new(options: Options) -> Self {
        let plain = Policies { preserve_header_case: options.preserve_header_case, ..Policies::default() };
        Self { options, plain: Arc::new(plain), ingresses: HashMap::new(), hosts: HostMemo::default() }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Whether the last compile found this Ingress to be of our class.
    pub(crate) fn serves(&self, ingress: &NamespacedName) -> bool {
        self.ingresses.contains_key(ingress)
    }

    /// Every call must be given the same store, as it changes over time.
    pub fn compile(&mut self, store: &Store) -> Compiled {
        let mut report =
            Report { diagnostics: store.source_diagnostics().to_vec(), lookups: Lookups::default() };
        let ingresses = self.translate(store, &mut report);
        let owners = Owners::new(&ingresses, &self.options, &mut report);
        let hosts = self.hosts.compile(&ingresses, &owners, &mut report);
        let backends = backends(&hosts, store, &self.options);
        let certificates = certificates::by_host(&ingresses, &owners, store, &mut report);
        let default_certificate = certificates::default(&self.options, store, &mut report);
        Compiled {
            spec: Spec {
                listener: Listener { hosts, certificates, default_certificate, ..Listener::default() },
                backends,
                ..Spec::default()
            },
            diagnostics: report.diagnostics,
            lookups: report.lookups,
        }
    }

    /// Our Ingresses, oldest first.
    fn translate(&mut self, store: &Store, report: &mut Report) -> Vec<Arc<Translated>> {
        let classes = Classes::new(store, &self.options, report);
        let mut ours: Vec<&Arc<Ingress>> =
            store.ingresses().filter(|ingress| classes.serves(ingress, report)).collect();
        // The sort is stable, so ties stay in order of namespace and name. What has no time is not yet created.
        ours.sort_by_cached_key(|ingress| ingress.metadata.created.unwrap_or(i64::MAX));

        let mut previous = std::mem::replace(&mut self.ingresses, HashMap::with_capacity(ours.len()));
        let mut routes_by_namespace: HashMap<&Name, usize> = HashMap::new();
        let mut translations = Vec::with_capacity(ours.len());
        for ingress in ours {
            let used = routes_by_namespace.entry(&ingress.metadata.namespace).or_default();
            let wanted = *used + ingress::route_count(ingress);
            let over_limit = wanted > self.options.max_routes_per_namespace;
            if !over_limit {
                *used = wanted;
            }
            let key = ingress.key();
            let translated =
                previous.remove(&key).filter(|known| known.is_current(ingress, over_limit, store));
            let translated = translated.unwrap_or_else(|| {
                Arc::new(Translated::new(ingress, over_limit, store, &self.options, &self.plain))
            });
            report.diagnostics.extend_from_slice(&translated.diagnostics);
            report.lookups.extend(&translated.reads);
            self.ingresses.insert(key, translated.clone());
            translations.push(translated);
        }
        translations
    }
}

/// What a compile yields beside the Spec.
struct Report {
    diagnostics: Vec<Arc<Diagnostic>>,
    lookups: Lookups,
}

impl Report {
    fn add(&mut self, diagnostic: Diagnostic) {
        self.diagnostics.push(Arc::new(diagnostic));
    }
}

fn backends(hosts: &[Arc<Host>], store: &Store, options: &Options) -> BTreeMap<BackendId, Destination> {
    let targets = hosts.iter().flat_map(|host| &host.routes).flat_map(|route| match &route.action {
        Action::Forward(targets) => targets.as_slice(),
        Action::Respond(_) => &[],
    });
    let mut ids: Vec<&BackendId> = targets.map(|target| &target.backend).collect();
    ids.sort();
    ids.dedup();
    ids.into_iter().map(|id| (id.clone(), destination(id, store, options))).collect()
}
