//! The real binary against a real etcd and kube-apiserver. An API server takes seconds to start, so the tests
//! of each `cluster_tests!` list share one.
#![cfg(test)]

/// Makes each scenario a test of its own.
macro_rules! scenarios {
    ($($name:ident,)*) => {
        testkit::cluster_tests!(from_cluster: [$($name),*], crate::postern);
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
mod import;
mod install;
mod isolation;
mod monitoring;
mod outage;
mod publishing;
mod refused_writes;
mod release;
mod rollout;
mod route_policies;
#[path = "../scenarios/mod.rs"]
mod scenarios;
mod watching;
mod webhook;

use testkit::{Cluster, Postern};

fn postern(cluster: &Cluster) -> Postern {
    Postern::new(env!("CARGO_BIN_EXE_postern")).source(cluster.source())
}
