//! What a route's targets take from other Ingresses: a canary, and in the ingress-nginx dialect the balancing
//! and affinity of the others that use the same Service port.

use std::sync::Arc;

use foldhash::HashMap;
use postern_core::spec::{
    BackendId, Balance, Host, HostPattern, Name, ObjectRef, Route, Rule, ServicePort, WeightedBackend,
};

use super::nginx;
use super::ownership::{Owners, Rights, how_to_share};
use super::translate::Translated;
use crate::annotations::{Canary, Cookie, Settings};
use crate::context::Report;
use crate::diagnostic::quoted;
use crate::objects::PathType;
use crate::{Code, Diagnostic, Dialect, Field};

/// What one Ingress offers to the routes of others.
pub(crate) struct Offer {
    canary: Canary,
    cookie: Cookie,
}

pub(crate) struct Sharing<'a> {
    scopes: HashMap<Scope<'a>, Shared<'a>>,
    owners: &'a Owners<'a>,
}

#[derive(PartialEq, Eq, Hash)]
enum Scope<'a> {
    Backend(&'a Name, &'a Name, &'a ServicePort),
    Route(&'a ObjectRef, Rule),
}

#[derive(Default)]
struct Shared<'a> {
    oldest: Option<&'a WeightedBackend>,
    cookie: Option<&'a Cookie>,
    /// The oldest of each namespace, oldest first.
    canaries: Vec<(&'a WeightedBackend, &'a Canary)>,
}

/// A host, a declared path and whether it is Exact. A default backend without rules has no host.
type Address<'a> = (Option<&'a HostPattern>, &'a str, bool);

impl Offer {
    /// Nothing if the Ingress's targets are as any other's would be.
    pub fn new(settings: &Settings, defaults: &Settings) -> Option<Box<Self>> {
        let offers =
            settings.canary.is_on || settings.cookie.is_on || settings.balancing != defaults.balancing;
        offers.then(|| Box::new(Self { canary: settings.canary.clone(), cookie: settings.cookie.clone() }))
    }
}

impl<'a> Sharing<'a> {
    /// Both lists are oldest first.
    pub fn new(
        ingresses: &'a [Arc<Translated>],
        canaries: &'a [Arc<Translated>],
        owners: &'a Owners,
        report: &mut Report,
    ) -> Self {
        let mut sharing = Self { scopes: HashMap::default(), owners };
        if canaries.is_empty() && ingresses.iter().all(|translated| translated.offer.is_none()) {
            return sharing;
        }
        let mut primaries = HashMap::default();
        for translated in ingresses {
            for (address, dialect, route) in addresses(translated) {
                let is_served = |host| owners.rights(host, translated.namespace()) != Rights::None;
                if !canaries.is_empty() && address.0.is_none_or(is_served) {
                    primaries.entry(address).or_insert((route, dialect));
                }
                if let Some((scope @ Scope::Backend(..), target)) = scope(route, dialect) {
                    let shared = sharing.scopes.entry(scope).or_default();
                    let cookie =
                        translated.offer.as_ref().map(|offer| &offer.cookie).filter(|cookie| cookie.is_on);
                    (shared.oldest, shared.cookie) =
                        (shared.oldest.or(Some(target)), shared.cookie.or(cookie));
                }
            }
        }
        for translated in canaries {
            for (address, _, route) in addresses(translated) {
                let refusal = match primaries.get(&address) {
                    None => Some((
                        Code::UnusedCanary,
                        "is not in an ordinary Ingress with the same host and type",
                    )),
                    Some((primary, _)) if !sharing.may_split(address.0, primary, translated.namespace()) => {
                        Some((Code::HostNotOwned, "is served by another namespace"))
                    }
                    Some((primary, dialect)) => sharing.attach(primary, *dialect, route, translated),
                };
                if let Some((code, error)) = refusal {
                    let cause = format!("{} {error}, so this canary gets no traffic", quoted(address.1));
                    let fix = match code {
                        Code::HostNotOwned => format!("move it there, or {}", how_to_share(translated.namespace())),
                        _ => "give each path one canary, with the primary's host, path and type and another Service".to_owned(),
                    };
                    report.add(
                        translated
                            .ingress
                            .blame(Field::Route(route.origin.rule), Diagnostic::new(code, cause, fix)),
                    );
                }
            }
        }
        sharing
    }

    /// The targets that each route should have instead of its own, by position.
    pub fn retargets(&self, host: &Host, dialect: Dialect) -> Vec<(usize, Vec<WeightedBackend>)> {
        let routes = host.routes.iter().enumerate().take_while(|_| !self.scopes.is_empty());
        routes
            .filter_map(|(position, route)| Some((position, self.targets(&host.pattern, route, dialect)?)))
            .collect()
    }

    /// A canary crosses a namespace only on a host that both share. A default backend without rules has no host.
    fn may_split(&self, host: Option<&HostPattern>, primary: &Route, canary: &Name) -> bool {
        let namespaces = [&primary.origin.object.namespace, canary];
        namespaces[0] == canary
            || host.is_some_and(|host| namespaces.iter().all(|it| self.owners.admits(host, it)))
    }

    /// Gives the reason, if the canary is not attached.
    fn attach(
        &mut self,
        primary: &'a Route,
        dialect: Dialect,
        route: &'a Route,
        translated: &'a Translated,
    ) -> Option<(Code, &'static str)> {
        let (scope, own) = scope(primary, dialect)?;
        let (target, offer) = (route.targets().first()?, translated.offer.as_ref()?);
        if own.backend == target.backend {
            return Some((Code::UnusedCanary, "has the primary's own backend"));
        }
        let canaries = &mut self.scopes.entry(scope).or_default().canaries;
        let is_behind = canaries.first().is_some_and(|(older, _)| older.backend != target.backend);
        if canaries.iter().all(|(older, _)| older.backend.namespace != target.backend.namespace) {
            canaries.push((target, &offer.canary));
        }
        is_behind.then_some((Code::UnusedCanary, "already has an older canary"))
    }

    fn targets(&self, host: &HostPattern, route: &Route, dialect: Dialect) -> Option<Vec<WeightedBackend>> {
        let (scope, own) = scope(route, dialect)?;
        // `--default-backend-service` serves every namespace, so none decides for it.
        let shared =
            self.scopes.get(&scope).filter(|_| own.backend.namespace == route.origin.object.namespace)?;
        let mut primary = own.clone();
        let oldest = shared.oldest.unwrap_or(own);
        primary.backend = BackendId { via: oldest.backend.via, ..primary.backend };
        if !matches!(own.balance, Balance::Cookie(_)) {
            let affinity = shared.cookie.and_then(|cookie| cookie.balance(&route.origin.declared_path));
            primary.balance = affinity.unwrap_or_else(|| oldest.balance.clone());
        }
        let host = Some(host).filter(|_| !route.origin.rule.is_fallback());
        let canary =
            shared.canaries.iter().find(|(it, _)| self.may_split(host, route, &it.backend.namespace));
        let Some(&(target, canary)) = canary else { return (primary != *own).then(|| vec![primary]) };
        let is_sticky = matches!(primary.balance, Balance::Cookie(_)) && !canary.ignores_affinity;
        let (primary_weight, weight) = canary.weights();
        let target = WeightedBackend {
            filters: None,
            backend: target.backend.clone(),
            weight,
            transport: primary.transport.clone(),
            balance: if is_sticky { primary.balance.clone() } else { target.balance.clone() },
            canary: Some(canary.steers()),
        };
        Some(vec![WeightedBackend { weight: primary_weight, ..primary }, target])
    }
}

fn scope(route: &Route, dialect: Dialect) -> Option<(Scope<'_>, &WeightedBackend)> {
    let target = route.targets().first()?;
    let BackendId { namespace, service, port, .. } = &target.backend;
    let scope = match dialect {
        Dialect::IngressNginx => Scope::Backend(namespace, service, port),
        Dialect::Standard => Scope::Route(&route.origin.object, route.origin.rule),
    };
    Some((scope, target))
}

fn addresses(translated: &Translated) -> impl Iterator<Item = (Address<'_>, Dialect, &Route)> {
    let spec = &translated.ingress.spec;
    let paths = translated.rules.iter().flat_map(move |rule| {
        rule.routes.iter().map(move |route| {
            let is_exact = translated.path_type(route) == Some(PathType::Exact);
            (
                (Some(&rule.host), nginx::declared_text(&route.origin.declared_path), is_exact),
                rule.dialect,
                &**route,
            )
        })
    });
    let default = translated.default_backend.as_deref().filter(|_| spec.rules.is_empty());
    paths.chain(default.map(|route| ((None, "/", false), translated.standing.dialect, route)))
}
