//! What one table does with one request, in a form that two tables' can be compared in.

use std::fmt;

use bytes::Bytes;
use http::header::LOCATION;
use http::{HeaderValue, Method, StatusCode};
use postern_core::spec::{AccessRule, BackendId, Dialect, Host, HostTls, Policies, Reason, Route, Rule};

use super::access::Rules;
use super::{Table, across};
use crate::explain::{Protocol, Query, Trace, words};
use crate::requests::{Request, Scheme};

pub struct SimulatedRequest<'a> {
    pub table: &'a Table,
    pub trace: Trace<'a>,
}

type Share<'a> = (&'a BackendId, u32, Option<Reason>);

pub fn query(request: &Request) -> Query {
    Query {
        method: Method::from_bytes(request.method().as_bytes()).expect("a request's method is a token"),
        protocol: if request.scheme() == Scheme::Https { Protocol::Https } else { Protocol::Http },
        port: Query::port_of(request.host(), request.scheme() == Scheme::Https),
        host: HeaderValue::from_str(request.host()).expect("a request's host is visible ASCII"),
        target: Bytes::copy_from_slice(request.target().as_bytes()),
        headers: request
            .headers()
            .filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)))
            .collect(),
        client: None,
        client_subject: None,
    }
}

impl<'a> SimulatedRequest<'a> {
    pub fn new(table: &'a Table, query: &Query) -> Self {
        Self { table, trace: table.model.trace(query) }
    }

    pub fn host(&self) -> Option<&'a Host> {
        self.trace.virtual_host.map(|virtual_host| &*virtual_host.host)
    }

    pub fn route(&self) -> Option<&'a Route> {
        self.trace.route.map(|route| &**route)
    }

    /// Those that apply to its response.
    pub fn policies(&self) -> &'a Policies {
        self.route().map(|route| &*route.policies).or(self.rules().host).unwrap_or(&self.table.no_policies)
    }

    pub fn rules(&self) -> Rules<'a> {
        Rules {
            route: self.route().map_or(&self.table.no_policies, |route| &route.policies),
            host: self.host().and_then(|host| host.policies.as_deref()),
            listener: self.trace.client_validation().map(|auth| &**auth),
        }
    }

    /// Whether its host is in the ingress-nginx dialect.
    pub fn is_nginx(&self) -> bool {
        self.policies().dialect == Some(Dialect::IngressNginx)
    }

    /// Whether Gateway API decides it, and not an Ingress.
    pub fn is_gateway(&self) -> bool {
        self.route().map_or(self.table.model.spec.has_gateways(), |route| {
            matches!(route.origin.rule, Rule::Match { .. })
        })
    }

    /// The status of a redirect that changes only the scheme, to HTTPS, if the route has one.
    pub fn https_redirect(&self) -> Option<StatusCode> {
        let policies = self.policies();
        let by_filter = policies
            .routing
            .redirect
            .as_ref()
            .filter(|to| to.to_https == Some(true) && to.host.is_none() && to.path.is_none());
        by_filter.map(|to| to.status).or(policies
            .routing
            .https_redirect
            .as_ref()
            .map(|redirect| redirect.status))
    }

    pub fn is_sent_to_https(&self) -> bool {
        self.reason() == Some(Reason::HttpsRedirect)
            || (self.is_gateway()
                && self.reason() == Some(Reason::Redirect)
                && self.https_redirect().is_some())
    }

    /// Our own response, as a client takes it.
    pub fn response_as_read(&self) -> Option<(StatusCode, Option<Vec<u8>>)> {
        let ((status, location), request) = (self.response()?, &self.trace.request);
        let read = |location: &HeaderValue| {
            across::location(location.as_bytes(), request.client.scheme(), request.host.name())
        };
        Some((status, location.map(read)))
    }

    /// Access rules may still stand in the way.
    pub fn is_forwarded(&self) -> bool {
        self.trace.response.is_none()
    }

    pub fn reason(&self) -> Option<Reason> {
        self.trace.response.as_ref().map(|response| response.reason)
    }

    /// The status and Location of our own response.
    pub fn response(&self) -> Option<(StatusCode, Option<&HeaderValue>)> {
        let response = self.trace.response.as_ref()?;
        let location = response.headers.iter().find(|(name, _)| name == LOCATION).map(|(_, value)| value);
        Some((response.status, location))
    }

    /// What the backend gets.
    pub fn target(&self) -> &[u8] {
        self.trace.request.current_target().as_bytes()
    }

    /// The backend that gets the connection itself, with its TLS.
    pub fn passthrough(&self) -> Option<&'a BackendId> {
        match self.host()?.tls.as_deref()? {
            HostTls::Passthrough(backend) if self.trace.request.peer.secure => Some(backend),
            _ => None,
        }
    }

    /// Each with its weight, and with what we answer in its place if it may not be used.
    pub fn backends(&self) -> Vec<Share<'a>> {
        let targets = self.route().map_or(&[][..], Route::targets).iter();
        let weighted = targets.map(|target| (&target.backend, target.weight, target.refusal()));
        weighted.chain(self.passthrough().map(|backend| (backend, 1, None))).collect()
    }

    /// Such as `shop/api:80`, or `shop/api:80 (90%) and shop/next:80 (10%)`.
    pub fn backend_names(&self) -> String {
        let backends = self.backends();
        let total: f64 = backends.iter().map(|(_, weight, _)| f64::from(*weight)).sum();
        let name = |(backend, weight, refusal): &Share| {
            let refusal =
                refusal.map(|reason| format!("a {} for ", reason.status().as_str())).unwrap_or_default();
            let percent = (f64::from(*weight) * 10_000.0 / total.max(1.0)).round() / 100.0;
            if backends.len() == 1 {
                format!("{refusal}{backend}")
            } else {
                format!("{refusal}{backend} ({percent}%)")
            }
        };
        backends.iter().map(name).collect::<Vec<_>>().join(" and ")
    }
}

/// Whether each backend has the same share on both sides, however its port and weight are written.
pub fn same_backends(old: &SimulatedRequest, new: &SimulatedRequest) -> bool {
    let (before, after) = (old.backends(), new.backends());
    // Files often leave their Services to the other side.
    let number =
        |own: &Table, other: &Table, id: &BackendId| own.port_number(id).or_else(|| other.port_number(id));
    let shares = |backends: &[Share], own, other, scale: &[Share]| {
        let scale: u64 = scale.iter().map(|(_, weight, _)| u64::from(*weight)).sum();
        let mut shares = std::collections::BTreeMap::<_, u64>::new();
        for (id, weight, refusal) in backends.iter().filter(|(_, weight, _)| *weight > 0) {
            let port = number(own, other, id).ok_or_else(|| id.port.clone());
            *shares.entry((id.namespace.clone(), id.service.clone(), port, *refusal)).or_default() +=
                u64::from(*weight) * scale;
        }
        shares
    };
    shares(&before, old.table, new.table, &after) == shares(&after, new.table, old.table, &before)
}

/// Such as `shop/api:80 as /users, behind basic auth`.
impl fmt::Display for SimulatedRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.response(), self.reason()) {
            _ if self.trace.hang_up.is_some() => return f.write_str("no connection"),
            _ if self.trace.passes_through => {
                return write!(f, "{} by {}", self.backend_names(), words::PASSTHROUGH);
            }
            (Some((status, Some(location))), _) => {
                return write!(f, "{} to {}", status.as_str(), words::bytes(location.as_bytes()));
            }
            (Some((status, None)), Some(reason)) => return write!(f, "{} ({reason})", status.as_str()),
            _ => write!(f, "{} as {}", self.backend_names(), words::bytes(self.target()))?,
        }
        let name = |rule| match rule {
            AccessRule::ClientCertificate(_) => Some("a client certificate"),
            AccessRule::Addresses(_) => Some("an address list"),
            AccessRule::BasicAuth(_) => Some("basic auth"),
            AccessRule::Jwt(_) => Some("a token"),
            AccessRule::ExternalAuth(_) => Some("external auth"),
            AccessRule::Firewall(_) => Some("the firewall"),
            // The request has passed the first two, and a limit keeps nobody out.
            AccessRule::Closed(_)
            | AccessRule::Script(_)
            | AccessRule::Limits(_)
            | AccessRule::ZoneLimits(_)
            | AccessRule::KeyedLimits(_) => None,
        };
        let Rules { route, listener, .. } = self.rules();
        let rules = listener.map(AccessRule::ClientCertificate).into_iter().chain(route.access_rules());
        let mut names = Vec::from_iter(rules.filter_map(name));
        names.dedup();
        if names.is_empty() { Ok(()) } else { write!(f, ", behind {}", names.join(" and ")) }
    }
}
