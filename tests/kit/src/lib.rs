//! Everything that postern's black-box tests and benchmarks stand on: manifests, echo backends, clients, the
//! real binary and a real cluster. Set-up that fails panics with its cause, so tests stay free of plumbing.
//!
//! ```text
//! let site = ingress("site").host("a.test", ["Prefix /api -> api", "Prefix / -> web"]);
//! let proxy = Postern::new(env!("CARGO_BIN_EXE_postern")).serve(site).await;
//! proxy.expect(["http://a.test/api/users -> api", "http://b.test/ -> 404"]).await;
//! let echo = proxy.get("https://a.test/x").h2().header("cookie", "a=1").await.echo();
//! ```

mod authority;
mod backend;
mod bare;
mod certificate;
mod client;
mod cluster;
pub mod gateway;
mod generator;
mod http3;
mod load;
mod manifest;
mod metrics;
mod network;
mod postern;
mod process;
mod prometheus;
mod raw;
mod source;
mod usage;
mod wait;

pub use authority::Authority;
pub use backend::{Backend, Behaviour, Echo};
pub use bare::Bare;
pub use certificate::{Certificate, KeyFormat};
pub use client::{Connection, Request, Response, Sockets};
pub use cluster::{Api, Call, Check, Cluster, Fault, Node, Relay, deployment, run_in_group};
pub use generator::{Generator, Summary};
pub use load::Load;
pub use manifest::{
    CONTROLLER, Ingress, NAMESPACE, Objects, Service, config_map, documents, ingress, ingress_class, object,
    secret, service,
};
pub use metrics::Metrics;
pub use network::{Hosts, in_own_network, move_to_own_network, pod_address};
pub use postern::{Postern, Proxy};
pub use process::{Process, Signal};
pub use prometheus::Prometheus;
pub use raw::{Raw, Stream};
pub use rustls::version::{TLS12, TLS13};
pub use serde_json::{Value, json};
pub use source::{Source, write_atomically};
pub use tempfile::{TempDir, tempdir};
pub use usage::CpuTimes;
pub use wait::{TIMEOUT, eventually, until, within};
