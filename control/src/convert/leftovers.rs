//! Lists what was asked for and has no counterpart in a translation.

use std::collections::BTreeSet;

use proxy::spec::{ObjectRef, Step};

use super::{Finding, Kind, Source};
use crate::annotations::{BRIDGE, NGINX, POSTERN};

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
        let names = Vec::from_iter(names);
        if names.contains(&"ssl-passthrough") && !source.options.ssl_passthrough {
            dropped(
                object.clone(),
                "`ssl-passthrough` does nothing without `--enable-ssl-passthrough`".to_owned(),
            );
        }
        let names =
            Vec::from_iter(names.iter().filter(|name| !is_carried(name)).map(|name| format!("`{name}`")));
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
            ];
            for (_, what) in lost.into_iter().filter(|(is_lost, _)| *is_lost) {
                dropped(route.origin.object.clone(), format!("{what} is left out"));
            }
        }
    }
    for service in &source.spec.tcp_services {
        let object = super::backends::service_key(&service.backend).of_kind("Service");
        dropped(object, format!("the TCP port {} is left out", service.port));
    }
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
