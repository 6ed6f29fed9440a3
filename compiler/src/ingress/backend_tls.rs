//! `proxy-ssl-*` across a host. In the ingress-nginx dialect, the oldest Ingress with a `proxy-ssl-secret` also
//! decides for those without one. A backend that should be verified and cannot be gets no request.

use std::sync::Arc;

use postern_core::spec::{Action, BackendTls, Host, HttpVersion, Policies, Reason, WeightedBackend};

use super::translate::Translated;
use crate::annotations::Settings;
use crate::context::Pool;
use crate::{Code, Diagnostic};

/// What one Ingress asks of TLS to its backends.
#[derive(Default, PartialEq)]
pub(crate) struct BackendTlsRule {
    has_secret: bool,
    verifies: bool,
    /// `None` when the Secret cannot be used.
    settings: Option<BackendTls>,
}

impl BackendTlsRule {
    pub fn new(asked: &Settings, settings: Option<BackendTls>) -> Self {
        Self { has_secret: asked.backends.tls_secret.is_some(), verifies: asked.backends.verify, settings }
    }
}

/// `owners` may decide for the host, and `guests` for their own namespace. Both are oldest first. `authors` are all
/// that have routes on the host.
pub(crate) fn apply(
    host: &mut Host,
    (owners, guests): (&[&Translated], &[&Translated]),
    authors: &[&Translated],
    pool: &mut Pool,
    diagnostics: &mut Vec<Arc<Diagnostic>>,
) {
    fn rule_of(author: &Translated) -> Option<&BackendTlsRule> {
        author.host_wide.as_deref().map(|wide| &wide.backend_tls)
    }
    fn with_secret<'a>(setter: &&'a Translated) -> Option<(&'a Translated, &'a BackendTlsRule)> {
        Some((*setter, rule_of(setter).filter(|it| it.has_secret)?))
    }
    let (for_all, by_guests) =
        (owners.iter().find_map(with_secret), Vec::from_iter(guests.iter().filter_map(with_secret)));
    for author in authors.iter().filter(|author| rule_of(author).is_none_or(|own| !own.has_secret)) {
        let chosen = for_all
            .or_else(|| by_guests.iter().copied().find(|(it, _)| it.namespace() == author.namespace()));
        let verifies = rule_of(author).is_some_and(|own| own.verifies);
        if chosen.is_none() && !verifies {
            continue;
        }
        let (object, mut error) = (author.ingress.reference(), None);
        for route in host.routes.iter_mut().filter(|route| route.origin.object == object) {
            let Some(target) = route.targets().first().filter(|it| it.transport.tls.is_some()) else {
                continue;
            };
            // nginx has other directives for gRPC.
            let chosen = chosen.filter(|_| target.transport.version != HttpVersion::Http2);
            let inherited = chosen.and_then(|(setter, rule)| {
                Some(inherit(rule.settings.as_ref()?, setter.namespace() == author.namespace(), target))
            });
            let unmet = match (chosen, &inherited) {
                (Some((setter, _)), None) => Some((
                    format!(
                        "the `proxy-ssl-secret` of {}, which covers the whole host, cannot be used",
                        setter.ingress.reference()
                    ),
                    "mend that, or give this Ingress a `proxy-ssl-secret` of its own",
                )),
                (_, tls) if verifies && !tls.as_ref().is_some_and(BackendTls::is_verified) => Some((
                    "`proxy-ssl-verify` is on, but no `proxy-ssl-secret` says which authorities to trust"
                        .to_owned(),
                    "add `proxy-ssl-secret` with a `ca.crt`, or turn `proxy-ssl-verify` off",
                )),
                _ => None,
            };
            let route = Arc::make_mut(route);
            if unmet.is_some() {
                route.policies = pool.share(Policies::clone(&route.policies).closed_for(Reason::RouteClosed));
                error = unmet;
            } else if let (Action::Forward(targets), Some(tls)) = (&mut route.action, inherited) {
                targets[0].transport.tls = Some(Arc::new(tls));
            }
        }
        if let Some((cause, fix)) = error {
            let cause = format!("{cause}, so the routes to backends with TLS return 503");
            let annotation = if verifies { "proxy-ssl-verify" } else { "backend-protocol" };
            diagnostics.push(author.blame(annotation, Diagnostic::new(Code::RouteClosed, cause, fix)));
        }
    }
}

/// A client certificate is an identity, which another namespace's backend must not be shown.
fn inherit(host: &BackendTls, is_same_namespace: bool, target: &WeightedBackend) -> BackendTls {
    BackendTls {
        name: host.name.clone().or_else(|| Some(target.backend.dashed().into())),
        client_certificate: host.client_certificate.clone().filter(|_| is_same_namespace),
        ..host.clone()
    }
}
