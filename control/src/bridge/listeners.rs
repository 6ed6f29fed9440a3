//! The Gateways that routes are for, and whether their listeners would take them.

use std::collections::BTreeMap;

use compiler::objects::Kind;
use compiler::objects::gateway::Listener;
use compiler::{NamespacedName, Store};
use postern_core::spec::Name;
use serde::Deserialize;
use serde_json::Value;

use super::config::{Binding, Parent};
use super::note::Note;
use super::route::Route;
use crate::cluster::api::items;
use crate::cluster::publish::Addresses;

pub(super) type Gateways = BTreeMap<NamespacedName, Gateway>;

pub(super) struct Gateway {
    pub class: NamespacedName,
    listeners: Vec<Listener>,
    pub addresses: Addresses,
}

impl Gateway {
    pub fn new(gateway: Value) -> Self {
        let addresses = items(&gateway["status"]["addresses"]).filter(|it| it["type"] != "NamedAddress");
        Self {
            class: NamespacedName::new("", gateway["spec"]["gatewayClassName"].as_str().unwrap_or_default()),
            listeners: Vec::deserialize(&gateway["spec"]["listeners"]).unwrap_or_default(),
            addresses: addresses.filter_map(|address| address["value"].as_str()?.parse().ok()).collect(),
        }
    }
}

/// Why the routes of one Ingress cannot attach.
pub(super) fn obstacles(
    routes: &[Route],
    binding: &Binding,
    gateways: &Gateways,
    store: &Store,
) -> Vec<Note> {
    let Some(namespace) = routes.first().map(|route| &route.key.namespace) else { return Vec::new() };
    let upgrades = routes.iter().any(|route| route.upgrades);
    let is_used = |parent: &&Parent| routes.iter().any(|route| route.spec.parents().any(|it| it == **parent));
    let check = |parent: &Parent| {
        let needed = if binding.parent_refs.contains(parent) { ("HTTPS", 443) } else { ("HTTP", 80) };
        obstacle(parent, gateways.get(&parent.gateway()), namespace, upgrades.then_some(needed), store)
    };
    binding.parents().filter(is_used).filter_map(check).collect()
}

/// `needed` is the protocol and port that a redirect takes for granted.
fn obstacle(
    parent: &Parent,
    gateway: Option<&Gateway>,
    namespace: &Name,
    needed: Option<(&str, i32)>,
    store: &Store,
) -> Option<Note> {
    let Some(gateway) = gateway else {
        let cause = format!("the Gateway {} does not exist", parent.gateway());
        return Some(Note::warning(
            "MissingGateway",
            cause,
            "create it, or correct the bridge's configuration",
        ));
    };
    let mut listeners = Vec::from_iter(gateway.listeners.iter().filter(|listener| {
        parent.section_name.as_ref().is_none_or(|name| *name == listener.name)
            && match needed {
                Some(needed) => (&*listener.protocol, listener.port) == needed,
                None => matches!(&*listener.protocol, "HTTP" | "HTTPS"),
            }
    }));
    if listeners.is_empty() {
        let kind = needed.map_or("HTTP or HTTPS".to_owned(), |(protocol, port)| {
            format!("{protocol} on port {port}, which the redirect needs")
        });
        let cause = format!("{parent} does not listen for {kind}");
        return Some(Note::warning("MissingListener", cause, "add the listener, or correct `sectionName`"));
    }
    listeners.retain(|Listener { allowed_routes: allowed, .. }| {
        let mut kinds = allowed.kinds.iter().map(|kind| kind.kind_or(Kind::HttpRoute));
        let look_up = || store.namespace(&NamespacedName::new("", namespace.clone())).map(|it| &**it);
        (allowed.kinds.is_empty() || kinds.any(|kind| kind == Some(Kind::HttpRoute)))
            && allowed.namespaces.admit(namespace, "Same", &parent.namespace, look_up)
    });
    listeners.is_empty().then(|| {
        let cause = format!("{parent} takes no HTTPRoute from the namespace `{namespace}`");
        Note::warning(
            "NotAllowedByListeners",
            cause,
            "widen its `allowedRoutes`, or give the namespace its label",
        )
    })
}
