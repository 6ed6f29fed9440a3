//! Where a request goes and why, as data. Its JSON is released behaviour.

use std::time::{Duration, UNIX_EPOCH};

use http::header::LOCATION;
use http::{HeaderMap, HeaderName, StatusCode};
use proxy::policy::{self, Author, Facts, Forwarder, OwnReply};
use proxy::request::NormalPath;
use proxy::request::names::X_REQUEST_ID;
use proxy::routing::HostMap;
use proxy::spec::{
    Destination, HeaderEdit, HeaderRules, HostTls, Piece, Policies, Route, ServicePort, Target, Transport,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::near_misses::{self, NearMiss};
use super::policies::{self, Policy};
use super::{Model, Query, Trace, words};

const HIDDEN: &str = "(hidden)";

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
    pub host: Option<HostView>,
    pub certificate: Option<CertificateView>,
    pub rule: Option<RuleView>,
    pub policies: Vec<Policy>,
    /// As the backend gets them.
    pub request_headers: Vec<Header>,
    /// Those that we add to the reply.
    pub reply_headers: Vec<Header>,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackendView {
    pub namespace: String,
    pub service: String,
    /// A number or a name, as the rule has it.
    pub port: Value,
    pub weight: u32,
    pub canary: bool,
    pub protocol: String,
    pub balance: String,
    pub endpoints: Vec<String>,
    /// The reason for the 503 that a request would get now.
    pub unavailable: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostView {
    pub pattern: String,
    pub why: String,
    pub remark: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CertificateView {
    /// `None` for our self-signed one.
    pub secret: Option<String>,
    pub is_default: bool,
    pub covers_host: bool,
    pub names: Vec<String>,
    pub expires: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleView {
    #[serde(rename = "match")]
    pub matches: String,
    pub declared_path: String,
    pub object: String,
    pub field: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub name: String,
    pub value: String,
}

impl RuleView {
    pub fn of(route: &Route) -> Self {
        let origin = &route.origin;
        Self {
            matches: words::path(route),
            declared_path: origin.declared_path.to_string(),
            object: origin.object.to_string(),
            field: origin.rule.to_string(),
            file: origin.place.as_ref().map(|place| place.file.to_string()),
            line: origin.place.as_ref().map(|place| place.line),
        }
    }
}

impl Model {
    pub fn explain(&self, query: &Query) -> Explanation {
        let mut trace = self.trace(query);
        let mut found = Explanation { request: query.to_string(), ..Explanation::default() };
        let sent = trace.request.target.path();
        if let (Ok(normal), false) = (NormalPath::of(sent), trace.request.host.name().is_empty()) {
            found.near_misses =
                near_misses::find(self, &trace, normal.as_ref().map_or(sent, NormalPath::as_bytes));
        }
        found.host = trace.site.map(|site| HostView {
            pattern: site.host.pattern.to_string(),
            why: words::host_choice(&site.host.pattern).to_owned(),
            remark: site.host.remark.as_deref().map(str::to_owned),
        });
        if let Some(HostTls::Passthrough(backend)) =
            trace.site.and_then(|site| site.host.tls.as_deref()).filter(|_| query.is_https)
        {
            let view = self.backend_view(&Target::new(backend.clone(), Transport::default()));
            found.backends = vec![BackendView { protocol: "TLS passthrough".to_owned(), ..view }];
            (found.outcome, found.target) = (Outcome::Forward, Some(words::bytes(&query.target)));
            return found;
        }
        found.certificate = query.is_https.then(|| self.certificate_view(trace.request.host.name()));
        found.rule = trace.route.map(|route| RuleView::of(route));
        let host_policies = trace.site.and_then(|site| site.host.policies.as_deref());
        let policies = trace.route.map(|route| &*route.policies).or(host_policies);
        found.policies = describe(host_policies, trace.route.map(|route| &*route.policies), query);

        let own = trace.reply.take().or_else(|| self.forward(&mut trace, &mut found).err());
        let mut headers: HeaderMap = own.iter().flat_map(|own| own.headers.clone()).collect();
        let facts = Facts::new(&trace.request, trace.route.map(|route| &**route));
        let status = own.as_ref().map_or(StatusCode::OK, |own| own.status);
        let own = policy::finish_reply(policies, &facts, Author::Proxy, status, &mut headers)
            .map_or_else(|reason| Some(reason.into()), |()| own);
        found.location = headers
            .remove(LOCATION)
            .filter(|_| status.is_redirection())
            .map(|it| words::bytes(it.as_bytes()));
        headers.remove(http::header::SERVER);
        found.reply_headers =
            self.shown(&headers, policies.map(|it| (&it.reply_edits[..], it.response_headers.as_ref())));
        found.outcome = match (&own, &found.location) {
            (None, _) => Outcome::Forward,
            (Some(_), Some(_)) => Outcome::Redirect,
            (Some(_), None) => Outcome::Respond,
        };
        (found.status, found.reason) =
            own.map(|own| (own.status.as_u16(), own.reason.name().to_owned())).unzip();
        found
    }

    fn forward(&self, trace: &mut Trace<'_>, found: &mut Explanation) -> Result<(), OwnReply> {
        let Some(route) = trace.route else { return Ok(()) };
        let targets = trace.steered.map_or(route.targets(), |position| &route.targets()[position..=position]);
        found.backends = targets.iter().map(|target| self.backend_view(target)).collect();
        if let (Some(_), [only]) = (trace.steered, &mut found.backends[..]) {
            only.weight = 1;
        }
        found.target = Some(words::bytes(trace.request.current_target().as_bytes()));
        let sent_id = trace.request.headers.get(X_REQUEST_ID).cloned();
        Forwarder::new(self.edge.ports).prepare(route, trace.steered.unwrap_or(0), &mut trace.request)?;
        let rules = (&route.policies.request_edits[..], route.policies.request_headers.as_ref());
        found.request_headers = self.shown(&trace.request.headers, Some(rules));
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

    fn backend_view(&self, target: &Target) -> BackendView {
        let (endpoints, unavailable) = match self.spec.backends.get(&target.backend) {
            Some(Destination::Endpoints(addresses)) => {
                (addresses.iter().map(ToString::to_string).collect(), None)
            }
            Some(Destination::External { host, port }) => (vec![format!("{host}:{port}")], None),
            Some(Destination::Unavailable(reason)) => (Vec::new(), Some(reason.name().to_owned())),
            None => (Vec::new(), None),
        };
        BackendView {
            namespace: target.backend.namespace.to_string(),
            service: target.backend.service.to_string(),
            port: match &target.backend.port {
                ServicePort::Number(number) => (*number).into(),
                ServicePort::Name(name) => (**name).into(),
            },
            weight: target.weight,
            canary: target.canary.is_some(),
            protocol: words::protocol(target),
            balance: words::balance(target),
            endpoints,
            unavailable,
        }
    }

    fn certificate_view(&self, name: &str) -> CertificateView {
        let listener = &self.spec.listener;
        let by_name = self.certificates.get_or_init(|| {
            listener.certificates.iter().map(|(host, served)| (host, served.clone())).collect::<HostMap<_>>()
        });
        let named = by_name.find(name).ok().flatten();
        let served = named.or(listener.default_certificate.as_ref());
        let expiry =
            |seconds: i64| UNIX_EPOCH + Duration::from_secs(seconds.clamp(0, 253_402_300_799).unsigned_abs());
        CertificateView {
            secret: served.map(|served| format!("{}/{}", served.secret.namespace, served.secret.name)),
            is_default: named.is_none(),
            covers_host: served.is_some_and(|served| served.certificate.covers(name)),
            names: served.map(|served| served.certificate.names.clone()).unwrap_or_default(),
            expires: served.map(|served| {
                humantime::format_rfc3339_seconds(expiry(served.certificate.not_after)).to_string()
            }),
        }
    }

    /// A value that a rule gave is hidden if its name suggests a credential, or always for the admin port.
    fn shown(
        &self,
        headers: &HeaderMap,
        rules: Option<(&[HeaderEdit], Option<&HeaderRules>)>,
    ) -> Vec<Header> {
        let (edits, rules) = rules.unwrap_or_default();
        let is_configured = |name: &HeaderName| {
            let has_text = |edit: &HeaderEdit| {
                !matches!(edit.value.pieces(), [Piece::Variable(proxy::spec::Variable::Builtin(_))])
            };
            edits.iter().any(|edit| edit.name == name && has_text(edit))
                || rules.is_some_and(|rules| rules.set.iter().chain(&rules.add).any(|(set, _)| set == name))
        };
        let is_public =
            |name: &HeaderName| matches!(name.as_str(), "host" | "x-forwarded-prefix" | "x-forwarded-proto");
        let is_credential = |name: &HeaderName| {
            ["auth", "cookie", "credential", "key", "pass", "secret", "signature", "token"]
                .iter()
                .any(|word| name.as_str().contains(word))
        };
        let mut shown: Vec<Header> = (headers.iter())
            .map(|(name, value)| {
                let is_hidden = is_configured(name)
                    && !is_public(name)
                    && (self.hides_header_values || is_credential(name));
                Header {
                    name: name.to_string(),
                    value: if is_hidden { HIDDEN.to_owned() } else { words::bytes(value.as_bytes()) },
                }
            })
            .collect();
        shown.sort_by(|a, b| a.name.cmp(&b.name));
        shown
    }
}

/// The host's own come first, but for those that every route repeats.
fn describe(host: Option<&Policies>, route: Option<&Policies>, query: &Query) -> Vec<Policy> {
    let of_host = host.map(|host| match route {
        Some(_) => policies::describe(&Policies { script: host.script.clone(), ..Policies::default() }),
        None => policies::describe(host),
    });
    let mut all: Vec<Policy> = of_host.into_iter().chain(route.map(policies::describe)).flatten().collect();
    for policy in all.iter_mut().filter(|policy| policy.name == "address list") {
        policy.at_run_time = query.client.is_none();
    }
    all
}
