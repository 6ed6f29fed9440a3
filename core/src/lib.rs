//! What postern decides about a request, without I/O: the [`spec`], the parsed [`request`], [`routing`], the
//! [`policy`] steps and the [`pipeline`] that orders them. The server and the offline commands run this same code.

pub mod pipeline;
pub mod policy;
pub mod request;
pub mod routing;
pub mod spec;

pub use spec::meter;
