//! Follows a source and hands each new table to the proxy.
//!
//! Only a complete table is applied. A change to endpoints alone compiles nothing.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use compiler::admission::Trial;
use compiler::compile::backends;
use compiler::destinations::{Destinations, listed_endpoints};
use compiler::objects::Kind;
use compiler::store::UnboundPorts;
use compiler::{
    Compiled, Compiler, Diagnostic, Lookups, NamespacedName, Options, Severity, Status, Store,
    expired_certificates, lint, listings,
};
use foldhash::HashSet;
use k8s_openapi::jiff::Timestamp;
use postern_core::spec::{BackendId, Destination, Resolution, Spec};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::cluster::publish::{Candidacy, Publisher, View, Writer};
use crate::cluster::{Cluster, ticket_keys, zone};
use crate::feed::Feed;
use crate::forgotten_config_map::Search;
use crate::inspect::Question;
use crate::{AddressSource, Election, Error, Inspector, Metrics, Publishing, Source, StepDownSender};

/// An open admin page keeps asking for diagnostics, and must not keep this thread from its tables.
const REST_PER_ANALYSIS: u32 = 20;

pub type Reviewer = mpsc::Sender<(Resolution, oneshot::Sender<Vec<SocketAddr>>)>;

/// Where tables go. The first `apply` is of a complete table, and no two in a row are equal.
pub trait Sink {
    /// `changed` are the backends that came, left or moved since the sink was last told of them.
    fn apply(&self, spec: &Spec, changed: &[BackendId]);
    fn set_destination(&self, id: &BackendId, destination: Destination);

    /// Each Service's external name must be sent here once it is resolved. The answer is the addresses that may be dialled.
    fn review_external_names(&self, _reviewer: Reviewer) {}

    /// Waits until the table's ports that cannot be opened are other than `known`, and gives them.
    fn unbound_ports(&self, _known: UnboundPorts) -> impl Future<Output = UnboundPorts> + Send {
        std::future::pending()
    }
}

pub struct Controller {
    source: Source,
    options: Options,
    metrics: Metrics,
    candidacy: Option<Candidacy>,
    search: Search,
    /// Our own Pod, if the zone is to be found from it.
    zone_of: Option<Election>,
    inspector: Inspector,
    questions: mpsc::Receiver<Question>,
}

impl Controller {
    pub fn new(source: Source, options: Options) -> Self {
        let (inspector, questions) = Inspector::new();
        let search = Search::Operators { own: None, named: Vec::new() };
        Self {
            source,
            options,
            metrics: Metrics::new(),
            candidacy: None,
            search,
            zone_of: None,
            inspector,
            questions,
        }
    }

    /// Makes it stand for election, and write status and Events while it leads. Files get neither.
    pub fn publish(&mut self, options: Publishing) -> StepDownSender {
        let service =
            if let Some(AddressSource::Service(key)) = &options.addresses { Some(key) } else { None };
        self.search = Search::Operators {
            own: options.election.namespace.clone(),
            named: service.cloned().into_iter().collect(),
        };
        let step_down_sender;
        (self.candidacy, step_down_sender) = Candidacy::new(options);
        step_down_sender
    }

    /// Makes it find the node and the zone that our Pod runs in. Files say nothing of that.
    pub fn follow_topology(&mut self, own: Election) {
        self.zone_of = Some(own);
    }

    pub fn metrics(&self) -> Metrics {
        self.metrics.clone()
    }

    pub fn inspector(&self) -> Inspector {
        self.inspector.clone()
    }

    /// Runs until it is dropped. It returns only if it cannot start.
    pub async fn run(mut self, sink: impl Sink) -> Result<Infallible, Error> {
        let (mut feed, mut store) = Feed::start(self.source, &self.options, &self.metrics).await?;
        if let (Some(cluster), Some(own)) = (feed.cluster(), &self.zone_of) {
            zone::find(cluster.api(), own, &mut self.options).await;
        }
        let rotation = feed.cluster().zip(self.options.ticket_secret.clone()).map(|(cluster, secret)| {
            ticket_keys::keep(Writer::new(cluster.api().clone(), self.metrics.clone()), secret)
        });
        let _rotation = JoinSet::from_iter(rotation);
        let (reviewer, mut resolutions) = mpsc::channel(1);
        if feed.cluster().is_some() && self.options.checks_endpoints() {
            sink.review_external_names(reviewer);
        }
        let mut compiler = Compiler::new(self.options);
        let mut live = Live {
            sink,
            spec: None,
            destinations: Destinations::default(),
            verifying: lint::VerifyingHosts::default(),
            lookups: Lookups::default(),
            diagnostics: Vec::new(),
            statuses: Vec::new(),
            logged: HashSet::default(),
            analysis: None,
        };
        let mut publisher = Publisher::start(self.candidacy, feed.cluster(), &self.metrics);
        let (mut is_stale, mut search) = (true, Some(self.search));
        loop {
            let mut changes = store.take_changes();
            if changes.roots
                || changes.addresses
                || !changes.referable.is_empty()
                || !changes.endpoints.is_empty()
            {
                changes.endpoints.extend(live.destinations.refusals.outdated(&store, compiler.options()));
            }
            is_stale |= changes.roots
                || changes.referable.iter().any(|(kind, key)| live.lookups.contains(*kind, key));
            if let Some(spec) = &mut live.spec {
                let services = changes.referable.iter().filter(|(kind, _)| *kind == Kind::Service);
                for service in services.map(|(_, key)| key).chain(&changes.endpoints) {
                    live.destinations.note(spec, service);
                }
            }
            if is_stale || changes.statuses {
                publisher.invalidate();
            }
            if is_stale && feed.is_complete() {
                if let Some(search) = search.take() {
                    search
                        .run_patiently(&store, feed.cluster().map(Cluster::api), compiler.options())
                        .await?;
                }
                let started = Instant::now();
                let compiled = compiler.compile_routes(&store);
                self.metrics.compiled_in(started.elapsed());
                feed.want(&compiled.lookups, &mut store);
                if feed.is_complete() {
                    store.forget_unreferenced(&compiled.lookups);
                    is_stale = !live.apply(compiled, &store, compiler.options(), &self.metrics);
                }
            }
            // After the table, so that a route which moved off a Service never sees that Service emptied.
            for service in changes.endpoints {
                live.update_endpoints(&service, &store, compiler.options());
            }
            // After a listing it names every object, and the wait below may be long.
            drop(changes.referable);
            if live.destinations.refusals.take_news() {
                // Diagnostics change only with a table.
                is_stale = true;
                continue;
            }
            let unbound = live.sink.unbound_ports(store.unbound_ports().clone());
            tokio::select! {
                () = feed.update(&mut store) => {}
                ports = unbound => store.set_unbound_ports(ports),
                Some(question) = self.questions.recv() => live.answer(question, &compiler, &store),
                Some((resolution, permitted)) = resolutions.recv() => {
                    let addresses = live.destinations.refusals.answer(resolution, &store, compiler.options());
                    // The look-up may have timed out.
                    let _ = permitted.send(addresses);
                }
                () = publisher.wants_view(), if !is_stale => {
                    publisher.show(View::new(&store, &compiler, &live.diagnostics, &live.statuses));
                }
            }
        }
    }
}

/// What the sink was last told.
struct Live<S> {
    sink: S,
    spec: Option<Spec>,
    destinations: Destinations,
    verifying: lint::VerifyingHosts,
    lookups: Lookups,
    diagnostics: Vec<Arc<Diagnostic>>,
    statuses: Vec<Arc<Status>>,
    logged: HashSet<u64>,
    /// The latest answer about diagnostics, and until when it is repeated. A new table ends that.
    analysis: Option<(Instant, Vec<Arc<Diagnostic>>)>,
}

impl<S: Sink> Live<S> {
    /// Says whether the table is live. The first is held back while the operator's access rules are unusable.
    fn apply(&mut self, compiled: Compiled, store: &Store, options: &Options, metrics: &Metrics) -> bool {
        let is_held_back = self.spec.is_none() && !compiled.may_start();
        let Compiled { mut spec, mut diagnostics, lookups, statuses } = compiled;
        let now = Timestamp::now().as_second();
        diagnostics.extend(expired_certificates(&spec, now));
        diagnostics.extend(
            lint::unusable_authorities(self.verifying.update(spec.ingress().hosts()), now)
                .into_iter()
                .map(Arc::new),
        );
        if is_held_back {
            self.report(diagnostics, metrics);
            return false;
        }
        let (is_first, mut old) = (self.spec.is_none(), self.spec.take().unwrap_or_default());
        let changed = self.destinations.carry_over(&mut old, &mut spec, (store, options));
        debug_assert!(spec.backends == backends(&spec, store, options), "the backends have drifted");
        self.destinations.refusals.take_news();
        diagnostics.extend(self.destinations.refusals.diagnostics(&spec).into_iter().map(Arc::new));
        // Before the table, so that whoever sees it live can also see what is wrong with it.
        self.report(diagnostics, metrics);
        let routes_differ = is_first || !spec.routes_like(&old);
        if routes_differ || !changed.is_empty() {
            self.sink.apply(&spec, &changed);
        }
        if routes_differ {
            let backends = std::mem::take(&mut spec.backends);
            metrics.set_table(spec.clone());
            spec.backends = backends;
        }
        (self.spec, self.lookups, self.statuses) = (Some(spec), lookups, statuses);
        true
    }

    fn report(&mut self, diagnostics: Vec<Arc<Diagnostic>>, metrics: &Metrics) {
        metrics.set_diagnostics(&diagnostics);
        self.log_new(&diagnostics);
        (self.diagnostics, self.analysis) = (diagnostics, None);
    }

    fn update_endpoints(&mut self, service: &NamespacedName, store: &Store, options: &Options) {
        let Some(spec) = &mut self.spec else { return };
        let moved = |id: &_, destination: &Destination| self.sink.set_destination(id, destination.clone());
        self.destinations.refresh(spec, service, (store, options), moved);
    }

    /// The asker may have left.
    fn answer(&mut self, question: Question, compiler: &Compiler, store: &Store) {
        let nothing = Spec::default();
        let spec = self.spec.as_ref().unwrap_or(&nothing);
        match question {
            Question::Listings(response) => drop(response.send(listings(spec, store))),
            Question::Trial(..) if self.spec.is_none() => {}
            Question::Trial(kind, key, response) => {
                let matters = kind != Kind::ConfigMap || self.lookups.contains(kind, &key);
                drop(response.send(matters.then(|| Trial::new(store, compiler, &self.lookups))));
            }
            Question::Endpoints(id, response) => drop(response.send(listed_endpoints(&id, store))),
            Question::Notes(host, response) => {
                drop(response.send(lint::notes(
                    &host,
                    store,
                    compiler.options(),
                    &self.diagnostics,
                    &self.statuses,
                )));
            }
            Question::Diagnostics(response) => {
                let (started, now) = (Instant::now(), Timestamp::now().as_second());
                let kept = self.analysis.take().filter(|(until, _)| started < *until);
                let (_, found) = self.analysis.insert(kept.unwrap_or_else(|| {
                    let found = lint::live(&self.diagnostics, spec, &self.statuses, compiler, store, now);
                    (started + started.elapsed() * REST_PER_ANALYSIS, found)
                }));
                drop(response.send(found.clone()));
            }
        }
    }

    /// A diagnostic is logged again only if it went away in between.
    fn log_new(&mut self, diagnostics: &[Arc<Diagnostic>]) {
        let before = std::mem::take(&mut self.logged);
        for diagnostic in diagnostics {
            let fingerprint = diagnostic.fingerprint();
            if self.logged.insert(fingerprint) && !before.contains(&fingerprint) {
                match diagnostic.severity() {
                    Severity::Warning => tracing::warn!("{diagnostic}"),
                    Severity::Error => tracing::error!("{diagnostic}"),
                }
            }
        }
    }
}
