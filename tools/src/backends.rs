//! `backends`: each endpoint as Kubernetes lists it and, in a running proxy, as we have seen it. Its JSON is
//! released behaviour.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;

use compiler::lint::counted;
use compiler::{ListedEndpoint, Listings, Readiness};
use postern_core::spec::{BackendId, Destination, Reason, Spec, Via};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::columns::{self, Cell};
use crate::health::Seen;
use crate::selection::Selection;
use crate::text::{Style, Text};

#[derive(Serialize, Deserialize)]
pub struct Backends {
    /// From a running proxy.
    pub table_version: Option<u64>,
    pub backends: Vec<BackendView>,
}

#[derive(Serialize, Deserialize)]
pub struct BackendName {
    pub namespace: String,
    pub service: String,
    /// A number or a name, as the rule has it.
    pub port: Value,
}

#[derive(Serialize, Deserialize)]
pub struct BackendView {
    #[serde(flatten)]
    pub name: BackendName,
    /// Why a request would fail now.
    pub unavailable: Option<String>,
    pub endpoints: Vec<EndpointView>,
}

#[derive(Serialize, Deserialize)]
pub struct EndpointView {
    pub address: String,
    pub pod: Option<String>,
    pub kubernetes: Listed,
    /// Whether it is among those that get the backend's requests.
    pub in_use: bool,
    /// From a running proxy, for an address in use.
    pub seen: Option<Seen>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Listed {
    Ready,
    Terminating,
    NotReady,
    ClusterIp,
    External,
    /// It has only just gone.
    Unlisted,
}

/// An external name that did not resolve has no address.
pub type Observer<'a> = &'a dyn Fn(&BackendId) -> Vec<(Option<SocketAddr>, Seen)>;

impl Backends {
    /// `live` is what a running proxy has seen of each backend, and the version of `spec` in it.
    pub fn new(
        spec: &Spec,
        listings: &Listings,
        selection: &Selection,
        live: Option<(Observer, u64)>,
    ) -> Self {
        let of_host: Option<BTreeSet<_>> = selection
            .narrows_hosts()
            .then(|| selection.hosts(spec).into_iter().flat_map(|(host, _)| host.backends()).collect());
        let selected = spec.backends.iter().filter(|(id, _)| {
            selection.admits(&id.namespace) && of_host.as_ref().is_none_or(|ids| ids.contains(id))
        });
        let backends = selected.map(|(id, destination)| {
            let listed = listings.get(id).map_or(&[][..], Vec::as_slice);
            BackendView::new(id, destination, listed, live.map(|(observer, _)| observer))
        });
        Self { table_version: live.map(|(_, version)| version), backends: backends.collect() }
    }
}

impl BackendView {
    fn new(
        id: &BackendId,
        destination: &Destination,
        listed: &[ListedEndpoint],
        observer: Option<Observer>,
    ) -> Self {
        let unused = |address: String, kubernetes| EndpointView {
            address,
            pod: None,
            kubernetes,
            in_use: false,
            seen: None,
        };
        let mut all: BTreeMap<SocketAddr, _> = listed
            .iter()
            .map(|it| {
                (
                    it.address,
                    EndpointView {
                        pod: it.pod.as_ref().map(ToString::to_string),
                        ..unused(it.address.to_string(), it.readiness.into())
                    },
                )
            })
            .collect();
        let (mut external, mut unavailable) = (None, None);
        match destination {
            Destination::Endpoints(addresses) => {
                let otherwise = if id.via == Via::ClusterIp { Listed::ClusterIp } else { Listed::Unlisted };
                for address in addresses.iter() {
                    all.entry(*address).or_insert_with(|| unused(address.to_string(), otherwise)).in_use =
                        true;
                }
            }
            Destination::External { host, port } => {
                external =
                    Some(EndpointView { in_use: true, ..unused(format!("{host}:{port}"), Listed::External) });
            }
            Destination::Unavailable(reason) => unavailable = Some(reason.name().to_owned()),
        }
        for (address, seen) in observer.iter().flat_map(|observer| observer(id)) {
            // An external name is as bad as its worst address.
            let view = external.as_mut().or_else(|| all.get_mut(&address?));
            if let Some(view) =
                view.filter(|view| view.seen.as_ref().is_none_or(|known| known.last_failure.is_none()))
            {
                view.seen = Some(seen);
            }
        }
        Self {
            name: id.into(),
            unavailable,
            endpoints: external.into_iter().chain(all.into_values()).collect(),
        }
    }

    /// One for each endpoint, or one that says why there is none: the address, Kubernetes's word, ours, its age, and the Pod.
    pub fn rows(&self) -> Vec<[Cell; 5]> {
        let reason = Reason::ALL.iter().find(|reason| Some(reason.name()) == self.unavailable.as_deref());
        let why_none = reason.filter(|_| self.endpoints.is_empty()).map(|reason| {
            let why = match reason {
                Reason::NoService => "no such Service",
                Reason::NoPort => "no such port",
                Reason::NoEndpoints => "no endpoints",
                _ => "not allowed",
            };
            [
                (Style::Faint, "none"),
                (Style::Bad, why),
                (Style::Plain, ""),
                (Style::Plain, ""),
                (Style::Plain, ""),
            ]
            .map(|(style, text)| (style, text.to_owned()))
        });
        let rows = self.endpoints.iter().map(|it| {
            let age = it.seen.as_ref().and_then(|seen| seen.seconds_ago).map(|seconds| match seconds {
                ..2 => "just now".to_owned(),
                2..120 => format!("{seconds} s ago"),
                120..7200 => format!("{} min ago", seconds / 60),
                _ => format!("{} h ago", seconds / 3600),
            });
            let (age, pod) = (age.unwrap_or_default(), it.pod.clone().unwrap_or_default());
            [
                (Style::Plain, it.address.clone()),
                it.listed_cell(),
                it.seen_cell(),
                (Style::Faint, age),
                (Style::Plain, pod),
            ]
        });
        why_none.into_iter().chain(rows).collect()
    }

    pub fn is_failing(&self) -> bool {
        let has_failed = |it: &EndpointView| it.seen.as_ref().is_some_and(|seen| seen.last_failure.is_some());
        self.unavailable.is_some() || self.endpoints.iter().any(has_failed)
    }
}

impl EndpointView {
    fn listed_cell(&self) -> Cell {
        let (style, words) = match self.kubernetes {
            Listed::Ready => (Style::Good, "ready"),
            Listed::Terminating => (Style::Warning, "terminating"),
            Listed::NotReady => (Style::Bad, "not ready"),
            Listed::ClusterIp => (Style::Plain, "cluster IP"),
            Listed::External => (Style::Plain, "external name"),
            Listed::Unlisted => (Style::Warning, "no longer listed"),
        };
        (style, words.to_owned())
    }

    fn seen_cell(&self) -> Cell {
        let Some(seen) = &self.seen else {
            return (Style::Faint, if self.in_use { "" } else { "gets no traffic" }.to_owned());
        };
        match seen.failure(&self.address) {
            Some(words) => (Style::Bad, words),
            None if seen.answered => (Style::Good, "answers".to_owned()),
            None if seen.seconds_ago.is_some() => (Style::Good, "accepts connections".to_owned()),
            None => (Style::Faint, "no response yet".to_owned()),
        }
    }
}

impl From<Readiness> for Listed {
    fn from(readiness: Readiness) -> Self {
        match readiness {
            Readiness::Ready => Self::Ready,
            Readiness::Terminating => Self::Terminating,
            Readiness::NotReady => Self::NotReady,
        }
    }
}

impl From<&BackendId> for BackendName {
    fn from(id: &BackendId) -> Self {
        Self { namespace: id.namespace.to_string(), service: id.service.to_string(), port: json!(id.port) }
    }
}

impl fmt::Display for BackendName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = self.port.as_str().map_or_else(|| self.port.to_string(), str::to_owned);
        write!(f, "{}/{}:{port}", self.namespace, self.service)
    }
}

pub fn render(table: &Backends, text: &mut Text) {
    let has_pods = table.backends.iter().flat_map(|backend| &backend.endpoints).any(|it| it.pod.is_some());
    let is_live = table.table_version.is_some();
    let columns = [
        ("BACKEND", true),
        ("ENDPOINT", true),
        ("KUBERNETES", true),
        ("SEEN", is_live),
        ("WHEN", is_live),
        ("POD", has_pods),
    ];
    let head = &Vec::from_iter(columns.into_iter().filter_map(|(title, is_shown)| is_shown.then_some(title)));
    let rows = table.backends.iter().flat_map(|backend| {
        backend.rows().into_iter().map(|cells| {
            let all = [(Style::Plain, backend.name.to_string())].into_iter().chain(cells).zip(columns);
            all.filter_map(|(cell, (_, is_shown))| is_shown.then_some(cell)).collect()
        })
    });
    if !table.backends.is_empty() {
        columns::render(head, rows.collect(), text);
        text.end();
    }
    columns::total(&counted(table.backends.len(), "backend", "backends"), table.table_version, text);
}
