//! `check`: everything wrong or surprising in the manifests, reported as a compiler would.

mod findings;
mod text;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use clap::Args;
use control::check::Report;
pub use findings::Finding;

use self::findings::Findings;
use crate::args::{PortFlags, SourceFlags};
use crate::output::OutputFlags;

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
    let findings = Findings::new(control::check::check(&loaded, &options, now()));
    flags.output.print(&findings, text::render)?;
    let fails = findings.errors > 0 || (flags.strict && findings.warnings > 0);
    Ok(if fails { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// In seconds since the Unix epoch.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs().cast_signed())
}
