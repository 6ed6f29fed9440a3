//! Where a proxy's objects come from, so that one test can run from files and from a cluster.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

use crate::documents;

#[derive(Clone)]
pub enum Source {
    /// One file in this folder.
    Files(Arc<TempDir>),
}

impl Source {
    pub fn files() -> Self {
        Self::Files(Arc::new(TempDir::new().expect("a temporary folder")))
    }

    /// Makes these the only objects.
    pub(crate) async fn replace(&self, objects: Vec<Value>) {
        match self {
            Self::Files(folder) => write_atomically(manifest(folder), documents(objects)),
        }
    }

    pub(crate) fn flag(&self) -> (&'static str, PathBuf) {
        match self {
            Self::Files(folder) => ("--manifests", manifest(folder)),
        }
    }

    pub(crate) fn is_cluster(&self) -> bool {
        !matches!(self, Self::Files(_))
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
