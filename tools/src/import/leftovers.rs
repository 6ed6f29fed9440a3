//! What can be deleted once postern's release owns the Services and the classes.

use serde_json::{Value, json};

use super::draft::Draft;
use super::objects::{Object, of_kind};

/// The old release's objects of these kinds serve only the old Pods.
const SUPPORTING: [&str; 6] =
    ["Job", "ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"];
const WEBHOOKS: &str = "ValidatingWebhookConfiguration";

/// A List for `kubectl delete`. The webhook is first, because without its Pods it refuses every Ingress.
pub(super) fn list(draft: &mut Draft) -> Value {
    let old = draft.old;
    let calls_old_pods = |configuration: &&Value| {
        let service = &configuration["webhooks"][0]["clientConfig"]["service"];
        let is_called = |it: &&Value| {
            it.kind() == "Service" && service["name"] == it.name() && service["namespace"] == it.namespace()
        };
        draft.replaced.iter().any(is_called)
    };
    let mut all = Vec::from_iter(of_kind(draft.objects, WEBHOOKS).filter(calls_old_pods));
    all.push(old.workload);

    // Another controller, or a volume of the new Pods, may need a ConfigMap or a default backend that was carried.
    let needed = draft.others.iter().map(|other| other.arguments().join(" ") + " ");
    let volumes = [&draft.values["extraVolumes"], &draft.values["defaultBackend"]["extraVolumes"]];
    let (needed, volumes) = (String::from_iter(needed), json!(volumes).to_string());
    let is_shared = draft
        .others
        .iter()
        .any(|other| other.namespace() == old.namespace() && old.shares_release(other.workload));
    let is_needed = |object: &Value| {
        needed.contains(&format!("={}/{} ", object.namespace(), object.name()))
            || volumes.contains(&json!(object.name()).to_string())
    };
    let is_removable = |object: &&Value| match object.kind() {
        "ConfigMap" | "Deployment" | "Service" => {
            old.shares_release(object) && !is_shared && !is_needed(object)
        }
        _ => true,
    };
    all.extend(draft.replaced.iter().copied().filter(is_removable));

    if is_shared {
        draft.note(
            "the old release's accounts and roles",
            "another controller has the same labels, so they are not listed for deletion",
        );
    } else {
        let backend_stays = draft.beside("Deployment").any(|it| old.shares_release(it) && !all.contains(&it));
        let has_namesake = draft.others.iter().any(|other| old.shares_release(other.workload));
        let is_own = |it: &&Value| match it.kind() {
            "ClusterRole" | "ClusterRoleBinding" => !has_namesake,
            "ServiceAccount" if backend_stays && old.pod()["serviceAccountName"] != it.name() => false,
            kind => SUPPORTING.contains(&kind) && it.namespace() == old.namespace(),
        };
        all.extend(draft.objects.iter().filter(|it| old.shares_release(it)).filter(is_own));
    }

    let stub = |object: &Value| {
        let metadata = object["metadata"].pick(&["name", "namespace"]);
        json!({"apiVersion": object["apiVersion"], "kind": object.kind(), "metadata": metadata})
    };
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(all.into_iter().map(stub))})
}
