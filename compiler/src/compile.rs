//! A store in, a Spec and diagnostics out.
//!
//! The result depends only on the store's contents and the options: there is no I/O, no clock, and no trace
//! of the order in which objects arrived. A [`Compiler`] remembers its work on each Ingress and each host, and
//! gives exactly what a new one would.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use postern_core::spec::{BackendId, Destination, HostCertificates, Listener, Security, Spec};

use crate::annotations::LEGACY_CLASS;
use crate::configmap::Globals;
use crate::context::{Context, Pool, Report};
use crate::destinations::destination;
use crate::gateway::{self, Status, reservations};
use crate::ingress::aliases::AliasMemo;
use crate::ingress::class::Classes;
use crate::ingress::host_index::HostIndex;
use crate::ingress::hosts::{HostMemo, OlderCatchAlls};
use crate::ingress::ownership::{self, Owners};
use crate::ingress::quota::{Quotas, Usage};
use crate::ingress::sharing::Sharing;
use crate::ingress::translate::Translated;
use crate::ingress::{certificates, globals, tcp};
use crate::objects::Ingress;
use crate::{Code, Diagnostic, Dialect, Lookups, NamespacedName, Options, Store, sockets};

#[derive(Clone, Debug, PartialEq)]
pub struct Compiled {
    pub spec: Spec,
    pub diagnostics: Vec<Arc<Diagnostic>>,
    pub lookups: Lookups,
    /// Of the Gateway API resources that concern us, in order of kind, namespace and name.
    pub statuses: Vec<Arc<Status>>,
}

/// What a source held at one moment.
pub struct Loaded {
    pub store: Store,
    pub compiled: Compiled,
}

pub struct Compiler {
    options: Options,
    /// What the memories below were made with.
    globals: Globals,
    pool: Pool,
    pub(crate) ingresses: HashMap<NamespacedName, Arc<Translated>>,
    hosts: HostMemo,
    aliases: AliasMemo,
    gateways: gateway::Memo,
}

pub fn compile(store: &Store, options: &Options) -> Compiled {
    Compiler::new(options.clone()).compile(store)
}

/// The Ingresses that are not managed, each with the class that it names.
pub fn of_other_classes<'a>(store: &'a Store, options: &Options) -> Vec<(&'a Ingress, Option<&'a str>)> {
    let mut report = Report { diagnostics: Vec::new(), lookups: Lookups::default() };
    let classes = Classes::new(store, options, &mut report);
    let others = store.ingresses().filter(|ingress| classes.dialect_of(ingress, &mut report).is_none());
    let class = |ingress: &'a Ingress| {
        ingress.spec.ingress_class_name.as_deref().or(ingress.metadata.annotations.get(LEGACY_CLASS))
    };
    others.map(|ingress| (&**ingress, class(ingress))).collect()
}

impl Compiled {
    /// Whether a proxy may start with this table. It may not without the operator's own access rules.
    pub fn may_start(&self) -> bool {
        self.diagnostics.iter().all(|found| found.code != Code::UnusableConfigMap)
    }
}

impl Compiler {
    pub fn new(options: Options) -> Self {
        let (globals, pool, ingresses, hosts, aliases, gateways) = Default::default();
        Self { options, globals, pool, ingresses, hosts, aliases, gateways }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Whether the last compile found this Ingress to be of our class.
    pub fn serves(&self, ingress: &NamespacedName) -> bool {
        self.ingresses.contains_key(ingress)
    }

    /// Every call must be given the same store, as it changes over time.
    pub fn compile(&mut self, store: &Store) -> Compiled {
        let mut compiled = self.compile_routes(store);
        compiled.spec.backends = backends(&compiled.spec, store, &self.options);
        compiled
    }

    /// The same, with the Spec's backends left empty.
    pub fn compile_routes(&mut self, store: &Store) -> Compiled {
        let mut report =
            Report { diagnostics: store.source_diagnostics().to_vec(), lookups: Lookups::default() };
        let globals = globals::load(store, &self.options, &mut report);
        if globals != self.globals {
            (self.globals, self.ingresses, self.hosts) = (globals, HashMap::new(), HostMemo::default());
            self.gateways = gateway::Memo::default();
        }
        let (options, globals) = (&self.options, &self.globals);
        self.pool.forget_unused();
        let context = &mut Context { store, options, globals, pool: &mut self.pool };

        let managed = managed(store, options, &mut report);
        let streams = tcp::services(store, options, &mut report);
        let (mut gateways, statuses, routed) = self.gateways.compile(&streams, context, &mut report);
        let owners = Owners::new(&managed, &routed, options, &mut report);
        let host_index = HostIndex::new(&managed, &owners, options);
        let translated = translate(&mut self.ingresses, &managed, &host_index, context, &mut report);
        let (canaries, ingresses): (Vec<_>, Vec<_>) =
            translated.into_iter().partition(|known| known.is_canary);
        let sharing = Sharing::new(&ingresses, &canaries, &owners, &mut report);
        let mut hosts =
            self.hosts.compile(&ingresses, host_index.catch_all(), &owners, &sharing, context, &mut report);
        let mut certificates = certificates::by_host(&ingresses, &owners, store, &mut report);
        self.aliases.add(&mut hosts, &mut certificates, &ingresses, &owners, context, &mut report);
        let default_hosts = certificates::withheld_wildcards(&certificates, &ingresses, &owners, &mut report);
        let mut catch_alls = OlderCatchAlls::new(&ingresses, &sharing);
        let older_hosts = reservations::apply(
            &mut gateways,
            &routed,
            &hosts,
            &owners,
            &mut catch_alls,
            context,
            &mut report,
        );

        let certificates = HostCertificates {
            named: certificates.into_iter().collect(),
            default_hosts,
            default: certificates::default(options, store, &mut report),
            settings: globals.tls.clone(),
        };
        let ingress = Listener::of_ingresses(hosts, Security::PerHost(certificates));
        let spec = Spec {
            sockets: sockets::assemble(
                ingress,
                &older_hosts,
                gateways,
                streams,
                options.gateways.public_ports,
            ),
            settings: globals::proxy_settings(globals, options),
            backends: BTreeMap::new(),
        };
        Compiled { spec, diagnostics: report.diagnostics, lookups: report.lookups, statuses }
    }
}

/// Our Ingresses, oldest first, each with its class's dialect.
fn managed<'a>(store: &'a Store, options: &Options, report: &mut Report) -> Vec<(&'a Arc<Ingress>, Dialect)> {
    let classes = Classes::new(store, options, report);
    let mut managed: Vec<_> = store
        .ingresses()
        .filter_map(|ingress| Some((ingress, classes.dialect_of(ingress, report)?)))
        .collect();
    // The sort is stable, so ties stay in order of namespace and name, except that ingress-nginx puts the
    // greater `namespace/name` first. What has no time is not yet created.
    managed.sort_by_cached_key(|(ingress, dialect)| {
        let name = (*dialect == Dialect::IngressNginx).then(|| Reverse(ingress.key().to_string()));
        (ownership::created(ingress), name)
    });
    managed
}

fn translate(
    memory: &mut HashMap<NamespacedName, Arc<Translated>>,
    managed: &[(&Arc<Ingress>, Dialect)],
    host_index: &HostIndex,
    context: &mut Context,
    report: &mut Report,
) -> Vec<Arc<Translated>> {
    let mut previous = std::mem::replace(memory, HashMap::with_capacity(managed.len()));
    let mut quotas = Quotas::default();
    let mut translations = Vec::with_capacity(managed.len());
    report.lookups.reserve(managed.len());
    for &(ingress, dialect) in managed {
        let key = ingress.key();
        let known = previous.remove(&key).filter(|known| Arc::ptr_eq(&known.ingress, ingress));
        let usage = known.as_ref().map_or_else(|| Usage::of(ingress), |known| known.usage);
        let over_limit = quotas.take(&ingress.metadata.namespace, usage, context.options);
        let standing = host_index.standing(ingress, dialect, over_limit);
        let translated = known.filter(|known| known.is_current(&standing, context.store));
        let translated =
            translated.unwrap_or_else(|| Arc::new(Translated::new(ingress, standing, usage, context)));
        report.diagnostics.extend_from_slice(&translated.diagnostics);
        report.lookups.extend(&translated.reads);
        memory.insert(key, translated.clone());
        translations.push(translated);
    }
    translations
}

pub fn backends(spec: &Spec, store: &Store, options: &Options) -> BTreeMap<BackendId, Destination> {
    let of_ports = spec.streams().map(|(_, route)| &route.backend);
    let mut ids: Vec<&BackendId> = spec.hosts().flat_map(|host| host.backends()).chain(of_ports).collect();
    ids.sort();
    ids.dedup();
    ids.into_iter().map(|id| (id.clone(), destination(id, store, options))).collect()
}
