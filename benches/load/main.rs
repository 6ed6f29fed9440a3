//! postern beside nginx and HAProxy, doing the same work on the same core. docs/performance.md has the method.

mod contender;
mod count;
mod handshakes;
mod measure;
mod origin;
#[path = "../page.rs"]
mod page;
mod report;
mod rows;

use std::path::PathBuf;
use std::process::{self, Command};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum, value_parser};
use contender::Program;
use origin::Origin;
use rows::Row;
use testkit::{Certificate, Hosts};

const HOST: &str = "bench.test";

/// Measures postern beside nginx and HAProxy
#[derive(Parser)]
struct Flags {
    /// The postern to measure
    #[arg(long)]
    binary: PathBuf,

    /// The rows to run [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Row>,

    /// Each round runs each proxy once
    #[arg(long, default_value = "9", value_parser = value_parser!(u8).range(1..))]
    rounds: u8,

    /// The length of one run
    #[arg(long, default_value = "1", value_parser = value_parser!(u8).range(1..=30))]
    seconds: u8,

    /// Count instructions, system calls and allocations, and time nothing
    #[arg(long)]
    count: bool,

    /// With --count, leave out nginx and HAProxy
    #[arg(long, requires = "count")]
    alone: bool,

    /// With --count, keep each profile in this folder, for callgrind_annotate
    #[arg(long, requires = "count")]
    profiles: Option<PathBuf>,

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
}

impl Rig {
    fn programs(&self) -> impl Iterator<Item = Program> {
        let traefik = self.flags.traefik.then_some(Program::Traefik);
        [Program::Postern, Program::Nginx, Program::Haproxy].into_iter().chain(traefik)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let flags = Flags::parse();
    testkit::move_to_own_network();
    let _hosts = Hosts::mount(&format!("127.0.0.1 {HOST}"));
    let rig = Rig { flags, origin: Origin::start()?, certificate: Certificate::new([HOST]) };
    if rig.flags.count { count::run(&rig).await } else { time(&rig).await }
}

async fn time(rig: &Rig) -> Result<()> {
    let cores = &rig.flags.load_cores;
    let pinned = Command::new("taskset").args(["-apc", cores, &process::id().to_string()]).output()?;
    ensure!(pinned.status.success(), "--load-cores: {}", String::from_utf8_lossy(&pinned.stderr));

    let mut text = String::new();
    let mut say = |more: String| {
        print!("{more}");
        text += &more;
    };
    let rows = if rig.flags.rows.is_empty() { Row::value_variants() } else { &rig.flags.rows };
    say(report::conditions(&rig.flags) + report::HEADING);
    let mut comparisons = Vec::new();
    for &row in rows.iter().filter(|row| **row != Row::Memory) {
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
