//! Who sent a request. One address serves lists, limits and logs, and only trusted proxies can change it.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderValue};
use ipnet::IpNet;

use super::names;

/// What stands between the clients and the proxy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edge {
    pub trusted_proxies: Vec<IpNet>,
    /// The ports that clients connect to, which need not be the ones that we listen on.
    pub http_port: u16,
    pub https_port: u16,
}

impl Default for Edge {
    fn default() -> Self {
        Self { trusted_proxies: Vec::new(), http_port: 80, https_port: 443 }
    }
}

impl Edge {
    pub fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&address))
    }
}

/// The other end of a connection, or the source that its PROXY header names.
#[derive(Clone, Debug)]
pub struct Peer {
    pub address: IpAddr,
    /// `address`, formatted once for all of the connection's requests.
    pub text: HeaderValue,
    /// Whether the connection is TLS, or stands for one that was.
    pub secure: bool,
}

impl Peer {
    pub fn new(address: IpAddr, secure: bool) -> Self {
        let address = address.to_canonical();
        Self { address, text: address_text(address), secure }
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
}

impl Client {
    pub fn identify(peer: &Peer, headers: &HeaderMap, edge: &Edge) -> Self {
        let mut client =
            Self { address: peer.address, text: peer.text.clone(), secure: peer.secure, behind_proxy: false };
        if !edge.trusts(peer.address) {
            return client;
        }
        client.behind_proxy = true;
        // Each proxy appends its own peer, so everything left of the first stranger is that stranger's word.
        let chain = headers.get_all(names::X_FORWARDED_FOR).iter().rev();
        for hop in chain.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b',')).map_while(parse_hop) {
            client.address = hop;
            if !edge.trusts(hop) {
                break;
            }
        }
        if client.address != peer.address {
            client.text = address_text(client.address);
        }
        let proto = headers.get(names::X_FORWARDED_PROTO).map(HeaderValue::as_bytes).unwrap_or_default();
        let proto = proto.split(|byte| *byte == b',').next().unwrap_or_default().trim_ascii();
        let is_any = |schemes: [&[u8]; 2]| schemes.iter().any(|scheme| proto.eq_ignore_ascii_case(scheme));
        client.secure = is_any([b"https", b"wss"]) || (peer.secure && !is_any([b"http", b"ws"]));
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
        Client::identify(&Peer::new(peer.parse().unwrap(), false), &headers, &edge).address.to_string()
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
