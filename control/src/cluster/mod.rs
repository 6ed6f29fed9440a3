//! Keeps a store in step with an API server.
//!
//! Watches and fetches run as tasks and send events here. Whatever fails, the store keeps what it has.

pub(crate) mod api;
mod backoff;
pub(crate) mod browse;
pub(crate) mod fetch;
mod held;
mod item;
mod mirror;
pub(crate) mod publish;
mod referenced;
pub(crate) mod ticket_keys;
mod watch;
pub(crate) mod zone;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use compiler::key::is_dns_name;
use compiler::objects::{Kind, Object, Pod};
use compiler::{Diagnostic, Lookups, NamespacedName, Options, Store};
use foldhash::HashSet;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::api::Api;
use self::fetch::{Fetched, Fetcher};
use self::held::HeldSlices;
use self::item::{Content, Item};
pub(crate) use self::mirror::Mirror;
use self::referenced::Referenced;
use self::watch::Watch;
use crate::{ClusterSource, Error, Metrics};

/// The kinds that are watched by metadata, and fetched only when something refers to them.
const ON_DEMAND: [Kind; 2] = [Kind::Secret, Kind::ConfigMap];
const QUEUE: usize = 1024;
/// Once traffic is being served, one slow Secret holds back everyone's changes for no longer than this.
const FETCH_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Cluster {
    api: Api,
    source: ClusterSource,
    metrics: Metrics,
    sender: mpsc::Sender<Event>,
    events: mpsc::Receiver<Event>,
    tasks: JoinSet<()>,
    watched: BTreeSet<Kind>,
    unlisted: BTreeSet<Kind>,
    /// The same for the kinds that only Gateways need. `None` until they are watched.
    unlisted_for_gateways: Option<BTreeSet<Kind>>,
    referenced: BTreeMap<Kind, Referenced>,
    held: HeldSlices,
    undecodable: BTreeMap<(Kind, NamespacedName), Arc<Diagnostic>>,
    has_been_complete: bool,
    stop_waiting_at: Option<Instant>,
    obstacle: Option<String>,
}

enum Event {
    Listed(Kind, Vec<Item>),
    Changed(Kind, Item),
    Deleted(Kind, NamespacedName),
    /// A list or a watch failed. `denied` means that it keeps being forbidden.
    Failed {
        kind: Kind,
        why: String,
        denied: bool,
    },
    /// Why we do without the kind, or `None` once we have it again.
    Absence(Kind, Option<http::StatusCode>),
    Fetched(Kind, NamespacedName, Fetched),
    /// See [`HeldSlices::answered`].
    Answered(u64, Option<Vec<Pod>>),
}

impl Cluster {
    pub async fn start(source: &ClusterSource, options: &Options, metrics: &Metrics) -> Result<Self, Error> {
        let is_needless = |kind: Kind| kind.only_holds_addresses() && !options.checks_endpoints();
        let is_selected_by = |kind: Kind| kind == Kind::Namespace && options.namespace_selector.is_some();
        let is_wanted = |kind| is_selected_by(kind) || (!is_only_for_gateways(kind) && !is_needless(kind));
        Self::start_on(source, metrics, is_wanted).await
    }

    /// No object of another kind is read, even if a compile looks it up.
    pub async fn start_on(
        source: &ClusterSource,
        metrics: &Metrics,
        is_wanted: impl Fn(Kind) -> bool,
    ) -> Result<Self, Error> {
        if let Some(namespace) = source.watch_namespace.as_ref().filter(|namespace| !is_dns_name(namespace)) {
            return Err(Error::Namespace(namespace.clone()));
        }
        let api = Api::connect(source).await?;
        let (sender, events) = mpsc::channel(QUEUE);
        let fetcher = Arc::new(Fetcher::new(api.clone(), sender.clone()));
        let mut cluster = Self {
            held: HeldSlices::new(api.clone(), sender.clone()),
            api,
            source: source.clone(),
            metrics: metrics.clone(),
            sender,
            events,
            tasks: JoinSet::new(),
            watched: BTreeSet::new(),
            unlisted: BTreeSet::new(),
            unlisted_for_gateways: None,
            referenced: ON_DEMAND
                .into_iter()
                .filter(|kind| is_wanted(*kind))
                .map(|kind| (kind, Referenced::new(kind, fetcher.clone(), source.clone())))
                .collect(),
            undecodable: BTreeMap::new(),
            has_been_complete: false,
            stop_waiting_at: None,
            obstacle: None,
        };
        cluster.unlisted = cluster.watch(is_wanted);
        Ok(cluster)
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Whether every kind is listed, and everything that was wanted is fetched.
    pub fn is_complete(&self) -> bool {
        // Once traffic is being served, Ingresses do not wait for the first Gateway.
        self.unlisted.is_empty()
            && (self.has_been_complete || !self.awaits_resources())
            && !self.referenced.values().any(Referenced::is_waiting)
    }

    /// The latest failure that keeps the store from being complete.
    pub fn take_obstacle(&mut self) -> Option<String> {
        self.obstacle.take()
    }

    pub fn want(&mut self, lookups: &Lookups, store: &mut Store) {
        if lookups.gateway_api && self.unlisted_for_gateways.is_none() {
            self.unlisted_for_gateways = Some(self.watch(is_only_for_gateways));
        }
        for referenced in self.referenced.values_mut() {
            referenced.want(lookups, store, &mut self.tasks);
        }
        if self.is_complete() {
            (self.has_been_complete, self.stop_waiting_at) = (true, None);
        } else if self.has_been_complete {
            self.stop_waiting_at.get_or_insert(Instant::now() + FETCH_TIMEOUT);
        }
    }

    /// Waits for an event, and applies it with all that are queued behind it. A burst is thus one compile,
    /// and a lone change waits for nothing.
    pub async fn update(&mut self, store: &mut Store) {
        tokio::select! {
            Some(event) = self.events.recv() => self.apply(event, store),
            Some(ended) = self.tasks.join_next() => {
                // Serving on without a watch would leave the table stale for ever.
                if let Err(error) = ended && error.is_panic() {
                    std::panic::resume_unwind(error.into_panic());
                }
            }
            () = sleep_until(self.stop_waiting_at.unwrap_or_else(Instant::now)), if self.stop_waiting_at.is_some() => {
                self.stop_waiting_at = None;
                self.referenced.values_mut().for_each(Referenced::stop_waiting);
            }
        }
        for _ in 0..QUEUE {
            let Ok(event) = self.events.try_recv() else { break };
            self.apply(event, store);
        }
        store.set_source_diagnostics(self.undecodable.values().cloned().collect());
        store.set_awaits_resources(self.unlisted_for_gateways.is_none() || self.awaits_resources());
    }

    fn awaits_resources(&self) -> bool {
        self.unlisted_for_gateways.as_ref().is_some_and(|unlisted| !unlisted.is_empty())
    }

    /// Starts watching some kinds, and says which.
    fn watch(&mut self, is_wanted: impl Fn(Kind) -> bool) -> BTreeSet<Kind> {
        let kinds: BTreeSet<_> =
            Kind::ALL.into_iter().filter(|kind| is_wanted(*kind) && self.watched.insert(*kind)).collect();
        for &kind in &kinds {
            let watch =
                Watch::new(self.api.clone(), kind, &self.source, self.sender.clone(), self.metrics.clone());
            self.tasks.spawn(watch.run());
        }
        kinds
    }

    fn apply(&mut self, event: Event, store: &mut Store) {
        match event {
            Event::Listed(kind, items) => {
                self.unlisted.remove(&kind);
                self.held.listed(kind);
                if let Some(unlisted) = &mut self.unlisted_for_gateways {
                    unlisted.remove(&kind);
                }
                match self.referenced.get(&kind) {
                    Some(referenced) => referenced.listed(&items),
                    None => self.replace(kind, items, store),
                }
            }
            Event::Changed(kind, item) => match self.referenced.get(&kind) {
                Some(referenced) => referenced.changed(&item.key),
                None => self.insert(kind, item, store),
            },
            Event::Deleted(kind, key) => match self.referenced.get(&kind) {
                Some(referenced) => referenced.changed(&key),
                None => {
                    self.held.deleted(kind, &key);
                    store.remove(kind, &key);
                    self.undecodable.remove(&(kind, key));
                }
            },
            Event::Failed { kind, why, denied } => match self.referenced.get(&kind).filter(|_| denied) {
                Some(referenced) => {
                    self.unlisted.remove(&kind);
                    referenced.refresh_all();
                }
                None => self.obstacle = Some(why),
            },
            Event::Absence(kind, status) => {
                store.addresses_mut().set_denied(kind, status == Some(http::StatusCode::FORBIDDEN))
            }
            Event::Answered(query, pods) => self.held.answered(query, pods, store),
            Event::Fetched(kind, key, fetched) => {
                if let Fetched::Failed(why) = &fetched {
                    self.obstacle = Some(format!("cannot get {}: {why}", key.of_kind(kind.name())));
                }
                if let Some(referenced) = self.referenced.get_mut(&kind) {
                    referenced.fetched(&key, fetched, store);
                }
            }
        }
    }

    fn replace(&mut self, kind: Kind, items: Vec<Item>, store: &mut Store) {
        let listed: HashSet<_> = items.iter().map(|item| &item.key).collect();
        store.retain(kind, |key| listed.contains(key));
        self.undecodable.retain(|(other, _), _| *other != kind);
        for item in items {
            self.insert(kind, item, store);
        }
    }

    /// An undecodable version leaves the one before it in the store.
    fn insert(&mut self, kind: Kind, item: Item, store: &mut Store) {
        match item.content {
            Content::Object(Object::EndpointSlice(slice)) if self.has_been_complete => {
                self.undecodable.remove(&(kind, item.key));
                self.held.insert(slice, store, &mut self.tasks);
            }
            Content::Object(object) => {
                self.undecodable.remove(&(kind, item.key));
                store.insert(object);
            }
            Content::Resource(object, status) => {
                store.insert(object);
                store.set_status(kind, &item.key, status);
                self.undecodable.remove(&(kind, item.key));
            }
            Content::Undecodable(diagnostic) => {
                drop(self.undecodable.insert((kind, item.key), diagnostic.into()))
            }
            Content::Version(_) | Content::Whole(_) => {}
        }
    }
}

fn is_only_for_gateways(kind: Kind) -> bool {
    kind == Kind::Namespace || (kind.is_custom() && kind != Kind::GatewayClass)
}
