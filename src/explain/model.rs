//! Runs a request through the server's own checks, router and policies, up to where it would do I/O.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, OnceLock};

use http::header::{AUTHORIZATION, HOST};
use proxy::policy::{self, OwnReply};
use proxy::request::{ClientCertificate, Edge, Peer, Request, RequestTarget, TlsSession};
use proxy::routing::{Atlas, Greeter, HostMap, Site};
use proxy::spec::{
    Action, Door, HostTls, Reason, Route, Satisfy, Security, ServedCertificate, Spec, Verdict,
};

use super::Query;

/// Stands for a client whose address was not given. It is reserved for documentation.
pub const SOME_CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

pub struct Model {
    pub spec: Spec,
    pub edge: Edge,
    pub(super) hides_header_values: bool,
    pub(super) certificates: OnceLock<HostMap<ServedCertificate>>,
    atlas: Atlas,
}

/// How far a request gets.
pub struct Trace<'a> {
    /// With any rewrites.
    pub request: Request,
    pub site: Option<&'a Site>,
    /// The last one that it reached.
    pub route: Option<&'a Arc<Route>>,
    /// Our own reply, from before the route's address list and authentication, or from its action.
    pub reply: Option<OwnReply>,
    /// What those are certain to answer, whatever happens at run time.
    pub refusal: Option<Reason>,
    /// The target that a header or cookie picks. Otherwise the weights decide.
    pub steered: Option<usize>,
}

impl Model {
    pub fn new(spec: Spec, edge: Edge) -> Self {
        Self {
            atlas: Atlas::new(&spec),
            spec,
            edge,
            hides_header_values: false,
            certificates: OnceLock::new(),
        }
    }

    /// For readers who may have no right to the manifests.
    pub fn hiding_header_values(self) -> Self {
        Self { hides_header_values: true, ..self }
    }

    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.atlas.sites().map(|site| &**site)
    }

    pub fn trace(&self, query: &Query) -> Trace<'_> {
        let mut trace = Trace {
            request: self.request(query),
            site: None,
            route: None,
            reply: None,
            refusal: None,
            steered: None,
        };
        trace.reply = self.follow(query, &mut trace).err();
        trace
    }

    fn follow<'a>(&'a self, query: &Query, trace: &mut Trace<'a>) -> Result<(), OwnReply> {
        trace.request.check()?;
        let site = *trace.site.insert(self.atlas.site(&trace.request)?.ok_or(Reason::NoRoute)?);
        // The connection never becomes HTTP.
        if query.is_https && matches!(site.host.tls.as_deref(), Some(HostTls::Passthrough(_))) {
            return Ok(());
        }
        let decision = policy::decide(site, &mut trace.request);
        trace.route = decision.route.map(|position| &site.routes()[position]);
        decision.outcome?;
        let route = trace.route.ok_or(Reason::NoRoute)?;
        trace.refusal = certain_refusal(route, &trace.request, query.client.is_some());
        if let Action::Respond(reason) = route.action {
            return Err(trace.refusal.unwrap_or(reason).into());
        }
        trace.steered = policy::steer(route, &trace.request)?;
        Ok(())
    }

    fn request(&self, query: &Query) -> Request {
        let mut head = http::Request::new(()).into_parts().0;
        head.method = query.method.clone();
        head.headers.insert(HOST, query.host.clone());
        for (name, value) in &query.headers {
            head.headers.append(name, value.clone());
        }
        let mut peer = Peer::new(query.client.unwrap_or(SOME_CLIENT), query.is_https);
        peer.tls = query.is_https.then(|| self.session(query));
        let mut request = Request::new(head, peer.into(), &self.edge, &self.spec.settings);
        request.target = RequestTarget::Raw(query.target.clone());
        request
    }

    /// A handshake for the request's own host.
    fn session(&self, query: &Query) -> TlsSession {
        let host = proxy::request::HostName::parse(query.host.clone()).unwrap_or_default();
        let settings = match self.atlas.greeter(Door::Https, host.name(), false) {
            Ok(Greeter::Ingress(Some(site))) => match site.host.tls.as_deref() {
                Some(HostTls::Terminate(settings)) => Some(settings),
                _ => None,
            },
            Ok(Greeter::Gateway(branch)) => match &branch.listener.security {
                Security::Terminated { settings, .. } => Some(settings),
                _ => None,
            },
            _ => None,
        };
        let client_auth = settings.and_then(|settings| settings.client_auth.clone());
        let subject = query.client_subject.clone().unwrap_or_default();
        TlsSession {
            server_name: Some(host.name().into()),
            certificate: client_auth
                .as_ref()
                .map(|_| Box::new(ClientCertificate { subject, ..ClientCertificate::default() })),
            client_auth,
            ..TlsSession::default()
        }
    }
}

/// Passwords are never checked here, or the admin port could be used to guess them.
fn certain_refusal(route: &Route, request: &Request, knows_client: bool) -> Option<Reason> {
    let policies = &route.policies;
    let denies_all = || policies.addresses.first().is_some_and(|rule| rule.network.is_none());
    let address = (!policies.addresses.is_empty()).then(|| {
        let is_denied =
            (knows_client || denies_all()) && policy::judge_address(policies, request) == Some(Verdict::Deny);
        is_denied.then_some(Reason::AddressDenied)
    });
    let password = (policies.basic_auth.as_ref())
        .map(|_| (!request.headers.contains_key(AUTHORIZATION)).then_some(Reason::Unauthenticated));
    // One entry for each gate, which is `None` if the gate might admit.
    let mut gates = [address, password, policies.external_auth.as_ref().map(|_| None)].into_iter().flatten();
    match policies.satisfy {
        Satisfy::All => gates.find_map(|refusal| refusal),
        Satisfy::Any => gates.collect::<Option<Vec<_>>>()?.pop(),
    }
}
