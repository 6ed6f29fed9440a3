//! Gives each listener a socket: one that Ingress has, one on its own port, or one behind its Gateway's Service.
//!
//! A Service's ports record which of ours each leads to. Every replica reads that record, and makes the same
//! choice for a port that is not in it yet, so a restart or a new leader moves nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use postern_core::request::PublicPorts;
use postern_core::spec::{BindId, HostPattern, ServicePort, Socket};

use super::ListenerId;
use super::error::{ConditionError, item};
use super::listeners::{Listener, Protocol, conflict};
use super::parents::Parent;
use crate::context::Report;
use crate::objects::gateway::{Body, Resource};
use crate::objects::{Kind, Port};
use crate::store::lookups::Reader;
use crate::{Code, Diagnostic, Field, GatewayOptions, NamespacedName, Provenance};

/// Below the ports that Linux gives to outgoing connections, and those of NodePort Services.
const PRIVATE_PORTS: Range<u16> = 20_000..30_000;
const MAX_SERVICE_NAME: usize = 63;

/// The port that clients use. TCP and UDP each have their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PublicPort {
    pub number: u16,
    pub is_udp: bool,
}

impl PublicPort {
    fn of(port: &Port) -> Option<Self> {
        Some(Self { number: port.number.or(port.udp_number)?, is_udp: port.number.is_none() })
    }

    /// Our own port with this number, for the same protocol.
    fn leading_to(self, number: u16) -> BindId {
        if self.is_udp { BindId::UdpPort(number) } else { BindId::Port(number) }
    }
}

/// The Service that a Gateway should have.
#[derive(Clone, Debug, PartialEq)]
pub struct ServiceWish {
    pub key: NamespacedName,
    /// From each public port to ours. When it is empty, a Service that exists is left as it is.
    pub ports: BTreeMap<PublicPort, u16>,
    /// If not, the Service only stays: it is not created, and takes no more than its ports from the Gateway.
    pub follows_gateway: bool,
}

/// What one Gateway's listeners may use.
struct Plan {
    shares: bool,
    service: Option<NamespacedName>,
    is_listed: bool,
    /// For a Gateway with no Service beside others that have one: the ports of the Ingress address, each with ours.
    exposed: Option<BTreeMap<PublicPort, u16>>,
    /// What its Service says today, less the ports that a more senior Gateway has.
    recorded: BTreeMap<PublicPort, u16>,
    chosen: BTreeMap<PublicPort, u16>,
}

pub(super) fn assign(
    parents: &mut [Parent],
    tcp: &[Socket],
    options: &GatewayOptions,
    reader: &mut Reader,
    report: &mut Report,
) {
    let reserved =
        BTreeSet::from_iter(options.fixed_ports().map(BindId::Port).chain(tcp.iter().map(|it| it.bind)));
    let mut taken = BTreeSet::from_iter(options.fixed_ports().chain(tcp.iter().map(|it| it.public_port)));
    let gateways = parents.iter_mut().enumerate().filter(|(_, parent)| parent.resource.kind == Kind::Gateway);
    let mut plans: BTreeMap<usize, Plan> = gateways
        .map(|(position, gateway)| (position, Plan::new(gateway, options, &mut taken, reader, report)))
        .collect();

    let mut claims = Claims::default();
    for position in 0..parents.len() {
        let gateway = parents[position].gateway;
        let Some(plan) = plans.get_mut(&gateway).filter(|_| parents[gateway].refusal.is_none()) else {
            continue;
        };
        for own in 0..parents[position].listeners.len() {
            let (id, listener) = ((position, own), &parents[position].listeners[own]);
            let outcome = match claims.of_port(id, parents) {
                Some(error) => Err(error),
                None if !listener.holds_its_name() => continue,
                None => plan
                    .bind(listener, options, &reserved, &mut taken)
                    .and_then(|bind| claims.stake(bind, id, parents, options)),
            };
            let Parent { resource, listeners, .. } = &mut parents[position];
            let listener = &mut listeners[own];
            let mut blame =
                |error: ConditionError| Some(error.of(resource, item("listeners", own)).reported(report));
            match outcome {
                Ok(bind @ (BindId::Port(port) | BindId::UdpPort(port)))
                    if reader.store.unbound_ports().contains_key(&bind) =>
                {
                    let (cause, fix) = (
                        format!("we cannot listen on the port {port}"),
                        "see the log, and free it or use another",
                    );
                    listener.bind = Some(bind);
                    listener.unbound =
                        blame(ConditionError::new("PortUnavailable", Code::ListenerRefused, cause, fix));
                }
                Ok(bind) => listener.bind = Some(bind),
                Err(_) if listener.is_conflicted() => {}
                Err(error) => listener.refusal = blame(error),
            }
        }
    }
    for (position, plan) in plans {
        parents[position].service = plan.wish(options);
    }
}

impl Plan {
    fn new(
        gateway: &mut Parent,
        options: &GatewayOptions,
        taken: &mut BTreeSet<u16>,
        reader: &mut Reader,
        report: &mut Report,
    ) -> Self {
        let key = gateway.resource.key();
        let may_have_one = options.is_offline || reader.store.provenance() == Provenance::Cluster;
        let template = options.services.as_ref().filter(|_| may_have_one);
        let mut service = template.map(|template| service_key(template, &key));
        let existing = service.as_ref().and_then(|key| reader.service(key));
        let (is_listed, is_named) = (options.orders_services(&key.namespace), options.shared.contains(&key));
        if service.is_some() && !is_listed && gateway.refusal.is_none() {
            match existing {
                Some(_) => report.add(only_kept(&gateway.resource)),
                None if is_named => {}
                None => {
                    gateway.refusal = needs_listing(&gateway.resource).map(|error| error.reported(report))
                }
            }
        }
        // A Service would move a shared Gateway to another address. A refused one must not show the Ingress address.
        let stays_shared = existing.is_none() && (is_named || !is_listed) && gateway.refusal.is_none();
        let exposed = template.filter(|_| stays_shared).and_then(|template| exposed_ports(template, reader));
        service.take_if(|_| stays_shared);
        let ports = existing.into_iter().flat_map(|it| &*it.spec.ports);
        let recorded = ports.filter_map(|port| match (PublicPort::of(port)?, port.target.as_ref()?) {
            (public, ServicePort::Number(target_port))
                if PRIVATE_PORTS.contains(target_port) && taken.insert(*target_port) =>
            {
                Some((public, *target_port))
            }
            _ => None,
        });
        let shares = service.is_none() || is_named;
        Self { shares, recorded: recorded.collect(), service, is_listed, exposed, chosen: BTreeMap::new() }
    }

    fn bind(
        &mut self,
        listener: &Listener,
        options: &GatewayOptions,
        reserved: &BTreeSet<BindId>,
        taken: &mut BTreeSet<u16>,
    ) -> Result<BindId, ConditionError> {
        let (public, port, is_tls) =
            (listener.public_port(), listener.port, listener.protocol == Some(Protocol::Tls));
        let unavailable = |cause: String, fix: &str| {
            ConditionError::new("PortUnavailable", Code::ListenerRefused, cause, fix).so("it is not served")
        };
        let is_shared_port = |secure| {
            self.shares
                && !public.is_udp
                && [options.public_ports, PublicPorts::default()].iter().any(|it| it.of(secure) == port)
        };
        if is_shared_port(is_tls) && listener.protocol != Some(Protocol::Tcp) {
            self.chosen.extend(options.listening.map(|ports| (public, ports.of(is_tls))));
            return Ok(if is_tls { BindId::Https } else { BindId::Http });
        }
        if is_shared_port(false) || is_shared_port(true) {
            let cause =
                format!("the port {port} is shared with Ingress, which speaks another protocol there");
            return Err(unavailable(cause, "use 80 for HTTP, 443 for HTTPS and TLS, or another port"));
        }
        let Some(service) = &self.service else {
            let Some(port) =
                self.exposed.as_ref().map_or(Some(port), |exposed| exposed.get(&public).copied())
            else {
                let cause = format!("the Gateway shares the Ingress address, which has no port {port}");
                let fix = "use 80 or 443, have the operator add the port to postern's Service, or put the listener \
                           in a Gateway with its own address (see `--gateway-service-namespaces`)";
                return Err(unavailable(cause, fix));
            };
            let fix = "use 80 or 443 for the sockets of `--http-addr` and `--https-addr`, or a free port";
            return Some(public.leading_to(port))
                .filter(|bind| !reserved.contains(bind))
                .ok_or_else(|| unavailable(format!("we already listen on the port {port}"), fix));
        };
        let known = self.chosen.get(&public).or(self.recorded.get(&public)).copied();
        let target_port = known.or_else(|| {
            let start = fingerprint(&format!("{service}:{port}")) as usize % PRIVATE_PORTS.len();
            PRIVATE_PORTS
                .cycle()
                .skip(start)
                .take(PRIVATE_PORTS.len())
                .find(|candidate| taken.insert(*candidate))
        });
        let target_port = target_port
            .ok_or_else(|| unavailable("all of our ports are taken".to_owned(), "remove other listeners"))?;
        self.chosen.insert(public, target_port);
        Ok(public.leading_to(target_port))
    }

    /// A Gateway that has only shared sockets needs no Service.
    fn wish(self, options: &GatewayOptions) -> Option<ServiceWish> {
        let is_shared = |target_port: &u16| {
            options.listening.is_some_and(|ports| [ports.http, ports.https].contains(target_port))
        };
        let key = self.service.filter(|_| !self.shares || !self.chosen.values().all(is_shared))?;
        Some(ServiceWish { key, ports: self.chosen, follows_gateway: self.is_listed })
    }
}

/// The listeners that came first.
#[derive(Default)]
struct Claims {
    /// By Gateway and public port.
    ports: HashMap<(usize, PublicPort), ListenerId>,
    binds: HashMap<BindId, ListenerId>,
    names: HashMap<(BindId, HostPattern), ListenerId>,
}

impl Claims {
    /// A ListenerSet's listener of another protocol conflicts, even if we would not have served that protocol.
    fn of_port(&self, (parent, own): ListenerId, parents: &[Parent]) -> Option<ConditionError> {
        let listener = &parents[parent].listeners[own];
        let &(first, its_own) = self.ports.get(&(parents[parent].gateway, listener.public_port()))?;
        let competitor = &parents[first].listeners[its_own];
        (first != parent && listener.protocol != competitor.protocol)
            .then(|| conflict("ProtocolConflict", &parents[first].resource, competitor))
    }

    fn stake(
        &mut self,
        bind: BindId,
        id: ListenerId,
        parents: &[Parent],
        options: &GatewayOptions,
    ) -> Result<BindId, ConditionError> {
        let (listener, name) =
            (&parents[id.0].listeners[id.1], (bind, parents[id.0].listeners[id.1].hostname.clone()));
        for &(parent, own) in self.binds.get(&bind).into_iter().chain(self.names.get(&name)) {
            let competitor = &parents[parent].listeners[own];
            if let Some(reason) = listener.conflict_with(competitor) {
                let mut error = conflict(reason, &parents[parent].resource, competitor);
                if parents[parent].gateway != parents[id.0].gateway {
                    let flag = if options.services.is_some() {
                        "--gateway-service-namespaces"
                    } else {
                        "--gateway-services"
                    };
                    Arc::make_mut(&mut error.diagnostic).fix +=
                        &format!(", or each Gateway an address of its own with `{flag}`");
                }
                return Err(error);
            }
        }
        self.ports.entry((parents[id.0].gateway, listener.public_port())).or_insert(id);
        self.binds.entry(bind).or_insert(id);
        self.names.insert(name, id);
        Ok(bind)
    }
}

/// `None` when the files do not hold our Service. A `targetPort` by name is taken to be the port's own number.
fn exposed_ports(template: &NamespacedName, reader: &mut Reader) -> Option<BTreeMap<PublicPort, u16>> {
    let Some(service) = reader.service(template) else {
        return (reader.store.provenance() == Provenance::Cluster).then(BTreeMap::new);
    };
    let ports = service.spec.ports.iter().filter_map(|port| match (PublicPort::of(port)?, &port.target) {
        (public, Some(ServicePort::Number(target_port))) => Some((public, *target_port)),
        (public, _) => Some((public, public.number)),
    });
    Some(ports.collect())
}

/// Why a Gateway whose namespace is not listed cannot share the Ingress address either.
fn needs_listing(resource: &Resource) -> Option<ConditionError> {
    let Body::Gateway(gateway) = &resource.body else { return None };
    let (reason, field) = if !gateway.addresses.is_empty() {
        ("UnsupportedAddress", "addresses")
    } else if !gateway.infrastructure.labels.is_empty() || !gateway.infrastructure.annotations.is_empty() {
        ("InvalidParameters", "infrastructure")
    } else {
        return None;
    };
    let cause =
        format!("`{field}` needs a load balancer, which this namespace may not order, so it is not served");
    let fix = format!("remove `{field}` to share the Ingress address, or {}", listing_fix(resource));
    Some(
        ConditionError::new(reason, Code::GatewayRefused, cause, fix)
            .of(resource, Field::Other(format!("spec.{field}").into())),
    )
}

fn only_kept(resource: &Resource) -> Diagnostic {
    let cause = "this namespace may not order a load balancer, so the Gateway's Service stays but no longer follows \
                 `addresses` or `infrastructure`, and is not made again if it is deleted";
    resource.blame(
        Field::Other("spec".into()),
        Diagnostic::new(Code::GatewayServiceKept, cause, listing_fix(resource)),
    )
}

fn listing_fix(resource: &Resource) -> String {
    format!("have the operator add `{}` to `--gateway-service-namespaces`", resource.metadata.namespace)
}

/// `postern-shop-1a2b3c4d5e6f` for the Gateway `shop`. The digits tell namespaces, and names cut short, apart.
fn service_key(template: &NamespacedName, gateway: &NamespacedName) -> NamespacedName {
    let digits = format!("-{:012x}", fingerprint(&format!("{template}/{gateway}")) >> 16);
    let mut stem = format!("{}-{}", template.name, gateway.name.replace('.', "-"));
    stem.truncate(MAX_SERVICE_NAME - digits.len());
    template.sibling(&(stem + &digits).into())
}

/// It names Services, so it must be the same in every release, and not be for a tenant to forge.
fn fingerprint(text: &str) -> u64 {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
    digest.as_ref().iter().take(8).fold(0, |print, byte| print << 8 | u64::from(*byte))
}
