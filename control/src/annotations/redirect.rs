//! The redirect from HTTP to HTTPS.

use http::StatusCode;

use super::{Annotation, BRIDGE, Group, OnInvalid, POSTERN, Refusal, Settings, not_one_of};

pub(super) const GROUP: Group = Group {
    title: "HTTPS redirect",
    introduction: "A path declared under `/.well-known/acme-challenge` is never redirected.",
    annotations: &[
        Annotation {
            prefix: BRIDGE,
            doc: "The same as ours, but the default status is 302.",
            parse: |value, settings| switch(value, StatusCode::FOUND, settings),
            ..REDIRECT
        },
        REDIRECT,
        Annotation { prefix: BRIDGE, doc: "The same as ours.", ..STATUS },
        STATUS,
    ],
};

const REDIRECT: Annotation = Annotation {
    prefix: POSTERN,
    name: "https-redirect",
    doc: "`true` or `false` (default). Redirects plain HTTP, keeping the host, path and query and dropping the port.",
    example: "true",
    on_invalid: OnInvalid::UseDefault,
    parse: |value, settings| switch(value, StatusCode::PERMANENT_REDIRECT, settings),
};

const STATUS: Annotation = Annotation {
    prefix: POSTERN,
    name: "https-redirect-status-code",
    doc: "301, 302, 307 or 308 (default). It does not turn the redirect on.",
    example: "301",
    on_invalid: OnInvalid::UseDefault,
    parse: |value, settings| {
        let status = value.trim().parse::<StatusCode>().ok();
        let status = status.filter(|status| matches!(status.as_u16(), 301 | 302 | 307 | 308));
        settings.https_redirect_status =
            Some(status.ok_or_else(|| not_one_of(value, "301, 302, 307 or 308"))?);
        Ok(())
    },
};

fn switch(value: &str, default_status: StatusCode, settings: &mut Settings) -> Result<(), Refusal> {
    let on: bool = value.trim().parse().map_err(|_| not_one_of(value, "`true` or `false`"))?;
    settings.https_redirect = on.then_some(default_status);
    Ok(())
}
