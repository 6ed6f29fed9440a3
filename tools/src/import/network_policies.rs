//! NetworkPolicies that name the old Pods by labels that postern's do not have.

use serde_json::Value;

use super::draft::Draft;
use super::objects::{Object, of_kind, selects, strings};

pub(super) fn carry(draft: &mut Draft) {
    let mut new_labels = draft.selector();
    for (key, value) in
        strings(&draft.values["commonLabels"]).into_iter().chain(strings(&draft.values["podLabels"]))
    {
        new_labels[key] = value;
    }
    let old = draft.old;
    let is_lost = |peer: &Value| {
        selects(&peer["podSelector"], old.pod_labels()) && !selects(&peer["podSelector"], &new_labels)
    };
    for policy in of_kind(draft.objects, "NetworkPolicy") {
        let spec = &policy["spec"];
        let mut peers = spec["ingress"].items().iter().flat_map(|rule| rule["from"].items());
        let is_own = policy.namespace() == old.namespace() && is_lost(spec);
        if is_own && peers.clone().next().is_none() && draft.values["networkPolicy"].is_null() {
            draft.set("networkPolicy.enabled", true);
            draft.set("networkPolicy.egress", spec["egress"].clone());
            draft.replaced.push(policy);
        } else if is_own || peers.any(is_lost) {
            let why = format!(
                "it selects the old Pods. Before you switch, make it select {} too",
                draft.selector()
            );
            draft.needs_action(policy.title(), why);
        }
    }
}
