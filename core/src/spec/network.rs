//! Ranges of addresses: the one parser for flags, annotations and snippets, and which addresses are private.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

/// An address or a CIDR range. The standard library reads the address, and refuses the leading zeros that some
/// tools read as octal.
pub fn parse_network(text: &str) -> Option<IpNet> {
    let network = match text.split_once('/') {
        Some((address, length)) => IpNet::new(address.parse().ok()?, length.parse().ok()?).ok()?,
        None => text.parse::<IpAddr>().ok()?.into(),
    };
    // Clients' addresses are compared unmapped, so a mapped range would otherwise cover nobody.
    Some(match (network.addr().to_canonical(), network.prefix_len().checked_sub(96)) {
        (IpAddr::V4(address), Some(length)) => Ipv4Net::new(address, length).ok()?.trunc().into(),
        _ => network.trunc(),
    })
}

/// Whether no client on the internet can have this address: it is private, shared, link-local or loopback.
pub fn is_private_address(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let is_shared = matches!(address.octets(), [100, 64..=127, ..]);
            address.is_private() || is_shared || address.is_link_local() || address.is_loopback()
        }
        // Sidecars deliver from `::6`, as they do from 127.0.0.6.
        IpAddr::V6(address) => {
            address.is_unique_local() || address.is_unicast_link_local() || matches!(address.to_bits(), 1 | 6)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_read_unmapped_and_without_its_host_bits() {
        for text in ["10.0.0.0/8", "10.1.2.3/8", "::ffff:10.0.0.0/104", "::ffff:a00:0/104"] {
            assert_eq!(parse_network(text), "10.0.0.0/8".parse().ok(), "{text}");
        }
        assert_eq!(parse_network("::ffff:10.0.0.1"), "10.0.0.1/32".parse().ok());
        assert_eq!(["010.0.0.0/8", "10.0.0.0/33", "10.0.0.0/", ""].map(parse_network), [None; 4]);
    }

    #[test]
    fn private_addresses_are_those_of_both_families() {
        let is_private = |text: &str| is_private_address(text.parse().unwrap());
        let private =
            "10.0.0.1 172.31.0.1 192.168.0.1 100.127.0.1 127.0.0.6 ::1 fd00::1 fe80::1 ::ffff:10.0.0.1";
        assert!(private.split(' ').all(is_private));
        assert!(!"172.32.0.1 100.128.0.1 198.51.100.1 2001:db8::1 ::ffff:8.8.8.8".split(' ').any(is_private));
    }
}
