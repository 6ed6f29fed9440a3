//! Who may use a route, and how much.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method, StatusCode};
use ipnet::IpNet;

use super::{HeaderEdit, Name, ObjectRef, PasswordHash, Template, WeightedBackend};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressRule {
    pub verdict: Verdict,
    /// `None` covers every client.
    pub network: Option<IpNet>,
}

impl AddressRule {
    pub fn covers(&self, client: IpAddr) -> bool {
        self.network.is_none_or(|network| network.contains(&client))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    Deny,
    /// A denial that no password or auth service overrules.
    Block,
}

/// How the address list, basic auth and external auth combine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Satisfy {
    #[default]
    All,
    /// An address counts only when a rule allows it.
    Any,
}

/// Counted for each client address, across the routes of one object, in one replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientLimits {
    /// That object, unless it is the route's own.
    pub owner: Option<ObjectRef>,
    pub rates: Vec<Rate>,
    /// Requests in flight.
    pub concurrent: Option<u32>,
    pub exempt: Vec<IpNet>,
    pub rate_status: StatusCode,
    pub concurrent_status: StatusCode,
}

/// Limits that the operator names. Each is counted across all the routes that use it, in one replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZoneLimits {
    pub rates: Vec<ZoneRate>,
    /// Each with its most requests in flight.
    pub concurrent: Vec<(Zone, u32)>,
    pub rate_status: StatusCode,
    pub concurrent_status: StatusCode,
}

impl ZoneLimits {
    pub fn zones(&self) -> impl Iterator<Item = &Zone> {
        self.rates.iter().map(|it| &it.zone).chain(self.concurrent.iter().map(|(zone, _)| zone))
    }
}

/// A rate that is counted once the client has signed in, so that its key may say who that is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyedLimit {
    /// Here the requests with an empty key are counted too, together.
    pub zone: Zone,
    pub rate: Rate,
    /// Counted across all replicas, while their store answers.
    pub is_shared: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zone {
    pub name: Name,
    /// Requests with equal keys are counted together, and one with an empty key is not counted.
    pub key: Template,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZoneRate {
    pub zone: Zone,
    pub rate: Rate,
    /// This much of the burst passes at once, and the rest waits for its turn.
    pub undelayed: u32,
}

/// More peers that may name the client's address, for one host or route.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RealIp {
    pub peers: Vec<IpNet>,
    pub header: HeaderName,
    /// Look further along the header's chain than a hop that is one of `peers`.
    pub is_recursive: bool,
}

/// A leaky bucket: `requests` in each `period`, and `burst` more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub requests: std::num::NonZeroU32,
    pub period: Duration,
    pub burst: u32,
}

/// The Authorization header never reaches the backend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BasicAuth {
    /// The value of WWW-Authenticate.
    pub challenge: HeaderValue,
    pub users: BTreeMap<Name, PasswordHash>,
}

/// Asks another service about each request. Only 2xx admits; 401 and 403 pass on; anything else is 500.
#[derive(Clone, Debug, PartialEq)]
pub struct ExternalAuth {
    pub service: Remote,
    pub method: Method,
    /// Applied to a copy of the client's headers, from which we have removed its claims about who it is.
    pub request_edits: Vec<HeaderEdit>,
    /// Copied from the service's response to the request. The client's own are always removed.
    pub copied_headers: Vec<HeaderName>,
    /// Script variables to set from the service's response.
    pub variables: Vec<(Name, Template)>,
    /// Where a 401 redirects to.
    pub sign_in: Option<Template>,
    /// Pass the service's Set-Cookie on with any status, not only with success and redirects.
    pub always_set_cookie: bool,
    pub cache: Option<AuthCache>,
    /// With it, only `service` and `copied_headers` apply besides.
    pub ext_authz: Option<ExtAuthz>,
}

/// Envoy's ways to ask, which Gateway API's `ExternalAuth` filter has. The client gets a denial as the service wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtAuthz {
    pub is_grpc: bool,
    /// Which of the client's headers are sent. `None` is all.
    pub sent_headers: Option<Vec<HeaderName>>,
    /// The body is sent too, and a larger one is refused. Zero sends none.
    pub max_body_bytes: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuthCache {
    /// Entries are also separate for each host and route.
    pub key: Template,
    /// The first that covers the status decides. `None` covers every status.
    pub lifetimes: Vec<(Option<StatusCode>, Duration)>,
}

/// A URL that the proxy calls on a request's behalf. No part of its authority comes from the client, except
/// a host that the route itself serves.
#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub is_https: bool,
    pub host: RemoteHost,
    /// The path and query. Empty means `/`.
    pub target: Template,
}

impl Remote {
    pub fn backend(&self) -> Option<&WeightedBackend> {
        if let RemoteHost::Named { target, .. } = &self.host { Some(target) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum RemoteHost {
    /// `name` is the Host to send. If a route of the caller's own namespace serves it, an auth request is
    /// routed in-process. Otherwise it goes to `target`.
    Named { name: HeaderValue, target: WeightedBackend },
    /// The request's own host, routed in-process.
    Same,
}

/// A copy of each admitted request, whose response is discarded.
#[derive(Clone, Debug, PartialEq)]
pub struct Mirror {
    pub target: WeightedBackend,
    /// Another Host, and another path and query, where empty means `/`. Without them the copy has the route's
    /// rewrites and header rules.
    pub url: Option<(HeaderValue, Template)>,
    pub with_body: bool,
    /// This many of that many requests are copied.
    pub share: (u32, u32),
}
