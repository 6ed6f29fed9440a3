//! `explain`: where one request goes, and why. It sends nothing.

use crate::args::{EdgeFlags, SourceFlags, with_own_addresses};
use crate::client::Address;
use crate::output::OutputFlags;
use anyhow::anyhow;
use clap::Args;
use compiler::Compiled;
use postern_core::request::HostName;
use std::process::ExitCode;
use tools::explain::{Model, Question, render};

#[derive(Args)]
pub struct ExplainFlags {
    #[command(flatten)]
    question: Question,

    /// Ask a running postern, at its admin port
    #[arg(long, value_name = "URL", help_heading = "Source", conflicts_with_all = ["manifests", "kubeconfig", "context"])]
    admin: Option<Address>,

    #[command(flatten)]
    source: SourceFlags,

    #[command(flatten)]
    edge: EdgeFlags,

    #[command(flatten)]
    output: OutputFlags,
}

pub async fn run(flags: ExplainFlags) -> anyhow::Result<ExitCode> {
    let (question, failed) = (&flags.question, |cause: String| anyhow!(cause));
    let (query, gateway) = (question.query().map_err(failed)?, question.gateway().map_err(failed)?);
    let found = match &flags.admin {
        Some(admin) => admin.admin(&format!("/api/explain?{}", question.encode())).await?,
        None => {
            let (source, options) =
                (flags.source.source(), flags.edge.ports.offline(flags.source.compile.options()));
            let options = with_own_addresses(options, &source, gateway.as_ref());
            let loaded = control::load(source, options.clone()).await?;
            let host = HostName::parse(query.host.clone()).unwrap_or_default();
            let Compiled { diagnostics, statuses, .. } = &loaded.compiled;
            let notes = compiler::lint::notes(host.name(), &loaded.store, &options, diagnostics, statuses);
            let mut found =
                question.answer(Model::new(loaded.compiled.spec, flags.edge.edge())).map_err(failed)?;
            found.notes.extend(notes);
            found
        }
    };
    flags.output.print(&found, render)?;
    Ok(ExitCode::SUCCESS)
}
