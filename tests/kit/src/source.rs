//! Where a proxy's objects come from, so that one test can run from files and from a cluster.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Cluster, documents};

#[derive(Clone)]
pub enum Source {
    /// One file in this folder.
    Files(Arc<TempDir>),
    /// A cluster, and the kubeconfig that the proxy gets.
    Cluster(Cluster, PathBuf),
}

impl Source {
    pub fn files() -> Self {
        Self::Files(Arc::new(TempDir::new().expect("a temporary folder")))
    }

    /// Makes these the only objects. The marker changes no earlier than the rest.
    pub(crate) async fn replace(&self, objects: Vec<Value>, marker: Vec<Value>) {
        match self {
            Self::Files(folder) => write_atomically(manifest(folder), documents((objects, marker))),
            Self::Cluster(cluster, _) => {
                cluster.replace("test", objects).await;
                cluster.replace("marker", marker).await;
            }
        }
    }

    pub(crate) fn flag(&self) -> (&'static str, PathBuf) {
        match self {
            Self::Files(folder) => ("--manifests", manifest(folder)),
            Self::Cluster(_, kubeconfig) => ("--kubeconfig", kubeconfig.clone()),
        }
    }

    pub(crate) fn is_cluster(&self) -> bool {
        matches!(self, Self::Cluster(..))
    }
}

/// Writes a file so that no reader sees half of it, making its folder if need be.
pub fn write_atomically(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    let (path, draft) = (path.as_ref(), path.as_ref().with_extension("draft"));
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(&draft, content))
        .and_then(|()| fs::rename(&draft, path))
        .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
}

fn manifest(folder: &TempDir) -> PathBuf {
    folder.path().join("manifests.yaml")
}
