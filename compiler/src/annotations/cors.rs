//! Cross-origin requests.

use http::HeaderValue;
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
};
use postern_core::spec::{AllowedOrigin, Cors, Preflight};

use super::{ClosedScope, Group, fail_closed, set, tuning};
use crate::values::{Parsed, boolean, header_value, integer, items, not_one_of};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CrossOrigin {
    is_on: bool,
    origins: Option<Vec<AllowedOrigin>>,
    credentials: Option<bool>,
    methods: Option<HeaderValue>,
    headers: Option<HeaderValue>,
    exposed: Option<HeaderValue>,
    max_age: Option<u32>,
}

pub(super) const GROUP: Group = Group {
    title: "CORS",
    introduction: "The headers go on every response to an allowed origin, and replace the backend's. Any OPTIONS request \
                   from one gets 204, before address lists and authentication.",
    annotations: &[
        tuning("enable-cors", "true", set!(cors.is_on = boolean)).convertible().doc("Turns it on."),
        fail_closed(ClosedScope::Routes, "cors-allow-origin", "https://example.com, https://*.example.org", set!(cors.origins = origins)).convertible()
            .doc("`*` (default), or a list of origins and `null`. A star in a host is one label. An item with no scheme is skipped."),
        tuning("cors-allow-credentials", "false", set!(cors.credentials = boolean)).convertible().doc("`true` by default."),
        tuning("cors-allow-methods", "GET, POST", set!(cors.methods = names)).convertible()
            .doc("By default GET, PUT, POST, DELETE, PATCH and OPTIONS. `*` is invalid."),
        tuning("cors-allow-headers", "Content-Type, X-Token", set!(cors.headers = names)).convertible()
            .doc("By default DNT, Keep-Alive, User-Agent, X-Requested-With, If-Modified-Since, Cache-Control, \
                  Content-Type, Range and Authorization. `*` is invalid."),
        tuning("cors-expose-headers", "X-Total", set!(cors.exposed = |value| names(&value.replace('*', "x")).and(header_value(value)))).convertible()
            .doc("A list, or `*`. None by default."),
        tuning("cors-max-age", "600", set!(cors.max_age = integer::<u32>)).convertible().doc("Seconds (1728000)."),
    ],
};

const METHODS: &str = "GET, PUT, POST, DELETE, PATCH, OPTIONS";
const HEADERS: &str = "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization";

impl CrossOrigin {
    pub(crate) fn policy(&self) -> Option<Cors> {
        self.is_on.then(|| {
            let or = |value: &Option<HeaderValue>, default| {
                value.clone().or(Some(HeaderValue::from_static(default)))
            };
            let credentials = self.credentials.unwrap_or(true).then(|| HeaderValue::from_static("true"));
            let headers = [
                (ACCESS_CONTROL_ALLOW_CREDENTIALS, credentials),
                (ACCESS_CONTROL_ALLOW_METHODS, or(&self.methods, METHODS)),
                (ACCESS_CONTROL_ALLOW_HEADERS, or(&self.headers, HEADERS)),
                (ACCESS_CONTROL_EXPOSE_HEADERS, self.exposed.clone()),
                (ACCESS_CONTROL_MAX_AGE, or(&self.max_age.map(HeaderValue::from), "1728000")),
            ];
            let mut headers =
                Vec::from_iter(headers.into_iter().filter_map(|(name, value)| Some((name, value?))));
            headers.shrink_to_fit();
            Cors { origins: self.origins.clone(), headers, preflight: Preflight::AnyOptions }
        })
    }
}

fn names(list: &str) -> Parsed<HeaderValue> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_, ".contains(&byte);
    if list.trim().is_empty() || !list.trim().bytes().all(is_allowed) {
        return Err(not_one_of(list, "a list of names"));
    }
    header_value(list)
}

fn origins(list: &str) -> Parsed<Option<Vec<AllowedOrigin>>> {
    let origins: Vec<_> = items(list).filter(|item| *item != "*").map(origin).collect::<Parsed<_>>()?;
    Ok((!items(list).any(|item| item == "*")).then(|| origins.into_iter().flatten().collect()))
}

/// A final slash is forgiven: no origin has one, so its meaning is plain.
fn origin(item: &str) -> Parsed<Option<AllowedOrigin>> {
    let lower = item.strip_suffix('/').unwrap_or(item).to_ascii_lowercase();
    let (scheme, host) = lower.split_once("://").unwrap_or(("", &lower));
    let parent = host.strip_prefix("*.");
    let is_plain =
        |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:+[]".contains(&byte));
    if host.is_empty() || !is_plain(scheme) || !is_plain(parent.unwrap_or(host)) {
        return Err(not_one_of(item, "an origin: a scheme, a host and perhaps a port"));
    }
    Ok(match parent {
        _ if scheme.is_empty() && host != "null" => None,
        Some(parent) => Some(AllowedOrigin::OneLabel {
            before: format!("{scheme}://").into(),
            after: format!(".{parent}").into(),
        }),
        None => Some(AllowedOrigin::Exact(lower.into())),
    })
}
