//! What postern decides about a request, without I/O: the [`spec`], the parsed [`request`], [`routing`] and the
//! [`policy`] steps. The server and the offline commands run this same code.

pub mod meter;
pub mod policy;
pub mod request;
pub mod routing;
pub mod spec;
