//! The ports of the Pods, and the Services that lead to them.
//!
//! postern's Pods keep the old ones' port numbers and names. So a Service can select either, with no other change.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::draft::Draft;
use super::objects::{Object, entries, has_labels, is_empty, selects, strings};

/// Those that the chart has a value for, under the same name.
const FIELDS: [&str; 8] = [
    "type",
    "externalTrafficPolicy",
    "loadBalancerIP",
    "loadBalancerClass",
    "loadBalancerSourceRanges",
    "externalIPs",
    "ipFamilyPolicy",
    "healthCheckNodePort",
];

/// The selectors are as `kubectl set selector` takes them.
#[derive(Serialize)]
pub struct Switch {
    pub name: String,
    pub old_selector: String,
    pub new_selector: String,
}

/// A port of postern's container.
struct Port {
    name: String,
    number: u64,
    protocol: String,
    /// Whether the chart opens it on every Service.
    is_stream: bool,
}

pub(super) fn carry(draft: &mut Draft) -> Vec<Switch> {
    let webhook = draft.flags.get("validating-webhook").and_then(|it| it.rsplit(':').next()?.parse().ok());
    let ports = container_ports(draft, webhook);
    let admin = ports[2].number;
    let (old, new_selector) = (draft.old, draft.selector());
    let only_leads_to = |service: &Value, number: Option<u64>| {
        service["spec"]["ports"]
            .items()
            .iter()
            .all(|port| number.is_some() && target(old.container, port) == number)
    };

    let mut services = Vec::new();
    for service in draft.beside("Service") {
        let selector = &service["spec"]["selector"];
        // It may have been switched already, unless the new release made it.
        let is_switched = *selector == new_selector && !service.name().starts_with(&draft.release);
        if !has_labels(old.pod_labels(), selector) && !is_switched {
            continue;
        }
        let is_scraped =
            |monitor: &&Value| selects(&monitor["spec"]["selector"], &service["metadata"]["labels"]);
        let monitor =
            draft.beside("ServiceMonitor").find(is_scraped).filter(|_| only_leads_to(service, Some(admin)));
        if let Some(monitor) = monitor {
            service_monitor(draft, monitor);
            draft.replaced.extend([service, monitor]);
        } else if only_leads_to(service, webhook) {
            draft.replaced.push(service);
        } else {
            services.push(service);
        }
    }

    let published = draft.flags.remove("publish-service");
    let is_published = |service: &Value| {
        published.as_deref() == Some(&format!("{}/{}", service.namespace(), service.name()))
    };
    services.sort_by_key(|it| {
        (!is_published(it), it["spec"]["type"] != "LoadBalancer", only_leads_to(it, Some(admin)), it.name())
    });
    services.dedup_by_key(|service| service.name());
    if let Some(other) = published.as_ref().filter(|_| !services.first().is_some_and(|it| is_published(it))) {
        draft.pass_on("publish-service", other);
    }
    let has_main = services.first().is_some_and(|first| !only_leads_to(first, Some(admin)));
    draft.set("service.enabled", (!has_main).then_some(false));
    for (position, service) in services.iter().enumerate() {
        let values = values(draft, service, &ports);
        if position > 0 || !has_main {
            draft.push("extraServices", values);
            continue;
        }
        // ingress-nginx writes 80 and 443 into redirects and headers, whatever the Service has.
        for (name, usual) in [("http", 80), ("https", 443)] {
            if values["ports"][name].as_u64().is_some_and(|port| port != usual && port != 0) {
                draft.pass_on(&format!("public-{name}-port"), usual);
            }
        }
        draft.set("service", values);
    }
    let own_selector = &old.workload["spec"]["selector"]["matchLabels"];
    if services.iter().any(|service| service["spec"]["externalTrafficPolicy"] == "Local") {
        draft.set("migration.oldPodLabels", strings(own_selector));
    }

    let switch = |service: &Value| {
        let selector =
            Some(&service["spec"]["selector"]).filter(|it| **it != new_selector).unwrap_or(own_selector);
        Switch {
            name: service.name().to_owned(),
            old_selector: joined(selector),
            new_selector: joined(&new_selector),
        }
    };
    services.into_iter().map(switch).collect()
}

/// HTTP's, HTTPS's and the admin port come first.
fn container_ports(draft: &mut Draft, webhook: Option<u64>) -> Vec<Port> {
    let declared = draft.old.container["ports"].items();
    let mut number =
        |flag: &str, default: u64| draft.flags.remove(flag).and_then(|it| it.parse().ok()).unwrap_or(default);
    let (http, https, admin) =
        (number("http-port", 80), number("https-port", 443), number("healthz-port", 10254));
    let with_number =
        |number: u64| declared.iter().find(|port| port["containerPort"] == number && protocol(port) == "TCP");
    let admin_name = with_number(admin).and_then(|port| port["name"].as_str()).unwrap_or("admin");
    draft.set("containerPorts", json!({"http": http, "https": https}));
    draft.set("adminPort.port", (admin != 10254).then_some(admin));
    draft.set("adminPort.name", (admin_name != "admin").then_some(admin_name));

    let is_on_host = draft.old.pod()["hostNetwork"] == true;
    draft.set("webhook.port", webhook.filter(|_| is_on_host));
    let host_port =
        |port: Option<&Value>| port.and_then(|port| port["hostPort"].as_u64()).filter(|_| !is_on_host);
    if let (Some(http), Some(https)) = (host_port(with_number(http)), host_port(with_number(https))) {
        draft.set("hostPorts", json!({"enabled": true, "http": http, "https": https}));
    }

    let own = [("http", http), ("https", https), (admin_name, admin)];
    let mut ports = Vec::from(own.map(|(name, number)| Port {
        name: name.to_owned(),
        number,
        protocol: "TCP".to_owned(),
        is_stream: false,
    }));
    let streams = ["tcp", "udp"].into_iter().flat_map(|kind| {
        entries(&draft.values[kind]).filter_map(move |(key, _)| {
            Some(Port {
                name: format!("{key}-{kind}"),
                number: key.parse().ok()?,
                protocol: kind.to_uppercase(),
                is_stream: true,
            })
        })
    });
    ports.extend(streams);
    for port in declared {
        let Some(number) = port["containerPort"].as_u64().filter(|number| Some(*number) != webhook) else {
            continue;
        };
        let name = port["name"]
            .as_str()
            .map_or_else(|| format!("{number}-{}", protocol(port).to_lowercase()), str::to_owned);
        let known = ports.iter().position(|known| known.number == number && known.protocol == protocol(port));
        let chart_host_port = Some(number).filter(|_| !draft.values["hostPorts"].is_null());
        match known {
            Some(position)
                if ports[position].is_stream
                    && (&ports[position].name, chart_host_port) != (&name, host_port(Some(port))) =>
            {
                ports.remove(position);
            }
            Some(_) => continue,
            None if ports.iter().any(|known| known.name == name) => continue,
            None => {}
        }
        let mut extra = json!({"name": name, "containerPort": number, "protocol": protocol(port)});
        if let Some(host_port) = host_port(Some(port)) {
            extra["hostPort"] = host_port.into();
        }
        draft.push("extraPorts", extra);
        ports.push(Port { name, number, protocol: protocol(port).to_owned(), is_stream: false });
    }
    ports
}

/// The chart's `service`, or an item of its `extraServices`.
fn values(draft: &mut Draft, service: &Value, ports: &[Port]) -> Value {
    let spec = &service["spec"];
    let mut values = json!({"name": service.name(), "type": "ClusterIP", "externalTrafficPolicy": "Cluster"});
    let mut annotations = service["metadata"]["annotations"].chosen();
    // A `helm rollback` to a revision in standby would otherwise delete the Service, and lose its address.
    annotations.insert("helm.sh/resource-policy".to_owned(), "keep".into());
    let fields = spec.pick(&FIELDS).into_iter().chain([
        ("annotations".to_owned(), annotations.into()),
        ("labels".to_owned(), service["metadata"]["labels"].chosen().into()),
    ]);
    for (field, value) in fields.filter(|(_, value)| !is_empty(value)) {
        values[field] = value;
    }

    let is_default = |field: &str, value: &Value| match field {
        "clusterIP" => service.is_live() && value != "None",
        "ipFamilies" => service.is_live() && value.items().len() == 1,
        "sessionAffinity" => value == "None",
        "internalTrafficPolicy" => value == "Cluster",
        "allocateLoadBalancerNodePorts" => value == true,
        _ => {
            ["selector", "ports", "clusterIPs"].contains(&field) || FIELDS.contains(&field) || is_empty(value)
        }
    };
    let mut rest = Map::from_iter(
        entries(spec).filter(|(field, value)| !is_default(field, value)).map(|(k, v)| (k.clone(), v.clone())),
    );

    let mut declared = spec["ports"].items().to_vec();
    declared.retain(Value::is_object);
    for port in &mut declared {
        let Some((name, number)) = port["targetPort"].as_str().zip(target(draft.old.container, port)) else {
            continue;
        };
        if !ports.iter().any(|ours| (&*ours.name, ours.number) == (name, number)) {
            let why = format!(
                "it leads to the name `{name}`, which postern's Pods do not give to the port {number}. Set its \
                 targetPort to {number} before you switch"
            );
            draft.needs_action(format!("the port {} of {}", port["port"], service.title()), why);
            port["targetPort"] = number.into();
        }
    }
    match usual_ports(&declared, ports) {
        Some(usual) => usual
            .into_iter()
            .filter(|(_, value)| !is_empty(value))
            .for_each(|(field, value)| values[field] = value),
        None => _ = rest.insert("ports".to_owned(), declared.into()),
    }
    if !rest.is_empty() {
        values["spec"] = rest.into();
    }
    values
}

/// The values that make the chart write exactly these ports, if there are any.
fn usual_ports(declared: &[Value], ports: &[Port]) -> Option<[(&'static str, Value); 4]> {
    let (mut numbers, mut targets, mut node_ports) = (json!({"http": 0, "https": 0}), json!({}), json!({}));
    let mut streams = BTreeSet::from_iter(
        ports.iter().filter(|it| it.is_stream).map(|it| (&*it.name, it.number, &*it.protocol)),
    );
    let has_app_protocol = declared.iter().any(|port| port["appProtocol"].is_string());
    for port in declared {
        let (name, number) = (port["name"].text(), port["port"].as_u64()?);
        let is_web = matches!(name, "http" | "https") && protocol(port) == "TCP";
        if port["appProtocol"].as_str() != Some(name).filter(|_| is_web && has_app_protocol) {
            return None;
        }
        if is_web {
            numbers[name] = number.into();
            targets[name] =
                Some(&port["targetPort"]).filter(|it| !it.is_null()).cloned().unwrap_or(number.into());
        } else if port["targetPort"] != name || !streams.remove(&(name, number, protocol(port))) {
            return None;
        }
        if let Some(node_port) = port["nodePort"].as_u64() {
            node_ports[name] = node_port.into();
        }
    }
    let app_protocol = has_app_protocol.then_some(true).into();
    streams.is_empty().then_some([
        ("ports", numbers),
        ("targetPorts", targets),
        ("nodePorts", node_ports),
        ("appProtocol", app_protocol),
    ])
}

fn service_monitor(draft: &mut Draft, monitor: &Value) {
    let endpoint = &monitor["spec"]["endpoints"][0];
    let seconds = humantime::parse_duration(endpoint["interval"].text())
        .ok()
        .map(|it| format!("{}s", it.as_secs().max(1)));
    draft.set("serviceMonitor.enabled", true);
    draft.set("serviceMonitor.interval", seconds);
    draft.set("serviceMonitor.labels", monitor["metadata"]["labels"].chosen());
    draft.set("serviceMonitor.metricRelabelings", endpoint["metricRelabelings"].clone());
    draft.note(monitor.title(), "postern has its own, with another `job` label and no other relabelings");
}

/// The number of the container's port that a Service's port leads to.
fn target(container: &Value, port: &Value) -> Option<u64> {
    let named = |name: &str| {
        container["ports"].items().iter().find(|it| it["name"] == name)?["containerPort"].as_u64()
    };
    port["targetPort"].as_str().map_or(port["targetPort"].as_u64().or(port["port"].as_u64()), named)
}

fn protocol(port: &Value) -> &str {
    port["protocol"].as_str().unwrap_or("TCP")
}

fn joined(labels: &Value) -> String {
    Vec::from_iter(strings(labels).iter().map(|(key, value)| format!("{key}={}", value.text()))).join(",")
}
