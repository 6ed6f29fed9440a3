//! A route's reference to a backend as a target.

use std::sync::Arc;

use postern_core::spec::{BackendId, BackendTls, HttpVersion, ServicePort, Transport, Via, WeightedBackend};

use super::error::ConditionError;
use super::routes::Translator;
use crate::destinations::endpoints::external_name_fix;
use crate::destinations::{names_shared_service, shared_service_refused};
use crate::diagnostic::quoted;
use crate::objects::Kind;
use crate::objects::gateway::Reference;
use crate::{Code, Field, Provenance};

const NOT_FOUND: &str = "BackendNotFound";

impl Translator<'_> {
    /// A target that may not be used is an `Err`, and only a name. One whose Service is missing is still
    /// forwarded to, which fails in the same way and lets the offline commands show where it would go.
    pub(super) fn target(
        &mut self,
        reference: &Reference,
        field: &Field,
    ) -> Result<WeightedBackend, Box<WeightedBackend>> {
        let key = reference.key(&self.resource.metadata.namespace);
        let number = reference.port.and_then(|port| u16::try_from(port).ok()).unwrap_or(0);
        let id = BackendId {
            namespace: key.namespace,
            service: key.name,
            port: ServicePort::Number(number),
            via: if self.resource.kind == Kind::UdpRoute { Via::Udp } else { Via::Endpoints },
        };
        match self.transport(reference, &id, field) {
            Ok(Some(transport)) => return Ok(WeightedBackend::new(id, transport)),
            Ok(None) => {}
            Err(error) => self.leave_unresolved(error.so("it gets no request"), field),
        }
        Err(Box::new(WeightedBackend::new(id, Transport::default())))
    }

    /// `None` when its BackendTLSPolicy is unusable, which that policy's status says.
    fn transport(
        &mut self,
        reference: &Reference,
        id: &BackendId,
        field: &Field,
    ) -> Result<Option<Transport>, ConditionError> {
        let (_, key) =
            self.surroundings.grants.follow(self.resource, reference, &[Kind::Service], "InvalidKind")?;
        let name = quoted(&key.to_string());
        if id.port == ServicePort::Number(0) {
            let cause = format!("the reference to {name} has no valid `port`");
            return Err(ConditionError::new(
                NOT_FOUND,
                Code::InvalidReference,
                cause,
                "give the Service's port, by number",
            ));
        }
        let service = self.reader.service(&key);
        let port = service.and_then(|service| service.port_via(&id.port, id.via));
        let may_be_external = !self.options.disable_external_name
            && (self.options.allow_external_name || self.reader.store.provenance() == Provenance::Files);
        if let Some(host) = service.and_then(|service| service.spec.external_name.as_ref())
            && may_be_external
            && names_shared_service((&key.namespace, host), (self.reader.store, self.options), |key| {
                self.reader.service(key)
            })
        {
            return Err(ConditionError::from_diagnostic(
                "RefNotPermitted",
                shared_service_refused(&key, host),
            ));
        }
        let missing = match service.map(|service| service.spec.external_name.is_some()) {
            Some(true) if !may_be_external => {
                let fix = external_name_fix(self.options);
                return Err(ConditionError::new(
                    "InvalidKind",
                    Code::ExternalNameRefused,
                    format!("the Service {name} is an ExternalName"),
                    fix,
                ));
            }
            Some(false) if port.is_none() => Some((
                Code::MissingPort,
                format!("has no {} port {}", if id.via == Via::Udp { "UDP" } else { "TCP" }, id.port),
                "use one of its `port`s, not a `targetPort`",
            )),
            Some(_) => None,
            None => {
                Some((Code::MissingService, "does not exist".to_owned(), "create it, or correct the name"))
            }
        };
        if let Some((code, error, fix)) = missing {
            let error = ConditionError::new(NOT_FOUND, code, format!("the Service {name} {error}"), fix);
            self.leave_unresolved(error.so("its requests fail"), field);
        }
        if Kind::is_relayed(self.resource.kind.name()) {
            self.has_backend_policy |=
                self.surroundings.policies.governing(&key, port.map(|port| &port.name)).is_some();
            return Ok(Some(Transport::default()));
        }

        let app_protocol = port.and_then(|port| port.app_protocol.as_deref());
        let policies = &self.surroundings.policies;
        self.policies.extend(policies.targeting(&key));
        let tls = match policies.governing(&key, port.map(|port| &port.name)) {
            Some(None) => return Ok(None),
            Some(Some(tls)) => Some(tls.clone()),
            None => matches!(app_protocol, Some("kubernetes.io/wss" | "https")).then(BackendTls::default),
        };
        let is_http2 = self.resource.kind == Kind::GrpcRoute
            || matches!(app_protocol, Some("kubernetes.io/h2c" | "grpc"));
        let tls = tls
            .map(|tls| Arc::new(BackendTls { client_certificate: self.client_certificate.clone(), ..tls }));
        Ok(Some(Transport::new(if is_http2 { HttpVersion::Http2 } else { HttpVersion::Http1 }, tls)))
    }
}
