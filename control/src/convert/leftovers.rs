//! Lists what was asked for and has no counterpart in a translation.

use std::collections::BTreeSet;

use proxy::spec::{Name, ObjectRef, Step, Suites};

use super::scene::is_forwarded_scheme;
use super::{Finding, Kind, Source};
use crate::annotations::{BRIDGE, NGINX, POSTERN};
use crate::compile::host_pattern;
use crate::{Code, Compiled, Options, Store, of_other_classes};

/// Their effect is in the table, and whatever of it cannot be said has a finding of its own.
const CARRIED: &str = "app-root backend-protocol canary canary-by-cookie canary-by-header canary-by-header-pattern \
    canary-by-header-value canary-weight canary-weight-total configuration-snippet cors-allow-credentials \
    cors-allow-headers cors-allow-methods cors-allow-origin cors-expose-headers cors-max-age custom-headers \
    enable-cors enable-global-auth force-ssl-redirect from-to-www-redirect https-redirect \
    https-redirect-status-code mirror-target path-regex permanent-redirect permanent-redirect-code \
    preserve-trailing-slash proxy-read-timeout proxy-ssl-name proxy-ssl-secret proxy-ssl-server-name \
    proxy-ssl-verify replace-prefix request-headers response-headers rewrite-target server-alias server-snippet \
    ssl-passthrough ssl-redirect temporal-redirect temporal-redirect-code upstream-vhost use-regex \
    x-forwarded-prefix";

pub fn find(source: &Source, findings: &mut BTreeSet<Finding>) {
    let mut dropped = |object: ObjectRef, cause: String| {
        findings.insert(Finding { kind: Kind::Dropped, object, host: None, cause });
    };
    for (object, ingress) in &source.ingresses {
        let names = ingress.metadata.annotations.iter().filter_map(|(key, _)| {
            [NGINX, POSTERN, BRIDGE].iter().find_map(|prefix| key.strip_prefix(prefix))
        });
        let names = Vec::from_iter(names.filter(|name| !is_carried(name)).map(|name| format!("`{name}`")));
        if !names.is_empty() {
            dropped(object.clone(), format!("no field says {}", names.join(", ")));
        }
    }
    for host in &source.spec.listener.hosts {
        for route in host.routes.iter().filter(|route| source.ingress(&route.origin.object).is_some()) {
            let policies = &route.policies;
            let steps = policies.script.iter().chain(host.policies.iter().flat_map(|it| &it.script));
            let answers = |step: &Step| matches!(step, Step::Respond(..) | Step::Break);
            let mut conditional = steps.filter(|step| !step.may_deny());
            let lost = [
                (
                    conditional.any(|it| matches!(it, Step::If(_, steps) if steps.iter().any(answers))),
                    "a snippet's `if`",
                ),
                (!policies.swaps.is_empty(), "the rewriting of Location and cookies"),
                (policies.error_pages.is_some(), "the backend for errors"),
                (policies.compression.is_some(), "compression"),
                (policies.throttle.is_some(), "the limit on a reply's speed"),
            ];
            for (_, what) in lost.into_iter().filter(|(is_lost, _)| *is_lost) {
                dropped(route.origin.object.clone(), format!("{what} is left out"));
            }
        }
    }
    if let Some(key) =
        source.options.config_map.as_ref().filter(|_| source.spec.listener.tls.suites != Suites::default())
    {
        dropped(key.of_kind("ConfigMap"), "its TLS versions and ciphers are left out".to_owned());
    }
    for service in &source.spec.tcp_services {
        let object = super::backends::service_key(&service.backend).of_kind("Service");
        dropped(object, format!("the TCP port {} is left out", service.port));
    }
    findings.extend(scheme_tests(source));
}

/// What never reached the table, and so is on neither side of a comparison.
pub fn outside_the_table(compiled: &Compiled, store: &Store, options: &Options) -> Vec<Finding> {
    let refused = compiled.diagnostics.iter().filter_map(|found| {
        let kind = match found.code {
            Code::InvalidHost | Code::InvalidPath | Code::HostNotOwned | Code::TooManyRoutes => {
                Kind::Unserved
            }
            Code::InvalidAnnotation | Code::UnusedCanary | Code::IgnoredSetting => Kind::Dropped,
            _ => return None,
        };
        let object = found.object.clone().filter(|object| matches!(object.kind, "Ingress" | "ConfigMap"))?;
        let field = found.field.as_ref().map(|field| format!("{field}: ")).unwrap_or_default();
        Some(Finding {
            kind,
            object,
            host: None,
            cause: format!("{field}{}. Fix: {}", found.cause, found.fix),
        })
    });
    let is_converted = |name: &&Name| {
        host_pattern(name)
            .is_some_and(|pattern| compiled.spec.listener.hosts.iter().any(|host| host.pattern == pattern))
    };
    let neighbours = of_other_classes(store, options).into_iter().flat_map(|(ingress, _)| {
        let hosts = ingress.spec.rules.iter().filter_map(|rule| rule.host.as_ref()).filter(is_converted);
        hosts.map(|host| {
            let cause = "it is of another class and is not converted, so on the Gateway its paths go to the host's \
                         other rules, without its protections. Fix: convert it too, or keep its clients on its own address";
            Finding { kind: Kind::Manual, object: ingress.reference(), host: Some(host.clone()), cause: cause.to_owned() }
        })
    });
    refused.chain(neighbours).collect()
}

/// Behind a balancer that ends TLS, a listener's scheme is not the client's, and a redirect would never end.
fn scheme_tests<'a>(source: &'a Source) -> impl Iterator<Item = Finding> + 'a {
    let tests_scheme = |step: &Step| {
        matches!(step, Step::If(condition, _) if condition.subject.variables().any(is_forwarded_scheme))
            && !step.may_deny()
    };
    source.spec.listener.hosts.iter().flat_map(move |host| {
        let routes = host.routes.iter().filter(|route| source.ingress(&route.origin.object).is_some());
        let wide = host.policies.iter().flat_map(|it| &it.script).any(tests_scheme);
        routes.filter(move |route| wide || route.policies.script.iter().any(tests_scheme)).map(|route| Finding {
            kind: Kind::Manual,
            object: route.origin.object.clone(),
            host: None,
            cause: "a snippet tests X-Forwarded-Proto, and the listener's scheme now decides. Fix: end TLS at the \
                    Gateway, or remove what the test became"
                .to_owned(),
        })
    })
}

fn is_carried(name: &str) -> bool {
    CARRIED.split_whitespace().any(|known| known == name)
}

#[cfg(test)]
mod tests {
    use crate::annotations::Annotation;

    #[test]
    fn every_carried_annotation_exists() {
        for name in super::CARRIED.split_whitespace() {
            assert!(Annotation::all().any(|known| known.name == name), "{name}");
        }
    }
}
