//! The names that a host gains from `server-alias` and `from-to-www-redirect`. A declared host of the same
//! namespace wins.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use http::StatusCode;
use postern_core::spec::{
    Action, Host, HostPattern, HostTls, Hosts, Name, Origin, PathMatch, Piece, Reason, Route, Rule,
    ServedCertificate, Step,
};

use super::auth::fixed;
use super::certificates::covers;
use super::hosts::unless_unchanged;
use super::ownership::{Owners, Rights};
use super::policies;
use super::translate::{HostRule, Translated};
use crate::context::{Context, Report};
use crate::{Code, Diagnostic, Field};

const ALIAS: &str = "nginx.ingress.kubernetes.io/server-alias";
const TWIN: &str = "nginx.ingress.kubernetes.io/from-to-www-redirect";

pub(crate) type Certificates = BTreeMap<HostPattern, ServedCertificate>;

/// `ingresses` are oldest first. A host that equals the one in `previous` is taken from there.
pub(crate) fn add(
    (hosts, previous): (&mut Hosts, &Hosts),
    certificates: &mut Certificates,
    ingresses: &[Arc<Translated>],
    owners: &Owners,
    context: &Context,
    report: &mut Report,
) {
    let (declared, mut aliased) = (hosts.clone(), HashSet::default());
    for translated in ingresses {
        let Some(wide) = &translated.host_wide else { continue };
        for rule in translated.rules.iter().filter(|rule| rule.rights == Rights::Full) {
            let Some(host) = declared.get(&rule.host) else { continue };
            let is_first = !wide.asked.aliases.is_empty() && aliased.insert(&rule.host);
            let aliases =
                wide.asked.aliases.iter().filter(|_| is_first).map(|alias| (ranked(alias, host), ALIAS));
            let twin = twin_of(&rule.host).filter(|_| wide.asked.www_twin).map(|twin| (twin, TWIN));
            for (pattern, key) in aliases.chain(twin) {
                if hosts.get(&pattern).is_some() {
                    continue;
                }
                if let Some(taken) = owners.taken_by(&pattern, &translated.ingress) {
                    let cause = format!("{}, so `{pattern}` is refused", owners.describe(taken));
                    let diagnostic = Diagnostic::new(Code::HostNotOwned, cause, "use a narrower name");
                    report.add(translated.ingress.blame(Field::Annotation(key.into()), diagnostic));
                    continue;
                }
                let has_certificate = share_certificate(certificates, &rule.host, &pattern);
                let added = match key {
                    ALIAS => alias(host, pattern, has_certificate, ingresses),
                    _ => twin_host(translated, rule, pattern, context),
                };
                hosts.insert(unless_unchanged(added, previous));
            }
        }
    }
}

/// Regex aliases are tried in the order of their hosts.
fn ranked(alias: &HostPattern, host: &Host) -> HostPattern {
    match alias {
        HostPattern::Regex(regex) => HostPattern::regex(host.pattern.label(), regex.pattern.clone()),
        other => other.clone(),
    }
}

pub(crate) fn twin_of(host: &HostPattern) -> Option<HostPattern> {
    let HostPattern::Exact(name) = host else { return None };
    Some(HostPattern::Exact(
        name.strip_prefix("www.").map_or_else(|| format!("www.{name}").into(), Name::from),
    ))
}

/// Says whether the name now has a certificate. One covers a single label, however many an alias takes.
fn share_certificate(certificates: &mut Certificates, host: &HostPattern, name: &HostPattern) -> bool {
    let name = match name {
        HostPattern::Suffix(parent) => HostPattern::OneLabel(parent.clone()),
        other => other.clone(),
    };
    if let Some(served) = certificates.get(host).filter(|served| covers(&served.certificate, &name)).cloned()
    {
        certificates.entry(name.clone()).or_insert(served);
    }
    let wildcard = match &name {
        HostPattern::Exact(name) => {
            name.split_once('.').map(|(_, parent)| HostPattern::OneLabel(parent.into()))
        }
        _ => None,
    };
    certificates.contains_key(&name) || wildcard.is_some_and(|wildcard| certificates.contains_key(&wildcard))
}

fn alias(host: &Host, pattern: HostPattern, has_certificate: bool, ingresses: &[Arc<Translated>]) -> Host {
    let tls = host.tls.clone().filter(|tls| matches!(**tls, HostTls::Terminate(_)));
    let mut alias = Host { pattern, tls, ..host.clone() };
    // Nobody is sent to HTTPS on a name that has no certificate, unless the Ingress insists.
    for route in alias
        .routes
        .iter_mut()
        .filter(|route| !has_certificate && route.policies.routing.https_redirect.is_some())
    {
        if !ingresses
            .iter()
            .any(|known| known.forces_https && known.ingress.reference() == route.origin.object)
        {
            Arc::make_mut(&mut Arc::make_mut(route).policies).routing.https_redirect = None;
        }
    }
    alias
}

fn twin_host(translated: &Translated, rule: &HostRule, pattern: HostPattern, context: &Context) -> Host {
    let (scheme, rest) = (fixed("$pass_access_scheme://"), fixed(":$pass_port$request_uri"));
    let name = Piece::Text(rule.host.label());
    let redirect = Step::Redirect {
        status: context.globals.redirect_status.unwrap_or(StatusCode::PERMANENT_REDIRECT),
        location: scheme.pieces().iter().chain([&name]).chain(rest.pieces()).cloned().collect(),
        trim_slash: true,
    };
    let mut policies = policies::for_local_responses(rule.dialect, context.globals);
    policies.routing.script = vec![redirect];
    policies.response.hsts = None;
    let route = Route {
        origin: Origin {
            object: translated.ingress.reference(),
            rule: Rule::Annotation(TWIN),
            declared_path: "/".into(),
            place: translated.ingress.place(&Field::Annotation(TWIN.into())),
        },
        path: PathMatch::Prefix(Box::default()),
        policies: Arc::new(policies),
        action: Action::Respond(Reason::Redirect),
        predicates: None,
    };
    Host::new(pattern, vec![Arc::new(route)])
}
