//! postern's control half: Kubernetes objects in, a Spec out.

mod controller;
mod key;
mod metrics;
mod options;

pub use controller::{Controller, Error, Sink};
pub use key::{NamespacedName, NamespacedNameError};
pub use metrics::Metrics;
pub use options::{ClusterSource, Dialect, Options, Source};
