//! Edits inside the Location, Refresh and Set-Cookie headers of a backend's response.

use http::header::{Entry, LOCATION, REFRESH, SET_COOKIE};
use http::{HeaderMap, HeaderName};

use super::{Variables, header_value, redirect};
use crate::spec::{CookieFlags, Reason, ResponseHeaderRewrite, RoutingPolicies};

pub fn apply(
    rewrite: &ResponseHeaderRewrite,
    policies: &RoutingPolicies,
    variables: &Variables<'_>,
    headers: &mut HeaderMap,
) -> Result<(), Reason> {
    match rewrite {
        ResponseHeaderRewrite::Location { from, to } => {
            let (from, to) = (variables.expand(from)?, variables.expand(to)?);
            let swap = |url: &[u8]| url.strip_prefix(&from[..]).map(|rest| [&to[..], rest].concat());
            edit(headers, LOCATION, |url| Some(redirect::resolved(swap(url)?, policies, variables.request)));
            edit(headers, REFRESH, |value| {
                let url = value.windows(4).position(|window| window.eq_ignore_ascii_case(b"url="))? + 4;
                Some([&value[..url], &swap(&value[url..])?].concat())
            });
        }
        ResponseHeaderRewrite::CookiePath { from, to } => edit_cookies(headers, b"path=", |path| {
            path.strip_prefix(from.as_bytes()).map(|rest| [to.as_bytes(), rest].concat())
        }),
        ResponseHeaderRewrite::CookieDomain { from, to } => edit_cookies(headers, b"domain=", |domain| {
            let bare = domain.strip_prefix(b".").unwrap_or(domain);
            let dot = &domain[..domain.len() - bare.len()];
            let is_equal = bare.eq_ignore_ascii_case(from.trim_start_matches('.').as_bytes());
            is_equal.then(|| [dot, to.trim_start_matches('.').as_bytes()].concat())
        }),
        ResponseHeaderRewrite::CookieFlags(rules) => {
            let Entry::Occupied(mut cookies) = headers.entry(SET_COOKIE) else { return Ok(()) };
            for cookie in cookies.iter_mut() {
                *cookie = header_value(&with_flags(cookie.as_bytes(), rules)?);
            }
        }
    }
    Ok(())
}

fn with_flags(cookie: &[u8], rules: &[CookieFlags]) -> Result<Vec<u8>, Reason> {
    let name_of = |part: &[u8]| part.split(|byte| *byte == b'=').next().unwrap_or(part).trim_ascii().to_vec();
    let mut parts = Vec::from_iter(cookie.split(|byte| *byte == b';').map(<[u8]>::trim_ascii));
    for rule in rules {
        if !rule.name.is_match(&name_of(parts[0]))? {
            continue;
        }
        for (attribute, replacement) in &rule.attributes {
            let is_it = |part: &&[u8]| name_of(part).eq_ignore_ascii_case(attribute.as_bytes());
            let position = parts[1..].iter().position(is_it).map_or(parts.len(), |found| found + 1);
            parts.splice(position..parts.len().min(position + 1), replacement.map(str::as_bytes));
        }
        return Ok(parts.join(&b"; "[..]));
    }
    Ok(cookie.to_vec())
}

fn edit(headers: &mut HeaderMap, name: HeaderName, change: impl Fn(&[u8]) -> Option<Vec<u8>>) {
    let Entry::Occupied(mut values) = headers.entry(name) else { return };
    for value in values.iter_mut() {
        if let Some(changed) = change(value.as_bytes()) {
            *value = header_value(&changed);
        }
    }
}

fn edit_cookies(headers: &mut HeaderMap, attribute: &[u8], change: impl Fn(&[u8]) -> Option<Vec<u8>>) {
    edit(headers, SET_COOKIE, |cookie| {
        let changed = |part: &[u8]| {
            let (name, value) =
                part.split_at_checked(part.len() - part.trim_ascii_start().len() + attribute.len())?;
            let value = name
                .trim_ascii_start()
                .eq_ignore_ascii_case(attribute)
                .then(|| change(value.trim_ascii_end()))??;
            Some([name, &value].concat())
        };
        // The first part is the cookie itself, which may be called `path`.
        let parts = cookie.split(|byte| *byte == b';').enumerate();
        let parts = parts
            .map(|(position, part)| changed(part).filter(|_| position > 0).unwrap_or_else(|| part.to_vec()));
        Some(parts.collect::<Vec<_>>().join(&b';'))
    });
}
