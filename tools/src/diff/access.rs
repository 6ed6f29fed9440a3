//! Compares the rules on who may use a route. A change that can admit someone who was refused is a loss.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use postern_core::spec::{
    AccessPolicies, AccessRule, AddressRule, BasicAuth, ClientAuth, ClientLimits, Demand, ExternalAuth,
    Firewall, Jwt, KeyedLimit, Policies, RealIp, RemoteHost, Satisfy, Step, Verdict, ZoneLimits,
};

use super::across::is_seen_by_requests;

/// The policies of a request's route and of its host.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub route: &'a Policies,
    pub host: Option<&'a Policies>,
    /// What a Gateway's listener asks of a client's certificate.
    pub listener: Option<&'a ClientAuth>,
}

pub struct AccessChange {
    pub is_loss: bool,
    /// A clause, such as "basic auth is gone".
    pub what: String,
}

impl<'a> Rules<'a> {
    pub fn both(self) -> impl Iterator<Item = &'a Policies> {
        [self.route].into_iter().chain(self.host)
    }

    fn client_auth(self) -> Option<&'a ClientAuth> {
        self.both().find_map(|policies| policies.routing.client_auth.as_deref()).or(self.listener)
    }

    /// The steps that may refuse a request. A route may have those of its host as its own.
    fn denials(self, is_across: bool) -> Vec<&'a Step> {
        let steps = self.both().flat_map(|policies| &policies.routing.script);
        steps.filter(|step| step.may_deny() && !(is_across && is_seen_by_requests(step))).collect()
    }

    fn layers(self) -> Vec<Layer<'a>> {
        self.route
            .access
            .layers()
            .filter(|layer| layer.own_rules().next().is_some())
            .map(Layer::new)
            .collect()
    }

    fn real_ip(self) -> Option<&'a RealIp> {
        self.both().find_map(|policies| policies.routing.real_ip.as_deref())
    }
}

/// The access rules that one `satisfy` holds for, so that each can be compared with its counterpart.
#[derive(Default)]
struct Layer<'a> {
    limits: Option<&'a ClientLimits>,
    zone_limits: Option<&'a ZoneLimits>,
    firewall: Option<&'a Firewall>,
    addresses: &'a [AddressRule],
    basic_auth: Option<&'a BasicAuth>,
    jwt: Option<&'a Jwt>,
    external_auth: Option<&'a ExternalAuth>,
    keyed_limits: Option<&'a [KeyedLimit]>,
    /// How many `satisfy` combines.
    combined: usize,
    any_one_suffices: bool,
}

impl<'a> Layer<'a> {
    fn new(access: &'a AccessPolicies) -> Self {
        let combined = access.own_rules().filter(|rule| rule.counts_for_satisfy()).count();
        let mut found = Self {
            combined,
            any_one_suffices: access.satisfy == Satisfy::Any && combined > 1,
            ..Self::default()
        };
        for rule in access.own_rules() {
            match rule {
                // They run while the request is routed, and belong to no layer.
                AccessRule::Closed(_) | AccessRule::ClientCertificate(_) | AccessRule::Script(_) => {}
                AccessRule::Limits(limits) => found.limits = Some(limits),
                AccessRule::ZoneLimits(limits) => found.zone_limits = Some(limits),
                AccessRule::Firewall(firewall) => found.firewall = Some(firewall),
                AccessRule::Addresses(rules) => found.addresses = rules,
                AccessRule::BasicAuth(auth) => found.basic_auth = Some(auth),
                AccessRule::Jwt(jwt) => found.jwt = Some(jwt),
                AccessRule::ExternalAuth(auth) => found.external_auth = Some(auth),
                AccessRule::KeyedLimits(limits) => found.keyed_limits = Some(limits),
            }
        }
        found
    }

    fn changes(&self, after: &Self) -> Vec<AccessChange> {
        let limits = [
            presence("the rate limit", self.limits, after.limits, |old, new| {
                (*old != ClientLimits { owner: old.owner.clone(), ..new.clone() })
                    .then(|| other("the rate limit is different"))
            }),
            presence("a shared limit", self.zone_limits, after.zone_limits, |old, new| {
                (old != new).then(|| other("a shared limit is different"))
            }),
            presence("a limit by key", self.keyed_limits, after.keyed_limits, |old, new| {
                (old != new).then(|| other("a limit by key is different"))
            }),
        ];
        let rules = [
            presence("the firewall", self.firewall, after.firewall, |old, new| {
                let is_laxer = old.sources.iter().any(|source| !new.sources.contains(source));
                let change = is_laxer.then(|| loss("some of the firewall's rules are gone or changed"));
                change.or((old.sources != new.sources).then(|| other("the firewall has more rules")))
            }),
            addresses(self.addresses, after.addresses),
            presence("basic auth", self.basic_auth, after.basic_auth, |old, new| {
                (old != new).then(|| other("basic auth has other users, passwords or another realm"))
            }),
            presence("the check of tokens", self.jwt, after.jwt, jwt),
            presence("external auth", self.external_auth, after.external_auth, external_auth),
            satisfy(self, after),
        ];
        // Limits slow clients down, and keep none out.
        rules
            .into_iter()
            .flatten()
            .chain(limits.into_iter().flatten().map(|change| other(change.what)))
            .collect()
    }
}

/// `is_across` is whether one side is an Ingress and the other is not. A snippet's refusal then need have no twin, and
/// is judged by the requests that it refuses, where those show all of it.
pub fn changes(old: Rules, new: Rules, is_across: bool) -> Vec<AccessChange> {
    let (mut before, mut after) = (old.layers(), new.layers());
    before.retain(|layer| {
        let twin = after.iter().position(|other| layer.changes(other).is_empty());
        twin.map(|position| after.remove(position)).is_none()
    });
    // The route's own layer is the last on both sides.
    let of_layers = (0..before.len().max(after.len()))
        .flat_map(|_| before.pop().unwrap_or_default().changes(&after.pop().unwrap_or_default()));
    let first = [
        real_ip(old.real_ip(), new.real_ip()),
        presence("the check of client certificates", old.client_auth(), new.client_auth(), client_auth),
    ];
    first
        .into_iter()
        .flatten()
        .chain(of_layers)
        .chain(denials(&old.denials(is_across), &new.denials(is_across)))
        .collect()
}

fn loss(what: impl Into<String>) -> AccessChange {
    AccessChange { is_loss: true, what: what.into() }
}

fn other(what: impl Into<String>) -> AccessChange {
    AccessChange { is_loss: false, what: what.into() }
}

fn presence<T: ?Sized>(
    name: &str,
    old: Option<&T>,
    new: Option<&T>,
    compare: impl FnOnce(&T, &T) -> Option<AccessChange>,
) -> Option<AccessChange> {
    match (old, new) {
        (None, None) => None,
        (Some(_), None) => Some(loss(format!("{name} is gone"))),
        (None, Some(_)) => Some(other(format!("{name} is new"))),
        (Some(old), Some(new)) => compare(old, new),
    }
}

fn real_ip(old: Option<&RealIp>, new: Option<&RealIp>) -> Option<AccessChange> {
    (old != new).then(|| other("other peers may name the client's address"))
}

fn client_auth(old: &ClientAuth, new: &ClientAuth) -> Option<AccessChange> {
    let is_laxer = matches!(
        (old.demand, new.demand),
        (Demand::Required, Demand::Optional | Demand::Unchecked) | (Demand::Optional, Demand::Unchecked)
    );
    if is_laxer || (old.subject.is_some() && new.subject.is_none()) {
        return Some(loss("the check of client certificates is laxer"));
    }
    (old != new).then(|| other("the check of client certificates is different"))
}

fn jwt(old: &Jwt, new: &Jwt) -> Option<AccessChange> {
    if old.issuer != new.issuer || new.audiences.iter().any(|audience| !old.audiences.contains(audience)) {
        return Some(loss("tokens of another issuer or audience are admitted"));
    }
    (old != new).then(|| other("the check of tokens has other keys or settings"))
}

fn external_auth(old: &ExternalAuth, new: &ExternalAuth) -> Option<AccessChange> {
    // The address may hold a credential, so it is not shown. How the service is reached is transport.
    let address = |auth: &ExternalAuth| {
        let name = match &auth.service.host {
            RemoteHost::Named { name, .. } => Some(name.clone()),
            RemoteHost::Same => None,
        };
        (auth.service.is_https, name, auth.service.target.clone())
    };
    if address(old) != address(new) {
        return Some(other("external auth asks another URL"));
    }
    let rest = ExternalAuth { service: old.service.clone(), ..new.clone() };
    (*old != rest).then(|| other("external auth has other settings"))
}

/// Compares whom the lists admit, not how they are written.
fn addresses(old: &[AddressRule], new: &[AddressRule]) -> Option<AccessChange> {
    if old == new {
        return None;
    }
    let admits = |rules: &[AddressRule], client| {
        rules.iter().find(|rule| rule.covers(client)).is_none_or(|rule| rule.verdict == Verdict::Allow)
    };
    // A verdict can change only where a network starts or ends.
    let networks = old.iter().chain(new).filter_map(|rule| rule.network);
    let edges = networks.flat_map(|network| [network.network(), next(network.broadcast())]);
    let edges = edges.chain([Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()]);
    let only_in =
        |these, those| edges.clone().find(|client| admits(these, *client) && !admits(those, *client));
    match (only_in(new, old), only_in(old, new)) {
        (Some(_), _) if new.is_empty() => Some(loss("the address list is gone")),
        (Some(client), _) => Some(loss(format!("the address list admits more clients, such as {client}"))),
        (None, Some(_)) if old.is_empty() => Some(other("the address list is new")),
        (None, Some(client)) => {
            Some(other(format!("the address list refuses more clients, such as {client}")))
        }
        (None, None) => None,
    }
}

fn next(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits().saturating_add(1)).into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits().saturating_add(1)).into(),
    }
}

fn satisfy(old: &Layer, new: &Layer) -> Option<AccessChange> {
    match (old.any_one_suffices, new.any_one_suffices) {
        (false, true) if old.combined > 0 => Some(loss("any one access rule now suffices")),
        (true, true) if new.combined > old.combined => Some(loss("one more access rule suffices on its own")),
        (true, false) if new.combined > 1 => Some(other("every access rule must now pass")),
        _ => None,
    }
}

fn denials(old: &[&Step], new: &[&Step]) -> Option<AccessChange> {
    if old.iter().any(|step| !new.contains(step)) {
        return Some(loss("a rule that refuses some requests is gone or changed"));
    }
    new.iter().any(|step| !old.contains(step)).then(|| other("a rule that refuses some requests is new"))
}
