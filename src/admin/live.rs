//! The running proxy's state, as the API and the page show it. The JSON is released behaviour.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use control::Inspector;
use postern_core::request::HostName;
use postern_core::spec::{BackendId, Host, ServedCertificate, Spec};
use proxy::telemetry::Watchers;
use proxy::{Health, Proxy};
use serde::Serialize;
use tools::backends::Backends;
use tools::check::Finding;
use tools::explain::{Explanation, Model, Question};
use tools::health::Seen;
use tools::routes::Routes;
use tools::selection::Selection;

/// An endpoint that takes longer shows in the next answer.
const CHECK_PATIENCE: Duration = Duration::from_millis(200);

/// One table, for one answer.
pub struct Live {
    proxy: Proxy,
    inspector: Inspector,
    /// Zero until the first table is live.
    pub version: u64,
    spec: Spec,
}

#[derive(Serialize)]
pub struct Certificates {
    pub table_version: u64,
    /// The first to expire is first.
    pub certificates: Vec<CertificateView>,
}

#[derive(Serialize)]
pub struct CertificateView {
    pub secret: String,
    pub is_default: bool,
    /// Those that it is served for.
    pub hosts: Vec<String>,
    /// Those that it is valid for.
    pub names: Vec<String>,
    pub expires: String,
    #[serde(skip)]
    pub not_after: i64,
}

#[derive(Serialize)]
pub struct Diagnostics {
    pub table_version: u64,
    /// Errors first.
    pub diagnostics: Vec<Finding>,
}

/// Its methods block, so they run on a thread of their own and a large table never delays a probe.
impl Live {
    pub fn new(proxy: Proxy, inspector: Inspector) -> Self {
        let (version, spec) = proxy.snapshot();
        Self { proxy, inspector, version, spec }
    }

    pub fn routes(&self, selection: &Selection) -> Routes {
        Routes::new(&self.spec, selection, Some(self.version))
    }

    pub fn route_count(&self) -> usize {
        self.spec.hosts().map(|host| host.routes.len()).sum()
    }

    pub fn backends(&self, selection: &Selection) -> Option<Backends> {
        let listings = self.inspector.listings()?;
        let observer = |id: &_| self.seen(id);
        Some(Backends::new(&self.spec, &listings, selection, Some((&observer, self.version))))
    }

    pub fn certificates(&self) -> Certificates {
        let (mut by_secret, mut seen) = (BTreeMap::new(), HashSet::new());
        for (host, served) in self.spec.certificates() {
            let key = (served.certificate.not_after, &served.secret);
            let view = by_secret.entry(key).or_insert_with(|| CertificateView::new(served));
            let label = host.map(ToString::to_string);
            // Several listeners may have one name and one certificate.
            let is_new = |label: &String| seen.insert((&served.secret, label.clone()));
            view.hosts.extend(label.filter(is_new));
            view.is_default |= host.is_none();
        }
        Certificates { table_version: self.version, certificates: by_secret.into_values().collect() }
    }

    pub fn diagnostics(&self) -> Option<Diagnostics> {
        let mut diagnostics =
            Vec::from_iter(self.inspector.diagnostics()?.iter().map(|found| Finding::new(found)));
        diagnostics.sort_by_key(|found| !found.is_error());
        Some(Diagnostics { table_version: self.version, diagnostics })
    }

    pub fn explain(&self, question: &Question) -> Result<Explanation, String> {
        let model = Model::new(self.spec.clone(), self.proxy.edge().clone()).hiding_header_values();
        let mut found = Explanation { table_version: Some(self.version), ..question.answer(model)? };
        let host = HostName::parse(question.query()?.host).unwrap_or_default();
        found.notes.extend(self.inspector.notes(host.name().to_owned()).into_iter().flatten());
        self.check(&found.backends.iter().map(|view| view.name()).collect());
        for view in &mut found.backends {
            let name = view.name();
            let seen =
                self.spec.backends.keys().filter(|id| id.to_string() == name).flat_map(|id| self.seen(id));
            view.observe(&Vec::from_iter(seen));
        }
        Ok(found)
    }

    /// Connects to the idle endpoints of the backends with these names. Says whether that changed what is failing.
    pub fn check(&self, names: &HashSet<String>) -> bool {
        let ids = Vec::from_iter(
            self.spec.backends.keys().filter(|id| !names.is_empty() && names.contains(&id.to_string())),
        );
        let states = || {
            Vec::from_iter(
                ids.iter().flat_map(|id| self.proxy.health(id)).map(|it| (it.failure, it.age.is_some())),
            )
        };
        let before = states();
        self.proxy.check(ids.iter().copied(), CHECK_PATIENCE);
        states() != before
    }

    /// The patterns of the hosts that serve a name, and the names of their backends.
    pub fn serving(&self, name: &str) -> HashSet<String> {
        let hosts = Selection::of_host(name).hosts(&self.spec);
        let of_host = |host: &Host| {
            Vec::from_iter(host.backends().map(ToString::to_string).chain([host.pattern.to_string()]))
        };
        hosts.into_iter().flat_map(|(host, _)| of_host(host)).collect()
    }

    pub fn watchers(&self) -> &Watchers {
        self.proxy.watchers()
    }

    fn seen(&self, id: &BackendId) -> Vec<(Option<SocketAddr>, Seen)> {
        let seen = |health: &Health| Seen {
            answered: health.has_answered,
            last_failure: health.failure.map(|reason| reason.name().to_owned()),
            ejected: health.is_ejected,
            seconds_ago: health.age.map(|age| age.as_secs()),
        };
        self.proxy.health(id).iter().map(|health| (health.address, seen(health))).collect()
    }

    /// From a URL's query.
    pub fn selection(&self, query: &str) -> Result<Selection, String> {
        Selection::decode(query).and_then(|selection| selection.check(&self.spec).map(|()| selection))
    }

    pub fn has_gateways(&self) -> bool {
        self.spec.has_gateways()
    }
}

impl CertificateView {
    fn new(served: &ServedCertificate) -> Self {
        const YEAR_9999: i64 = 253_402_300_799;
        let not_after = served.certificate.not_after;
        let end = UNIX_EPOCH + Duration::from_secs(not_after.clamp(0, YEAR_9999).unsigned_abs());
        Self {
            secret: format!("{}/{}", served.secret.namespace, served.secret.name),
            is_default: false,
            hosts: Vec::new(),
            names: served.certificate.names.clone(),
            expires: humantime::format_rfc3339_seconds(end).to_string(),
            not_after,
        }
    }
}
