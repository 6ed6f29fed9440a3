//! Compares the drafts with the routes that exist, and decides every write. It does no I/O.
//!
//! An Ingress that is invalid, or waits for something, keeps the routes that it has. They gain the closed rules of a
//! neighbour's new access rule. If they would leave its own open, all of its paths are closed instead.
//!
//! No step touches a route that names another installation, and an Ingress that has one gets no route from us.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use compiler::convert::{self, Shield};
use compiler::objects::{Ingress, Kind};
use compiler::{NamespacedName, Store};
use http::Method;
use postern_core::spec::Name;
use serde_json::{Value, json};

use super::class::Classes;
use super::config::{Binding, Config, Parent};
use super::draft::{Draft, Restrictions};
use super::listeners::{self, Gateways};
use super::note::Note;
use super::orphans::Orphan;
use super::route::{Acceptance, Existing, Route, installation_key};
use crate::cluster::publish::reconciler::hash;
use crate::cluster::publish::{Addresses, Seen, in_status};

#[derive(Default)]
pub(super) struct Plan {
    /// Those with access rules first, so that no neighbour's route takes their requests for a moment.
    pub entries: Vec<Entry>,
    /// For the routes whose Ingress is gone or no longer managed.
    pub orphans: Vec<Orphan>,
    /// The Ingresses whose status is wrong, each with what it should be if it is managed.
    pub statuses: Vec<(Seen, Addresses)>,
    /// Of each of our routes.
    pub acceptances: Vec<Acceptance>,
}

pub(super) struct Entry {
    pub ingress: Arc<Ingress>,
    pub state: State,
    /// In order. The deletions are last, so that a path which moves is never unrouted.
    pub steps: Vec<Arc<Step>>,
    pub notes: Vec<Note>,
    /// The hostnames on which its routes stand for an access rule.
    pub restricted: BTreeSet<Option<Name>>,
    /// Whether those routes can be written, and the listeners would take them.
    pub can_attach: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Current,
    Pending,
    Waiting,
    Invalid,
}

pub(super) struct Step {
    pub kind: Kind,
    pub route: NamespacedName,
    pub hostname: Option<Name>,
    pub method: Method,
    pub body: Value,
    /// The same for as long as the step has the same aim, whichever version of the route it starts from.
    pub aim: u64,
    pub forwards: bool,
    /// The route, as it is, leaves a restricted path open. So the step waits for nothing.
    pub is_urgent: bool,
    /// The route's deletion, for when an urgent update is refused.
    pub last_resort: Option<Arc<Step>>,
}

pub(super) struct World<'a> {
    pub config: &'a Config,
    pub installation: &'a str,
    pub store: &'a Store,
    pub gateways: &'a Gateways,
    pub routes: &'a BTreeMap<NamespacedName, Option<Existing>>,
    pub policies: &'a BTreeMap<NamespacedName, Option<Existing>>,
}

type Owned<'a> = BTreeMap<&'a NamespacedName, &'a Existing>;

impl Plan {
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.entries.iter().flat_map(|entry| {
            entry.notes.iter().filter(|note| note.is_warning).map(|note| note.line(&entry.ingress))
        })
    }
}

impl World<'_> {
    pub fn plan(&self, classes: &Classes) -> Plan {
        let (mut by_owner, mut other_bridges) = (BTreeMap::<_, Owned>::new(), BTreeMap::new());
        for (key, route) in self.routes.iter().filter_map(|(key, route)| Some((key, route.as_ref()?))) {
            let owner = (key.sibling(&route.owner.0), Some(&*route.owner.1));
            match route.installation().filter(|name| *name != self.installation) {
                Some(other) => other_bridges.extend([(owner, other)]),
                None => by_owner.entry(owner).or_default().extend([(key, route)]),
            }
        }
        let (mut plan, mut served) = (Plan::default(), BTreeMap::new());
        for (name, class) in &classes.0 {
            let binding = &self.config.classes[name];
            for (ingress, draft) in class.ingresses() {
                let owner = (ingress.key(), ingress.metadata.uid.as_deref());
                let (mut owned, other) =
                    (by_owner.remove(&owner).unwrap_or_default(), other_bridges.get(&owner));
                // The other bridge is adopting the rest.
                owned.retain(|_, route| other.is_none() || route.installation().is_some());
                let mut entry =
                    self.entry(ingress, draft, binding, &class.restrictions, &owned, other.copied());
                plan.acceptances.extend(owned.values().map(|route| route.acceptance(&mut entry.notes)));
                if !owned.is_empty() || entry.state == State::Current {
                    served.insert(ingress.key(), binding);
                }
                plan.entries.push(entry);
            }
        }
        plan.entries
            .sort_by_key(|entry| (entry.restricted.is_empty(), !entry.steps.iter().any(|it| it.is_urgent)));
        let everywhere = self.addresses(self.config.classes.values().flat_map(|it| &it.parent_refs));
        for ingress in self.store.ingresses() {
            let (written, binding) = (in_status(&ingress.addresses), served.get(&ingress.key()));
            let wanted = self.addresses(binding.iter().flat_map(|binding| &binding.parent_refs));
            // DNS records often follow the status, so they outlast a moment in which the Gateway has no address.
            let is_wrong = binding
                .map_or(!written.is_disjoint(&everywhere), |_| !wanted.is_empty() && wanted != written);
            let owner = (ingress.key(), ingress.metadata.uid.as_deref());
            let left = by_owner.remove(&owner).unwrap_or_default();
            if is_wrong
                && !other_bridges.contains_key(&owner)
                && !left.values().any(|route| self.is_another_bridges(route, Some(ingress)))
            {
                plan.statuses
                    .push((Seen { ingress: ingress.clone(), is_managed: binding.is_some() }, wanted));
            }
            plan.orphans
                .extend(left.into_iter().filter_map(|(key, route)| self.orphan(key, route, Some(ingress))));
        }
        let unowned = by_owner.into_values().flatten();
        plan.orphans.extend(unowned.filter_map(|(key, route)| self.orphan(key, route, None)));
        plan.orphans.extend(self.unused_policies(classes));
        plan
    }

    fn entry(
        &self,
        ingress: &Arc<Ingress>,
        draft: &Draft,
        binding: &Binding,
        restrictions: &Restrictions,
        owned: &Owned,
        other_bridge: Option<&str>,
    ) -> Entry {
        let is_taken = |route: &&Route| {
            (other_bridge.is_some() || self.routes.contains_key(&route.key))
                && !owned.contains_key(&route.key)
        };
        let mut obstacles = listeners::obstacles(&draft.routes, binding, self.gateways, self.store);
        match other_bridge {
            Some(other) => obstacles.push(clash(other, self.installation)),
            None => obstacles.extend(draft.routes.iter().filter(is_taken).map(|route| {
                let cause = format!("the HTTPRoute {} exists, and is not this Ingress's", route.key);
                Note::warning("NameTaken", cause, "delete that route, or rename the Ingress")
            })),
        }
        let can_attach = obstacles.is_empty();
        obstacles.extend_from_slice(&draft.obstacles);

        let (state, mut steps, notes) = if draft.errors.is_empty() && obstacles.is_empty() {
            let steps = Vec::from_iter(self.policy_steps(ingress, draft).chain(self.steps(
                ingress,
                draft.routes.iter(),
                owned,
            )));
            (if steps.is_empty() { State::Current } else { State::Pending }, steps, draft.notes.clone())
        } else {
            let sealed = Vec::from_iter(draft.routes.iter().filter(|it| !is_taken(it)).map(Route::sealed));
            let steps = match leaves_open(owned, draft, restrictions) {
                true => self.steps(ingress, sealed.iter(), owned),
                false => owned
                    .iter()
                    .filter_map(|(key, route)| self.keep(ingress, key, route, binding, restrictions))
                    .collect(),
            };
            let outcome = match owned.values().any(|route| route.spec.forwarded().next().is_some()) {
                _ if other_bridge.is_some() => "that bridge's routes stay",
                true => "its last good routes stay",
                false if draft.is_kept_canary => {
                    "it keeps its last share of the traffic, unless the bridge restarts"
                }
                false => "nothing is forwarded for it",
            };
            let causes = draft.errors.iter().chain(&obstacles);
            let causes = causes
                .map(|note| Note { text: format!("{}. Until then, {outcome}", note.text), ..note.clone() });
            let state = if draft.errors.is_empty() { State::Waiting } else { State::Invalid };
            (
                state,
                steps,
                causes.chain(draft.notes.iter().filter(|_| draft.is_restricted).cloned()).collect(),
            )
        };
        for step in &mut steps {
            let Some(route) = owned
                .get(&step.route)
                .filter(|route| route.kind == step.kind && exposes(route, draft, restrictions))
            else {
                continue;
            };
            step.is_urgent = true;
            step.last_resort =
                Step::delete(&step.route, route).filter(|_| step.method == Method::PUT).map(Arc::new);
        }
        // Two bridges that start together can each get some of the routes. One gives way, or both would wait for ever.
        if steps.is_empty() && other_bridge.is_some_and(|other| other < self.installation) {
            steps.extend(owned.iter().filter_map(|(key, route)| Step::release(key, route)));
        }
        let closing = draft
            .routes
            .iter()
            .filter(|route| draft.is_restricted && route.spec.protected().next().is_some());
        let restricted = closing.map(|route| route.spec.hostname()).collect();
        let steps = steps.into_iter().map(Arc::new).collect();
        Entry { ingress: ingress.clone(), state, steps, notes, restricted, can_attach }
    }

    /// What leaves the Ingress with exactly the routes `wanted`.
    fn steps<'r>(
        &self,
        ingress: &Ingress,
        wanted: impl Iterator<Item = &'r Route>,
        owned: &Owned,
    ) -> Vec<Step> {
        let (mut writes, mut stale) = (Vec::new(), owned.clone());
        for route in wanted {
            let existing = stale.remove(&route.key);
            writes.extend(self.write(ingress, route, existing).map(|step| Write::new(step, route, existing)));
        }
        // An edit can move a closed rule to another of the host's routes, which must then have it first.
        writes.sort_by_key(|Write { step, .. }| (step.forwards, step.method != Method::POST));
        let mut steps = Vec::with_capacity(writes.len());
        while !writes.is_empty() {
            let is_free = |write: &Write| !writes.iter().any(|other| write.hands_over_to(other));
            steps.push(writes.remove(writes.iter().position(is_free).unwrap_or(0)).step);
        }
        steps.extend(stale.into_iter().filter_map(|(key, route)| Step::delete(key, route)));
        steps
    }

    pub(super) fn write(
        &self,
        ingress: &Ingress,
        route: &Route,
        existing: Option<&Existing>,
    ) -> Option<Step> {
        route.body(ingress, &self.config.controller_name, self.installation, existing).map(|body| Step {
            kind: route.kind,
            route: route.key.clone(),
            hostname: route.spec.hostname(),
            method: if existing.is_some() { Method::PUT } else { Method::POST },
            aim: hash((&route.spec, &ingress.metadata.uid)),
            forwards: route.spec.forwarded().next().is_some(),
            is_urgent: false,
            last_resort: None,
            body,
        })
    }

    /// What a last good route needs, if anything, to stay safe.
    fn keep(
        &self,
        ingress: &Ingress,
        key: &NamespacedName,
        route: &Existing,
        binding: &Binding,
        restrictions: &Restrictions,
    ) -> Option<Step> {
        if self.is_of_other_class(route, binding) {
            return Step::delete(key, route);
        }
        match route.spec.shielded(unmet_shield(route, restrictions)?) {
            Some(spec) => self.write(
                ingress,
                &Route { kind: route.kind, key: key.clone(), spec, upgrades: false },
                Some(route),
            ),
            None => Step::delete(key, route),
        }
    }

    /// An Ingress that has left a public class must not stay public while it waits.
    fn is_of_other_class(&self, route: &Existing, own: &Binding) -> bool {
        let has = |binding: &Binding, parent: &Parent| binding.parents().any(|known| known == parent);
        let mut foreign = route.spec.parents().filter(|parent| !has(own, parent));
        foreign.any(|parent| self.config.classes.values().any(|other| has(other, &parent)))
    }

    fn addresses<'p>(&self, parents: impl Iterator<Item = &'p Parent>) -> Addresses {
        let gateways = parents.filter_map(|parent| self.gateways.get(&parent.gateway()));
        gateways.flat_map(|gateway| &gateway.addresses).cloned().collect()
    }
}

/// A step that writes a route, with the matches that the route gains and loses by it.
struct Write<'a> {
    step: Step,
    gained: Vec<&'a Value>,
    lost: Vec<&'a Value>,
}

impl<'a> Write<'a> {
    fn new(step: Step, route: &'a Route, existing: Option<&'a Existing>) -> Self {
        let before = Vec::from_iter(existing.iter().flat_map(|it| it.spec.all_matches()));
        let after = Vec::from_iter(route.spec.all_matches());
        let less = |all: &[&'a Value], others: &[&Value]| {
            all.iter().filter(|it| !others.contains(it)).copied().collect()
        };
        Self { step, gained: less(&after, &before), lost: less(&before, &after) }
    }

    /// If so the other goes first, or that path would have no rule in between.
    fn hands_over_to(&self, other: &Self) -> bool {
        self.step.hostname == other.step.hostname && self.lost.iter().any(|lost| other.gained.contains(lost))
    }
}

impl Step {
    /// Nothing for a route that is being deleted already.
    pub fn delete(key: &NamespacedName, Existing { kind, metadata, spec, .. }: &Existing) -> Option<Self> {
        metadata["deletionTimestamp"].is_null().then(|| Self {
            kind: *kind,
            route: key.clone(),
            hostname: spec.hostname(),
            method: Method::DELETE,
            body: json!({"preconditions": {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]}}),
            aim: hash(&metadata["uid"]),
            forwards: false,
            is_urgent: false,
            last_resort: None,
        })
    }

    /// Lets another bridge adopt the route as it is.
    pub fn release(key: &NamespacedName, route: &Existing) -> Option<Self> {
        Some(Self { method: Method::PUT, body: route.released()?, ..Self::delete(key, route)? })
    }
}

fn clash(other: &str, own: &str) -> Note {
    let cause = format!("its routes belong to the bridge `{other}`, so the bridge `{own}` writes none");
    let fix = format!(
        "give each bridge its own classes. If `{other}` is gone, remove the annotation `{}` from the routes",
        installation_key()
    );
    Note::warning("OwnedByAnotherBridge", cause, fix)
}

/// Whether the routes that exist lack an access rule of the draft, or could take requests from a neighbour's.
fn leaves_open(owned: &Owned, draft: &Draft, restrictions: &Restrictions) -> bool {
    let lacks = |route: &Route| {
        let has =
            |wanted| owned.get(&route.key).is_some_and(|it| it.spec.protected().any(|found| found == wanted));
        !route.spec.protected().all(has)
    };
    (draft.is_restricted && draft.routes.iter().any(lacks))
        || owned.values().any(|it| overrides(it, draft, restrictions))
}

/// Whether the route, as it is, may forward what is now restricted.
fn exposes(route: &Existing, draft: &Draft, restrictions: &Restrictions) -> bool {
    unmet_shield(route, restrictions).is_some()
        || overrides(route, draft, restrictions)
        || (draft.is_restricted && unplaced(route, draft).next().is_some())
}

fn unmet_shield<'g>(route: &Existing, restrictions: &'g Restrictions) -> Option<&'g Shield> {
    restrictions.shields.get(&route.spec.hostname()).filter(|shield| !route.spec.missing(shield).is_empty())
}

/// Whether no closed rule beside its own could make the route safe.
fn overrides(route: &Existing, draft: &Draft, restrictions: &Restrictions) -> bool {
    match restrictions.kinds.get(&route.spec.hostname()) {
        Some(convert::Kind::Withheld) => route.spec.forwarded().next().is_some(),
        // A regex has no precedence that can be relied on, outside the translation that placed it.
        Some(_) => unplaced(route, draft).any(|found| found["path"]["type"] == "RegularExpression"),
        None => false,
    }
}

/// The matches that the route forwards, and the draft does not.
fn unplaced<'r>(route: &'r Existing, draft: &'r Draft) -> impl Iterator<Item = &'r Value> {
    route.spec.forwarded().filter(|found| {
        let mut placed = draft.routes.iter().filter(|it| it.spec.hostname() == route.spec.hostname());
        !placed.any(|it| it.spec.forwarded().any(|same| same == *found))
    })
}
