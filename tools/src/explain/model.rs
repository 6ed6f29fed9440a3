//! Runs a request through the server's own checks, router and policies, up to where it would do I/O.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use compiler::NamespacedName;
use http::header::HOST;
use postern_core::policy::LocalResponse;
use postern_core::request::{
    ClientCertificate, ForwardingConfig, HostName, OwnPort, Peer, Request, RequestTarget, TlsSession,
};
use postern_core::routing::{ListenerRouter, RouteTable, SniMatch, VirtualHost};
use postern_core::spec::{BindId, ClientAuth, HostTls, Reason, Route, Security, Spec};

use super::Query;
use super::driver::{self, own_answer};
use super::words::Secrecy;

/// Stands for a client whose address was not given. It is reserved for documentation.
pub const SOME_CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

pub struct Model {
    pub spec: Spec,
    pub edge: ForwardingConfig,
    /// The Gateway at whose address requests arrive. Without it, or if it is not here, each goes where its host is.
    pub gateway: Option<NamespacedName>,
    /// Those that only a listener can answer on, since another table has one there.
    pub known_ports: BTreeSet<u16>,
    pub(super) secrecy: Secrecy,
    pub(super) route_table: RouteTable,
}

/// How far a request gets.
pub struct Trace<'a> {
    /// With any rewrites.
    pub request: Request,
    /// Why there is no connection to send it on. `response` then says only that it has no route.
    pub hang_up: Option<String>,
    /// The Gateway's listener that has the request, unless Ingress does.
    pub router: Option<&'a ListenerRouter>,
    /// The connection goes to a backend as it is, and never becomes HTTP.
    pub passes_through: bool,
    pub virtual_host: Option<&'a VirtualHost>,
    /// The last one that it reached.
    pub route: Option<&'a Arc<Route>>,
    /// Our own response, from before the route's address list and authentication, or from its action.
    pub response: Option<LocalResponse>,
    /// What those are certain to answer, whatever happens at run time.
    pub refusal: Option<Reason>,
    /// The target that a header or cookie picks. Otherwise the weights decide.
    pub steered: Option<usize>,
}

impl<'a> Trace<'a> {
    /// What its listener asks of a client's certificate.
    pub fn client_validation(&self) -> Option<&'a Arc<ClientAuth>> {
        self.router?.listener.client_auth()
    }
}

impl Model {
    pub fn new(spec: Spec, edge: ForwardingConfig) -> Self {
        Self {
            route_table: RouteTable::new(&spec),
            spec,
            edge,
            gateway: None,
            known_ports: BTreeSet::new(),
            secrecy: Secrecy::Credentials,
        }
    }

    /// For readers who may have no right to the manifests.
    pub fn hiding_header_values(self) -> Self {
        Self { secrecy: Secrecy::AllValues, ..self }
    }

    pub fn trace(&self, query: &Query) -> Trace<'_> {
        let host = HostName::parse(query.host.clone()).unwrap_or_default();
        let bind = self.bind(query, host.name());
        let open = bind.as_ref().ok().copied();
        let sni_match = open.filter(|_| query.is_https()).map(|bind| self.sni_match(bind, host.name()));
        let session = query
            .is_https()
            .then(|| session(query, host.name(), sni_match.as_ref().and_then(Option::as_ref)));
        let mut trace = Trace {
            request: self.request(query, open, session),
            hang_up: bind.err(),
            router: None,
            passes_through: false,
            virtual_host: None,
            route: None,
            response: None,
            refusal: None,
            steered: None,
        };
        match sni_match.map(|found| found.map(|it| it.listener)) {
            Some(None) => {
                trace.hang_up = Some(format!("no listener on the port {} has this host name", query.port));
            }
            Some(Some(router)) if router.listener.security == Security::Closed => {
                let name = &router.listener.origin.name;
                trace.hang_up =
                    Some(format!("the listener `{name}` has this host name, and cannot be served"));
            }
            Some(Some(router)) if router.listener.relays() => pass_through(router, host.name(), &mut trace),
            None if let Some(router) = open.and_then(|bind| self.route_table.raw_listener(bind)) => {
                pass_through(router, host.name(), &mut trace);
            }
            _ if trace.hang_up.is_some() => {}
            _ => trace.response = self.follow(query, &mut trace).err(),
        }
        if trace.hang_up.is_some() {
            trace.response = Some(Reason::NoRoute.into());
        }
        trace
    }

    pub(super) fn sni_match(&self, bind: BindId, name: &str) -> Option<SniMatch<'_, ()>> {
        self.route_table.sni_match(bind, name).ok().flatten()
    }

    fn follow<'a>(&'a self, query: &Query, trace: &mut Trace<'a>) -> Result<(), LocalResponse> {
        trace.request.check()?;
        trace.virtual_host =
            self.route_table.virtual_host(&trace.request)?.map(|virtual_host| &**virtual_host);
        let name = trace.request.host.name();
        trace.router = self.route_table.listener(trace.request.peer.bind(), name).filter(|router| {
            trace.virtual_host.is_none_or(|virtual_host| {
                router.covering(name).any(|own| std::ptr::eq(&**own, virtual_host))
            })
        });
        let virtual_host = trace.virtual_host.ok_or(Reason::NoRoute)?;
        trace.passes_through =
            query.is_https() && matches!(virtual_host.host.tls.as_deref(), Some(HostTls::Passthrough(_)));
        if trace.passes_through {
            return Ok(());
        }
        driver::simulate(virtual_host, query, trace)
    }

    fn request(&self, query: &Query, bind: Option<BindId>, tls: Option<TlsSession>) -> Request {
        let mut head = http::Request::new(()).into_parts().0;
        head.method = query.method.clone();
        head.headers.insert(HOST, query.host.clone());
        for (name, value) in &query.headers {
            head.headers.append(name, value.clone());
        }
        let mut peer = Peer { tls, ..Peer::new(query.client.unwrap_or(SOME_CLIENT), query.is_https()) };
        if let Some(BindId::Port(listening)) = bind {
            peer.own_port = Some(OwnPort { listening, public: query.port });
        }
        let mut request = Request::new(head, peer.into(), &self.edge, &self.spec.settings);
        request.target = RequestTarget::Raw(query.target.clone());
        request
    }
}

/// A handshake for the request's own host.
fn session(query: &Query, name: &str, sni_match: Option<&SniMatch<()>>) -> TlsSession {
    let client_auth = sni_match.and_then(|found| match found.host.and_then(|it| it.host.tls.as_deref()) {
        Some(HostTls::Terminate(settings)) => settings.client_auth.clone(),
        Some(HostTls::Passthrough(_)) | None => found.listener.listener.client_auth().cloned(),
    });
    let subject = query.client_subject.clone().unwrap_or_default();
    TlsSession {
        server_name: Some(name.into()),
        certificate: client_auth
            .as_ref()
            .map(|_| Box::new(ClientCertificate { subject, ..ClientCertificate::default() })),
        client_auth,
        names_host: true,
        ..TlsSession::default()
    }
}

fn pass_through<'a>(router: &'a ListenerRouter, name: &str, trace: &mut Trace<'a>) {
    (trace.router, trace.passes_through) = (Some(router), true);
    (trace.virtual_host, trace.route) =
        router.relay_route(name).map(|(virtual_host, route)| (&**virtual_host, route)).unzip();
    trace.hang_up = match trace.route {
        None if router.listener.security == Security::Plain => Some("the listener has no route".to_owned()),
        None if router.listener.security == Security::Passthrough => {
            Some("the listener passes TLS through, and no TLSRoute has this host name".to_owned())
        }
        None => Some("no TLSRoute of the listener has this host name".to_owned()),
        Some(route) => own_answer(route)
            .map(|_| format!("the {} has no backend that may be used", route.origin.object.kind)),
    };
}
