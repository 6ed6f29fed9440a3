//! Who sent a request. Only trusted proxies can name another address than their own.
//!
//! Where the settings trust everyone, headers and logs take a client's word, as ingress-nginx's did. Access rules and
//! limits never do: they judge the last public hop.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderName, HeaderValue};
use ipnet::IpNet;

use super::{HostName, TlsSession, join, names};
use crate::spec::{BindId, RealAddress, RealIp, Settings, is_listed_proxy};

/// What stands between the clients and the proxy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ForwardingConfig {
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

impl ForwardingConfig {
    pub fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&address))
    }

    /// Whether access rules and limits take this hop's word on who its client is.
    pub fn vouches_for(&self, hop: IpAddr, real: Option<&RealAddress>) -> bool {
        is_listed_proxy(&self.trusted_proxies, hop) || real.is_some_and(|real| real.vouches_for(hop))
    }
}

/// The other end of a connection, or the source that its PROXY header names.
#[derive(Debug)]
pub struct Peer {
    pub address: IpAddr,
    /// `address`, formatted once for all of the connection's requests.
    pub text: HeaderValue,
    pub port: u16,
    /// Our end of the connection.
    pub local_address: Option<IpAddr>,
    /// The peer whose PROXY header named `address`.
    pub balancer: Option<IpAddr>,
    /// Where that header says the client connected to.
    pub proxied_to: Option<SocketAddr>,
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
        Self {
            address,
            text: address_text(address),
            port: 0,
            local_address: None,
            balancer: None,
            proxied_to: None,
            secure,
            tls: None,
            own_port: None,
        }
    }

    pub fn bind(&self) -> BindId {
        match self.own_port {
            Some(port) => BindId::Port(port.listening),
            None if self.secure => BindId::Https,
            None => BindId::Http,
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
    /// What access rules and limits judge. The client cannot choose it.
    pub address: IpAddr,
    /// The address in headers and logs.
    pub text: HeaderValue,
    /// Whether the client used HTTPS, to us or to a trusted proxy.
    pub secure: bool,
    /// Whether the peer is a trusted proxy, which vouches for the address, the scheme and the port.
    pub behind_proxy: bool,
    /// Whether its word on the scheme and port is trusted, which the table may grant to any peer.
    pub trusted: bool,
    /// We wrote the headers ourselves, so all of them are trusted.
    pub is_subrequest: bool,
    /// Only the table can have it trusted: most balancers pass on what the client sent.
    pub forwarded_host: Option<Box<HostName>>,
    /// Where both are read: the header's addresses if the PROXY header's source is trusted, and else that source.
    pub proxied_for: Option<Box<HeaderValue>>,
}

impl Client {
    pub fn identify(peer: &Peer, headers: &HeaderMap, edge: &ForwardingConfig, settings: &Settings) -> Self {
        let behind_proxy = edge.trusts(peer.address);
        let mut client = Self {
            address: peer.address,
            text: peer.text.clone(),
            secure: peer.secure,
            behind_proxy,
            trusted: behind_proxy || settings.trust_every_peer,
            is_subrequest: false,
            forwarded_host: None,
            proxied_for: None,
        };
        if behind_proxy || peer.balancer.is_some() || settings.real_address.is_some() {
            client.follow_proxies(peer, headers, edge, settings);
        }
        if client.trusted {
            let first =
                |name| Some(headers.get(name)?.as_bytes().split(|byte| *byte == b',').next()?.trim_ascii());
            let proto = first(names::X_FORWARDED_PROTO).unwrap_or_default();
            let is_any =
                |schemes: [&[u8]; 2]| schemes.iter().any(|scheme| proto.eq_ignore_ascii_case(scheme));
            client.secure = is_any([b"https", b"wss"]) || (peer.secure && !is_any([b"http", b"ws"]));
            if settings.trust_every_peer {
                let host = first(names::X_FORWARDED_HOST).and_then(|host| HeaderValue::from_bytes(host).ok());
                client.forwarded_host = host.and_then(|host| HostName::parse(host).ok()).map(Box::new);
            }
        }
        client
    }

    /// Each proxy appends its own peer, so everything left of the first untrusted hop is that hop's word.
    fn follow_proxies(
        &mut self,
        peer: &Peer,
        headers: &HeaderMap,
        edge: &ForwardingConfig,
        settings: &Settings,
    ) {
        let table = settings.real_address.as_ref();
        let real = table.filter(|real| real.header.is_some() && real.covers(peer.address));
        let header = real.and_then(|real| real.header.clone());
        if peer.balancer.is_some() && table.is_some_and(|real| real.proxy_protocol && real.header.is_some()) {
            let named = header.as_ref().map(|header| join(headers.get_all(header).iter()));
            self.proxied_for =
                Some(named.unwrap_or(peer.text.clone())).filter(|it| !it.is_empty()).map(Box::new);
        }
        let header = header.or(self.behind_proxy.then_some(names::X_FORWARDED_FOR));
        let mut hops = header.iter().flat_map(|header| hops(headers, header)).fuse();

        let is_client = |hop: &IpAddr, real: Option<&RealAddress>| !edge.vouches_for(*hop, real);
        let mut judged = peer.balancer.filter(|balancer| is_client(balancer, table));
        judged = judged.or(Some(peer.address).filter(|address| is_client(address, real)));
        let mut named = None;
        for hop in hops.by_ref() {
            (named, judged) = (Some(hop), judged.or(Some(hop).filter(|hop| is_client(hop, real))));
            if !edge.trusts(hop) && !real.is_some_and(|real| real.skips(hop)) {
                break;
            }
        }
        judged = judged.or_else(|| hops.find(|hop| is_client(hop, real)));
        self.address = judged.or(named).unwrap_or(peer.address);
        // Behind a PROXY header, ingress-nginx names the balancer when a trusted source names nobody.
        let balancer = peer.balancer.filter(|_| real.is_some_and(|real| real.proxy_protocol));
        if let Some(named) = named.or(balancer).filter(|named| *named != peer.address) {
            self.text = address_text(named);
        }
    }

    /// Takes the word of the proxies that a host or route lists.
    pub(crate) fn follow_listed(&mut self, peer: &Peer, headers: &HeaderMap, listed: &RealIp) {
        let (mut speaker, mut is_vouched_for) = (peer.address, peer.balancer != Some(self.address));
        for hop in hops(headers, &listed.header).take(if listed.is_recursive { usize::MAX } else { 1 }) {
            if !listed.peers.iter().any(|network| network.contains(&speaker)) {
                break;
            }
            is_vouched_for &= is_listed_proxy(&listed.peers, speaker);
            (speaker, self.text) = (hop, address_text(hop));
            if is_vouched_for {
                self.address = hop;
            }
        }
    }

    pub fn scheme(&self) -> &'static str {
        if self.secure { "https" } else { "http" }
    }
}

/// From the nearest, up to one that is no address.
fn hops<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = IpAddr> + use<'a> {
    let lines = headers.get_all(name).into_iter().rev();
    lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b',')).map_while(parse_hop)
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
        let edge = ForwardingConfig {
            trusted_proxies: vec!["10.0.0.0/8".parse().unwrap()],
            ..ForwardingConfig::default()
        };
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

    /// What access rules judge and what headers name, when the table trusts a header from `peers`.
    fn by_table(peers: Option<&str>, connection: &str, chain: &str) -> String {
        let peers = peers.map(|list| list.split(',').map(|item| item.parse().unwrap()).collect());
        let real = RealAddress { peers, header: Some(names::X_FORWARDED_FOR), proxy_protocol: true };
        let (source, balancer) =
            connection.split_once(" via ").map_or((connection, None), |(a, b)| (a, Some(b)));
        let peer = Peer {
            balancer: balancer.map(|it| it.parse().unwrap()),
            ..Peer::new(source.parse().unwrap(), false)
        };
        let headers = HeaderMap::from_iter([(names::X_FORWARDED_FOR, chain.parse().unwrap())]);
        let settings = Settings { real_address: Some(real), ..Settings::default() };
        let client = Client::identify(&peer, &headers, &ForwardingConfig::default(), &settings);
        format!("{} {}", client.address, client.text.to_str().unwrap())
    }

    #[test]
    fn where_everyone_is_believed_the_last_public_hop_is_judged() {
        for (connection, chain, expected) in [
            ("10.0.0.1", "192.0.2.1, 192.0.2.2, 10.0.0.2", "192.0.2.2 192.0.2.1"),
            ("10.0.0.1", "10.0.0.3, 10.0.0.2", "10.0.0.3 10.0.0.3"),
            ("10.0.0.1", "192.0.2.1, unknown", "10.0.0.1 10.0.0.1"),
            ("10.0.0.1", "10.0.0.9, ::ffff:192.0.2.2", "192.0.2.2 10.0.0.9"),
            ("192.0.2.9", "10.0.0.3", "192.0.2.9 10.0.0.3"),
            ("fd00::1", "2001:db8::1, 2001:db8::2, fd00::2", "2001:db8::2 fd00::2"),
            ("2001:db8::9", "10.0.0.3", "2001:db8::9 2001:db8::9"),
            ("192.0.2.9 via 10.0.0.1", "192.0.2.1", "192.0.2.9 192.0.2.1"),
            ("192.0.2.9 via 10.0.0.1", "", "192.0.2.9 10.0.0.1"),
            ("10.0.0.9 via 192.0.2.8", "10.0.0.3", "192.0.2.8 10.0.0.3"),
        ] {
            assert_eq!(by_table(None, connection, chain), expected, "{chain} from {connection}");
        }
        assert_eq!(by_table(Some("0.0.0.0/0"), "10.0.0.1", "192.0.2.1, 192.0.2.2"), "192.0.2.2 192.0.2.1");
    }

    #[test]
    fn a_list_of_proxies_gives_one_address() {
        let listed = Some("10.0.0.0/24,198.51.100.0/24");
        assert_eq!(by_table(listed, "10.0.0.1", "192.0.2.1, 10.9.0.1, 198.51.100.1"), "10.9.0.1 10.9.0.1");
        assert_eq!(by_table(listed, "198.51.100.1 via 10.0.0.1", "192.0.2.1"), "192.0.2.1 192.0.2.1");
        assert_eq!(by_table(listed, "192.0.2.9 via 10.0.0.1", "192.0.2.1"), "192.0.2.9 192.0.2.9");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_stranger_cannot_choose_its_address(claim in "(10\\.0\\.0\\.1|192\\.0\\.2\\.1|[, :x]){0,6}") {
            prop_assert_eq!(client("203.0.113.9", &[&claim]), "203.0.113.9");
            prop_assert_eq!(client("10.0.0.1", &[&format!("{claim}, 203.0.113.9")]), "203.0.113.9");
            let judged = by_table(None, "10.0.0.1", &format!("{claim}, 203.0.113.9"));
            prop_assert!(judged.starts_with("203.0.113.9 "));
        }
    }
}
