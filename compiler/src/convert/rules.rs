//! An effect as rules that still lack their paths: its filters, its backends and a canary's header matches.

use std::time::Duration;

use postern_core::spec::{
    Action, AllowedOrigin, BackendId, Builtin, Condition, Mirror, Name, Piece, Policies, Route, Test,
    Variable, WeightedBackend,
};

use super::api::{self, BackendRef, Filter, HeaderMatch, Match, Rule};
use super::effect::Effect;
use super::paths::{literal, whole};
use super::simulator::HostSimulator;
use super::{Kind, headers};
use crate::{NamespacedName, Store, is_dns_name};

const MAX_WEIGHT: u64 = 1_000_000;
const MAX_CORS_ITEMS: usize = 64;
const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"];
/// It is also a transport default, which a Gateway has its own of.
const USUAL_TIMEOUT: Duration = Duration::from_secs(60);

/// A finding that does not yet say whom it is about.
pub type Remark = (Kind, String);

pub struct Writer<'s, 'a> {
    pub simulator: &'s HostSimulator<'a>,
    /// The namespace of the route that gets the rules.
    pub namespace: &'s Name,
    pub remarks: Vec<Remark>,
}

impl<'a> Writer<'_, 'a> {
    /// In order of precedence. The error's text completes a sentence that starts with "because".
    pub fn rules(&mut self, effect: &Effect<'a>) -> Result<Vec<Rule>, Remark> {
        let (route, path) = match effect {
            Effect::Nothing => return Ok(Vec::new()),
            Effect::Forward(route, path) => (*route, path.clone()),
            Effect::Redirect(redirect, route) => {
                let upgrade = route.and_then(|route| route.policies.routing.https_redirect.as_ref());
                if upgrade.is_some_and(|it| it.trim_slash) && redirect.scheme == Some("https") {
                    self.remark(
                        Kind::Changed,
                        "the redirect to HTTPS dropped a final slash, which is now kept",
                    );
                }
                let mut filters = vec![Filter::RequestRedirect { request_redirect: redirect.clone() }];
                filters.extend(self.response_filters(*route, false)?);
                return Ok(vec![Rule { filters, ..Rule::default() }]);
            }
        };
        let (request_header_modifier, hostname) = headers::of_request(self, route)?;
        let rewrite = Some(api::Rewrite { hostname, path }).filter(|it| *it != api::Rewrite::default());
        let mut filters = Vec::from_iter(rewrite.map(|url_rewrite| Filter::UrlRewrite { url_rewrite }));
        filters.extend(
            request_header_modifier
                .map(|request_header_modifier| Filter::RequestHeaderModifier { request_header_modifier }),
        );
        filters.extend(self.response_filters(Some(route), true)?);
        filters.extend(self.mirror(&route.policies));
        let rule = Rule { filters, timeouts: self.timeouts(&route.policies), ..Rule::default() };
        let Action::Forward(targets) = &route.action else { return Ok(vec![rule]) };
        let mut rules = Vec::new();
        for target in targets {
            for steer in target.canary.iter().flatten() {
                let Some(header) = header_match(&steer.condition) else {
                    self.remark(Kind::Dropped, "no header match can say how its canary is chosen");
                    continue;
                };
                let chosen = if steer.to_canary { target } else { &targets[0] };
                rules.push(Rule {
                    matches: vec![Match { headers: vec![header], ..Match::default() }],
                    backend_refs: vec![self.backend(&chosen.backend)?],
                    ..rule.clone()
                });
            }
        }
        rules.push(Rule { backend_refs: self.weighted(targets)?, ..rule });
        Ok(rules)
    }

    pub fn remark(&mut self, kind: Kind, cause: impl Into<String>) {
        self.remarks.push((kind, cause.into()));
    }

    fn response_filters(
        &mut self,
        route: Option<&'a Route>,
        is_forwarded: bool,
    ) -> Result<Vec<Filter>, Remark> {
        let Some(policies) = self.simulator.policies(route) else { return Ok(Vec::new()) };
        let modifier = headers::of_response(self, route, policies, is_forwarded)?;
        let modifier = modifier.map(|it| Filter::ResponseHeaderModifier { response_header_modifier: it });
        Ok(modifier.into_iter().chain(self.cors(policies)).collect())
    }

    fn backend(&self, id: &BackendId) -> Result<BackendRef, Remark> {
        let port = self.simulator.source.port(id).ok_or_else(|| {
            (Kind::UnknownPort, format!("no Service says which number the port of `{id}` has. Fix: add it"))
        })?;
        let namespace = Some(id.namespace.clone()).filter(|namespace| namespace != self.namespace);
        Ok(BackendRef { name: id.service.clone(), namespace, port, weight: None })
    }

    fn weighted(&self, targets: &[WeightedBackend]) -> Result<Vec<BackendRef>, Remark> {
        let total = targets.iter().map(|target| u64::from(target.weight)).sum::<u64>().max(MAX_WEIGHT);
        let weighted = |target: &WeightedBackend| {
            let weight = u32::try_from(u64::from(target.weight) * MAX_WEIGHT / total).ok();
            Ok(BackendRef { weight: weight.filter(|_| targets.len() > 1), ..self.backend(&target.backend)? })
        };
        targets.iter().map(weighted).collect()
    }

    fn timeouts(&mut self, policies: &Policies) -> Option<api::Timeouts> {
        let seconds = policies.upstream.timeouts.read.filter(|time| *time != USUAL_TIMEOUT)?.as_secs().max(1);
        self.remark(
            Kind::Changed,
            "the timeout to read bounded silence, and `backendRequest` bounds a whole response. A GRPCRoute gets none",
        );
        // A duration has at most five digits.
        let backend_request = match seconds {
            ..100_000 => format!("{seconds}s"),
            _ => format!("{}h", seconds.div_ceil(3600).min(99_999)),
        };
        Some(api::Timeouts { backend_request })
    }

    fn mirror(&mut self, policies: &Policies) -> Option<Filter> {
        let Some(service) = mirrored_service(policies.body.mirrors.first()?, self.simulator.source.store)
        else {
            let cause = "its mirror is left out: one must be `http://SERVICE.NAMESPACE.svc$request_uri`";
            self.remark(Kind::Dropped, cause);
            return None;
        };
        Some(Filter::RequestMirror {
            request_mirror: api::Mirror { backend_ref: self.backend(&service).ok()? },
        })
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
            self.remark(Kind::Changed, "a `*` in a CORS origin covered one label, and now covers any number");
        }
        // Browsers send no credentials to a literal `*`, but a Gateway would name each origin, and open them to all.
        let has_credentials = value("allow-credentials") == "true";
        if has_credentials && cors.origins.is_none() {
            self.remark(
                Kind::Changed,
                "CORS allows no credentials, which browsers never sent to the origin `*`",
            );
        }
        let is_name = |name: &str| name.len() <= 256;
        let cors = api::Cors {
            allow_origins: self.cors_list("origins", origins, is_origin),
            allow_credentials: has_credentials && cors.origins.is_some(),
            allow_methods: self.cors_list("methods", items("allow-methods"), |name| METHODS.contains(&name)),
            allow_headers: self.cors_list("headers", items("allow-headers"), is_name),
            expose_headers: self.cors_list("headers", items("expose-headers"), is_name),
            max_age: value("max-age").parse().unwrap_or(i32::MAX).max(1),
        };
        Some(Filter::Cors { cors })
    }

    fn cors_list(
        &mut self,
        what: &str,
        items: impl IntoIterator<Item = String>,
        fits: fn(&str) -> bool,
    ) -> Vec<String> {
        let mut kept = Vec::new();
        for item in items {
            if !fits(&item) || kept.len() == MAX_CORS_ITEMS {
                self.remark(Kind::Dropped, format!("the CORS filter cannot have `{item}` among its {what}"));
            } else if !kept.contains(&item) {
                kept.push(item);
            }
        }
        kept
    }
}

/// A canary's test, if a match can say it.
pub fn header_match(condition: &Condition) -> Option<HeaderMatch> {
    let [Piece::Variable(subject)] = condition.subject.pieces() else { return None };
    let (name, value, is_exact) = match (subject, &condition.test) {
        (Variable::Header(name), Test::Equals(value)) => (name.to_string(), value.to_string(), true),
        (Variable::Header(name), Test::Matches(pattern)) => (name.to_string(), whole(pattern), false),
        (Variable::Cookie(name), Test::Equals(value)) => {
            ("cookie".to_owned(), format!(r"(.*;\s*)?{}={value}(;.*)?", literal(name.as_bytes())), false)
        }
        _ => return None,
    };
    let found = |(name, value)| match is_exact {
        true => HeaderMatch::Exact { name, value },
        false => HeaderMatch::RegularExpression { name, value },
    };
    headers::fits(&name, &value).then_some((name, value)).map(found)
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
