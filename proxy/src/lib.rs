//! postern's proxy half: a [`Spec`](postern_core::spec::Spec) in, traffic served. It knows nothing of Kubernetes
//! or dialects, and leaves each decision about a request to `postern_core`.
//!
//! Each module imports only earlier ones: `net`, `upstream`, `telemetry`, `config`, `state`, `service`, `downstream`.

pub mod config;
mod downstream;
mod net;
mod service;
mod state;
pub mod telemetry;

mod upstream;

pub use upstream::{Health, connect_unverified, review_external_names};

pub use crate::downstream::{Addresses, Proxy, StartError, listen};

/// The readers of untrusted bytes that are otherwise private, for the fuzzers.
#[doc(hidden)]
pub mod parsers {
    pub use crate::downstream::hyper_workarounds::raw_head::RawHeadCapture;
    pub use crate::downstream::proxy_protocol::parse as parse_proxy_header;
    pub use crate::upstream::fastcgi::as_http as cgi_head_as_http;
    pub use crate::upstream::fastcgi::record::decode as decode_fastcgi;
    pub use crate::upstream::http1::decode::{Decoded, Decoder};
    pub use crate::upstream::http1::head::HeadReader;
}
