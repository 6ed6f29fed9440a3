//! The TCP and UDP ports whose backends differ. No request can show those.

use std::collections::{BTreeMap, BTreeSet};

use postern_core::spec::{Socket, Spec};

/// A sentence for each.
pub fn changes(old: &Spec, new: &Spec) -> Vec<String> {
    let (old, new) = (destinations(old), destinations(new));
    let differing =
        BTreeSet::from_iter(old.keys().chain(new.keys()).filter(|port| old.get(port) != new.get(port)));
    let describe = |port @ (protocol, number): &(&str, u16)| {
        let [was, is] = [&old, &new].map(|side| side.get(port).map_or("nothing", String::as_str));
        format!("the {protocol} port {number} led to {was}, and now leads to {is}")
    };
    differing.into_iter().map(describe).collect()
}

fn destinations(spec: &Spec) -> BTreeMap<(&'static str, u16), String> {
    let mut all = BTreeMap::<_, BTreeSet<String>>::new();
    for socket in &spec.sockets {
        if let Some(backends) = backends(socket).filter(|backends| !backends.is_empty()) {
            all.entry((socket.bind.protocol(), socket.public_port)).or_default().insert(backends);
        }
    }
    all.into_iter()
        .map(|(port, backends)| (port, Vec::from_iter(backends).join(" and at another address ")))
        .collect()
}

fn backends(socket: &Socket) -> Option<String> {
    if let Some(stream) = socket.stream() {
        return Some(stream.backend.to_string());
    }
    let targets = socket.raw_route()?.targets();
    let total: u64 = targets.iter().map(|target| u64::from(target.weight)).sum();
    let shares = targets.iter().filter(|target| target.refusal().is_none()).map(|target| {
        match u64::from(target.weight) {
            weight if weight == total => target.backend.to_string(),
            weight => format!("{} ({:.1}%)", target.backend, weight as f64 * 100.0 / total as f64),
        }
    });
    Some(Vec::from_iter(BTreeSet::from_iter(shares)).join(" or "))
}
