//! Several checks on one cluster, since an API server takes seconds to start.

use std::panic::AssertUnwindSafe;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::{Cluster, in_own_network};

pub struct Check {
    name: &'static str,
    run: Box<dyn FnOnce(Cluster) -> LocalBoxFuture<'static, ()>>,
}

impl Check {
    pub fn new(name: &'static str, run: impl AsyncFnOnce(Cluster) + 'static) -> Self {
        Self { name, run: Box::new(|cluster| async move { run(cluster).await }.boxed_local()) }
    }
}

/// The whole body of a `#[test]`: starts a cluster in a network of its own, runs every check in turn, and
/// fails with the names of those that failed.
pub fn check_all(checks: impl IntoIterator<Item = Check>) {
    in_own_network(async {
        let cluster = Cluster::start().await;
        let mut failed = Vec::new();
        for Check { name, run } in checks {
            let start = Instant::now();
            let passed = AssertUnwindSafe(run(cluster.clone())).catch_unwind().await.is_ok();
            eprintln!("check {name} ... {} in {:.1?}", if passed { "ok" } else { "FAILED" }, start.elapsed());
            failed.extend((!passed).then_some(name));
            cluster.clear().await;
        }
        drop(cluster);
        assert!(failed.is_empty(), "failed checks: {failed:#?}");
    });
}
