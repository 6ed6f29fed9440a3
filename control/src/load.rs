//! Reads a source once, for a command that reports and ends.

use std::path::PathBuf;

use compiler::{Compiler, Loaded, Options, Provenance, Store, manifests};

use crate::cluster::Cluster;
use crate::feed::Feed;
use crate::forgotten_config_map::Search;
use crate::{Error, Metrics, Source, files};

/// Unlike a [`Controller`](crate::Controller), it gives up on an API server that keeps failing.
pub async fn load(mut source: Source, options: Options) -> Result<Loaded, Error> {
    let mut watched = None;
    if let Source::Cluster(cluster) = &mut source {
        cluster.are_addresses_optional = true;
        watched.clone_from(&cluster.watch_namespace);
    }
    let (feed, store) = Feed::start(source, &options, &Metrics::new()).await?;
    compile(feed, store, options, watched).await
}

/// Goes on past the files that cannot be read, each of which becomes a diagnostic. It blocks.
pub async fn load_readable(paths: &[PathBuf], options: Options) -> Result<Loaded, Error> {
    let (readable, broken) = files::read_each(paths);
    let mut store = Store::new(Provenance::Files).with_options(&options);
    manifests::fill(&mut store, &readable);
    store.set_source_diagnostics([store.source_diagnostics(), &broken].concat());
    compile(Feed::Fixed, store, options, None).await
}

async fn compile(
    mut feed: Feed,
    mut store: Store,
    options: Options,
    watched: Option<String>,
) -> Result<Loaded, Error> {
    const FAILURES_TOLERATED: usize = 10;
    let mut compiler = Compiler::new(options);
    let mut failures = 0;
    loop {
        if feed.is_complete() {
            let compiled = compiler.compile(&store);
            feed.want(&compiled.lookups, &mut store);
            if feed.is_complete() {
                Search::Source { watched }
                    .run(&store, feed.cluster().map(Cluster::api), compiler.options())
                    .await?;
                return Ok(Loaded { store, compiled });
            }
        }
        feed.update(&mut store).await;
        if let Some(why) = feed.take_obstacle() {
            failures += 1;
            if failures > FAILURES_TOLERATED {
                return Err(Error::Unreachable(why));
            }
        }
    }
}
