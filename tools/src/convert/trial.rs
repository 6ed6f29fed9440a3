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
    source: &Store,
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
    Ok(Loaded { compiled: compile(&store, &Options::default()), store })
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
    for through in &translation.passthroughs {
        services.entry(through.service.clone()).or_default().insert(through.port);
    }
    services
}

fn object(kind: &str, key: &NamespacedName, field: &str, value: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": key.namespace, "name": key.name}, field: value})
}
