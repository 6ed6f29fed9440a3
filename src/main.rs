//! The `postern` binary: arguments in, one command run, an exit status out.

mod admin;
mod args;
mod client;
mod commands;
#[cfg(feature = "waf")]
mod firewall;
mod geoip;
mod logging;
mod memory;
mod output;
#[cfg(test)]
mod reference;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use self::commands::{bridge, check, completions, convert, demo, diff, explain, import, serve, table, tail};
use crate::commands::{Arguments, Command};

const COULD_NOT_RUN: u8 = 2;

fn main() -> ExitCode {
    let arguments = Arguments::try_parse_from(args::arguments())
        .unwrap_or_else(|error| args::with_equivalent(error).exit());
    run(arguments).unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "error: {error:#}");
        ExitCode::from(COULD_NOT_RUN)
    })
}

fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let log = logging::start(arguments.log_level())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match arguments.command {
            Command::Serve(flags) => serve::run(*flags, &log).await,
            Command::Demo(flags) => demo::run(flags, &log).await,
            Command::Bridge(flags) => bridge::run(*flags, &log).await,
            Command::Check(flags) => check::run(*flags).await,
            Command::Routes(flags) => table::routes(*flags).await,
            Command::Backends(flags) => table::backends(*flags).await,
            Command::Tail(flags) => tail::run(*flags).await,
            Command::Completions(flags) => completions::run(&flags),
            Command::Convert(flags) => convert::run(*flags).await,
            Command::Diff(flags) => diff::run(*flags).await,
            Command::Import(flags) => import::run(*flags).await,
            Command::Explain(flags) => explain::run(*flags).await,
        }
    });
    runtime.shutdown_background();
    log.finish();
    outcome
}
