//! Where objects come from.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub enum Source {
    /// Files, folders (read recursively) and `-` for standard input.
    Files(Vec<PathBuf>),
    /// Manifests in memory. `name` stands for the file in messages.
    Text {
        name: String,
        text: String,
    },
    Cluster(ClusterSource),
}

#[derive(Clone, Debug)]
pub struct ClusterSource {
    /// Without it: `KUBECONFIG`, then `~/.kube/config`, then the pod's own credentials.
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// Watch only this namespace.
    pub watch_namespace: Option<String>,
    /// The deadline for one call to the API server, such as one page of a list.
    pub api_timeout: Duration,
    /// How long one watch lasts. One that is silent for longer is taken for dead.
    pub watch_timeout: Duration,
    /// Do without Pods and nodes if we may not list them. That is safe only where no traffic is served.
    pub are_addresses_optional: bool,
}

impl Default for ClusterSource {
    fn default() -> Self {
        Self {
            kubeconfig: None,
            context: None,
            watch_namespace: None,
            api_timeout: Duration::from_secs(30),
            watch_timeout: Duration::from_secs(60),
            are_addresses_optional: false,
        }
    }
}
