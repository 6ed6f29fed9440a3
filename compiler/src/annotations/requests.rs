//! Request bodies, the headers that the backend gets, and mirrors.

use http::HeaderValue;
use postern_core::spec::Template;

use super::url::Url;
use super::{Group, set, tuning};
use crate::values::{Parsed, header_value, invalid, location_with, on_off, size, word};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Requests {
    pub max_body_bytes: Option<u64>,
    pub spool: Option<bool>,
    pub memory_bytes: Option<u64>,
    pub host: Option<Template>,
    pub forwarded_prefix: Option<Template>,
    pub mirror: Option<Url>,
    pub mirror_host: Option<HeaderValue>,
    pub mirror_body: Option<bool>,
}

pub(super) const GROUP: Group = Group {
    title: "Requests",
    introduction: "A size is digits with an optional `k`, `m` or `g`.",
    annotations: &[
        tuning("proxy-body-size", "8m", set!(requests.max_body_bytes = size))
            .in_policy().doc("A larger body gets 413. 0 is no limit. The default is `1m` in the ingress-nginx dialect, and else 0."),
        tuning("proxy-request-buffering", "off", set!(requests.spool = on_off))
            .doc("Read a body whole before the backend is dialled, unless it is gRPC or too large for the spool. `on` in the ingress-nginx dialect."),
        tuning("client-body-buffer-size", "1m", set!(requests.memory_bytes = size))
            .doc("How much of such a body stays in memory (`8k`; at most `16m`). The rest goes to disk."),
        tuning("upstream-vhost", "$service_name.$namespace.svc", set!(requests.host = location_with, with variables)).convertible()
            .doc("Replaces Host, but not X-Forwarded-Host or SNI."),
        tuning("x-forwarded-prefix", "/app", set!(requests.forwarded_prefix = location_with, with variables)).convertible()
            .doc("Sent as X-Forwarded-Prefix on the paths that are rewritten. It may use captures."),
        tuning("mirror-target", "https://test.example.com$request_uri", set!(requests.mirror = mirror)).convertible()
            .doc("Gets a copy of each admitted request. Its response is discarded."),
        tuning("mirror-host", "test.example.com", set!(requests.mirror_host = |value| header_value(&word(value)?)))
            .doc("The copy's Host. By default the target's."),
        tuning("mirror-request-body", "off", set!(requests.mirror_body = on_off))
            .doc("Whether the copy has the body. `on` by default."),
    ],
};

fn mirror(value: &str) -> Parsed<Url> {
    Some(Url::parse(value)?)
        .filter(|url| url.authority.is_some())
        .ok_or_else(|| invalid("its host is a variable"))
}
