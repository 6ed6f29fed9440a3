//! Carries a table's backends over to the next, so that a change of routes resolves only those that it touches.

pub(crate) mod endpoints;
mod isolation;
mod names;
mod refusals;
mod restricted;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use postern_core::spec::{BackendId, Destination, Host, ServicePort, Spec, Via};

pub use self::endpoints::{ListedEndpoint, Listings, Readiness, listings};
pub use self::endpoints::{destination, listed_endpoints};
pub(crate) use self::isolation::{Isolation, names_shared_service};
pub(crate) use self::refusals::{Refusals, shared_service_refused};
use crate::{NamespacedName, Options, Store};

type Backends = BTreeMap<BackendId, Destination>;

/// Every call must be given the table that the last [`Destinations::carry_over`] filled in.
#[derive(Default)]
pub struct Destinations {
    /// How many times the table names each backend.
    uses: HashMap<BackendId, u32>,
    /// The Services in the table that have changed since they were resolved.
    stale: HashSet<NamespacedName>,
    pub refusals: Refusals,
}

impl Destinations {
    /// The Service or one of its slices has changed.
    pub fn note(&mut self, table: &mut Spec, service: &NamespacedName) {
        if ports_of(&mut table.backends, service).next().is_some() {
            self.stale.insert(service.clone());
        }
    }

    /// Resolves one Service again, and reports each backend that has moved.
    pub fn refresh(
        &mut self,
        table: &mut Spec,
        service: &NamespacedName,
        (store, options): (&Store, &Options),
        mut moved: impl FnMut(&BackendId, &Destination),
    ) {
        self.stale.remove(service);
        if ports_of(&mut table.backends, service).any(|(id, _)| id.via != Via::Dns) {
            self.refusals.review(service, &mut Isolation::new(store, options));
        }
        for (id, known) in ports_of(&mut table.backends, service) {
            let current = destination(id, store, options);
            if current != *known {
                self.refusals.forget_look_up(service);
                moved(id, &current);
                *known = current;
            }
        }
    }

    /// Moves `old`'s backends to `new`, and makes them what a whole compile would give. Says whether any that
    /// stayed has moved.
    pub fn carry_over(
        &mut self,
        old: &mut Spec,
        new: &mut Spec,
        (store, options): (&Store, &Options),
    ) -> bool {
        let (mut backends, mut isolation) =
            (std::mem::take(&mut old.backends), Isolation::new(store, options));
        for id in named_only_by(new, old) {
            let uses = self.uses.entry(id.clone()).or_default();
            if *uses == 0 {
                backends.insert(id.clone(), destination(id, store, options));
                if let Some(service) = refusals::service_of(id) {
                    self.refusals.review(&service, &mut isolation);
                }
            }
            *uses += 1;
        }
        for id in named_only_by(old, new) {
            match self.uses.get_mut(id) {
                Some(uses @ 2..) => *uses -= 1,
                _ => drop((self.uses.remove(id), backends.remove(id))),
            }
        }
        self.refusals.retain(|service| ports_of(&mut backends, service).any(|(id, _)| id.via != Via::Dns));
        new.backends = backends;
        let mut has_moved = false;
        for service in std::mem::take(&mut self.stale) {
            self.refresh(new, &service, (store, options), |_, _| has_moved = true);
        }
        has_moved
    }
}

/// The backends of `table`'s TCP services, and of each host that it does not share with `other`.
fn named_only_by<'a>(table: &'a Spec, other: &Spec) -> impl Iterator<Item = &'a BackendId> + use<'a> {
    let mut seen: HashSet<*const Host> = other.hosts().map(Arc::as_ptr).collect();
    let hosts = table.hosts().filter(move |host| seen.insert(Arc::as_ptr(host)));
    hosts.flat_map(|host| host.backends()).chain(table.streams().map(|(_, route)| &route.backend))
}

fn ports_of<'a>(
    backends: &'a mut Backends,
    service: &'a NamespacedName,
) -> impl Iterator<Item = (&'a BackendId, &'a mut Destination)> {
    let NamespacedName { namespace, name } = service.clone();
    let first = BackendId { namespace, service: name, port: ServicePort::Number(0), via: Via::Endpoints };
    backends
        .range_mut(first..)
        .take_while(|(id, _)| id.namespace == service.namespace && id.service == service.name)
}
