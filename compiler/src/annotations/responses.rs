//! Error pages, edits to responses, their speed, and the access log.

use std::num::NonZeroU64;

use http::StatusCode;
use postern_core::spec::{Name, ResponseHeaderRewrite, Template, Throttle};

use super::{Annotation, ClosedScope, Group, Settings, State, fail_closed, not_needed, set, tuning};
use crate::values::{
    Parsed, Reference, boolean, integer, items, location, not_one_of, on_off, reference, status, word,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Responses {
    pub default_backend: Option<Name>,
    pub error_statuses: Vec<StatusCode>,
    pub only_own_errors: bool,
    pub headers: Option<Reference>,
    pub is_logged: Option<bool>,
    pub is_buffered: bool,
    rewrites_own_location: bool,
    location_from: Option<Template>,
    location_to: Option<Template>,
    cookie_path: Option<(Name, Name)>,
    cookie_domain: Option<(Name, Name)>,
    kib_per_second: u32,
    free_kib: u32,
}

pub(super) const GROUP: Group = Group {
    title: "Responses",
    introduction: "Responses are streamed at the client's pace.",
    annotations: &[
        tuning("default-backend", "errors", set!(responses.default_backend = word))
            .in_policy().doc("A Service whose first port serves custom errors, and stands in for a backend without endpoints."),
        tuning("custom-http-errors", "404,503", set!(responses.error_statuses = errors))
            .in_policy().doc("These statuses send the request to `default-backend`, or else `--default-backend-service`, at `/`. \
                  The client gets that response. With neither, it gets 404."),
        tuning("disable-proxy-intercept-errors", "true", set!(responses.only_own_errors = boolean))
            .in_policy().doc("Divert only the proxy's own errors, not the backend's."),
        fail_closed(ClosedScope::Routes, "custom-headers", "shop/headers", set!(responses.headers = reference)).convertible()
            .doc("A ConfigMap of headers to set. Each must be in the `global-allowed-response-headers` key."),
        tuning("proxy-redirect-from", "http://app.internal/", location_from)
            .doc("A prefix of Location and Refresh to replace. `off` replaces nothing, and `default` only nginx's own `http://upstream_balancer/`."),
        tuning("proxy-redirect-to", "https://$host/", set!(responses.location_to = swapped_location))
            .doc("What replaces it. A path is made absolute."),
        tuning("proxy-cookie-path", "/ /app/", set!(responses.cookie_path = pair))
            .doc("A prefix of a cookie's Path, and what replaces it."),
        tuning("proxy-cookie-domain", "app.internal example.com", set!(responses.cookie_domain = pair))
            .doc("A cookie's Domain, and what replaces it."),
        tuning("limit-rate", "100", set!(responses.kib_per_second = integer::<u32>))
            .doc("KiB a second for each response. In the ingress-nginx dialect it needs `proxy-buffering: on`."),
        tuning("limit-rate-after", "500", set!(responses.free_kib = integer::<u32>))
            .doc("KiB that go first, at full speed."),
        tuning("enable-access-log", "false", set!(responses.is_logged = boolean))
            .doc("`false` leaves the routes out of the access log."),
        Annotation {
            state: State::NotNeeded,
            ..tuning("proxy-buffering", "on", set!(responses.is_buffered = on_off))
                .doc("A slow client holds only a small buffer and its connection to the backend.")
        },
        not_needed("proxy-buffer-size", "128k", "The buffer for a response's head grows as needed."),
        not_needed("proxy-buffers-number", "8", STREAMED),
        not_needed("proxy-busy-buffers-size", "256k", STREAMED),
        not_needed("proxy-max-temp-file-size", "0", "Responses are never written to disk."),
        not_needed("http2-push-preload", "true", "nginx and browsers have both dropped server push."),
        not_needed("enable-rewrite-log", "true", "`postern explain` shows what a rewrite does to any URL."),
    ],
};

const STREAMED: &str = "Responses are streamed, so there are no buffers to size.";

impl Responses {
    pub(crate) fn header_rewrites(&self) -> Vec<ResponseHeaderRewrite> {
        let location = match self.rewrites_own_location {
            true => Some((Template::literal("http://upstream_balancer/"), Template::literal("/"))),
            false => self.location_from.clone().zip(self.location_to.clone()),
        };
        let header_rewrites = [
            location.map(|(from, to)| ResponseHeaderRewrite::Location { from, to }),
            self.cookie_path.clone().map(|(from, to)| ResponseHeaderRewrite::CookiePath { from, to }),
            self.cookie_domain.clone().map(|(from, to)| ResponseHeaderRewrite::CookieDomain { from, to }),
        ];
        header_rewrites.into_iter().flatten().collect()
    }

    pub(crate) fn throttle(&self) -> Option<Throttle> {
        let bytes_per_second = NonZeroU64::new(u64::from(self.kib_per_second) << 10)?;
        Some(Throttle { bytes_per_second, free_bytes: u64::from(self.free_kib) << 10 })
    }
}

fn errors(list: &str) -> Parsed<Vec<StatusCode>> {
    items(list).map(|item| status(item, 400, 599)).collect()
}

fn location_from(value: &str, settings: &mut Settings) -> Parsed<()> {
    settings.responses.location_from = swapped_location(value)?;
    settings.responses.rewrites_own_location = value.trim() == "default";
    Ok(())
}

fn swapped_location(value: &str) -> Parsed<Option<Template>> {
    (!matches!(value.trim(), "off" | "default")).then(|| location(value)).transpose()
}

fn pair(value: &str) -> Parsed<Option<(Name, Name)>> {
    match value.split_whitespace().collect::<Vec<_>>()[..] {
        ["off"] => Ok(None),
        [from, to] if !from.starts_with('~') && !value.contains('$') => Ok(Some((word(from)?, word(to)?))),
        _ => Err(not_one_of(value, "`off`, or two words without a regex or variable")),
    }
}
