//! Each host of the table as rule sets, and what Gateway API's rules for hosts change.
//!
//! There, a wildcard covers any number of labels, and a request that no route of its host matches goes on to the
//! broader hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use postern_core::request::{HostName, NormalPath};
use postern_core::routing::Router;
use postern_core::spec::{Host, HostPattern, HostTls, Name, ObjectRef, Route, Rule};

use super::backends::{Use, pem, service_key};
use super::paths::Matcher;
use super::plan::Planner;
use super::sets::{self, Side};
use super::shield::{self, Shield};
use super::simulator::HostSimulator;
use super::{Finding, Kind, Passthrough, Source, Translation, certificates, claims};

pub fn translate<'a>(source: &'a Source<'a>, translation: &mut Translation) -> Vec<Use<'a>> {
    let hosts = Vec::from_iter(
        source.spec.ingress().hosts().iter().filter_map(|host| Some((host, owner(source, host)?))),
    );
    let broad =
        Vec::from_iter(hosts.iter().filter(|(host, _)| !matches!(host.pattern, HostPattern::Exact(_))));
    // It matters only where there is a broader host.
    let guarded_hosts =
        hosts.iter().filter(|(host, owner)| !broad.is_empty() && is_restricted(source, host, owner));
    let guarded_hosts = Vec::from_iter(guarded_hosts.map(|(host, _)| &***host));
    let restricted = Vec::from_iter(guarded_hosts.iter().map(|host| &host.pattern));
    // Its requests would go to whichever broader host has their name.
    let unsayable = restricted.iter().find(|pattern| hostname(pattern).is_err());
    let (used, nothing) = (used_paths(source), BTreeSet::new());
    let mut uses = Vec::new();
    for (host, owner) in &hosts {
        let mut report = |kind, cause: &str| {
            let host = Some(host.pattern.label());
            translation.findings.insert(Finding {
                kind,
                object: owner.clone(),
                host,
                cause: cause.to_owned(),
            });
        };
        let Ok(name) = hostname(&host.pattern) else {
            report(Kind::Unserved, "it is not served, because no hostname can say it");
            continue;
        };
        let (is_exact, is_one_label) =
            (matches!(host.pattern, HostPattern::Exact(_)), matches!(host.pattern, HostPattern::OneLabel(_)));
        let mut broader =
            broad.iter().filter(|(other, _)| other.pattern != host.pattern && covers(&other.pattern, &name));
        if is_one_label && broader.clone().any(|(other, _)| matches!(other.pattern, HostPattern::Suffix(_))) {
            continue;
        }
        let mut withheld =
            unsayable.filter(|_| !is_exact).map(|it| format!("it would take the requests of {it}"));
        if !source.settings.wildcards && !is_exact && name.is_some() {
            report(Kind::Unserved, "it is not served, because a wildcard would cover any number of labels");
            if !restricted.contains(&&host.pattern) {
                continue;
            }
            withheld = Some("its restricted paths would go to a broader host".to_owned());
        }
        let is_inside =
            |other: &&Host| hostname(&other.pattern).is_ok_and(|it| it != name && contains(&name, &it));
        let narrower = match is_exact {
            true => Vec::new(),
            false => Vec::from_iter(guarded_hosts.iter().copied().filter(is_inside)),
        };
        // Such a Gateway may not match on Host either.
        let exposed = narrower.iter().find(|it| source.settings.withhold_protected && exposes(host, it));
        withheld =
            withheld.or(exposed.map(|it| format!("it has a backend that is restricted on {}", it.pattern)));
        let narrower = Vec::from_iter(narrower.iter().map(|host| &host.pattern));
        // The deeper names belonged to the hostless rules, and must not escape their access rules.
        let only_for = match &host.pattern {
            HostPattern::OneLabel(_) if restricted.contains(&&HostPattern::Any) => {
                shield::names(&host.pattern).map(|names| shield::on_host(&names))
            }
            _ => None,
        };
        if is_one_label && withheld.is_none() {
            report(
                Kind::Deeper,
                match only_for {
                    Some(_) => {
                        "a match on Host keeps it to one label, since the hostless rules protect deeper names. \
                         Its restricted paths may be refused on those too"
                    }
                    None => "it covered one label, and now covers any number",
                },
            );
        }

        let passthrough =
            if let Some(HostTls::Passthrough(to)) = host.tls.as_deref() { Some(to) } else { None };
        let has_https =
            passthrough.is_none() && certificates::serves(source, host, owner, &name, translation);
        let mut side = |is_secure| {
            let simulator = HostSimulator::new(source, host, owner.clone(), is_secure);
            let mut planner = Planner { simulator: &simulator, findings: &mut translation.findings };
            let entries = match &withheld {
                Some(cause) => planner.withhold(owner.clone(), cause),
                None => planner.plan(used.get(&host.pattern).unwrap_or(&nothing)),
            };
            if let Some((roots, name)) =
                simulator.client_authorities().zip(name.clone()).filter(|_| is_secure)
            {
                translation.client_authorities.insert(name.clone(), pem(roots).into());
                let cause = "it checks client certificates, so it has a Gateway of its own. That refuses a client in \
                             the handshake, and takes a chain of any depth. Fix: point the host at that Gateway's address";
                let (object, host) = (owner.clone(), Some(name));
                translation.findings.insert(Finding {
                    kind: Kind::Manual,
                    object,
                    host,
                    cause: cause.to_owned(),
                });
            }
            let protected =
                entries.iter().filter(|it| it.about.fails_closed || simulator.auth_filter.is_some());
            translation.protected.extend(protected.map(|entry| (entry.about.owner.clone(), name.clone())));
            let shield = Shield::new(&entries, &narrower);
            let side = Side::new(
                &entries,
                only_for.as_ref(),
                &shield,
                source.settings.grpc_routes && name.is_some(),
            );
            translation.shields.insert(name.clone(), shield);
            translation.findings.extend(side.crowded_out.iter().map(|(object, label)| Finding {
                kind: Kind::Unserved,
                object: object.clone(),
                host: name.is_some().then(|| host.pattern.label()),
                cause: format!(
                    "{label} is not served, because one route cannot also close all the restricted paths and hosts \
                     that it covers. Fix: protect fewer, broader paths, or narrow this one"
                ),
            }));
            for about in entries.iter().map(|entry| &entry.about) {
                uses.extend(about.route().into_iter().flat_map(|route| route.targets()).map(|target| Use {
                    owner: about.owner.clone(),
                    target,
                    is_grpc: side.is_grpc,
                    host: simulator.name.clone(),
                }));
            }
            (side, entries.iter().any(|entry| entry.matcher == Matcher::ROOT))
        };
        let ((http, is_whole), https) = (side(false), has_https.then(|| side(true)));
        let is_whole = is_whole && https.as_ref().is_none_or(|(_, is_whole)| *is_whole);
        let mut sets = sets::join(name.as_ref(), http, https.map(|(side, _)| side));
        if let Some((other, _)) = broader.next().filter(|_| !is_whole) {
            let other = if other.pattern == HostPattern::Any {
                "hostless rules".into()
            } else {
                other.pattern.label()
            };
            let refusal = if restricted.contains(&&host.pattern) { ", where it is refused" } else { "" };
            let cause = format!("what no path matches got a 404, and now falls through to {other}{refusal}");
            let (object, host) = (owner.clone(), Some(host.pattern.label()));
            translation.findings.insert(Finding { kind: Kind::FallsThrough, object, host, cause });
        }
        if let Some((backend, hostname)) = passthrough.zip(name) {
            sets.iter_mut().for_each(|set| set.schemes = sets::Schemes::Http);
            let (owner, service) = (owner.clone(), service_key(backend));
            translation.passthroughs.extend(source.port(backend).map(|port| Passthrough {
                owner,
                hostname,
                service,
                port,
            }));
        }
        translation.rule_sets.extend(sets);
    }
    uses
}

/// The inner `None` is every host.
pub fn hostname(pattern: &HostPattern) -> Result<Option<Name>, ()> {
    match pattern {
        HostPattern::Exact(name) => Ok(Some(name.clone())),
        HostPattern::OneLabel(parent) | HostPattern::Suffix(parent) => Ok(Some(format!("*.{parent}").into())),
        HostPattern::Any => Ok(None),
        HostPattern::Leading(_) | HostPattern::Regex(_) => Err(()),
    }
}

/// Whether the first hostname has every name that the second has.
pub fn contains(broad: &Option<Name>, narrow: &Option<Name>) -> bool {
    let (Some(broad), Some(narrow)) = (broad, narrow) else { return broad.is_none() };
    broad == narrow || broad.strip_prefix('*').is_some_and(|parent| narrow.ends_with(parent))
}

fn covers(pattern: &HostPattern, name: &Option<Name>) -> bool {
    hostname(pattern).is_ok_and(|broad| contains(&broad, name))
}

/// The oldest Ingress with a route on the host, or else its default backend's Service.
fn owner(source: &Source, host: &Host) -> Option<ObjectRef> {
    let ingresses = host.routes.iter().filter_map(|route| source.ingress(&route.origin.object));
    let oldest =
        ingresses.min_by_key(|ingress| (ingress.metadata.created.unwrap_or(i64::MAX), ingress.key()));
    let service = || Some(service_key(&host.routes.iter().find_map(|it| it.targets().first())?.backend));
    oldest.map(|ingress| ingress.reference()).or_else(|| Some(service()?.of_kind("Service")))
}

fn is_restricted<'a>(source: &'a Source<'a>, host: &'a Arc<Host>, owner: &ObjectRef) -> bool {
    [false, true].into_iter().any(|is_secure| {
        let simulator = HostSimulator::new(source, host, owner.clone(), is_secure);
        simulator.auth_filter.is_some()
            || simulator.verifies_clients()
            || !claims::of(&simulator)
                .is_ok_and(|claims| claims.iter().all(|claim| claim.access_rule.is_none()))
    })
}

/// Whether `broad` forwards to a Service that is behind an access rule of `narrow`.
fn exposes(broad: &Host, narrow: &Host) -> bool {
    let services =
        |route: &Arc<Route>| Vec::from_iter(route.targets().iter().map(|it| service_key(&it.backend)));
    let protected = narrow.routes.iter().filter(|route| {
        route.origin.rule != Rule::Implied && (narrow.policies.is_some() || route.policies.restricts_access())
    });
    let protected = BTreeSet::from_iter(protected.flat_map(services));
    broad.routes.iter().flat_map(services).any(|service| protected.contains(&service))
}

/// The normalised paths of the log, by the host that served them.
fn used_paths(source: &Source) -> BTreeMap<HostPattern, BTreeSet<Vec<u8>>> {
    let (mut paths, used) = (BTreeMap::<_, BTreeSet<_>>::new(), &source.settings.used);
    let router = if used.is_empty() { Router::default() } else { Router::new(source.spec.ingress().hosts()) };
    let locate = |(host, target): &(String, String)| {
        let host = HostName::parse(host.try_into().ok()?).ok()?;
        let sent = target.split('?').next()?.as_bytes();
        let path = NormalPath::of(sent).ok()?.map_or(sent.to_vec(), |path| path.as_bytes().to_vec());
        Some((router.virtual_host(host.name()).ok()??, path))
    };
    for (virtual_host, path) in used.iter().filter_map(locate) {
        paths.entry(virtual_host.host.pattern.clone()).or_default().insert(path);
    }
    paths
}
