//! Gateway API's definitions, read from the Go module that `tests/conformance/go.mod` pins, so that the tests
//! and the conformance suite use one version.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::{Cluster, Process, until};

const MODULE: &str = "sigs.k8s.io/gateway-api";
const OWN_DEFINITIONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/helm/postern/crds");
const PINNED_IN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance");

impl Cluster {
    /// Installs the standard channel, and waits until the API server serves it. A second call changes nothing.
    pub async fn install_gateway_api(&self) {
        self.install_gateway_api_channel("standard").await;
    }

    /// `channel` is `standard` or `experimental`. A cluster can have only one of them.
    pub async fn install_gateway_api_channel(&self, channel: &str) {
        let files = std::fs::read_dir(module().await.join("config/crd").join(channel));
        let mut apply = String::from("apply --server-side --output=name");
        for file in files.expect("the module has that channel") {
            let path = file.expect("the module is readable").path();
            if !path.ends_with("kustomization.yaml") {
                apply += &format!(" --filename={}", path.display());
            }
        }
        let applied = self.kubectl(&apply, ()).await;
        let definitions = applied.lines().filter(|line| line.starts_with("customresourcedefinition."));
        for (_, name) in definitions.filter_map(|line| line.split_once('/')) {
            until(&format!("{name} to be served"), async || self.serves(name).await).await;
        }
    }

    pub async fn install_route_policies(&self) {
        self.kubectl(&format!("apply --server-side --filename={OWN_DEFINITIONS}"), ()).await;
        until("RoutePolicy to be served", async || self.serves("routepolicies.postern.dev").await).await;
    }

    /// Discovery lists a resource only once it is established, and is what Helm and kubectl go by.
    async fn serves(&self, definition: &str) -> bool {
        let (plural, group) = definition.split_once('.').expect("a definition is named PLURAL.GROUP");
        let version = if group.contains(".x-") || group == "postern.dev" { "v1alpha1" } else { "v1" };
        let response = self.api.request("GET", &format!("/apis/{group}/{version}")).await;
        let lists = |found: &Vec<Value>| found.iter().any(|resource| resource["name"] == plural);
        response.status == 200 && response.json()["resources"].as_array().is_some_and(lists)
    }
}

/// The module must be in Go's cache already, because nothing can leave a test's network.
async fn module() -> PathBuf {
    let mut command = Command::new("go");
    command.args(["mod", "download", "-json", MODULE]).current_dir(PINNED_IN).env("GOPROXY", "off");
    let mut go = Process::spawn(&mut command);
    assert!(go.exit().await.success(), "{MODULE} is not in Go's cache; scripts/test fetches it");
    let found: Value = serde_json::from_str(&go.stdout()).expect("Go prints JSON");
    found["Dir"].as_str().expect("Go names the module's folder").into()
}
