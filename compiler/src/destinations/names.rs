//! What an ExternalName means to the cluster's DNS.

use std::net::IpAddr;

use crate::NamespacedName;

#[derive(Debug, PartialEq)]
pub(crate) enum ClusterName {
    Address(IpAddr),
    /// `10-0-0-7.shop.pod.cluster.local`, with its namespace.
    Pod(IpAddr, String),
    /// `web.shop.svc.cluster.local`, or one of its Pods as in `web-0.web.shop.svc`.
    Service(NamespacedName),
    /// `web.shop`, or a name under another cluster domain. It is an outside name unless that Service exists.
    MaybeService(NamespacedName),
}

impl ClusterName {
    /// `None` for an outside name.
    pub fn parse(host: &str) -> Option<Self> {
        let (is_absolute, host) = (host.ends_with('.'), host.trim_end_matches('.').to_ascii_lowercase());
        if let Ok(address) = host.parse() {
            return Some(Self::Address(address));
        }
        let labels = Vec::from_iter(host.split('.'));
        let zone = labels.iter().skip(2).position(|label| matches!(*label, "svc" | "pod"));
        let (inside, rest) = labels.split_at(zone.map_or(labels.len(), |position| position + 2));
        let ([name, namespace] | [_, name, namespace]) = inside else { return None };
        let key = NamespacedName::new(*namespace, *name);
        match rest {
            ["svc"] | ["svc", "cluster", "local"] => Some(Self::Service(key)),
            ["pod"] | ["pod", "cluster", "local"] => {
                let address = name.replace('-', ".").parse().or_else(|_| name.replace('-', ":").parse());
                Some(Self::Pod(address.ok()?, (*namespace).to_owned()))
            }
            ["svc", ..] => Some(Self::MaybeService(key)),
            [] if !is_absolute => Some(Self::MaybeService(key)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_name_in_the_cluster_is_recognised() {
        let key = || NamespacedName::new("shop", "web");
        for host in ["web.shop.svc", "Web.shop.svc.cluster.local.", "web-0.web.shop.svc.cluster.local"] {
            assert_eq!(ClusterName::parse(host), Some(ClusterName::Service(key())), "{host}");
        }
        for host in ["web.shop", "web-0.web.shop", "web.shop.svc.corp.example"] {
            assert_eq!(ClusterName::parse(host), Some(ClusterName::MaybeService(key())), "{host}");
        }
        let pod = |address: &str| Some(ClusterName::Pod(address.parse().unwrap(), "shop".to_owned()));
        assert_eq!(ClusterName::parse("10-0-0-7.shop.pod.cluster.local"), pod("10.0.0.7"));
        assert_eq!(ClusterName::parse("fd00--7.shop.pod"), pod("fd00::7"));
        for host in ["", ".", "web", "web.shop.", "a.b.example.com", "x.shop.pod.example.com"] {
            assert_eq!(ClusterName::parse(host), None, "{host}");
        }
    }
}
