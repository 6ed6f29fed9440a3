//! Each file in `tests/gateways` beside a snapshot of its table, its statuses and its diagnostics.

use std::fmt::Write;
use std::sync::Arc;

use postern_compiler::manifests::{Manifest, fill};
use postern_compiler::{Compiled, GatewayOptions, Options, Store, compile};
use postern_core::spec::{Action, Route, Security};
use serde_json::{Value, json};

use crate::world::{Edit, manifest, object, service};

#[test]
fn manifests_compile_as_their_snapshots_say() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gateways");
    for name in ["attachment", "listeners", "listener-sets", "references", "rules", "streams"] {
        let file = format!("{name}.yaml");
        let written = Manifest::parse(&file, std::fs::read(format!("{folder}/{file}")).unwrap()).unwrap();
        let mut store = Store::default();
        fill(&mut store, &[written, manifest(&surroundings())].map(Arc::new));
        let report = describe(&compile(&store, &Options::default()));
        insta::with_settings!({snapshot_path => folder, prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(name, report);
        });
    }
}

/// In `default` and in `other`: the Service `app`, the Secret `tls` and the ConfigMap `ca`. In `default` also
/// the Secrets `a.test`, `a.example` and `b.example`, each for that name.
fn surroundings() -> Vec<Value> {
    let issued = rcgen::generate_simple_self_signed(["*.test".to_owned()]).unwrap();
    let (chain, key) = (issued.cert.pem(), issued.signing_key.serialize_pem());
    let objects = |namespace: &str| {
        [
            service(
                &format!("{namespace}/app"),
                json!([{"name": "http", "port": 80}, {"name": "tls", "port": 443}]),
            ),
            object("v1", "Secret", &format!("{namespace}/tls"))
                .with("stringData", json!({"tls.crt": chain, "tls.key": key})),
            object("v1", "ConfigMap", &format!("{namespace}/ca")).with("data", json!({"ca.crt": chain})),
        ]
    };
    let named = ["a.test", "a.example", "b.example"].map(|name| {
        let issued = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let pair = json!({"tls.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem()});
        object("v1", "Secret", &format!("default/{name}")).with("stringData", pair)
    });
    ["default", "other"].into_iter().flat_map(objects).chain(named).collect()
}

fn describe(Compiled { spec, statuses, diagnostics, .. }: &Compiled) -> String {
    let mut out = String::from("# Table\n");
    for socket in &spec.sockets {
        for listener in socket.gateway_listeners() {
            let security = match &listener.security {
                Security::Plain => "plain",
                Security::Closed => "closed",
                Security::Passthrough => "passthrough",
                Security::Terminated { settings, .. } if settings.client_auth.is_some() => "mutual TLS",
                Security::Terminated { .. } | Security::PerHost(_) => "TLS",
            };
            writeln!(
                out,
                "{:?} {} ({}: {}, {security})",
                socket.bind, listener.hostname, listener.origin.parent, listener.origin.name
            )
            .unwrap();
            for host in listener.hosts() {
                host.routes
                    .iter()
                    .for_each(|route| writeln!(out, "  {} {}", host.pattern, of_route(route)).unwrap());
            }
        }
    }
    out += "\n# Status\n";
    for status in statuses {
        let json = status.to_json(GatewayOptions::DEFAULT_CONTROLLER);
        writeln!(out, "{}{}", status.resource.reference(), conditions(&json)).unwrap();
        for entry in ["listeners", "parents", "ancestors"]
            .into_iter()
            .filter_map(|list| json[list].as_array())
            .flatten()
        {
            let names = [
                &entry["name"],
                &entry["parentRef"]["name"],
                &entry["parentRef"]["sectionName"],
                &entry["ancestorRef"]["name"],
            ];
            let name = Vec::from_iter(names.into_iter().filter_map(Value::as_str)).join("/");
            let attached =
                entry.get("attachedRoutes").map(|count| format!(" ({count} routes)")).unwrap_or_default();
            writeln!(out, "  {name}{attached}{}", conditions(entry)).unwrap();
        }
    }
    out += "\n# Diagnostics\n";
    diagnostics.iter().for_each(|diagnostic| writeln!(out, "{diagnostic}").unwrap());
    out
}

fn of_route(route: &Route) -> String {
    let outcome = match (route.policies.routing.closed, &route.action) {
        (Some(reason), _) | (None, &Action::Respond(reason)) => reason.to_string(),
        (None, Action::Forward(targets)) => {
            let targets = targets.iter().map(|target| match (target.refusal(), &target.transport.tls) {
                (Some(reason), _) => format!("{}x {reason}", target.weight),
                (None, Some(tls)) => format!(
                    "{}x {} as {}",
                    target.weight,
                    target.backend,
                    tls.name.as_deref().unwrap_or("anyone")
                ),
                (None, None) => format!("{}x {}", target.weight, target.backend),
            });
            Vec::from_iter(targets).join(", ")
        }
    };
    format!(
        "{} [{} {}] -> {outcome}",
        route.origin.declared_path, route.origin.object.name, route.origin.rule
    )
}

/// `Name` for one that holds for the usual reason, `!Name` for one that does not, and any other reason after it.
fn conditions(holder: &Value) -> String {
    let all =
        holder["conditions"].as_array().into_iter().flatten().filter(|it| it["reason"] != "NoConflicts");
    all.fold(String::new(), |out, it| {
        let [name, reason] = ["type", "reason"].map(|field| it[field].as_str().unwrap());
        let (sign, reason) =
            (if it["status"] == "True" { "" } else { "!" }, (reason != name).then(|| format!("={reason}")));
        format!("{out} {sign}{name}{}", reason.unwrap_or_default())
    })
}
