//! Everything that a route may do to a request on its way. An unused policy is `None` or empty.

use std::ops::Add;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode};

use super::shared::shared_default;
use super::{
    AddressRule, BasicAuth, ClientAuth, ClientLimits, Compression, Cors, Dialect, ErrorPages, ErrorRedirect,
    ExternalAuth, Firewall, HeaderEdit, HeaderNames, HeaderRules, Jwt, KeySource, KeyedLimit, Mirror, Name,
    ObjectRef, RealIp, Reason, ResponseHeaderRewrite, RouteTracing, Satisfy, Shared, Step, Template,
    Throttle, WeightedBackend, ZoneLimits,
};

/// One group for each phase of the [`pipeline`](crate::pipeline). Groups and their fields are in the order in which
/// they run. To ask what can refuse a client, use [`Policies::access_rules`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policies {
    /// The RoutePolicies that have a part in these, for `explain`.
    pub sources: Box<[ObjectRef]>,
    /// Whose defaults these have, for `explain` and `diff`. The server never reads it. Gateway API has none.
    pub dialect: Option<Dialect>,
    pub routing: Shared<RoutingPolicies>,
    pub access: Shared<AccessPolicies>,
    pub backend: Shared<BackendPolicies>,
    pub body: Shared<BodyPolicies>,
    pub upstream: Shared<UpstreamPolicies>,
    pub response: Shared<ResponsePolicies>,
}

/// Run as soon as a host or route is chosen. Each may answer the request, or rewrite it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoutingPolicies {
    /// A rule that could not be honoured. The route stays in the table and answers this.
    pub closed: Option<Reason>,
    /// TRACE, and a second of some headers, as nginx does.
    pub refuses_odd_requests: bool,
    /// For a host, in place of the settings'.
    pub header_names: Option<HeaderNames>,
    pub real_ip: Option<Arc<RealIp>>,
    pub client_auth: Option<Arc<ClientAuth>>,
    pub max_body_bytes: Option<u64>,
    pub cors: Option<Arc<Cors>>,
    pub script: Vec<Step>,
    pub redirects: RedirectForm,
    pub https_redirect: Option<HttpsRedirect>,
    pub redirect: Option<Box<Redirect>>,
    pub rewrite: Option<Rewrite>,
}

/// Run once the route is final.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AccessPolicies {
    /// Those that must pass first, whatever these say: a Gateway's, for example. They have no outer ones themselves.
    pub outer: Vec<Arc<AccessPolicies>>,
    pub limits: Option<Arc<ClientLimits>>,
    pub zone_limits: Option<Arc<ZoneLimits>>,
    pub firewall: Option<Arc<Firewall>>,
    pub satisfy: Satisfy,
    /// The first rule that covers the client decides. With none, the client is admitted.
    pub addresses: Vec<AddressRule>,
    pub basic_auth: Option<Arc<BasicAuth>>,
    pub jwt: Option<Arc<Jwt>>,
    pub external_auth: Option<Arc<ExternalAuth>>,
    pub keyed_limits: Vec<KeyedLimit>,
}

/// For a backend that cannot serve.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BackendPolicies {
    /// The status for a Service or port that does not exist, in place of 503.
    pub missing_backend_status: Option<StatusCode>,
    /// Serves in place of a backend that has no endpoints.
    pub fallback_backend: Option<Box<WeightedBackend>>,
}

/// What is done with a request's body before it is forwarded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BodyPolicies {
    /// Read a body whole before dialling, unless it is gRPC or does not fit, and send it with its length. This
    /// many bytes stay in memory, and the rest go to disk.
    pub spool_after_bytes: Option<u64>,
    /// For a pause in the body. It overrides the ConfigMap and the flag.
    pub timeout: Option<Duration>,
    pub mirrors: Vec<Arc<Mirror>>,
}

/// How the request is sent, and when it is sent again or elsewhere.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UpstreamPolicies {
    pub forwarding: Forwarding,
    pub tracing: Option<Box<RouteTracing>>,
    /// Their variables see the client's headers, not the edited ones.
    pub request_edits: Vec<HeaderEdit>,
    pub request_headers: Option<HeaderRules>,
    /// Keep the case of HTTP/1 header names in both directions.
    pub preserve_header_case: bool,
    pub timeouts: RouteTimeouts,
    pub deadlines: Option<Box<Deadlines>>,
    /// Without it, only what is safe for any application is tried again.
    pub retry: Option<Arc<Retry>>,
    /// Route again, as a GET, to the path in the X-Accel-Redirect of a backend's response.
    pub follow_internal_redirects: bool,
    pub fastcgi: Option<Arc<FastCgi>>,
    /// Whether the next three also apply to the backend's errors, beside ours. The first that applies has the error.
    pub intercepts_errors: bool,
    /// Any 401 leads to the auth service's page for signing in.
    pub signs_in_on_401: bool,
    pub error_redirects: Vec<ErrorRedirect>,
    pub error_pages: Option<Arc<ErrorPages>>,
}

/// What a FastCGI backend is told, beside CGI's usual variables.
#[derive(Clone, Default, PartialEq)]
pub struct FastCgi {
    /// The script for a path that ends in `/`.
    pub index: Name,
    pub params: Vec<(Name, Template)>,
}

/// A value may be a credential.
impl std::fmt::Debug for FastCgi {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FastCgi").field("index", &self.index).finish_non_exhaustive()
    }
}

/// Run on the response, whether it is a backend's or our own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResponsePolicies {
    /// Removed from the backend's response.
    pub hidden_headers: Vec<HeaderName>,
    pub header_rewrites: Vec<ResponseHeaderRewrite>,
    /// Send no Server of our own.
    pub omits_server_header: bool,
    /// Strict-Transport-Security, for responses over our own TLS.
    pub hsts: Option<HeaderValue>,
    /// Those whose names start so are removed, before the edits.
    pub cleared_prefixes: Vec<Name>,
    pub response_edits: Vec<HeaderEdit>,
    pub response_headers: Option<HeaderRules>,
    pub substitutions: Option<Arc<Substitutions>>,
    pub compression: Option<Arc<Compression>>,
    pub throttle: Option<Throttle>,
    /// End an HTTP/1 response of unknown length by closing the connection.
    pub avoids_chunks: bool,
    /// Leave the route out of the access log.
    pub unlogged: bool,
}

/// Text that is replaced in a response's body.
#[derive(Clone, Debug, PartialEq)]
pub struct Substitutions {
    /// What is found, without case, and what replaces it. Where two start at one place, the first wins.
    pub rules: Vec<(Template, Template)>,
    /// Each rule applies only to its first match.
    pub once: bool,
    /// `None` is every media type.
    pub types: Option<Vec<Name>>,
    pub keeps_last_modified: bool,
}

shared_default!(
    RoutingPolicies,
    AccessPolicies,
    BackendPolicies,
    BodyPolicies,
    UpstreamPolicies,
    ResponsePolicies
);

impl Policies {
    /// For a route that only answers `reason`.
    pub fn closed(reason: Reason) -> Self {
        Self::default().closed_for(reason)
    }

    pub fn closed_for(mut self, reason: Reason) -> Self {
        self.routing.closed = Some(reason);
        self
    }

    /// Saves memory: each group that equals the other's becomes the same allocation.
    pub fn share_with(&mut self, other: &Self) {
        let Self { sources: _, dialect: _, routing, access, backend, body, upstream, response } = self;
        // Each path may have its own rewrite, and the same CORS.
        if routing.cors.is_some() && routing.cors == other.routing.cors {
            routing.cors.clone_from(&other.routing.cors);
        }
        routing.share_with(&other.routing);
        access.share_with(&other.access);
        backend.share_with(&other.backend);
        body.share_with(&other.body);
        upstream.share_with(&other.upstream);
        response.share_with(&other.response);
    }

    /// The backends that these call. A Spec must list them beside its routes' own.
    pub fn targets(&self) -> impl Iterator<Item = &WeightedBackend> {
        let keys = self.access.layers().filter_map(|layer| match &layer.jwt.as_ref()?.keys {
            KeySource::Remote(remote) => Some(&**remote),
            KeySource::Fixed(_) => None,
        });
        let remotes = self.access.external_auths().map(|auth| &auth.service).chain(keys);
        let errors = self.upstream.error_pages.as_ref().and_then(|pages| pages.target.as_ref());
        let mirrors = self.body.mirrors.iter().map(|mirror| &mirror.target);
        let stand_ins = [self.backend.fallback_backend.as_deref(), errors].into_iter().flatten();
        stand_ins.chain(remotes.filter_map(|remote| remote.backend())).chain(mirrors)
    }
}

impl From<RoutingPolicies> for Policies {
    fn from(routing: RoutingPolicies) -> Self {
        Self { routing: routing.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpsRedirect {
    pub status: StatusCode,
    /// Drop one final slash from the path and query.
    pub trim_slash: bool,
    /// A trusted X-Forwarded-Host takes the place of the Host.
    pub use_forwarded_host: bool,
}

/// A redirect to the request's own URL, with some parts replaced.
#[derive(Clone, Debug, PartialEq)]
pub struct Redirect {
    pub status: StatusCode,
    pub to_https: Option<bool>,
    pub host: Option<Name>,
    /// Without it: the scheme's own port if the scheme is given, or else the listener's.
    pub port: Option<u16>,
    pub path: Option<Rewrite>,
}

/// How the locations that we make are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RedirectForm {
    /// Leave a path as it is, instead of adding the scheme and host.
    pub relative: bool,
    /// Write the public port even when it is the scheme's own.
    pub explicit_port: bool,
}

/// Each path starts with `/` and is valid in a request target. The query is kept.
#[derive(Clone, Debug, PartialEq)]
pub enum Rewrite {
    /// Replaces what a Prefix or Exact path matched.
    ReplacePrefix(Name),
    ReplacePath(Name),
}

/// Which headers tell the backend about the client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Forwarding {
    /// An untrusted peer's forwarding headers are all removed, and a trusted proxy's chain is extended.
    #[default]
    Strict,
    /// Ours replace the client's, which move to X-Original-Forwarded-For and -Host. X-Scheme and
    /// X-Forwarded-Scheme are added, a trusted X-Forwarded-Host also becomes the Host, and the client's
    /// X-Request-ID and other forwarding headers pass.
    Lenient {
        /// X-Forwarded-For is the incoming chain and the peer, not the client's address alone.
        full_chain: bool,
        make_request_id: bool,
    },
}

/// Each overrides a flag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RouteTimeouts {
    pub connect: Option<Duration>,
    /// For the backend to send anything, in a tunnel too.
    pub read: Option<Duration>,
    /// For the backend to take any more of the request.
    pub send: Option<Duration>,
}

/// Limits on the whole time to a response's last byte, where [`RouteTimeouts`] limit only silence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deadlines {
    /// From the request's head, over all attempts.
    pub request: Option<Duration>,
    pub attempt: Option<Duration>,
}

impl Deadlines {
    /// The earlier of the two limits, given when the request and its present attempt began.
    pub fn due<T: Add<Duration, Output = T> + Copy + Ord>(&self, request: T, attempt: T) -> Option<T> {
        let limits = [self.request.map(|limit| request + limit), self.attempt.map(|limit| attempt + limit)];
        limits.into_iter().flatten().min()
    }
}

/// When to try again. A body that is no longer in hand is never sent again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retry {
    /// In all. At least 1; the proxy has its own upper bound.
    pub attempts: u8,
    /// No attempt starts after this long.
    pub within: Option<Duration>,
    /// The wait before each attempt but the first.
    pub backoff: Option<Duration>,
    pub on_error: bool,
    pub on_timeout: bool,
    pub on_bad_response: bool,
    pub on_statuses: Vec<StatusCode>,
    /// Also a POST, PATCH or LOCK that the backend may have acted on.
    pub non_idempotent: bool,
}
