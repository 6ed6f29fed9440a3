//! The CORS filter.

use http::HeaderValue;
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
};
use postern_core::spec::{AllowedOrigin, Cors, Name, Preflight};

use super::error::ConditionError;
use crate::diagnostic::quoted;
use crate::key::is_dns_name;
use crate::objects::gateway::CorsFilter;

const USUAL_MAX_AGE: i32 = 5;

pub(super) fn translate(written: &CorsFilter) -> Result<Cors, ConditionError> {
    let has_star = |list: &[Name]| list.iter().any(|entry| &**entry == "*");
    let joined = |list: &[Name], keeps_star: bool| {
        let entries =
            Vec::from_iter(list.iter().map(|entry| &**entry).filter(|entry| keeps_star || *entry != "*"));
        let error =
            |_| ConditionError::unsupported("one of its lists has a control character", "remove that");
        (!entries.is_empty()).then(|| HeaderValue::try_from(entries.join(", ")).map_err(error)).transpose()
    };
    let headers = [
        (
            ACCESS_CONTROL_ALLOW_CREDENTIALS,
            written.allow_credentials.then(|| HeaderValue::from_static("true")),
        ),
        (ACCESS_CONTROL_ALLOW_METHODS, joined(&written.allow_methods, false)?),
        (ACCESS_CONTROL_ALLOW_HEADERS, joined(&written.allow_headers, false)?),
        // With credentials, a browser would take the star for a header's name.
        (ACCESS_CONTROL_EXPOSE_HEADERS, joined(&written.expose_headers, !written.allow_credentials)?),
        (ACCESS_CONTROL_MAX_AGE, Some(written.max_age.unwrap_or(USUAL_MAX_AGE).max(0).into())),
    ];
    let origins = written.allow_origins.iter().map(|written| {
        let fix = "write one such as `https://app.example.com`, `https://*.example.com:8443` or `*`";
        origin(written)
            .ok_or_else(|| ConditionError::unsupported(format!("{} is not an origin", quoted(written)), fix))
    });
    Ok(Cors {
        origins: Some(origins.collect::<Result<_, _>>()?),
        headers: headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
        preflight: Preflight::Fetch {
            echo_method: has_star(&written.allow_methods),
            echo_headers: has_star(&written.allow_headers),
        },
    })
}

fn origin(written: &str) -> Option<AllowedOrigin> {
    if written == "*" {
        return Some(AllowedOrigin::Any);
    }
    let lower = written.to_ascii_lowercase();
    let (scheme, authority) = lower.split_once("://")?;
    // A browser leaves the scheme's own port out.
    let authority =
        authority.strip_suffix(if scheme == "https" { ":443" } else { ":80" }).unwrap_or(authority);
    let (host, port) = authority.split_once(':').unwrap_or((authority, "0"));
    let is_host = host == "*" || is_dns_name(host.strip_prefix("*.").unwrap_or(host));
    (is_host && port.parse::<u16>().is_ok() && matches!(scheme, "http" | "https")).then(|| {
        match authority.strip_prefix('*') {
            Some(after) => {
                AllowedOrigin::Labels { before: format!("{scheme}://").into(), after: after.into() }
            }
            None => AllowedOrigin::Exact(format!("{scheme}://{authority}").into()),
        }
    })
}
