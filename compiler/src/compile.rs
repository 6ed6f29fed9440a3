//! A store in, a Spec and diagnostics out.
//!
//! The result depends only on the store's contents and the options: there is no I/O, no clock, and no trace
//! of the order in which objects arrived. A [`Compiler`] compiles again only what a change touches, and
//! gives exactly what a new one would.

use std::sync::Arc;

use postern_core::spec::{
    BackendId, Destination, HostCertificates, Listener, Security, Settings, SortedMap, Spec,
};

use crate::annotations::LEGACY_CLASS;
use crate::configmap::Globals;
use crate::context::{Context, Pool, Report};
use crate::destinations::destination;
use crate::gateway::{self, Status, reservations};
use crate::ingress::batch::{Batch, Inputs};
use crate::ingress::class::Classes;
use crate::ingress::memo::IngressMemo;
use crate::ingress::{certificates, globals, own_servers, streams};
use crate::objects::Ingress;
use crate::{Code, Diagnostic, Lookups, NamespacedName, Options, Store, sockets, tickets};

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

#[derive(Clone)]
pub struct Compiler {
    options: Options,
    /// What the memories below were made with.
    globals: Globals,
    pool: Pool,
    pub(crate) ingresses: IngressMemo,
    gateways: gateway::Memo,
}

pub fn compile(store: &Store, options: &Options) -> Compiled {
    Compiler::new(options.clone()).compile(store)
}

/// The Ingresses that are not managed, each with the class that it names.
pub fn of_other_classes<'a>(store: &'a Store, options: &Options) -> Vec<(&'a Ingress, Option<&'a str>)> {
    let mut report = Report::default();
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
        let (globals, pool, ingresses, gateways) = Default::default();
        Self { options, globals, pool, ingresses, gateways }
    }

    pub(crate) fn gateways(&self) -> &gateway::Memo {
        &self.gateways
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The Ingresses that the last compile found to be of another class. A copy of it is cheap.
    pub fn unmanaged(&self) -> &SortedMap<(NamespacedName, ())> {
        &self.ingresses.unmanaged
    }

    /// How many Ingresses the last compile had to look at.
    pub fn batch_size(&self) -> usize {
        self.ingresses.batch_size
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
            self.globals = globals;
            (self.ingresses, self.gateways) = Default::default();
        }
        let (options, globals) = (&self.options, &self.globals);
        self.pool.forget_unused();
        let context = &mut Context { store, options, globals, pool: &mut self.pool };

        let mut streams = streams::services(store, options, &mut report);
        own_servers::add(&mut streams, globals, options, &mut report);
        let (unreserved, statuses, routed) = self.gateways.compile(&streams, context, &mut report);
        let mut gateways = Vec::new();
        let mut compile = |ingresses: Vec<&Arc<Ingress>>, inputs: &Inputs, context: &mut Context| {
            gateways.clone_from(&unreserved);
            Batch::compile(
                ingresses.into_iter(),
                inputs,
                context,
                |hosts, owners, catch_alls, context, report| {
                    reservations::apply(&mut gateways, &routed, hosts, owners, catch_alls, context, report)
                },
            )
        };
        let older_hosts = self.ingresses.update(&routed, &mut compile, context, &mut report);

        let certificates = HostCertificates {
            named: self.ingresses.certificates.clone(),
            default_hosts: self.ingresses.default_hosts.clone(),
            default: certificates::default(options, store, &mut report),
            settings: globals.tls.clone(),
        };
        let ingress = Listener::of_ingresses(self.ingresses.hosts.clone(), Security::PerHost(certificates));
        let spec = Spec {
            sockets: sockets::assemble(
                ingress,
                &older_hosts,
                gateways,
                streams,
                options.gateways.public_ports,
            ),
            settings: Settings {
                ticket_keys: tickets::keys(options, store, &mut report),
                ..globals::proxy_settings(globals, options)
            },
            backends: SortedMap::new(),
        };
        report.diagnostics.extend(globals::unstapled(globals, options, &spec).map(Arc::new));
        report.diagnostics.extend(sockets::unbound(&spec, store.unbound_ports()).map(Arc::new));
        Compiled { spec, diagnostics: report.diagnostics, lookups: report.lookups, statuses }
    }
}

pub fn backends(spec: &Spec, store: &Store, options: &Options) -> SortedMap<(BackendId, Destination)> {
    let of_ports = spec.streams().map(|(_, route)| &route.backend);
    let mut ids: Vec<&BackendId> = spec.hosts().flat_map(|host| host.backends()).chain(of_ports).collect();
    ids.sort();
    ids.dedup();
    ids.into_iter().map(|id| (id.clone(), destination(id, store, options))).collect()
}
