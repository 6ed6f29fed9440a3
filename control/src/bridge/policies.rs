//! The RoutePolicies that our routes name. A name follows from the content, so each is created before its routes, and
//! deleted once no route names it.

use std::sync::Arc;

use compiler::NamespacedName;
use compiler::annotations::{NGINX, POSTERN};
use compiler::objects::{Ingress, Kind, Object};
use foldhash::HashSet;
use serde_json::json;

use super::class::Classes;
use super::draft::Draft;
use super::orphans::{Orphan, Unseen};
use super::plan::{Step, World};

/// The hash of no known password.
const NOBODY: &str = "{SHA}AAAAAAAAAAAAAAAAAAAAAAAAAAA=";

impl World<'_> {
    /// One that someone has edited is put right. One that is another's stays, and its creation fails.
    pub(super) fn policy_steps(&self, ingress: &Ingress, draft: &Draft) -> impl Iterator<Item = Step> {
        draft.policies.iter().filter_map(move |policy| {
            let existing = self.policies.get(&policy.key).and_then(Option::as_ref);
            self.write(
                ingress,
                policy,
                existing.filter(|it| Some(&it.owner.1) == ingress.metadata.uid.as_ref()),
            )
        })
    }

    pub(super) fn unused_policies(&self, classes: &Classes) -> Vec<Orphan> {
        let drafts = classes.0.values().flat_map(|class| class.drafts.values());
        let mut used = HashSet::from_iter(drafts.flat_map(|draft| &draft.policies).map(|it| it.key.clone()));
        for (key, route) in self.routes.iter().filter_map(|(key, route)| Some((key, route.as_ref()?))) {
            used.extend(route.spec.rules().iter().filter_map(|rule| Some(key.sibling(rule.extension()?))));
        }
        let ours = self.policies.iter().filter_map(|(key, policy)| Some((key, policy.as_ref()?)));
        ours.filter(|(key, policy)| !used.contains(key) && policy.installation() == Some(self.installation))
            .filter_map(|(key, policy)| {
                Some(Orphan { step: Arc::new(Step::delete(key, policy)?), unseen: Unseen::default() })
            })
            .collect()
    }
}

/// The bridge reads no Secret, and a policy only names the one with the users. So any users will do.
pub(super) fn stand_in_secret(ingress: &Ingress) -> Option<Object> {
    let get = |name| {
        [POSTERN, NGINX]
            .iter()
            .find_map(|prefix| ingress.metadata.annotations.get(&format!("{prefix}{name}")))
    };
    let written = get("auth-secret")?.trim();
    let key = written.parse().unwrap_or_else(|_| ingress.key().sibling(&written.into()));
    let NamespacedName { namespace, name } = key;
    let is_map = get("auth-secret-type").is_some_and(|kind| kind.trim() == "auth-map");
    let users = if is_map { NOBODY.to_owned() } else { format!("nobody:{NOBODY}") };
    Kind::Secret
        .decode(json!({"metadata": {"namespace": namespace, "name": name}, "stringData": {"auth": users}}))
        .ok()
}
