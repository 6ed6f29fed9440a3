//! postern beside nginx and HAProxy, doing the same work on the same core. docs/performance.md has the method.

mod balancing;
mod checks;
mod configured;
mod contender;
mod count;
mod handshakes;
mod held;
mod measure;
mod migration;
mod origin;
#[path = "../page.rs"]
mod page;
mod paired;
mod report;
mod rows;
mod site;
mod table;
mod targets;
mod train;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::{self, Command};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum, value_parser};
use contender::Program;
use origin::Origin;
use rows::Row;
use testkit::{Backend, Certificate};

const HOST: &str = "bench.test";

/// Measures postern beside nginx and HAProxy
#[derive(Parser)]
struct Flags {
    /// The postern to measure
    #[arg(long)]
    binary: PathBuf,

    /// Another build of postern, to measure in the same rounds
    #[arg(long)]
    second: Option<PathBuf>,

    /// The rows to run [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Row>,

    /// Each round runs each proxy once
    #[arg(long, default_value = "9", value_parser = value_parser!(u8).range(1..))]
    rounds: u8,

    /// The length of one run
    #[arg(long, default_value = "1", value_parser = value_parser!(u8).range(1..=30))]
    seconds: u8,

    /// Load the two builds at the same time, to show a small difference between them
    #[arg(long, requires_all = ["second", "rows"], conflicts_with_all = ["count", "train", "write"])]
    paired: bool,

    /// Count instructions, system calls and allocations, and time nothing
    #[arg(long)]
    count: bool,

    /// With --count, leave out nginx and HAProxy
    #[arg(long, requires = "count")]
    alone: bool,

    /// With --count, keep each profile in this folder, for callgrind_annotate
    #[arg(long, requires = "count")]
    profiles: Option<PathBuf>,

    /// Give an instrumented postern the rows' traffic, and measure nothing
    #[arg(long, conflicts_with_all = ["count", "write"])]
    train: bool,

    /// With --train, also follow a cluster. This needs etcd and kube-apiserver
    #[arg(long, requires = "train")]
    cluster: bool,

    /// With --train, also send HTTP/3. This needs http3-load
    #[arg(long, requires = "train")]
    http3: bool,

    /// With --train, stay on this machine's loopback, where no network namespace can be made
    #[arg(long, requires = "train", conflicts_with = "cluster")]
    loopback: bool,

    /// Add Traefik, for context
    #[arg(long)]
    traefik: bool,

    /// The core for the proxy
    #[arg(long, default_value = "1")]
    proxy_core: usize,

    /// The cores for the load generator and the backend, as taskset lists them
    #[arg(long, default_value = "0")]
    load_cores: String,

    /// Replace the figures in docs/performance.md and docs/performance.svg
    #[arg(long)]
    write: bool,

    /// cargo passes this
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

/// What every row shares.
struct Rig {
    flags: Flags,
    origin: Origin,
    certificate: Certificate,
    /// It takes spans, and answers as a collector does.
    collector: Backend,
}

impl Rig {
    fn posterns(&self) -> impl Iterator<Item = Program> {
        [Program::Postern].into_iter().chain(self.flags.second.is_some().then_some(Program::Second))
    }

    fn programs(&self) -> impl Iterator<Item = Program> {
        let traefik = self.flags.traefik.then_some(Program::Traefik);
        self.posterns().chain([Program::Nginx, Program::Haproxy]).chain(traefik)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let flags = Flags::parse();
    if !flags.loopback {
        testkit::move_to_own_network();
    }
    let origin = Origin::start(if flags.loopback { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED })?;
    let collector = Backend::start("collector");
    collector.behave(|it| it.body = Some(Default::default()));
    let rig = Rig { flags, origin, collector, certificate: Certificate::new([HOST, site::WILDCARD]) };
    if rig.flags.train {
        return train::run(&rig).await;
    }
    if !rig.flags.alone {
        contender::check_nginx()?;
    }
    if rig.flags.count { count::run(&rig).await } else { time(&rig).await }
}

async fn time(rig: &Rig) -> Result<()> {
    let cores = &rig.flags.load_cores;
    let pinned = Command::new("taskset").args(["-apc", cores, &process::id().to_string()]).output()?;
    ensure!(pinned.status.success(), "--load-cores: {}", String::from_utf8_lossy(&pinned.stderr));

    if rig.flags.paired {
        return paired::run(rig, &rig.flags.rows).await;
    }
    let rows = if rig.flags.rows.is_empty() { Row::value_variants() } else { &rig.flags.rows };
    let (rates, targets): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| row.is_rate() || **row == Row::Memory);
    if !rates.is_empty() {
        rates_and_footprints(rig, &rates).await?;
    }
    if targets.is_empty() { Ok(()) } else { targets::run(rig, &targets).await }
}

async fn rates_and_footprints(rig: &Rig, rows: &[Row]) -> Result<()> {
    let mut text = String::new();
    let mut say = |more: String| {
        print!("{more}");
        text += &more;
    };
    say(report::conditions(&rig.flags) + report::HEADING);
    let mut comparisons = Vec::new();
    for &row in rows.iter().filter(|row| row.is_rate()) {
        let comparison = measure::compare(rig, row).await?;
        say(comparison.lines());
        comparisons.push(comparison);
    }
    if rows.contains(&Row::Memory) {
        let mut footprints = Vec::new();
        for program in rig.programs() {
            footprints.push(measure::footprint(rig, program).await?);
        }
        say(report::memory(&footprints));
    }
    if rig.flags.write {
        std::fs::write(
            concat!(env!("CARGO_MANIFEST_DIR"), "/docs/performance.svg"),
            report::chart(&comparisons),
        )?;
        page::replace("load", &format!("![Requests per CPU second](performance.svg)\n\n{text}"))?;
    }
    Ok(())
}
