//! Hosts that many Ingresses share, each with only some plain paths. A change there merges a few routes again.
//!
//! Such Ingresses affect each other in two ways: through paths that are equal but for a final slash, and through the
//! oldest of each kind, the *leaders*, which settle the host's owner, dialect and certificate.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashSet;
use postern_core::spec::{Host, HostPattern, Name, PathMatch, Route, prefetch};

use super::index::{self, Index};
use crate::Dialect;
use crate::context::Context;
use crate::ingress::ownership::seniority;
use crate::ingress::translate::{HostRule, Translated};
use crate::ingress::{nginx, standard};

/// With fewer Ingresses, merging the whole host costs no more.
pub(super) const MIN_INGRESSES: usize = 4;

#[derive(Clone)]
pub(super) struct LargeHost {
    pub leaders: Vec<Arc<Translated>>,
    pub paths: Index,
}

/// Routes are sorted by this, and then by the seniority of their Ingress.
type Rank = (u8, Reverse<usize>, u8);

/// nginx's redirects that add a slash.
const FIRST: Rank = (0, Reverse(0), 0);
/// A default backend, in the standard dialect.
const LAST: Rank = (u8::MAX, Reverse(0), 0);

impl LargeHost {
    /// `ingresses` are all that name the host, oldest first.
    pub fn new(host: &HostPattern, ingresses: &[&Arc<Translated>], context: &Context) -> Option<Self> {
        let leaders = leaders(host, ingresses, context).filter(|_| ingresses.len() >= MIN_INGRESSES)?;
        let mut paths = Index::default();
        ingresses.iter().for_each(|ingress| paths.insert(path_hashes(host, ingress), ingress));
        Some(Self { leaders, paths })
    }

    /// Whether the host's other Ingresses can stay as they are, beside these new versions of some.
    pub fn is_undisturbed_by(
        &self,
        host: &HostPattern,
        some: &[&Arc<Translated>],
        context: &Context,
    ) -> bool {
        let is_same = |(old, new): (&Arc<Translated>, &Arc<Translated>)| {
            let role = |it: &Translated| {
                let standing = rules(host, it).next().map(|rule| it.standing.hosts[rule.position as usize]);
                (it.ingress.key(), it.ingress.metadata.created, it.standing.dialect, standing)
            };
            role(old) == role(new) && old.ingress.spec.tls == new.ingress.spec.tls
        };
        leaders(host, some, context)
            .is_some_and(|new| new.len() == self.leaders.len() && self.leaders.iter().zip(&new).all(is_same))
    }

    /// Those that must be merged together with `ingress`. Every path depends on whether the host has a `/`.
    pub fn neighbours(&self, host: &HostPattern, ingress: Option<&Translated>) -> Vec<&Arc<Translated>> {
        let paths = ingress.into_iter().flat_map(|ingress| path_hashes(host, ingress));
        let paths = HashSet::from_iter(paths.chain([index::hash(&b""[..])]));
        paths.into_iter().flat_map(|hash| self.paths.get(hash)).chain(&self.leaders).collect()
    }

    /// `whole`, with the routes of `part` in place of those that came from the `replaced` Ingresses. `old` and `new`
    /// give the Ingress of a route of each.
    pub fn splice<'a>(
        &self,
        (whole, old): (&Arc<Host>, impl Fn(&Route) -> Option<&'a Arc<Translated>>),
        (part, new): (&Host, impl Fn(&Route) -> Option<&'a Arc<Translated>>),
        replaced: &[&Arc<Translated>],
    ) -> Arc<Host> {
        let dialect =
            rules(&whole.pattern, &self.leaders[0]).next().map_or(Dialect::Standard, |rule| rule.dialect);
        let age =
            |ingress: Option<&Arc<Translated>>| ingress.map(|it| seniority(&it.ingress, it.standing.dialect));
        let range = |wanted: Rank, ingress: Option<&Arc<Translated>>| {
            let wanted_age = age(ingress);
            let order = |route: &Route| {
                rank(route, dialect).cmp(&wanted).then_with(|| age(old(route)).cmp(&wanted_age))
            };
            whole.routes.partition_point(|it| order(it).is_lt())
                ..whole.routes.partition_point(|it| order(it).is_le())
        };
        let mut removed =
            Vec::from_iter(whole.routes.partition_point(|it| rank(it, dialect) < LAST)..whole.routes.len());
        for ingress in replaced {
            let routes = rules(&whole.pattern, ingress).flat_map(|rule| rule.routes.iter().chain(&rule.root));
            let ranks = routes.map(|route| rank(route, dialect)).chain([FIRST]);
            removed.extend(ranks.flat_map(|rank| range(rank, Some(ingress))));
        }
        removed.sort_unstable();
        removed.dedup();

        let mut added =
            part.routes.iter().map(|route| (range(rank(route, dialect), new(route)).start, route)).peekable();
        // How many of the routes that stay come before a position.
        let place = |position: usize| position - removed.partition_point(|other| *other < position);
        let before = removed.iter().map(|position| (place(*position), &whole.routes[*position]));
        if before.eq(added.clone().map(|(position, route)| (place(position), route)))
            && (&whole.policies, &whole.tls, &whole.note) == (&part.policies, &part.tls, &part.note)
        {
            return whole.clone();
        }
        let (mut host, mut removed) =
            (Host { routes: Vec::new(), ..part.clone() }, removed.into_iter().peekable());
        host.routes.reserve_exact(whole.routes.len() + part.routes.len() - removed.len());
        prefetch(&whole.routes);
        for (position, route) in whole.routes.iter().enumerate() {
            while let Some((_, new)) = added.next_if(|(before, _)| *before <= position) {
                host.routes.push(new.clone());
            }
            if removed.next_if_eq(&position).is_none() {
                host.routes.push(route.clone());
            }
        }
        host.routes.extend(added.map(|(_, route)| route.clone()));
        Arc::new(host)
    }
}

pub(super) fn path_hashes<'a>(
    host: &'a HostPattern,
    ingress: &'a Translated,
) -> impl Iterator<Item = u64> + 'a {
    rules(host, ingress).flat_map(|rule| &rule.routes).map(|route| {
        let start = route.path.required_start();
        index::hash(&start[..start.iter().rposition(|byte| *byte != b'/').map_or(0, |last| last + 1)])
    })
}

fn rules<'a>(host: &'a HostPattern, ingress: &'a Translated) -> impl Iterator<Item = &'a HostRule> {
    ingress.rules.iter().filter(move |rule| rule.host == *host)
}

/// `None` unless all are plain.
pub(super) fn leaders(
    host: &HostPattern,
    ingresses: &[&Arc<Translated>],
    context: &Context,
) -> Option<Vec<Arc<Translated>>> {
    let mut kinds = HashSet::<(&Name, _, _)>::default();
    let leaders = ingresses.iter().filter(|it| {
        kinds.insert((it.namespace(), &it.ingress.spec.tls, it.standing.dialect == Dialect::Standard))
    });
    let are_plain = !context.globals.has_snippets() && ingresses.iter().all(|it| is_plain(host, it, context));
    are_plain.then(|| leaders.map(|leader| Arc::clone(leader)).collect())
}

/// Whether it has no say in the routes of the host's other Ingresses, nor they in its own, but as described above.
fn is_plain(host: &HostPattern, translated: &Translated, context: &Context) -> bool {
    let Translated { ingress, host_wide, is_canary, snippets, standing, .. } = translated;
    let has_plain_routes = |rule: &HostRule| {
        rule.routes.iter().chain(&rule.root).all(|route| {
            let is_regex_mode =
                rule.dialect == Dialect::IngressNginx && matches!(route.path, PathMatch::Pattern(_));
            !is_regex_mode && !standard::is_cover(route) && route.policies.access.external_auth.is_none()
        })
    };
    (host_wide.is_none() && !is_canary && snippets.is_empty() && standing.over_limit.is_none())
        && (ingress.spec.default_backend.is_none()
            && context.store.last_good().tls(&ingress.key()).is_empty())
        && rules(host, translated).next().is_some()
        && rules(host, translated).all(has_plain_routes)
}

fn rank(route: &Route, dialect: Dialect) -> Rank {
    match dialect {
        Dialect::Standard if route.origin.rule.is_fallback() => LAST,
        Dialect::Standard => {
            let (length, kind) = standard::precedence(route);
            (1, length, kind)
        }
        Dialect::IngressNginx if nginx::is_slash_redirect(route) => FIRST,
        Dialect::IngressNginx => (
            if matches!(route.path, PathMatch::Exact(_)) { 1 } else { 2 },
            Reverse(nginx::plain_length(route)),
            0,
        ),
    }
}
