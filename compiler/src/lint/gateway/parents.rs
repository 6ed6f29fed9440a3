//! Routes and Gateways that nobody serves, or that another controller does.

use std::sync::Arc;

use std::collections::BTreeMap;

use postern_core::routing::HostMap;
use postern_core::spec::HostPattern;

use super::Managed;
use crate::diagnostic::quoted;
use crate::gateway::host_pattern;
use crate::lint::{Note, counted};
use crate::objects::Kind;
use crate::objects::gateway::{Body, Reference, Resource};
use crate::{Code, Diagnostic, Field, NamespacedName, Provenance, Severity, Status, Store};

const MAX_OBSTACLES: usize = 5;

pub(super) fn analyse(managed: &Managed, store: &Store, found: &mut Vec<Diagnostic>) {
    let theirs = store.resources(Kind::Gateway).filter(|gateway| !managed.has(gateway));
    found.extend(theirs.filter_map(|gateway| unclaimed(gateway, store)));
    if hides_gateways(store) {
        return;
    }
    for child in Kind::ROUTES.into_iter().chain([Kind::ListenerSet]).flat_map(|kind| store.resources(kind)) {
        if references(child).next().is_none() {
            let cause = "it has no `parentRefs`, so no Gateway serves it";
            let diagnostic = Diagnostic::new(Code::MissingParent, cause, "name a Gateway there");
            found.push(child.blame(Field::Other("spec.parentRefs".into()), diagnostic));
        }
        for (field, kind, key) in parents(child).filter(|(_, kind, key)| store.resource(*kind, key).is_none())
        {
            let cause = format!(
                "there is no {} {}, so it is not served there",
                kind.name(),
                quoted(&key.to_string())
            );
            let fix = match store.resources(kind).find(|other| other.metadata.name == key.name) {
                Some(other) => {
                    format!("write `namespace: {}`, if that one was meant", other.metadata.namespace)
                }
                None => "create it, or correct the name".to_owned(),
            };
            found.push(child.blame(field, Diagnostic::new(Code::MissingParent, cause, fix)));
        }
    }
}

impl Managed {
    /// What was not checked, because it is another controller's or its Gateway is out of sight.
    pub fn left_out(&self, store: &Store) -> Option<Note> {
        if hides_gateways(store) {
            let text = "the files hold no Gateway, so where the routes attach, and what they overlap, was not checked";
            return self.routes().next().map(|_| Note { code: "gateways_not_seen", text: text.to_owned() });
        }
        let theirs = store.resources(Kind::Gateway).filter(|gateway| !self.has(gateway));
        let mut routes = BTreeMap::from_iter(theirs.map(|gateway| (gateway.key(), 0)));
        for route in
            Kind::ROUTES.into_iter().flat_map(|kind| store.resources(kind)).filter(|it| !self.has(it))
        {
            for (_, _, key) in parents(route).filter(|(_, kind, _)| *kind == Kind::Gateway) {
                routes.entry(key).and_modify(|count| *count += 1);
            }
        }
        let count = counted(routes.len(), "Gateway of another class was", "Gateways of other classes were");
        let each =
            routes.iter().map(|(key, count)| format!("{key} with {}", counted(*count, "route", "routes")));
        let text = format!("{count} not checked: {}", Vec::from_iter(each).join(", "));
        (!routes.is_empty()).then_some(Note { code: "other_gateways", text })
    }
}

/// For `explain`: what keeps the routes that list a host, or parts of them, out of the table.
pub fn obstacles(
    store: &Store,
    diagnostics: &[Arc<Diagnostic>],
    statuses: &[Arc<Status>],
    name: &str,
) -> Vec<String> {
    let managed = Managed::new(statuses);
    let mut all = Vec::new();
    for route in Kind::ROUTES.into_iter().flat_map(|kind| store.resources(kind)).filter(|it| lists(it, name))
    {
        let mut objects = vec![route.reference()];
        for (_, kind, key) in parents(route) {
            let error = match store.resource(kind, &key) {
                None if store.provenance() == Provenance::Files => "is not among the files",
                None => "does not exist",
                Some(parent) if !managed.has(parent) => "is not of our class",
                Some(parent) => {
                    objects.push(parent.reference());
                    continue;
                }
            };
            all.push(format!("{} is for this host, but its {} {key} {error}", objects[0], kind.name()));
        }
        for found in diagnostics.iter().filter(|found| is_obstacle(found, store)) {
            let note = found.object.as_ref().filter(|object| objects.contains(object)).map(|object| {
                let field = found.field.as_ref().map(|field| format!(", {field}")).unwrap_or_default();
                format!("{object}{field}: {}", found.cause)
            });
            all.extend(note.filter(|note| !all.contains(note)));
        }
        if all.len() >= MAX_OBSTACLES {
            break;
        }
    }
    all.truncate(MAX_OBSTACLES);
    all
}

fn is_obstacle(found: &Diagnostic, store: &Store) -> bool {
    match found.code {
        Code::MissingSecret | Code::InvalidCertificate => {
            !found.lacks.as_ref().is_some_and(|it| store.hides(it))
        }
        code => code.severity() == Severity::Error,
    }
}

/// A route without `hostnames` is for any host.
fn lists(route: &Resource, name: &str) -> bool {
    let Body::Route(spec) = &route.body else { return false };
    let patterns = Vec::from_iter(spec.hostnames.iter().filter_map(host_pattern));
    let patterns = patterns.iter().chain(spec.hostnames.is_empty().then_some(&HostPattern::Any));
    HostMap::from_iter(patterns.map(|pattern| (pattern, ()))).covering(name).next().is_some()
}

fn unclaimed(gateway: &Resource, store: &Store) -> Option<Diagnostic> {
    let Body::Gateway(spec) = &gateway.body else { return None };
    let names = Vec::from_iter(store.resources(Kind::GatewayClass).map(|class| &*class.metadata.name));
    (!names.is_empty() && !names.contains(&&*spec.gateway_class_name)).then(|| {
        let cause =
            format!("there is no GatewayClass {}, so we do not serve it", quoted(&spec.gateway_class_name));
        let fix = format!("set `gatewayClassName` to one that exists: {}", names.join(", "));
        gateway.blame(
            Field::Other("spec.gatewayClassName".into()),
            Diagnostic::new(Code::UnclaimedGateway, cause, fix),
        )
    })
}

/// An application's files seldom hold the Gateway that its routes attach to.
fn hides_gateways(store: &Store) -> bool {
    store.provenance() == Provenance::Files && !store.has_any(Kind::Gateway)
}

/// The Gateways and ListenerSets that it names. A mesh's route names a Service.
pub(crate) fn parents(child: &Resource) -> impl Iterator<Item = (Field, Kind, NamespacedName)> {
    references(child).filter_map(|(field, reference)| {
        let kind = reference
            .kind_or(Kind::Gateway)
            .filter(|kind| matches!(kind, Kind::Gateway | Kind::ListenerSet))?;
        Some((field, kind, reference.key(&child.metadata.namespace)))
    })
}

fn references(child: &Resource) -> impl Iterator<Item = (Field, &Reference)> {
    let (listed, only) = match &child.body {
        Body::Route(route) => (&*route.parent_refs, None),
        Body::ListenerSet(set) => (&[][..], Some((Field::Other("spec.parentRef".into()), &set.parent_ref))),
        _ => (&[][..], None),
    };
    (0..).map(|position| Field::Item { list: "parentRefs", position }).zip(listed).chain(only)
}
