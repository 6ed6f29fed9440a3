//! Holds back an EndpointSlice whose new address looks like another's, and asks the API server for its Pod.
//!
//! Slices and Pods come on separate watches. A new Pod that reuses an address, or has its node's, must not be
//! refused only because its slice came first.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use compiler::objects::{EndpointSlice, Kind, Object, Pod};
use compiler::store::Owner;
use compiler::{NamespacedName, Store};
use foldhash::HashMap;
use postern_core::spec::Name;
use serde::Deserialize;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Event;
use super::api::{Api, JSON, collection};

/// After this the slice is used as we know it, and a late answer still counts.
const TIMEOUT: Duration = Duration::from_secs(2);
const CONCURRENT_QUERIES: usize = 8;
/// These two bound the calls that a tenant can cause. Beyond them, an address waits for the watch of Pods.
const QUERIES_PER_NAMESPACE: usize = 32;
const ADDRESSES_PER_QUERY: usize = 16;

pub(super) struct HeldSlices {
    api: Api,
    events: mpsc::Sender<Event>,
    permits: Arc<Semaphore>,
    /// Each with the query that it waits for.
    slices: HashMap<NamespacedName, (Arc<EndpointSlice>, u64)>,
    queries: HashMap<u64, Query>,
    last_query: u64,
}

struct Query {
    namespace: Name,
    addresses: Vec<IpAddr>,
    /// The Pods that the answer must not bring back. `None` after a list, which may have dropped any.
    deleted: Option<Vec<Name>>,
}

impl HeldSlices {
    pub fn new(api: Api, events: mpsc::Sender<Event>) -> Self {
        let permits = Arc::new(Semaphore::new(CONCURRENT_QUERIES));
        Self { api, events, permits, slices: HashMap::default(), queries: HashMap::default(), last_query: 0 }
    }

    /// Puts the slice in the store, now or once its query is answered.
    pub fn insert(&mut self, slice: Arc<EndpointSlice>, store: &mut Store, tasks: &mut JoinSet<()>) {
        let (key, addresses) = (slice.metadata.clone(), doubtful_addresses(&slice, store));
        let earlier = self.slices.remove(&key).map(|(_, id)| id).filter(|id| {
            self.queries.get(id).is_some_and(|query| addresses.iter().all(|it| query.addresses.contains(it)))
        });
        let open = || self.queries.values().filter(|query| query.namespace == key.namespace).count();
        if addresses.is_empty() || (earlier.is_none() && open() >= QUERIES_PER_NAMESPACE) {
            return store.insert(Object::EndpointSlice(slice));
        }
        let id = earlier.unwrap_or_else(|| self.ask(key.namespace.clone(), addresses, tasks));
        self.slices.insert(key, (slice, id));
    }

    /// `pods` is `None` when the query is only late.
    pub fn answered(&mut self, id: u64, pods: Option<Vec<Pod>>, store: &mut Store) {
        if let Some(pods) = pods
            && let Some(Query { deleted: Some(deleted), .. }) = self.queries.remove(&id)
        {
            let pods = pods.into_iter().filter(|pod| !deleted.contains(&pod.metadata.name));
            pods.for_each(|pod| store.insert(Object::Pod(Arc::new(pod))));
        }
        for (_, (slice, _)) in self.slices.extract_if(|_, (_, query)| *query == id) {
            store.insert(Object::EndpointSlice(slice));
        }
    }

    pub fn deleted(&mut self, kind: Kind, key: &NamespacedName) {
        match kind {
            Kind::EndpointSlice => drop(self.slices.remove(key)),
            Kind::Pod => {
                let queries = self.queries.values_mut().filter(|query| query.namespace == key.namespace);
                queries.filter_map(|query| query.deleted.as_mut()).for_each(|all| all.push(key.name.clone()));
            }
            _ => {}
        }
    }

    pub fn listed(&mut self, kind: Kind) {
        match kind {
            Kind::EndpointSlice => self.slices.clear(),
            Kind::Pod => self.queries.values_mut().for_each(|query| query.deleted = None),
            _ => {}
        }
    }

    fn ask(&mut self, namespace: Name, addresses: Vec<IpAddr>, tasks: &mut JoinSet<()>) -> u64 {
        self.last_query += 1;
        let (id, events) = (self.last_query, self.events.clone());
        let query = pods_at(self.api.clone(), self.permits.clone(), namespace.clone(), addresses.clone());
        self.queries.insert(id, Query { namespace, addresses, deleted: Some(Vec::new()) });
        tasks.spawn(async move {
            let mut query = pin!(query);
            let pods = match timeout(TIMEOUT, &mut query).await {
                Ok(pods) => pods,
                Err(_) => {
                    events.send(Event::Answered(id, None)).await.ok();
                    query.await
                }
            };
            events.send(Event::Answered(id, Some(pods))).await.ok();
        });
        id
    }
}

/// Those that are new to the slice, and that would be refused unless a Pod is yet to be reported.
fn doubtful_addresses(slice: &EndpointSlice, store: &Store) -> Vec<IpAddr> {
    let before = store.slice(&slice.metadata).map_or(&[][..], |known| &known.endpoints);
    let is_doubtful = |address: &IpAddr| {
        matches!(store.addresses().owner(*address, &slice.metadata.namespace), Owner::OtherPod | Owner::Node)
            && before.iter().all(|known| known.address != *address)
    };
    slice.endpoints.iter().map(|it| it.address).filter(is_doubtful).take(ADDRESSES_PER_QUERY).collect()
}

async fn pods_at(api: Api, permits: Arc<Semaphore>, namespace: Name, addresses: Vec<IpAddr>) -> Vec<Pod> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Pod>,
    }
    let (all, mut pods) = (collection(Kind::Pod, Some(&namespace)), Vec::new());
    for address in addresses {
        let _permit = permits.acquire().await;
        match api.get(&format!("{all}?fieldSelector=status.podIP%3D{address}"), JSON).await {
            Ok(body) => {
                pods.extend(serde_json::from_slice::<List>(&body).into_iter().flat_map(|it| it.items))
            }
            Err(error) => {
                tracing::debug!("cannot ask for the Pods of {namespace} at {address}: {error}");
                break;
            }
        }
    }
    pods
}
