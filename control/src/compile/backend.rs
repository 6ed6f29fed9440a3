//! An Ingress backend as a route's action. A Service is only ever looked for in the Ingress's own namespace.

use std::sync::Arc;

use proxy::spec::{Action, BackendId, HttpVersion, Reason, Rule, ServicePort, Target, Transport, Via};

use super::endpoints::{external_port, refuses_external_names};
use super::ingress::Translator;
use super::lookups::Read;
use crate::diagnostic::quoted;
use crate::objects::{Backend, Service};
use crate::{Code, Diagnostic, Field};

/// A backend whose Service is missing is still forwarded to, so that it answers 503 and can recover.
pub(super) fn action(translator: &mut Translator, rule: Rule, backend: &Backend) -> Action {
    let id = match identify(translator, backend) {
        Ok(id) => id,
        Err(cause) => {
            let fix = "give `service.name`, and either `service.port.number` or `service.port.name`";
            let diagnostic =
                Diagnostic::new(Code::InvalidBackend, format!("{cause}, so the route answers 503"), fix);
            translator.report(Field::Route(rule), diagnostic);
            return Action::Respond(Reason::UnsupportedBackend);
        }
    };
    let key = translator.ingress.key().sibling(&id.service);
    let service = translator.store.service(&key);
    translator.reads.push(Read::Service(key, service.cloned()));
    if let Some(diagnostic) = check(translator, &id, service) {
        translator.report(Field::Route(rule), diagnostic);
    }
    let app_protocol = service.and_then(|service| service.port(&id.port)?.app_protocol.as_deref());
    let transport = translator.settings.transport.clone().unwrap_or_else(|| transport(app_protocol));
    Action::Forward(vec![Target::new(id, transport)])
}

fn identify(translator: &Translator, backend: &Backend) -> Result<BackendId, &'static str> {
    if backend.resource.is_some() {
        return Err("`resource` backends are not supported");
    }
    let service = backend.service.as_ref().filter(|service| !service.name.is_empty());
    let service = service.ok_or("the backend names no Service")?;
    let name = service.port.name.clone().filter(|name| !name.is_empty());
    let port = match (name, service.port.number.filter(|number| *number != 0)) {
        (Some(name), None) => ServicePort::Name(name),
        (None, Some(number)) => {
            ServicePort::Number(number.try_into().map_err(|_| "the port is not from 1 to 65535")?)
        }
        (None, None) => return Err("the backend names no port"),
        (Some(_), Some(_)) => return Err("the port has both a name and a number"),
    };
    Ok(BackendId {
        namespace: translator.ingress.metadata.namespace.clone(),
        service: service.name.clone(),
        port,
        via: Via::Endpoints,
    })
}

fn check(translator: &Translator, id: &BackendId, service: Option<&Arc<Service>>) -> Option<Diagnostic> {
    let report = |code, fault: &str, fix: &str| {
        let cause = format!("the Service {} {fault}, so the route answers 503", quoted(&id.service));
        Some(Diagnostic::new(code, cause, fix))
    };
    let Some(service) = service else {
        return report(
            Code::MissingService,
            "does not exist",
            "create it in the Ingress's namespace, or correct the name",
        );
    };
    let has_port = match service.spec.external_name {
        Some(_) if refuses_external_names(translator.store, translator.options) => {
            let fix = "pass `--allow-external-name` if every tenant may reach any address through the proxy";
            return report(Code::ExternalNameRefused, "is an ExternalName", fix);
        }
        Some(_) => external_port(service, &id.port).is_some(),
        None => service.port(&id.port).is_some(),
    };
    if has_port {
        return None;
    }
    let ports = service.spec.ports.iter().filter_map(|port| Some(format!("{} {}", port.number?, port.name)));
    let fix = match ports.map(|port| port.trim_end().to_owned()).collect::<Vec<_>>().join(", ") {
        ports if ports.is_empty() => "add the port to the Service".to_owned(),
        ports => format!("use the `port` or `name` of one that it has ({ports}), not a `targetPort`"),
    };
    report(Code::MissingPort, &format!("has no TCP port {}", quoted(&id.port.to_string())), &fix)
}

fn transport(app_protocol: Option<&str>) -> Transport {
    match app_protocol {
        Some("kubernetes.io/h2c") => Transport::new(HttpVersion::Http2, None),
        Some("kubernetes.io/wss" | "https") => Transport::new(HttpVersion::Http1, Some(Arc::default())),
        _ => Transport::default(),
    }
}
