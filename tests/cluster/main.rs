//! The real binary against a real etcd and kube-apiserver. An API server takes seconds to start, so each test
//! runs several checks on one.
#![cfg(test)]

/// Gathers a module's scenarios as its `checks()`.
macro_rules! scenarios {
    ($($name:ident,)*) => {
        pub fn checks() -> Vec<testkit::Check> {
            vec![$(testkit::Check::new(stringify!($name), async |cluster| $name(crate::postern(&cluster)).await)),*]
        }
    };
}

/// Runs functions that take the cluster.
macro_rules! check_all {
    ($($name:ident),* $(,)?) => {
        testkit::check_all([$(testkit::Check::new(stringify!($name), $name)),*])
    };
}

mod api_versions;
mod bridge;
mod destinations;
mod election;
mod faults;
mod forgotten;
mod gateway_chart;
mod gateway_services;
mod gateways;
mod install;
mod isolation;
mod monitoring;
mod outage;
mod publishing;
mod refused_writes;
mod release;
mod rollout;
#[path = "../scenarios/mod.rs"]
mod scenarios;
mod watching;

use scenarios::{access, annotations, classes, endpoints, hosts, paths, tls};
use testkit::{Cluster, Postern, check_all};

#[test]
fn routing_is_as_it_is_from_files() {
    check_all(
        [paths::checks(), hosts::checks(), classes::checks(), annotations::checks()].into_iter().flatten(),
    );
}

#[test]
fn serving_is_as_it_is_from_files() {
    check_all([access::checks(), endpoints::checks(), tls::checks()].into_iter().flatten());
}

fn postern(cluster: &Cluster) -> Postern {
    Postern::new(env!("CARGO_BIN_EXE_postern")).source(cluster.source())
}
