//! The leader's work: the writes of each plan, then its Events and statuses.
//!
//! A write that fails holds up only its own Ingress, so the right to write can be given namespace by namespace.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use compiler::{NamespacedName, convert};
use foldhash::{HashMap, HashSet};
use http::Method;
use postern_core::spec::Name;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;

use super::Setup;
use super::note::Note;
use super::orphans::Unseen;
use super::plan::{Entry, Plan, Step};
use super::write::{RouteWrite, describe, failure};
use crate::cluster::publish::events::{self, Event};
use crate::cluster::publish::reconciler::{Progress, Reconciler, Write};
use crate::cluster::publish::{Statuses, Writer, next_view};

/// While writes are under way, the steps that waited for them are looked for this often.
const PASS_INTERVAL: Duration = Duration::from_millis(100);

type Plans = watch::Receiver<Arc<Plan>>;

/// A plan, and what kept each of some entries from being applied.
#[derive(Default)]
struct Report {
    plan: Arc<Plan>,
    setbacks: Vec<(usize, Note)>,
}

/// Gives the reconciler each step once those before it are written.
struct Applier {
    reconciler: Reconciler<RouteWrite>,
    controller: Name,
    /// Of this pass.
    wanted: Vec<RouteWrite>,
    altered: HashMap<NamespacedName, Altered>,
}

/// A write of which the API server or a webhook stored another spec than we sent.
struct Altered {
    aim: u64,
    /// The UID and generation that it made.
    version: [Value; 2],
    at: Instant,
}

#[derive(PartialEq)]
enum Outcome {
    Written,
    Pending,
    /// The route had changed. A later plan will know how.
    Overtaken,
    Failed(Note),
}

/// The hostnames that lack a route for some access rule, and whether that is more than a write under way.
type Exposed<'a> = BTreeMap<&'a Option<Name>, bool>;

/// Never returns.
pub(super) async fn lead(writer: &Writer, setup: &Setup, plans: Plans) {
    let (sender, reports) = watch::channel(Arc::default());
    let applier = Applier {
        reconciler: Reconciler::new(writer.clone()),
        controller: Name::from(&*setup.config.controller_name),
        wanted: Vec::new(),
        altered: HashMap::default(),
    };
    let routes = applier.keep(plans.clone(), sender);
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

impl Applier {
    async fn keep(mut self, mut plans: Plans, reports: watch::Sender<Arc<Report>>) {
        loop {
            let plan = plans.borrow_and_update().clone();
            let setbacks = self.pass(&plan);
            reports.send_if_modified(|last| {
                let is_news = !Arc::ptr_eq(&last.plan, &plan) || last.setbacks != setbacks;
                *last = Arc::new(Report { plan, setbacks });
                is_news
            });
            let mut next_pass = None;
            loop {
                let due = next_pass.into_iter().chain(self.reconciler.due()).min();
                let ended = tokio::select! {
                    ended = self.reconciler.next() => ended,
                    () = next_view(&mut plans, due) => break,
                };
                next_pass.get_or_insert(Instant::now() + PASS_INTERVAL);
                if let Some((write, Some(stored))) = ended {
                    self.record(&write.step, &stored);
                    if self.reconciler.is_idle() {
                        break;
                    }
                }
            }
        }
    }

    fn record(&mut self, step: &Step, stored: &Value) {
        tracing::info!("done: {}", describe(step));
        if step.method != Method::DELETE && stored["spec"] != step.body["spec"] {
            let altered = Altered { aim: step.aim, version: version(stored), at: Instant::now() };
            self.altered.insert(step.route.clone(), altered);
        }
    }

    fn pass(&mut self, plan: &Plan) -> Vec<(usize, Note)> {
        let (mut setbacks, mut exposed) = (Vec::new(), Exposed::new());
        for (position, entry) in plan.entries.iter().enumerate() {
            let outcome = self.apply(entry, &exposed);
            if outcome != Outcome::Written || !entry.can_attach {
                for host in &entry.restricted {
                    *exposed.entry(host).or_default() |= outcome != Outcome::Pending;
                }
            }
            if let Outcome::Failed(note) = outcome {
                setbacks.push((position, note));
            }
        }
        for orphan in &plan.orphans {
            self.want(&orphan.step, orphan.unseen.clone());
        }
        self.reconciler.plan(std::mem::take(&mut self.wanted));
        let planned = HashSet::from_iter(steps(plan).map(|step| &step.route));
        self.altered.retain(|key, it| planned.contains(key) || it.at.elapsed() < RouteWrite::PEACE);
        setbacks
    }

    fn apply(&mut self, entry: &Entry, exposed: &Exposed) -> Outcome {
        let is_held = |step: &Step| {
            step.forwards
                && !step.is_urgent
                && exposed.keys().any(|host| convert::contains(&step.hostname, host))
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
            let outcome = self.want(step, Unseen::default());
            match (&outcome, &step.last_resort) {
                (Outcome::Pending, _) => return setback.unwrap_or(outcome),
                (Outcome::Failed(_), Some(deletion)) => drop(self.want(deletion, Unseen::default())),
                _ => {}
            }
            setback = setback.or(Some(outcome).filter(|outcome| *outcome != Outcome::Written));
        }
        if let Some(outcome) = setback {
            return outcome;
        }
        let is_stuck = |held: &&&Option<Name>| {
            exposed.iter().any(|(host, is_stuck)| *is_stuck && convert::contains(held, host))
        };
        let Some(host) = held.iter().find(is_stuck) else {
            return if held.is_empty() { Outcome::Written } else { Outcome::Pending };
        };
        let host = host.as_deref().unwrap_or("any host");
        let cause = format!("another Ingress protects a path of {host}, and its route is not in place");
        Outcome::Failed(Note::warning("ProtectionPending", cause, "see the Events of that Ingress"))
    }

    /// Says what has become of the step so far.
    fn want(&mut self, step: &Arc<Step>, unseen: Unseen) -> Outcome {
        let altered = self.altered.get(&step.route);
        if altered.is_some_and(|it| it.aim == step.aim && it.version == version(&step.body)) {
            return Outcome::Written;
        }
        let write = RouteWrite { step: step.clone(), unseen, controller: self.controller.clone() };
        let outcome = match self.reconciler.progress(&write) {
            Progress::Pending => Outcome::Pending,
            Progress::Written => Outcome::Written,
            Progress::Conflict(_) => Outcome::Overtaken,
            Progress::Refused(error) => Outcome::Failed(failure(step, error)),
        };
        self.wanted.push(write);
        outcome
    }
}

fn steps(plan: &Plan) -> impl Iterator<Item = &Arc<Step>> {
    plan.entries.iter().flat_map(|entry| &entry.steps).chain(plan.orphans.iter().map(|orphan| &orphan.step))
}

fn version(route: &Value) -> [Value; 2] {
    ["uid", "generation"].map(|field| route["metadata"][field].clone())
}
