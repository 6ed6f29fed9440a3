//! Basic and external authentication.

use std::time::Duration;

use http::{HeaderName, HeaderValue, Method, StatusCode};
use postern_core::spec::{Name, Template};

use super::url::Url;
use super::{Annotation, ClosedScope, Group, Parser, fail_closed, not_needed, set, tuning};
use crate::values::{
    Parsed, Reference, Refusal, boolean, choice, header_names, header_value, items, location, location_with,
    not_one_of, reference, status, template, token,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Basic {
    pub is_on: bool,
    pub secret: Option<Reference>,
    /// Each key of the Secret is a user.
    pub is_map: bool,
    pub challenge: Option<HeaderValue>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct External {
    pub url: Option<Url>,
    pub method: Option<Method>,
    pub sign_in: Option<Template>,
    pub sign_in_parameter: Option<Name>,
    pub copied_headers: Vec<HeaderName>,
    pub extra_headers: Option<Reference>,
    pub request_redirect: Option<Template>,
    pub always_set_cookie: bool,
    pub cache_key: Option<Template>,
    pub cache_lifetimes: Option<Lifetimes>,
    pub use_global: Option<bool>,
}

type Lifetimes = Vec<(Option<StatusCode>, Duration)>;

pub(super) const BASIC: Group = Group {
    title: "Basic auth",
    introduction: "Hashes may be bcrypt, apr1, MD5, SHA-256, SHA-512 or DES crypt, `{SHA}`, `{SSHA}` or `{PLAIN}`. \
                   The backend does not get Authorization.",
    annotations: &[
        rule("auth-type", "basic", set!(basic_auth.is_on = kind))
            .in_policy()
            .doc("`basic`. `digest` is not supported, and counts as invalid."),
        rule("auth-secret", "users", set!(basic_auth.secret = reference))
            .in_policy()
            .doc("The Secret with the users. It needs `auth-type`."),
        rule("auth-secret-type", "auth-map", set!(basic_auth.is_map = |value| choice(value, SECRET_TYPES)))
            .in_policy()
            .doc(
                "`auth-file` (default): htpasswd lines under the key `auth`. `auth-map`: each key is a user.",
            ),
        tuning("auth-realm", "Staff only", set!(basic_auth.challenge = challenge))
            .in_policy()
            .doc("The realm in WWW-Authenticate."),
    ],
};

pub(super) const EXTERNAL: Group = Group {
    title: "External auth",
    introduction: "A service is asked about each request, with the client's headers and no body. 2xx admits, 401 and \
                   403 pass on, and anything else is 500.",
    annotations: &[
        rule("auth-url", "http://auth.auth.svc/verify", set!(external_auth.url = Url::parse))
            .in_policy().doc("The service. Its path and query may have variables. Its host may be `$host`, which is routed in-process."),
        rule("auth-method", "POST", set!(external_auth.method = method))
            .in_policy().doc("The method (GET). Setting it also sends X-Original-URI and X-Scheme."),
        tuning("auth-signin", "https://$host/oauth2/start", set!(external_auth.sign_in = location_with, with variables))
            .in_policy().doc("Where a 401 redirects to. The request's URL is added as `rd`, unless it has one. It may use the variables of `auth_request_set`."),
        tuning("auth-signin-redirect-param", "next", set!(external_auth.sign_in_parameter = token))
            .in_policy().doc("Another name for `rd`."),
        rule("auth-response-headers", "X-User, X-Groups", set!(external_auth.copied_headers = header_names))
            .in_policy().doc("Copied from the service's response to the request. The client's own are always removed."),
        rule("auth-proxy-set-headers", "auth-headers", set!(external_auth.extra_headers = reference))
            .in_policy().doc("A ConfigMap of more headers for the service. Values may have variables."),
        rule("auth-request-redirect", "/home", set!(external_auth.request_redirect = location))
            .in_policy().doc("Sent as X-Auth-Request-Redirect, in place of the request's target."),
        tuning("auth-always-set-cookie", "true", set!(external_auth.always_set_cookie = boolean))
            .in_policy().doc("Pass the service's Set-Cookie on with any status, not only with success and redirects."),
        tuning("auth-cache-key", "$http_authorization", set!(external_auth.cache_key = template, with variables))
            .in_policy().doc("Turns on a cache of the auth service's responses, by host, route and this key."),
        rule("auth-cache-duration", "200 10m, 401 30s", set!(external_auth.cache_lifetimes = lifetimes))
            .in_policy().doc("Statuses and how long each is cached (`200 202 401 5m`)."),
        tuning("enable-global-auth", "false", set!(external_auth.use_global = boolean)).convertible()
            .doc("`false` opts out of the ConfigMap's `global-auth-url`."),
        not_needed("auth-keepalive", "10", POOLED),
        not_needed("auth-keepalive-requests", "1000", POOLED),
        not_needed("auth-keepalive-timeout", "60", POOLED),
        not_needed("auth-keepalive-share-vars", "true", "Variables are always shared with the auth request."),
    ],
};

const POOLED: &str = "Connections to the service are always pooled.";
const SECRET_TYPES: &[(&str, bool)] = &[("auth-file", false), ("auth-map", true)];

const fn rule(name: &'static str, example: &'static str, parse: Parser) -> Annotation {
    fail_closed(ClosedScope::Authenticated, name, example, parse)
}

fn kind(value: &str) -> Parsed<bool> {
    if value.trim() == "digest" { Err(Refusal::Unsupported) } else { choice(value, &[("basic", true)]) }
}

pub(crate) fn challenge(realm: &str) -> Parsed<HeaderValue> {
    header_value(&format!("Basic realm=\"{}\"", realm.trim().replace('\\', "\\\\").replace('"', "\\\"")))
}

pub(crate) fn method(value: &str) -> Parsed<Method> {
    const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"];
    let method = value.trim().parse().ok().filter(|_| METHODS.contains(&value.trim()));
    method.ok_or_else(|| not_one_of(value, "a method in capitals"))
}

pub(crate) fn lifetimes(list: &str) -> Parsed<Lifetimes> {
    const LONGEST: Duration = Duration::from_secs(365 * 86_400);
    let mut lifetimes = Vec::new();
    for item in items(list) {
        let words: Vec<_> = item.split_whitespace().collect();
        let (codes, times) = words
            .split_at(words.iter().take_while(|word| word.parse::<u16>().is_ok() || **word == "any").count());
        let time = humantime::parse_duration(&times.join(" "))
            .map_err(|_| not_one_of(item, "statuses followed by a time with a unit"))?;
        // These are nginx's when none is named.
        for code in if codes.is_empty() { &["200", "301", "302"] } else { codes } {
            let code = (*code != "any").then(|| status(code, 100, 599)).transpose()?;
            lifetimes.push((code, time.min(LONGEST)));
        }
    }
    if lifetimes.is_empty() { Err(not_one_of(list, "a list of statuses and times")) } else { Ok(lifetimes) }
}
