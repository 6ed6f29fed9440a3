//! One host over one scheme. What it does to a path is found by asking the proxy's own code.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use http::HeaderValue;
use http::header::{HOST, LOCATION};
use postern_core::pipeline::{self, AccessCheck, Answer, Driver};
use postern_core::policy::{self, LocalResponse, Variables};
use postern_core::request::names::X_FORWARDED_PROTO;
use postern_core::request::{ForwardingConfig, Peer, Request, RequestTarget};
use postern_core::routing::{Router, VirtualHost};
use postern_core::spec::{
    AddressRule, Builtin, Host, HostPattern, Hosts, ObjectRef, PathMatch, Policies, Reason, Route, Step,
    Template, Test, Variable,
};

use super::Source;
use super::claims::{self, MatchCandidate};
use super::host_rules::HostScript;
use super::language::Language;
use super::paths::{encode, faithful};
use crate::objects::gateway::AuthFilter;

pub struct HostSimulator<'a> {
    pub source: &'a Source<'a>,
    pub host: &'a Arc<Host>,
    pub is_secure: bool,
    /// Who answers for the rules that belong to no single Ingress.
    pub owner: ObjectRef,
    /// A name that the host answers to.
    pub name: String,
    pub script: HostScript<'a>,
    /// It stands for the external auth of all the host's routes.
    pub auth_filter: Option<AuthFilter>,
    router: Router,
}

pub enum Outcome<'a> {
    /// With the path and query that the backend gets.
    Forward(&'a Route, String),
    /// With its status and Location, and the policies of its response.
    Redirect(u16, String, Option<&'a Route>),
    /// The redirect to HTTPS.
    Upgrade(&'a Route),
    Respond(Reason),
}

impl<'a> HostSimulator<'a> {
    pub fn new(source: &'a Source<'a>, host: &'a Arc<Host>, owner: ObjectRef, is_secure: bool) -> Self {
        let name = if let HostPattern::Exact(name) = &host.pattern { name } else { "any.invalid" };
        let any = Host { pattern: HostPattern::Any, ..Host::clone(host) };
        let bare = Self {
            script: HostScript::default(),
            auth_filter: None,
            source,
            host,
            is_secure,
            owner,
            name: name.to_owned(),
            router: Router::new(&Hosts::from_iter([any.into()])),
        };
        Self { script: bare.find_script(), auth_filter: bare.find_auth_filter(), ..bare }
    }

    /// What the claim does to a request, had no earlier claim taken it. `target` is encoded.
    pub fn outcome(&self, claim: &MatchCandidate<'a>, target: &str) -> Outcome<'a> {
        let Some(route) = claim.route.filter(|_| !claim.reroutes()) else {
            return self.follow(&self.router, &self.host.routes, target);
        };
        let mut alone = Route::clone(route);
        if route.policies.routing.script.is_empty() && matches!(route.path, PathMatch::Pattern(_)) {
            // There may be no sample of the pattern, and it decides nothing here.
            alone.path = PathMatch::Prefix(Box::default());
        }
        let host = Host::new(HostPattern::Any, vec![alone.into()]);
        self.follow(&Router::new(&Hosts::from_iter([host.into()])), std::slice::from_ref(route), target)
    }

    /// Whether a claim that routes its requests again always sends them to the same unprotected place.
    pub fn lands_openly(&self, claim: &MatchCandidate<'a>) -> bool {
        let sample = Language::of(&faithful(&claim.path)).common_path(&Language::of(".*"));
        let is_open = |path: Vec<u8>| match self.outcome(claim, &encode(&path)) {
            Outcome::Forward(route, _) => !self.is_restricted(route),
            Outcome::Redirect(..) | Outcome::Upgrade(_) => true,
            Outcome::Respond(_) => false,
        };
        claim.variables().next().is_none() && sample.is_some_and(is_open)
    }

    pub fn is_restricted(&self, route: &Route) -> bool {
        claims::access_rule_of(self, route).is_some()
    }

    /// A script's steps, with the conditions decided that are the same for every request here.
    pub fn live_steps<'r>(&self, script: &'r [Step]) -> Vec<&'r Step> {
        let live = |step: &'r Step| {
            let Step::If(condition, steps) = step else { return vec![step] };
            let other = if let Test::Equals(other) = &condition.test { Some(other) } else { None };
            // The client chooses how the header is written, so a refusal that tests it is never decided.
            let is_as_sent = |it: &Variable| {
                step.may_deny() && matches!(it, Variable::Header(_) | Variable::Builtin(Builtin::BestHost))
            };
            let is_fixed = |template: &Template| {
                template.variables().all(|it| {
                    (is_constant(it, &self.host.pattern) || is_forwarded_scheme(it))
                        && !names_route(it)
                        && !is_as_sent(it)
                })
            };
            if !is_fixed(&condition.subject) || !other.is_none_or(is_fixed) {
                return vec![step];
            }
            match self.request("/").and_then(|request| Variables::new(&request, None).holds(condition)) {
                Ok(true) => self.live_steps(steps),
                Ok(false) => Vec::new(),
                Err(_) => vec![step],
            }
        };
        script.iter().flat_map(live).collect()
    }

    /// The template's text, if it is the same for every request to the route.
    pub fn constant(&self, template: &Template, route: Option<&Route>) -> Option<String> {
        let is_fixed = template.variables().all(|it| is_constant(it, &self.host.pattern));
        let request = is_fixed.then(|| self.request("/"))?.ok()?;
        String::from_utf8(Variables::new(&request, route).expand(template).ok()?).ok()
    }

    /// Those of the response, when no route makes it.
    pub fn policies(&self, route: Option<&'a Route>) -> Option<&'a Policies> {
        route.map(|route| &*route.policies).or(self.host.policies.as_deref())
    }

    fn follow(&self, router: &Router, routes: &'a [Arc<Route>], target: &str) -> Outcome<'a> {
        let virtual_host = router.virtual_hosts().next().expect("the router was made of one host");
        let request = match self.request(target) {
            Ok(request) => request,
            Err(reason) => return Outcome::Respond(reason),
        };
        let mut sample = SampleRequest { virtual_host, routes, request, route: None };
        match (pipeline::simulate(&mut sample), sample.route.map(|route| &**route)) {
            (Err(response), Some(route)) if response.reason == Reason::HttpsRedirect => {
                Outcome::Upgrade(route)
            }
            (Err(response), route) => match response.headers.iter().find(|(name, _)| name == LOCATION) {
                Some((_, location)) => {
                    let location = String::from_utf8_lossy(location.as_bytes()).into_owned();
                    Outcome::Redirect(response.status.as_u16(), location, route)
                }
                None => Outcome::Respond(response.reason),
            },
            (Ok(()), Some(route)) => Outcome::Forward(
                route,
                String::from_utf8_lossy(sample.request.current_target().as_bytes()).into_owned(),
            ),
            (Ok(()), None) => Outcome::Respond(Reason::NoRoute),
        }
    }

    fn request(&self, target: &str) -> Result<Request, Reason> {
        let mut head = http::Request::new(()).into_parts().0;
        head.headers.insert(HOST, HeaderValue::from_str(&self.name).expect("a host is a DNS name"));
        head.headers.insert(
            X_FORWARDED_PROTO,
            HeaderValue::from_static(if self.is_secure { "https" } else { "http" }),
        );
        let peer = Peer::new(Ipv4Addr::new(192, 0, 2, 1).into(), self.is_secure);
        let mut request = Request::new(head, peer.into(), &ForwardingConfig::default(), &Default::default());
        request.target = RequestTarget::Raw(target.to_owned().into());
        request.check().map(|()| request)
    }
}

/// Stands for every client, so who is admitted and which backend serves are unknown.
struct SampleRequest<'a, 's> {
    virtual_host: &'s VirtualHost,
    /// The originals of the virtual host's routes.
    routes: &'a [Arc<Route>],
    request: Request,
    route: Option<&'a Arc<Route>>,
}

impl Driver for SampleRequest<'_, '_> {
    type Response = ();

    async fn find_route(&mut self) -> Result<(), LocalResponse> {
        let decision = policy::decide(self.virtual_host, &mut self.request);
        self.route = decision.route.map(|position| &self.routes[position]);
        decision.outcome
    }

    fn matched_route(&self) -> Option<&Arc<Route>> {
        self.route
    }

    fn client_address(&self, _: &[AddressRule]) -> Option<IpAddr> {
        None
    }

    async fn check_access(&mut self, _: AccessCheck<'_>) -> Answer {
        Answer::Unknown
    }

    async fn choose_backend(&mut self) -> Result<Option<usize>, Reason> {
        Ok(None)
    }

    async fn prepare_body(&mut self) -> Result<(), Reason> {
        Ok(())
    }

    async fn forward(&mut self) -> Result<(), Reason> {
        Ok(())
    }
}

/// Whether a sample request shows all that the variable can do to a URL.
pub fn is_of_url(variable: &Variable) -> bool {
    use Builtin::{Arguments, HasArguments, RequestUri, Uri};
    matches!(variable, Variable::Capture(_) | Variable::Builtin(Uri | RequestUri | Arguments | HasArguments))
        || names_scheme(variable)
        || names_host(variable)
        || names_route(variable)
}

/// Whether it is the same for every request to one route of the host, over one scheme.
pub fn is_constant(variable: &Variable, host: &HostPattern) -> bool {
    names_scheme(variable)
        || names_route(variable)
        || (names_host(variable) && matches!(host, HostPattern::Exact(_)))
}

pub fn names_host(variable: &Variable) -> bool {
    matches!(variable, Variable::Builtin(Builtin::Host | Builtin::BestHost | Builtin::ServerName))
        || *variable == Variable::Header(HOST)
}

/// A rule that tests it means the client's scheme, which for a Gateway is its listener's.
pub fn is_forwarded_scheme(variable: &Variable) -> bool {
    *variable == Variable::Header(X_FORWARDED_PROTO)
}

fn names_scheme(variable: &Variable) -> bool {
    use Builtin::{ClientPort, ClientScheme, Https, Port, Scheme};
    matches!(variable, Variable::Builtin(Scheme | ClientScheme | Https | Port | ClientPort))
}

fn names_route(variable: &Variable) -> bool {
    use Builtin::{BackendName, DeclaredPath, Ingress, Namespace, Service, ServicePort};
    matches!(
        variable,
        Variable::Builtin(Namespace | Ingress | Service | ServicePort | DeclaredPath | BackendName)
    )
}
