//! What the author of an object may be told.
//!
//! Every message comes from a compile of a few objects of the author's own namespace, so it cannot describe another's.
//! A finding that does not show there is caused by another namespace, and only its code is given.

use std::collections::BTreeSet;
use std::sync::Arc;

use postern_core::spec::ObjectRef;

use super::Finding;
use crate::objects::{Ingress, Kind};
use crate::{Code, Compiler, Diagnostic, NamespacedName, Options, Store, lint};

pub(super) const FOREIGN_ROUTE: &str = "this would close or drop a route of another namespace. Fix: leave that \
    namespace's hosts and paths as they are, or ask the operator, for whom `postern check --on-cluster` names it";
const FOREIGN_FIX: &str = "use a host and a path of your own, or ask the operator, for whom `postern check \
    --on-cluster` gives the details";
/// Of the Ingresses that share a host with the object. They decide, for example, whether its paths are regexes.
const MAX_NEIGHBOURS: usize = 64;

pub(super) struct Disclosure {
    subject: ObjectRef,
    diagnostics: Vec<Arc<Diagnostic>>,
}

impl Disclosure {
    pub fn new(
        mut store: Store,
        options: &Options,
        (kind, key): (Kind, &NamespacedName),
        findings: &[Finding],
        now: i64,
    ) -> Self {
        let mut own = BTreeSet::from_iter([(kind, key.clone())]);
        for (kind, other) in store.routes_in(&key.namespace).filter(|_| !findings.is_empty()) {
            let object = other.of_kind(kind.name());
            let is_named = |Finding { diagnostic, .. }: &Finding| {
                diagnostic.object.as_ref() == Some(&object) || diagnostic.cause.contains(&*object.name)
            };
            own.extend(findings.iter().any(is_named).then_some((kind, other)));
        }
        if let Some(ingress) = store.ingress(key).filter(|_| kind == Kind::Ingress) {
            let hosts = BTreeSet::from_iter(ingress.spec.rules.iter().map(|rule| &rule.host));
            let is_neighbour =
                |other: &&Arc<Ingress>| other.spec.rules.iter().any(|it| hosts.contains(&it.host));
            let neighbours = store.ingresses_in(&key.namespace).filter(is_neighbour).take(MAX_NEIGHBOURS);
            own.extend(neighbours.map(|other| (kind, other.key())));
        }
        // A route's status describes its parents anyway. The second round finds a ListenerSet's Gateway.
        for _ in 0..2 {
            let children = own.iter().filter_map(|(kind, key)| store.resource(*kind, key));
            let parents = children.flat_map(|child| lint::parents(child).map(|(_, kind, key)| (kind, key)));
            own.extend(Vec::from_iter(parents));
        }
        store.keep_routes(&own);

        let mut compiler = Compiler::new(options.clone());
        let compiled = compiler.compile(&store);
        let mut diagnostics =
            lint::live(&compiled.diagnostics, &compiled.spec, &compiled.statuses, &compiler, &store, now);
        if let Some(ingress) = store.ingress(key).filter(|_| compiler.unmanaged().get(key).is_some()) {
            diagnostics.extend(lint::unclaimed(ingress, &store).map(Arc::new));
        }
        Self { subject: key.of_kind(kind.name()), diagnostics }
    }

    pub fn describe(&self, found: &Diagnostic) -> String {
        let is_alike = |own: &&Arc<Diagnostic>| {
            (own.code, &own.object, &own.field) == (found.code, &found.object, &found.field)
        };
        let alike = || self.diagnostics.iter().filter(is_alike);
        match alike().find(|own| own.cause == found.cause).or(alike().next()) {
            Some(own) => self.message((**own).clone()),
            None => {
                let cause = format!("{} Another namespace has a part in that", found.code.meaning());
                self.message(Diagnostic { cause, fix: FOREIGN_FIX.to_owned(), ..found.clone() })
            }
        }
    }

    /// What only `check` looks for. Endpoints are left out, since a new application has none yet.
    pub fn lints(&self) -> impl Iterator<Item = String> {
        let is_wanted = |found: &&Arc<Diagnostic>| {
            found.code.is_found_on_request()
                && found.code != Code::NoEndpoints
                && found.object.as_ref() == Some(&self.subject)
        };
        self.diagnostics.iter().filter(is_wanted).map(|found| self.message((**found).clone()))
    }

    fn message(&self, mut diagnostic: Diagnostic) -> String {
        diagnostic.object.take_if(|object| *object == self.subject);
        diagnostic.to_string()
    }
}
