//! Behaviour that must be the same whatever the source. Each module ends with a `scenarios!` list, which the
//! `files` suite runs from a manifest file and the `cluster` suite runs through a real API server.

pub mod access;
pub mod annotations;
pub mod classes;
pub mod endpoints;
pub mod hosts;
pub mod paths;
pub mod tls;

use testkit::{Ingress, ingress};

/// All of `a.test` to the Service `app`.
pub fn site() -> Ingress {
    ingress("site").host("a.test", ["Prefix / -> app"])
}
