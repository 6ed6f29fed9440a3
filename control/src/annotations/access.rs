//! Lists of client addresses.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use super::{Annotation, Closure, Group, NGINX, OnInvalid, Refusal, not_one_of};

pub(super) const GROUP: Group = Group {
    title: "Client addresses",
    introduction: "Each value is a comma-separated list of IP addresses and CIDR ranges. An empty value, or one bad \
                   item, makes the list invalid.",
    annotations: &[
        Annotation {
            name: "whitelist-source-range",
            doc: "The older name of `allowlist-source-range`.",
            ..ALLOW
        },
        ALLOW,
        Annotation {
            name: "denylist-source-range",
            doc: "These clients get 403, even if they are also allowed.",
            example: "203.0.113.0/24",
            parse: |value, settings| networks(value).map(|networks| settings.denied = networks),
            ..ALLOW
        },
    ],
};

const ALLOW: Annotation = Annotation {
    prefix: NGINX,
    name: "allowlist-source-range",
    doc: "Every other client gets 403. It wins over the older name.",
    example: "10.0.0.0/8, 2001:db8::1",
    on_invalid: OnInvalid::Close(Closure::Routes),
    parse: |value, settings| networks(value).map(|networks| settings.allowed = Some(networks)),
};

fn networks(list: &str) -> Result<Vec<IpNet>, Refusal> {
    let items = list.split(',').map(str::trim);
    items.map(|item| network(item).ok_or_else(|| not_one_of(item, "an IP address or a CIDR range"))).collect()
}

/// The address is read by the standard library, which refuses the leading zeros that some tools read as octal.
fn network(item: &str) -> Option<IpNet> {
    let network = match item.split_once('/') {
        Some((address, length)) => IpNet::new(address.parse().ok()?, length.parse().ok()?).ok()?,
        None => item.parse::<IpAddr>().ok()?.into(),
    };
    // Clients' addresses are compared unmapped, so a mapped range would otherwise cover nobody.
    Some(match (network.addr().to_canonical(), network.prefix_len().checked_sub(96)) {
        (IpAddr::V4(address), Some(length)) => Ipv4Net::new(address, length).ok()?.trunc().into(),
        _ => network.trunc(),
    })
}
