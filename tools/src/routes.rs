//! `routes`: the compiled table, in order of precedence. Its JSON is released behaviour.

use std::sync::Arc;

use compiler::lint::counted;
use postern_core::spec::{HostTls, Origin, Policies, Route, RoutingPolicies, Spec, Via};
use serde::{Deserialize, Serialize};

use crate::backends::BackendName;
use crate::columns;
use crate::explain::policies::{self, Policy};
use crate::explain::words::{self, Secrecy};
use crate::explain::{ListenerView, RuleView};
use crate::selection::{Selected, Selection};
use crate::text::{Style, Text};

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
    /// Of a Gateway's route, which is listed once for each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listener: Option<ListenerView>,
    pub host: String,
    #[serde(flatten)]
    pub rule: RuleView,
    /// In words.
    pub action: String,
    /// None when we answer ourselves.
    pub backends: Vec<Share>,
    pub protected: bool,
    pub policies: Vec<Policy>,
    /// Unless it was read from JSON.
    #[serde(skip)]
    pub origin: Option<Origin>,
}

#[derive(Serialize, Deserialize)]
pub struct Share {
    #[serde(flatten)]
    pub backend: BackendName,
    pub weight: u32,
    pub canary: bool,
}

/// It has a `host` for TLS passthrough, and a `port` for a TCP or UDP service.
#[derive(Serialize, Deserialize)]
pub struct Stream {
    pub host: Option<String>,
    pub port: Option<u16>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub udp: bool,
    pub backend: BackendName,
    /// What asks for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
}

impl Routes {
    pub fn new(spec: &Spec, selection: &Selection, table_version: Option<u64>) -> Self {
        let hosts = selection.hosts(spec);
        let secrecy = if table_version.is_some() { Secrecy::AllValues } else { Secrecy::Credentials };
        let routes = hosts.iter().flat_map(|selected| {
            let routes =
                selected.0.routes.iter().filter(|route| selection.admits(&route.origin.object.namespace));
            routes.map(move |route| RouteView::new(*selected, route, secrecy))
        });
        let passthrough = hosts.iter().filter_map(|(host, _)| match host.tls.as_deref()? {
            HostTls::Passthrough(backend) => {
                let leads_there = |route: &&Arc<Route>| {
                    route.targets().iter().any(|it| {
                        (&it.backend.namespace, &it.backend.service) == (&backend.namespace, &backend.service)
                    })
                };
                let object = host.routes.iter().rfind(leads_there).map(|route| &route.origin.object);
                Some((Some(host.pattern.to_string()), None, object, backend))
            }
            HostTls::Terminate(_) => None,
        });
        let tcp = spec.streams().filter(|_| !selection.narrows_hosts());
        let streams = passthrough
            .chain(tcp.map(|(socket, route)| (None, Some(socket.public_port), None, &route.backend)));
        let streams = streams.filter(|(.., backend)| selection.admits(&backend.namespace));
        let streams = streams.map(|(host, port, object, backend)| Stream {
            object: object.map(ToString::to_string),
            host,
            port,
            udp: backend.via == Via::Udp,
            backend: backend.into(),
        });
        Self { table_version, routes: routes.collect(), streams: streams.collect() }
    }

    pub fn has_gateways(&self) -> bool {
        self.routes.iter().any(|route| route.listener.is_some())
    }
}

impl RouteView {
    fn new((host, place): Selected, route: &Route, secrecy: Secrecy) -> Self {
        let of_listener = place.map(|(_, it)| {
            Policies::from(RoutingPolicies {
                client_auth: it.client_auth().cloned(),
                ..RoutingPolicies::default()
            })
        });
        // The host's other policies are repeated in each of its routes.
        let of_host = host.policies.as_ref().map(|it| {
            Policies::from(RoutingPolicies {
                script: it.routing.script.clone(),
                ..RoutingPolicies::default()
            })
        });
        let all = || of_listener.iter().chain(&of_host).chain([&*route.policies]);
        let targets =
            route.targets().iter().filter(|it| route.policies.routing.closed.or(it.refusal()).is_none());
        let shares = targets.map(|it| Share {
            backend: (&it.backend).into(),
            weight: it.weight,
            canary: it.canary.is_some(),
        });
        let of_targets = route.targets().iter().flat_map(|target| {
            let own = |it: Policy| Policy { effect: format!("for {}, {}", target.backend, it.effect), ..it };
            policies::of_target(target).into_iter().map(own)
        });
        Self {
            listener: place.map(|(socket, listener)| ListenerView::of(socket, listener)),
            origin: Some(route.origin.clone()),
            host: host.pattern.to_string(),
            rule: RuleView::of(route, secrecy),
            action: words::action(route),
            backends: shares.collect(),
            protected: all().any(Policies::restricts_access),
            policies: all().flat_map(policies::describe).chain(of_targets).collect(),
        }
    }

    pub fn notable_policies(&self) -> impl Iterator<Item = &Policy> {
        self.policies.iter().filter(|policy| self.listener.is_some() || !TUNING.contains(&&*policy.name))
    }

    /// Such as `shop/web`, which is enough where everything is an Ingress.
    pub fn owner(&self, with_kind: bool) -> &str {
        self.rule
            .object
            .strip_prefix("Ingress ")
            .filter(|_| !with_kind)
            .unwrap_or(&self.rule.object)
            .trim_end()
    }
}

impl Stream {
    /// What stands for its host and its path in a table.
    pub fn matches(&self) -> (String, String) {
        match (&self.host, self.port) {
            (Some(host), _) => (host.clone(), words::PASSTHROUGH.to_owned()),
            (None, port) => (
                "*".to_owned(),
                format!("{} port {}", if self.udp { "UDP" } else { "TCP" }, port.unwrap_or_default()),
            ),
        }
    }
}

pub fn render(table: &Routes, text: &mut Text) {
    let has_gateways = table.has_gateways();
    let listener = |view: Option<&ListenerView>| {
        has_gateways.then(|| (Style::Faint, view.map_or("Ingress".to_owned(), ListenerView::label)))
    };
    let streams = table.streams.iter().map(|stream| {
        let (host, kind) = stream.matches();
        let cells = [host, kind, stream.backend.to_string()].map(|cell| (Style::Plain, cell));
        listener(None).into_iter().chain(cells).collect()
    });
    let routes = table.routes.iter().map(|route| {
        let mut names = Vec::from_iter(route.notable_policies().map(|policy| &*policy.name));
        names.dedup();
        let cells = [
            (Style::Plain, route.host.clone()),
            (Style::Plain, route.rule.conditions()),
            (if route.backends.is_empty() { Style::Warning } else { Style::Plain }, route.action.clone()),
            (Style::Faint, route.owner(has_gateways).to_owned()),
            (Style::Plain, names.join(", ")),
        ];
        listener(route.listener.as_ref()).into_iter().chain(cells).collect()
    });
    let rows = Vec::from_iter(streams.chain(routes));
    let count = counted(rows.len(), "route", "routes");
    if !rows.is_empty() {
        let head: &[&str] = match has_gateways {
            true => &["LISTENER", "HOST", "MATCH", "GOES TO", "OBJECT", "POLICIES"],
            false => &["HOST", "PATH", "GOES TO", "INGRESS", "POLICIES"],
        };
        columns::render(head, rows, text);
        text.end();
    }
    columns::total(&count, table.table_version, text);
}
