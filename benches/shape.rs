//! Large sets of routes. Route `n` has its own Ingress, and the Service `app-n`.

use testkit::{Ingress, ingress};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Shape {
    /// A host for each route
    Hosts,
    /// All on one host
    Paths,
}

impl Shape {
    pub const ALL: [Self; 2] = [Self::Hosts, Self::Paths];

    /// The host and the prefix.
    pub fn place(self, route: usize) -> (String, String) {
        match self {
            Self::Hosts => (format!("site-{route}.example.test"), "/".into()),
            Self::Paths => ("site.example.test".into(), format!("/section-{route}/")),
        }
    }

    pub fn ingress(self, route: usize, service: usize) -> Ingress {
        let (host, prefix) = self.place(route);
        ingress(&format!("site-{route}")).host(&host, [format!("Prefix {prefix} -> app-{service}")])
    }
}
