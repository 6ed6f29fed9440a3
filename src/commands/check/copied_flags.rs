//! `--flags-from`: the flags of a controller's workload, under those of the command line.

use std::ffi::OsString;

use anyhow::{anyhow, bail};
use clap::Parser;
use compiler::manifests::Manifest;
use compiler::objects::Object;
use control::{Browser, ClusterSource, Files};
use tools::import::{Controller, Program};

use super::CheckFlags;
use crate::args::{advice, arguments};
use crate::commands::import::{refusal, workloads};

/// They say how the controller reaches its cluster or reports to it, and decide no route.
const UNUSED: [&str; 6] =
    ["--kubeconfig", "--context", "--manifests", "--publish-", "--validating-webhook", "--log-level"];

#[derive(Default)]
pub struct Copied {
    flags: Vec<String>,
    /// The controller's ConfigMap, if its version has other defaults than we assume.
    pub objects: Vec<Object>,
    pub notes: Vec<String>,
}

#[derive(Parser)]
#[command(name = "postern check", args_override_self = true)]
struct Merged {
    #[command(flatten)]
    flags: CheckFlags,

    /// Already in force.
    #[arg(long = "log-level", hide = true)]
    _log_level: Option<String>,
}

impl Copied {
    /// It looks in the cluster, if there is one, unless the files hold a controller.
    pub async fn find(name: &str, files: &Files, cluster: Option<ClusterSource>) -> anyhow::Result<Self> {
        let mut objects = files.whole();
        if let Some(source) = cluster.filter(|_| Controller::all(&objects).is_empty()) {
            let browser = Browser::connect(&source).await?;
            objects = workloads(&browser, &source).await?;
            let namespace = Controller::choose(Controller::all(&objects), name)?.namespace().to_owned();
            objects.extend(browser.list("v1", "configmaps", Some(&namespace)).await?.unwrap_or_default());
        }
        let controller = Controller::choose(Controller::all(&objects), name)?;
        let mut copied = Self::default();
        for flag in
            controller.arguments().into_iter().filter(|flag| !UNUSED.iter().any(|it| flag.starts_with(it)))
        {
            let name = flag.split('=').next().unwrap_or_default();
            match refusal(&flag) {
                Some(Some(equivalent)) => copied.notes.push(advice(name.trim_start_matches('-'), equivalent)),
                Some(None) if controller.program == Program::IngressNginx => {
                    copied.notes.push(format!(
                        "`{name}` is left out: postern has no such flag, or refuses its value"
                    ));
                }
                _ => copied.flags.push(flag),
            }
        }
        if let Some(config_map) = controller.completed_config_map(&objects) {
            let file = Manifest::parse(&controller.key(), config_map.to_string().into())
                .map_err(|error| anyhow!("{error}"))?;
            copied.objects.extend(file.objects.into_iter().map(|(object, _)| object));
        }
        Ok(copied)
    }

    pub fn under_own_flags(&self) -> anyhow::Result<CheckFlags> {
        let own = arguments().into_iter().skip_while(|word| word != "check").skip(1);
        let all = ["check".into()].into_iter().chain(self.flags.iter().map(OsString::from)).chain(own);
        match Merged::try_parse_from(all) {
            Ok(merged) => Ok(merged.flags),
            Err(error) => bail!(
                "the controller's flags cannot be used: {}",
                error.to_string().lines().next().unwrap_or_default()
            ),
        }
    }
}
