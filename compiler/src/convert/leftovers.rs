//! Lists what was asked for and has no counterpart in a translation.

use std::collections::BTreeSet;

use postern_core::spec::{Name, ObjectRef, Step};

use super::simulator::{HostSimulator, is_forwarded_scheme};
use super::{Extensions, Finding, Kind, Source, claims};
use crate::annotations::{Annotation, BRIDGE, NGINX, POSTERN, State, may_matter};
use crate::configmap::Key;
use crate::diagnostic::quoted;
use crate::ingress::host_pattern;
use crate::{Code, Compiled, Options, Store, of_other_classes};

pub fn find(source: &Source, findings: &mut BTreeSet<Finding>) {
    let has_policies = source.settings.extensions == Extensions::RoutePolicy;
    let mut dropped = |object: ObjectRef, cause: String| {
        findings.insert(Finding { kind: Kind::Dropped, object, host: None, cause });
    };
    for (object, ingress) in &source.ingresses {
        let names = ingress.metadata.annotations.iter().filter_map(|(key, _)| {
            [NGINX, POSTERN, BRIDGE].iter().find_map(|prefix| key.strip_prefix(prefix))
        });
        if let Some(names) = listed(names.filter(|name| !is_convertible(name, has_policies))) {
            dropped(object.clone(), format!("no field says {names}"));
        }
    }
    for host in source.spec.ingress().hosts() {
        for route in host.routes.iter().filter(|route| source.ingress(&route.origin.object).is_some()) {
            let policies = &route.policies;
            let steps =
                policies.routing.script.iter().chain(host.policies.iter().flat_map(|it| &it.routing.script));
            let answers = |step: &Step| matches!(step, Step::Respond(..) | Step::Break);
            let mut conditional = steps.filter(|step| !step.may_deny());
            let is_scripted = || {
                let simulator = HostSimulator::new(source, host, route.origin.object.clone(), true);
                let of_host = host.policies.as_ref().is_none_or(|it| it.routing.script.is_empty());
                claims::has_script(&simulator, Some(route))
                    && (of_host || claims::has_script(&simulator, None))
            };
            let lost = [
                (
                    conditional.any(|it| matches!(it, Step::If(_, steps) if steps.iter().any(answers)))
                        && !is_scripted(),
                    "a snippet's `if`",
                ),
                (!policies.response.header_rewrites.is_empty(), "the rewriting of Location and cookies"),
                (policies.upstream.error_pages.is_some() && !has_policies, "the backend for errors"),
                (!policies.upstream.error_redirects.is_empty(), "a snippet's `error_page`"),
                (policies.access.zone_limits.is_some(), "a snippet's `limit_req` or `limit_conn`"),
                (policies.routing.real_ip.is_some(), "a snippet's `set_real_ip_from`"),
                (
                    !policies.response.cleared_prefixes.is_empty(),
                    "the removal of response headers by a wildcard",
                ),
                (policies.response.substitutions.is_some() && !has_policies, "a snippet's `sub_filter`"),
                (policies.body.timeout.is_some(), "a snippet's `client_body_timeout`"),
                (policies.response.compression.is_some() && !has_policies, "compression"),
                (policies.response.throttle.is_some(), "the limit on a response's speed"),
            ];
            for (_, what) in lost.into_iter().filter(|(is_lost, _)| *is_lost) {
                dropped(route.origin.object.clone(), format!("{what} is left out"));
            }
        }
    }

    for (socket, route) in source.spec.streams() {
        let object = super::backends::service_key(&route.backend).of_kind("Service");
        dropped(object, format!("the {} port {} is left out", socket.bind.protocol(), socket.public_port));
    }
    for (socket, listener) in source.spec.own_servers() {
        let cause = format!("the `server` of `http-snippet` on the port {} is left out", socket.public_port);
        dropped(listener.origin.owner.clone(), cause);
    }
    findings.extend(scheme_tests(source));
}

/// What never reached the table, and so is on neither side of a comparison.
pub fn outside_the_table(
    compiled: &Compiled,
    store: &Store,
    options: &Options,
    extensions: Extensions,
) -> Vec<Finding> {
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
            .is_some_and(|pattern| compiled.spec.ingress().hosts().iter().any(|host| host.pattern == pattern))
    };
    let neighbours = of_other_classes(store, options).into_iter().flat_map(|(ingress, _)| {
        let hosts = ingress.spec.rules.iter().filter_map(|rule| rule.host.as_ref()).filter(is_converted);
        hosts.map(|host| {
            let cause = "it is of another class and is not converted, so on the Gateway its paths go to the host's \
                         other rules, without its access rules. Fix: convert it too, or keep its clients on its own address";
            Finding { kind: Kind::Manual, object: ingress.reference(), host: Some(host.clone()), cause: cause.to_owned() }
        })
    });
    refused
        .chain(neighbours)
        .chain(of_other_programs(store, options))
        .chain(settings(store, options, extensions == Extensions::RoutePolicy))
        .collect()
}

/// cert-manager and external-dns, for example, stop acting for a host once its Ingress is deleted.
fn of_other_programs<'a>(store: &'a Store, options: &Options) -> impl Iterator<Item = Finding> + 'a {
    let others = BTreeSet::from_iter(of_other_classes(store, options).iter().map(|(other, _)| other.key()));
    store.ingresses().filter(move |ingress| !others.contains(&ingress.key())).filter_map(|ingress| {
        let keys = ingress.metadata.annotations.iter().map(|(key, _)| &**key);
        let keys = listed(keys.filter(|key| !may_matter(key)))?;
        let cause = format!(
            "other programs' annotations are not copied: {keys}. Fix: before deleting the Ingress, put those that \
             are still needed on the Gateway or the routes"
        );
        Some(Finding { kind: Kind::Dropped, object: ingress.reference(), host: None, cause })
    })
}

fn settings(store: &Store, options: &Options, has_policies: bool) -> Option<Finding> {
    let map = store.config_map(options.config_map.as_ref()?)?;
    let is_lost = |key: &&Key| {
        key.state() == State::Supported
            && map.get(key.name).is_some_and(|value| !value.trim().is_empty())
            && !key.is_convertible()
            && !(has_policies && key.is_in_policy())
    };
    let cause = format!("no field says {}", listed(Key::all().filter(is_lost).map(|key| key.name))?);
    Some(Finding { kind: Kind::Dropped, object: map.reference(), host: None, cause })
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    let names = Vec::from_iter(names.map(quoted));
    (!names.is_empty()).then(|| names.join(", "))
}

/// Behind a balancer that ends TLS, a listener's scheme is not the client's, and a redirect would never end.
fn scheme_tests<'a>(source: &'a Source) -> impl Iterator<Item = Finding> + 'a {
    let tests_scheme = |step: &Step| {
        matches!(step, Step::If(condition, _) if condition.subject.variables().any(is_forwarded_scheme))
            && !step.may_deny()
    };
    source.spec.ingress().hosts().iter().flat_map(move |host| {
        let routes = host.routes.iter().filter(|route| source.ingress(&route.origin.object).is_some());
        let wide = host.policies.iter().flat_map(|it| &it.routing.script).any(tests_scheme);
        routes.filter(move |route| wide || route.policies.routing.script.iter().any(tests_scheme)).map(|route| Finding {
            kind: Kind::Manual,
            object: route.origin.object.clone(),
            host: None,
            cause: "a snippet tests X-Forwarded-Proto, and the listener's scheme now decides. Fix: end TLS at the \
                    Gateway, or remove what the test became"
                .to_owned(),
        })
    })
}

fn is_convertible(name: &str, has_policies: bool) -> bool {
    Annotation::all()
        .any(|known| (known.is_convertible || (has_policies && known.is_in_policy)) && known.name == name)
}
