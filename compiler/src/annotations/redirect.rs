//! The redirect from HTTP to HTTPS, and redirects of whole routes.

use http::StatusCode;
use postern_core::spec::{RedirectForm, Step, Template};

use super::{
    Annotation, BRIDGE, ClosedScope, Group, OnInvalid, POSTERN, Settings, State, fail_closed, set, tuning,
};
use crate::values::{Parsed, Refusal, boolean, location, not_one_of, redirect_status, status};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Redirects {
    pub with_tls: Option<bool>,
    pub is_forced: bool,
    pub keep_slash: bool,
    pub form: RedirectForm,
    permanent: Option<Template>,
    permanent_status: Option<StatusCode>,
    temporary: Option<Template>,
    temporary_status: Option<StatusCode>,
}

pub(super) const HTTPS: Group = Group {
    title: "HTTPS redirect",
    introduction: "A path declared under `/.well-known/acme-challenge` is never redirected.",
    annotations: &[
        Annotation {
            prefix: BRIDGE,
            doc: "The same as postern's own annotation, but the default status is 302.",
            parse: |value, settings| switch(value, StatusCode::FOUND, settings),
            ..REDIRECT
        },
        REDIRECT,
        Annotation { prefix: BRIDGE, doc: "The same as postern's own annotation.", ..STATUS },
        STATUS,
        tuning("ssl-redirect", "false", set!(redirects.with_tls = boolean)).convertible().doc(
            "Redirects with 308 on the hosts that have TLS. `true` by default in the ingress-nginx dialect.",
        ),
        tuning("force-ssl-redirect", "true", set!(redirects.is_forced = boolean))
            .convertible()
            .doc("Redirects on any host."),
        tuning("preserve-trailing-slash", "true", set!(redirects.keep_slash = boolean))
            .convertible()
            .doc("Keeps the final slash that those two drop in the ingress-nginx dialect."),
    ],
};

pub(super) const OTHERS: Group = Group {
    title: "Other redirects",
    introduction: "They come before the HTTPS redirect, address lists and authentication. A URL may have variables, \
                   such as `$request_uri`; nothing is appended to it.",
    annotations: &[
        fail_closed(
            ClosedScope::Routes,
            "permanent-redirect",
            "https://example.com$request_uri",
            set!(redirects.permanent = location),
        )
        .convertible()
        .doc("Every request gets a redirect to this URL."),
        tuning(
            "permanent-redirect-code",
            "308",
            set!(redirects.permanent_status = |value| status(value, 300, 308)),
        )
        .convertible()
        .doc("From 300 to 308 (301)."),
        tuning("temporal-redirect", "https://example.com/later", set!(redirects.temporary = web_url))
            .convertible()
            .doc("The same, and it wins."),
        tuning(
            "temporal-redirect-code",
            "307",
            set!(redirects.temporary_status = |value| status(value, 300, 307)),
        )
        .convertible()
        .doc("From 300 to 307 (302)."),
        tuning("relative-redirects", "true", set!(redirects.form.relative = boolean))
            .doc("A redirect to a path does not get the scheme and host."),
        tuning("use-port-in-redirects", "true", set!(redirects.form.explicit_port = boolean))
            .doc("Our redirects name the public port, even 80 or 443."),
    ],
};

const REDIRECT: Annotation = Annotation {
    prefix: POSTERN,
    name: "https-redirect",
    doc: "`true` or `false` (default). Redirects plain HTTP, keeping the host, path and query and dropping the port.",
    example: "true",
    state: State::Supported,
    is_convertible: true,
    is_in_policy: false,
    on_invalid: OnInvalid::UseDefault,
    parse: |value, settings| switch(value, StatusCode::PERMANENT_REDIRECT, settings),
};

const STATUS: Annotation = Annotation {
    prefix: POSTERN,
    name: "https-redirect-status-code",
    doc: "301, 302, 307 or 308 (default). It does not turn the redirect on.",
    example: "301",
    state: State::Supported,
    is_convertible: true,
    is_in_policy: false,
    on_invalid: OnInvalid::UseDefault,
    parse: set!(https_redirect_status = redirect_status),
};

impl Redirects {
    pub(crate) fn step(&self) -> Option<Step> {
        let (location, status) = match &self.temporary {
            Some(location) => (location, self.temporary_status.unwrap_or(StatusCode::FOUND)),
            None => {
                (self.permanent.as_ref()?, self.permanent_status.unwrap_or(StatusCode::MOVED_PERMANENTLY))
            }
        };
        Some(Step::Redirect { status, location: location.clone(), trim_slash: false })
    }
}

fn web_url(value: &str) -> Parsed<Template> {
    let is_web = ["http://", "https://"].iter().any(|scheme| value.trim().starts_with(scheme));
    if is_web { location(value) } else { Err(not_one_of(value, "an `http` or `https` URL")) }
}

fn switch(value: &str, default_status: StatusCode, settings: &mut Settings) -> Result<(), Refusal> {
    let on: bool = value.trim().parse().map_err(|_| not_one_of(value, "`true` or `false`"))?;
    settings.https_redirect = Some(on.then_some(default_status));
    Ok(())
}
