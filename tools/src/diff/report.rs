//! The result of a comparison. Its JSON is released behaviour.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashSet;
use serde::{Serialize, Serializer};

use super::Table;
use super::answers::Answer;
use super::simulation::{SimulatedRequest, query};
use crate::explain::Explanation;
use crate::explain::words::HIDDEN;
use crate::requests::{Request, Requests, Unreadable};

#[derive(Serialize)]
pub struct Report<'a> {
    /// Those compared, with their repeats.
    pub requests: u64,
    pub distinct: u64,
    /// Whether the requests were made from the routes.
    pub probes: bool,
    /// Lost access rules first, then the most frequent.
    pub differences: Vec<Difference<'a>>,
    /// The TCP and UDP ports that differ, each in a sentence.
    pub ports: Vec<String>,
    pub unreadable: Vec<&'a Unreadable>,
    pub notes: Vec<String>,
    /// Many requests share a few causes.
    #[serde(skip)]
    causes: HashSet<Rc<str>>,
}

pub struct Difference<'a> {
    pub request: &'a Request,
    pub count: u64,
    /// Old, then new.
    pub views: [View<'a>; 2],
    /// Never empty, and the gravest first.
    pub changes: Vec<Change>,
}

/// One side of a difference. A table explains a request only when it is printed.
#[derive(Clone, Copy)]
pub enum View<'a> {
    Table(&'a Table),
    Answer(&'a Answer),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Change {
    pub kind: Kind,
    pub cause: Rc<str>,
}

/// The gravest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    LostProtection,
    Backend,
    Target,
    Redirect,
    Status,
    Access,
    Headers,
    Delivery,
}

impl<'a> Report<'a> {
    pub(super) fn new(requests: &'a Requests) -> Self {
        Self {
            requests: 0,
            distinct: 0,
            probes: requests.are_probes,
            differences: Vec::new(),
            ports: Vec::new(),
            unreadable: requests.unreadable().collect(),
            notes: Vec::new(),
            causes: HashSet::default(),
        }
    }

    /// Counts a request that was compared. Without changes, it is the same on both sides.
    pub(super) fn add(
        &mut self,
        request: &'a Request,
        count: u64,
        views: [View<'a>; 2],
        mut changes: Vec<Change>,
    ) {
        self.requests = self.requests.saturating_add(count);
        self.distinct += 1;
        if changes.is_empty() {
            return;
        }
        for change in &mut changes {
            match self.causes.get(&change.cause) {
                Some(known) => change.cause = known.clone(),
                None => drop(self.causes.insert(change.cause.clone())),
            }
        }
        changes.sort();
        self.differences.push(Difference { request, count, views, changes });
    }

    pub(super) fn sorted(mut self) -> Self {
        self.differences.sort_by_key(|found| (!found.loses_access_rule(), Reverse(found.count)));
        self
    }
}

impl Difference<'_> {
    pub fn loses_access_rule(&self) -> bool {
        self.changes[0].kind == Kind::LostProtection
    }
}

impl Change {
    pub(super) fn new(kind: Kind, cause: String) -> Self {
        Self { kind, cause: cause.into() }
    }
}

impl View<'_> {
    /// What happens to the request, and where the rule for it is written.
    pub fn summary(self, request: &Request) -> (String, Option<String>) {
        match self {
            Self::Table(table) => {
                let simulated = SimulatedRequest::new(table, &query(request));
                let place = simulated.route().and_then(|route| route.origin.place.as_ref());
                (simulated.to_string(), place.map(ToString::to_string))
            }
            Self::Answer(answer) => (answer.to_string(), None),
        }
    }

    fn explanation(self, request: &Request) -> Explanation {
        match self {
            Self::Table(table) => {
                let mut found = table.model.explain(&query(request));
                for (name, _) in request.shown_headers().filter(|(_, value)| *value == HIDDEN) {
                    let sent = found.request_headers.iter_mut().filter(|header| header.name == name);
                    sent.for_each(|header| HIDDEN.clone_into(&mut header.value));
                }
                found
            }
            Self::Answer(answer) => answer.explanation(request),
        }
    }
}

impl Serialize for Difference<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Written<'a> {
            request: &'a str,
            #[serde(skip_serializing_if = "BTreeMap::is_empty")]
            headers: BTreeMap<&'a str, &'a str>,
            count: u64,
            cause: &'a str,
            lost_protection: bool,
            changes: &'a [Change],
            old: Explanation,
            new: Explanation,
        }
        let Self { request, count, views, changes } = self;
        let ([old, new], lost_protection) =
            (views.map(|view| view.explanation(request)), self.loses_access_rule());
        Written {
            request: request.line(),
            headers: request.shown_headers().collect(),
            count: *count,
            cause: &changes[0].cause,
            lost_protection,
            changes,
            old,
            new,
        }
        .serialize(serializer)
    }
}

/// Such as `1 request` or `2 requests`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
