//! The live state of one backend. It is keyed by identity and outlives table swaps.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, LazyLock, OnceLock};

use arc_swap::{ArcSwap, Guard};
use postern_core::spec::{BackendId, Destination, Keyed, Reason};

use super::balance::{self, Choice, Ring};
use super::dns::Lookups;
use super::endpoint::{Endpoint, Health};
use crate::net::budget::{BackendHolders, Holder, Ledger, Permit, Unit};

/// A request earns one token and sending one again costs five, so repeats add at most a fifth to the load.
const RESEND_COST: u32 = 5;
/// Enough for every request that was in flight on a pod when it died.
const MAX_TOKENS: u32 = 1000 * RESEND_COST;

/// Its key is random, so that no tenant can choose a name that shares another's budget.
static NAMES: LazyLock<RandomState> = LazyLock::new(RandomState::new);

pub struct Backend {
    pub id: BackendId,
    pub retries: AtomicU64,
    pub ejections: AtomicU64,
    pub(super) members: ArcSwap<EndpointSet>,
    cursor: AtomicU32,
    /// The requests that wait for a response.
    places: Ledger<1>,
    namespace: Holder,
    service: Holder,
    tokens: AtomicU32,
}

/// For a map by id.
#[derive(Clone)]
pub struct KeyedBackend(pub Arc<Backend>);

impl Keyed for KeyedBackend {
    type Key = BackendId;

    fn key(&self) -> &BackendId {
        &self.0.id
    }
}

pub struct EndpointSet {
    pub destination: Destination,
    /// Sorted by address.
    pub endpoints: Box<[Arc<Endpoint>]>,
    /// For an external name.
    pub(super) lookups: Option<Arc<Lookups>>,
    indexes: OnceLock<Box<Indexes>>,
}

/// Each is made when a hash or a cookie first needs it.
#[derive(Default)]
struct Indexes {
    ring: Ring,
    by_session_key: OnceLock<Box<[Arc<Endpoint>]>>,
}

impl Backend {
    pub fn new(id: BackendId, destination: Destination) -> Self {
        let none = EndpointSet {
            destination: Destination::Unavailable(Reason::NoService),
            endpoints: [].into(),
            lookups: None,
            indexes: OnceLock::new(),
        };
        Self {
            namespace: NAMES.hash_one(&id.namespace),
            service: NAMES.hash_one(&id),
            id,
            retries: AtomicU64::new(0),
            ejections: AtomicU64::new(0),
            members: ArcSwap::from_pointee(none.moved_to(destination)),
            cursor: AtomicU32::new(0),
            places: Ledger::new(Unit::Request),
            tokens: AtomicU32::new(MAX_TOKENS),
        }
    }

    pub fn members(&self) -> Guard<Arc<EndpointSet>> {
        self.members.load()
    }

    /// Requests in flight finish where they are. Endpoints that stay keep their health and connections.
    pub fn set_destination(&self, destination: &Destination) {
        if self.members().destination != *destination {
            self.members.rcu(|members| members.moved_to(destination.clone()));
        }
    }

    /// Whether it is known to have no endpoint.
    pub fn is_down(&self) -> bool {
        matches!(self.members().destination, Destination::Unavailable(_))
    }

    /// Of each endpoint, or of an external name that did not resolve.
    pub fn health(&self) -> Vec<Health> {
        let members = self.members();
        let failed = members.lookups.iter().filter(|it| members.is_unresolved() && it.has_run.load(Relaxed));
        let failed = failed.map(|it| Health {
            address: None,
            has_answered: false,
            failure: Some(it.failure()),
            is_ejected: false,
            age: None,
        });
        members.endpoints.iter().map(|endpoint| endpoint.health()).chain(failed).collect()
    }

    pub fn has_endpoint(&self, address: SocketAddr) -> bool {
        self.members().endpoints.binary_search_by_key(&address, |known| known.address).is_ok()
    }

    pub(crate) fn blame(&self, endpoint: &Endpoint, reason: Reason) {
        if endpoint.failed(reason) {
            self.ejections.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn pick(&self, choice: Choice, tried: &[Arc<Endpoint>]) -> Result<Arc<Endpoint>, Reason> {
        let members = self.members();
        match (&*members.endpoints, &members.destination) {
            ([only], _) => Ok(only.clone()),
            ([], Destination::Unavailable(reason)) => Err(*reason),
            ([], Destination::External { .. }) => {
                Err(members.lookups.as_deref().map_or(Reason::DnsFailed, Lookups::failure))
            }
            ([], Destination::Endpoints(_)) => Err(Reason::NoEndpoints),
            (endpoints, _) => {
                Ok(balance::pick(choice, endpoints, &members.indexes().ring, &self.cursor, tried).clone())
            }
        }
    }

    pub(crate) fn holders(&self, client: Holder) -> BackendHolders {
        [self.namespace, self.service, client]
    }

    /// Holds one of the backend's places until the response starts.
    pub(super) fn enter(&self, client: Holder, places: usize) -> Result<Permit<'_, 1>, Reason> {
        let place = self.places.enter([client], places).ok_or(Reason::BackendBusy)?;
        if self.tokens.load(Relaxed) < MAX_TOKENS {
            self.tokens.fetch_add(1, Relaxed);
        }
        Ok(place)
    }

    pub(super) fn spend_resend(&self) -> bool {
        self.tokens.fetch_update(Relaxed, Relaxed, |tokens| tokens.checked_sub(RESEND_COST)).is_ok()
    }
}

impl EndpointSet {
    /// Whether this is an external name with no known address.
    pub fn is_unresolved(&self) -> bool {
        self.lookups.is_some() && self.endpoints.is_empty()
    }

    /// The endpoint that a key hashes to.
    pub(crate) fn owner(&self, key: &[u8]) -> Option<&Arc<Endpoint>> {
        self.indexes().ring.owner(&self.endpoints, key)
    }

    /// The endpoint that a persistent session's key names. `key_of` runs once for each endpoint.
    pub(crate) fn named(&self, key: &[u8], key_of: impl Fn(SocketAddr) -> String) -> Option<&Arc<Endpoint>> {
        let compare = |endpoint: &Endpoint, key: &[u8]| endpoint.session_key(&key_of).cmp(key);
        let sorted = self.indexes().by_session_key.get_or_init(|| {
            let mut sorted = self.endpoints.clone();
            sorted.sort_unstable_by(|a, b| compare(a, b.session_key(&key_of)));
            sorted
        });
        sorted.binary_search_by(|endpoint| compare(endpoint, key)).ok().map(|position| &sorted[position])
    }

    fn indexes(&self) -> &Indexes {
        self.indexes.get_or_init(Box::default)
    }

    fn moved_to(&self, destination: Destination) -> Self {
        let addresses =
            if let Destination::Endpoints(addresses) = &destination { &addresses[..] } else { &[] };
        Self {
            endpoints: self.endpoints_at(addresses),
            lookups: matches!(destination, Destination::External { .. }).then(Arc::default),
            destination,
            indexes: OnceLock::new(),
        }
    }

    /// The same external name, at these sorted addresses.
    pub(super) fn resolved_to(&self, addresses: &[SocketAddr]) -> Self {
        Self {
            destination: self.destination.clone(),
            endpoints: self.endpoints_at(addresses),
            lookups: self.lookups.clone(),
            indexes: OnceLock::new(),
        }
    }

    /// `addresses` are sorted.
    fn endpoints_at(&self, addresses: &[SocketAddr]) -> Box<[Arc<Endpoint>]> {
        let endpoint = |address: &SocketAddr| match self
            .endpoints
            .binary_search_by_key(address, |known| known.address)
        {
            Ok(position) => self.endpoints[position].clone(),
            Err(_) => Arc::new(Endpoint::new(*address)),
        };
        addresses.iter().map(endpoint).collect()
    }
}
