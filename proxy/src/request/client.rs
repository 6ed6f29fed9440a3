//! Who sent a request. One address serves lists, limits and logs, and only trusted proxies can change it.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderValue};
use ipnet::IpNet;

use super::{HostName, TlsSession, names};
use crate::spec::{Door, Settings};

/// What stands between the clients and the proxy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edge {
    pub trusted_proxies: Vec<IpNet>,
    pub ports: PublicPorts,
}

/// The ports that clients connect to, which need not be the ones that we listen on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicPorts {
    pub http: u16,
    pub https: u16,
}

impl Default for PublicPorts {
    fn default() -> Self {
        Self { http: 80, https: 443 }
    }
}

impl PublicPorts {
    pub fn of(self, secure: bool) -> u16 {
        if secure { self.https } else { self.http }
    }
}

impl Edge {
    pub fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&address))
    }
}

/// The other end of a connection, or the source that its PROXY header names.
#[derive(Debug)]
pub struct Peer {
    pub address: IpAddr,
    /// `address`, formatted once for all of the connection's requests.
    pub text: HeaderValue,
    /// Whether the connection is TLS, or stands for one that was.
    pub secure: bool,
    pub tls: Option<TlsSession>,
    /// Set when it came through a socket that Ingress does not share.
    pub own_port: Option<OwnPort>,
}

/// A Gateway's own socket.
#[derive(Clone, Copy, Debug)]
pub struct OwnPort {
    pub listening: u16,
    pub public: u16,
}

impl Peer {
    pub fn new(address: IpAddr, secure: bool) -> Self {
        let address = address.to_canonical();
        Self { address, text: address_text(address), secure, tls: None, own_port: None }
    }

    pub fn door(&self) -> Door {
        match self.own_port {
            Some(port) => Door::Port(port.listening),
            None if self.secure => Door::Https,
            None => Door::Http,
        }
    }

    /// The ports at the address that it connected to. `shared` are those of the Ingress address.
    pub(super) fn public_ports(&self, shared: PublicPorts) -> PublicPorts {
        match self.own_port {
            None => shared,
            Some(port) if self.secure => PublicPorts { https: port.public, ..PublicPorts::default() },
            Some(port) => PublicPorts { http: port.public, ..PublicPorts::default() },
        }
    }
}

#[derive(Clone, Debug)]
pub struct Client {
    pub address: IpAddr,
    pub text: HeaderValue,
    /// Whether the client used HTTPS, to us or to a trusted proxy.
    pub secure: bool,
    /// Whether the peer is a trusted proxy, whose forwarding headers are believed.
    pub behind_proxy: bool,
    /// Whether its word on the scheme, host and port is, which the table may grant to any peer.
    pub believed: bool,
    pub forwarded_host: Option<Box<HostName>>,
}

impl Client {
    pub fn identify(peer: &Peer, headers: &HeaderMap, edge: &Edge, settings: &Settings) -> Self {
        let behind_proxy = edge.trusts(peer.address);
        let mut client = Self {
            address: peer.address,
            text: peer.text.clone(),
            secure: peer.secure,
            behind_proxy,
            believed: behind_proxy || settings.believe_every_peer,
            forwarded_host: None,
        };
        let real =
            settings.real_address.as_ref().filter(|real| real.header.is_some() && real.covers(peer.address));
        if behind_proxy || real.is_some() {
            let header = real.and_then(|real| real.header.clone()).unwrap_or(names::X_FORWARDED_FOR);
            // Each proxy appends its own peer, so everything left of the first stranger is that stranger's word.
            let chain = headers.get_all(header).iter().rev();
            for hop in
                chain.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b',')).map_while(parse_hop)
            {
                client.address = hop;
                if !edge.trusts(hop) && !real.is_some_and(|real| real.covers(hop)) {
                    break;
                }
            }
            if client.address != peer.address {
                client.text = address_text(client.address);
            }
        }
        if client.believed {
            let first =
                |name| Some(headers.get(name)?.as_bytes().split(|byte| *byte == b',').next()?.trim_ascii());
            let proto = first(names::X_FORWARDED_PROTO).unwrap_or_default();
            let is_any =
                |schemes: [&[u8]; 2]| schemes.iter().any(|scheme| proto.eq_ignore_ascii_case(scheme));
            client.secure = is_any([b"https", b"wss"]) || (peer.secure && !is_any([b"http", b"ws"]));
            let host = first(names::X_FORWARDED_HOST).and_then(|host| HeaderValue::from_bytes(host).ok());
            client.forwarded_host = host.and_then(|host| HostName::parse(host).ok()).map(Box::new);
        }
        client
    }

    pub fn scheme(&self) -> &'static str {
        if self.secure { "https" } else { "http" }
    }
}

/// Some balancers add the client's port.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    let address = hop.parse().or_else(|_| hop.parse().map(|socket: SocketAddr| socket.ip()));
    address.ok().map(|address: IpAddr| address.to_canonical())
}

fn address_text(address: IpAddr) -> HeaderValue {
    HeaderValue::try_from(address.to_string()).expect("an IP address prints as visible ASCII")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn client(peer: &str, lines: &[&str]) -> String {
        let edge = Edge { trusted_proxies: vec!["10.0.0.0/8".parse().unwrap()], ..Edge::default() };
        let headers = lines.iter().map(|line| (names::X_FORWARDED_FOR, line.parse().unwrap())).collect();
        Client::identify(&Peer::new(peer.parse().unwrap(), false), &headers, &edge, &Settings::default())
            .address
            .to_string()
    }

    #[test]
    fn the_chain_is_read_from_the_right_up_to_the_first_stranger() {
        assert_eq!(client("10.0.0.1", &["198.51.100.1, 203.0.113.9", "10.0.0.2"]), "203.0.113.9");
        assert_eq!(client("::ffff:10.0.0.1", &["[2001:db8::1]:443"]), "2001:db8::1");
        assert_eq!(client("10.0.0.1", &["10.0.0.3, 10.0.0.2"]), "10.0.0.3");
    }

    #[test]
    fn nothing_left_of_an_unreadable_hop_is_believed() {
        assert_eq!(client("10.0.0.1", &["198.51.100.1, unknown, 10.0.0.2"]), "10.0.0.2");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_stranger_cannot_choose_its_address(claim in "(10\\.0\\.0\\.1|192\\.0\\.2\\.1|[, :x]){0,6}") {
            prop_assert_eq!(client("203.0.113.9", &[&claim]), "203.0.113.9");
            prop_assert_eq!(client("10.0.0.1", &[&format!("{claim}, 203.0.113.9")]), "203.0.113.9");
        }
    }
}
