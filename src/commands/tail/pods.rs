//! The replicas in a cluster. Their admin ports answer only on loopback, so kubectl forwards to each.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use clap::Args;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tools::text::escape;

use crate::client::Address;

const USUAL_PORT: u64 = 10254;
const NO_KUBECTL: &str = "cannot run kubectl. Fix: install it, or pass --admin";

#[derive(Args)]
#[command(next_help_heading = "Replicas")]
pub struct PodFlags {
    /// The namespace of postern's Pods [default: all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// Their labels [default: app.kubernetes.io/name=postern]
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,

    /// Only the Pod of this name
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,

    /// The kubeconfig file [default: as in kubectl]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

#[derive(Clone)]
pub struct Pod {
    pub name: String,
    port: u64,
    /// They choose the cluster and the namespace.
    arguments: Vec<OsString>,
}

impl PodFlags {
    pub async fn list(&self) -> anyhow::Result<Vec<Pod>> {
        let selector = self.selector.as_deref().unwrap_or("app.kubernetes.io/name=postern");
        let scope = self
            .namespace
            .as_ref()
            .map_or("--all-namespaces".to_owned(), |name| format!("--namespace={name}"));
        let mut command = Command::new("kubectl");
        command.args(self.cluster()).args([
            "get",
            "pods",
            "--output=json",
            &scope,
            &format!("--selector={selector}"),
        ]);
        let output = command.kill_on_drop(true).output().await.context(NO_KUBECTL)?;
        ensure!(output.status.success(), "cannot list postern's Pods: {}", complaint(&output.stderr));
        let listed: Value = serde_json::from_slice(&output.stdout).context("kubectl did not print a list")?;
        let pods = Vec::from_iter(
            listed["items"].as_array().into_iter().flatten().filter_map(|it| self.replica(it)),
        );
        ensure!(
            !pods.is_empty(),
            "no running postern has the labels `{selector}`. Fix: check --namespace, --selector and --pod, or pass --admin"
        );
        Ok(pods)
    }

    fn replica(&self, pod: &Value) -> Option<Pod> {
        let name =
            pod["metadata"]["name"].as_str().filter(|name| self.pod.as_ref().is_none_or(|it| it == name))?;
        let mut containers = pod["spec"]["containers"].as_array()?.iter();
        let server =
            containers.find(|it| it["args"][0] == "serve").filter(|_| pod["status"]["phase"] == "Running")?;
        let probed = &server["readinessProbe"]["httpGet"]["port"];
        let named = || {
            server["ports"].as_array()?.iter().find(|port| port["name"] == *probed)?["containerPort"].as_u64()
        };
        let namespace = format!("--namespace={}", pod["metadata"]["namespace"].as_str()?);
        Some(Pod {
            name: name.to_owned(),
            port: probed.as_u64().or_else(named).unwrap_or(USUAL_PORT),
            arguments: self.cluster().chain([namespace.into()]).collect(),
        })
    }

    fn cluster(&self) -> impl Iterator<Item = OsString> {
        let file = self.kubeconfig.iter().flat_map(|file| ["--kubeconfig".into(), file.into()]);
        file.chain(self.context.iter().map(|name| format!("--context={name}").into()))
    }
}

impl Pod {
    /// The address works until the process is dropped.
    pub async fn forward(&self) -> anyhow::Result<(Address, Child)> {
        let mut command = Command::new("kubectl");
        command.args(&self.arguments).args(["port-forward", "--address=127.0.0.1"]);
        command.args([format!("pod/{}", self.name), format!(":{}", self.port)]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut kubectl = command.spawn().context(NO_KUBECTL)?;
        // Such as `Forwarding from 127.0.0.1:40123 -> 10254`.
        let mut line = String::new();
        BufReader::new(kubectl.stdout.as_mut().context(NO_KUBECTL)?).read_line(&mut line).await?;
        match line.split(' ').nth(2).and_then(|address| address.parse().ok()) {
            Some(address) => Ok((address, kubectl)),
            None => {
                bail!("cannot forward a port to it: {}", complaint(&kubectl.wait_with_output().await?.stderr))
            }
        }
    }
}

fn complaint(stderr: &[u8]) -> String {
    escape(String::from_utf8_lossy(stderr).trim().lines().last().unwrap_or_default())
}
