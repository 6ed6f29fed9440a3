//! What decides the routing: classes, ConfigMaps, the default backend and the other flags.

use serde_json::{Map, Value};

use super::Refusal;
use super::draft::Draft;
use super::objects::{Object, find, has_labels, of_kind, strings};

/// Of the flags that postern lacks, the starts of those whose loss a client or a balancer would notice.
const MISSED: [&str; 4] = ["maxmind-", "enable-ssl-chain-completion", "health-check-path", "apiserver-host"];

pub(super) fn classes(draft: &mut Draft) {
    let annotation = draft.flags.remove("ingress-class").unwrap_or_else(|| draft.old.class());
    let controller =
        draft.flags.remove("controller-class").unwrap_or_else(|| "k8s.io/ingress-nginx".to_owned());
    // Only one release can own a class.
    let is_anothers =
        |name: &str| name != annotation && draft.others.iter().any(|other| other.class() == name);
    let classes = of_kind(draft.objects, "IngressClass");
    let mut classes = Vec::from_iter(
        classes.filter(|it| it["spec"]["controller"] == *controller && !is_anothers(it.name())),
    );
    let is_default = |class: &Value| {
        strings(&class["metadata"]["annotations"]).get("ingressclass.kubernetes.io/is-default-class")
            == Some(&"true".into())
    };
    classes.sort_by_key(|class| (!is_default(class), class.name() != annotation, class.name()));
    classes.dedup_by_key(|class| class.name());

    draft.set("ingressClass.controller", controller);
    draft.set("ingressClass.create", !classes.is_empty());
    let Some((first, aliases)) = classes.split_first() else {
        return draft.set("ingressClass.name", annotation);
    };
    draft.set("ingressClass.name", first.name());
    draft.set("ingressClass.default", is_default(first).then_some(true));
    draft.set("ingressClass.aliases", Vec::from_iter(aliases.iter().map(|class| class.name())));
    draft.set("ingressClass.annotation", (first.name() != annotation).then_some(annotation));
}

pub(super) fn config_maps(draft: &mut Draft) {
    for (flag, path) in [("tcp-services-configmap", "tcp"), ("udp-services-configmap", "udp")] {
        let Some(data) = config_map(draft, flag) else { continue };
        let (ports, others): (Map<_, _>, Map<_, _>) = strings(data)
            .into_iter()
            .partition(|(key, _)| key.parse::<u16>().is_ok_and(|it| it > 0 && it.to_string() == *key));
        draft.set(path, ports);
        for key in others.keys() {
            draft.note(format!("the key `{key}` of --{flag}"), "it is not a port");
        }
    }

    let is_named = draft.flags.contains_key("configmap");
    let data = config_map(draft, "configmap");
    if is_named && data.is_none() {
        return;
    }
    let data = data.unwrap_or(&Value::Null);
    let mut config = draft.old.with_former_defaults(data);
    for (key, value) in config.iter().filter(|(key, _)| data[key].is_null()) {
        draft.note(
            format!("config.{key}"),
            format!("it is set to {value}, the default of the old controller's version"),
        );
    }
    for (key, path) in [("add-headers", "addHeaders"), ("proxy-set-headers", "proxySetHeaders")] {
        if let Some(headers) = find(draft.objects, "ConfigMap", data[key].text()) {
            config.remove(key);
            draft.set(path, strings(&headers["data"]));
            draft.replaced.push(headers);
        }
    }
    if config.is_empty() {
        // With no ConfigMap, postern would stop at one of another controller's that looks forgotten.
        config.insert("allow-snippet-annotations".to_owned(), "false".into());
    }
    draft.set("config", config);
}

/// The data of the one that `flag` names. If that is not in the source, postern gets the flag.
fn config_map<'a>(draft: &mut Draft<'a>, flag: &str) -> Option<&'a Value> {
    let key = draft.flags.remove(flag)?;
    let Some(found) = find(draft.objects, "ConfigMap", &key) else {
        draft.pass_on(flag, &key);
        draft.note(
            format!("ConfigMap {key}"),
            format!("it is not in the source, so postern reads it with --{flag}"),
        );
        return None;
    };
    draft.replaced.push(found);
    Some(&found["data"])
}

/// One that the old release does not run stays where it is, and postern gets the flag.
pub(super) fn default_backend(draft: &mut Draft) {
    let service =
        draft.flags.get("default-backend-service").and_then(|key| find(draft.objects, "Service", key));
    let Some(service) = service.filter(|it| draft.old.shares_release(it)) else { return };
    let is_selected =
        |it: &&Value| has_labels(&it["spec"]["template"]["metadata"]["labels"], &service["spec"]["selector"]);
    let Some(deployment) = draft.beside("Deployment").find(is_selected) else { return };
    let pod = &deployment["spec"]["template"]["spec"];
    let ([container], true) = (pod["containers"].items(), pod["initContainers"].items().is_empty()) else {
        return;
    };
    if !container.pick(&["command", "args", "envFrom"]).is_empty() {
        return;
    }
    draft.flags.remove("default-backend-service");
    draft.replaced.extend([service, deployment]);
    draft.set("defaultBackend.enabled", true);
    for (name, value) in [
        ("image", &container["image"]),
        ("port", &container["ports"][0]["containerPort"]),
        ("replicaCount", &deployment["spec"]["replicas"]),
        ("resources", &container["resources"]),
        ("extraEnv", &container["env"]),
        ("extraVolumes", &pod["volumes"]),
        ("extraVolumeMounts", &container["volumeMounts"]),
    ] {
        draft.set(&format!("defaultBackend.{name}"), value.clone());
    }
}

/// It comes last, for the flags that no other step took. A note never has a flag's value, which may be a licence key.
pub(super) fn flags(draft: &mut Draft, refusal: &Refusal) {
    let has_webhook = draft.flags.contains_key("validating-webhook");
    if !has_webhook {
        draft.set("webhook.warnOnly", true);
        draft.note(
            "webhook.warnOnly",
            "the old controller has no admission webhook, so postern's denies nothing",
        );
    }
    for (name, value) in std::mem::take(&mut draft.flags) {
        match (&*name, &*value) {
            ("watch-namespace", _) => draft.set("watchNamespace", value),
            ("default-ssl-certificate", _) => draft.set("defaultCertificate", value),
            ("publish-status-address", _) => {
                draft.set("status.addresses", Vec::from_iter(value.split(',').map(str::trim)))
            }
            ("update-status", "false") => draft.set("status.enabled", false),
            ("enable-metrics", "true") => draft.push("extraArgs", "--nginx-metrics"),
            // postern has a Lease and a webhook of its own.
            ("election-id" | "update-status" | "enable-metrics", _) => {}
            _ if name.starts_with("validating-webhook") => {}
            _ => match refusal(&format!("--{name}={value}")) {
                None => draft.pass_on(&name, value),
                Some(Some(advice)) if value == "false" || !MISSED.iter().any(|it| name.starts_with(it)) => {
                    draft.note(format!("--{name}"), advice);
                }
                Some(advice) => {
                    let unknown = "postern has no such flag, or refuses its value. See docs/flags.md";
                    draft.needs_action(format!("--{name}"), advice.unwrap_or(unknown));
                }
            },
        }
    }
}
