//! postern's worst day, at full size. docs/performance.md has the method.

#[path = "../tests/soak/trial/mod.rs"]
mod trial;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

/// Changes, breaks and stalls everything around postern under load, and fails if a request is lost
#[derive(Parser)]
struct Flags {
    /// The postern to try
    #[arg(long)]
    binary: PathBuf,

    /// Scale the counts and sizes down, for a quick look
    #[arg(long, default_value = "100", value_parser = clap::value_parser!(u8).range(1..=100))]
    percent: u8,

    /// cargo passes this
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let flags = Flags::parse();
    testkit::move_to_own_network();
    let scaled = |full: usize| full / 100 * usize::from(flags.percent);
    let plan = trial::Plan {
        route_changes: scaled(1000),
        transfer_bytes: scaled(2_000_000_000),
        stalled_clients: scaled(5000),
        deadline: Duration::from_secs(10),
        pause: Duration::from_secs(3),
        measured: true,
    };
    let crowded = trial::neighbourhood::Plan {
        descriptors: scaled(4000).max(400) + 96,
        idle_services: scaled(2000),
        slow_bodies: scaled(200),
        download_bytes: scaled(16_000_000),
        duration: Duration::from_millis(scaled(60_000) as u64),
        measured: true,
    };
    let bad_day = trial::run(&flags.binary, plan).await;
    bad_day.and(trial::neighbourhood::run(&flags.binary, crowded).await)
}
