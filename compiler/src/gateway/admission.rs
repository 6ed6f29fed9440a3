//! What a route can lose to more senior ones: its namespace's quota, and a host name to the other kind.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use postern_core::spec::{HostPattern, Name};

use super::error::ConditionError;
use super::routes::Translated;
use super::{ListenerId, Status, attach};
use crate::context::Report;
use crate::objects::Kind;
use crate::{Code, Field};

/// The host names of one kind's routes on one listener.
#[derive(Default)]
struct Names<'a> {
    exact: HashSet<&'a HostPattern>,
    wildcards: Vec<&'a HostPattern>,
}

/// The routes less what they lose, the most senior first. Their statuses are added in the order of `routes`.
pub(super) fn admit(
    routes: &[Arc<Translated>],
    limit: usize,
    statuses: &mut Vec<Arc<Status>>,
    report: &mut Report,
) -> Vec<Arc<Translated>> {
    let mut order =
        Vec::from_iter(routes.iter().map(|route| route.resource().metadata.created).zip(0_usize..));
    // The cheap sort leaves little for the full one to do.
    order.sort_unstable();
    order.sort_by(|a, b| routes[a.1].resource().seniority(routes[b.1].resource()));
    let admitted = judge(order.iter().map(|(_, position)| &routes[*position]), limit, report);
    let first = statuses.len();
    statuses.extend(routes.iter().map(|route| route.status.clone()));
    for ((_, position), route) in order.iter().zip(&admitted) {
        statuses[first + position] = route.status.clone();
    }
    admitted
}

fn judge<'a>(
    routes: impl ExactSizeIterator<Item = &'a Arc<Translated>> + Clone,
    limit: usize,
    report: &mut Report,
) -> Vec<Arc<Translated>> {
    let has_grpc = routes.clone().any(|route| route.resource().kind == Kind::GrpcRoute);
    let mut by_namespace: HashMap<&Name, usize> = HashMap::default();
    let mut taken: HashMap<(ListenerId, Kind), Names> = HashMap::default();
    let mut admitted = Vec::with_capacity(routes.len());
    for route in routes {
        let (resource, size) = (route.resource(), route.attachments.first().map_or(0, |it| it.routes.len()));
        let used = by_namespace.entry(&resource.metadata.namespace).or_default();
        if *used + size > limit {
            let cause = format!("its namespace would have more than {limit} routes, so it is not served");
            let fix = "remove some, or raise `--max-routes-per-namespace`";
            let error = ConditionError::new("UnsupportedValue", Code::TooManyRoutes, cause, fix);
            let error = error.of(resource, Field::Other("spec.rules".into())).reported(report);
            admitted.push(Arc::new(route.without(|_| true, &error)));
            continue;
        }
        *used += size;

        let named = || route.hosts().filter(|_| has_grpc && route.names_hosts);
        let competitor = if resource.kind == Kind::GrpcRoute { Kind::HttpRoute } else { Kind::GrpcRoute };
        let lost = Vec::from_iter(
            named()
                .filter(|(id, host, _)| taken.get(&(*id, competitor)).is_some_and(|names| names.meet(host))),
        );
        let is_lost = |listener: ListenerId| lost.iter().any(|(id, ..)| *id == listener);
        for (id, host, _) in named().filter(|(id, ..)| !is_lost(*id)) {
            taken.entry((id, resource.kind)).or_default().add(host);
        }
        admitted.push(match lost.first() {
            None => route.clone(),
            Some((_, host, _)) => {
                let cause = format!(
                    "an older {} has `{host}` on the same listener, so this is not served there",
                    competitor.name()
                );
                let fix = "use another host name, or put both kinds of traffic in HTTPRoutes";
                let error = ConditionError::new("NotAllowedByListeners", Code::RouteNotAttached, cause, fix);
                Arc::new(route.without(
                    is_lost,
                    &error.of(resource, Field::Other("spec.hostnames".into())).reported(report),
                ))
            }
        });
    }
    admitted
}

impl<'a> Names<'a> {
    fn add(&mut self, name: &'a HostPattern) {
        match name {
            HostPattern::Exact(_) => drop(self.exact.insert(name)),
            _ => self.wildcards.push(name),
        }
    }

    fn meet(&self, name: &HostPattern) -> bool {
        let meets = |other: &&HostPattern| attach::intersection(name, other).is_some();
        self.wildcards.iter().any(meets)
            || if let HostPattern::Exact(_) = name {
                self.exact.contains(name)
            } else {
                self.exact.iter().any(meets)
            }
    }
}
