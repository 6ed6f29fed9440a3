//! The bridge: keeps HTTPRoutes in step with the Ingresses of some classes, for Gateways that others run.
//!
//! Each class's Ingresses are translated together into [`draft`]s. A [`plan`] compares those with the routes that
//! exist, and the leader [`apply`]s it. The routes in the cluster are the last good ones, so a restart loses none.
//! No Secret is ever read.

mod apply;
mod class;
mod config;
mod draft;
mod listeners;
mod metrics;
mod note;
mod orphans;
mod plan;
mod policies;
mod route;
mod screen;
mod shape;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use compiler::convert::Extensions;
use compiler::objects::Kind;
use compiler::{Options, Provenance, Store, convert};
use foldhash::HashSet;
use postern_core::spec::Name;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use self::class::Classes;
pub use self::config::{Binding, Config, Parent, TlsPolicy};
use self::draft::Target;
use self::listeners::Gateway;
pub use self::metrics::BridgeMetrics;
use self::plan::{Plan, World};
use self::route::Existing;
use crate::cluster::publish::{StepDownReceiver, Writer};
use crate::cluster::{Cluster, Mirror};
use crate::forgotten_config_map::Search;
use crate::{ClusterSource, Election, Error, StepDownSender};

/// A plan costs a pass over every route, so a storm of changes gets no more than one in this time.
const PLAN_INTERVAL: Duration = Duration::from_millis(100);
/// A bridge that may not list GatewayClasses starts after this long, and takes every Gateway for another's.
const CLASSES_TIMEOUT: Duration = Duration::from_secs(30);

/// What the operator chooses.
pub struct Setup {
    pub config: Config,
    /// How Ingresses are read. The configuration decides which.
    pub options: Options,
    /// Accept wildcard hosts, though a route's covers any number of labels.
    pub wildcards: bool,
    /// `None` withholds for each class that has a Gateway which is not postern's.
    pub withhold_protected: Option<bool>,
    /// The Gateways that are not postern's have the `ExternalAuth` filter.
    pub external_auth_filter: bool,
    pub update_status: bool,
    pub record_events: bool,
    /// Log the writes, and make none.
    pub is_dry_run: bool,
    pub election: Election,
}

pub struct Bridge {
    source: ClusterSource,
    setup: Arc<Setup>,
    metrics: BridgeMetrics,
    step_down_receiver: StepDownReceiver,
}

/// What it takes to make each plan.
struct Planner {
    cluster: Cluster,
    store: Store,
    gateways: Mirror<Gateway>,
    /// Whether each is postern's. It is not watched when the operator has decided.
    gateway_classes: Option<Mirror<bool>>,
    started: Instant,
    /// `None` for a route that lacks our controller's mark.
    routes: Mirror<Option<Existing>>,
    /// The same for RoutePolicies. They are watched with the classes.
    policies: Option<Mirror<Option<Existing>>>,
    setup: Arc<Setup>,
    metrics: BridgeMetrics,
    logged: HashSet<String>,
}

impl Bridge {
    pub fn new(source: ClusterSource, setup: Setup) -> (Self, StepDownSender) {
        let (step_down_receiver, step_down_sender) = StepDownReceiver::new();
        (
            Self { source, setup: Arc::new(setup), metrics: BridgeMetrics::default(), step_down_receiver },
            step_down_sender,
        )
    }

    pub fn metrics(&self) -> BridgeMetrics {
        self.metrics.clone()
    }

    /// Runs until it resigns, or cannot start.
    pub async fn run(self) -> Result<(), Error> {
        let Self { source, setup, metrics, step_down_receiver } = self;
        let planner = Planner::start(&source, setup.clone(), metrics.clone()).await?;
        let options = Options {
            controller_classes: vec![setup.config.controller_name.clone()],
            ..setup.options.clone()
        };
        let search = Search::Operators { own: setup.election.namespace.clone(), named: Vec::new() };
        search.run_patiently(&planner.store, Some(planner.cluster.api()), &options).await?;
        let writer = Writer::new(planner.cluster.api().clone(), metrics.control.clone());
        let (sender, plans) = watch::channel(Arc::default());
        let mut first = plans.clone();
        let ready = async {
            first.changed().await.ok();
            if setup.is_dry_run {
                apply::rehearse(plans.clone()).await;
            }
        };
        tokio::select! {
            () = planner.run(sender) => {}
            () = step_down_receiver.serve(&setup.election, &writer, ready, || apply::lead(&writer, &setup, plans.clone())) => {}
        }
        Ok(())
    }
}

impl Planner {
    async fn start(source: &ClusterSource, setup: Arc<Setup>, metrics: BridgeMetrics) -> Result<Self, Error> {
        let is_wanted = |kind| match kind {
            Kind::Ingress | Kind::IngressClass | Kind::Service | Kind::Namespace => true,
            Kind::ConfigMap => setup.options.config_map.is_some(),
            _ => false,
        };
        let cluster = Cluster::start_on(source, &metrics.control, is_wanted).await?;
        let managed = |kind| {
            let controller = setup.config.controller_name.clone();
            Mirror::start(&cluster, kind, source.watch_namespace.clone(), move |it| {
                Existing::new(kind, it, &controller)
            })
        };
        let options = setup.options.clone();
        let is_postern = move |class: Value| {
            convert::is_postern(class["spec"]["controllerName"].as_str().unwrap_or_default(), &options)
        };
        let gateway_classes = || Mirror::start(&cluster, Kind::GatewayClass, None, is_postern);
        Ok(Self {
            gateway_classes: setup.withhold_protected.is_none().then(gateway_classes),
            started: Instant::now(),
            gateways: Mirror::start(&cluster, Kind::Gateway, None, Gateway::new),
            routes: managed(Kind::HttpRoute),
            policies: setup.withhold_protected.is_none().then(|| managed(Kind::RoutePolicy)),
            store: Store::new(Provenance::Cluster),
            logged: HashSet::default(),
            cluster,
            setup,
            metrics,
        })
    }

    /// Never returns.
    async fn run(mut self, plans: watch::Sender<Arc<Plan>>) {
        let (mut classes, mut due, mut not_before) = (Classes::default(), None, Instant::now());
        loop {
            tokio::select! {
                biased;
                () = sleep_until(due.unwrap_or(not_before)), if due.is_some() => {
                    if let Some(plan) = self.plan(&mut classes).await {
                        plans.send_replace(Arc::new(plan));
                    }
                    not_before = Instant::now() + PLAN_INTERVAL;
                    due = self.awaits_classes().then_some(not_before);
                    continue;
                }
                () = self.cluster.update(&mut self.store) => {}
                () = self.gateways.update() => {}
                () = update(&mut self.gateway_classes) => {}
                () = self.routes.update() => {}
                () = update(&mut self.policies) => {}
            }
            due.get_or_insert(not_before.max(Instant::now() + PLAN_INTERVAL / 10));
        }
    }

    fn awaits_classes(&self) -> bool {
        self.gateway_classes.as_ref().is_some_and(|it| it.objects.is_none())
            && self.started.elapsed() < CLASSES_TIMEOUT
    }

    /// What each IngressClass's Gateways can be given. A Gateway that is missing serves nothing.
    fn targets(&self) -> Option<BTreeMap<Name, Target>> {
        let classes = self.gateway_classes.as_ref().and_then(|it| it.objects.as_ref());
        let is_foreign = |parent: &Parent| {
            let gateway = self.gateways.objects.as_ref().and_then(|all| all.get(&parent.gateway()));
            gateway.is_some_and(|gateway| classes.and_then(|all| all.get(&gateway.class)) != Some(&true))
        };
        let target = |(name, binding): (&Name, &Binding)| {
            let has_foreign = binding.parents().any(is_foreign);
            let extensions = match self.policies.as_ref().filter(|_| !has_foreign) {
                Some(policies) if policies.is_served()? => Extensions::RoutePolicy,
                _ if self.setup.external_auth_filter => Extensions::AuthFilter,
                _ => Extensions::None,
            };
            Some((
                name.clone(),
                Target { withholds: self.setup.withhold_protected.unwrap_or(has_foreign), extensions },
            ))
        };
        self.setup.config.classes.iter().map(target).collect()
    }

    /// Nothing while a part of the picture is missing, since routes would be deleted or opened for the lack of it.
    async fn plan(&mut self, classes: &mut Classes) -> Option<Plan> {
        if !self.cluster.is_complete() || self.awaits_classes() {
            return None;
        }
        let targets = self.targets()?;
        // On another thread, so that a large class holds up neither the Lease nor the probes.
        let (mut moved, mut store) = (std::mem::take(classes), std::mem::take(&mut self.store));
        let (setup, metrics) = (self.setup.clone(), self.metrics.control.clone());
        let translation = tokio::task::spawn_blocking(move || {
            moved.update(&mut store, &setup, &targets, &metrics);
            (moved, store)
        });
        (*classes, self.store) =
            translation.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        self.cluster.want(&classes.lookups(), &mut self.store);
        if !self.cluster.is_complete() {
            return None;
        }
        let mut warnings = Vec::from_iter(classes.global_errors().map(ToString::to_string));
        let installation = &self.setup.election.installation(self.cluster.api());
        let known = self.gateways.objects.as_ref().zip(self.routes.objects.as_ref());
        let plan = known.filter(|_| classes.may_start(&self.setup.options)).map(|(gateways, routes)| {
            let none = BTreeMap::new();
            let policies = self.policies.as_ref().and_then(|it| it.objects.as_ref()).unwrap_or(&none);
            World { config: &self.setup.config, installation, store: &self.store, gateways, routes, policies }
                .plan(classes)
        });
        if let Some(plan) = &plan {
            self.metrics.show(plan);
            warnings.extend(plan.warnings());
        }
        for warning in warnings.iter().filter(|warning| !self.logged.contains(*warning)) {
            tracing::warn!("{warning}");
        }
        self.logged = warnings.into_iter().collect();
        plan
    }
}

async fn update<T>(mirror: &mut Option<Mirror<T>>) {
    match mirror {
        Some(mirror) => mirror.update().await,
        None => std::future::pending().await,
    }
}
