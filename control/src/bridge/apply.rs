//! The leader's work: the writes of each plan, then its Events and statuses.
//!
//! A write that fails holds up only its own Ingress, so the right to write can be given namespace by namespace.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use compiler::objects::Kind;
use compiler::{NamespacedName, convert, is_dns_name};
use foldhash::{HashMap, HashSet};
use http::{Method, StatusCode};
use postern_core::spec::Name;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;

use super::Setup;
use super::note::Note;
use super::orphans::Orphan;
use super::plan::{Entry, Plan, Step};
use crate::cluster::api::{ApiError, collection, items};
use crate::cluster::publish::events::{self, Event};
use crate::cluster::publish::{Statuses, Writer, next_view};

/// A step is repeated after a quarter of the time for which it has been tried, within these bounds. The first is
/// also the time that a watch has to show our write.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// A route that has stood for this long is no longer taken to be contested.
const PEACE: Duration = Duration::from_secs(60);

type Plans = watch::Receiver<Arc<Plan>>;

/// A plan, and what kept each of some entries from being applied.
#[derive(Default)]
struct Report {
    plan: Arc<Plan>,
    setbacks: Vec<(usize, Note)>,
}

struct Applier<'a> {
    writer: &'a Writer,
    controller: &'a str,
    /// By route, and whether the step deletes it.
    attempts: HashMap<(NamespacedName, bool), Attempt>,
    /// When a step of this pass may be tried again.
    due: Option<Instant>,
}

/// Our tries at one aim for one route.
struct Attempt {
    aim: u64,
    since: Instant,
    not_before: Instant,
    outcome: Outcome,
    /// The UID and generation that our write made, if the API server or a webhook stored another spec than we sent.
    altered: Option<[Value; 2]>,
}

#[derive(Clone, PartialEq)]
enum Outcome {
    Written,
    /// The route had changed. A later plan will know how.
    Overtaken,
    Failed(Note),
}

/// Never returns.
pub(super) async fn lead(writer: &Writer, setup: &Setup, plans: Plans) {
    let (sender, reports) = watch::channel(Arc::default());
    let controller = &setup.config.controller_name;
    let routes =
        Applier { writer, controller, attempts: HashMap::default(), due: None }.keep(plans.clone(), sender);
    let events = async {
        if setup.record_events {
            events::keep(writer.clone(), &setup.election, reports, Report::events).await;
        }
    };
    let statuses = async {
        if setup.update_status {
            keep_statuses(Statuses::new(writer.clone(), &setup.election), plans).await;
        }
    };
    tokio::join!(routes, events, statuses);
}

/// Logs each write once, and makes none. It never returns.
pub(super) async fn rehearse(mut plans: Plans) {
    let mut logged = HashSet::default();
    loop {
        let (plan, before) = (plans.borrow_and_update().clone(), std::mem::take(&mut logged));
        for step in steps(&plan) {
            let id = (step.route.clone(), step.aim);
            if !before.contains(&id) {
                tracing::info!("dry run: {}", describe(step));
            }
            logged.insert(id);
        }
        next_view(&mut plans, None).await;
    }
}

async fn keep_statuses(mut statuses: Statuses, mut plans: Plans) {
    loop {
        let plan = plans.borrow_and_update().clone();
        let due =
            statuses.correct_all(plan.statuses.iter().map(|(seen, wanted)| (seen, wanted)).collect()).await;
        next_view(&mut plans, due).await;
    }
}

impl Report {
    fn events(&self) -> Vec<Event> {
        let entries = &self.plan.entries;
        let setbacks = self.setbacks.iter().map(|(position, note)| note.event(&entries[*position].ingress));
        let notes =
            entries.iter().flat_map(|entry| entry.notes.iter().map(|note| note.event(&entry.ingress)));
        setbacks.chain(notes).collect()
    }
}

impl Applier<'_> {
    async fn keep(mut self, mut plans: Plans, reports: watch::Sender<Arc<Report>>) {
        loop {
            let plan = plans.borrow_and_update().clone();
            let setbacks = self.pass(&plan, &plans).await;
            let wanted = HashSet::from_iter(steps(&plan).map(|step| &step.route));
            self.attempts
                .retain(|(key, _), attempt| wanted.contains(key) || attempt.not_before.elapsed() < PEACE);
            reports.send_replace(Arc::new(Report { plan: plan.clone(), setbacks }));
            next_view(&mut plans, self.due.take()).await;
        }
    }

    /// It gives way to a newer plan once it has had a turn, so that an edit need not wait for thousands of writes.
    async fn pass(&mut self, plan: &Plan, plans: &Plans) -> Vec<(usize, Note)> {
        let (mut setbacks, mut exposed, started) = (Vec::new(), BTreeSet::new(), Instant::now());
        let is_stale = || started.elapsed() > SHORTEST_WAIT && plans.has_changed().unwrap_or(false);
        for (position, entry) in plan.entries.iter().enumerate().take_while(|_| !is_stale()) {
            let outcome = self.apply(entry, &exposed).await;
            if outcome != Outcome::Written || !entry.can_attach {
                exposed.extend(&entry.guarded);
            }
            if let Outcome::Failed(note) = outcome {
                setbacks.push((position, note));
            }
        }
        for orphan in plan.orphans.iter().take_while(|_| !is_stale()) {
            self.take(&orphan.step, Some(orphan)).await;
        }
        setbacks
    }

    /// `exposed` are the hostnames that lack a route for some protection.
    async fn apply(&mut self, entry: &Entry, exposed: &BTreeSet<&Option<Name>>) -> Outcome {
        let is_held = |step: &Step| {
            step.forwards
                && !step.is_urgent
                && exposed.iter().any(|host| convert::contains(&step.hostname, host))
        };
        let held = Vec::from_iter(entry.steps.iter().filter(|step| is_held(step)).map(|step| &step.hostname));
        // The routes of a host that is held back stay too, until their replacements can be written.
        let is_due = |step: &Step| {
            !(is_held(step) || (step.method == Method::DELETE && held.contains(&&step.hostname)))
        };
        let mut setback = None;
        for step in &entry.steps {
            if !step.is_urgent && (setback.is_some() || !is_due(step)) {
                continue;
            }
            let outcome = self.take(step, None).await;
            if let (Outcome::Failed(_), Some(deletion)) = (&outcome, &step.last_resort) {
                self.take(deletion, None).await;
            }
            setback = setback.or(Some(outcome).filter(|outcome| *outcome != Outcome::Written));
        }
        if let Some(outcome) = setback {
            return outcome;
        }
        let Some(host) = held.first() else { return Outcome::Written };
        let host = host.as_deref().unwrap_or("any host");
        let cause = format!("another Ingress protects a path of {host}, and its route is not in place");
        Outcome::Failed(Note::warning("ProtectionPending", cause, "see the Events of that Ingress"))
    }

    /// Gives the last outcome again while it is too soon for another try.
    async fn take(&mut self, step: &Step, orphan: Option<&Orphan>) -> Outcome {
        let key = (step.route.clone(), step.method == Method::DELETE);
        let last = self.attempts.get(&key).filter(|last| last.aim == step.aim);
        if last.is_some_and(|last| last.altered == Some(version(&step.body))) {
            return Outcome::Written;
        }
        if last.is_none_or(|last| last.not_before <= Instant::now()) {
            let (since, before) =
                last.map_or((Instant::now(), None), |last| (last.since, Some(last.outcome.clone())));
            let (outcome, altered) = match self.write(step, orphan).await {
                Ok(Some(stored)) => {
                    tracing::info!("done: {}", describe(step));
                    let is_altered = step.method != Method::DELETE && stored["spec"] != step.body["spec"];
                    (Outcome::Written, is_altered.then(|| version(&stored)))
                }
                Ok(None) => (Outcome::Overtaken, None),
                Err(error) => (Outcome::Failed(failure(step, &error)), None),
            };
            if let Outcome::Failed(note) = &outcome
                && before.as_ref() != Some(&outcome)
            {
                tracing::warn!("{}", note.text);
            }
            let not_before = Instant::now() + (since.elapsed() / 4).clamp(SHORTEST_WAIT, LONGEST_WAIT);
            self.attempts.insert(key.clone(), Attempt { aim: step.aim, since, not_before, outcome, altered });
        }
        let attempt = &self.attempts[&key];
        self.due = self.due.into_iter().chain([attempt.not_before]).min();
        attempt.outcome.clone()
    }

    /// Gives the API server's response, unless the plan was out of date.
    async fn write(&self, step: &Step, orphan: Option<&Orphan>) -> Result<Option<Value>, ApiError> {
        let NamespacedName { namespace, name } = &step.route;
        if let Some(class) = orphan.and_then(|it| it.unseen_class.as_ref()).filter(|it| is_dns_name(it)) {
            let named =
                format!("{}?fieldSelector=metadata.name%3D{class}", collection(Kind::IngressClass, None));
            let list = self.writer.get::<Value>(&named).await?;
            if items(&list["items"]).any(|class| class["spec"]["controller"] == self.controller) {
                return Ok(None);
            }
        }
        if let Some((owner, uid)) = orphan.and_then(|it| it.unseen_owner.as_ref()) {
            // The watch of Ingresses may only be behind that of routes.
            match self
                .writer
                .get::<Value>(&format!("{}/{owner}", collection(Kind::Ingress, Some(namespace))))
                .await
            {
                Ok(ingress) if ingress["metadata"]["uid"] == **uid => return Ok(None),
                Err(error) if !error.is(StatusCode::NOT_FOUND) => return Err(error),
                _ => {}
            }
        }
        let routes = collection(Kind::HttpRoute, Some(namespace));
        let target = if step.method == Method::POST { routes } else { format!("{routes}/{name}") };
        match self.writer.write(Kind::HttpRoute.name(), step.method.clone(), &target, &step.body).await {
            Err(error) if error.is(StatusCode::CONFLICT) => Ok(None),
            Err(error) if error.is(StatusCode::NOT_FOUND) && step.method != Method::POST => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

fn steps(plan: &Plan) -> impl Iterator<Item = &Step> {
    plan.entries.iter().flat_map(|entry| &entry.steps).chain(plan.orphans.iter().map(|orphan| &orphan.step))
}

fn version(route: &Value) -> [Value; 2] {
    ["uid", "generation"].map(|field| route["metadata"][field].clone())
}

fn describe(step: &Step) -> String {
    let verb = match step.method {
        Method::POST => "create",
        Method::PUT => "update",
        _ => "delete",
    };
    format!("{verb} HTTPRoute {}, for {}", step.route, step.hostname.as_deref().unwrap_or("any host"))
}

fn failure(step: &Step, error: &ApiError) -> Note {
    let (reason, fix) = match error.is(StatusCode::FORBIDDEN) {
        true => ("WriteDenied", "let the bridge create, update and delete HTTPRoutes in this namespace"),
        false => ("WriteFailed", "if it lasts, check the API server and the version of its Gateway API"),
    };
    // The API server quotes a value that it refuses, and a header's may be a credential.
    let why = error.to_string();
    let why =
        why.split_once(".value: Invalid value").map_or(why.clone(), |(field, _)| format!("{field}.value"));
    Note::warning(reason, format!("cannot {}: {why}", describe(step)), fix)
}
