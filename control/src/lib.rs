//! postern's control half: Kubernetes objects in, a Spec out.
//!
//! A [`Source`] (files or a cluster) fills a [`Store`] with trimmed [`objects`]. [`compile()`] turns the store
//! into a Spec and [`Diagnostic`]s. A [`Controller`] does so on every change, and [`load`] does so once.

pub mod annotations;
pub mod bridge;
pub mod check;
pub mod configmap;
pub mod convert;
pub mod manifests;
pub mod objects;
pub mod snippets;

mod cluster;
mod compile;
mod controller;
mod destinations;
mod diagnostic;
mod digest;
mod feed;
mod inspect;
mod key;
mod metrics;
mod options;
mod shared_host;
mod store;

pub use cluster::publish::{Address, AddressSource, Election, Publishing, Resignation};
pub use compile::{
    Compiled, Compiler, ListedEndpoint, Lookups, Readiness, Status, compile, expired_certificates,
    of_other_classes,
};
pub use controller::{Controller, Error, Loaded, Sink, load};
pub use diagnostic::{Code, Diagnostic, Field, Severity};
pub use inspect::{Inspector, Listings, listings};
pub use key::{NamespacedName, NamespacedNameError, is_dns_name};
pub use metrics::Metrics;
pub use options::{ClusterSource, Dialect, GatewayOptions, Options, Source};
pub use shared_host::SharedHost;
pub use store::{Provenance, Store};
