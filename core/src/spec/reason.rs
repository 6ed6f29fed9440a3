//! Why the proxy answered a request itself. The names appear in the access log and in metrics, so they are
//! part of the public interface.

use http::StatusCode;

macro_rules! reasons {
    ($($variant:ident = $status:literal $name:literal $meaning:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Reason {
            $(#[doc = $meaning] $variant,)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// One sentence for an operator.
            pub const fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }

            /// The usual status. A route may choose another, as redirects do.
            pub fn status(self) -> StatusCode {
                let code = match self { $(Self::$variant => $status,)* };
                StatusCode::from_u16(code).expect("every status in the table is in range")
            }
        }
    };
}

reasons! {
    ServerOptions = 200 "server_options" "`OPTIONS *` asks about the proxy itself.",
    FixedResponse = 200 "fixed_reply" "A rule on the route answers by itself.",
    CorsPreflight = 204 "cors_preflight" "A CORS preflight, which the route answers itself.",
    Redirect = 302 "redirect" "A rule on the route redirects.",
    SignIn = 302 "sign_in" "The auth service answered 401, so the client is sent to sign in.",
    HttpsRedirect = 308 "https_redirect" "The route redirects plain HTTP to HTTPS.",
    BadRequest = 400 "bad_request" "The request is not valid HTTP.",
    BadHost = 400 "bad_host" "Host is missing, repeated or malformed.",
    BadPath = 400 "bad_path" "The path has a bad escape or `%00`, or climbs above the root.",
    AmbiguousPath = 400 "ambiguous_path" "Another common reading of the path lands on a restricted route.",
    UnsafeRewrite = 400 "unsafe_rewrite" "The rewrite would make a dot segment out of the request's path.",
    BadRequestBody = 400 "bad_request_body" "The request body is malformed or ends early.",
    ClientCertificate = 400 "client_certificate" "The client's certificate is missing, not valid, or has the wrong subject.",
    Unauthenticated = 401 "unauthenticated" "The password or token is missing or wrong, or the auth service answered 401.",
    AuthDenied = 403 "auth_denied" "The auth service answered 403, or that of an `ExternalAuth` filter refused.",
    AddressDenied = 403 "address_denied" "The client's address is not allowed on this route.",
    FirewallDenied = 403 "firewall_denied" "A rule of the firewall refuses the request or its response.",
    NoRoute = 404 "no_route" "No rule matches the host and path.",
    TraceMethod = 405 "trace_method" "The ingress-nginx dialect does not serve TRACE.",
    ConnectMethod = 405 "connect_method" "CONNECT is not served.",
    ClientTimeout = 408 "client_timeout" "The client stopped sending or reading.",
    BodyTooLarge = 413 "body_too_large" "The request body is over the route's limit.",
    Misdirected = 421 "misdirected" "The connection was not made with this host's TLS settings.",
    HeadTooLarge = 431 "head_too_large" "The request head is over the size or count limit.",
    HungUp = 444 "hung_up" "A snippet's `return 444` closes the connection, or resets the HTTP/2 stream.",
    ClientClosed = 499 "client_closed" "The client left before the response was complete.",
    PatternLimit = 500 "pattern_limit" "A pattern hit its step limit on this request.",
    RewriteFailed = 500 "rewrite_failed" "A rewrite gave an empty path or went round in circles, or variables expanded past 128 KiB.",
    AuthFailed = 500 "auth_failed" "The auth service could not be reached, or answered other than 2xx, 401 or 403. Or there are no keys to check a token with.",
    InvalidBackend = 500 "invalid_backend" "A Gateway API rule has no backend, or this share's backend may not be used; see its diagnostic.",
    InvalidFilter = 500 "invalid_filter" "A filter of a Gateway API rule cannot be honoured; see its diagnostic.",
    UnsupportedEncoding = 501 "unsupported_encoding" "Transfer-Encoding is something other than one `chunked`.",
    ConnectRefused = 502 "connect_refused" "The endpoint is listed as ready, but nothing listens on that port.",
    ConnectFailed = 502 "connect_failed" "The endpoint could not be reached.",
    DnsFailed = 502 "dns_failed" "The backend's name did not resolve.",
    BackendTls = 502 "backend_tls" "The TLS handshake with the endpoint failed.",
    BackendClosed = 502 "backend_closed" "The endpoint closed the connection before its response was complete.",
    BadResponse = 502 "bad_reply" "The endpoint's response is not valid HTTP, or its head is too large.",
    NotReady = 503 "not_ready" "The first routing table is not live yet.",
    RouteClosed = 503 "route_closed" "A rule on the route cannot be honoured; see its diagnostic.",
    NoService = 503 "no_service" "The Service does not exist. An HTTPRoute returns 500.",
    NoPort = 503 "no_port" "The Service has no such port. An HTTPRoute returns 500.",
    NoEndpoints = 503 "no_endpoints" "The Service has no ready endpoint on that port.",
    UnsupportedBackend = 503 "unsupported_backend" "The backend is of a kind that is not served or not allowed.",
    ForbiddenDestination = 503 "forbidden_destination" "The endpoint is loopback, link-local, the proxy itself, a node, or another namespace's Pod or Service.",
    RateLimited = 503 "rate_limited" "The client is over the route's limit on requests.",
    AuthBusy = 503 "auth_busy" "Too many passwords are waiting to be checked.",
    FirewallFailed = 503 "firewall_failed" "The firewall could not inspect the request, or too many were waiting for it.",
    PatternBusy = 503 "pattern_busy" "Too many requests are waiting for slow patterns.",
    SpoolFull = 503 "spool_full" "The request body could not be held on disk, for the firewall or for a backend that needs its length.",
    BackendBusy = 503 "backend_busy" "The backend already has as many requests in flight as it may.",
    Overloaded = 503 "overloaded" "The proxy itself is short of descriptors, local ports or socket buffers.",
    ConnectTimeout = 504 "connect_timeout" "The endpoint did not accept the connection in time.",
    BackendTimeout = 504 "backend_timeout" "The endpoint stayed silent for too long, or the rule's timeout passed.",
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl std::error::Error for Reason {}

impl From<super::StepLimit> for Reason {
    fn from(_: super::StepLimit) -> Self {
        Self::PatternLimit
    }
}
