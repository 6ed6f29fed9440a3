//! Compares the rules on who may use a route. A change that can admit someone who was refused is a loss.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use postern_core::spec::{
    AccessRule, AddressRule, BasicAuth, ClientAuth, ClientLimits, Demand, ExternalAuth, Firewall, Policies,
    RealIp, RemoteHost, Satisfy, Step, Verdict, ZoneLimits,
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

    fn by_kind(self) -> ByKind<'a> {
        let mut found = ByKind::default();
        // A host has no access phase of its own.
        let of_host = self.host.into_iter().flat_map(|host| host.routing.rules());
        for rule in self.route.access_rules().chain(of_host) {
            match rule {
                // It shows in the response, which is compared by itself.
                AccessRule::Closed(_) => {}
                AccessRule::ClientCertificate(auth) => found.client_auth = found.client_auth.or(Some(auth)),
                AccessRule::Script(steps) => {
                    found.denials.extend(steps.iter().filter(|step| step.may_deny()))
                }
                AccessRule::Limits(limits) => found.limits = Some(limits),
                AccessRule::ZoneLimits(limits) => found.zone_limits = Some(limits),
                AccessRule::Firewall(firewall) => found.firewall = Some(firewall),
                AccessRule::Addresses(rules) => found.addresses = rules,
                AccessRule::BasicAuth(auth) => found.basic_auth = Some(auth),
                AccessRule::ExternalAuth(auth) => found.external_auth = Some(auth),
            }
        }
        ByKind { client_auth: found.client_auth.or(self.listener), ..found }
    }

    fn real_ip(self) -> Option<&'a RealIp> {
        self.both().find_map(|policies| policies.routing.real_ip.as_deref())
    }

    /// How many `satisfy` combines.
    fn combined(self) -> usize {
        self.route.access_rules().filter(|rule| rule.counts_for_satisfy()).count()
    }

    fn any_one_suffices(self) -> bool {
        self.route.access.satisfy == Satisfy::Any && self.combined() > 1
    }
}

/// One side's access rules, so that each can be compared with its counterpart.
#[derive(Default)]
struct ByKind<'a> {
    client_auth: Option<&'a ClientAuth>,
    denials: Vec<&'a Step>,
    limits: Option<&'a ClientLimits>,
    zone_limits: Option<&'a ZoneLimits>,
    firewall: Option<&'a Firewall>,
    addresses: &'a [AddressRule],
    basic_auth: Option<&'a BasicAuth>,
    external_auth: Option<&'a ExternalAuth>,
}

/// `is_across` is whether one side is an Ingress and the other is not. A snippet's refusal then has no twin, and
/// is judged by the requests that it refuses, where those show all of it.
pub fn changes(old: Rules, new: Rules, is_across: bool) -> Vec<AccessChange> {
    let [before, after] = [old, new].map(|rules| {
        let mut rules = rules.by_kind();
        rules.denials.retain(|step| !is_across || !is_seen_by_requests(step));
        rules
    });
    let limits = presence("the rate limit", before.limits, after.limits, |old, new| {
        (old != new).then(|| other("the rate limit is different"))
    });
    let zones = presence("a shared limit", before.zone_limits, after.zone_limits, |old, new| {
        (old != new).then(|| other("a shared limit is different"))
    });
    let all = [
        real_ip(old.real_ip(), new.real_ip()),
        presence("the firewall", before.firewall, after.firewall, |old, new| {
            let is_laxer = old.sources.iter().any(|source| !new.sources.contains(source));
            let change = is_laxer.then(|| loss("some of the firewall's rules are gone or changed"));
            change.or((old.sources != new.sources).then(|| other("the firewall has more rules")))
        }),
        presence("the check of client certificates", before.client_auth, after.client_auth, client_auth),
        addresses(before.addresses, after.addresses),
        presence("basic auth", before.basic_auth, after.basic_auth, |old, new| {
            (old != new).then(|| other("basic auth has other users, passwords or another realm"))
        }),
        presence("external auth", before.external_auth, after.external_auth, external_auth),
        satisfy(old, new),
        denials(&before.denials, &after.denials),
        // They slow clients down, and keep none out.
        limits.map(|change| other(change.what)),
        zones.map(|change| other(change.what)),
    ];
    all.into_iter().flatten().collect()
}

fn loss(what: impl Into<String>) -> AccessChange {
    AccessChange { is_loss: true, what: what.into() }
}

fn other(what: impl Into<String>) -> AccessChange {
    AccessChange { is_loss: false, what: what.into() }
}

fn presence<T>(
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

fn satisfy(old: Rules, new: Rules) -> Option<AccessChange> {
    match (old.any_one_suffices(), new.any_one_suffices()) {
        (false, true) if old.combined() > 0 => Some(loss("any one access rule now suffices")),
        (true, true) if new.combined() > old.combined() => {
            Some(loss("one more access rule suffices on its own"))
        }
        (true, false) if new.combined() > 1 => Some(other("every access rule must now pass")),
        _ => None,
    }
}

fn denials(old: &[&Step], new: &[&Step]) -> Option<AccessChange> {
    if old.iter().any(|step| !new.contains(step)) {
        return Some(loss("a rule that refuses some requests is gone or changed"));
    }
    (old != new).then(|| other("a rule that refuses some requests is new"))
}
