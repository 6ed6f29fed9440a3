//! The errors that stop a start.

use compiler::{Diagnostic, NamespacedName};

/// Why a source could not be started.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Manifests(Box<Diagnostic>),
    #[error(
        "cannot find a cluster: {0}. Fix: pass `--kubeconfig FILE`, or `--manifests PATH` to work from files"
    )]
    Cluster(String),
    #[error("{0:?} is not a namespace's name. Fix: give `--watch-namespace` one name, such as `shop`")]
    Namespace(String),
    #[error("cannot read the cluster: {0}")]
    Unreachable(String),
    #[error(
        "ConfigMap {map} looks like ingress-nginx's, and its access rules ({keys}) would be dropped, since no flag \
         names it. Fix: pass `--configmap {map}`, or `--no-configmap` to do without them"
    )]
    ForgottenConfigMap { map: NamespacedName, keys: String },
    #[error("cannot start a thread to read the manifests: {0}")]
    Thread(std::io::Error),
}
