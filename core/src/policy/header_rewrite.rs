//! Edits inside the Location, Refresh and Set-Cookie headers of a backend's response.

use http::header::{Entry, LOCATION, REFRESH, SET_COOKIE};
use http::{HeaderMap, HeaderName};

use super::{Variables, header_value};
use crate::spec::{Reason, ResponseHeaderRewrite};

pub fn apply(
    swap: &ResponseHeaderRewrite,
    variables: &Variables<'_>,
    headers: &mut HeaderMap,
) -> Result<(), Reason> {
    match swap {
        ResponseHeaderRewrite::Location { from, to } => {
            let (from, to) = (variables.expand(from)?, variables.expand(to)?);
            let swap = |url: &[u8]| url.strip_prefix(&from[..]).map(|rest| [&to[..], rest].concat());
            edit(headers, LOCATION, swap);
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
            bare.eq_ignore_ascii_case(from.trim_start_matches('.').as_bytes()).then(|| to.as_bytes().to_vec())
        }),
    }
    Ok(())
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
