//! Shows each diagnostic, or other note on an object, as one Event for as long as it applies.
//!
//! An Event's name is a digest of its object and its text, so a new leader finds its predecessor's Event and
//! adds no second one.

use std::collections::hash_map::Entry;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use compiler::objects::{Ingress, Kind};
use compiler::{Code, Diagnostic, NamespacedName};
use foldhash::HashMap;
use http::{Method, StatusCode};
use k8s_openapi::jiff::Timestamp;
use postern_core::spec::{Name, ObjectRef};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;

use super::reconciler::{Reconciler, Write};
use super::view::View;
use super::writer::Writer;
use super::{Election, next_view};
use crate::cluster::api::ApiError;

/// The API server forgets an Event an hour after its last update, by default.
const REFRESH: Duration = Duration::from_secs(30 * 60);
const MAX_MESSAGE: usize = 1024;
const MAX_FIX: usize = 400;
const MAX_NAME_STEM: usize = 200;

pub(crate) struct Event {
    id: u64,
    object: ObjectRef,
    /// `kubectl describe` shows only the Events that have it.
    uid: Option<Box<str>>,
    is_warning: bool,
    reason: String,
    message: String,
}

struct Recording {
    event: Event,
    pod_name: Name,
}

/// Never returns.
pub(crate) async fn keep<V>(
    writer: Writer,
    options: &Election,
    mut views: watch::Receiver<Arc<V>>,
    of_view: impl Fn(&V) -> Vec<Event>,
) {
    // `kubectl apply` may bring an Ingress a moment before its Service, and an Event would outlast that by an hour.
    let settling = options.lease_duration * 2 / 15;
    let (mut schedule, mut reconciler) = (HashMap::<u64, Instant>::default(), Reconciler::new(writer));
    let pod_name = Name::from(&*options.pod_name);
    loop {
        let (events, now) = (of_view(&views.borrow_and_update().clone()), Instant::now());
        let (mut before, mut recordings) = (std::mem::take(&mut schedule), Vec::new());
        for event in events {
            if let Entry::Vacant(free) = schedule.entry(event.id)
                && *free.insert(before.remove(&event.id).unwrap_or(now + settling)) <= now
            {
                recordings.push(Recording { event, pod_name: pod_name.clone() });
            }
        }
        reconciler.plan(recordings);
        let due = schedule.values().copied().filter(|due| *due > now).fold(now + REFRESH, Instant::min);
        loop {
            let due = reconciler.due().map_or(due, |retry| retry.min(due));
            let ended = tokio::select! {
                ended = reconciler.next() => ended,
                () = next_view(&mut views, Some(due)) => break,
            };
            schedule.extend(ended.map(|(recording, _)| (recording.event.id, Instant::now() + REFRESH)));
        }
    }
}

impl Write for Recording {
    type Key = u64;
    type Output = ();
    const PACE: Duration = Duration::from_millis(20);

    fn key(&self) -> u64 {
        self.event.id
    }

    fn namespace(&self) -> &Name {
        &self.event.object.namespace
    }

    fn describe(&self) -> String {
        format!("record an Event for {}", self.event.object)
    }

    async fn send(&self, writer: &Writer) -> Result<(), ApiError> {
        self.event.record(writer, &self.pod_name).await
    }

    fn creates(&self) -> bool {
        true
    }
}

/// `scope` is the one namespace that we watch.
pub(super) fn of_diagnostics(view: &View, scope: Option<&str>, is_wanted: fn(Code) -> bool) -> Vec<Event> {
    let events = view
        .diagnostics
        .iter()
        .filter(|found| is_wanted(found.code))
        .flat_map(|found| Event::all(found, view));
    events.filter(|event| scope.is_none_or(|scope| scope == event.namespace())).collect()
}

impl Event {
    pub fn new(
        object: ObjectRef,
        uid: Option<&str>,
        is_warning: bool,
        reason: String,
        message: &str,
    ) -> Self {
        let mut hasher = DefaultHasher::new();
        (&object, uid, &reason, message).hash(&mut hasher);
        let message = fitted(message, MAX_MESSAGE);
        Self { id: hasher.finish(), object, uid: uid.map(Box::from), is_warning, reason, message }
    }

    /// One for each object where someone would look for this diagnostic.
    fn all(diagnostic: &Diagnostic, view: &View) -> Vec<Self> {
        let Some(object) = &diagnostic.object else { return Vec::new() };
        let on =
            |ingress: &Ingress| Self::of(ingress.reference(), ingress.metadata.uid.as_deref(), diagnostic);
        if object.kind == Kind::Ingress.name() {
            // What cannot be decoded may be another controller's.
            let seen = view
                .ingress(&NamespacedName::new(object.namespace.clone(), object.name.clone()))
                .filter(|seen| seen.is_managed || diagnostic.code != Code::UndecodableObject);
            return Vec::from_iter(seen.map(|seen| on(&seen.ingress)));
        }
        if let Some(resource) = view.resource(object) {
            return vec![Self::of(object.clone(), resource.metadata.uid.as_deref(), diagnostic)];
        }
        if object.kind == Kind::Secret.name() {
            let users = view.ingresses_in(&object.namespace).filter(|seen| {
                let mut secrets = seen.ingress.spec.tls.iter().filter_map(|tls| tls.secret_name.as_ref());
                seen.is_managed && secrets.any(|name| *name == object.name)
            });
            let events: Vec<_> = users.map(|seen| on(&seen.ingress)).collect();
            if !events.is_empty() {
                return events;
            }
        }
        if let Some(map) = view.config_maps.iter().find(|map| map.reference() == *object) {
            return vec![Self::of(object.clone(), map.uid(), diagnostic)];
        }
        let class =
            view.classes.iter().find(|class| class.key().of_kind(Kind::IngressClass.name()) == *object);
        vec![Self::of(object.clone(), class.and_then(|class| class.metadata.uid.as_deref()), diagnostic)]
    }

    fn of(object: ObjectRef, uid: Option<&str>, diagnostic: &Diagnostic) -> Self {
        let message = message(diagnostic, &object);
        Self::new(object, uid, true, reason(diagnostic.code), &message)
    }

    /// Kubernetes keeps the Events of cluster-scoped objects in `default`.
    fn namespace(&self) -> &str {
        if self.object.namespace.is_empty() { "default" } else { &self.object.namespace }
    }

    async fn record(&self, writer: &Writer, pod_name: &str) -> Result<(), ApiError> {
        let ObjectRef { kind, namespace, name } = &self.object;
        let stem = name[..name.floor_char_boundary(MAX_NAME_STEM)].trim_end_matches(['.', '-']);
        let (event_name, now) = (format!("{stem}.{:016x}", self.id), format!("{:.0}", Timestamp::now()));
        let version = Kind::ALL.into_iter().find(|known| known.name() == *kind);
        let version = version.map(|kind| writer.api.api_version(kind));
        let event = json!({
            "metadata": {"name": event_name},
            "involvedObject":
                {"apiVersion": version, "kind": kind, "namespace": namespace, "name": name, "uid": self.uid},
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message,
            "source": {"component": "postern"},
            "reportingComponent": "postern",
            "reportingInstance": pod_name,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let events = format!("/api/v1/namespaces/{}/events", self.namespace());
        match writer.write("Event", Method::POST, &events, &event).await {
            Err(error) if error.is(StatusCode::CONFLICT) => {
                let (target, patch) = (format!("{events}/{event_name}"), json!({"lastTimestamp": now}));
                writer.write("Event", Method::PATCH, &target, &patch).await.map(drop)
            }
            outcome => outcome.map(drop),
        }
    }
}

/// `missing_service` becomes `MissingService`, as reasons are written in Kubernetes.
pub(crate) fn reason(code: Code) -> String {
    code.name().split('_').map(|word| word[..1].to_ascii_uppercase() + &word[1..]).collect()
}

/// A long cause gives way to the fix.
pub(crate) fn message(diagnostic: &Diagnostic, shown_on: &ObjectRef) -> String {
    let object = diagnostic.object.as_ref().filter(|object| *object != shown_on).map(ToString::to_string);
    let parts = [object, diagnostic.field.as_ref().map(ToString::to_string), Some(diagnostic.cause.clone())];
    let fix = format!(". Fix: {}", fitted(&diagnostic.fix, MAX_FIX));
    fitted(&parts.into_iter().flatten().collect::<Vec<_>>().join(": "), MAX_MESSAGE - fix.len()) + &fix
}

/// With control characters escaped, since it is bound for a terminal.
pub(crate) fn fitted(text: &str, bytes: usize) -> String {
    let escape = |it: char| if it.is_control() { it.escape_default().to_string() } else { it.to_string() };
    let text: String = text.chars().map(escape).collect();
    if text.len() <= bytes { text } else { format!("{}...", &text[..text.floor_char_boundary(bytes - 3)]) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_its_fix_and_has_no_control_character() {
        let diagnostic = Diagnostic::new(Code::InvalidPath, "é\u{1b}".repeat(900), "shorten it");
        let message = message(&diagnostic, &NamespacedName::new("a", "b").of_kind("Ingress"));
        assert!(message.len() <= MAX_MESSAGE && message.ends_with(". Fix: shorten it"), "{message}");
        assert!(!message.contains(char::is_control));
    }
}
