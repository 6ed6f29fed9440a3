//! What a scrape reads of the live table.

use postern_core::spec::HostPattern;

use super::table::Table;
use crate::telemetry::TableReadings;

impl Table {
    pub fn readings(&self) -> TableReadings<'_> {
        let ingress = self.route_table.ingress();
        let others = self.route_table.listeners().map(|(_, it)| it).filter(|it| !std::ptr::eq(*it, ingress));
        let listeners = Vec::from_iter(std::iter::once(ingress).chain(others));
        // `_` is nginx's name for the server that takes any host.
        let label =
            |host: &HostPattern| if *host == HostPattern::Any { "_".into() } else { host.to_string() };
        let certificates = listeners.iter().flat_map(|it| it.listener.certificates());
        TableReadings {
            version: self.version,
            applied: self.applied,
            routes: listeners.iter().flat_map(|it| it.listener.hosts()).map(|host| host.routes.len()).sum(),
            backends: &self.backends,
            certificates: certificates.map(|(host, served)| (host.map(label), served)).collect(),
        }
    }
}
