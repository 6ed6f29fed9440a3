//! Settings that hold for all traffic and change with the table. Each adds to or overrides a flag.

use std::time::Duration;

use http::HeaderName;
use ipnet::IpNet;

use super::{BackendId, Template};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub real_address: Option<RealAddress>,
    /// Believe X-Forwarded-Proto, -Host and -Port from every peer.
    pub believe_every_peer: bool,
    /// Pass on header names with `_`, but for those that could be read as one of ours.
    pub allow_underscores: bool,
    pub refuse_http2: bool,
    /// Fail a handshake for a name that no host or certificate has.
    pub refuse_unknown_names: bool,
    pub idle_timeout: Option<Duration>,
    /// Replaces the line of the `nginx` access log.
    pub log_format: Option<Template>,
    /// Escape that line's variables for JSON strings.
    pub log_escapes_json: bool,
    /// Leave out the requests that reach no route.
    pub log_only_routed: bool,
}

/// More peers that may name the client's address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RealAddress {
    pub peers: Vec<IpNet>,
    /// Where they name it. `None` is a PROXY protocol header, which they must then send.
    pub header: Option<HeaderName>,
}

impl RealAddress {
    pub fn covers(&self, peer: std::net::IpAddr) -> bool {
        self.peers.iter().any(|network| network.contains(&peer))
    }
}

/// A port whose connections go to a backend as they are. It listens on the HTTP socket's address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TcpService {
    pub port: u16,
    pub backend: BackendId,
    pub expects_proxy_header: bool,
    pub sends_proxy_header: bool,
}
