//! Writes `src/order.ld`, which has the linker put the functions that an ordinary proxy runs side by side.
//!
//! The kernel maps code 64 KiB at a time, so when they are scattered nearly all of the binary is resident.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use regex::Regex;
use testkit::{Certificate, Cluster, Postern, Signal, Source, ingress, tempdir};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/order.ld");
const CALLGRIND: &str = "valgrind -q --tool=callgrind --demangle=no --compress-strings=no --separate-recs=1";
const REQUESTS: u64 = 1000;

/// Finds the functions that run while postern starts, follows a cluster and serves
#[derive(Parser)]
struct Flags {
    /// A release build that still has its symbols
    #[arg(long)]
    binary: PathBuf,

    /// cargo passes this
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let binary = Flags::parse().binary.display().to_string();
    testkit::move_to_own_network();
    let calls = calls(&profile(&binary).await?, &binary)?;
    ensure!(
        calls.keys().any(|name| name.contains("serve_while_busy")),
        "the profile lacks the request path; does {binary} have its symbols?"
    );

    let mut script = String::from("/* Written by `benches/run order`. */\nSECTIONS {\n.text.used : {\n");
    // Those that run for each request come first, so that they share pages and cache lines.
    for is_hot in [true, false] {
        let names = calls.iter().filter(|(_, count)| (**count >= REQUESTS) == is_hot);
        for pattern in BTreeSet::from_iter(names.map(|(name, _)| name)) {
            writeln!(script, "*(.text*.{pattern})")?;
        }
    }
    script += "}\n} INSERT BEFORE .text;\n";
    println!("{} functions", calls.len());
    Ok(fs::write(SCRIPT, script)?)
}

/// In callgrind's format.
async fn profile(binary: &str) -> Result<String> {
    let (folder, cluster) = (tempdir()?, Cluster::start().await);
    let (wrapper, profile) = (folder.path().join("postern"), folder.path().join("profile"));
    let command = format!("exec {CALLGRIND} --callgrind-out-file='{}' '{binary}' \"$@\"", profile.display());
    fs::write(&wrapper, format!("#!/bin/sh\n{command}\n"))?;
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;

    let site = ingress("site").host("a.test", ["Prefix / -> app"]).tls("tls", ["a.test"]);
    // The usual account may not write the Lease or a status.
    let config = cluster.kubeconfig("admin", cluster.api.address);
    let postern = Postern::new(wrapper).source(Source::Cluster(cluster, config));
    let postern = postern.flags("--workers 1 --publish-address 203.0.113.7 --drain-delay 0s");
    let mut proxy = postern.serve((site, Certificate::new(["a.test"]).secret("tls"))).await;
    for request in [proxy.get("http://a.test/"), proxy.get("https://a.test/")] {
        let mut connection = request.connect().await?;
        for _ in 0..REQUESTS {
            ensure!(connection.send(request.clone()).await?.status == 200, "a request failed");
        }
    }
    proxy.get("https://a.test/").h2().await;
    proxy.apply(ingress("later").host("b.test", ["Exact /a -> other"])).await;
    proxy.metric("postern_leader", |leads| leads == 1.0).await;
    proxy.process.signal(Signal::TERM);
    proxy.process.exit().await;
    fs::read_to_string(profile).context("callgrind wrote no profile")
}

/// How often the binary's functions were called. Their names have `*` for what differs from build to build.
fn calls(profile: &str, binary: &str) -> Result<BTreeMap<String, u64>> {
    let unstable =
        Regex::new(r"17h[0-9a-f]{16}E.*|\.llvm\..*|Cs[0-9A-Za-z]+_|B[0-9A-Za-z]{0,2}_|lc_\d+_\d+_\d+")?;
    let is_symbol =
        |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$.".contains(&byte));
    let (mut object, mut callee, mut own, mut counts) = ("", "", BTreeSet::new(), BTreeMap::<_, u64>::new());
    for (key, value) in profile.lines().filter_map(|line| line.split_once('=')) {
        match key {
            "ob" => object = value,
            // callgrind names no object for code outside `.text`, where the last script put it.
            "fn" if (object == binary || object == "???") && is_symbol(value) && !value.starts_with("0x") => {
                own.insert(value);
            }
            "cfn" => callee = value,
            "calls" => {
                *counts.entry(callee).or_default() += value.split(' ').next().unwrap_or("").parse::<u64>()?
            }
            _ => {}
        }
    }
    let mut calls = BTreeMap::new();
    for name in own {
        let most: &mut u64 = calls.entry(unstable.replace_all(name, "*").into_owned()).or_default();
        *most = counts.get(name).map_or(*most, |count| *count.max(most));
    }
    Ok(calls)
}
