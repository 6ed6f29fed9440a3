//! `check`: everything wrong or surprising in the manifests, reported as a compiler would.

use std::process::ExitCode;
use std::sync::Arc;

use clap::{Arg, Args};
use compiler::lint::Note;
use compiler::{Code, Diagnostic};
use control::Source;
use postern_core::request::PublicPorts;
use tools::check::{Findings, now, text};

use crate::args::{ForeignFlags, ServeFlags, SocketFlags};
use crate::output::OutputFlags;

#[derive(Args)]
#[command(mut_args = hide_if_unused)]
pub struct CheckFlags {
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,

    #[command(flatten)]
    serve: ServeFlags,

    #[command(flatten)]
    foreign: ForeignFlags,

    #[command(flatten)]
    output: OutputFlags,
}

pub async fn run(flags: CheckFlags) -> anyhow::Result<ExitCode> {
    let ServeFlags { source, sockets, edge, .. } = &flags.serve;
    let mut options = edge.ports.offline(source.compile.options());
    options.gateways.listening =
        Some(PublicPorts { http: sockets.http_addr.port(), https: sockets.https_addr.port() });
    options.gateways.reserved = sockets.addresses().skip(2).map(|(_, address)| address.port()).collect();
    let loaded = match source.source() {
        Source::Files(paths) => control::load_readable(&paths, options.clone()).await?,
        other => control::load(other, options.clone()).await?,
    };
    let mut report = compiler::lint::check(&loaded, &options, now());
    let is_partial = report.diagnostics.iter().any(|found| found.code == Code::BrokenFile);
    if is_partial {
        // Neither is true of what could not be read.
        report.diagnostics.retain(|found| found.code != Code::NothingToCheck);
        report.migration = None;
    }
    report.diagnostics.extend(collisions(sockets).into_iter().map(Arc::new));
    report.notes.extend(flags.foreign.0.into_iter().map(|text| Note { code: "foreign_flag", text }));
    report.notes.extend(control::hidden_folders(&source.manifests).iter().map(|folder| Note {
        code: "hidden_folder",
        text: format!(
            "{} is hidden, so its objects were skipped. Name it with `--manifests`",
            folder.display()
        ),
    }));
    let findings = Findings::new(report);
    flags.output.print(&findings, text::render)?;
    let fails = findings.errors > 0 || (flags.strict && findings.warnings > 0);
    Ok(ExitCode::from(if is_partial { crate::COULD_NOT_RUN } else { u8::from(fails) }))
}

fn collisions(sockets: &SocketFlags) -> Vec<Diagnostic> {
    let pairs = sockets.addresses().enumerate().flat_map(|(position, later)| {
        sockets.addresses().take(position).map(move |earlier| (earlier, later))
    });
    let found = pairs.filter_map(|((first, one), (second, other))| {
        let overlap = one.ip() == other.ip() || one.ip().is_unspecified() || other.ip().is_unspecified();
        let cause =
            format!("`{first}` and `{second}` both have the port {}, so `serve` will not start", one.port());
        (overlap && one.port() == other.port() && one.port() != 0)
            .then(|| Diagnostic::new(Code::PortNotServed, cause, "give one of them another port"))
    });
    found.collect()
}

/// `check` takes all of `serve`'s flags, so that one list does for both.
fn hide_if_unused(flag: Arg) -> Arg {
    let is_unused = matches!(
        flag.get_help_heading(),
        Some("Status and Events" | "Process" | "Limits" | "Timeouts" | "Logs")
    );
    if is_unused { flag.hide(true) } else { flag }
}
