//! What a proxy is configured with, and the requests that visit it.

use testkit::{Objects, Request, Sockets, Value, ingress};

use crate::HOST;

/// Requests go to this many of a large table's routes, spread evenly over it.
const VISITED: usize = 1000;

pub struct Table {
    pub settings: Settings,
    /// Beside the Service `app` and the Secret `site`. Only postern reads them.
    pub objects: Vec<Value>,
    pub visits: Vec<Visit>,
    pub extra: Option<Extra>,
}

/// What one row turns on, beside its settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extra {
    Http3,
    /// The HTTP port relays bytes, and parses nothing.
    Tcp,
    Tracing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Settings {
    Default,
    JsonLog,
    /// nginx keeps its own small buffers.
    SmallBuffers,
    /// The ingress-nginx dialect, its log and its metrics.
    Site,
    /// That dialect alone.
    Dialect,
}

#[derive(Clone)]
pub struct Visit {
    pub host: String,
    pub path: String,
    pub headers: Vec<(&'static str, String)>,
}

impl Table {
    pub fn one_route(settings: Settings) -> Self {
        let site = ingress("site").host(HOST, ["Prefix / -> app"]).tls("site", [HOST]);
        Self { extra: None, settings, objects: site.objects(), visits: vec![Visit::new(HOST, "/")] }
    }

    /// An Ingress for each host and path.
    pub fn many(routes: impl Iterator<Item = (String, String)>) -> Self {
        let routes = Vec::from_iter(routes);
        let ingresses = routes.iter().enumerate().map(|(n, (host, path))| {
            ingress(&format!("site-{n}")).host(host, [format!("ImplementationSpecific {path} -> app")]).0
        });
        let visited = routes.iter().step_by(routes.len().div_ceil(VISITED));
        let visits = visited.map(|(host, path)| Visit::new(host, &(path.replace("[0-9]+", "2") + "item")));
        Self {
            extra: None,
            settings: Settings::Default,
            objects: ingresses.collect(),
            visits: visits.collect(),
        }
    }

    /// One route that takes as many requests, of the same size.
    pub fn baseline(&self) -> Self {
        let host = &self.visits[0].host;
        let visits = self.visits.iter().map(|visit| Visit::new(host, &visit.path)).collect();
        let objects = ingress("site").host(host, ["Prefix / -> app"]).objects();
        Self { extra: None, settings: self.settings, objects, visits }
    }

    /// Lua that makes wrk send the requests in turn.
    pub fn script(&self) -> String {
        let request = |Visit { host, path, headers }: &Visit| {
            let headers: String =
                headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
            format!("{:?},", format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n"))
        };
        let requests: String = self.visits.iter().map(request).collect();
        format!(
            "local all, at = {{{requests}}}, 0\nfunction request() at = at % #all + 1; return all[at] end\n"
        )
    }
}

impl Settings {
    pub fn flags(self) -> &'static [&'static str] {
        match self {
            Self::Default | Self::SmallBuffers => &["--access-log=off"],
            Self::JsonLog => &["--access-log=json"],
            Self::Site => {
                &["--dialect=ingress-nginx", "--access-log=nginx", "--nginx-metrics", "--allow-snippets"]
            }
            Self::Dialect => &["--dialect=ingress-nginx", "--access-log=off"],
        }
    }

    /// The marks of the optional lines that apply in a peer's configuration.
    pub fn marks(self) -> &'static [&'static str] {
        match self {
            Self::Default | Self::Dialect => &["#one ", "#bulk "],
            Self::JsonLog => &["#one ", "#bulk ", "#log "],
            Self::SmallBuffers => &["#one "],
            Self::Site => &["#site "],
        }
    }
}

impl Visit {
    pub fn new(host: &str, path: &str) -> Self {
        Self { host: host.into(), path: path.into(), headers: Vec::new() }
    }

    pub fn to(&self, path: &str) -> Self {
        Self { path: path.into(), ..self.clone() }
    }

    pub fn request(&self, sockets: Sockets, scheme: &str) -> Request {
        let request = sockets.get(&format!("{scheme}://{}{}", self.host, self.path));
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }
}
