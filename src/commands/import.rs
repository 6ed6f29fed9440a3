//! `import`: the values of postern's chart for an ingress-nginx installation.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use clap::{Args, Parser};
use compiler::manifests::Detail;
use control::{Browser, ClusterSource, Files};
use serde_json::Value;
use tools::import::{Controller, Note, Plan, Program};

use crate::args::{ClusterFlags, ServeFlags, equivalent};
use crate::output::{self, Format, OutputFlags};

/// What is read beside the workloads, each with whether the controller's own namespace is enough.
const KINDS: [(&str, &str, bool); 15] = [
    ("v1", "services", true),
    ("v1", "configmaps", true),
    ("v1", "serviceaccounts", true),
    ("batch/v1", "jobs", true),
    ("autoscaling/v2", "horizontalpodautoscalers", true),
    ("policy/v1", "poddisruptionbudgets", true),
    ("keda.sh/v1alpha1", "scaledobjects", true),
    ("monitoring.coreos.com/v1", "servicemonitors", true),
    ("rbac.authorization.k8s.io/v1", "roles", true),
    ("rbac.authorization.k8s.io/v1", "rolebindings", true),
    ("rbac.authorization.k8s.io/v1", "clusterroles", false),
    ("rbac.authorization.k8s.io/v1", "clusterrolebindings", false),
    ("networking.k8s.io/v1", "ingressclasses", false),
    ("networking.k8s.io/v1", "networkpolicies", false),
    ("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations", false),
];

#[derive(Args)]
#[command(mut_arg("watch_namespace", |flag| flag.help("Look for controllers in one namespace [default: all]")))]
#[command(mut_arg("watch_timeout", |flag| flag.hide(true)))]
pub struct ImportFlags {
    /// The controller's Deployment or DaemonSet [default: the only one]
    #[arg(value_name = "NS/NAME", default_value = "", hide_default_value = true)]
    controller: String,

    /// Only print the name of each controller
    #[arg(long, conflicts_with = "controller")]
    list: bool,

    /// Read a file, a folder or `-`, such as the output of `helm template`, instead of a cluster. Repeatable
    #[arg(long, value_name = "PATH", help_heading = "Source")]
    manifests: Vec<PathBuf>,

    #[command(flatten)]
    cluster: ClusterFlags,

    #[command(flatten)]
    output: OutputFlags,
}

pub async fn run(flags: ImportFlags) -> anyhow::Result<ExitCode> {
    let (source, mut refused) = (flags.cluster.cluster(), Vec::new());
    let browser = if flags.manifests.is_empty() { Some(Browser::connect(&source).await?) } else { None };
    let mut objects = match &browser {
        Some(browser) => workloads(browser, &source).await?,
        None => {
            let files = Files::read(&flags.manifests, Detail::Whole);
            if let Some(broken) = files.broken.first() {
                bail!("{broken}");
            }
            files.whole()
        }
    };
    if flags.list {
        let names = Vec::from_iter(old_controllers(&objects).iter().map(Controller::key));
        flags.output.print(&names, |names, text| names.iter().for_each(|name| _ = text.plain(name).end()))?;
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(browser) = &browser {
        let namespace =
            Controller::choose(old_controllers(&objects), &flags.controller)?.namespace().to_owned();
        for (version, plural, is_local) in KINDS {
            match browser.list(version, plural, is_local.then_some(&*namespace)).await? {
                Some(found) => objects.extend(found),
                None => refused.push(plural),
            }
        }
    }

    let mut plan =
        Plan::new(&Controller::choose(old_controllers(&objects), &flags.controller)?, &objects, &refusal);
    if !refused.is_empty() {
        let why = "you may not list them, so the values may be incomplete. Run this with an account that may"
            .to_owned();
        plan.notes.insert(0, Note { what: refused.join(", "), why, needs_action: true });
    }
    match flags.output.output {
        Format::Json => flags.output.print(&plan, Plan::render_notes)?,
        Format::Text => {
            output::write(plan.yaml()?.as_bytes())?;
            output::aside(|text| plan.render_notes(text));
        }
    }
    Ok(ExitCode::from(u8::from(plan.notes.iter().any(|note| note.needs_action))))
}

/// The cluster's Deployments and DaemonSets.
pub async fn workloads(browser: &Browser, source: &ClusterSource) -> anyhow::Result<Vec<Value>> {
    let mut all = Vec::new();
    for plural in ["deployments", "daemonsets"] {
        let Some(found) = browser.list("apps/v1", plural, source.watch_namespace.as_deref()).await? else {
            bail!(
                "you may not list {plural}. Fix: use an account that may, or name the controller's namespace with `--watch-namespace`"
            );
        };
        all.extend(found);
    }
    Ok(all)
}

/// See [`tools::import::Refusal`]. A flag that passes here cannot stop a Pod.
pub fn refusal(flag: &str) -> Option<Option<&'static str>> {
    let name = flag.trim_start_matches('-').split('=').next().unwrap_or_default();
    if name == "kubeconfig" {
        return Some(None);
    }
    ServeFlags::try_parse_from(["serve", flag]).is_err().then(|| equivalent(name))
}

fn old_controllers(objects: &[Value]) -> Vec<Controller<'_>> {
    Controller::all(objects).into_iter().filter(|found| found.program == Program::IngressNginx).collect()
}
