//! Where a request goes and why, as data. Its JSON is released behaviour.

use http::header::LOCATION;
use http::{HeaderMap, HeaderName, StatusCode};
use postern_core::policy::{self, Author, LocalResponse, Variables};
use postern_core::request::names::X_REQUEST_ID;
use postern_core::request::{HostName, NormalPath};
use postern_core::routing::VirtualHost;
use postern_core::spec::{
    HeaderEdit, HeaderRules, HostTls, Piece, Policies, RoutingPolicies, Security, Transport, WeightedBackend,
};
use serde::{Deserialize, Serialize};

use super::near_misses::{self, NearMiss};
use super::policies::{self, Policy};
use super::views::{BackendView, CertificateView, Header, HostView, ListenerView, RuleView};
use super::{Model, Protocol, Query, Trace, words};

/// The reason when there is no connection. The status is then 0, as in curl.
pub const NO_CONNECTION: &str = "no_connection";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Explanation {
    pub request: String,
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Also given when only an address list or a password stands in the way.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub backends: Vec<BackendView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listener: Option<ListenerView>,
    pub host: Option<HostView>,
    pub certificate: Option<CertificateView>,
    pub rule: Option<RuleView>,
    pub policies: Vec<Policy>,
    /// As the backend gets them.
    pub request_headers: Vec<Header>,
    /// Those that we add to the response.
    #[serde(rename = "reply_headers")]
    pub response_headers: Vec<Header>,
    pub near_misses: Vec<NearMiss>,
    /// What the reader should know about the source, such as an Ingress of another class for this host.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// From a running proxy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_version: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Forward,
    Redirect,
    #[default]
    Respond,
}

impl Model {
    pub fn explain(&self, query: &Query) -> Explanation {
        if let Protocol::Transport(transport) = query.protocol {
            return self.explain_port(query, transport);
        }
        let trace = self.trace(query);
        let (host, bind) =
            (HostName::parse(query.host.clone()).unwrap_or_default(), trace.request.peer.bind());
        let name = host.name();
        let mut found = Explanation {
            request: query.to_string(),
            listener: (self.route_table.socket(bind).zip(trace.router))
                .map(|(socket, router)| ListenerView::of(socket, &router.listener)),
            host: trace.virtual_host.map(|virtual_host| host_view(virtual_host, &trace, name)),
            rule: trace.route.map(|route| RuleView::of(route, self.secrecy)),
            ..Explanation::default()
        };
        if let Some(why) = trace.hang_up {
            return Explanation {
                status: Some(0),
                reason: Some(NO_CONNECTION.into()),
                notes: vec![why],
                ..found
            };
        }
        found.notes.extend(self.doubts(query, name, bind));
        if trace.router.is_some_and(|router| router.listener.security == Security::Closed) {
            found.notes.push("the listener cannot be served, and keeps its name from the others".to_owned());
        }
        let sent = trace.request.target.path();
        if let (Ok(normal), false) = (NormalPath::of(sent), trace.request.host.name().is_empty()) {
            found.near_misses =
                near_misses::find(self, &trace, normal.as_ref().map_or(sent, NormalPath::as_bytes));
        }
        if trace.passes_through {
            found.backends = self.relayed_to(&trace);
            let security = trace.router.map(|router| &router.listener.security);
            if matches!(security, Some(Security::Terminated { .. })) {
                found.certificate = Some(self.certificate_view(&trace, name));
            }
            if matches!(security, Some(Security::Terminated { .. } | Security::Plain)) {
                found.backends.iter_mut().for_each(|backend| "TCP".clone_into(&mut backend.protocol));
            }
            (found.outcome, found.target) = (Outcome::Forward, Some(words::bytes(&query.target)));
            return found;
        }
        found.certificate = query.is_https().then(|| self.certificate_view(&trace, name));
        found.policies = describe(&trace, query);
        self.answer(trace, &mut found);
        found
    }

    fn answer(&self, mut trace: Trace<'_>, found: &mut Explanation) {
        let route = trace.route.map(|route| &**route);
        let policies = route
            .map(|route| &*route.policies)
            .or(trace.virtual_host.and_then(|it| it.host.policies.as_deref()));
        let usable = || route?.targets().iter().position(|target| target.refusal().is_none());
        let target = trace.steered.or_else(usable).unwrap_or(0);
        found.backends = self.backend_views(&trace);

        let own = trace.response.take().or_else(|| self.forward(&mut trace, target, found).err());
        let mut headers: HeaderMap = own.iter().flat_map(|own| own.headers.clone()).collect();
        let variables = Variables { target, ..Variables::new(&trace.request, route) };
        let (author, status) =
            own.as_ref().map_or((Author::Backend, StatusCode::OK), |own| (Author::Proxy, own.status));
        let own = policy::finish_response(policies, &variables, author, status, &mut headers)
            .map_or_else(|reason| Some(reason.into()), |()| own);
        found.location = headers
            .remove(LOCATION)
            .filter(|_| status.is_redirection())
            .map(|it| words::bytes(it.as_bytes()));
        headers.remove(http::header::SERVER);
        let rules = [
            policies.and_then(|it| it.response.response_headers.as_ref()),
            route.and_then(|route| route.filters_of(target)?.response_headers.as_ref()),
        ];
        found.response_headers =
            self.shown(&headers, policies.map_or(&[], |it| &it.response.response_edits), rules);
        found.outcome = match (&own, &found.location) {
            (None, _) => Outcome::Forward,
            (Some(_), Some(_)) => Outcome::Redirect,
            (Some(_), None) => Outcome::Respond,
        };
        (found.status, found.reason) =
            own.map(|own| (own.status.as_u16(), own.reason.name().to_owned())).unzip();
    }

    /// `target` is the position of the backend whose headers are shown.
    fn forward(
        &self,
        trace: &mut Trace<'_>,
        target: usize,
        found: &mut Explanation,
    ) -> Result<(), LocalResponse> {
        let Some(route) = trace.route else { return Ok(()) };
        found.target = Some(words::bytes(trace.request.current_target().as_bytes()));
        let sent_id = trace.request.headers.get(X_REQUEST_ID).cloned();
        policy::prepare_headers(route, target, &mut trace.request)?;
        trace.request.merge_added_headers();
        let own = route.filters_of(target);
        let rules = [
            route.policies.upstream.request_headers.as_ref(),
            own.and_then(|it| it.request_headers.as_ref()),
        ];
        found.request_headers =
            self.shown(&trace.request.headers, &route.policies.upstream.request_edits, rules);
        if route.targets().iter().any(|other| other.refusal().is_none() && other.filters.as_deref() != own) {
            let backend = &route.targets()[target].backend;
            found.notes.push(format!("the headers are those for {backend}; the backends' own rules differ"));
        }
        // So that the same question always has the same answer.
        let id = words::bytes(trace.request.id(false).as_bytes());
        if sent_id.as_ref() != Some(trace.request.id(false)) {
            found
                .request_headers
                .iter_mut()
                .for_each(|header| header.value = header.value.replace(&id, "(random)"));
        }
        trace.refusal.map_or(Ok(()), |reason| Err(reason.into()))
    }

    /// None for a request that we answer ourselves, unless that is because none may be used.
    fn backend_views(&self, trace: &Trace<'_>) -> Vec<BackendView> {
        let Some(route) = trace.route else { return Vec::new() };
        let view = |target| BackendView::of(target, Some(route), &self.spec);
        let refusal = route.targets().first().and_then(WeightedBackend::refusal);
        match (trace.steered, &trace.response) {
            (Some(position), _) => vec![BackendView { weight: 1, ..view(&route.targets()[position]) }],
            (None, Some(response)) if Some(response.reason) != refusal => Vec::new(),
            (None, _) => route.targets().iter().map(view).collect(),
        }
    }

    fn relayed_to(&self, trace: &Trace<'_>) -> Vec<BackendView> {
        let mut views = self.backend_views(trace);
        if let Some(HostTls::Passthrough(backend)) =
            trace.virtual_host.and_then(|virtual_host| virtual_host.host.tls.as_deref())
        {
            views.push(BackendView::of(
                &WeightedBackend::new(backend.clone(), Transport::default()),
                None,
                &self.spec,
            ));
        }
        views.into_iter().map(BackendView::passed_through).collect()
    }

    fn certificate_view(&self, trace: &Trace<'_>, name: &str) -> CertificateView {
        let found = self.sni_match(trace.request.peer.bind(), name);
        let listener = found.map_or(self.route_table.ingress(), |found| found.listener);
        let Security::PerHost(per_host) = &listener.listener.security else {
            let listed = listener.listener.certificates().map(|(_, served)| served);
            return CertificateView::of(listed.min_by_key(|it| !it.certificate.covers(name)), false, name);
        };
        let named = listener.certificate(name);
        CertificateView::of(named.or(per_host.default.as_ref()), named.is_none(), name)
    }

    /// A value that a rule gave may be hidden. `rules` are the route's and the backend's.
    fn shown(
        &self,
        headers: &HeaderMap,
        edits: &[HeaderEdit],
        rules: [Option<&HeaderRules>; 2],
    ) -> Vec<Header> {
        let is_configured = |name: &HeaderName| {
            let has_text = |edit: &HeaderEdit| {
                !matches!(edit.value.pieces(), [Piece::Variable(postern_core::spec::Variable::Builtin(_))])
            };
            let mut given = rules.iter().flatten().flat_map(|rules| rules.set.iter().chain(&rules.add));
            edits.iter().any(|edit| edit.name == name && has_text(edit)) || given.any(|(set, _)| set == name)
        };
        let mut shown: Vec<Header> = (headers.iter())
            .map(|(name, value)| {
                let is_hidden = is_configured(name) && self.secrecy.hides(name.as_str());
                Header {
                    name: name.to_string(),
                    value: if is_hidden { words::HIDDEN.to_owned() } else { words::bytes(value.as_bytes()) },
                }
            })
            .collect();
        shown.sort_by(|a, b| a.name.cmp(&b.name));
        shown
    }
}

fn host_view(virtual_host: &VirtualHost, trace: &Trace<'_>, name: &str) -> HostView {
    let pattern = &virtual_host.host.pattern;
    let why = match trace.router {
        None => words::host_choice(pattern).to_owned(),
        Some(router) => {
            let tried = router
                .covering(name)
                .map(|virtual_host| &virtual_host.host.pattern)
                .take_while(|tried| *tried != pattern);
            words::gateway_host_choice(pattern, tried)
        }
    };
    HostView { pattern: pattern.to_string(), why, note: virtual_host.host.note.as_deref().map(str::to_owned) }
}

/// The listener's come first, and then the host's own, but for those that every route repeats.
fn describe(trace: &Trace<'_>, query: &Query) -> Vec<Policy> {
    let host = trace.virtual_host.and_then(|virtual_host| virtual_host.host.policies.as_deref());
    let route = trace.route.map(|route| &*route.policies);
    let of_listener = trace.router.map(|router| policies::of_listener(&router.listener));
    let of_host = host.map(|host| match route {
        Some(_) => policies::describe(&Policies::from(RoutingPolicies {
            header_names: host.routing.header_names,
            real_ip: host.routing.real_ip.clone(),
            script: host.routing.script.clone(),
            ..RoutingPolicies::default()
        })),
        None => policies::describe(host),
    });
    let mut all: Vec<Policy> =
        [of_listener, of_host, route.map(policies::describe)].into_iter().flatten().flatten().collect();
    for policy in all.iter_mut().filter(|policy| policy.name == "address list") {
        policy.at_run_time = query.client.is_none();
    }
    all
}
