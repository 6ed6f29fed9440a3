//! `completions`: a script that teaches a shell our commands and flags.

use std::process::ExitCode;

use crate::output;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Arguments;

#[derive(Args)]
#[command(after_help = "For example, in ~/.bashrc:\n  source <(postern completions bash)")]
pub struct CompletionsFlags {
    shell: Shell,
}

pub fn run(flags: &CompletionsFlags) -> anyhow::Result<ExitCode> {
    // The generator panics on a failed write, so it never sees stdout.
    let mut script = Vec::new();
    clap_complete::generate(flags.shell, &mut Arguments::command(), "postern", &mut script);
    output::write(&script)?;
    Ok(ExitCode::SUCCESS)
}
