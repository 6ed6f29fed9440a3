//! An effect as rules that still lack their paths: its filters, its backends and a canary's header matches.

use std::time::Duration;

use postern_core::spec::{
    Action, AllowedOrigin, BackendId, Builtin, Condition, Mirror, Name, Piece, Policies, Route, Test,
    Variable, WeightedBackend,
};

use super::effect::Effect;
use super::paths::{literal, whole};
use super::simulator::HostSimulator;
use super::{Kind, headers};
use crate::objects::gateway::{
    BackendRef, CorsFilter, Filter, Match, MirrorFilter, NamedValue, RouteRule, Timeouts, UrlChange,
};
use crate::{NamespacedName, Store, is_dns_name};

const MAX_WEIGHT: u64 = 1_000_000;
const MAX_CORS_ITEMS: usize = 64;
const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"];
/// It is also a transport default, which a Gateway has its own of.
const USUAL_TIMEOUT: Duration = Duration::from_secs(60);

/// A finding that does not yet say whom it is about.
pub type Note = (Kind, String);

pub struct Writer<'s, 'a> {
    pub simulator: &'s HostSimulator<'a>,
    /// The namespace of the route that gets the rules.
    pub namespace: &'s Name,
    pub notes: Vec<Note>,
}

impl<'a> Writer<'_, 'a> {
    /// In order of precedence. The error's text completes a sentence that starts with "because".
    pub fn rules(&mut self, effect: &Effect<'a>) -> Result<Vec<RouteRule>, Note> {
        let (route, path) = match effect {
            Effect::Nothing => return Ok(Vec::new()),
            Effect::Forward(route, path) => (*route, path.clone()),
            Effect::Redirect(redirect, route) => {
                let upgrade = route.and_then(|route| route.policies.routing.https_redirect.as_ref());
                if upgrade.is_some_and(|it| it.trim_slash) && redirect.scheme.as_deref() == Some("https") {
                    self.note(
                        Kind::Changed,
                        "the redirect to HTTPS dropped a final slash, which is now kept",
                    );
                }
                let request_redirect = Some(redirect.clone().into());
                let mut filters = vec![Filter { request_redirect, ..Filter::of_type("RequestRedirect") }];
                filters.extend(self.response_filters(*route, false)?);
                return Ok(vec![RouteRule { filters: filters.into(), ..RouteRule::default() }]);
            }
        };
        let (request_header_modifier, hostname) = headers::of_request(self, route)?;
        let mut filters = Vec::new();
        if hostname.is_some() || path.is_some() {
            let url_rewrite = Some(UrlChange { hostname, path, ..UrlChange::default() }.into());
            filters.push(Filter { url_rewrite, ..Filter::of_type("URLRewrite") });
        }
        if request_header_modifier.is_some() {
            filters.push(Filter { request_header_modifier, ..Filter::of_type("RequestHeaderModifier") });
        }
        filters.extend(self.response_filters(Some(route), true)?);
        filters.extend(self.mirror(&route.policies));
        let rule = RouteRule {
            filters: filters.into(),
            timeouts: self.timeouts(&route.policies),
            ..RouteRule::default()
        };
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
        let namespace = Some(id.namespace.clone()).filter(|namespace| namespace != self.namespace);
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
    let key = match id.service.trim_end_matches('.').split('.').collect::<Vec<_>>()[..] {
        [name, namespace, "svc", ..] => Some(NamespacedName::new(namespace, name)),
        [name, namespace] => {
            Some(NamespacedName::new(namespace, name)).filter(|key| store.service(key).is_some())
        }
        _ => None,
    };
    let is_plain = mirror.target.transport.tls.is_none()
        && path.pieces() == [Piece::Variable(Builtin::RequestUri.into())];
    let NamespacedName { namespace, name } = key.filter(|key| is_plain && key.is_valid())?;
    Some(BackendId { namespace, service: name, ..id.clone() })
}

fn is_origin(origin: &str) -> bool {
    let Some(("http" | "https", authority)) = origin.split_once("://") else { return origin == "*" };
    let (host, port) = authority.split_once(':').unwrap_or((authority, "80"));
    origin.len() <= 253
        && is_dns_name(host.strip_prefix("*.").unwrap_or(host))
        && (1..=5).contains(&port.len())
        && port.bytes().all(|byte| byte.is_ascii_digit())
}
