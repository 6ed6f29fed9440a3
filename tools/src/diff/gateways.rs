//! What only two Gateway API rules can differ in: their timeouts and retries, and each backend's own settings.

use std::collections::BTreeSet;

use postern_core::spec::{Route, WeightedBackend};

use super::Table;
use super::headers::{how, of_backend};
use super::report::Kind;
use super::simulation::SimulatedRequest;
use crate::explain::{policies, words};

/// Each is a clause. Both sides forward the request.
pub fn changes(old: &SimulatedRequest, new: &SimulatedRequest) -> Vec<(Kind, String)> {
    let (Some(before), Some(after)) = (old.route(), new.route()) else { return Vec::new() };
    let mut all = Vec::new();
    for was in before.targets().iter().filter(|target| target.refusal().is_none()) {
        let Some(is) = counterpart(was, before, after) else { continue };
        let rules = of_backend(was, is).into_iter();
        all.extend(rules.map(|what| (Kind::Headers, format!("for {}, {what}", was.backend))));
        // Another protocol is told of for the whole rule, by its first backend.
        let is_told = words::protocol(was) != words::protocol(is) && std::ptr::eq(was, &before.targets()[0]);
        if old.is_gateway() && new.is_gateway() && was.transport != is.transport && !is_told {
            all.push((
                Kind::Delivery,
                format!("the protocol or the TLS settings for {} are different", was.backend),
            ));
        }
    }
    if !(old.is_gateway() && new.is_gateway()) {
        return all;
    }
    let [was, is] =
        [old, new].map(|it| policies::timeouts(it.policies()).unwrap_or("the defaults".to_owned()));
    all.extend((was != is).then(|| (Kind::Delivery, format!("the timeouts were {was}, and are now {is}"))));
    let [was, is] = [old, new].map(|simulated| simulated.policies().upstream.retry.as_ref());
    all.extend(
        (was != is)
            .then(|| (Kind::Delivery, format!("the rule for retries {}", how(was.is_some(), is.is_some())))),
    );
    all
}

/// A note, if a request's URL may not say where it arrives.
pub fn addresses(old: &Table, new: &Table) -> Option<String> {
    let has_several = |table: &Table| {
        let mut own = table.model.spec.gateway_sockets().filter(|socket| !socket.bind.is_shared());
        let mut ports = BTreeSet::from([table.model.edge.ports.http, table.model.edge.ports.https]);
        table.model.gateway.is_none() && own.any(|socket| !ports.insert(socket.public_port))
    };
    let note = "Gateways have addresses of their own, and each request was compared at the one that has its host; \
                `--gateway` chooses";
    (has_several(old) || has_several(new)).then(|| note.to_owned())
}

/// A rule may name one Service several times, each with its own filters.
fn counterpart<'a>(target: &WeightedBackend, own: &Route, other: &'a Route) -> Option<&'a WeightedBackend> {
    let is_alike = |it: &&WeightedBackend| it.backend == target.backend && it.refusal().is_none();
    let position = own.targets().iter().filter(is_alike).position(|it| std::ptr::eq(it, target))?;
    other.targets().iter().filter(is_alike).nth(position)
}
