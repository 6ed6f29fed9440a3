//! A host's entries as the rules of routes: by owner and scheme, and split where the API has a limit.

use std::collections::BTreeMap;

use postern_core::spec::{HttpVersion, Name, ObjectRef};

use super::manifest::{Content, Manifest};
use super::order::{About, Entry};
use super::paths::Matcher;
use super::shield::Shield;
use crate::NamespacedName;
use crate::objects::Kind;
use crate::objects::gateway::{Filter, Match, MethodMatch, NamedValue, Reference, RouteRule, RouteSpec};

const MAX_RULES: usize = 16;
pub(super) const MAX_RULE_MATCHES: usize = 64;
const MAX_ROUTE_MATCHES: usize = 127;
const ACME_CHALLENGE: &[u8] = b"/.well-known/acme-challenge/";

/// All that one route holds, but its name and its parents.
#[derive(Clone, Debug, PartialEq)]
pub struct RuleSet {
    /// The Ingress whose paths these are, and whose namespace the route belongs in. For the global default backend,
    /// it is that Service.
    pub owner: ObjectRef,
    /// As Gateway API writes it. Without one, the route is for every host.
    pub hostname: Option<Name>,
    pub schemes: Schemes,
    /// Counts from 0 among the sets with the same owner, hostname and schemes.
    pub part: usize,
    pub is_grpc: bool,
    pub rules: Vec<RouteRule>,
}

/// The listeners that a route is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Schemes {
    Both,
    Https,
    /// Usually a redirect to HTTPS.
    Http,
}

impl RuleSet {
    pub fn route(&self, name: Name, parent_refs: Box<[Reference]>) -> Manifest {
        let hostnames = self.hostname.iter().cloned().collect();
        let spec = RouteSpec { parent_refs, hostnames, rules: Some(self.rules[..].into()) };
        Manifest {
            kind: if self.is_grpc { Kind::GrpcRoute } else { Kind::HttpRoute },
            key: NamespacedName::new(self.owner.namespace.clone(), name),
            content: Content::Route { spec },
        }
    }

    /// Those that its rules name. One may come twice.
    pub fn policies(&self) -> impl Iterator<Item = Manifest> {
        self.rules.iter().filter_map(|rule| {
            let key = NamespacedName::new(self.owner.namespace.clone(), rule.extension()?.clone());
            Some(Manifest {
                kind: Kind::RoutePolicy,
                key,
                content: Content::Policy { spec: rule.policy.clone()? },
            })
        })
    }

    /// Whether it serves an ACME challenge, which must be reachable without TLS.
    pub fn has_challenge(&self) -> bool {
        let mut paths = self.rules.iter().flat_map(|rule| &rule.matches).filter_map(|it| it.path.parts());
        paths.any(|(kind, path)| {
            kind != "RegularExpression" && format!("{path}/").as_bytes().starts_with(ACME_CHALLENGE)
        })
    }
}

/// The rules of one scheme.
pub struct Side {
    /// Each inner list is one route's.
    by_owner: BTreeMap<ObjectRef, Vec<Vec<RouteRule>>>,
    pub is_grpc: bool,
    /// The owner and label of each entry that is refused, since no route could hold its shield too.
    pub crowded_out: Vec<(ObjectRef, String)>,
}

impl Side {
    /// `only_for` is a further test on the requests that are not refused.
    pub fn new(entries: &[Entry], only_for: Option<&NamedValue>, shield: &Shield, may_be_grpc: bool) -> Self {
        let is_grpc = may_be_grpc && !entries.is_empty() && entries.iter().all(is_grpc);
        let mut merged = Vec::<(&Entry, Vec<&Matcher>)>::new();
        for entry in entries {
            let joins = |(first, matchers): &&mut (&Entry, Vec<&Matcher>)| {
                (&first.about.owner, &first.rules, &first.comment)
                    == (&entry.about.owner, &entry.rules, &entry.comment)
                    && !entry.replaces_prefix()
                    && !is_grpc
                    && matchers.len() < MAX_RULE_MATCHES.min(MAX_ROUTE_MATCHES / entry.rules.len())
            };
            match entry.comment.as_ref().and_then(|_| merged.iter_mut().find(joins)) {
                Some((_, matchers)) => matchers.push(&entry.matcher),
                None => merged.push((entry, vec![&entry.matcher])),
            }
        }
        let (mut by_owner, mut crowded_out) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (entry, matchers) in merged {
            let rules = entry.rules.iter().map(|rule| {
                let mut headers = rule.matches.first().map_or(Vec::new(), |it| it.headers.to_vec());
                headers.extend(only_for.filter(|_| *rule != RouteRule::default()).cloned());
                let anywhere = Match { headers: headers.into(), ..Match::default() };
                let matches = matchers.iter().map(|matcher| match is_grpc {
                    true => Match { method: grpc_method(matcher).flatten(), ..anywhere.clone() },
                    false => Match { path: matcher.written(), ..anywhere.clone() },
                });
                let matches = matches.filter(|it| *it != Match::default()).collect();
                let timeouts = rule.timeouts.clone().filter(|_| !is_grpc);
                RouteRule {
                    comment: entry.comment.as_deref().map(Name::from),
                    matches,
                    timeouts,
                    ..rule.clone()
                }
            });
            let (mut rules, About { owner, label, .. }) = (Vec::from_iter(rules), &entry.about);
            if !fits(&shield.around(&rules)) {
                let comment =
                    Some("Not served, because its route cannot close every restricted path too.".into());
                let matches = rules.pop().unwrap_or_default().matches;
                rules = vec![RouteRule { comment, matches, ..RouteRule::default() }];
                crowded_out.push((owner.clone(), label.clone()));
            }
            by_owner.entry(owner.clone()).or_default().push(rules);
        }
        let mut by_owner =
            BTreeMap::from_iter(by_owner.into_iter().map(|(owner, groups)| (owner, split(groups, shield))));
        Shield::outrank_copies(by_owner.values_mut().flatten().flatten());
        Self { by_owner, is_grpc, crowded_out }
    }
}

/// An owner whose rules are the same over both schemes gets one route for both.
pub fn join(hostname: Option<&Name>, mut http: Side, https: Option<Side>) -> Vec<RuleSet> {
    let mut all = Vec::new();
    let rest = if https.is_some() { Schemes::Http } else { Schemes::Both };
    if let Some(Side { by_owner, is_grpc, .. }) = https {
        for (owner, groups) in by_owner {
            let is_same = http.is_grpc == is_grpc && http.by_owner.get(&owner) == Some(&groups);
            if is_same {
                http.by_owner.remove(&owner);
            }
            all.push((owner, if is_same { Schemes::Both } else { Schemes::Https }, is_grpc, groups));
        }
    }
    all.extend(http.by_owner.into_iter().map(|(owner, groups)| (owner, rest, http.is_grpc, groups)));
    let sets = all.into_iter().flat_map(|(owner, schemes, is_grpc, groups)| {
        let set = move |(part, rules)| RuleSet {
            owner: owner.clone(),
            hostname: hostname.cloned(),
            schemes,
            part,
            is_grpc,
            rules,
        };
        groups.into_iter().enumerate().map(set)
    });
    sets.collect()
}

/// Takes the number of matches in each rule.
pub fn fits_a_route(rules: impl ExactSizeIterator<Item = usize>) -> bool {
    rules.len() <= MAX_RULES && rules.sum::<usize>() <= MAX_ROUTE_MATCHES
}

fn fits(rules: &[RouteRule]) -> bool {
    fits_a_route(rules.iter().map(|rule| rule.matches.len()))
}

/// The rules of one group stay in one route, since their order decides.
fn split(groups: Vec<Vec<RouteRule>>, shield: &Shield) -> Vec<Vec<RouteRule>> {
    let mut routes = Vec::<Vec<RouteRule>>::new();
    for group in groups {
        match routes.last_mut().filter(|rules| fits(&shield.around(&[&rules[..], &group].concat()))) {
            Some(rules) => rules.extend(group),
            None => routes.push(group),
        }
    }
    routes.iter().map(|rules| shield.around(rules)).collect()
}

fn is_grpc(entry: &Entry) -> bool {
    let target = entry.about.route().and_then(|route| route.targets().first());
    let is_for_http = |filter: &Filter| {
        filter.url_rewrite.is_some() || filter.cors.is_some() || filter.external_auth.is_some()
    };
    target.is_some_and(|target| target.transport.version == HttpVersion::Http2)
        && grpc_method(&entry.matcher).is_some()
        && !entry.about.fails_closed
        && !entry.rules.iter().flat_map(|rule| &rule.filters).any(is_for_http)
}

/// The inner `None` is every method.
fn grpc_method(matcher: &Matcher) -> Option<Option<Box<MethodMatch>>> {
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let (Matcher::Exact(path) | Matcher::Prefix(path)) = matcher else { return None };
    let (service, method) = match str::from_utf8(path).ok()?.split('/').collect::<Vec<_>>()[..] {
        [""] => return Some(None),
        ["", service] if matches!(matcher, Matcher::Prefix(_)) => (service, None),
        ["", service, method] if is_word(method) => (service, Some(method.into())),
        _ => return None,
    };
    service
        .split('.')
        .all(is_word)
        .then(|| Some(MethodMatch::Grpc { r#type: None, service: Some(service.into()), method }.into()))
}
