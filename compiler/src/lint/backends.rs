//! Services that exist and have the port, and still have nowhere to send a request.

use foldhash::HashSet;
use postern_core::spec::{BackendId, Destination, Reason, Route, Spec};

use super::{blame, counted};
use crate::destinations::listed_endpoints;
use crate::diagnostic::quoted;
use crate::objects::Kind;
use crate::{Code, Diagnostic, NamespacedName, Store};

/// A backend is reported once for each object that uses it.
pub(super) fn analyse(spec: &Spec, store: &Store, found: &mut Vec<Diagnostic>) {
    let mut reported = HashSet::default();
    for route in spec.hosts().flat_map(|host| &host.routes) {
        // A canary without endpoints merely gets no traffic, and a fallback backend serves in the backend's place.
        let targets = route.targets().iter().filter(|it| {
            it.canary.is_none() && it.refusal().is_none() && route.policies.backend.fallback_backend.is_none()
        });
        for id in targets.map(|target| &target.backend) {
            let is_empty = spec.backends.value(id) == Some(&Destination::Unavailable(Reason::NoEndpoints));
            if is_empty && reported.insert((id, &route.origin.object)) {
                found.push(blame(&route.origin, why_empty(id, route, store)));
            }
        }
    }
}

fn why_empty(id: &BackendId, route: &Route, store: &Store) -> Diagnostic {
    let slices = store.slices_of(&NamespacedName::new(id.namespace.clone(), id.service.clone()));
    let has_endpoints = slices.iter().any(|slice| slice.endpoints.len() + slice.unready.len() > 0);
    let (service, port) = (quoted(&id.service), quoted(&id.port.to_string()));
    let (code, error, fix) = match listed_endpoints(id, store).len() {
        0 if has_endpoints => (
            Code::PortNotOffered,
            format!("has endpoints, but none offers its port {port}"),
            "make the Service's `targetPort` a port of the pods; in a hand-written EndpointSlice, give the port \
             the name that it has in the Service",
        ),
        0 => {
            (Code::NoEndpoints, "has no endpoints".to_owned(), "check that its selector matches running pods")
        }
        listed => (
            Code::NoEndpoints,
            format!("has {}, and none is ready", counted(listed, "endpoint", "endpoints")),
            "see why its pods fail their readiness probe",
        ),
    };
    let effect = match route.targets().iter().filter(|it| it.canary.is_none()).count() {
        _ if Kind::is_relayed(route.origin.object.kind) => "its connections are closed",
        1 => "the route returns 503",
        _ => "its share of the requests gets 503",
    };
    Diagnostic::new(code, format!("the Service {service} {error}, so {effect}"), fix)
}
