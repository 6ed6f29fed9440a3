//! Reads a source once, for a command that reports and ends.

use std::path::PathBuf;
use std::sync::Arc;

use compiler::manifests::{self, Detail, Manifest};
use compiler::objects::Object;
use compiler::{Diagnostic, Loaded, Options, Provenance, Store, compile};

use crate::cluster::Cluster;
use crate::feed::Feed;
use crate::forgotten_config_map::Search;
use crate::{Error, Metrics, Source, files};

const FAILURES_TOLERATED: usize = 10;

/// Unlike a [`Controller`](crate::Controller), it gives up on an API server that keeps failing.
pub struct Loader {
    feed: Feed,
    store: Store,
    options: Options,
    search: Search,
}

/// The files that can be used, and why the others cannot.
pub struct Files {
    pub readable: Vec<Arc<Manifest>>,
    pub broken: Vec<Arc<Diagnostic>>,
}

pub async fn load(source: Source, options: Options) -> Result<Loaded, Error> {
    Loader::start(source, options).await?.with(&[]).await
}

impl Files {
    /// It blocks.
    pub fn read(paths: &[PathBuf], detail: Detail) -> Self {
        let (readable, broken) = files::read_each(paths, detail);
        Self { readable, broken }
    }

    /// With [`Detail::Whole`], the objects of every kind.
    pub fn whole(&self) -> Vec<serde_json::Value> {
        self.readable.iter().flat_map(|manifest| manifest.whole.iter().cloned()).collect()
    }

    /// Each file that cannot be read is among its diagnostics.
    pub fn store(&self, options: &Options) -> Store {
        let mut store = Store::new(Provenance::Files).with_options(options);
        manifests::fill(&mut store, &self.readable);
        store.set_source_diagnostics([store.source_diagnostics(), &self.broken].concat());
        store
    }
}

impl Loader {
    pub async fn start(mut source: Source, options: Options) -> Result<Self, Error> {
        let mut watched = None;
        if let Source::Cluster(cluster) = &mut source {
            cluster.are_addresses_optional = true;
            watched.clone_from(&cluster.watch_namespace);
        }
        let (feed, store) = Feed::start(source, &options, &Metrics::new()).await?;
        Ok(Self { feed, store, options, search: Search::Source { watched } })
    }

    pub fn of_files(files: &Files, options: Options) -> Self {
        Self {
            feed: Feed::Fixed,
            store: files.store(&options),
            options,
            search: Search::Source { watched: None },
        }
    }

    /// What the source would hold once these objects had been applied to it.
    pub async fn with(&mut self, proposed: &[Object]) -> Result<Loaded, Error> {
        let mut failures = 0;
        loop {
            if self.feed.is_complete() {
                let mut store = self.store.clone();
                proposed.iter().for_each(|object| store.apply(object.clone()));
                let compiled = compile(&store, &self.options);
                self.feed.want(&compiled.lookups, &mut self.store);
                if self.feed.is_complete() {
                    self.search.run(&store, self.feed.cluster().map(Cluster::api), &self.options).await?;
                    return Ok(Loaded { store, compiled });
                }
            }
            self.feed.update(&mut self.store).await;
            if let Some(why) = self.feed.take_obstacle() {
                failures += 1;
                if failures > FAILURES_TOLERATED {
                    return Err(Error::Unreachable(why));
                }
            }
        }
    }
}
