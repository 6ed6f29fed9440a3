//! What `routes` and `backends` share: where the table comes from, and which part of it to show.

use std::sync::Arc;

use clap::Args;
use proxy::request::HostName;
use proxy::routing::HostMap;
use proxy::spec::{Host, Spec};
use serde::de::DeserializeOwned;

use crate::args::SourceFlags;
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
    pub output: OutputFlags,
}

#[derive(Args, Default)]
pub struct Selection {
    /// Only what serves this name, or this host as an Ingress declares it
    #[arg(long, value_name = "NAME")]
    host: Option<String>,

    /// Only what belongs to this namespace
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
}

impl TableFlags {
    /// From `path` on the admin port, or else by `make` from the source.
    pub async fn fetch<T: DeserializeOwned>(
        &self,
        path: &str,
        make: impl FnOnce(&control::Loaded, &Selection) -> T,
    ) -> anyhow::Result<T> {
        if let Some(admin) = &self.admin {
            return admin.admin(&format!("{path}?{}", self.selection.encode())).await;
        }
        let loaded = control::load(self.source.source(), self.source.compile.options()).await?;
        Ok(make(&loaded, &self.selection))
    }
}

impl Selection {
    /// From a URL's query: any of `host` and `namespace`.
    pub fn decode(query: &str) -> Self {
        Self { host: parameter(query, "host"), namespace: parameter(query, "namespace") }
    }

    pub fn has_host(&self) -> bool {
        self.host.is_some()
    }

    pub fn admits(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
    }

    /// In order of precedence.
    pub fn hosts<'a>(&self, spec: &'a Spec) -> Vec<&'a Arc<Host>> {
        let all = spec.listener.hosts.iter();
        let Some(wanted) = &self.host else { return all.collect() };
        let serving = || {
            let name = HostName::parse(wanted.parse().ok()?).ok()?;
            let by_name: HostMap<_> = all.clone().map(|host| (&host.pattern, host)).collect();
            by_name.find(name.name()).ok()?.copied()
        };
        all.clone().find(|host| *host.pattern.label() == **wanted).or_else(serving).into_iter().collect()
    }

    fn encode(&self) -> String {
        let given = [("host", &self.host), ("namespace", &self.namespace)];
        let given = given.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
    }
}

/// An empty one counts as absent.
pub fn parameter(query: &str, name: &str) -> Option<String> {
    let found =
        form_urlencoded::parse(query.as_bytes()).find(|(key, value)| key == name && !value.is_empty());
    found.map(|(_, value)| value.into_owned())
}
