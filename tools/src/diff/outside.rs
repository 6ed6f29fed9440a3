//! Compares what a client sees, when a side is a running proxy or its saved answers.

use std::collections::BTreeMap;

use super::answers::is_safe;
use postern_core::spec::Reason;

use super::Table;
use super::answers::{Answer, Answers};
use super::headers::how;
use super::report::{Change, Kind, Report, View, counted};
use super::simulation::{SimulatedRequest, query};
use crate::explain::words;
use crate::requests::{Request, Requests};

const BLIND_SPOT: &str = "From outside, only the status, Location and the chosen headers can be seen: not which \
    backend answered, what it was sent, or what other clients would get";

#[derive(Clone, Copy)]
pub enum Seen<'a> {
    Table(&'a Table),
    Answers(&'a Answers),
}

pub fn compare<'a>(old: Seen<'a>, new: Seen<'a>, requests: &'a Requests) -> Report<'a> {
    let (mut report, mut left_out) = (Report::new(requests), BTreeMap::<&str, u64>::new());
    report.notes.push(BLIND_SPOT.to_owned());
    let headers = common_headers(old, new, &mut report.notes);
    for (request, count) in requests.sorted() {
        let compared = old.view(request).and_then(|old| Ok([old, new.view(request)?])).and_then(|views| {
            let predicted = views.map(|view| predict(view, request));
            let answer = |side: usize| match views[side] {
                View::Answer(answer) => Ok(answer),
                View::Table(_) => predicted[side]
                    .as_ref()
                    .ok_or("the table forwards them, and a backend may answer anything"),
            };
            let changes = match (answer(0), answer(1)) {
                (Ok(old), Err(why)) => vec![opened(old, views[1], request).ok_or(why)?],
                (old, new) => changes(request, old?, new?, &headers),
            };
            Ok((views, changes))
        });
        match compared {
            Ok((views, changes)) => report.add(request, count, views, changes),
            Err(why) => *left_out.entry(why).or_default() += count,
        }
    }
    let notes = left_out
        .into_iter()
        .map(|(why, count)| format!("Not compared: {}, because {why}", counted(count, "request")));
    report.notes.extend(notes);
    report.sorted()
}

impl<'a> Seen<'a> {
    /// Or why the side has nothing to say of such requests.
    fn view(self, request: &Request) -> Result<View<'a>, &'static str> {
        match self {
            Self::Table(table) => Ok(View::Table(table)),
            Self::Answers(_) if !is_safe(request) => Err("only GET and HEAD are sent"),
            Self::Answers(found) => (found.answers.get(request).map(View::Answer))
                .ok_or("a side has no address for their scheme, or no saved answer"),
        }
    }
}

/// A table's headers are not predicted.
fn common_headers<'a>(old: Seen<'a>, new: Seen<'a>, notes: &mut Vec<String>) -> Vec<&'a String> {
    let (Seen::Answers(old), Seen::Answers(new)) = (old, new) else {
        notes.push("Headers are compared only between two proxies".to_owned());
        return Vec::new();
    };
    let is_common = |name: &&String| old.headers.contains(name) && new.headers.contains(name);
    let lone = old.headers.iter().chain(&new.headers).filter(|name| !is_common(name));
    notes.extend(
        lone.map(|name| format!("Not compared: the header {name}, which only one side has recorded")),
    );
    old.headers.iter().filter(is_common).collect()
}

/// What a table would answer an untrusted peer, where no backend has a say in that.
fn predict(view: View, request: &Request) -> Option<Answer> {
    let View::Table(table) = view else { return None };
    let simulated = SimulatedRequest::new(table, &query(request));
    // An address list comes before a password, and may or may not admit whoever runs this.
    let is_certain = |reason: &Reason| {
        *reason == Reason::AddressDenied || simulated.policies().access.addresses.is_empty()
    };
    let refusal = simulated.trace.refusal.filter(is_certain).map(|reason| (reason.status(), None));
    let (status, location) = simulated.response().or(refusal)?;
    let location = location.map(|location| words::bytes(location.as_bytes()));
    Some(Answer { status: Some(status.as_u16()), location, ..Answer::default() })
}

/// The refusal may have been the backend's own, but it is too grave to leave out.
fn opened(old: &Answer, new: View, request: &Request) -> Option<Change> {
    let (View::Table(table), Some(status @ (401 | 403))) = (new, old.status) else { return None };
    let cause = format!(
        "the answer was {status} and the new route has no access rule; check that its backend refuses"
    );
    let is_open = !SimulatedRequest::new(table, &query(request)).policies().restricts_access();
    is_open.then(|| Change::new(Kind::LostProtection, cause))
}

fn changes(request: &Request, old: &Answer, new: &Answer, headers: &[&String]) -> Vec<Change> {
    let (before, after) = match (old.status, new.status) {
        (Some(before), Some(after)) => (before, after),
        (before, after) => {
            let side =
                before.map(|_| "the new side").or(after.map(|_| "the old side")).unwrap_or("either side");
            return vec![Change::new(Kind::Status, format!("no answer came from {side}"))];
        }
    };
    let [from, to] =
        [old, new].map(|answer| answer.location.as_deref().map(|location| absolute(location, request)));
    let describe = |status: u16, location: &Option<String>| match location {
        Some(location) => format!("{status} to {}", destination(location, request)),
        None => status.to_string(),
    };
    let (was, is) = (describe(before, &from), describe(after, &to));
    if was != is {
        let kind = match (before, after) {
            (401 | 403, 200..300) => Kind::LostProtection,
            _ if from.is_some() || to.is_some() => Kind::Redirect,
            _ => Kind::Status,
        };
        return vec![Change::new(kind, format!("the answer was {was}, and is now {is}"))];
    }
    let location =
        (from != to).then(|| Change::new(Kind::Redirect, format!("the {was} has another path or query")));
    let header = |name: &&String| {
        let (before, after) = (old.headers.get(*name), new.headers.get(*name));
        let cause = || format!("the response header {name} {}", how(before.is_some(), after.is_some()));
        (before != after).then(|| Change::new(Kind::Headers, cause()))
    };
    location.into_iter().chain(headers.iter().filter_map(header)).collect()
}

/// A client reads `/a` and `http://host/a` alike.
fn absolute(location: &str, request: &Request) -> String {
    match location.as_bytes() {
        [b'/', b'/', ..] => format!("{}:{location}", request.scheme().name()),
        [b'/', ..] => format!("{}://{}{location}", request.scheme().name(), request.host()),
        _ => location.to_owned(),
    }
}

/// Where a redirect leads, in words that many requests can share.
fn destination<'a>(location: &'a str, request: &Request) -> &'a str {
    let Some((scheme, rest)) = location.split_once("://") else { return "a relative path" };
    let host = rest.split(['/', '?', '#']).next().unwrap_or_default();
    match (host == request.host(), scheme) {
        (true, _) if scheme == request.scheme().name() => "the same host",
        (true, "https") => "HTTPS",
        _ => &location[..scheme.len() + "://".len() + host.len()],
    }
}
