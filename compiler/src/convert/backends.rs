//! How backends are spoken to. In Gateway API that belongs to the Service, and not to the route.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use postern_core::spec::{BackendId, BackendTls, HttpVersion, Name, ObjectRef, TrustRoots, WeightedBackend};

use super::manifest::{Authorities, Content, Manifest};
use super::{Finding, Kind, Source};
use crate::objects;
use crate::objects::gateway::{BackendTlsPolicy, BackendValidation, Reference};
use crate::{NamespacedName, is_dns_name};

/// One route's use of a backend.
pub struct Use<'a> {
    pub owner: ObjectRef,
    pub target: &'a WeightedBackend,
    /// The route is a GRPCRoute, which says by itself that its backends speak HTTP/2.
    pub is_grpc: bool,
    pub host: String,
}

/// A BackendTLSPolicy for each Service port that is reached over TLS, with the ConfigMap of its authorities.
pub fn policies(
    source: &Source,
    uses: &[Use],
    findings: &mut BTreeSet<Finding>,
) -> Vec<(ObjectRef, Manifest)> {
    let mut secured = BTreeMap::new();
    for used in uses {
        let WeightedBackend { backend, transport, .. } = used.target;
        let service = source.store.service(&service_key(backend));
        let mut report =
            |kind, cause| findings.insert(Finding { kind, object: used.owner.clone(), host: None, cause });
        let protocol = service.and_then(|service| service.port(&backend.port)?.app_protocol.as_deref());
        if transport.version == HttpVersion::Http2 && !used.is_grpc && protocol != Some("kubernetes.io/h2c") {
            let fix = "give the Service's port `appProtocol: kubernetes.io/h2c`";
            report(
                Kind::Manual,
                format!("`{backend}` speaks gRPC, on a host that needs an HTTPRoute. Fix: {fix}"),
            );
        }
        if transport.version == HttpVersion::FastCgi {
            let fix = "put a web server in front of it, or keep this Ingress";
            report(
                Kind::Manual,
                format!("`{backend}` speaks FastCGI, and a route speaks only HTTP. Fix: {fix}"),
            );
        }
        if service.is_some_and(|service| service.spec.external_name.is_some()) {
            report(Kind::Changed, format!("`{backend}` is an ExternalName, which not every Gateway allows"));
        }
        let Some(tls) = transport.tls.as_deref() else { continue };
        if transport.tls_follows_client {
            report(
                Kind::Changed,
                format!("`{backend}` was reached by the client's scheme, and now by plain HTTP"),
            );
        } else if *tls == BackendTls::default() && matches!(protocol, Some("https" | "kubernetes.io/wss")) {
            // A policy would turn verification on.
            report(
                Kind::Changed,
                format!(
                    "only its `appProtocol` says that `{backend}` speaks TLS, which not every Gateway reads"
                ),
            );
        } else {
            secured.entry(section(source, backend)).or_insert((used, tls));
        }
    }
    for used in uses.iter().filter(|used| used.target.transport.tls.is_none()) {
        let backend = &used.target.backend;
        if secured.contains_key(&section(source, backend)) {
            let cause =
                format!("`{backend}` is now reached over TLS, as another Ingress asks of that Service");
            findings.insert(Finding { kind: Kind::Manual, object: used.owner.clone(), host: None, cause });
        }
    }
    let objects = secured.into_iter().flat_map(|((service, section), (used, tls))| {
        let objects = policy(service, section, used, tls, findings);
        objects.into_iter().map(|object| (used.owner.clone(), object))
    });
    objects.collect()
}

fn policy(
    service: NamespacedName,
    section_name: Option<Name>,
    used: &Use,
    tls: &BackendTls,
    findings: &mut BTreeSet<Finding>,
) -> Vec<Manifest> {
    let backend = &used.target.backend;
    let mut report = |cause| {
        findings.insert(Finding { kind: Kind::Manual, object: used.owner.clone(), host: None, cause })
    };
    let name = [Some(&*service.name), section_name.as_deref(), Some("tls")].into_iter().flatten();
    let key = service.sibling(&Vec::from_iter(name).join("-").into());
    let asked = if tls.name_follows_host { Some(&*used.host) } else { tls.name.as_deref() };
    let asked = asked.filter(|_| tls.roots.is_some() || tls.send_name).map(str::to_ascii_lowercase);
    let hostname = asked.filter(|name| is_dns_name(name) && !name.ends_with(".invalid"));
    let hostname = hostname.unwrap_or_else(|| format!("{}.{}.svc", service.name, service.namespace));
    if tls.roots.is_none() {
        report(format!(
            "the certificate of `{backend}` was not verified, and Gateway API always does. Fix: unless a public \
             authority issued it for `{hostname}`, name its own in the BackendTLSPolicy `{key}`; or give the \
             Service's port `appProtocol: https`, which postern does not verify, and convert again"
        ));
    }
    if tls.client_certificate.is_some() {
        report(format!(
            "`{backend}` got a client certificate, and a Gateway has one for all backends. Fix: set the Gateway's \
             `tls.backend.clientCertificateRef`"
        ));
    }
    let data = tls.roots.as_deref().map(|roots| Authorities { pem: pem(roots).into() });
    let validation = BackendValidation {
        hostname: hostname.into(),
        ca_certificate_refs: data.iter().map(|_| Reference::local("ConfigMap", key.name.clone())).collect(),
        well_known: data.is_none().then(|| "System".into()),
        ..BackendValidation::default()
    };
    let target_refs = [Reference { section_name, ..Reference::local("Service", service.name) }].into();
    let spec = Box::new(BackendTlsPolicy { target_refs, validation, ..BackendTlsPolicy::default() });
    let config_map = data.map(|data| (objects::Kind::ConfigMap, Content::Authorities { data }));
    let all = config_map.into_iter().chain([(objects::Kind::BackendTlsPolicy, Content::BackendTls { spec })]);
    all.map(|(kind, content)| Manifest { kind, key: key.clone(), content }).collect()
}

/// The Service, and the name of its port if that is known.
fn section(source: &Source, backend: &BackendId) -> (NamespacedName, Option<Name>) {
    let key = service_key(backend);
    let port = source.store.service(&key).and_then(|service| service.port(&backend.port));
    (key, port.map(|port| port.name.clone()).filter(|name| !name.is_empty()))
}

pub fn service_key(backend: &BackendId) -> NamespacedName {
    NamespacedName::new(backend.namespace.clone(), backend.service.clone())
}

/// Made from the parsed certificates, so that nothing else in their Secret can be printed.
pub fn pem(roots: &TrustRoots) -> String {
    let block = |der: &[u8]| {
        let lines = String::from_iter(der.chunks(48).map(|line| STANDARD.encode(line) + "\n"));
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    };
    roots.certificates().map(block).collect()
}
