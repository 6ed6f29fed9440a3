//! One parent's listeners, each checked on its own and against its siblings.

use std::sync::Arc;

use postern_core::spec::{BindId, ClientAuth, Demand, HostPattern, Name, Security, ServerTls, TrustRoots};

use super::error::{ConditionError, item};
use super::grants::Grants;
use super::ports::PublicPort;
use super::{attach, certificates};
use crate::context::{Context, Report};
use crate::diagnostic::quoted;
use crate::objects::Kind;
use crate::objects::gateway::{self as written, ClientValidation, Gateway, Namespaces, Resource};
use crate::store::lookups::Reader;
use crate::{Code, Diagnostic, Field, Store};

/// The most certificates between a client's and its root, as the verifier has it.
const CHAIN_DEPTH: u8 = 6;
const INSECURE_FALLBACK: &str = "AllowInsecureFallback";

/// What a client sends first. Listeners can share a port only if that is the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Http,
    Tls,
    Tcp,
    Udp,
}

#[derive(PartialEq)]
pub(super) struct Listener {
    pub name: Name,
    pub port: u16,
    /// `None` for a protocol that we do not serve.
    pub protocol: Option<Protocol>,
    /// Whether its routes get connections or datagrams, and no requests.
    pub relays: bool,
    pub hostname: HostPattern,
    pub kinds: Vec<Kind>,
    pub namespaces: Namespaces,
    pub refusal: Option<ConditionError>,
    pub unresolved: Option<ConditionError>,
    /// `None` when it cannot be served, as without a certificate.
    pub security: Option<Security>,
    /// Given to those that hold their name, by [`ports::assign`](super::ports::assign).
    pub bind: Option<BindId>,
    /// Its socket is in the table, and the proxy keeps trying to open it.
    pub unbound: Option<ConditionError>,
}

/// Builds the listeners of one Gateway, and of its ListenerSets.
pub(super) struct Builder<'a> {
    grants: &'a Grants,
    store: &'a Store,
    tls: &'a ServerTls,
    is_offline: bool,
    /// For one port each, and last for all the others.
    validations: Vec<(Option<i32>, Option<Validation>)>,
}

/// What a Gateway asks of its clients' certificates.
struct Validation {
    roots: Option<Arc<TrustRoots>>,
    error: Option<ConditionError>,
    demand: Demand,
}

impl Listener {
    pub fn public_port(&self) -> PublicPort {
        PublicPort { number: self.port, is_udp: self.protocol == Some(Protocol::Udp) }
    }

    pub fn is_served(&self) -> bool {
        self.bind.is_some() && self.security.is_some()
    }

    /// One that is only at odds with a sibling, or lacks its authorities, keeps its name from broader listeners.
    pub fn holds_its_name(&self) -> bool {
        self.refusal
            .as_ref()
            .is_none_or(|error| matches!(error.reason, "HostnameConflict" | "NoValidCACertificate"))
    }

    pub fn is_conflicted(&self) -> bool {
        self.refusal.as_ref().is_some_and(|error| error.reason.ends_with("Conflict"))
    }

    /// The reason why the two cannot both be on one socket.
    pub fn conflict_with(&self, other: &Self) -> Option<&'static str> {
        if self.protocol != other.protocol {
            Some("ProtocolConflict")
        } else {
            (self.hostname == other.hostname).then_some("HostnameConflict")
        }
    }
}

impl<'a> Builder<'a> {
    pub fn new(
        resource: &Resource,
        gateway: &Gateway,
        grants: &'a Grants,
        context: &Context<'a>,
        reader: &mut Reader,
    ) -> Self {
        let mut resolve = |validation: &ClientValidation| {
            let references = &validation.ca_certificate_refs;
            let (roots, error) =
                certificates::authorities(resource, references, "InvalidCACertificateKind", grants, reader);
            let error = error.map(|error| error.of(resource, Field::Other("spec.tls.frontend".into())));
            let is_lenient = validation.mode.as_deref() == Some(INSECURE_FALLBACK);
            Validation { roots, error, demand: if is_lenient { Demand::Unchecked } else { Demand::Required } }
        };
        let frontend = &gateway.tls.frontend;
        let all =
            frontend.per_port.iter().map(|it| (Some(it.port), &it.tls)).chain([(None, &frontend.default)]);
        let validations = all.map(|(port, tls)| (port, tls.validation.as_ref().map(&mut resolve))).collect();
        let is_offline = context.options.gateways.is_offline;
        Self { grants, store: context.store, tls: &context.globals.tls, is_offline, validations }
    }

    pub fn build(
        &self,
        parent: &Resource,
        written: &[written::Listener],
        report: &mut Report,
    ) -> Vec<Listener> {
        let build = |(position, written)| self.listener(parent, item("listeners", position), written, report);
        let mut listeners: Vec<Listener> = written.iter().enumerate().map(build).collect();
        // Within one object the specification forbids picking a winner.
        let contenders = || listeners.iter().enumerate().filter(|(_, it)| it.refusal.is_none());
        let conflicts = Vec::from_iter(contenders().filter_map(|(position, listener)| {
            let mut competitors = contenders().filter(|(other, competitor)| {
                *other != position && competitor.public_port() == listener.public_port()
            });
            competitors.find_map(|(_, competitor)| {
                // The conformance suite has a ListenerSet's TCP listener lose alone.
                let is_tcp = |it: &Listener| it.protocol == Some(Protocol::Tcp);
                if parent.kind == Kind::ListenerSet && is_tcp(competitor) && !is_tcp(listener) {
                    return None;
                }
                Some((position, conflict(listener.conflict_with(competitor)?, parent, competitor)))
            })
        }));
        for (position, error) in conflicts {
            listeners[position].security = None;
            listeners[position].refusal =
                Some(error.of(parent, item("listeners", position)).reported(report));
        }
        listeners
    }

    fn listener(
        &self,
        parent: &Resource,
        field: Field,
        written: &written::Listener,
        report: &mut Report,
    ) -> Listener {
        let (protocol, usual_kinds): (_, &[Kind]) = match &*written.protocol {
            "HTTP" => (Some(Protocol::Http), &[Kind::HttpRoute, Kind::GrpcRoute]),
            "HTTPS" => (Some(Protocol::Tls), &[Kind::HttpRoute, Kind::GrpcRoute]),
            "TLS" => (Some(Protocol::Tls), &[Kind::TlsRoute]),
            "TCP" => (Some(Protocol::Tcp), &[Kind::TcpRoute]),
            "UDP" => (Some(Protocol::Udp), &[Kind::UdpRoute]),
            _ => (None, &[]),
        };
        let (kinds, wrong_kind) = kinds(written, usual_kinds);
        let hostname = written.hostname.as_ref().filter(|name| !name.is_empty()).map(attach::host_pattern);
        let port = u16::try_from(written.port).unwrap_or(0);
        let mut listener = Listener {
            name: written.name.clone(),
            port,
            protocol,
            relays: usual_kinds.iter().any(|kind| Kind::is_relayed(kind.name())),
            hostname: hostname.clone().flatten().unwrap_or(HostPattern::Any),
            kinds,
            namespaces: written.allowed_routes.namespaces.clone(),
            refusal: refusal(written, port, hostname == Some(None)),
            unresolved: wrong_kind,
            security: None,
            bind: None,
            unbound: None,
        };
        for error in [&mut listener.refusal, &mut listener.unresolved] {
            *error = error.take().map(|error| error.of(parent, field.clone()).reported(report));
        }
        if !written.tls.options.is_empty() {
            let diagnostic = Diagnostic::new(Code::IgnoredField, "`tls.options` has no effect", "remove it");
            report.add(parent.blame(field.clone(), diagnostic));
        }
        match &*written.protocol {
            _ if listener.refusal.is_some() => {}
            "HTTP" | "TCP" | "UDP" => listener.security = Some(Security::Plain),
            "TLS" if written.tls.mode.as_deref() == Some("Passthrough") => {
                listener.security = Some(Security::Passthrough)
            }
            _ => self.terminate(&mut listener, parent, field, written, report),
        }
        listener
    }

    fn terminate(
        &self,
        listener: &mut Listener,
        parent: &Resource,
        field: Field,
        written: &written::Listener,
        report: &mut Report,
    ) {
        const REASON: &str = "InvalidCertificateRef";
        let (mut served, mut errors) = (Vec::new(), Vec::new());
        for reference in &written.tls.certificate_refs {
            let (found, error) =
                certificates::certificate(parent, reference, REASON, (self.grants, self.store), report);
            served.extend(found);
            errors.extend(error);
        }
        if written.tls.certificate_refs.is_empty() {
            let cause = "a listener that ends TLS and has no certificate is not served";
            errors.push(ConditionError::new(
                REASON,
                Code::ListenerRefused,
                cause,
                "name a Secret in `tls.certificateRefs`",
            ));
        }
        let is_assumed = self.is_offline
            && errors.iter().any(|it| it.diagnostic.lacks.as_ref().is_some_and(|it| self.store.hides(it)));
        for error in errors {
            let error = error.of(parent, field.clone()).reported(report);
            listener.unresolved.get_or_insert(error);
        }

        let validation =
            self.validations.iter().find(|(port, _)| port.is_none_or(|port| port == written.port));
        let mut settings = self.tls.clone();
        if let Some((_, Some(Validation { roots, error, demand }))) = validation {
            if let Some(error) = error {
                listener.unresolved.get_or_insert(error.clone());
                if !report.diagnostics.contains(&error.diagnostic) {
                    report.diagnostics.push(error.diagnostic.clone());
                }
            }
            let Some(roots) = roots.clone() else {
                let cause =
                    "there is no usable authority to check clients' certificates, so it is not served";
                let lacked = error.as_ref().and_then(|error| error.diagnostic.lacks.as_deref()).cloned();
                let diagnostic =
                    Diagnostic::new(Code::ListenerRefused, cause, "mend the Gateway's `tls.frontend`");
                let error =
                    ConditionError::from_diagnostic("NoValidCACertificate", diagnostic.lacking(lacked));
                listener.refusal = Some(error.of(parent, field).reported(report));
                return;
            };
            settings.client_auth = Some(Arc::new(ClientAuth {
                roots,
                demand: *demand,
                depth: CHAIN_DEPTH,
                subject: None,
                error_page: None,
                pass_certificate: false,
                judges_unnamed: false,
                per_connection: true,
            }));
        }
        listener.security = (is_assumed || !served.is_empty())
            .then_some(Security::Terminated { certificates: served, settings });
    }
}

/// Whether the Gateway lets in clients that it has asked for a certificate and cannot vouch for.
pub(super) fn falls_back(gateway: &Gateway) -> bool {
    let frontend = &gateway.tls.frontend;
    let mut all = frontend.per_port.iter().map(|it| &it.tls).chain([&frontend.default]);
    all.any(|tls| tls.validation.as_ref().is_some_and(|it| it.mode.as_deref() == Some(INSECURE_FALLBACK)))
}

/// `competitor` is a listener of `parent`.
pub(super) fn conflict(reason: &'static str, parent: &Resource, competitor: &Listener) -> ConditionError {
    let shared =
        if reason == "ProtocolConflict" { "port, with another protocol" } else { "port and host name" };
    let cause = format!(
        "the listener {} of {} has the same {shared}, so this is not served",
        quoted(&competitor.name),
        parent.reference()
    );
    ConditionError::new(
        reason,
        Code::ListenerRefused,
        cause,
        "give one of the two another port or `hostname`",
    )
}

fn refusal(written: &written::Listener, port: u16, has_bad_hostname: bool) -> Option<ConditionError> {
    let passes_through = written.tls.mode.as_deref().is_some_and(|mode| mode != "Terminate");
    let (reason, cause, fix) = match &*written.protocol {
        "HTTP" | "HTTPS" | "TLS" | "TCP" | "UDP" if port == 0 => {
            ("PortUnavailable", "its port is not valid", "use one from 1 to 65535")
        }
        "HTTP" | "HTTPS" | "TLS" if has_bad_hostname => (
            "UnsupportedValue",
            "its `hostname` is not valid",
            "write a DNS name, with or without `*.` before it",
        ),
        "HTTPS" if passes_through => {
            ("UnsupportedValue", "HTTPS always ends TLS", "use the protocol TLS to pass connections through")
        }
        "TLS" if passes_through && written.tls.mode.as_deref() != Some("Passthrough") => {
            ("UnsupportedValue", "its `tls.mode` is not valid", "use Terminate or Passthrough")
        }
        "TCP" | "UDP" if written.hostname.as_ref().is_some_and(|name| !name.is_empty()) => {
            ("UnsupportedValue", "TCP and UDP carry no host name", "remove its `hostname`")
        }
        "HTTP" | "HTTPS" | "TLS" | "TCP" | "UDP" => return None,
        _ => ("UnsupportedProtocol", "its protocol is not supported", "use HTTP, HTTPS, TLS, TCP or UDP"),
    };
    Some(ConditionError::new(reason, Code::ListenerRefused, cause, fix).so("it is not served"))
}

/// The kinds of route that it takes, and the first that it asks for in vain.
fn kinds(written: &written::Listener, usual: &[Kind]) -> (Vec<Kind>, Option<ConditionError>) {
    let asked = &written.allowed_routes.kinds;
    let named =
        |entry: &written::Reference| entry.kind_or(Kind::HttpRoute).filter(|kind| usual.contains(kind));
    let is_asked = |kind: &Kind| asked.is_empty() || asked.iter().any(|entry| named(entry) == Some(*kind));
    let error = asked.iter().find(|entry| named(entry).is_none()).map(|entry| {
        let cause = format!("it cannot take the kind {}", quoted(entry.kind.as_deref().unwrap_or_default()));
        let fix = "allow HTTPRoute or GRPCRoute for HTTP and HTTPS, and otherwise the kind that has the protocol's name";
        ConditionError::new("InvalidRouteKinds", Code::InvalidReference, cause, fix)
    });
    (usual.iter().copied().filter(is_asked).collect(), error)
}
