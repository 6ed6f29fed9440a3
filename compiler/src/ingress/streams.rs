//! The ConfigMaps that give whole ports to Services.

use std::collections::BTreeMap;
use std::sync::Arc;

use postern_core::spec::{
    BackendId, BindId, HostPattern, Listener, ListenerOrigin, Security, ServicePort, Socket, StreamRoute,
    Traffic, Via,
};

use crate::context::Report;
use crate::destinations::endpoints::{external_port, resolves_external_names};
use crate::key::is_dns_name;
use crate::objects::Kind;
use crate::store::lookups::Reader;
use crate::{Code, Diagnostic, NamespacedName, Options, Store, configmap};

pub(crate) fn services(store: &Store, options: &Options, report: &mut Report) -> Vec<Socket> {
    let (mut reader, mut services) = (Reader::new(store), BTreeMap::new());
    for (key, via) in [(&options.tcp_services, Via::Endpoints), (&options.udp_services, Via::Udp)] {
        let Some(key) = key else { continue };
        let Some(map) = reader.config_map(key) else {
            let cause = "it does not exist or we may not read it, so none of its ports is served";
            let diagnostic = Diagnostic::new(Code::IgnoredSetting, cause, "create it, or remove the flag");
            report.add(diagnostic.about(key.of_kind(Kind::ConfigMap.name())));
            continue;
        };
        let bind = if via == Via::Udp { BindId::UdpPort } else { BindId::Port };
        for (port, value) in map.iter() {
            let parsed = parse(port, value, via).filter(|(number, _)| !services.contains_key(&bind(*number)));
            let diagnostic = match parsed {
                Some((number, _))
                    if via != Via::Udp && options.gateways.fixed_ports().any(|it| it == number) =>
                {
                    Some(Diagnostic::new(
                        Code::PortNotServed,
                        "postern itself listens on it",
                        "choose another port",
                    ))
                }
                Some((number, mut route)) => {
                    let diagnostic = settle(&mut route.backend, &mut reader, options);
                    services.insert(bind(number), socket(key, bind(number), number, route));
                    diagnostic
                }
                None => Some(Diagnostic::new(
                    Code::PortNotServed,
                    "the entry is not valid, so the port is not served",
                    "write `PORT: NAMESPACE/SERVICE:PORT`, and for TCP perhaps `:PROXY`, `::PROXY` or `:PROXY:PROXY`",
                )),
            };
            diagnostic.into_iter().for_each(|found| report.add(configmap::blame(map, port, found)));
        }
    }
    report.lookups.extend(&reader.reads);
    services.into_values().collect()
}

fn socket(config_map: &NamespacedName, bind: BindId, port: u16, route: StreamRoute) -> Socket {
    let owner = config_map.of_kind(Kind::ConfigMap.name());
    let origin = ListenerOrigin { parent: owner.clone(), owner, name: port.to_string().into() };
    let listener = Listener {
        origin,
        hostname: HostPattern::Any,
        security: Security::Plain,
        traffic: Traffic::Stream(route),
    };
    Socket::new(bind, port, Arc::new(listener))
}

fn parse(port: &str, value: &str, via: Via) -> Option<(u16, StreamRoute)> {
    let mut parts = value.trim().split(':');
    let NamespacedName { namespace, name: service } = parts.next()?.parse().ok()?;
    let service_port = parts.next().and_then(|text| match text.parse() {
        Ok(number) => Some(ServicePort::Number(number)),
        Err(_) => is_dns_name(text).then(|| ServicePort::Name(text.into())),
    })?;
    let mut switch = || match parts.next().unwrap_or_default() {
        "" => Some(false),
        word => word.eq_ignore_ascii_case("PROXY").then_some(via != Via::Udp),
    };
    let port = port.parse().ok().filter(|port| *port != 0)?;
    let route = StreamRoute {
        backend: BackendId { namespace, service, port: service_port, via },
        expects_proxy_header: switch()?,
        sends_proxy_header: switch()?,
    };
    parts.next().is_none().then_some((port, route))
}

/// Gives an ExternalName the port that it is dialled on, and says why a backend cannot be reached.
fn settle(id: &mut BackendId, reader: &mut Reader, options: &Options) -> Option<Diagnostic> {
    let code = match reader.service(&NamespacedName::new(id.namespace.clone(), id.service.clone())) {
        None => Code::MissingService,
        Some(service) if service.spec.external_name.is_some() => {
            if !resolves_external_names(reader.store, options) {
                let cause = "the Service is an ExternalName, so connections are closed";
                return Some(Diagnostic::new(
                    Code::ExternalNameRefused,
                    cause,
                    "pass `--allow-external-name`",
                ));
            }
            match service.port_by_target(&id.port).or_else(|| external_port(service, id)) {
                Some(number) => {
                    id.port = ServicePort::Number(number);
                    return None;
                }
                None => Code::MissingPort,
            }
        }
        Some(service) if service.port_via(&id.port, id.via).is_none() => Code::MissingPort,
        Some(_) => return None,
    };
    let cause = format!("there is no Service port `{id}`, so connections are closed");
    Some(Diagnostic::new(code, cause, "create it, or correct the entry"))
}
