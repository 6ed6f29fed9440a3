//! What a scrape reads of the live table.

use postern_core::spec::HostPattern;

use super::table::Table;
use crate::telemetry::TableReadings;

impl Table {
    pub fn readings(&self) -> TableReadings<'_> {
        let of_ingresses =
            self.certificates.entries().map(|(host, served)| (Some(host.label().to_string()), served));
        let default = self.default_certificate.iter().map(|served| (None, served));
        let listeners = self.route_table.sockets().flat_map(|socket| &socket.listeners);
        let of_gateways = listeners.flat_map(|listener| {
            // nginx's name for the server that takes any host.
            let host =
                if listener.hostname == HostPattern::Any { "_".into() } else { listener.hostname.label() };
            listener.certificates().iter().map(move |served| (Some(host.to_string()), served))
        });
        TableReadings {
            version: self.version,
            applied: self.applied,
            routes: self.route_table.sites().map(|site| site.routes().len()).sum(),
            backends: &self.backends,
            certificates: of_ingresses.chain(default).chain(of_gateways).collect(),
        }
    }
}
