//! Keeps the status of Gateway API's resources as the live table has it.
//!
//! A write merges our part into the status as it was just read, and names that version, so other controllers'
//! entries and conditions stay. Nothing is read or written while the prints agree.

use std::sync::Arc;
use std::time::Duration;

use compiler::objects::Kind;
use compiler::objects::gateway::{Body, Resource, StatusPrint, entries_field};
use compiler::{NamespacedName, Status};
use http::Method;
use k8s_openapi::jiff::Timestamp;
use postern_core::spec::Name;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::addresses::{Address, Addresses};
use super::crd_versions::Versions;
use super::gateway_services::Placements;
use super::next_view;
use super::reconciler::{Reconciler, Write};
use super::view::{SeenResource, View};
use super::writer::Writer;
use crate::cluster::api::{ApiError, collection_in, items};

/// The API's limit.
const MAX_ADDRESSES: usize = 16;
/// The conditions that we set only at times. Any other that we do not set is someone else's.
const PASSING_CONDITIONS: [&str; 4] =
    ["InsecureFrontendValidationMode", "OverlappingTLSConfig", "PartiallyInvalid", "SupportedVersion"];

pub(super) struct GatewayStatuses {
    pub writer: Writer,
    pub shared: watch::Receiver<Addresses>,
    pub placements: watch::Receiver<Placements>,
    pub versions: watch::Receiver<Versions>,
    /// Before this, having no shared address may only mean that this leader has not found it yet.
    pub looking_until: Instant,
}

struct Correction {
    resource: Arc<Resource>,
    /// Our part of the status. Routes are many, so theirs is written out only when it is sent.
    status: Option<Arc<Status>>,
    completed: Option<Value>,
    controller: Name,
    wanted: u64,
    revision: u64,
}

impl GatewayStatuses {
    /// Never returns.
    pub async fn keep(mut self, mut views: watch::Receiver<Arc<View>>) {
        let mut reconciler = Reconciler::new(self.writer.clone());
        loop {
            let view = views.borrow_and_update().clone();
            self.shared.mark_unchanged();
            self.placements.mark_unchanged();
            self.versions.mark_unchanged();
            let controller = Name::from(view.gateways.controller());
            reconciler.plan(view.resources.iter().filter_map(|seen| self.correction(seen, &controller)));
            drop(view);
            let looking_until = Some(self.looking_until).filter(|until| *until > Instant::now());
            loop {
                let due = looking_until.into_iter().chain(reconciler.due()).min();
                tokio::select! {
                    _ = reconciler.next() => {}
                    () = next_view(&mut views, due) => break,
                    Ok(()) = self.shared.changed() => break,
                    Ok(()) = self.placements.changed() => break,
                    Ok(()) = self.versions.changed() => break,
                }
            }
        }
    }

    fn print(&self, seen: &SeenResource, controller: &str) -> u64 {
        match &seen.status {
            None => 0,
            Some(status) if !matches!(status.resource.kind, Kind::Gateway | Kind::GatewayClass) => {
                status.print(controller)
            }
            Some(status) => self
                .completed(status, controller)
                .map_or(seen.print, |it| StatusPrint::of(status.resource.kind, &it).share(controller)),
        }
    }

    fn correction(&self, seen: &SeenResource, controller: &Name) -> Option<Correction> {
        let wanted = Some(self.print(seen, controller)).filter(|wanted| *wanted != seen.print)?;
        let completed = match (&seen.status, seen.resource.kind) {
            (Some(status), Kind::Gateway | Kind::GatewayClass) => Some(self.completed(status, controller)?),
            _ => None,
        };
        Some(Correction {
            resource: seen.resource.clone(),
            status: seen.status.clone(),
            completed,
            controller: controller.clone(),
            wanted,
            revision: seen.revision,
        })
    }

    /// With what only the writer knows. `None` while this leader has yet to look for it, so that a change of
    /// leader changes no status.
    fn completed(&self, status: &Status, controller: &str) -> Option<Value> {
        let mut json = status.to_json(controller);
        match (status.resource.kind, &*self.versions.borrow()) {
            (Kind::Gateway, _) => return self.with_addresses(status, json),
            (Kind::GatewayClass, Versions::NotYetRead) => return None,
            (Kind::GatewayClass, versions) => {
                json["conditions"]
                    .as_array_mut()?
                    .extend(versions.condition(status.resource.metadata.generation));
                let features = json["supportedFeatures"].as_array_mut()?;
                features.extend(versions.features().iter().map(|name| json!({"name": name})));
                features.sort_by_cached_key(|feature| feature["name"].as_str().map(str::to_owned));
            }
            _ => {}
        }
        Some(json)
    }

    fn with_addresses(&self, status: &Status, mut json: Value) -> Option<Value> {
        let found = match status.service() {
            None => Ok(self.shared.borrow().clone()),
            Some(wish) if wish.ports.is_empty() => Ok(Addresses::new()),
            Some(wish) => match self.placements.borrow().get(&status.resource.key())? {
                Ok((met, addresses)) => Ok((met == wish).then(|| addresses.clone())?),
                Err(why) => Err(why.clone()),
            },
        };
        let requested =
            if let Body::Gateway(gateway) = &status.resource.body { &*gateway.addresses } else { &[] };
        let mut requested = requested.iter().map(|address| &address.value).filter(|value| !value.is_empty());
        let obstacle = match &found {
            Err(why) => Some(("NoResources", why.clone())),
            Ok(found) if found.is_empty() && self.looking_until > Instant::now() => return None,
            Ok(found) => match requested
                .find(|value| !value.parse().is_ok_and(|address| found.contains(&address)))
            {
                Some(value) => {
                    Some(("AddressNotUsable", format!("the address {value} is not one that we were given")))
                }
                None => {
                    found.is_empty().then(|| ("AddressNotAssigned", "no address is assigned yet".to_owned()))
                }
            },
        };
        let conditions = json["conditions"].as_array_mut().into_iter().flatten();
        let programmed =
            conditions.into_iter().find(|it| it["type"] == "Programmed" && it["status"] == "True");
        if let (Some(condition), Some((reason, message))) = (programmed, obstacle) {
            (condition["status"], condition["reason"], condition["message"]) =
                ("False".into(), reason.into(), message.into());
        }
        let entry = |address: &Address| match address {
            Address::Ip(address) => json!({"type": "IPAddress", "value": address}),
            Address::Hostname(name) => json!({"type": "Hostname", "value": name}),
        };
        // Having none leaves the last ones, which may well work, and which DNS records may be made from.
        if let Some(found) = found.ok().filter(|found| !found.is_empty()) {
            json["addresses"] = found.iter().take(MAX_ADDRESSES).map(entry).collect();
        }
        Some(json)
    }
}

impl Write for Correction {
    type Key = (Kind, NamespacedName);
    type Output = ();
    const PEACE: Duration = Duration::from_secs(10);

    fn key(&self) -> Self::Key {
        (self.resource.kind, self.resource.key())
    }

    fn namespace(&self) -> &Name {
        &self.resource.metadata.namespace
    }

    fn describe(&self) -> String {
        format!("write the status of {}", self.resource.reference())
    }

    fn aim(&self) -> u64 {
        self.wanted
    }

    fn revision(&self) -> Option<u64> {
        Some(self.revision)
    }

    async fn send(&self, writer: &Writer) -> Result<(), ApiError> {
        let Resource { kind, metadata, .. } = &*self.resource;
        let all = collection_in(&writer.api.api_version(*kind), *kind, Some(&metadata.namespace));
        let path = format!("{all}/{}", metadata.name);
        let current: Value = writer.get(&path).await?;
        // A newer table is on its way.
        if current["metadata"]["generation"] != json!(metadata.generation)
            || current["metadata"]["uid"] != json!(metadata.uid)
        {
            return Ok(());
        }
        let desired =
            self.completed.clone().or_else(|| Some(self.status.as_ref()?.to_json(&self.controller)));
        let status = merged(*kind, desired.unwrap_or_default(), &current["status"], &self.controller);
        if status.as_object().into_iter().flatten().all(|(field, value)| current["status"][field] == *value) {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": current["metadata"]["resourceVersion"]}, "status": status});
        writer.write(kind.name(), Method::PATCH, &format!("{path}/status"), &patch).await.map(drop)
    }
}

/// The fields of `status` to write.
fn merged(kind: Kind, mut desired: Value, current: &Value, controller: &str) -> Value {
    if let Some(field) = entries_field(kind) {
        let (reference, limit) = if matches!(kind, Kind::BackendTlsPolicy | Kind::RoutePolicy) {
            ("ancestorRef", 16_usize)
        } else {
            ("parentRef", 32)
        };
        let mut fresh = Vec::from_iter(items(&desired[field]).cloned());
        let mut entries = Vec::new();
        // Each of ours stays in its place, so that two controllers never reorder each other's.
        for old in items(&current[field]) {
            if old["controllerName"] != controller {
                entries.push(old.clone());
            } else if let Some(position) = fresh.iter().position(|entry| entry[reference] == old[reference]) {
                entries.push(dated(fresh.remove(position), old));
            }
        }
        entries.extend(
            fresh
                .into_iter()
                .take(limit.saturating_sub(entries.len()))
                .map(|entry| dated(entry, &Value::Null)),
        );
        return json!({field: entries});
    }
    for listener in desired.get_mut("listeners").and_then(Value::as_array_mut).into_iter().flatten() {
        let old = items(&current["listeners"]).find(|old| old["name"] == listener["name"]);
        *listener = dated(listener.take(), old.unwrap_or(&Value::Null));
    }
    dated(desired, current)
}

/// Gives each condition the time at which it came to hold, or ceased to. Those that `old` has keep their places,
/// and others' among them stay.
fn dated(mut holder: Value, old: &Value) -> Value {
    const TIME: &str = "lastTransitionTime";
    let Some(conditions) = holder["conditions"].as_array_mut() else { return holder };
    for condition in conditions.iter_mut() {
        let same = items(&old["conditions"])
            .find(|old| (&old["type"], &old["status"]) == (&condition["type"], &condition["status"]));
        condition[TIME] =
            same.map_or_else(|| format!("{:.0}", Timestamp::now()).into(), |old| old[TIME].clone());
    }
    for old in items(&old["conditions"]) {
        let is_managed = PASSING_CONDITIONS.iter().any(|name| old["type"] == *name)
            || conditions.iter().any(|it| it["type"] == old["type"]);
        conditions.extend((!is_managed).then(|| old.clone()));
    }
    conditions.sort_by_key(|it| {
        items(&old["conditions"]).position(|old| old["type"] == it["type"]).unwrap_or(usize::MAX)
    });
    holder
}
