//! What a claim does to the paths of one match, as a redirect or a rewrite that Gateway API has.
//!
//! A few sample paths are sent through the claim, and one filter must explain what becomes of them all.

use postern_core::request::NormalPath;
use postern_core::spec::{Name, Reason, Route};

use super::claims::{MatchCandidate, needs_filter};
use super::language::Language;
use super::paths::{MAX_PATH_BYTES, Matcher, encode, faithful, literal};
use super::policy::answers;
use super::simulator::{HostSimulator, Outcome, is_of_url};
use crate::is_dns_name;
use crate::literal::replacement;
use crate::objects::gateway::{PathModifier, UrlChange};

const DEEP: &str = "/Some/deep.er/path";
const QUERY: &str = "?some=query";

#[derive(Clone)]
pub enum Effect<'a> {
    Forward(&'a Route, Option<PathModifier>),
    /// With the route whose rules apply to the response.
    Redirect(UrlChange, Option<&'a Route>),
    /// A RoutePolicy has the steps of the route, or without one those of the host.
    Scripted(Option<&'a Route>),
    /// No route takes the request.
    Nothing,
}

/// The error completes a sentence that starts with "because".
pub type Said<T> = Result<T, &'static str>;

const NO_FILTER: &str = "no filter can say what it does to the path";

pub fn of<'a>(
    simulator: &HostSimulator<'a>,
    claim: &MatchCandidate<'a>,
    matcher: &Matcher,
) -> Said<Effect<'a>> {
    let route = claim.route.map(|route| &**route);
    if claim.uses_policy && !route.is_some_and(needs_filter) {
        let only_upgrades = |route: &&Route| {
            !simulator.is_secure
                && !simulator.live_steps(&route.policies.routing.script).into_iter().any(answers)
        };
        return Ok(route.filter(only_upgrades).and_then(upgrade).unwrap_or(Effect::Scripted(route)));
    }
    if let Some(obstacle) = claim.obstacle.filter(|_| !matches!(matcher, Matcher::Exact(_))) {
        return Err(obstacle);
    }
    if !claim.variables().all(is_of_url) {
        return Err("its redirect or rewrite has a variable that no filter has");
    }
    let mut effects = Vec::new();
    for path in samples(claim, matcher) {
        let effect = exactly(simulator, claim, &path)?;
        effects.push((path, effect));
    }
    let (deepest, first) = effects.first().ok_or(NO_FILTER)?;
    let becomes = |path: &str, effect: &Effect| apply(effect.new_path(), matcher, path);
    let result = becomes(deepest, first);
    let constant = PathModifier::full_path(&result);
    let prefix = result.strip_suffix(DEEP).filter(|_| matches!(matcher, Matcher::Prefix(_)));
    let prefix = prefix.map(|start| PathModifier::prefix(if start.is_empty() { "/" } else { start }));
    // The samples of a regex may all have taken one of its alternatives.
    let may_be_constant = !matches!(matcher, Matcher::Regex(_)) || !claim.copies_path();
    let mut candidates =
        [Some(None), may_be_constant.then_some(Some(constant)), prefix.map(Some)].into_iter();
    let explains = |candidate: &Option<PathModifier>| {
        effects.iter().all(|(path, effect)| {
            effect.is_like(first) && apply(candidate.as_ref(), matcher, path) == becomes(path, effect)
        })
    };
    let new_path = candidates.find_map(|candidate| candidate.filter(explains)).ok_or(NO_FILTER)?;
    if let Effect::Forward(route, _) = first
        && claim.reroutes()
        && claim.copies_path()
        && !matches!(matcher, Matcher::Exact(_))
        && !takes_all_below(simulator, route, result.strip_suffix(DEEP).unwrap_or_default())
    {
        return Err("it is routed again, and its backend depends on the rest of its path");
    }
    Ok(first.clone().with_path(new_path))
}

fn takes_all_below(simulator: &HostSimulator, route: &Route, prefix: &str) -> bool {
    let below = Language::of(&format!("{}/.+", literal(prefix.as_bytes())));
    let mut earlier = simulator.host.routes.iter().take_while(|other| !std::ptr::eq(&***other, route));
    route.policies.routing.script.is_empty()
        && below.is_within(&Language::of(&faithful(&route.path)))
        && earlier.all(|other| below.is_apart_from(&Language::of(&faithful(&other.path))))
}

/// How the claim differs from the filter that stands for it. Each completes a sentence about the claim.
pub fn approximations<'a>(
    simulator: &HostSimulator<'a>,
    claim: &MatchCandidate<'a>,
    matcher: &Matcher,
) -> Vec<&'static str> {
    let sample = (!claim.steps.is_empty() && !claim.uses_policy)
        .then(|| samples(claim, matcher).into_iter().next())
        .flatten();
    let url = |end: &str| match simulator.outcome(claim, &format!("{}{end}", sample.as_ref()?)) {
        Outcome::Forward(_, url) | Outcome::Redirect(_, url, _) => Some(url),
        _ => None,
    };
    let Some(with_query) = url(QUERY) else { return Vec::new() };
    let path = destination(simulator, &with_query).map_or("", |(_, path)| path);
    let is_decoded = claim.copies_path() && url("%41").is_some_and(|url| url.ends_with('A'));
    let is_prefix = matches!(matcher, Matcher::Prefix(_));
    let drops_slash = is_prefix && claim.copies_path() && url("/").is_some_and(|url| !url.ends_with('/'));
    let all = [
        (drops_slash, "dropped a final slash, which is now kept"),
        (
            matches!(matcher, Matcher::Exact(_)) && claim.copies_path(),
            "passed on a path as it was sent, and an Exact match passes on one variant",
        ),
        (!with_query.ends_with(QUERY), "dropped the query, which is now kept"),
        (with_query.starts_with("//") || path.contains("//"), "made a doubled slash, which is now single"),
        (is_decoded, "normalised the path that it passed on, which now keeps the client's escapes"),
    ];
    all.into_iter().filter_map(|(is_so, what)| is_so.then_some(what)).collect()
}

/// The redirect to HTTPS, if the route has one.
pub fn upgrade(route: &Route) -> Option<Effect<'_>> {
    let status_code = redirect_status(route.policies.routing.https_redirect.as_ref()?.status.as_u16());
    Some(Effect::Redirect(
        UrlChange { scheme: Some("https".into()), status_code, ..UrlChange::default() },
        Some(route),
    ))
}

impl<'a> Effect<'a> {
    /// The same effect, as a match on that one path would say it.
    pub fn on(&self, matcher: &Matcher, path: &[u8]) -> Self {
        let path = encode(path);
        self.clone().with_path(changed(&path, apply(self.new_path(), matcher, &path)))
    }

    pub fn replaces_prefix(&self) -> bool {
        self.new_path().is_some_and(|path| path.replace_prefix_match.is_some())
    }

    fn new_path(&self) -> Option<&PathModifier> {
        match self {
            Self::Forward(_, path) | Self::Redirect(UrlChange { path, .. }, _) => path.as_ref(),
            Self::Scripted(_) | Self::Nothing => None,
        }
    }

    fn with_path(mut self, new: Option<PathModifier>) -> Self {
        if let Self::Forward(_, path) | Self::Redirect(UrlChange { path, .. }, _) = &mut self {
            *path = new;
        }
        self
    }

    /// In all but the path.
    fn is_like(&self, other: &Self) -> bool {
        match (self.clone().with_path(None), other.clone().with_path(None)) {
            (Self::Forward(one, _), Self::Forward(other, _)) => std::ptr::eq(one, other),
            (Self::Redirect(one, _), Self::Redirect(other, _)) => one == other,
            (one, other) => matches!((one, other), (Self::Nothing, Self::Nothing)),
        }
    }
}

/// Encoded, the most telling first. A prefix's bare forms are left to matches of their own.
fn samples(claim: &MatchCandidate, matcher: &Matcher) -> Vec<String> {
    match matcher {
        Matcher::Exact(path) => vec![encode(path)],
        Matcher::Prefix(prefix) => [DEEP, "/x"].map(|rest| encode(prefix) + rest).into(),
        Matcher::Regex(_) if claim.steps.is_empty() => vec![DEEP.to_owned()],
        Matcher::Regex(regex) => {
            let language = Language::of(regex);
            let shapes = ["(/[^/]+)*/Some/deeper/path", "(/[^/]+)+/?", "(/[^/]+){3,}", "/"];
            let found = shapes.iter().filter_map(|shape| language.common_path(&Language::of(shape)));
            let guesses = [DEEP, "x", ""].map(|rest| [claim.path.required_start(), rest.as_bytes()].concat());
            let paths = found.chain(guesses).filter(|path| claim.path.matches(path) == Ok(true));
            let is_normal = |path: &Vec<u8>| {
                let normal = NormalPath::of(encode(path).as_bytes());
                path.starts_with(b"/") && normal.is_ok_and(|it| it.is_none_or(|it| it.as_bytes() == path))
            };
            paths.filter(is_normal).map(|path| encode(&path)).collect()
        }
    }
}

fn exactly<'a>(simulator: &HostSimulator<'a>, claim: &MatchCandidate<'a>, path: &str) -> Said<Effect<'a>> {
    let new_path = |url: &str| match replacement(&url.replace("//", "/")) {
        _ if url == path => Ok(None),
        _ if url.contains(['?', '#']) => Err("no filter can add a query or a fragment"),
        Some(url) if url.len() <= MAX_PATH_BYTES => Ok(changed(path, url.to_owned())),
        _ => Err("no filter can have its new path"),
    };
    match simulator.outcome(claim, path) {
        Outcome::Forward(route, _) if simulator.is_restricted(route) && !claim.uses_policy => {
            Err("it is routed again, to a restricted path")
        }
        Outcome::Forward(route, target) => Ok(Effect::Forward(route, new_path(&target)?)),
        Outcome::Upgrade(route) => upgrade(route).ok_or(NO_FILTER),
        Outcome::Redirect(status, location, route) => {
            let (redirect, rest) =
                destination(simulator, &location).ok_or("no filter can name where it redirects to")?;
            let redirect =
                UrlChange { path: new_path(rest)?, status_code: redirect_status(status), ..redirect };
            Ok(Effect::Redirect(redirect, route))
        }
        Outcome::Respond(Reason::NoRoute) if claim.route.is_some_and(|it| it.origin.rule.is_fallback()) => {
            Ok(Effect::Nothing)
        }
        Outcome::Respond(Reason::UnsupportedBackend) => Err("its backend is not a Service that can be used"),
        Outcome::Respond(_) => Err("no filter can make a response of its own"),
    }
}

/// What a location changes before its path, and the rest of it.
fn destination<'l>(simulator: &HostSimulator, location: &'l str) -> Option<(UrlChange, &'l str)> {
    if location.starts_with('/') {
        return Some((UrlChange::default(), location));
    }
    let (scheme, rest) = location.split_once("://")?;
    let (scheme, usual_port) =
        [("http", 80_u16), ("https", 443)].into_iter().find(|(known, _)| *known == scheme)?;
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (host, port) = match authority.split_once(':') {
        Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)?),
        None => (authority, usual_port),
    };
    let hostname = Some(host.to_ascii_lowercase()).filter(|host| *host != simulator.name);
    let is_own_scheme = (scheme == "https") == simulator.is_secure;
    let is_fixed = |host: &Name| is_dns_name(host) && !host.contains(".invalid");
    let redirect = UrlChange {
        scheme: (hostname.is_some() || !is_own_scheme).then(|| scheme.into()),
        port: (port != usual_port).then_some(port.into()),
        hostname: hostname.map(Name::from),
        ..UrlChange::default()
    };
    redirect.hostname.as_ref().is_none_or(is_fixed).then_some((redirect, rest))
}

fn redirect_status(status: u16) -> Option<i32> {
    Some(if matches!(status, 301..=303 | 307 | 308) { status.into() } else { 302 })
}

fn changed(path: &str, result: String) -> Option<PathModifier> {
    (result != path).then(|| PathModifier::full_path(&result))
}

fn apply(new_path: Option<&PathModifier>, matcher: &Matcher, path: &str) -> String {
    match (new_path, matcher) {
        (Some(PathModifier { replace_full_path: Some(full), .. }), _) => full.to_string(),
        (Some(PathModifier { replace_prefix_match: Some(replacement), .. }), Matcher::Prefix(prefix)) => {
            let rest = path.strip_prefix(&encode(prefix)).unwrap_or(path);
            let result = [replacement.trim_end_matches('/'), rest].concat();
            if result.is_empty() { "/".to_owned() } else { result }
        }
        _ => path.to_owned(),
    }
}
