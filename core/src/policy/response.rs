//! Edits the headers of a response.

use http::header::{CONTENT_TYPE, LOCATION, SERVER, SET_COOKIE, STRICT_TRANSPORT_SECURITY};
use http::{HeaderMap, HeaderValue, StatusCode};

use super::{Variables, cors, header_rewrite};
use crate::request::remove_where;
use crate::spec::{Dialect, Policies, Reason, is_reserved_header};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    Backend,
    Proxy,
}

/// `policies` is `None` when neither a route nor a host has any. After an error the response must not be sent,
/// since a header that protects it may be missing.
pub fn finish_response(
    policies: Option<&Policies>,
    variables: &Variables<'_>,
    author: Author,
    status: StatusCode,
    headers: &mut HeaderMap,
) -> Result<(), Reason> {
    let sign = |headers: &mut HeaderMap| {
        headers.entry(SERVER).or_insert(const { HeaderValue::from_static("postern") });
    };
    let Some(policies) = policies else {
        sign(headers);
        return Ok(());
    };
    // First, so that their variables see the headers that are about to be hidden.
    let edits = Variables { response: Some((status, headers)), ..*variables }
        .evaluate(&policies.response.response_edits)?;
    if author == Author::Backend {
        if policies.dialect == Some(Dialect::IngressNginx) && headers.len() > headers.keys_len() {
            // Browsers refuse a response with two of these, and nginx keeps the first.
            for name in [CONTENT_TYPE, LOCATION] {
                headers.get(&name).cloned().and_then(|first| headers.insert(name, first));
            }
        }
        if !policies.response.hidden_headers.is_empty() {
            remove_where(headers, |name| policies.response.hidden_headers.contains(name));
        }
        policies
            .response
            .header_rewrites
            .iter()
            .try_for_each(|rewrite| header_rewrite::apply(rewrite, &policies.routing, variables, headers))?;
    }
    if !policies.response.omits_server_header {
        sign(headers);
    }
    if let Some(hsts) = policies.response.hsts.as_ref().filter(|_| variables.request.peer.secure) {
        headers.insert(STRICT_TRANSPORT_SECURITY, hsts.clone());
    }
    if let Some(cors) = &policies.routing.cors {
        cors::add_headers(cors, variables.request, headers);
    }
    if let Some(scope) = variables.request.scope()
        && policies.access.external_auths().any(|auth| {
            auth.always_set_cookie || matches!(status.as_u16(), 200 | 201 | 204 | 206 | 301..=304 | 307 | 308)
        })
    {
        for cookie in &scope.auth_cookies {
            headers.append(SET_COOKIE, cookie.clone());
        }
    }
    let prefixes = &policies.response.cleared_prefixes;
    if !prefixes.is_empty() {
        remove_where(headers, |name| {
            !is_reserved_header(name) && prefixes.iter().any(|it| name.as_str().starts_with(&**it))
        });
    }
    edits.apply(headers);
    if let Some(rules) = &policies.response.response_headers {
        rules.apply(headers);
    }
    let filters = variables.route.and_then(|route| route.filters_of(variables.target));
    if let Some(rules) =
        filters.and_then(|it| it.response_headers.as_ref()).filter(|_| author == Author::Backend)
    {
        rules.apply(headers);
    }
    Ok(())
}
