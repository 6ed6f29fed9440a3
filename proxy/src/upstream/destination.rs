//! Which addresses the proxy may dial. Tenants choose them, and must not reach the node or the proxy itself.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;

use arc_swap::ArcSwap;

/// Metadata services that are outside the link-local ranges: Alibaba Cloud's, and AWS's and Google's for IPv6.
const METADATA: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

pub struct DestinationCheck {
    pub allow_loopback: bool,
    /// They change with the table.
    pub own_sockets: Arc<ArcSwap<Vec<SocketAddr>>>,
}

impl DestinationCheck {
    pub fn permits(&self, address: SocketAddr) -> bool {
        self.permits_given(address, is_local)
    }

    fn permits_given(&self, address: SocketAddr, is_local: impl Fn(IpAddr) -> bool) -> bool {
        let ip = address.ip().to_canonical();
        let special = match ip {
            IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast() || ip.octets()[0] == 0,
            IpAddr::V6(ip) => ip.is_unicast_link_local() || ip.is_unspecified(),
        };
        let is_own = |own: &SocketAddr| {
            own.port() == address.port()
                && (own.ip().to_canonical() == ip
                    || (own.ip().is_unspecified() && (ip.is_loopback() || is_local(ip))))
        };
        !(special
            || ip.is_multicast()
            || METADATA.contains(&ip)
            || (ip.is_loopback() && !self.allow_loopback)
            || self.own_sockets.load().iter().any(is_own))
    }
}

/// Asks the kernel, and sends nothing.
fn is_local(ip: IpAddr) -> bool {
    let Ok(socket) = UdpSocket::bind((ip, 0)) else { return false };
    // With `ip_nonlocal_bind`, any address binds. For IPv4, only a local one then has a route to itself.
    if ip.is_ipv4() {
        return socket.connect((ip, 9)).is_ok();
    }
    let source = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).and_then(|socket| {
        socket.connect((ip, 9))?;
        socket.local_addr()
    });
    source.is_ok_and(|source| source.ip() == ip)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permits(allow_loopback: bool, address: &str) -> bool {
        let own_sockets = vec!["[::]:8080".parse().unwrap(), "10.0.0.7:10254".parse().unwrap()];
        let own_sockets = Arc::new(ArcSwap::from_pointee(own_sockets));
        let is_local = |ip: IpAddr| ip == Ipv4Addr::new(10, 0, 0, 7);
        DestinationCheck { allow_loopback, own_sockets }.permits_given(address.parse().unwrap(), is_local)
    }

    #[test]
    fn the_node_its_metadata_and_our_own_sockets_are_refused_from_any_source() {
        for address in [
            "169.254.169.254:80",
            "[::ffff:169.254.169.254]:80",
            "[fe80::1]:80",
            "[fd00:ec2::254]:80",
            "100.100.100.200:80",
            "0.0.0.0:80",
            "[::]:80",
            "224.0.0.1:80",
            "10.0.0.7:8080",
            "[::ffff:10.0.0.7]:10254",
            "127.0.0.9:8080",
        ] {
            assert!(!permits(true, address), "{address}");
        }
    }

    #[test]
    fn loopback_needs_permission() {
        for address in ["127.0.0.1:80", "127.8.8.8:80", "[::1]:80", "[::ffff:127.0.0.1]:80"] {
            assert!(permits(true, address) && !permits(false, address), "{address}");
        }
    }

    #[test]
    fn another_pod_may_use_our_port_and_our_address_another_port() {
        assert!(permits(false, "10.0.0.8:8080") && permits(false, "10.0.0.7:9000"));
    }
}
