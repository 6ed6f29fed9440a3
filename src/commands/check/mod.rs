//! `check`: everything wrong or surprising in the manifests, reported as a compiler would.

mod copied_flags;

use std::process::ExitCode;
use std::sync::Arc;

use clap::{Arg, Args};
use compiler::lint::{self, Note, Report};
use compiler::manifests::Detail;
use compiler::objects::Object;
use compiler::{Code, Diagnostic, Options, Severity, admission};
use control::{Files, Loader};
use postern_core::request::PublicPorts;
use tools::check::{Findings, now, text};

use self::copied_flags::Copied;
use crate::args::{ForeignFlags, ServeFlags};
use crate::output::OutputFlags;

#[derive(Args)]
#[command(mut_args = hide_if_unused)]
pub struct CheckFlags {
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,

    /// Report only what --manifests would change, if they were applied to the cluster
    #[arg(long, requires = "manifests")]
    on_cluster: bool,

    /// Take the flags of this Deployment or DaemonSet, ingress-nginx's or postern's [default without a value: the only one]
    #[arg(long, value_name = "NS/NAME", num_args = 0..=1, default_missing_value = "")]
    flags_from: Option<String>,

    #[command(flatten)]
    serve: ServeFlags,

    #[command(flatten)]
    foreign: ForeignFlags,

    #[command(flatten)]
    output: OutputFlags,
}

pub async fn run(mut flags: CheckFlags) -> anyhow::Result<ExitCode> {
    let detail = if flags.flags_from.is_some() { Detail::Whole } else { Detail::Trimmed };
    let files = Files::read(&flags.serve.source.manifests, detail);
    let has_cluster = flags.on_cluster || flags.serve.source.manifests.is_empty();
    let mut copied = Copied::default();
    if let Some(name) = &flags.flags_from {
        copied =
            Copied::find(name, &files, has_cluster.then(|| flags.serve.source.cluster.cluster())).await?;
        flags = copied.under_own_flags()?;
    }

    let ServeFlags { source, sockets, edge, .. } = &flags.serve;
    let mut options = edge.ports.offline(source.compile.options());
    options.gateways.listening =
        Some(PublicPorts { http: sockets.http_addr.port(), https: sockets.https_addr.port() });
    options.gateways.reserved = flags.serve.addresses().skip(2).map(|(_, address)| address.port()).collect();
    let mut loader = match has_cluster {
        true => Loader::start(source.cluster.source(), options.clone()).await?,
        false => Loader::of_files(&files, options.clone()),
    };
    let mut report = lint::check(&loader.with(&copied.objects).await?, &options, now());
    let mut reweighed = Vec::new();
    if flags.on_cluster {
        (report, reweighed) = changes(&report, &mut loader, &copied.objects, &files, &options).await?;
    }
    let is_partial = report.diagnostics.iter().any(|found| found.code == Code::BrokenFile);
    if is_partial {
        // Neither is true of what could not be read.
        report.diagnostics.retain(|found| found.code != Code::NothingToCheck);
        report.migration = None;
    }
    report.diagnostics.extend(collisions(&flags.serve).into_iter().map(Arc::new));
    report.notes.extend(
        flags.foreign.0.into_iter().chain(copied.notes).map(|text| Note { code: "foreign_flag", text }),
    );
    report.notes.extend(control::hidden_folders(&source.manifests).iter().map(|folder| Note {
        code: "hidden_folder",
        text: format!(
            "{} is hidden, so its objects were skipped. Name it with `--manifests`",
            folder.display()
        ),
    }));
    let findings = Findings::judged(report, |found| {
        let own = reweighed.iter().find(|(added, _)| std::ptr::eq(&**added, found));
        own.map_or(found.severity(), |(_, severity)| *severity)
    });
    flags.output.print(&findings, text::render)?;
    let fails = findings.errors > 0 || (flags.strict && findings.warnings > 0);
    Ok(ExitCode::from(if is_partial { crate::COULD_NOT_RUN } else { u8::from(fails) }))
}

/// What the files add to the findings of `before`. As in the webhook, an error is what would close or drop a route.
async fn changes(
    before: &Report,
    loader: &mut Loader,
    base: &[Object],
    files: &Files,
    options: &Options,
) -> anyhow::Result<(Report, Vec<(Arc<Diagnostic>, Severity)>)> {
    let proposed = Vec::from_iter(
        files.readable.iter().flat_map(|file| &file.objects).map(|(object, _)| object.clone()),
    );
    let loaded = loader.with(&[base, &proposed].concat()).await?;
    let mut after = lint::check(&loaded, options, now());
    let changed = Vec::from_iter(proposed.iter().map(Object::reference));
    let added = admission::added(&before.diagnostics, &after.diagnostics, &changed, &loaded.store);
    after.diagnostics = files.store(options).source_diagnostics().to_vec();
    after.diagnostics.extend(added.iter().map(|found| found.diagnostic.clone()));
    after.notes.retain(|note| !before.notes.contains(note));
    after.migration = None;
    let weigh = |found: admission::Finding| {
        (found.diagnostic, if found.drops_route { Severity::Error } else { Severity::Warning })
    };
    Ok((after, added.into_iter().map(weigh).collect()))
}

fn collisions(flags: &ServeFlags) -> Vec<Diagnostic> {
    let pairs = flags
        .addresses()
        .enumerate()
        .flat_map(|(position, later)| flags.addresses().take(position).map(move |earlier| (earlier, later)));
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
        Some("Status and Events" | "Admission webhook" | "Process" | "Limits" | "Timeouts" | "Logs")
    );
    if is_unused { flag.hide(true) } else { flag }
}
