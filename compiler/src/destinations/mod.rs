//! Carries a table's backends over to the next, so that a change of routes resolves only those that it touches.

pub(crate) mod endpoints;
mod isolation;
mod names;
mod refusals;
mod restricted;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use postern_core::spec::{BackendId, Destination, Host, ServicePort, SortedMap, Spec, Via};

pub use self::endpoints::{ListedEndpoint, Listings, Readiness, listings};
pub use self::endpoints::{destination, listed_endpoints};
pub(crate) use self::isolation::{Isolation, names_shared_service};
pub(crate) use self::refusals::{Refusals, shared_service_refused};
use crate::{NamespacedName, Options, Store};

type Backends = SortedMap<(BackendId, Destination)>;

/// Every call must be given the table that the last [`Destinations::carry_over`] filled in.
#[derive(Default)]
pub struct Destinations {
    /// How many more times than once the table names a backend.
    repeats: HashMap<BackendId, u32>,
    /// The Services in the table that have changed since they were resolved.
    stale: HashSet<NamespacedName>,
    pub refusals: Refusals,
}

impl Destinations {
    /// The Service or one of its slices has changed.
    pub fn note(&mut self, table: &Spec, service: &NamespacedName) {
        if ports_of(&table.backends, service).next().is_some() {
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
        if ports_of(&table.backends, service).any(|(id, _)| id.via != Via::Dns) {
            self.refusals.review(service, &mut Isolation::new(store, options));
        }
        for (id, known) in Vec::from_iter(ports_of(&table.backends, service).cloned()) {
            let current = destination(&id, store, options);
            if current != known {
                self.refusals.forget_look_up(service);
                moved(&id, &current);
                table.backends.insert((id, current));
            }
        }
    }

    /// Moves `old`'s backends to `new`, and makes them what a whole compile would give. Gives those that came,
    /// left or moved.
    pub fn carry_over(
        &mut self,
        old: &mut Spec,
        new: &mut Spec,
        (store, options): (&Store, &Options),
    ) -> Vec<BackendId> {
        let (mut backends, mut isolation) =
            (std::mem::take(&mut old.backends), Isolation::new(store, options));
        let (hosts, mut changed) = (Vec::from_iter(new.changed_hosts(old)), Vec::new());
        for id in named_only_by(new, hosts.iter().map(|host| (host.new, host.old))) {
            if backends.get(id).is_some() {
                *self.repeats.entry(id.clone()).or_default() += 1;
                continue;
            }
            backends.insert((id.clone(), destination(id, store, options)));
            changed.push(id.clone());
            if let Some(service) = refusals::service_of(id) {
                self.refusals.review(&service, &mut isolation);
            }
        }
        for id in named_only_by(old, hosts.iter().map(|host| (host.old, host.new))) {
            match self.repeats.remove_entry(id) {
                Some((id, repeats)) => self.repeats.extend((repeats > 1).then_some((id, repeats - 1))),
                None => changed.extend(backends.remove(id).map(|(id, _)| id)),
            }
        }
        self.refusals.retain(|service| ports_of(&backends, service).any(|(id, _)| id.via != Via::Dns));
        new.backends = backends;
        for service in std::mem::take(&mut self.stale) {
            self.refresh(new, &service, (store, options), |id, _| changed.push(id.clone()));
        }
        changed
    }
}

/// The backends of `table`'s TCP services, and of what each of its changed hosts does not share with its other version.
fn named_only_by<'a>(
    table: &'a Spec,
    hosts: impl Iterator<Item = (Option<&'a Arc<Host>>, Option<&'a Arc<Host>>)>,
) -> impl Iterator<Item = &'a BackendId> {
    let of_hosts = hosts.filter_map(|(own, other)| Some((own?, other))).flat_map(|(own, other)| {
        own.routes_not_in(other.map(Arc::as_ref)).flat_map(|route| route.backends()).chain(own.passthrough())
    });
    of_hosts.chain(table.streams().map(|(_, route)| &route.backend))
}

fn ports_of<'a>(
    backends: &'a Backends,
    service: &'a NamespacedName,
) -> impl Iterator<Item = &'a (BackendId, Destination)> {
    let NamespacedName { namespace, name } = service.clone();
    let first = BackendId { namespace, service: name, port: ServicePort::Number(0), via: Via::Endpoints };
    backends
        .iter_from(&first)
        .take_while(|(id, _)| id.namespace == service.namespace && id.service == service.name)
}
