//! `routes` and `backends`: the table of a source, or of a running proxy.

use std::process::ExitCode;

use anyhow::anyhow;
use clap::Args;
use serde::de::DeserializeOwned;
use tools::backends::{self, Backends};
use tools::routes::{self, Routes};
use tools::selection::Selection;

use crate::args::{PortFlags, SourceFlags, with_own_addresses};
use crate::client::Address;
use crate::output::OutputFlags;

#[derive(Args)]
pub struct TableFlags {
    #[command(flatten)]
    selection: Selection,

    /// Ask a running postern, at its admin port
    #[arg(long, value_name = "URL", help_heading = "Source", conflicts_with_all = ["manifests", "kubeconfig", "context"])]
    admin: Option<Address>,

    #[command(flatten)]
    source: SourceFlags,

    #[command(flatten)]
    ports: PortFlags,

    #[command(flatten)]
    pub output: OutputFlags,
}

pub async fn routes(flags: TableFlags) -> anyhow::Result<ExitCode> {
    let routes =
        flags.fetch("/api/routes", |loaded, selection| Routes::new(&loaded.compiled.spec, selection, None));
    flags.output.print(&routes.await?, routes::render)?;
    Ok(ExitCode::SUCCESS)
}

pub async fn backends(flags: TableFlags) -> anyhow::Result<ExitCode> {
    let backends = flags.fetch("/api/backends", |loaded, selection| {
        let spec = &loaded.compiled.spec;
        Backends::new(spec, &compiler::listings(spec, &loaded.store), selection, None)
    });
    flags.output.print(&backends.await?, backends::render)?;
    Ok(ExitCode::SUCCESS)
}

impl TableFlags {
    /// From `path` on the admin port, or else by `make` from the source.
    async fn fetch<T: DeserializeOwned>(
        &self,
        path: &str,
        make: impl FnOnce(&compiler::Loaded, &Selection) -> T,
    ) -> anyhow::Result<T> {
        if let Some(admin) = &self.admin {
            return admin.admin(&format!("{path}?{}", self.selection.encode())).await;
        }
        let (source, options) = (self.source.source(), self.ports.offline(self.source.compile.options()));
        let options = with_own_addresses(options, &source, self.selection.gateway.as_ref());
        let loaded = control::load(source, options).await?;
        self.selection.check(&loaded.compiled.spec).map_err(|cause| anyhow!(cause))?;
        Ok(make(&loaded, &self.selection))
    }
}
