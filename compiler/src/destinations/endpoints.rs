//! Where one backend's traffic goes. The cost depends on that Service alone, not on the size of the table.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use postern_core::spec::{BackendId, Destination, Name, Reason, ServicePort, Spec, Via};

use super::Isolation;
use crate::objects::{EndpointSlice, Family, Port, Service};
use crate::{NamespacedName, Options, Provenance, Store};

/// An endpoint as Kubernetes has it, whether or not it gets traffic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ListedEndpoint {
    pub address: SocketAddr,
    pub readiness: Readiness,
    pub pod: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    Ready,
    /// Still serving, so it gets traffic when no other is ready.
    Terminating,
    NotReady,
}

/// Every endpoint that Kubernetes lists for each backend, ready or not.
pub type Listings = BTreeMap<BackendId, Vec<ListedEndpoint>>;

pub fn listings(spec: &Spec, store: &Store) -> Listings {
    spec.backends.keys().map(|id| (id.clone(), listed_endpoints(id, store))).collect()
}

pub fn destination(id: &BackendId, store: &Store, options: &Options) -> Destination {
    resolve(id, store, options).unwrap_or_else(Destination::Unavailable)
}

/// Sorted, each address once.
pub fn listed_endpoints(id: &BackendId, store: &Store) -> Vec<ListedEndpoint> {
    let key = NamespacedName::new(id.namespace.clone(), id.service.clone());
    let service = store.service(&key).filter(|_| id.via != Via::Dns);
    let mut listed = Vec::new();
    for slice in store.slices_of(&key) {
        let Some(port) = service.and_then(|it| slice_port(it, id, slice)) else { continue };
        let serving = slice.endpoints.iter();
        let serving =
            serving.map(|it| (it.address, if it.ready { Readiness::Ready } else { Readiness::Terminating }));
        let all = serving.chain(slice.unready.iter().map(|address| (*address, Readiness::NotReady)));
        let pods = BTreeMap::from_iter(slice.pods.iter().cloned());
        listed.extend(all.map(|(ip, readiness)| ListedEndpoint {
            address: SocketAddr::new(ip, port),
            readiness,
            pod: pods.get(&ip).cloned(),
        }));
    }
    listed.sort_unstable();
    listed.dedup_by_key(|endpoint| endpoint.address);
    listed
}

/// An ExternalName is only a DNS alias, so it need not list a port that is given by number.
pub(crate) fn external_port(service: &Service, id: &BackendId) -> Option<u16> {
    match id.port {
        ServicePort::Number(number) => Some(number),
        ServicePort::Name(_) => service.port_via(&id.port, id.via)?.number_via(id.via),
    }
}

pub(crate) fn resolves_external_names(store: &Store, options: &Options) -> bool {
    !options.disable_external_name
        && (store.provenance() == Provenance::Files
            || options.allow_external_name
            || options.may_serve_nginx())
}

/// For a route whose ExternalName is refused for being one.
pub(crate) fn external_name_fix(options: &Options) -> &'static str {
    match options.disable_external_name {
        true => "use a Service with endpoints, or drop `--disable-svc-external-name`",
        false => "pass `--allow-external-name` if every tenant may reach any outside host through the proxy",
    }
}

fn resolve(id: &BackendId, store: &Store, options: &Options) -> Result<Destination, Reason> {
    if let (Via::Dns, ServicePort::Number(port)) = (id.via, &id.port) {
        return Ok(Destination::External { host: id.service.clone(), port: *port });
    }
    let key = NamespacedName::new(id.namespace.clone(), id.service.clone());
    let service = store.service(&key).ok_or(Reason::NoService)?;
    let mut isolation = Isolation::new(store, options);
    if let Some(host) = &service.spec.external_name {
        // Each route is also checked by its own dialect, but a Service can change before the table does.
        if !resolves_external_names(store, options) {
            return Err(Reason::UnsupportedBackend);
        }
        let port = external_port(service, id).ok_or(Reason::NoPort)?;
        isolation.external_name(&id.namespace, host).map_err(|_| Reason::ForbiddenDestination)?;
        return Ok(Destination::External { host: host.clone(), port });
    }
    let port = service.port_via(&id.port, id.via).ok_or(Reason::NoPort)?;
    // kube-proxy would send some of the cluster IP's traffic to a refused endpoint.
    if let (Via::ClusterIp, Some(address), Some(number)) = (id.via, service.spec.cluster_ip, port.number)
        && isolation.refusal(&key).is_none()
    {
        return Ok(Destination::Endpoints([SocketAddr::new(address, number)].into()));
    }

    // Ready endpoints come before terminating ones, and then the primary family before the other: a
    // dual-stack pod is listed in both, and would get two shares. Only the best group is used.
    let mut candidates = Vec::new();
    for slice in store.slices_of(&key) {
        let Some(number) = slice_port(service, id, slice) else { continue };
        candidates.extend(slice.endpoints.iter().map(|endpoint| {
            let group = (!endpoint.ready, Family::of(endpoint.address) != service.spec.primary_family);
            (group, SocketAddr::new(endpoint.address, number))
        }));
    }
    let if_empty = if candidates.is_empty() { Reason::NoEndpoints } else { Reason::ForbiddenDestination };
    candidates.retain(|(_, address)| isolation.endpoint(&id.namespace, address.ip()).is_ok());
    candidates.sort_unstable();
    candidates.dedup();
    let best = candidates.chunk_by(|a, b| a.0 == b.0).next().ok_or(if_empty)?;
    let best = Vec::from_iter(best.iter().map(|(_, address)| *address));
    let (slices, follows_hints) =
        (store.slices_of(&key), service.spec.prefers_near || options.follows_all_hints);
    let on_node =
        || hinted_for(options.node.as_ref()?, &best, slices.iter().flat_map(|slice| &slice.node_hints));
    let in_zone = || hinted_for(options.zone.as_ref()?, &best, slices.iter().flat_map(|slice| &slice.hints));
    let near = follows_hints.then(|| on_node().or_else(in_zone)).flatten();
    Ok(Destination::Endpoints(near.unwrap_or(best).into()))
}

/// As kube-proxy does, it trusts the hints only if every endpoint has one and some name this zone or node.
fn hinted_for<'a>(
    place: &str,
    endpoints: &[SocketAddr],
    hints: impl Iterator<Item = &'a (IpAddr, Name)>,
) -> Option<Vec<SocketAddr>> {
    let mut is_near = BTreeMap::<IpAddr, bool>::new();
    for (address, hinted) in hints {
        *is_near.entry(*address).or_default() |= hinted == place;
    }
    endpoints.iter().all(|it| is_near.contains_key(&it.ip())).then_some(())?;
    Some(Vec::from_iter(endpoints.iter().filter(|it| is_near[&it.ip()]).copied()))
        .filter(|near| !near.is_empty())
}

/// The number of the slice's port with the Service port's name, or with the name that one of the two had
/// until a rename that has not reached the other. A slice that was written by hand may name or list no port, and
/// then the Service's `targetPort` is used.
fn slice_port(service: &Service, id: &BackendId, slice: &EndpointSlice) -> Option<u16> {
    let wanted = service.port_via(&id.port, id.via)?;
    let is_renamed = |port: &&Port| {
        (wanted.former_name.as_ref() == Some(&port.name) || port.former_name.as_ref() == Some(&wanted.name))
            && service.spec.ports.iter().all(|other| other.name != port.name)
    };
    let ports = || slice.ports.iter();
    match ports().find(|port| port.name == wanted.name).or_else(|| ports().find(is_renamed)) {
        Some(port) => port.number_via(id.via),
        None if ports().all(|port| port.name.is_empty()) => match wanted.target {
            Some(ServicePort::Number(target @ 1..)) => Some(target),
            Some(ServicePort::Name(_)) => None,
            _ => wanted.number_via(id.via),
        },
        None => None,
    }
}
