//! Keeps auth services' responses. The route says for how long, and the service may shorten or forbid that with the
//! headers that nginx's `proxy_cache` obeys.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lc_rs::digest::{Context, SHA256};
use http::header::{AGE, CACHE_CONTROL, EXPIRES, SET_COOKIE, VARY};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use parking_lot::Mutex;
use postern_core::policy::header_value;
use postern_core::spec::ExternalAuth;
use tokio::time::Instant;

use crate::service::expiring::Expiring;

const MAX_CACHED: usize = 10_000;
const MAX_CACHED_HEADER_BYTES: usize = 16 << 10;
const X_ACCEL_EXPIRES: HeaderName = HeaderName::from_static("x-accel-expires");

/// Cached answers, each with the rule that it was for.
pub struct Verdicts(Mutex<Expiring<Key, (Arc<ExternalAuth>, Entry)>>);

pub(super) struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key(Box<[u8]>);

#[derive(Clone)]
pub(super) enum Entry {
    Answer(Arc<Answer>),
    /// The answers depend on these request headers, and each is under a [`Key::variant`].
    Varies(Arc<[HeaderName]>),
}

impl Default for Verdicts {
    fn default() -> Self {
        Self(Mutex::new(Expiring::new(MAX_CACHED)))
    }
}

impl Verdicts {
    pub(super) fn get(&self, key: &Key, auth: &Arc<ExternalAuth>) -> Option<Entry> {
        let entries = self.0.lock();
        let (_, (rule, entry)) = entries.get(key, Instant::now())?;
        (rule == auth).then(|| entry.clone())
    }

    /// `asked` are the headers of the request that `answer` is for.
    pub(super) fn insert(&self, key: Key, auth: &Arc<ExternalAuth>, asked: &HeaderMap, answer: &Answer) {
        let covers = |status: &Option<StatusCode>| status.is_none_or(|status| status == answer.status);
        let mut lifetimes = auth.cache.iter().flat_map(|cache| &cache.lifetimes);
        let Some((_, longest)) = lifetimes.find(|(status, _)| covers(status)) else { return };
        let lifetime = freshness(&answer.headers, SystemTime::now()).min(*longest);
        let size: usize = answer.headers.values().map(HeaderValue::len).sum();
        // A cookie is for one client, whatever the key says.
        if lifetime.is_zero() || answer.headers.contains_key(SET_COOKIE) || size > MAX_CACHED_HEADER_BYTES {
            return;
        }
        let Some(varies) = varies(&answer.headers) else { return };
        // Copied, so that the entry does not pin the connection's read buffer.
        let headers =
            answer.headers.iter().map(|(name, value)| (name.clone(), header_value(value.as_bytes())));
        let kept = Entry::Answer(Arc::new(Answer { status: answer.status, headers: headers.collect() }));
        let variant = (!varies.is_empty()).then(|| key.variant(&varies, asked));
        let (mut entries, now) = (self.0.lock(), Instant::now());
        let mut put = |key, entry| entries.insert(key, now + lifetime, (auth.clone(), entry), now);
        match variant {
            None => put(key, kept),
            Some(variant) => {
                put(variant, kept);
                put(key, Entry::Varies(varies));
            }
        }
    }
}

impl Key {
    pub fn new<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hash = Context::new(&SHA256);
        for part in parts {
            hash.update(&part.len().to_be_bytes());
            hash.update(part);
        }
        Self(hash.finish().as_ref().into())
    }

    pub fn variant(&self, names: &[HeaderName], request: &HeaderMap) -> Self {
        let lines = names.iter().flat_map(|name| {
            // No value has a line break, so none can pass for the next header.
            let values = request.get_all(name).into_iter().map(HeaderValue::as_bytes);
            [b"\n", name.as_str().as_bytes()].into_iter().chain(values)
        });
        Self::new([&*self.0].into_iter().chain(lines))
    }
}

/// How long the service lets its response be used. What cannot be read forbids it.
fn freshness(headers: &HeaderMap, now: SystemTime) -> Duration {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default().trim());
    let seconds = |text: &str| Duration::from_secs(text.trim().trim_matches('"').parse().unwrap_or_default());
    let left = |end: Option<SystemTime>| end.and_then(|end| end.duration_since(now).ok()).unwrap_or_default();
    // It is meant for the proxy alone, so it overrules what is said to browsers.
    if let Some(value) = text(X_ACCEL_EXPIRES) {
        return value
            .strip_prefix('@')
            .map_or(seconds(value), |end| left(UNIX_EPOCH.checked_add(seconds(end))));
    }
    let (mut shared_age, mut max_age) = (None, None);
    for directive in items(headers, &CACHE_CONTROL) {
        let directive = String::from_utf8_lossy(directive).to_ascii_lowercase();
        // nginx finds these words anywhere in the header.
        if ["no-store", "no-cache", "private"].iter().any(|word| directive.contains(word)) {
            return Duration::ZERO;
        }
        let (name, value) = directive.split_once('=').unwrap_or((&directive, ""));
        let shortest = |known: Option<Duration>| Some(known.unwrap_or(Duration::MAX).min(seconds(value)));
        match name {
            "s-maxage" => shared_age = shortest(shared_age),
            "max-age" => max_age = shortest(max_age),
            _ => {}
        }
    }
    match shared_age.or(max_age) {
        Some(lifetime) => lifetime.saturating_sub(text(AGE).map(seconds).unwrap_or_default()),
        None => text(EXPIRES).map_or(Duration::MAX, |date| left(httpdate::parse_http_date(date).ok())),
    }
}

/// `None` when the response depends on more than headers.
fn varies(headers: &HeaderMap) -> Option<Arc<[HeaderName]>> {
    items(headers, &VARY).map(|name| HeaderName::from_bytes(name).ok().filter(|name| name != "*")).collect()
}

/// Services also write `;` or a space for the comma, and nginx takes those.
fn items<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let lines = headers.get_all(name).into_iter();
    lines
        .flat_map(|line| line.as_bytes().split(|byte| b",; \t".contains(byte)))
        .filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_header_gives_the_lifetime() {
        let later = "expires: Thu, 01 Jan 1970 00:02:00 GMT";
        for (lines, seconds) in [
            (&["cache-control: public"][..], u64::MAX),
            (&["cache-control: max-age=60", "cache-control: No-Store"], 0),
            (&["cache-control: max-age=60, private=\"a\""], 0),
            (&["cache-control: max-age=60, s-maxage=7"], 7),
            (&["cache-control: max-age=60", "age: 50", later], 10),
            (&["cache-control: max-age=soon"], 0),
            (&["cache-control: public;max-age=60; s-maxage=7\timmutable"], 7),
            (&["cache-control: \"no-store\""], 0),
            (&[later], 20),
            (&["expires: 0"], 0),
            (&["x-accel-expires: 9", "cache-control: no-store"], 9),
            (&["x-accel-expires: @130"], 30),
            (&["x-accel-expires: @18446744073709551615"], 0),
        ] {
            let pairs = lines.iter().map(|line| line.split_once(": ").unwrap());
            let headers =
                pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            assert_eq!(
                freshness(&headers, UNIX_EPOCH + Duration::from_secs(100)).as_secs(),
                seconds,
                "{lines:?}"
            );
        }
    }
}
