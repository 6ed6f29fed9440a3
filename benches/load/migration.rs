//! How the time of `postern diff` and `postern convert` grows with the regex paths of one host.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testkit::{documents, ingress, service, tempdir};

use crate::rows::Row;
use crate::{HOST, Rig};

pub const FEW: usize = 500;
const MANY: usize = 5000;
const TRIES: usize = 5;
/// No further try starts after this.
const BUDGET: Duration = Duration::from_secs(5);

/// With few paths and with many.
pub fn seconds(rig: &Rig, row: Row) -> Result<[f64; 2]> {
    Ok([fastest(rig, row, FEW)?, fastest(rig, row, MANY)?])
}

pub fn fastest(rig: &Rig, row: Row, paths: usize) -> Result<f64> {
    let path = |n| match n % 2 {
        0 => format!("ImplementationSpecific /svc-{n}(/|$)(.*) -> app"),
        _ => format!("ImplementationSpecific /api/v[0-9]+/r{n}/(.*) -> app"),
    };
    let site = ingress("site").host(HOST, (0..paths).map(path)).annotate("nginx/use-regex", true);
    let folder = tempdir()?;
    fs::write(
        folder.path().join("site.yaml"),
        documents((site, service("app").endpoint(rig.origin.address))),
    )?;
    let arguments = match row {
        Row::Diff => {
            "diff --old site.yaml --old-dialect ingress-nginx --new site.yaml --new-dialect standard"
        }
        _ => "convert --manifests site.yaml --dialect ingress-nginx",
    };
    let (first, mut best) = (Instant::now(), Duration::MAX);
    for _ in (0..TRIES).take_while(|_| first.elapsed() < BUDGET) {
        let start = Instant::now();
        let output =
            Command::new(&rig.flags.binary).args(arguments.split(' ')).current_dir(&folder).output()?;
        best = best.min(start.elapsed());
        // 1 says that something differs.
        let has_run = matches!(output.status.code(), Some(0 | 1)) && !output.stdout.is_empty();
        ensure!(has_run, "postern {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(best.as_secs_f64())
}
