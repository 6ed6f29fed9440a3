//! A line of JSON: postern's access log, nginx's variables under their usual names, or a container
//! runtime's wrapper around another line.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::line::{self, Line, ParseError};
use super::request::{Parts, Scheme};

/// Declares the fields that we look at. They are raw, since another program's may be of any type.
macro_rules! fields {
    ($($name:ident)*) => {
        #[derive(Deserialize)]
        struct Fields<'a> {
            $(#[serde(borrow)] $name: Option<&'a RawValue>,)*
        }
    };
}

fields! {
    method request_method scheme host vhost http_host target request_uri url request uri path args request_query
    log level
}

pub fn read(text: &[u8]) -> Line<'_> {
    let Ok(fields) = serde_json::from_slice::<Fields>(text) else {
        return Line::Unreadable(ParseError::BadJson);
    };
    match (parts(&fields), first(&[fields.log])) {
        (Some(parts), _) => parts.into(),
        (None, Some(wrapped)) => line::read(wrapped.as_bytes()).into_owned(),
        (None, None) if fields.level.is_some() => Line::Ignored,
        (None, None) => Line::Unreadable(ParseError::NoTarget),
    }
}

fn parts(fields: &Fields) -> Option<Result<Parts<'static>, ParseError>> {
    let method = first(&[fields.method, fields.request_method]).unwrap_or("GET".into());
    let own = |url: &str| Parts::of(method.as_bytes(), url.as_bytes()).map(Parts::into_owned);
    let parts = if let Some(target) = first(&[fields.target, fields.request_uri, fields.url]) {
        own(&target)
    } else if let Some(request) = first(&[fields.request]) {
        line::request_line(request.as_bytes()).map(Parts::into_owned)
    } else {
        let path = first(&[fields.uri, fields.path])?;
        match first(&[fields.args, fields.request_query]).filter(|_| !path.contains('?')) {
            Some(query) => own(&format!("{path}?{query}")),
            None => own(&path),
        }
    };
    let host = first(&[fields.vhost, fields.http_host, fields.host]);
    let scheme = first(&[fields.scheme]).and_then(|name| Scheme::named(name.as_bytes()));
    Some(parts.map(|parts| Parts {
        host: parts.host.or(host.map(|host| host.into_owned().into_bytes().into())),
        scheme: parts.scheme.or(scheme),
        ..parts
    }))
}

/// The first that is a string with something in it. nginx writes `-` for nothing.
fn first<'a>(fields: &[Option<&'a RawValue>]) -> Option<Cow<'a, str>> {
    let text = |raw: &&'a RawValue| {
        let borrowed = serde_json::from_str(raw.get()).map(Cow::Borrowed);
        borrowed.or_else(|_| serde_json::from_str(raw.get()).map(Cow::Owned)).ok()
    };
    fields.iter().flatten().filter_map(text).find(|text| !matches!(&**text, "" | "-"))
}
