//! postern's proxy half: a [`spec::Spec`] in, traffic served. It knows nothing of Kubernetes or dialects.
//!
//! [`request`], [`routing`] and [`policy`] are pure, so that the offline commands decide exactly as the
//! server does. The rest does the I/O.

pub mod config;
pub mod observe;
pub mod policy;
pub mod request;
pub mod routing;
pub mod spec;

mod body;
mod body_rate;
mod budget;
mod exchange;
mod fair_queue;
mod filter;
mod handler;
mod http2_body;
mod meter;
mod server;
mod spelling;
mod spool;
mod stream;
mod table;
mod timer;
mod turn;
mod upstream;

pub use server::{Addresses, Proxy, StartError, listen};
pub use upstream::{Endpoint, connect_unverified};

/// The readers of untrusted bytes that are otherwise private, for the fuzzers.
#[doc(hidden)]
pub mod parsers {
    pub use crate::server::proxy_protocol::parse as parse_proxy_header;
    pub use crate::server::tap::HeadTap;
    pub use crate::upstream::http1::decode::{Decoded, Decoder};
    pub use crate::upstream::http1::head::HeadReader;
}
