//! `import`: from the objects of an ingress-nginx installation to the values of postern's chart.
//!
//! The values install beside the old controller and take nothing from it, until `migration.standby` is turned off.

mod controller;
mod draft;
mod leftovers;
mod network_policies;
mod objects;
mod pods;
mod services;
mod settings;

use serde::Serialize;
use serde_json::{Value, json};

pub use self::controller::{Controller, Program};
use self::draft::Draft;
pub use self::draft::Note;
use self::objects::{INSTANCE_LABEL, Object, quoted_number};
pub use self::services::Switch;
use crate::text::{Style, Text};

/// Helm's limit.
const MAX_RELEASE_NAME: usize = 53;

/// Whether `postern serve` refuses a flag, and if so what to use instead, where that is known.
pub type Refusal = dyn Fn(&str) -> Option<Option<&'static str>>;

/// Its JSON is released behaviour.
#[derive(Serialize)]
pub struct Plan {
    pub controller: String,
    pub namespace: String,
    /// The name that postern's release must have, since its Pods' labels hold it.
    pub release: String,
    pub old_release: Option<String>,
    pub values: Value,
    pub services: Vec<Switch>,
    pub leftovers: Value,
    pub notes: Vec<Note>,
}

impl Plan {
    pub fn new(old: &Controller, objects: &[Value], refusal: &Refusal) -> Self {
        let mut others = Controller::all(objects);
        others.retain(|other| other.program == Program::IngressNginx && other.key() != old.key());
        let release = release_name(old, &others);
        let values = json!({
            "fullnameOverride": release,
            "migration": {"standby": true},
            "dialect": "ingress-nginx",
            "accessLog": {"format": "nginx"},
            "gatewayClass": {"name": release},
            // A copy of the old Service's annotations could claim its address.
            "gatewayServices": {"enabled": false},
        });
        let mut draft = Draft {
            old,
            others,
            objects,
            release,
            flags: old.flags(),
            values,
            notes: Vec::new(),
            replaced: Vec::new(),
        };
        if old.version().is_none() {
            draft.note(
                "the old controller's version",
                "its image does not give it, so the defaults of 1.12 and later are assumed",
            );
        }
        for object in objects.iter().filter(|it| *it == old.workload || old.shares_release(it)) {
            if let Some(field) = quoted_number(object) {
                let why =
                    "it is a number in quotes, which Kubernetes refuses. Remove the quotes, and import again";
                draft.needs_action(format!("`{field}` of {}", object.title()), why);
            }
        }
        settings::classes(&mut draft);
        settings::config_maps(&mut draft);
        settings::default_backend(&mut draft);
        let services = services::carry(&mut draft);
        pods::scale(&mut draft);
        pods::schedule(&mut draft);
        pods::containers(&mut draft);
        pods::drain(&mut draft);
        network_policies::carry(&mut draft);
        settings::flags(&mut draft, refusal);
        let leftovers = leftovers::list(&mut draft);

        let labels = &old.workload["metadata"]["labels"];
        let old_release =
            labels[INSTANCE_LABEL].as_str().filter(|_| labels["app.kubernetes.io/managed-by"] == "Helm");
        draft.notes.sort_by_key(|note| !note.needs_action);
        Self {
            controller: old.key(),
            namespace: old.namespace().to_owned(),
            release: draft.release,
            old_release: old_release.map(str::to_owned),
            values: draft.values,
            services,
            leftovers,
            notes: draft.notes,
        }
    }

    pub fn yaml(&self) -> anyhow::Result<String> {
        let heading = format!(
            "# For the release {} in the namespace {}. docs/migrating.md has the steps.",
            self.release, self.namespace
        );
        Ok(format!("{}\n{}", heading.escape_default(), crate::yaml::document(&self.values)?))
    }

    pub fn render_notes(&self, text: &mut Text) {
        for note in &self.notes {
            let (style, label) =
                if note.needs_action { (Style::Warning, "to do") } else { (Style::Strong, "note") };
            text.styled(style, label).plain(format_args!(": {}: {}", note.what, note.why)).end();
        }
    }
}

/// `postern`, or with what tells this controller from the others.
fn release_name(old: &Controller, others: &[Controller]) -> String {
    let class = old.class();
    let suffix = match others.iter().find(|other| other.class() == class) {
        Some(other) if other.namespace() == old.namespace() => old.workload.name(),
        Some(_) => old.namespace(),
        None if class == "nginx" => "",
        None => class.trim_start_matches("nginx-"),
    };
    let name =
        format!("postern-{suffix}").to_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    name[..name.len().min(MAX_RELEASE_NAME)].trim_end_matches('-').to_owned()
}
