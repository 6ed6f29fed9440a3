//! The workload: how many Pods there are, where they run, what runs in them and how they stop.

use serde_json::{Value, json};

use super::draft::Draft;
use super::objects::{Object, is_empty, selects};

/// What a cloud balancer needs to notice that a Pod is stopping.
const MIN_DRAIN_DELAY: u64 = 30;
/// The starts of the paths at which a volume changes nginx itself.
const NGINX_CODE: [&str; 4] =
    ["/etc/nginx/template", "/etc/nginx/lua", "/etc/nginx/nginx.conf", "/modules_mount"];

pub(super) fn scale(draft: &mut Draft) {
    let (workload, spec) = (draft.old.workload, &draft.old.workload["spec"]);
    if workload.kind() == "DaemonSet" {
        draft.set("kind", "DaemonSet");
    } else {
        // An old controller that was scaled to zero says nothing about the load.
        draft.set("replicaCount", Some(spec["replicas"].as_u64().unwrap_or(1)).filter(|count| *count > 0));
    }
    draft.set("minReadySeconds", spec["minReadySeconds"].as_u64().filter(|seconds| *seconds > 0));
    let defaults =
        [json!({"maxSurge": "25%", "maxUnavailable": "25%"}), json!({"maxSurge": 0, "maxUnavailable": 1})];
    let mut strategies = [&spec["strategy"], &spec["updateStrategy"]].into_iter();
    draft.set(
        "updateStrategy",
        strategies
            .find(|it| !(is_empty(it) || workload.is_live() && defaults.contains(&it["rollingUpdate"])))
            .cloned(),
    );

    let scales_it = |scaler: &&Value| scaler["spec"]["scaleTargetRef"]["name"] == workload.name();
    if let Some(scaler) = draft.beside("ScaledObject").find(scales_it) {
        draft.needs_action(
            scaler.title(),
            format!("the chart has no KEDA object. Point a copy at the Deployment {}", draft.release),
        );
    } else if let Some(autoscaler) = draft.beside("HorizontalPodAutoscaler").find(scales_it) {
        autoscaling(draft, autoscaler);
    }
    let labels = draft.old.pod_labels();
    if let Some(budget) =
        draft.beside("PodDisruptionBudget").find(|it| selects(&it["spec"]["selector"], labels))
    {
        draft.set("podDisruptionBudget", budget["spec"].pick(&["minAvailable", "maxUnavailable"]));
        draft.replaced.push(budget);
    }
}

fn autoscaling<'a>(draft: &mut Draft<'a>, autoscaler: &'a Value) {
    let spec = &autoscaler["spec"];
    let mut values = json!({"enabled": true, "minReplicas": 1});
    let default_target = if is_empty(&spec["metrics"]) { 80 } else { 0 };
    values["targetCPUUtilizationPercentage"] = default_target.into();
    for (field, value) in
        spec.pick(&["minReplicas", "maxReplicas", "behavior", "targetCPUUtilizationPercentage"])
    {
        values[field] = value;
    }
    for metric in spec["metrics"].items() {
        match (metric["resource"]["name"].text(), metric["resource"]["target"]["averageUtilization"].as_u64())
        {
            ("cpu", Some(target)) => values["targetCPUUtilizationPercentage"] = target.into(),
            ("memory", Some(target)) => values["targetMemoryUtilizationPercentage"] = target.into(),
            _ => draft.needs_action(
                format!("a metric of the type {} in {}", metric["type"], autoscaler.title()),
                "the chart scales only on the utilisation of CPU and memory. Use an autoscaler of your own",
            ),
        }
    }
    draft.set("autoscaling", values);
    draft.replaced.push(autoscaler);
}

pub(super) fn schedule(draft: &mut Draft) {
    let (old, pod) = (draft.old, draft.old.pod());
    let same = [
        "nodeSelector",
        "tolerations",
        "affinity",
        "topologySpreadConstraints",
        "priorityClassName",
        "imagePullSecrets",
    ];
    for (field, mut value) in pod.pick(&same) {
        select_new_pods(&mut value, old.pod_labels(), &draft.selector());
        draft.set(&field, value);
    }
    let mut others =
        pod.pick(&["hostAliases", "dnsConfig", "runtimeClassName", "schedulerName", "shareProcessNamespace"]);
    others.retain(|_, value| value != "default-scheduler");
    draft.set("extraPodSpec", others);

    let is_on_host = pod["hostNetwork"] == true;
    draft.set("hostNetwork", is_on_host.then_some(true));
    draft
        .set("dnsPolicy", pod["dnsPolicy"].as_str().filter(|policy| is_on_host || *policy != "ClusterFirst"));
    if is_on_host || old.container["ports"].items().iter().any(|port| port["hostPort"].is_u64()) {
        let why = "two Pods cannot have a node's port at once, so switching a Service does not move that traffic. \
            See \"On the nodes' ports\" in docs/migrating.md";
        draft.needs_action("the old Pods' ports on their nodes", why);
    }

    // With a label that selects the old Pods, postern's would get traffic before the switch.
    let selectors = draft.beside("Service").map(|service| &service["spec"]["selector"]);
    let selectors = Vec::from_iter(selectors.chain([&old.workload["spec"]["selector"]["matchLabels"]]));
    for (path, labels) in
        [("commonLabels", &old.workload["metadata"]["labels"]), ("podLabels", old.pod_labels())]
    {
        let mut labels = labels.chosen();
        labels.retain(|key, value| {
            draft.values["commonLabels"][key] != *value
                && selectors.iter().all(|selector| selector[key] != *value)
        });
        draft.set(path, labels);
    }
    draft.set("podAnnotations", old.workload["spec"]["template"]["metadata"]["annotations"].chosen());
    if let Some(account) = draft.beside("ServiceAccount").find(|it| pod["serviceAccountName"] == it.name()) {
        draft.set("serviceAccount.annotations", account["metadata"]["annotations"].chosen());
    }
}

/// Rules that kept the old Pods apart now keep the new ones apart.
fn select_new_pods(value: &mut Value, old_labels: &Value, new_labels: &Value) {
    match value {
        Value::Array(items) => {
            items.iter_mut().for_each(|item| select_new_pods(item, old_labels, new_labels))
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                if name == "labelSelector" && selects(field, old_labels) {
                    *field = json!({"matchLabels": new_labels});
                } else {
                    select_new_pods(field, old_labels, new_labels);
                }
            }
        }
        _ => {}
    }
}

pub(super) fn containers(draft: &mut Draft) {
    let (pod, container) = (draft.old.pod(), draft.old.container);
    draft.set("resources", container["resources"].clone());
    let is_ours =
        |variable: &&Value| matches!(variable["name"].text(), "POD_NAME" | "POD_NAMESPACE" | "LD_PRELOAD");
    draft.set("extraEnv", Vec::from_iter(container["env"].items().iter().filter(|it| !is_ours(it)).cloned()));
    if !is_empty(&container["envFrom"]) {
        draft.note(
            "the container's envFrom",
            "the chart has no such value. List what postern needs in extraEnv",
        );
    }

    let sidecars = Vec::from_iter(pod["containers"].items().iter().filter(|it| *it != container).cloned());
    let others = [&sidecars, pod["initContainers"].items()].concat();
    draft.set("extraContainers", sidecars);
    draft.set("extraInitContainers", pod["initContainers"].clone());

    let certificate = draft.flags.get("validating-webhook-certificate").cloned().unwrap_or_default();
    let mut mounts = Vec::new();
    for mount in container["volumeMounts"].items() {
        let path = mount["mountPath"].text();
        if NGINX_CODE.iter().any(|start| path.starts_with(start)) {
            let why = "postern runs no nginx template, Lua or module. Check that nothing needs what it did";
            draft.needs_action(format!("the volume at {path}"), why);
        } else if !certificate.starts_with(path) && path.trim_end_matches('/') != "/tmp" {
            mounts.push(mount.clone());
        }
    }
    let all_mounts = others.iter().flat_map(|other| other["volumeMounts"].items()).chain(&mounts);
    let mounted = Vec::from_iter(all_mounts.map(|mount| &mount["name"]));
    // The chart has a volume called `tmp`.
    let volumes =
        pod["volumes"].items().iter().filter(|it| mounted.contains(&&it["name"]) && it["name"] != "tmp");
    draft.set("extraVolumes", Vec::from_iter(volumes.cloned()));
    draft.set("extraVolumeMounts", mounts);
    security(draft, !others.is_empty());
}

fn security(draft: &mut Draft, has_others: bool) {
    let old = &draft.old.pod()["securityContext"];
    let mut context = old.pick(&["sysctls", "fsGroup", "supplementalGroups", "seLinuxOptions"]);
    let ports = draft.old.container["ports"].items().iter().chain(draft.values["extraPorts"].items());
    let has_low_port = ports
        .map(|port| &port["containerPort"])
        .chain([&draft.values["containerPorts"]["http"]])
        .any(|it| it.as_u64() < Some(1024));
    let needs_root = has_low_port && draft.values["hostNetwork"] == true;
    if has_others {
        // The chart's user is for postern's container. A null removes the chart's default.
        context.extend(
            ["runAsUser", "runAsGroup", "runAsNonRoot"].map(|field| (field.to_owned(), old[field].clone())),
        );
        draft.set("securityContext", json!({"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532}));
    }
    if needs_root {
        draft.set(
            "securityContext",
            json!({"runAsNonRoot": false, "runAsUser": 0, "capabilities": {"add": ["NET_BIND_SERVICE"]}}),
        );
        draft.note(
            "securityContext",
            "on the node's network, a port below 1024 needs root. It has no other capability",
        );
    }
    draft.set("podSecurityContext", context);
}

pub(super) fn drain(draft: &mut Draft) {
    let hook = &draft.old.container["lifecycle"]["preStop"];
    let command = Vec::from_iter(hook["exec"]["command"].items().iter().map(Value::text)).join(" ");
    let slept = command
        .split_once("sleep ")
        .and_then(|(_, rest)| rest.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok());
    let slept = slept.or(hook["sleep"]["seconds"].as_u64()).unwrap_or(0);
    let waited: u64 = draft.flags.remove("shutdown-grace-period").and_then(|it| it.parse().ok()).unwrap_or(0);
    let delay = slept.saturating_add(waited);
    draft.set("drain.delaySeconds", delay.max(MIN_DRAIN_DELAY));

    let key = draft.values["config"]["worker-shutdown-timeout"].text();
    let timeout =
        key.parse().ok().or(humantime::parse_duration(key).ok().map(|it| it.as_secs())).unwrap_or(240);
    let grace = draft.old.pod()["terminationGracePeriodSeconds"].as_u64().unwrap_or(30);
    draft.set("drain.timeoutSeconds", timeout.min(grace.saturating_sub(delay)));
}
