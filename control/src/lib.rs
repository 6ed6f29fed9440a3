//! postern's control half: the I/O with Kubernetes and files.
//!
//! A [`Source`] fills a store, which `compiler` turns into a Spec. A [`Controller`] does so on every change, and
//! [`load`] does so once.

pub mod bridge;
mod controller;
mod digest;
mod error;
mod feed;
mod files;
mod forgotten_config_map;
mod inspect;
mod load;
mod metrics;
mod source;
mod webhook;

mod cluster;

pub use cluster::browse::Browser;
pub use cluster::publish::{Address, AddressSource, Election, Publishing, StepDownSender};
pub use controller::{Controller, Reviewer, Sink};
pub use error::Error;
pub use files::hidden_folders;
pub use inspect::Inspector;
pub use load::{Files, Loader, load};
pub use metrics::Metrics;
pub use source::{ClusterSource, Source};
pub use webhook::{Credentials, Webhook, WebhookOptions};
