//! Kubernetes objects in, a Spec and [`Diagnostic`]s out. Nothing here does I/O or reads a clock.
//!
//! [`manifests`] or a cluster fill a [`Store`] with trimmed [`objects`], and [`compile()`] reads it.

pub mod admission;
pub mod annotations;
pub mod configmap;
mod context;
pub mod convert;
pub mod destinations;
pub mod diagnostic;
pub mod firewall_rules;
pub mod gateway;
mod ingress;
pub mod key;
pub mod lint;
mod literal;
pub mod manifests;
mod namespace_selector;
pub mod objects;
mod options;
mod recent;
pub mod reference;
mod shared_host;
pub mod snippets;
mod sockets;
pub mod store;
mod suggest;
mod tickets;
pub mod values;

pub mod compile;

pub use compile::{Compiled, Compiler, Loaded, compile, of_other_classes};
pub use destinations::{ListedEndpoint, Listings, Readiness, listings};
pub use diagnostic::{Code, Diagnostic, Field, Severity};
pub use gateway::Status;
pub use ingress::certificates::expired_certificates;
pub use key::{NamespacedName, NamespacedNameError, is_dns_name};
pub use namespace_selector::NamespaceSelector;
pub use options::{Capabilities, GatewayOptions, Options};
pub use postern_core::spec::Dialect;
pub use shared_host::SharedHost;
pub use store::lookups::Lookups;
pub use store::{Provenance, Store};
