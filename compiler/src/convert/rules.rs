//! An effect as rules that still lack their paths: its filters, its backends and a canary's header matches.

use std::time::Duration;

use http::StatusCode;
use postern_core::spec::{
    Action, AllowedOrigin, BackendId, Builtin, Condition, Mirror, Name, ObjectRef, Piece, Policies, Reason,
    Route, Step, Test, Variable, WeightedBackend,
};

use super::effect::{self, Effect};
use super::paths::{literal, whole};
use super::policy::{self, Draft};
use super::simulator::HostSimulator;
use super::{Kind, headers};
use crate::objects::gateway::{
    BackendRef, CorsFilter, Filter, Match, MirrorFilter, NamedValue, PathModifier, RouteRule, Timeouts,
    UrlChange,
};
use crate::{NamespacedName, Store, is_dns_name};

const MAX_WEIGHT: u64 = 1_000_000;
const MAX_CORS_ITEMS: usize = 64;
const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"];
/// It is also a transport default, which a Gateway has its own of.
const USUAL_TIMEOUT: Duration = Duration::from_secs(60);

static NOT_FOUND: Step = Step::Respond(StatusCode::NOT_FOUND, None);

/// A finding that does not yet say whom it is about.
pub type Note = (Kind, String);

pub struct Writer<'s, 'a> {
    pub simulator: &'s HostSimulator<'a>,
    /// The route that gets the rules is in its namespace.
    owner: &'s ObjectRef,
    /// Of the rule that is being written, if the Gateway has RoutePolicies.
    pub policy: Option<Draft<'s, 'a>>,
    pub notes: Vec<Note>,
}

impl<'s, 'a> Writer<'s, 'a> {
    pub fn new(simulator: &'s HostSimulator<'a>, owner: &'s ObjectRef) -> Self {
        Self { simulator, owner, policy: None, notes: Vec::new() }
    }

    /// In order of precedence. The error's text completes a sentence that starts with "because".
    pub fn rules(&mut self, effect: &Effect<'a>) -> Result<Vec<RouteRule>, Note> {
        match effect {
            Effect::Nothing => Ok(Vec::new()),
            Effect::Forward(route, path) => self.forward(route, path.clone(), &[]),
            Effect::Redirect(redirect, route) => self.redirect(redirect, *route, &[]),
            Effect::Scripted(None) => self.answer(None, &[&NOT_FOUND]),
            Effect::Scripted(Some(route)) => {
                let mut steps = self.simulator.live_steps(&route.policies.routing.script);
                match (effect::upgrade(route), &route.action) {
                    _ if policy::always_answers(&steps) => self.answer(Some(route), &steps),
                    (Some(Effect::Redirect(upgrade, _)), _) if !self.simulator.is_secure => {
                        while steps.pop_if(|last| !policy::answers(last)).is_some() {}
                        self.redirect(&upgrade, Some(route), &steps)
                    }
                    (_, Action::Forward(_)) => self.forward(route, None, &steps),
                    (_, Action::Respond(Reason::NoRoute)) => {
                        // A rewrite would end the script before its answer.
                        while steps.pop_if(|last| !policy::answers(last)).is_some() {}
                        self.answer(Some(route), &[&steps[..], &[&NOT_FOUND]].concat())
                    }
                    _ => Err((Kind::Unserved, "its backend is not a Service that can be used".to_owned())),
                }
            }
        }
    }

    /// Begins the rule's policy, which has the host's steps and then `steps`.
    fn begin(&mut self, route: Option<&'a Route>, steps: &[&'a Step], protects: bool) -> Result<(), Note> {
        if self.simulator.uses_policies() {
            let script = &self.simulator.script;
            let of_host = if script.is_needed || (route.is_none() && !steps.is_empty()) {
                &script.steps[..]
            } else {
                &[]
            };
            let mut policy =
                Draft::new(self.simulator, self.owner, route, [of_host, steps]).ok_or_else(no_policy)?;
            route
                .filter(|_| protects)
                .map_or(Some(()), |route| policy.protect(route))
                .ok_or_else(no_policy)?;
            self.policy = Some(policy);
        }
        Ok(())
    }

    fn finish(&mut self, filters: Vec<Filter>) -> Result<RouteRule, Note> {
        let rule = RouteRule { filters: filters.into(), ..RouteRule::default() };
        match self.policy.take() {
            Some(policy) => policy.attach(rule).ok_or_else(no_policy),
            None => Ok(rule),
        }
    }

    fn answer(&mut self, route: Option<&'a Route>, steps: &[&'a Step]) -> Result<Vec<RouteRule>, Note> {
        self.begin(route, steps, self.is_beside_backend(route))?;
        let filters = self.response_filters(route, false)?;
        Ok(vec![self.finish(filters)?])
    }

    fn redirect(
        &mut self,
        to: &UrlChange,
        route: Option<&'a Route>,
        steps: &[&'a Step],
    ) -> Result<Vec<RouteRule>, Note> {
        let upgrade = route.and_then(|route| route.policies.routing.https_redirect.as_ref());
        if upgrade.is_some_and(|it| it.trim_slash) && to.scheme.as_deref() == Some("https") {
            self.note(Kind::Changed, "the redirect to HTTPS dropped a final slash, which is now kept");
        }
        self.begin(route, steps, self.is_beside_backend(route))?;
        let mut filters =
            vec![Filter { request_redirect: Some(to.clone().into()), ..Filter::of_type("RequestRedirect") }];
        filters.extend(self.response_filters(route, false)?);
        Ok(vec![self.finish(filters)?])
    }

    /// If so, a restricted rule keeps its access rules though it forwards nothing. The Gateway goes by them to refuse
    /// the paths of other rules that a backend may read as this one's.
    fn is_beside_backend(&self, route: Option<&Route>) -> bool {
        let forwards = |other: &Route| {
            !other.targets().is_empty()
                && (self.simulator.is_secure || other.policies.routing.https_redirect.is_none())
        };
        route.is_some_and(|route| !route.targets().is_empty() && self.simulator.is_restricted(route))
            && self.simulator.host.routes.iter().any(|other| forwards(other))
    }

    fn forward(
        &mut self,
        route: &'a Route,
        path: Option<PathModifier>,
        steps: &[&'a Step],
    ) -> Result<Vec<RouteRule>, Note> {
        self.begin(Some(route), steps, true)?;
        for what in self.policy.as_mut().map(|policy| policy.tune(route)).unwrap_or_default() {
            self.note(Kind::Dropped, format!("{what} is left out"));
        }
        let (request_header_modifier, hostname) = headers::of_request(self, route)?;
        let mut filters = Vec::from_iter(self.auth_filter());
        if hostname.is_some() || path.is_some() {
            let url_rewrite = Some(UrlChange { hostname, path, ..UrlChange::default() }.into());
            filters.push(Filter { url_rewrite, ..Filter::of_type("URLRewrite") });
        }
        if request_header_modifier.is_some() {
            filters.push(Filter { request_header_modifier, ..Filter::of_type("RequestHeaderModifier") });
        }
        filters.extend(self.response_filters(Some(route), true)?);
        filters.extend(self.mirror(&route.policies));
        let rule = RouteRule { timeouts: self.timeouts(&route.policies), ..self.finish(filters)? };
        let Action::Forward(targets) = &route.action else { return Ok(vec![rule]) };
        let mut rules = Vec::new();
        for target in targets {
            for steer in target.canary.iter().flatten() {
                let Some(header) = header_match(&steer.condition) else {
                    self.note(Kind::Dropped, "no header match can say how its canary is chosen");
                    continue;
                };
                let chosen = if steer.to_canary { target } else { &targets[0] };
                rules.push(RouteRule {
                    matches: [Match { headers: [header].into(), ..Match::default() }].into(),
                    backend_refs: [self.backend(&chosen.backend)?].into(),
                    ..rule.clone()
                });
            }
        }
        rules.push(RouteRule { backend_refs: self.weighted(targets)?, ..rule });
        Ok(rules)
    }

    pub fn note(&mut self, kind: Kind, cause: impl Into<String>) {
        self.notes.push((kind, cause.into()));
    }

    fn auth_filter(&mut self) -> Option<Filter> {
        let mut auth = self.simulator.auth_filter.clone()?;
        auth.backend_ref.namespace.take_if(|namespace| *namespace == self.owner.namespace);
        let cause = "its auth service is now asked with the request's own method, at the auth path followed by the \
                     request's, and without X-Original-URL. Fix: check that it refuses strangers at every such path";
        self.note(Kind::Manual, cause);
        Some(Filter { external_auth: Some(auth.into()), ..Filter::of_type("ExternalAuth") })
    }

    fn response_filters(
        &mut self,
        route: Option<&'a Route>,
        is_forwarded: bool,
    ) -> Result<Vec<Filter>, Note> {
        let Some(policies) = self.simulator.policies(route) else { return Ok(Vec::new()) };
        let modifier = headers::of_response(self, route, policies, is_forwarded)?;
        let modifier = modifier.map(|it| Filter {
            response_header_modifier: Some(it),
            ..Filter::of_type("ResponseHeaderModifier")
        });
        Ok(modifier.into_iter().chain(self.cors(policies)).collect())
    }

    fn backend(&self, id: &BackendId) -> Result<BackendRef, Note> {
        let port = self.simulator.source.port(id).ok_or_else(|| {
            (Kind::UnknownPort, format!("no Service says which number the port of `{id}` has. Fix: add it"))
        })?;
        let namespace = Some(id.namespace.clone()).filter(|namespace| *namespace != self.owner.namespace);
        Ok(BackendRef {
            name: id.service.clone(),
            namespace,
            port: Some(port.into()),
            ..BackendRef::default()
        })
    }

    fn weighted(&self, targets: &[WeightedBackend]) -> Result<Box<[BackendRef]>, Note> {
        let total = targets.iter().map(|target| u64::from(target.weight)).sum::<u64>().max(MAX_WEIGHT);
        let weighted = |target: &WeightedBackend| {
            let weight = i32::try_from(u64::from(target.weight) * MAX_WEIGHT / total).ok();
            Ok(BackendRef { weight: weight.filter(|_| targets.len() > 1), ..self.backend(&target.backend)? })
        };
        targets.iter().map(weighted).collect()
    }

    fn timeouts(&mut self, policies: &Policies) -> Option<Box<Timeouts>> {
        let seconds = policies.upstream.timeouts.read.filter(|time| *time != USUAL_TIMEOUT)?.as_secs().max(1);
        self.note(
            Kind::Changed,
            "the timeout to read bounded silence, and `backendRequest` bounds a whole response. A GRPCRoute gets none",
        );
        // A duration has at most five digits.
        let backend_request = match seconds {
            ..100_000 => format!("{seconds}s"),
            _ => format!("{}h", seconds.div_ceil(3600).min(99_999)),
        };
        Some(Timeouts { request: None, backend_request: Some(backend_request.into()) }.into())
    }

    fn mirror(&mut self, policies: &Policies) -> Option<Filter> {
        let Some(service) = mirrored_service(policies.body.mirrors.first()?, self.simulator.source.store)
        else {
            let cause = "its mirror is left out: one must be `http://SERVICE.NAMESPACE.svc$request_uri`";
            self.note(Kind::Dropped, cause);
            return None;
        };
        let mirror =
            MirrorFilter { backend_ref: self.backend(&service).ok()?.reference(), ..MirrorFilter::default() };
        Some(Filter { request_mirror: Some(mirror.into()), ..Filter::of_type("RequestMirror") })
    }

    fn cors(&mut self, policies: &Policies) -> Option<Filter> {
        let cors = policies.routing.cors.as_ref()?;
        let value = |name: &str| {
            let found = cors
                .headers
                .iter()
                .find(|(known, _)| known.as_str().strip_prefix("access-control-") == Some(name));
            found.and_then(|(_, value)| value.to_str().ok()).unwrap_or_default()
        };
        let items = |name| value(name).split([',', ' ']).filter(|item| !item.is_empty()).map(str::to_owned);
        let origin = |origin: &AllowedOrigin| match origin {
            AllowedOrigin::Exact(origin) => origin.to_string(),
            AllowedOrigin::OneLabel { before, after } | AllowedOrigin::Labels { before, after } => {
                format!("{before}*{after}")
            }
            AllowedOrigin::Any => "*".to_owned(),
        };
        let origins =
            cors.origins.as_ref().map_or(vec!["*".to_owned()], |all| all.iter().map(origin).collect());
        if origins.iter().any(|origin| origin.contains("*.")) {
            self.note(Kind::Changed, "a `*` in a CORS origin covered one label, and now covers any number");
        }
        // Browsers send no credentials to a literal `*`, but a Gateway would name each origin, and open them to all.
        let has_credentials = value("allow-credentials") == "true";
        if has_credentials && cors.origins.is_none() {
            self.note(
                Kind::Changed,
                "CORS allows no credentials, which browsers never sent to the origin `*`",
            );
        }
        let is_name = |name: &str| name.len() <= 256;
        let cors = CorsFilter {
            allow_origins: self.cors_list("origins", origins, is_origin),
            allow_credentials: has_credentials && cors.origins.is_some(),
            allow_methods: self.cors_list("methods", items("allow-methods"), |name| METHODS.contains(&name)),
            allow_headers: self.cors_list("headers", items("allow-headers"), is_name),
            expose_headers: self.cors_list("headers", items("expose-headers"), is_name),
            max_age: Some(value("max-age").parse().unwrap_or(i32::MAX).max(1)),
        };
        Some(Filter { cors: Some(cors.into()), ..Filter::of_type("CORS") })
    }

    fn cors_list(
        &mut self,
        what: &str,
        items: impl IntoIterator<Item = String>,
        fits: fn(&str) -> bool,
    ) -> Box<[Name]> {
        let mut kept = Vec::new();
        for item in items {
            if !fits(&item) || kept.len() == MAX_CORS_ITEMS {
                self.note(Kind::Dropped, format!("the CORS filter cannot have `{item}` among its {what}"));
            } else if !kept.contains(&item) {
                kept.push(item);
            }
        }
        kept.into_iter().map(Name::from).collect()
    }
}

/// A canary's test, if a match can say it.
pub fn header_match(condition: &Condition) -> Option<NamedValue> {
    let [Piece::Variable(subject)] = condition.subject.pieces() else { return None };
    let (name, value, is_exact) = match (subject, &condition.test) {
        (Variable::Header(name), Test::Equals(value)) => (name.to_string(), value.to_string(), true),
        (Variable::Header(name), Test::Matches(pattern)) => (name.to_string(), whole(pattern), false),
        (Variable::Cookie(name), Test::Equals(value)) => {
            ("cookie".to_owned(), format!(r"(.*;\s*)?{}={value}(;.*)?", literal(name.as_bytes())), false)
        }
        _ => return None,
    };
    let kind = if is_exact { "Exact" } else { "RegularExpression" };
    headers::fits(&name, &value).then(|| NamedValue::matching(kind, &name, &value))
}

/// The Service that a mirror names, if it gets each request as it is.
pub fn mirrored_service(mirror: &Mirror, store: &Store) -> Option<BackendId> {
    let id = &mirror.target.backend;
    let Some((_, path)) = &mirror.url else { return Some(id.clone()) };
    let is_plain = mirror.target.transport.tls.is_none()
        && path.pieces() == [Piece::Variable(Builtin::RequestUri.into())];
    in_cluster(id, store).filter(|_| is_plain)
}

/// The Service that the host of a URL names.
pub fn in_cluster(id: &BackendId, store: &Store) -> Option<BackendId> {
    let key = match id.service.trim_end_matches('.').split('.').collect::<Vec<_>>()[..] {
        [name, namespace, "svc", ..] => Some(NamespacedName::new(namespace, name)),
        [name, namespace] => {
            Some(NamespacedName::new(namespace, name)).filter(|key| store.service(key).is_some())
        }
        _ => None,
    };
    let NamespacedName { namespace, name } = key.filter(NamespacedName::is_valid)?;
    Some(BackendId { namespace, service: name, ..id.clone() })
}

fn no_policy() -> Note {
    (Kind::Unserved, "neither a filter nor a RoutePolicy can say what it does".to_owned())
}

fn is_origin(origin: &str) -> bool {
    let Some(("http" | "https", authority)) = origin.split_once("://") else { return origin == "*" };
    let (host, port) = authority.split_once(':').unwrap_or((authority, "80"));
    origin.len() <= 253
        && is_dns_name(host.strip_prefix("*.").unwrap_or(host))
        && (1..=5).contains(&port.len())
        && port.bytes().all(|byte| byte.is_ascii_digit())
}
