//! Who may see the configuration: loopback clients that name this port as their Host, unless the operator says.
//!
//! The Host check stops a web page from reading it through a name of its own that resolves to loopback.

use std::net::{IpAddr, Ipv4Addr};

use http::HeaderMap;
use http::header::HOST;
use ipnet::IpNet;
use postern_core::request::HostName;

/// Istio's and Kuma's sidecars deliver outside traffic from here. Their `::6` is not loopback to begin with.
const SIDECAR: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 6);

pub struct AdminAccess {
    pub networks: Vec<IpNet>,
    pub hosts: Vec<String>,
}

/// The two ends of a connection to the admin port.
#[derive(Clone, Copy)]
pub struct Ends {
    pub client: IpAddr,
    pub local: IpAddr,
}

impl AdminAccess {
    /// The error is for the client.
    pub fn check(&self, ends: Ends, headers: &HeaderMap) -> Result<(), &'static str> {
        let client = ends.client.to_canonical();
        let is_local = client.is_loopback() && client != SIDECAR;
        if !is_local && !self.networks.iter().any(|network| network.contains(&client)) {
            return Err("this is for loopback clients; use `kubectl port-forward`, or pass --admin-allow\n");
        }
        let host = headers.get(HOST).and_then(|host| HostName::parse(host.clone()).ok()).unwrap_or_default();
        let is_managed = match host.name().trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) if address.is_loopback() || address.to_canonical() == ends.local.to_canonical() => {
                true
            }
            _ => {
                host.name() == "localhost"
                    || self.hosts.iter().any(|name| name.eq_ignore_ascii_case(host.name()))
            }
        };
        if is_managed {
            Ok(())
        } else {
            Err("this Host is not the admin port's own; use `localhost`, or pass --admin-host\n")
        }
    }
}
