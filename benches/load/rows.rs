//! The kinds of work, and the routing tables that they run against.

use clap::ValueEnum;
use testkit::{Ingress, ingress};

use crate::HOST;

const MANY: usize = 50_000;
const PATTERNS: usize = 200;
/// Requests go to this many of a large table's routes, spread evenly over it.
const VISITED: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Row {
    Plain,
    Tls,
    H2,
    Full,
    Resumed,
    Download,
    Upload,
    Log,
    Hosts,
    Paths,
    Regex,
    Memory,
}

impl Row {
    pub fn title(self) -> &'static str {
        match self {
            Self::Plain => "HTTP/1.1 keep-alive",
            Self::Tls => "HTTP/1.1 keep-alive over TLS",
            Self::H2 => "HTTP/2 over TLS",
            Self::Full => "A full TLS handshake each",
            Self::Resumed => "A resumed TLS handshake each",
            Self::Download => "1 MiB responses",
            Self::Upload => "1 MiB uploads",
            Self::Log => "Access log on",
            Self::Hosts => "50,000 hosts",
            Self::Paths => "50,000 paths on one host",
            Self::Regex => "200 regex paths on one host",
            Self::Memory => "Memory",
        }
    }

    /// The routes of a row that compares postern with itself.
    pub fn table(self) -> Option<Table> {
        let routes: Vec<_> = match self {
            Self::Hosts => (0..MANY).map(|n| (format!("h{n:05}.test"), "/".into())).collect(),
            Self::Paths => (0..MANY).map(|n| (HOST.into(), format!("/p{n:05}/"))).collect(),
            Self::Regex => (0..PATTERNS).map(|n| (HOST.into(), format!("/api/v[0-9]+/r{n:03}/"))).collect(),
            _ => return None,
        };
        let ingresses = routes.iter().enumerate().map(|(n, (host, path))| {
            ingress(&format!("site-{n}")).host(host, [format!("ImplementationSpecific {path} -> app")])
        });
        let visited = routes.iter().step_by(routes.len().div_ceil(VISITED));
        let requests = visited.map(|(host, path)| (host.clone(), path.replace("[0-9]+", "2") + "item"));
        Some(Table { ingresses: ingresses.collect(), requests: requests.collect() })
    }
}

pub struct Table {
    pub ingresses: Vec<Ingress>,
    /// Hosts and paths.
    pub requests: Vec<(String, String)>,
}

impl Table {
    pub fn one_route() -> Self {
        let site = ingress("site").host(HOST, ["Prefix / -> app"]).tls("site", [HOST]);
        Self { ingresses: vec![site], requests: vec![(HOST.into(), "/".into())] }
    }

    /// One route that takes as many requests, of the same size.
    pub fn baseline(&self) -> Self {
        let (host, _) = &self.requests[0];
        let requests = self.requests.iter().map(|(_, path)| (host.clone(), path.clone())).collect();
        Self { ingresses: vec![ingress("site").host(host, ["Prefix / -> app"])], requests }
    }

    /// Lua that makes wrk send the requests in turn.
    pub fn script(&self) -> String {
        let request = |(host, path): &(_, _)| format!(r#""GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n","#);
        let requests: String = self.requests.iter().map(request).collect();
        format!(
            "local all, at = {{{requests}}}, 0\nfunction request() at = at % #all + 1; return all[at] end"
        )
    }
}
