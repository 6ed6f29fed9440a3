//! RoutePolicy: for Gateway API's routes, what annotations say for an Ingress.
//!
//! The CRD and the reference page are made from these types and their comments. A field that is not known is an error,
//! since it may be a misspelt access rule.

#[cfg(test)]
mod schema;

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! fields {
    ($($item:item)*) => {$(
        #[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $item
    )*};
}

fields! {
    pub struct RoutePolicy {
        /// Gateways or ListenerSets of this namespace. The policy holds for all their routes, which cannot weaken it.
        #[serde(default)]
        pub target_refs: Vec<TargetRef>,
        /// Which client addresses may use the route. The others get 403.
        pub addresses: Option<Addresses>,
        /// Regexes. A request whose User-Agent matches one gets 403.
        #[serde(default)]
        pub blocked_user_agents: Vec<String>,
        /// The same for Referer.
        #[serde(default)]
        pub blocked_referers: Vec<String>,
        /// Asks for a password. The backend does not get Authorization.
        pub basic_auth: Option<BasicAuth>,
        /// Asks for a signed bearer token.
        pub jwt: Option<Jwt>,
        /// Asks a service about each request. 2xx admits, 401 and 403 pass on, and anything else is 500.
        pub external_auth: Option<ExternalAuth>,
        /// Whether a request must pass `All` (default) or `Any` of `addresses`, `basicAuth`, `jwt` and `externalAuth`.
        #[cfg_attr(test, schemars(extend("enum" = ["All", "Any"])))]
        pub satisfy: Option<String>,
        /// Limits for each client address, counted before sign-in, in each replica.
        pub client_limits: Option<ClientLimits>,
        /// Limits that are counted after sign-in. The excess gets 429 with Retry-After.
        #[serde(default)]
        pub rate_limits: Vec<RateLimit>,
        /// A larger body gets 413. Digits with an optional `k`, `m` or `g`, as a string. 0 is no limit.
        #[cfg_attr(test, schemars(pattern(r"^[0-9]+[kKmMgG]?$")))]
        pub max_body_size: Option<String>,
        /// ModSecurity. It needs the build with the firewall.
        pub firewall: Option<Firewall>,
        /// Steps that run in order for each request, before the access rules.
        #[serde(default)]
        pub rules: Vec<Rule>,
        /// Replaces the path by a regex, after `rules`.
        pub rewrite: Option<Rewrite>,
        /// Edits of the request's headers. Their variables read the headers that the client sent.
        #[serde(default)]
        pub request_headers: Vec<HeaderEdit>,
        /// Edits of the response's headers.
        #[serde(default)]
        pub response_headers: Vec<HeaderEdit>,
        /// Replaces text in the response's body.
        pub replace_text: Option<ReplaceText>,
        /// A cookie keeps a client on one endpoint. It wins over `hash`.
        pub affinity: Option<Affinity>,
        /// Requests with the same key go to the same endpoint.
        pub hash: Option<Hash>,
        /// Sends some errors to another Service, at `/`. The client gets that response.
        pub error_pages: Option<ErrorPages>,
        /// A Service that serves in place of a backend without endpoints.
        pub fallback_backend: Option<ServiceRef>,
        /// Compresses responses.
        pub compression: Option<Compression>,
    }

    pub struct TargetRef {
        /// `gateway.networking.k8s.io`, which is the default.
        pub group: Option<String>,
        /// `Gateway` or `ListenerSet`.
        #[cfg_attr(test, schemars(extend("enum" = ["Gateway", "ListenerSet"])))]
        pub kind: String,
        /// Its name.
        pub name: String,
        /// One listener. By default, all.
        pub section_name: Option<String>,
    }

    pub struct ObjectRef {
        /// Its name.
        pub name: String,
        /// Another namespace needs a ReferenceGrant.
        pub namespace: Option<String>,
    }

    pub struct ServiceRef {
        /// The Service's name.
        pub name: String,
        /// Another namespace needs a ReferenceGrant.
        pub namespace: Option<String>,
        /// The Service's `port`.
        #[cfg_attr(test, schemars(range(min = 1, max = 65535)))]
        pub port: i32,
    }

    pub struct Addresses {
        /// IP addresses and CIDR ranges. With this list, every other client is denied. An empty one denies all.
        pub allow: Option<Vec<String>>,
        /// These are denied, even if they are also allowed.
        #[serde(default)]
        pub deny: Vec<String>,
        /// The same, and no password overrules it under `satisfy: Any`.
        #[serde(default)]
        pub block: Vec<String>,
    }

    pub struct BasicAuth {
        /// The Secret with the users.
        pub secret_ref: ObjectRef,
        /// `File` (default): htpasswd lines under the key `auth`. `Map`: each key is a user.
        #[cfg_attr(test, schemars(extend("enum" = ["File", "Map"])))]
        pub format: Option<String>,
        /// The realm in WWW-Authenticate.
        pub realm: Option<String>,
    }

    pub struct Jwt {
        /// The token's `iss` must be this.
        pub issuer: String,
        /// The token's `aud` must have one of these.
        #[cfg_attr(test, schemars(length(min = 1)))]
        pub audiences: Vec<String>,
        /// Where the public keys are. Give exactly one field.
        pub jwks: Jwks,
        /// Claims to send to the backend. The client's own headers of these names are removed.
        #[serde(default)]
        pub claim_headers: Vec<ClaimHeader>,
    }

    pub struct Jwks {
        /// The key set's URL. With `https`, the system's authorities verify the server.
        pub url: Option<String>,
        /// A ConfigMap with the key set under `jwks.json`.
        pub config_map_ref: Option<ObjectRef>,
    }

    pub struct ClaimHeader {
        /// Its name. Dots lead into objects.
        pub claim: String,
        /// The header that gets it. A list is joined by commas.
        pub header: String,
    }

    pub struct ExternalAuth {
        /// Its path and query may have variables. Its host may be `$host`, which is routed in-process.
        pub url: String,
        /// GET by default. Setting it also sends X-Original-URI and X-Scheme.
        pub method: Option<String>,
        /// Where a 401 redirects to. The request's URL is added as `rd`.
        pub sign_in: Option<String>,
        /// Another name for `rd`.
        pub sign_in_parameter: Option<String>,
        /// Sent as X-Auth-Request-Redirect, in place of the request's target.
        pub request_redirect: Option<String>,
        /// Edits of the headers that the service gets.
        #[serde(default)]
        pub request_headers: Vec<HeaderEdit>,
        /// Copied from the service's response to the request. The client's own are always removed.
        #[serde(default)]
        pub response_headers: Vec<String>,
        /// Variables to set from the service's response, such as `$upstream_http_x_user`.
        #[serde(default)]
        pub variables: Vec<Assignment>,
        /// Pass the service's Set-Cookie on with any status, not only with success and redirects.
        pub always_set_cookie: Option<bool>,
        /// Caches the service's responses, by host, route and this key.
        pub cache_key: Option<String>,
        /// Statuses and how long each is cached, such as `200 202 10m`. By default `200 202 401 5m`.
        #[serde(default)]
        pub cache_durations: Vec<String>,
    }

    pub struct ClientLimits {
        /// Requests a second.
        #[cfg_attr(test, schemars(range(min = 1)))]
        pub requests_per_second: Option<i32>,
        /// Requests a minute.
        #[cfg_attr(test, schemars(range(min = 1)))]
        pub requests_per_minute: Option<i32>,
        /// A burst of this many times the rate (5) passes without delay.
        #[cfg_attr(test, schemars(range(min = 1)))]
        pub burst_multiplier: Option<i32>,
        /// Requests in flight.
        #[cfg_attr(test, schemars(range(min = 1)))]
        pub connections: Option<i32>,
        /// Addresses and ranges that these limits do not apply to.
        #[serde(default)]
        pub exempt: Vec<String>,
        /// The status for too many requests (429).
        #[cfg_attr(test, schemars(range(min = 400, max = 599)))]
        pub status: Option<i32>,
        /// The status for too many in flight. By default, `status`.
        #[cfg_attr(test, schemars(range(min = 400, max = 599)))]
        pub connections_status: Option<i32>,
    }

    pub struct RateLimit {
        /// How many in each period. They may all come at once.
        #[cfg_attr(test, schemars(range(min = 1)))]
        pub requests: i32,
        /// Such as `1s`, `1m` or `24h`.
        pub period: String,
        /// Count for each value of this header, not for each client address. Requests without it share one count.
        pub header: Option<String>,
        /// The same for a claim of the token. It needs `jwt`.
        pub claim: Option<String>,
        /// Count across all replicas. It needs `--rate-limit-store`.
        pub shared: Option<bool>,
    }

    pub struct Firewall {
        /// With `false`, `rules` decide whether anything is refused. By default they only report.
        pub enforce: Option<bool>,
        /// Add the Core Rule Set.
        pub core_rule_set: Option<bool>,
        /// Rules and settings, in place of the usual settings. They need `--allow-snippets`.
        pub rules: Option<String>,
        /// Names the request in the firewall's log lines.
        pub transaction_id: Option<String>,
    }

    pub struct Rule {
        /// Without it, the actions always run.
        pub when: Option<Condition>,
        /// The actions, each with exactly one field.
        #[serde(default)]
        pub then: Vec<Action>,
    }

    pub struct Condition {
        /// Text with variables. Without a test, it must be neither empty nor `0`.
        pub value: String,
        /// It is this text, which may have variables.
        pub equals: Option<String>,
        /// It is one of these.
        #[serde(default)]
        pub one_of: Vec<String>,
        /// It matches this regex. In a rule, the groups become `$1` to `$9`.
        pub matches: Option<String>,
        /// The opposite must hold.
        pub negate: Option<bool>,
    }

    pub struct Action {
        /// Gives a variable a value.
        pub set: Option<Assignment>,
        /// Answers the request.
        pub respond: Option<Respond>,
        /// Answers it with a redirect.
        pub redirect: Option<Redirect>,
        /// As `spec.rewrite`.
        pub rewrite: Option<Rewrite>,
        /// As `spec.addresses`, for these requests alone.
        pub addresses: Option<Addresses>,
        /// With `true`, no later rule runs.
        pub stop: Option<bool>,
    }

    pub struct Assignment {
        /// Without the `$`.
        pub name: String,
        /// Text with variables.
        pub value: String,
    }

    pub struct Respond {
        /// 444 closes the connection.
        #[cfg_attr(test, schemars(range(min = 200, max = 599)))]
        pub status: i32,
        /// Text with variables. By default, a line that says the status.
        pub body: Option<String>,
    }

    pub struct Redirect {
        /// A URL or a path, with variables.
        pub location: String,
        /// 302 by default.
        #[cfg_attr(test, schemars(range(min = 300, max = 399)))]
        pub status: Option<i32>,
        /// Drop one final slash from the location.
        pub trim_slash: Option<bool>,
    }

    pub struct Rewrite {
        /// A regex, searched for in the decoded path. Without a match, nothing changes.
        pub pattern: String,
        /// The whole new path, with `$1` to `$9` for the groups.
        pub path: String,
        /// Comes before the request's own query.
        pub query: Option<String>,
        /// Leave the request's own query out.
        pub drop_query: Option<bool>,
        /// Decode the groups, as nginx does. By default `%2F` stays `%2F`.
        pub decode: Option<bool>,
        /// Redirect the client there with this status, and do not forward.
        #[cfg_attr(test, schemars(range(min = 300, max = 399)))]
        pub redirect_status: Option<i32>,
    }

    pub struct HeaderEdit {
        /// The header's name.
        pub name: String,
        /// Text with variables. If it comes out empty, the header is removed.
        pub value: String,
        /// Add a value, and keep the others.
        pub append: Option<bool>,
        /// Conditions like those of `rules`. All must hold.
        #[serde(default)]
        pub when: Vec<Condition>,
    }

    pub struct ReplaceText {
        /// Text is found without regard to case.
        #[cfg_attr(test, schemars(length(min = 1)))]
        pub replacements: Vec<Replacement>,
        /// Replace only the first match of each.
        pub once: Option<bool>,
        /// Media types, or `*`. By default `text/html`.
        #[serde(default)]
        pub types: Vec<String>,
        /// Keep Last-Modified.
        pub keep_last_modified: Option<bool>,
    }

    pub struct Replacement {
        /// Text with variables.
        pub from: String,
        /// Text with variables.
        pub to: String,
    }

    pub struct Affinity {
        /// The cookie's name.
        pub name: String,
        /// Its Path (`/`).
        pub path: Option<String>,
        /// Its Domain.
        pub domain: Option<String>,
        /// The time until its Expires, such as `48h`.
        pub expires: Option<String>,
        /// Its Max-Age, such as `48h`.
        pub max_age: Option<String>,
        /// Its SameSite.
        #[cfg_attr(test, schemars(extend("enum" = ["None", "Lax", "Strict"])))]
        pub same_site: Option<String>,
        /// Leave `SameSite=None` out for the old browsers that misread it.
        pub spare_old_browsers: Option<bool>,
        /// Mark it Secure over plain HTTP too.
        pub secure: Option<bool>,
        /// No session moves when endpoints are added.
        pub persistent: Option<bool>,
        /// Move a session whose endpoint fails.
        pub change_on_failure: Option<bool>,
    }

    pub struct Hash {
        /// Text with variables, such as `$cookie_user`.
        pub key: String,
        /// A key goes to a group of this many endpoints.
        #[cfg_attr(test, schemars(range(min = 1, max = 65535)))]
        pub subset_size: Option<i32>,
    }

    pub struct ErrorPages {
        /// From 400 to 599.
        #[cfg_attr(test, schemars(length(min = 1), inner(range(min = 400, max = 599))))]
        pub statuses: Vec<i32>,
        /// Without it, these errors become a plain 404.
        pub backend_ref: Option<ServiceRef>,
        /// Divert only the proxy's own errors, not the backend's.
        pub only_own_errors: Option<bool>,
    }

    pub struct Compression {
        /// For the clients that accept it.
        pub brotli: Option<Coding>,
        /// With the same fields, for the others.
        pub gzip: Option<Coding>,
    }

    pub struct Coding {
        /// From 1 to 9 for gzip, and to 11 for Brotli (4).
        #[cfg_attr(test, schemars(range(min = 0, max = 11)))]
        pub level: Option<i32>,
        /// A shorter response is left alone (`256`).
        pub min_size: Option<String>,
        /// Media types, or `*`. By default HTML, CSS, JavaScript, JSON, XML, SVG and plain text.
        #[serde(default)]
        pub types: Vec<String>,
        /// Conditions like those of `rules`. It is not used if any holds.
        #[serde(default)]
        pub unless: Vec<Condition>,
    }
}

impl RoutePolicy {
    /// The sources of its regular expressions.
    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        let of_auth = self.external_auth.iter().flat_map(|auth| &auth.request_headers);
        let edits = self.request_headers.iter().chain(&self.response_headers).chain(of_auth);
        let codings = self.compression.iter().flat_map(|it| it.gzip.iter().chain(&it.brotli));
        let conditions = (self.rules.iter().flat_map(|rule| &rule.when))
            .chain(edits.flat_map(|edit| &edit.when))
            .chain(codings.flat_map(|coding| &coding.unless));
        (conditions.flat_map(|condition| &condition.matches))
            .chain(
                self.actions().flat_map(|action| &action.rewrite).chain(&self.rewrite).map(|it| &it.pattern),
            )
            .chain(self.blocked_user_agents.iter().chain(&self.blocked_referers))
            .map(String::as_str)
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.rules.iter().flat_map(|rule| &rule.then)
    }

    /// Stands for a version that cannot be decoded. It keeps its targets, and closes their routes.
    pub fn unreadable(target_refs: Vec<TargetRef>) -> Self {
        Self { target_refs, satisfy: Some(UNREADABLE.to_owned()), ..Self::default() }
    }

    pub fn is_unreadable(&self) -> bool {
        self.satisfy.as_deref() == Some(UNREADABLE)
    }
}

const UNREADABLE: &str = "(unreadable)";

/// A value may be a credential.
impl fmt::Debug for RoutePolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RoutePolicy").finish_non_exhaustive()
    }
}
