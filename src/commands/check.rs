//! `check`: everything wrong or surprising in the manifests, reported as a compiler would.

use crate::args::{PortFlags, SourceFlags};
use crate::output::OutputFlags;
use clap::Args;
use compiler::lint::Report;
use std::process::ExitCode;
use std::sync::Arc;
use tools::check::{Findings, now, text};

#[derive(Args)]
pub struct CheckFlags {
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,

    #[command(flatten)]
    source: SourceFlags,

    #[command(flatten)]
    ports: PortFlags,

    #[command(flatten)]
    output: OutputFlags,
}

pub async fn run(flags: CheckFlags) -> anyhow::Result<ExitCode> {
    let options = flags.ports.offline(flags.source.compile.options());
    let loaded = match control::load(flags.source.source(), options.clone()).await {
        Ok(loaded) => loaded,
        // In the usual form, so that whatever reads the output can point at the line.
        Err(control::Error::Manifests(broken)) => {
            let report = Report { diagnostics: vec![Arc::from(broken)], ..Report::default() };
            flags.output.print(&Findings::new(report), text::render)?;
            return Ok(ExitCode::from(crate::COULD_NOT_RUN));
        }
        Err(error) => return Err(error.into()),
    };
    let findings = Findings::new(compiler::lint::check(&loaded, &options, now()));
    flags.output.print(&findings, text::render)?;
    let fails = findings.errors > 0 || (flags.strict && findings.warnings > 0);
    Ok(if fails { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
