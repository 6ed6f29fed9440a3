//! The forwarding headers whose values a request already holds.
//!
//! They stay out of its header map unless a rule may read or edit them, since putting them there is slow.

use http::{HeaderName, HeaderValue};

use super::Request;
use super::names::{
    X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PORT, X_FORWARDED_PROTO, X_FORWARDED_SCHEME, X_REAL_IP,
    X_REQUEST_ID, X_SCHEME,
};

/// In the order in which they are sent.
#[derive(Clone, Copy)]
pub(crate) enum Added {
    For,
    RequestId,
    Host,
    BestHost,
    ForwardedScheme,
    Scheme,
    Proto,
    RealIp,
    Port80,
    Port443,
}

static NAMES: [(Added, HeaderName); 10] = [
    (Added::For, X_FORWARDED_FOR),
    (Added::RequestId, X_REQUEST_ID),
    (Added::Host, X_FORWARDED_HOST),
    (Added::BestHost, X_FORWARDED_HOST),
    (Added::ForwardedScheme, X_FORWARDED_SCHEME),
    (Added::Scheme, X_SCHEME),
    (Added::Proto, X_FORWARDED_PROTO),
    (Added::RealIp, X_REAL_IP),
    (Added::Port80, X_FORWARDED_PORT),
    (Added::Port443, X_FORWARDED_PORT),
];

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AddedSet(u16);

impl AddedSet {
    pub fn insert(&mut self, header: Added) {
        self.0 |= 1 << header as u16;
    }

    pub fn has_name(self, name: &HeaderName) -> bool {
        name.as_str().starts_with("x-") && self.iter().any(|(_, added)| added == name)
    }

    fn contains(self, header: Added) -> bool {
        self.0 & 1 << header as u16 != 0
    }

    fn iter(self) -> impl Iterator<Item = &'static (Added, HeaderName)> {
        NAMES.iter().filter(move |(header, _)| self.contains(*header))
    }
}

impl Request {
    /// What the backend gets beside [`Request::headers`]. No name is in both.
    pub fn added_headers(&self) -> impl Iterator<Item = (&'static HeaderName, &HeaderValue)> {
        self.added.iter().map(|(header, name)| (name, self.added_value(*header)))
    }

    /// Makes [`Request::headers`] all that the backend gets.
    pub fn merge_added_headers(&mut self) {
        for (header, name) in std::mem::take(&mut self.added).iter() {
            self.headers.insert(name, self.added_value(*header).clone());
        }
    }

    /// The X-Request-ID that the backend gets.
    pub fn forwarded_id(&self) -> Option<&HeaderValue> {
        if self.added.contains(Added::RequestId) { self.id.get() } else { self.headers.get(X_REQUEST_ID) }
    }

    fn added_value(&self, header: Added) -> &HeaderValue {
        static SCHEMES: [HeaderValue; 2] =
            [HeaderValue::from_static("http"), HeaderValue::from_static("https")];
        static PORTS: [HeaderValue; 2] = [HeaderValue::from_static("80"), HeaderValue::from_static("443")];
        match header {
            Added::For | Added::RealIp => &self.client.text,
            Added::RequestId => self.id(false),
            Added::Host => self.host.as_sent(),
            Added::BestHost => self.best_host().as_sent(),
            Added::ForwardedScheme | Added::Scheme | Added::Proto => {
                &SCHEMES[usize::from(self.client.secure)]
            }
            Added::Port80 => &PORTS[0],
            Added::Port443 => &PORTS[1],
        }
    }
}
