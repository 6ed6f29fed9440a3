//! Settings that hold for all traffic and change with the table. Each adds to or overrides a flag.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use ipnet::IpNet;

use super::{Definitions, HeaderNames, Name, Template, TicketKeys, Tracing, is_private_address};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub real_address: Option<RealAddress>,
    /// Trust X-Forwarded-Proto, -Host and -Port from every peer.
    pub trust_every_peer: bool,
    /// The ports that decide for themselves whether a connection starts with a PROXY protocol header.
    pub proxy_protocol_ports: BTreeMap<u16, bool>,
    pub header_names: HeaderNames,
    pub definitions: Option<Arc<Definitions>>,
    /// For a response to a request that reached no host.
    pub omits_server_header: bool,
    pub refuse_http2: bool,
    /// Close each connection from an IPv6 peer.
    pub refuse_ipv6: bool,
    /// Fail a handshake for a name that no host or certificate has.
    pub refuse_unknown_names: bool,
    pub idle_timeout: Option<Duration>,
    pub head_timeout: Option<Duration>,
    /// For a pause in a request's body.
    pub body_timeout: Option<Duration>,
    /// Replaces the line of the `nginx` access log.
    pub log_format: Option<Template>,
    /// Escape that line's variables for JSON strings.
    pub log_escapes_json: bool,
    /// Leave out the requests that neither a route nor a host's own rules answer.
    pub log_only_routed: bool,
    /// Leave out the requests with exactly these targets.
    pub unlogged_targets: Vec<Name>,
    pub ticket_keys: Option<Arc<TicketKeys>>,
    pub tracing: Option<Arc<Tracing>>,
    pub streams: StreamSettings,
    pub process: ProcessSettings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProcessSettings {
    /// New connections go to no more workers than this.
    pub workers: Option<usize>,
    pub connections_per_worker: Option<usize>,
    pub head_bytes: Option<usize>,
    /// For each HTTP/2 connection.
    pub streams: Option<u32>,
    pub pool_idle_timeout: Option<Duration>,
    pub drain_timeout: Option<Duration>,
    /// As the flag takes it.
    pub log_level: Option<&'static str>,
}

/// For TCP and UDP services.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StreamSettings {
    /// How long both sides may be silent.
    pub idle_timeout: Option<Duration>,
    /// Replaces the line of the `nginx` access log.
    pub log_format: Option<Template>,
    pub unlogged: bool,
}

/// More peers that may name the client's address, and where they do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RealAddress {
    /// `None` when the operator lists none.
    pub peers: Option<Vec<IpNet>>,
    pub header: Option<HeaderName>,
    /// Every connection starts with a PROXY protocol header, whether or not its peer is trusted.
    pub proxy_protocol: bool,
}

impl RealAddress {
    /// Whether headers and logs take this peer's word.
    pub fn covers(&self, peer: IpAddr) -> bool {
        self.skips(peer) || (self.peers.is_none() && is_private_address(peer))
    }

    /// Whether they look further along a chain than this hop. ingress-nginx's default is `0.0.0.0/0`.
    pub fn skips(&self, hop: IpAddr) -> bool {
        self.peers.as_ref().map_or(hop.is_ipv4(), |peers| peers.iter().any(|network| network.contains(&hop)))
    }

    /// Whether access rules and limits do.
    pub fn vouches_for(&self, hop: IpAddr) -> bool {
        self.peers.as_ref().map_or(is_private_address(hop), |peers| is_listed_proxy(peers, hop))
    }

    /// Whether it covers clients too, so that access rules may judge another address than the headers name.
    pub fn covers_everyone(&self) -> bool {
        self.peers.as_ref().is_none_or(|peers| peers.iter().any(|network| network.prefix_len() == 0))
    }
}

/// A range of all addresses covers every client too, so it stands only for the private ones.
pub(crate) fn is_listed_proxy(networks: &[IpNet], hop: IpAddr) -> bool {
    networks
        .iter()
        .any(|network| network.contains(&hop) && (network.prefix_len() > 0 || is_private_address(hop)))
}
