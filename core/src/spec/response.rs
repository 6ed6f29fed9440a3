//! What a route does to responses.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, StatusCode};

use super::{Condition, Name, Pattern, Policies, Template, WeightedBackend};

/// A preflight is answered with 204.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cors {
    /// `None` allows every origin, with a literal `*`.
    pub origins: Option<Vec<AllowedOrigin>>,
    /// Set on every response to an allowed origin, beside Access-Control-Allow-Origin.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub preflight: Preflight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preflight {
    /// Any OPTIONS request from an allowed origin.
    AnyOptions,
    /// As browsers send it, from any origin. Only an allowed one gets the headers, which may repeat what it
    /// asked for, since a literal `*` does not hold for requests with credentials.
    Fetch { echo_method: bool, echo_headers: bool },
}

/// Compared whole, without case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AllowedOrigin {
    Exact(Name),
    /// `https://*.example.com` is `https://` and `.example.com`, with one label between them.
    OneLabel {
        before: Name,
        after: Name,
    },
    /// The same with any number of labels.
    Labels {
        before: Name,
        after: Name,
    },
    /// Every origin, each answered by its own name.
    Any,
}

/// Sends the listed errors to another backend, whose response the client gets.
#[derive(Clone, Debug, PartialEq)]
pub struct ErrorPages {
    pub statuses: Vec<StatusCode>,
    /// Without one, each listed error becomes a plain 404.
    pub target: Option<WeightedBackend>,
}

/// nginx's `error_page`. An error is redirected only once.
#[derive(Clone, Debug, PartialEq)]
pub struct ErrorRedirect {
    pub statuses: Vec<StatusCode>,
    pub page_status: PageStatus,
    pub target: ErrorTarget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageStatus {
    OfError,
    OfPage,
    Fixed(StatusCode),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ErrorTarget {
    /// A path is routed again, as a GET. The client is redirected to anything else.
    Location(Template),
    /// It is entered as a [`NestedLocation`](super::NestedLocation) is.
    Named(Name, Arc<Policies>),
}

/// An edit inside a header of the backend's response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ResponseHeaderRewrite {
    /// Of a prefix of Location, and of the URL in Refresh.
    Location { from: Template, to: Template },
    /// Of a prefix of a cookie's Path.
    CookiePath { from: Name, to: Name },
    /// Of a cookie's whole Domain, ignoring case and a leading dot.
    CookieDomain { from: Name, to: Name },
    /// The first that matches a cookie's name applies to it.
    CookieFlags(Vec<CookieFlags>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CookieFlags {
    pub name: Pattern,
    /// Each attribute's name, and what replaces it.
    pub attributes: Vec<(&'static str, Option<&'static str>)>,
}

/// A response gets the first that applies to it and that the client accepts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Compression {
    pub brotli: Option<ContentCoding>,
    pub gzip: Option<ContentCoding>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContentCoding {
    pub level: u32,
    /// A response that says it is shorter is left alone.
    pub min_bytes: u64,
    /// Media types in lower case. `None` is all.
    pub types: Option<Vec<Name>>,
    /// Whether to send `Vary: Accept-Encoding`.
    pub varies: bool,
    /// It is not used for a request for which any of these holds.
    pub unless: Vec<Condition>,
}

/// A limit on the speed of each response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    pub bytes_per_second: std::num::NonZeroU64,
    /// These go out first, at full speed.
    pub free_bytes: u64,
}
