//! Compiles the manifests that are about to be printed, from their text, as a Gateway would serve them.
//!
//! A Service or a certificate that the source lacks gets a stand-in, since `check` is what finds those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;
use compiler::convert::{Parent, Translation};
use compiler::manifests::Manifest;
use compiler::objects::Object;
use compiler::{Loaded, NamespacedName, Options, Store, compile};
use serde_json::{Value, json};

pub fn load(
    manifests: &str,
    translation: &Translation,
    parent: &Parent,
    (source, options): (&Store, &Options),
) -> anyhow::Result<Loaded> {
    let (mut store, mut stand_ins) = (Store::default(), Vec::new());
    for (key, ports) in services(translation) {
        match source.service(&key) {
            Some(service) => store.insert(Object::Service(Arc::clone(service))),
            None => {
                let ports = Vec::from_iter(ports.iter().map(|port| json!({"port": port})));
                stand_ins.push(object("Service", &key, "spec", json!({"ports": ports})));
            }
        }
    }
    for (kind, key, _) in referred(translation) {
        let secret = source.secret(&key).filter(|_| kind == "Secret");
        secret.into_iter().for_each(|secret| store.insert(Object::Secret(Arc::clone(secret))));
    }
    let issued = rcgen::generate_simple_self_signed([])?;
    let pair = json!({"tls.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem()});
    for key in BTreeSet::from_iter(translation.certificates.values()) {
        stand_ins.push(object("Secret", key, "stringData", pair.clone()));
    }
    stand_ins.extend(translation.stand_in(parent).iter().map(|gateway| json!(gateway)));
    for (file, text) in [("output", manifests.to_owned()), ("stand-ins", Value::from(stand_ins).to_string())]
    {
        let manifest = Manifest::parse(file, text.into_bytes()).context("cannot read our own output")?;
        manifest.objects.into_iter().for_each(|(object, _)| store.insert(object));
    }
    let options =
        Options { capabilities: options.capabilities.clone(), allow_snippets: true, ..Options::default() };
    Ok(Loaded { compiled: compile(&store, &options), store })
}

/// The kind, the name and the port of each object that a RoutePolicy names.
fn referred(translation: &Translation) -> impl Iterator<Item = (&'static str, NamespacedName, Option<i32>)> {
    translation.rule_sets.iter().flat_map(|set| {
        let references =
            set.rules.iter().flat_map(|rule| &rule.policy).flat_map(|policy| policy.references());
        references.map(|(kind, it)| (kind, it.key(&set.owner.namespace), it.port))
    })
}

/// Each with the ports that the routes name.
fn services(translation: &Translation) -> BTreeMap<NamespacedName, BTreeSet<u16>> {
    let mut services = BTreeMap::<_, BTreeSet<_>>::new();
    for set in &translation.rule_sets {
        for service in set.rules.iter().flat_map(|rule| rule.services()) {
            let namespace = service.namespace.as_ref().unwrap_or(&set.owner.namespace);
            services
                .entry(NamespacedName::new(namespace.clone(), service.name.clone()))
                .or_default()
                .extend(service.port.and_then(|port| u16::try_from(port).ok()));
        }
    }
    for (_, key, port) in referred(translation).filter(|(kind, ..)| *kind == "Service") {
        services.entry(key).or_default().extend(port.and_then(|port| u16::try_from(port).ok()));
    }
    for through in &translation.passthroughs {
        services.entry(through.service.clone()).or_default().insert(through.port);
    }
    services
}

fn object(kind: &str, key: &NamespacedName, field: &str, value: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": key.namespace, "name": key.name}, field: value})
}
