//! Lists the functions that an ordinary proxy runs, so that the linker can put them side by side.
//!
//! The kernel maps code 64 KiB at a time, so when they are scattered nearly all of the binary is resident.

#[expect(dead_code, reason = "the neighbourhood is the soak's alone")]
#[path = "../tests/soak/trial/mod.rs"]
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use regex::Regex;
use testkit::Objects;
use testkit::{Certificate, Cluster, Postern, Signal, Source, Value, ingress, tempdir};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/order.ld");
const CALLGRIND: &str = "valgrind -q --tool=callgrind --demangle=no --compress-strings=no --separate-recs=1";
const REQUESTS: u64 = 1000;

/// Finds the functions that run while postern starts and serves, and writes src/order.ld
#[derive(Parser)]
struct Flags {
    /// A release build that still has its symbols
    #[arg(long)]
    binary: PathBuf,

    /// Write this binary's own symbols to a file instead, for lld's --symbol-ordering-file
    #[arg(long)]
    symbols: Option<PathBuf>,

    /// Follow a real API server too
    #[arg(long)]
    cluster: bool,

    /// Then go through a rollout, an outage and the soak's other events. This needs kube-controller-manager
    #[arg(long, requires = "cluster")]
    events: bool,

    /// Stay in this machine's network
    #[arg(long, conflicts_with = "cluster")]
    loopback: bool,

    /// cargo passes this
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let flags = Flags::parse();
    let binary = flags.binary.display().to_string();
    if !flags.loopback {
        testkit::move_to_own_network();
    }
    let site = ingress("site").host("a.test", ["Prefix / -> app"]).tls("tls", ["a.test"]);
    let mut runs = vec![profile(&binary, Source::files(), "", site.clone().objects()).await?];
    if flags.cluster {
        let cluster = Cluster::start().await;
        // The usual account may not write the Lease or a status.
        let config = cluster.kubeconfig("admin", cluster.api.address);
        let source = Source::Cluster(cluster, config);
        runs.push(profile(&binary, source, "--publish-address 203.0.113.7", site.clone().objects()).await?);
    }
    let configured = ingress("configured").host("c.test", ["ImplementationSpecific /a(/|$)(.*) -> app"]);
    let configured = configured.annotate("nginx/rewrite-target", "/$2").annotate("nginx/enable-cors", true);
    let nginx = "--dialect ingress-nginx --access-log nginx --nginx-metrics";
    runs.push(
        profile(
            &binary,
            Source::files(),
            nginx,
            (site.annotate("nginx/ssl-redirect", false), configured).objects(),
        )
        .await?,
    );

    if flags.events {
        let (deadline, pause) = (Duration::from_secs(5), Duration::from_secs(2));
        let plan = trial::Plan {
            route_changes: 10,
            transfer_bytes: 4 << 20,
            stalled_clients: 40,
            deadline,
            pause,
            measured: false,
        };
        runs.push(traced(&binary, async |wrapper| trial::run(wrapper, plan).await).await?);
    }

    // Those that run for each request come first, so that they share pages and cache lines. Each run then adds its own.
    let runs = runs.iter().map(|run| calls(run, &binary)).collect::<Result<Vec<_>>>()?;
    let hot = runs.iter().flatten().filter(|(_, count)| **count >= REQUESTS);
    let names = Vec::from_iter(hot.chain(runs.iter().flatten()).map(|(name, _)| name.as_str()));
    ensure!(
        names.iter().any(|name| name.contains("postern_proxy")),
        "the profile lacks the proxy; does {binary} have its symbols?"
    );

    let unstable =
        Regex::new(r"17h[0-9a-f]{16}E.*|\.llvm\..*|Cs[0-9A-Za-z]+_|B[0-9A-Za-z]{0,2}_|lc_\d+_\d+_\d+")?;
    let table =
        Command::new("nm").args(["--just-symbols", &binary]).output().context("cannot run nm")?.stdout;
    let (table, mut matches) = (String::from_utf8(table)?, BTreeMap::<_, usize>::new());
    table.lines().for_each(|name| *matches.entry(unstable.replace_all(name, "*")).or_default() += 1);
    let line = |name: &str| {
        // What differs between compilers becomes a wildcard, unless that would take a generic function's other instances.
        let pattern = unstable.replace_all(name, "*");
        match flags.symbols {
            Some(_) => format!("{name}\n"),
            None if matches.get(&pattern) == Some(&1) => format!("*(.text*.{pattern})\n"),
            None => format!("*(.text*.{}*)\n", name.split(".llvm.").next().unwrap_or(name)),
        }
    };
    let mut seen = BTreeSet::new();
    let lines = String::from_iter(names.into_iter().map(line).filter(|line| seen.insert(line.clone())));
    println!("{} functions", seen.len());
    let script = || {
        format!(
            "/* Written by `benches/run order`. */\nSECTIONS {{\n.text.used : {{\n{lines}}}\n}} INSERT BEFORE .text;\n"
        )
    };
    Ok(flags.symbols.as_ref().map_or_else(|| fs::write(SCRIPT, script()), |file| fs::write(file, &lines))?)
}

/// Gives `run` a program that stands for the binary, and then its profile in callgrind's format.
async fn traced(binary: &str, run: impl AsyncFnOnce(&Path) -> Result<()>) -> Result<String> {
    let folder = tempdir()?;
    let (wrapper, profile) = (folder.path().join("postern"), folder.path().join("profile"));
    let command = format!("exec {CALLGRIND} --callgrind-out-file='{}' '{binary}' \"$@\"", profile.display());
    fs::write(&wrapper, format!("#!/bin/sh\n{command}\n"))?;
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;
    run(&wrapper).await?;
    fs::read_to_string(profile).context("callgrind wrote no profile")
}

async fn profile(binary: &str, source: Source, flags: &str, routes: Vec<Value>) -> Result<String> {
    traced(binary, async |wrapper| serve(wrapper, source, flags, routes).await).await
}

/// `routes` serve `a.test`.
async fn serve(wrapper: &Path, source: Source, flags: &str, routes: Vec<Value>) -> Result<()> {
    let has_cluster = matches!(source, Source::Cluster(..));
    let postern = Postern::new(wrapper).source(source).flags("--workers 1 --drain-delay 0s").flags(flags);
    let mut proxy = postern.serve((routes, Certificate::new(["a.test"]).secret("tls"))).await;
    for request in [proxy.get("http://a.test/"), proxy.get("https://a.test/")] {
        let mut connection = request.connect().await?;
        for _ in 0..REQUESTS {
            ensure!(connection.send(request.clone()).await?.status == 200, "a request failed");
        }
    }
    proxy.get("https://a.test/").h2().await;
    proxy.get("http://c.test/a/b").await;
    proxy.apply(ingress("later").host("b.test", ["Exact /a -> other"])).await;
    if has_cluster {
        proxy.metric("postern_leader", |leads| leads == 1.0).await;
    }
    proxy.process.signal(Signal::TERM);
    proxy.process.exit().await;
    Ok(())
}

/// How often the binary's functions were called.
fn calls(profile: &str, binary: &str) -> Result<BTreeMap<String, u64>> {
    let is_symbol =
        |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$.".contains(&byte));
    let (mut object, mut callee, mut own, mut counts) = ("", "", BTreeSet::new(), BTreeMap::<_, u64>::new());
    for (key, value) in profile.lines().filter_map(|line| line.split_once('=')) {
        match key {
            "ob" => object = value,
            "fn" if object == binary && is_symbol(value) && !value.starts_with("0x") => {
                own.insert(value);
            }
            "cfn" => callee = value,
            "calls" => {
                *counts.entry(callee).or_default() += value.split(' ').next().unwrap_or("").parse::<u64>()?
            }
            _ => {}
        }
    }
    Ok(own.into_iter().map(|name| (name.to_owned(), counts.get(name).copied().unwrap_or(0))).collect())
}
