//! `routes`: the compiled table, in order of precedence. Its JSON is released behaviour.

use std::process::ExitCode;

use control::check::counted;
use proxy::spec::{Host, HostTls, Policies, Route, Spec};
use serde::{Deserialize, Serialize};

use crate::backends::BackendName;
use crate::columns;
use crate::explain::policies::{self, Policy};
use crate::explain::{RuleView, words};
use crate::output::{Style, Text};
use crate::selection::{Selection, TableFlags};

/// The ingress-nginx dialect gives these to every route, so in a table they would hide the others.
const TUNING: [&str; 5] = ["body limit", "timeouts", "retries", "HSTS", "access log"];

#[derive(Serialize, Deserialize)]
pub struct Routes {
    /// From a running proxy.
    pub table_version: Option<u64>,
    pub routes: Vec<RouteView>,
    /// Connections that are relayed whole.
    pub streams: Vec<Stream>,
}

#[derive(Serialize, Deserialize)]
pub struct RouteView {
    pub host: String,
    #[serde(flatten)]
    pub rule: RuleView,
    /// In words.
    pub action: String,
    /// None when we answer ourselves.
    pub backends: Vec<Share>,
    pub protected: bool,
    pub policies: Vec<Policy>,
}

#[derive(Serialize, Deserialize)]
pub struct Share {
    #[serde(flatten)]
    pub backend: BackendName,
    pub weight: u32,
    pub canary: bool,
}

/// It has a `host` for TLS passthrough, and a `port` for a TCP service.
#[derive(Serialize, Deserialize)]
pub struct Stream {
    pub host: Option<String>,
    pub port: Option<u16>,
    pub backend: BackendName,
}

pub async fn run(flags: TableFlags) -> anyhow::Result<ExitCode> {
    let routes =
        flags.fetch("/api/routes", |loaded, selection| Routes::new(&loaded.compiled.spec, selection, None));
    flags.output.print(&routes.await?, render)?;
    Ok(ExitCode::SUCCESS)
}

impl Routes {
    pub fn new(spec: &Spec, selection: &Selection, table_version: Option<u64>) -> Self {
        let hosts = selection.hosts(spec);
        let routes = hosts.iter().flat_map(|host| {
            let selected =
                host.routes.iter().filter(|route| selection.admits(&route.origin.object.namespace));
            selected.map(|route| RouteView::new(host, route))
        });
        let passthrough = hosts.iter().filter_map(|host| match host.tls.as_deref()? {
            HostTls::Passthrough(backend) => Some((Some(host.pattern.to_string()), None, backend)),
            HostTls::Terminate(_) => None,
        });
        let tcp = spec.tcp_services.iter().filter(|_| !selection.has_host());
        let streams = passthrough.chain(tcp.map(|service| (None, Some(service.port), &service.backend)));
        let streams = streams.filter(|(.., backend)| selection.admits(&backend.namespace));
        let streams = streams.map(|(host, port, backend)| Stream { host, port, backend: backend.into() });
        Self { table_version, routes: routes.collect(), streams: streams.collect() }
    }
}

impl RouteView {
    fn new(host: &Host, route: &Route) -> Self {
        // The host's other policies are repeated in each of its routes.
        let of_host =
            host.policies.as_ref().map(|it| Policies { script: it.script.clone(), ..Policies::default() });
        let all = || of_host.iter().chain([&*route.policies]);
        let targets = route.targets().iter().filter(|_| route.policies.closed.is_none());
        let shares = targets.map(|it| Share {
            backend: (&it.backend).into(),
            weight: it.weight,
            canary: it.canary.is_some(),
        });
        Self {
            host: host.pattern.to_string(),
            rule: RuleView::of(route),
            action: words::action(route),
            backends: shares.collect(),
            protected: all().any(Policies::restricts_access),
            policies: all().flat_map(policies::describe).collect(),
        }
    }

    pub fn notable_policies(&self) -> impl Iterator<Item = &Policy> {
        self.policies.iter().filter(|policy| !TUNING.contains(&&*policy.name))
    }

    /// Such as `shop/web`, which is enough where nearly everything is an Ingress.
    pub fn owner(&self) -> &str {
        self.rule.object.strip_prefix("Ingress ").unwrap_or(&self.rule.object).trim_end()
    }
}

impl Stream {
    /// What stands for its host and its path in a table.
    pub fn matches(&self) -> (String, String) {
        match (&self.host, self.port) {
            (Some(host), _) => (host.clone(), "TLS passthrough".to_owned()),
            (None, port) => ("*".to_owned(), format!("TCP port {}", port.unwrap_or_default())),
        }
    }
}

fn render(table: &Routes, text: &mut Text) {
    let streams = table.streams.iter().map(|stream| {
        let (host, kind) = stream.matches();
        Vec::from([host, kind, stream.backend.to_string()].map(|cell| (Style::Plain, cell)))
    });
    let routes = table.routes.iter().map(|route| {
        let mut names = Vec::from_iter(route.notable_policies().map(|policy| &*policy.name));
        names.dedup();
        vec![
            (Style::Plain, route.host.clone()),
            (Style::Plain, route.rule.matches.clone()),
            (if route.backends.is_empty() { Style::Warning } else { Style::Plain }, route.action.clone()),
            (Style::Faint, route.owner().to_owned()),
            (Style::Plain, names.join(", ")),
        ]
    });
    let rows = Vec::from_iter(streams.chain(routes));
    let count = counted(rows.len(), "route", "routes");
    if !rows.is_empty() {
        columns::render(&["HOST", "PATH", "GOES TO", "INGRESS", "POLICIES"], rows, text);
        text.end();
    }
    total(&count, table.table_version, text);
}

pub fn total(count: &str, table_version: Option<u64>, text: &mut Text) {
    let version = table_version.map(|version| format!(", in table version {version}")).unwrap_or_default();
    text.styled(Style::Faint, format_args!("{count}{version}.")).end();
}
