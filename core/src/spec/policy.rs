//! Everything that a route may do to a request on its way. An unused policy is `None` or empty.

use std::ops::Add;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode};

use super::{
    AddressRule, BasicAuth, ClientAuth, ClientLimits, Compression, Cors, ErrorPages, ExternalAuth,
    HeaderEdit, HeaderRules, Mirror, Name, Reason, RemoteHost, ResponseHeaderRewrite, Satisfy, Step,
    Throttle, WeightedBackend,
};

/// Fields are in the order in which they run. To ask what can refuse a client, use [`Policies::access_rules`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policies {
    /// A rule that could not be honoured. The route stays in the table and answers this.
    pub closed: Option<Reason>,
    pub client_auth: Option<Arc<ClientAuth>>,
    pub max_body_bytes: Option<u64>,
    pub cors: Option<Arc<Cors>>,
    pub script: Vec<Step>,
    pub redirects: RedirectForm,
    pub https_redirect: Option<HttpsRedirect>,
    pub redirect: Option<Box<Redirect>>,
    pub rewrite: Option<Rewrite>,
    /// The status for a Service or port that does not exist, in place of 503.
    pub missing_backend_status: Option<StatusCode>,
    /// Serves in place of a backend that has no endpoints.
    pub standby: Option<Box<WeightedBackend>>,
    pub limits: Option<Arc<ClientLimits>>,
    pub satisfy: Satisfy,
    /// The first rule that covers the client decides. With none, the client is admitted.
    pub addresses: Vec<AddressRule>,
    pub basic_auth: Option<Arc<BasicAuth>>,
    pub external_auth: Option<Arc<ExternalAuth>>,
    /// Read a body whole before dialling, unless it is gRPC or does not fit, and send it with its length. This
    /// many bytes stay in memory, and the rest go to disk.
    pub spool_after_bytes: Option<u64>,
    pub mirrors: Vec<Arc<Mirror>>,
    pub forwarding: Forwarding,
    /// Their variables see the client's headers, not the edited ones.
    pub request_edits: Vec<HeaderEdit>,
    pub request_headers: Option<HeaderRules>,
    /// Keep the spelling of HTTP/1 header names in both directions.
    pub preserve_header_case: bool,
    pub timeouts: RouteTimeouts,
    pub deadlines: Option<Box<Deadlines>>,
    /// Without it, only what is safe for any application is tried again.
    pub retry: Option<Arc<Retry>>,
    /// Route again, as a GET, to the path in the X-Accel-Redirect of a backend's response.
    pub follow_internal_redirects: bool,
    pub error_pages: Option<Arc<ErrorPages>>,
    /// Removed from the backend's response.
    pub hidden_headers: Vec<HeaderName>,
    pub swaps: Vec<ResponseHeaderRewrite>,
    /// Send no Server of our own.
    pub anonymous: bool,
    /// Strict-Transport-Security, for responses over our own TLS.
    pub hsts: Option<HeaderValue>,
    pub response_edits: Vec<HeaderEdit>,
    pub response_headers: Option<HeaderRules>,
    pub compression: Option<Arc<Compression>>,
    pub throttle: Option<Throttle>,
    /// Leave the route out of the access log.
    pub unlogged: bool,
}

impl Policies {
    /// The backends that these call. A Spec must list them beside its routes' own.
    pub fn targets(&self) -> impl Iterator<Item = &WeightedBackend> {
        let auth = self.external_auth.as_ref().and_then(|auth| match &auth.service.host {
            RemoteHost::Named { target, .. } => Some(target),
            RemoteHost::Same => None,
        });
        let errors = self.error_pages.as_ref().and_then(|pages| pages.target.as_ref());
        let mirrors = self.mirrors.iter().map(|mirror| &mirror.target);
        [self.standby.as_deref(), auth, errors].into_iter().flatten().chain(mirrors)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpsRedirect {
    pub status: StatusCode,
    /// Drop one final slash from the path and query.
    pub trim_slash: bool,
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
    /// A stranger's forwarding headers are all removed, and a trusted proxy's chain is extended.
    #[default]
    Strict,
    /// Ours replace the client's, which move to X-Original-Forwarded-For and -Host. X-Scheme and
    /// X-Forwarded-Scheme are added, a believed X-Forwarded-Host also becomes the Host, and the client's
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
