//! An Ingress backend as a route's action. A Service is only ever looked for in the Ingress's own namespace.

use std::sync::Arc;

use postern_core::spec::{
    Action, BackendId, BackendTls, HttpVersion, Reason, Rule, ServicePort, Transport, Via, WeightedBackend,
};

use super::translate::Translator;
use crate::annotations::Protocol;
use crate::destinations::endpoints::{external_name_fix, external_port};
use crate::destinations::{names_shared_service, shared_service_refused};
use crate::diagnostic::quoted;
use crate::objects::{Backend, Service};
use crate::store::lookups::Reader;
use crate::{Code, Diagnostic, Dialect, Field, NamespacedName, Options};

/// A backend whose Service is missing is still forwarded to, so that it returns 503 and can recover.
pub(crate) fn action(
    translator: &mut Translator,
    rule: Rule,
    path: &str,
    backend: &Backend,
    dialect: Dialect,
) -> Action {
    let mut id = match identify(translator, backend) {
        Ok(id) => id,
        Err(cause) => {
            let fix = "give `service.name`, and either `service.port.number` or `service.port.name`";
            let diagnostic =
                Diagnostic::new(Code::InvalidBackend, format!("{cause}, so the route returns 503"), fix);
            translator.report(Field::Route(rule), diagnostic);
            return Action::Respond(Reason::UnsupportedBackend);
        }
    };
    let service = translator.reader.service(&translator.ingress.key().sibling(&id.service));
    if let Some(number) = service
        .filter(|_| dialect == Dialect::IngressNginx)
        .and_then(|service| service.port_by_target(&id.port))
    {
        id.port = ServicePort::Number(number);
    }
    if let Some(host) = service.and_then(|service| service.spec.external_name.as_ref())
        && dialect == Dialect::Standard
        && translator.allows_external_names(dialect)
        && names_shared_service((&id.namespace, host), (translator.reader.store, translator.options), |key| {
            translator.reader.service(key)
        })
    {
        let diagnostic = shared_service_refused(&translator.ingress.key().sibling(&id.service), host);
        translator.report(Field::Route(rule), diagnostic);
        return Action::Respond(Reason::ForbiddenDestination);
    }
    if let Some(diagnostic) = check(translator, &id, service, dialect) {
        // Beside the other dialect, the backend itself is allowed.
        let is_refused = diagnostic.code == Code::ExternalNameRefused && translator.options.may_serve_nginx();
        translator.report(Field::Route(rule), diagnostic);
        if is_refused {
            return Action::Respond(Reason::UnsupportedBackend);
        }
    }
    let settings = &translator.settings;
    if settings.balancing.cluster_ip {
        id.via = Via::ClusterIp;
    }
    let app_protocol = service.and_then(|service| service.port(&id.port)?.app_protocol.as_deref());
    let transport = transport(translator, &id, app_protocol.filter(|_| dialect == Dialect::Standard));
    let balance = settings.cookie.balance(path).unwrap_or_else(|| settings.balancing.balance(dialect));
    Action::Forward(vec![WeightedBackend { balance, ..WeightedBackend::new(id, transport) }])
}

/// A Service that is named without a port.
pub(crate) fn first_port(reader: &mut Reader, key: &NamespacedName) -> Option<WeightedBackend> {
    let service = reader.service(key)?;
    let number = service.spec.ports.iter().find_map(|port| port.number)?;
    Some(plain_target(key, service.port_by_target(&ServicePort::Number(number)).unwrap_or(number)))
}

/// `--default-backend-service`. While its Service is missing it returns 503, as any backend does.
pub(crate) fn global_default(reader: &mut Reader, options: &Options) -> Option<WeightedBackend> {
    let key = options.default_backend.as_ref()?;
    first_port(reader, key).or_else(|| Some(plain_target(key, 80)))
}

pub(crate) fn or_not_found(target: Option<WeightedBackend>) -> Action {
    target.map_or(Action::Respond(Reason::NoRoute), |target| Action::Forward(vec![target]))
}

fn plain_target(key: &NamespacedName, port: u16) -> WeightedBackend {
    let NamespacedName { namespace, name: service } = key.clone();
    WeightedBackend::new(
        BackendId { namespace, service, port: ServicePort::Number(port), via: Via::Endpoints },
        Transport::default(),
    )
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

fn check(
    translator: &Translator,
    id: &BackendId,
    service: Option<&Arc<Service>>,
    dialect: Dialect,
) -> Option<Diagnostic> {
    let report = |code, error: &str, fix: &str| {
        let cause = format!("the Service {} {error}, so the route returns 503", quoted(&id.service));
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
        Some(_) if translator.options.disable_external_name || !translator.allows_external_names(dialect) => {
            let fix = external_name_fix(translator.options);
            return report(Code::ExternalNameRefused, "is an ExternalName", fix);
        }
        Some(_) => external_port(service, id).is_some(),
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

fn transport(translator: &Translator, id: &BackendId, app_protocol: Option<&str>) -> Transport {
    let asked = &translator.settings.backends;
    let protocol = asked.protocol.unwrap_or(match app_protocol {
        Some("kubernetes.io/h2c") => Protocol::Grpc,
        Some("kubernetes.io/wss" | "https") => Protocol::Https,
        _ => Protocol::Http,
    });
    let tls = || match translator.resolved.backend_tls.clone() {
        Some(tls) => BackendTls { name: tls.name.clone().or_else(|| Some(id.dashed().into())), ..tls },
        None => BackendTls::default(),
    };
    Transport {
        version: match protocol {
            Protocol::Grpc | Protocol::Grpcs => HttpVersion::Http2,
            Protocol::FastCgi => HttpVersion::FastCgi,
            _ if asked.is_http_10 => HttpVersion::Http10,
            _ => HttpVersion::Http1,
        },
        tls: (!matches!(protocol, Protocol::Http | Protocol::Grpc | Protocol::FastCgi))
            .then(|| Arc::new(tls())),
        tls_follows_client: protocol == Protocol::Auto,
        reuse: asked.reuse,
    }
}
