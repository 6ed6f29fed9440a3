//! Compares two tables on a set of requests. What depends only on the two routes is worked out once for each pair.

use std::ptr;

use foldhash::HashMap;
use postern_core::spec::{Host, Reason, Route};

use super::access::{self, AccessChange};
use super::matching::Kinship;
use super::report::{Change, Kind, Report, View, counted};
use super::simulation::{SimulatedRequest, query, same_backends};
use super::transport::Transport;
use super::{Table, gateways, headers, outcome, ports};
use crate::requests::{Progress, Requests};

/// The hosts and routes by identity, then the request's port, whether it is HTTPS, and whether both sides forward it.
type PairKey = ([(Option<*const Host>, Option<*const Route>); 2], u16, bool, bool);

struct Pair<'a> {
    kinship: Kinship<'a>,
    same_backends: bool,
    access: Vec<AccessChange>,
    /// To headers and delivery. They count only if the request fares the same otherwise.
    lesser: Vec<Change>,
}

pub fn compare<'a>(old: &'a Table, new: &'a Table, requests: &'a Requests) -> Report<'a> {
    let (mut report, all) = (Report::new(requests), requests.sorted());
    let (mut pairs, mut transport) = (HashMap::<PairKey, Pair>::default(), Transport::default());
    let (mut redirected, mut closed, mut unrouted) = (0, 0, 0);
    let mut progress = Progress::new("Comparing", all.len() as u64);
    for (request, count) in all {
        let query = query(request);
        let courses @ [before, after] =
            [&SimulatedRequest::new(old, &query), &SimulatedRequest::new(new, &query)];
        let identities = courses
            .map(|simulated| (simulated.host().map(ptr::from_ref), simulated.route().map(ptr::from_ref)));
        let key = (identities, query.port, query.is_https(), before.is_forwarded() && after.is_forwarded());
        let pair = pairs.entry(key).or_insert_with(|| {
            let forwards = |simulated: &SimulatedRequest| {
                simulated.route().is_some_and(|route| !route.targets().is_empty())
            };
            // Between two Gateways, timeouts and retries are what a rule says and no dialect's default.
            if courses.into_iter().all(forwards) && !courses.into_iter().all(SimulatedRequest::is_gateway) {
                transport.observe(before.policies(), after.policies());
            }
            Pair::new(before, after, query.is_https())
        });
        report.add(request, count, [View::Table(old), View::Table(new)], pair.changes(before, after));
        match courses.map(SimulatedRequest::reason) {
            _ if courses.into_iter().any(SimulatedRequest::is_sent_to_https) => {
                redirected += count * u64::from(!requests.has_over_https(request));
            }
            [Some(Reason::RouteClosed), Some(Reason::RouteClosed)] => closed += count,
            [Some(Reason::NoRoute), Some(Reason::NoRoute)] if !requests.are_probes => unrouted += count,
            _ => {}
        }
        progress.advance(1);
    }
    let blind_spots = [
        (
            redirected,
            "Redirected to HTTPS, so not compared further",
            "; `--scheme https` reads a log as HTTPS",
        ),
        (closed, "Closed with a 503 on both sides, so not compared further", "; `postern check` says why"),
        (unrouted, "Without a route on either side", "; if that is a surprise, check `--host`"),
    ];
    for (count, what, fix) in blind_spots.into_iter().filter(|(count, ..)| *count > 0) {
        report.notes.push(format!("{what}: {}{fix}", counted(count, "request")));
    }
    report
        .notes
        .extend([("old", old), ("new", new)].into_iter().filter_map(|(side, table)| errors(side, table)));
    report.notes.extend(gateways::addresses(old, new).into_iter().chain(transport.notes()));
    report.ports = ports::changes(&old.model.spec, &new.model.spec);
    report.sorted()
}

fn errors(side: &str, table: &Table) -> Option<String> {
    let (first, count) = (table.errors().next()?, table.errors().count() as u64);
    Some(format!("The {side} side has {}, such as: {first}", counted(count, "error")))
}

impl<'a> Pair<'a> {
    fn new(old: &SimulatedRequest<'a>, new: &SimulatedRequest<'a>, is_https: bool) -> Self {
        let (kinship, owners) = (Kinship::of(old, new), outcome::owners(old, new));
        let is_forwarded = old.is_forwarded() && new.is_forwarded();
        let headers = headers::changes(old, new, is_https, is_forwarded).into_iter();
        let headers = headers.map(|change| match change.is_hsts {
            true => Change::new(Kind::Headers, outcome::hsts(old, new)),
            false => Change::new(Kind::Headers, format!("{} in {owners}", change.what)),
        });
        let delivery = if is_forwarded { outcome::delivery(old, new) } else { Vec::new() };
        let of_gateways = if is_forwarded { gateways::changes(old, new) } else { Vec::new() };
        let delivery = (delivery.into_iter().map(|what| (Kind::Delivery, what)).chain(of_gateways))
            .map(|(kind, what)| Change::new(kind, format!("{what} in {owners}")));
        Self {
            kinship,
            same_backends: same_backends(old, new),
            access: access::changes(old.rules(), new.rules(), old.is_gateway() != new.is_gateway()),
            lesser: headers.chain(delivery).collect(),
        }
    }

    fn changes(&self, old: &SimulatedRequest, new: &SimulatedRequest) -> Vec<Change> {
        let mut changes = self.outcome(old, new);
        if changes.is_empty() {
            changes.extend(self.lesser.iter().cloned());
        } else if matches!(self.kinship, Kinship::Same) {
            let is_comparable = old.is_forwarded() == new.is_forwarded();
            changes.extend(self.lesser.iter().filter(|_| is_comparable).cloned());
        }
        if new.is_forwarded() {
            changes.extend(self.access(old, new));
        }
        changes
    }

    fn outcome(&self, old: &SimulatedRequest, new: &SimulatedRequest) -> Vec<Change> {
        let moved = || self.kinship.cause(old);
        match (old.response_as_read(), new.response_as_read()) {
            (None, None) => {
                let backend = (!self.same_backends).then(|| {
                    Change::new(Kind::Backend, moved().unwrap_or_else(|| outcome::backend(old, new)))
                });
                let target = (old.target() != new.target())
                    .then(|| Change::new(Kind::Target, moved().unwrap_or_else(|| outcome::target(old, new))));
                backend.into_iter().chain(target).collect()
            }
            (before, after) if before == after => Vec::new(),
            (before, after) => {
                let redirects = before.iter().chain(&after).any(|(_, location)| location.is_some());
                let kind = if redirects { Kind::Redirect } else { Kind::Status };
                // The redirect comes first, and the rule that lies behind it is compared over HTTPS.
                let is_routed = old.route().is_some() && new.route().is_some();
                let https = outcome::https_redirect(old, new).filter(|_| is_routed && self.has_same_host());
                let cause = outcome::refusal(new).or(https).or_else(moved);
                vec![Change::new(kind, cause.unwrap_or_else(|| outcome::response(old, new)))]
            }
        }
    }

    fn access(&self, old: &SimulatedRequest, new: &SimulatedRequest) -> Vec<Change> {
        let refusal = match old.reason() {
            Some(Reason::RouteClosed) => Some("what was closed with a 503 is open"),
            Some(Reason::InvalidBackend | Reason::UnsupportedBackend) if old.backends().is_empty() => {
                Some("what a rule without backends refused is open")
            }
            Some(Reason::InvalidFilter) => {
                Some("what a filter that could not be honoured kept closed is open")
            }
            Some(Reason::FixedResponse)
                if new.is_gateway() && old.response().is_some_and(|it| it.0.as_u16() >= 400) =>
            {
                Some("what a snippet refused is open")
            }
            Some(Reason::AmbiguousPath) => Some("a path that also reads as a restricted one is let through"),
            _ => None,
        };
        let found = match refusal {
            Some(_) if new.rules().route.restricts_access() => Vec::new(),
            Some(what) => vec![(true, what)],
            None => self.access.iter().map(|change| (change.is_loss, &*change.what)).collect(),
        };
        let worded = |(is_loss, what): (bool, &str)| {
            let cause = match self.kinship.cause(old) {
                Some(cause) => format!("{what}: {cause}"),
                None => format!("{what} in {}", outcome::owners(old, new)),
            };
            Change::new(if is_loss { Kind::LostProtection } else { Kind::Access }, cause)
        };
        found.into_iter().filter(|(is_loss, _)| *is_loss || old.is_forwarded()).map(worded).collect()
    }

    fn has_same_host(&self) -> bool {
        !matches!(self.kinship, Kinship::OtherHost(_))
    }
}
