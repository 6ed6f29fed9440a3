//! The parts of a table that an explanation or a listing shows. Their JSON is released behaviour.

use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use postern_core::spec::{
    Destination, Listener, ListenerOrigin, Reason, Route, Security, ServedCertificate, ServicePort, Socket,
    Spec, WeightedBackend,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::policies::{self, Policy};
use super::words::{self, Secrecy};
use crate::health::Seen;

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
    /// Why its share of the requests would fail now.
    pub unavailable: Option<String>,
    /// What they would get then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// From a running proxy: each endpoint that is failing, and how.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<String>,
    /// Whether that is every endpoint.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_failing: bool,
    /// Its own, which follow the route's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<Policy>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListenerView {
    pub gateway: String,
    /// Where it is declared, if not in the Gateway.
    pub listener_set: Option<String>,
    pub name: String,
    pub protocol: String,
    pub port: u16,
    pub hostname: String,
    /// Whether its socket is also Ingress's.
    pub is_shared: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostView {
    pub pattern: String,
    pub why: String,
    #[serde(rename = "remark")]
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CertificateView {
    /// `None` for our self-signed default, and for a listener's whose Secret was not seen.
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
    /// What it asks beside the path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub predicates: Vec<String>,
    pub declared_path: String,
    pub object: String,
    pub field: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Of an Ingress's rule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dialect: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub name: String,
    pub value: String,
}

impl RuleView {
    pub fn of(route: &Route, secrecy: Secrecy) -> Self {
        let origin = &route.origin;
        Self {
            matches: words::path(route),
            predicates: words::predicates(route, secrecy),
            declared_path: origin.declared_path.to_string(),
            object: origin.object.to_string(),
            field: origin.rule.to_string(),
            file: origin.place.as_ref().map(|place| place.file.to_string()),
            line: origin.place.as_ref().map(|place| place.line),
            dialect: words::dialect(route).map(|dialect| dialect.to_string()),
        }
    }

    /// Such as `Prefix /api, GET, header x-version: 2`.
    pub fn conditions(&self) -> String {
        Vec::from_iter([&self.matches].into_iter().chain(&self.predicates).map(String::as_str)).join(", ")
    }
}

impl ListenerView {
    pub fn of(socket: &Socket, listener: &Listener) -> Self {
        let ListenerOrigin { owner, parent, name } = &listener.origin;
        let protocol = match listener.security {
            Security::Plain if listener.relays() => socket.bind.protocol(),
            _ if listener.relays() => "TLS",
            Security::Closed if socket.is_tls() => "HTTPS",
            Security::Plain | Security::Closed => "HTTP",
            Security::Terminated { .. } | Security::PerHost(_) => "HTTPS",
            Security::Passthrough => "TLS",
        };
        Self {
            gateway: words::name(owner),
            listener_set: (parent != owner).then(|| words::name(parent)),
            name: name.to_string(),
            protocol: protocol.to_owned(),
            port: socket.public_port,
            hostname: listener.hostname.to_string(),
            is_shared: socket.bind.is_shared(),
        }
    }

    /// Such as `infra/public https:443`.
    pub fn label(&self) -> String {
        format!("{} {}:{}", self.gateway, self.name, self.port)
    }
}

impl BackendView {
    pub fn name(&self) -> String {
        let port = self.port.as_str().map_or_else(|| self.port.to_string(), str::to_owned);
        format!("{}/{}:{port}", self.namespace, self.service)
    }

    pub fn observe(&mut self, seen: &[(Option<SocketAddr>, Seen)]) {
        let failure = |(address, seen): &(Option<SocketAddr>, Seen)| {
            let address = address.map(|it| it.to_string()).or(self.endpoints.first().cloned())?;
            Some(format!("{address}: {}", seen.failure(&address)?))
        };
        let failures = Vec::from_iter(seen.iter().filter_map(failure));
        (self.is_failing, self.failures) = (!seen.is_empty() && failures.len() == seen.len(), failures);
    }

    pub fn of(target: &WeightedBackend, route: Option<&Route>, spec: &Spec) -> Self {
        let (endpoints, unavailable) = match (target.refusal(), spec.backends.value(&target.backend)) {
            (Some(reason), _) | (_, Some(&Destination::Unavailable(reason))) => (Vec::new(), Some(reason)),
            (_, Some(Destination::Endpoints(addresses))) => {
                (addresses.iter().map(ToString::to_string).collect(), None)
            }
            (_, Some(Destination::External { host, port })) => (vec![format!("{host}:{port}")], None),
            (_, None) => (Vec::new(), None),
        };
        let is_missing = matches!(unavailable, Some(Reason::NoService | Reason::NoPort));
        let own_status =
            route.and_then(|route| route.policies.backend.missing_backend_status).filter(|_| is_missing);
        Self {
            failures: Vec::new(),
            is_failing: false,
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
            unavailable: unavailable.map(|reason| reason.name().to_owned()),
            status: unavailable.map(|reason| own_status.unwrap_or(reason.status()).as_u16()),
            policies: policies::of_target(target),
        }
    }

    /// For one that gets the connection itself, which has no status.
    pub fn passed_through(self) -> Self {
        Self { protocol: words::PASSTHROUGH.to_owned(), status: None, ..self }
    }
}

impl CertificateView {
    pub fn of(served: Option<&ServedCertificate>, is_default: bool, name: &str) -> Self {
        let expiry =
            |seconds: i64| UNIX_EPOCH + Duration::from_secs(seconds.clamp(0, 253_402_300_799).unsigned_abs());
        Self {
            secret: served.map(|served| words::name(&served.secret)),
            is_default,
            covers_host: served.is_some_and(|served| served.certificate.covers(name)),
            names: served.map(|served| served.certificate.names.clone()).unwrap_or_default(),
            expires: served.map(|served| {
                humantime::format_rfc3339_seconds(expiry(served.certificate.not_after)).to_string()
            }),
        }
    }
}
