//! The commands, each with its own flags.

pub mod bridge;
pub mod check;
pub mod completions;
pub mod convert;
pub mod demo;
pub mod diff;
pub mod explain;
pub mod import;
pub mod serve;
pub mod table;
pub mod tail;

use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use self::bridge::BridgeFlags;
use self::check::CheckFlags;
use self::completions::CompletionsFlags;
use self::convert::ConvertFlags;
use self::demo::DemoFlags;
use self::diff::DiffFlags;
use self::explain::ExplainFlags;
use self::import::ImportFlags;
use self::table::TableFlags;
use self::tail::TailFlags;
use crate::args::ServeFlags;

const EXAMPLES: &str = "\
Examples:
  postern demo                          Try it, with no cluster
  postern serve                         Serve the Ingresses of class `postern` in the current cluster
  postern serve --manifests ./k8s       Serve from files, and follow edits
  postern explain https://shop.test/api Say where a request goes, and why
  postern check --manifests ./k8s       Find what is wrong or surprising

Exit status: 0 fine, 1 findings, 2 could not run.";

/// A lightweight Kubernetes ingress controller and L7 proxy.
#[derive(Parser)]
#[command(name = "postern", version, after_help = EXAMPLES, max_term_width = 110)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,

    /// What to log on stderr: off, error, warn, info, debug or trace [default: info; error outside `serve`, `demo` and `bridge`]
    #[arg(long, env = "POSTERN_LOG_LEVEL", global = true, value_name = "LEVEL")]
    #[arg(help_heading = "Logs")]
    log_level: Option<LevelFilter>,
}

impl Arguments {
    /// A command that ends with a report says there what went wrong, so its retries are not worth a line each.
    pub fn log_level(&self) -> LevelFilter {
        let serves = matches!(self.command, Command::Serve(_) | Command::Demo(_) | Command::Bridge(_));
        self.log_level.unwrap_or(if serves { LevelFilter::INFO } else { LevelFilter::ERROR })
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the controller and the proxy
    Serve(Box<ServeFlags>),
    /// Serve built-in examples on loopback, and print curl lines to try
    Demo(DemoFlags),
    /// Say where a request goes, and why
    Explain(Box<ExplainFlags>),
    /// Report everything wrong or surprising in the manifests or the cluster
    Check(Box<CheckFlags>),
    /// List the routes, in order of precedence
    Routes(Box<TableFlags>),
    /// List the backends and their endpoints
    Backends(Box<TableFlags>),
    /// Follow live requests, on one replica or all
    Tail(Box<TailFlags>),
    /// List the requests that two configurations treat differently, and why
    Diff(Box<DiffFlags>),
    /// Print the chart's values for an ingress-nginx installation, and say what they cannot carry
    Import(Box<ImportFlags>),
    /// Print the Ingresses as Gateway API manifests, and say what still differs
    Convert(Box<ConvertFlags>),
    /// Keep HTTPRoutes for the Ingresses of some classes, on Gateways that exist. It carries no traffic
    Bridge(Box<BridgeFlags>),
    /// Print a script that completes postern's commands and flags in a shell
    Completions(CompletionsFlags),
}
