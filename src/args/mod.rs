//! The flags that several commands share, and those of `serve`.

mod admin;
mod equivalents;
mod gateway;
mod limits;
mod nginx;
mod publish;
mod serve;
mod source;
pub mod tracing;
mod values;
mod webhook;

pub use equivalents::{ForeignFlags, advice, arguments, equivalent, with_equivalent};
pub use gateway::with_own_addresses;
pub use nginx::Switch;
pub use publish::ElectionFlags;
pub use serve::{EdgeFlags, PortFlags, ServeFlags};
pub use source::{ClusterFlags, CompileFlags, SourceFlags};
pub use values::address;
