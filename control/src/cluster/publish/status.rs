//! Keeps our addresses in the status of our Ingresses, and out of the others.
//!
//! A write names the resource version that it was decided on, so it cannot land on an Ingress that has changed
//! class since. The API server's record of who wrote each field says which statuses are ours to clear, even
//! after a restart, and even if another controller publishes the same addresses.

use std::sync::Arc;
use std::time::Duration;

use compiler::NamespacedName;
use compiler::objects::{Ingress, Kind};
use foldhash::HashMap;
use http::{Method, StatusCode};
use postern_core::spec::Name;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::addresses::{self, Addresses, in_status};
use super::crd_versions::{self, Versions};
use super::gateway_services::{self, Placements};
use super::gateway_status::GatewayStatuses;
use super::queue::{Queue, Write};
use super::view::{Seen, View};
use super::writer::Writer;
use super::{Election, Publishing, next_view};
use crate::cluster::api::{ApiError, collection};
use crate::cluster::backoff::Backoff;

/// A status that has stood for this long is no longer taken to be contested.
const PEACE: Duration = Duration::from_secs(60);
const REWRITES_TOLERATED: u32 = 3;
const MAX_MANAGER_LENGTH: usize = 128;

/// Never returns. It also runs the writers for Gateway API, which need the same addresses.
pub(super) async fn keep(writer: Writer, options: &Publishing, mut views: watch::Receiver<Arc<View>>) {
    let Some(source) = &options.addresses else { return std::future::pending().await };
    let (options, of_gateways) = (&options.election, views.clone());
    let namespace = options.namespace(&writer);
    let (sender, mut found) = watch::channel(Addresses::new());
    let mut statuses = Statuses::new(writer.clone(), options);
    let write = async {
        let mut current = Addresses::new();
        while found.changed().await.is_ok() {
            let former = std::mem::replace(&mut current, found.borrow_and_update().clone());
            statuses.attempts.clear();
            tokio::select! {
                biased;
                _ = found.changed() => found.mark_changed(),
                () = statuses.follow(&mut views, &current, &former) => {}
            }
        }
    };
    let (placed, placements) = watch::channel(Placements::new());
    let (read, versions) = watch::channel(Versions::NotYetRead);
    let looking_until = Instant::now() + options.lease_duration / 3;
    let gateways = GatewayStatuses {
        writer: writer.clone(),
        shared: sender.subscribe(),
        placements,
        versions,
        looking_until,
    };
    let services =
        gateway_services::keep(writer.clone(), options, sender.subscribe(), of_gateways.clone(), placed);
    tokio::join!(
        addresses::follow(writer.clone(), source, options, namespace, sender),
        write,
        services,
        crd_versions::follow(&writer.api, of_gateways.clone(), read),
        gateways.keep(of_gateways)
    );
}

pub(crate) struct Statuses {
    /// Names this installation in `managedFields`.
    manager: Name,
    attempts: HashMap<NamespacedName, Attempt>,
    queue: Queue<Correction>,
}

struct Correction {
    seen: Seen,
    addresses: Addresses,
    manager: Name,
}

/// Our last write to one Ingress that was not refused. The wait grows, so that a rival on our class gets no busy loop.
struct Attempt {
    /// The version that needs nothing more. A view may still show it after our write.
    settled: Option<Box<str>>,
    was_ours: bool,
    not_before: Instant,
    backoff: Backoff,
    writes: u32,
}

impl Statuses {
    pub fn new(writer: Writer, election: &Election) -> Self {
        let mut manager = format!("postern/{}/{}", election.namespace(&writer), election.lease_name);
        manager.truncate(manager.floor_char_boundary(MAX_MANAGER_LENGTH));
        Self { manager: manager.into(), attempts: HashMap::default(), queue: Queue::new(writer) }
    }

    /// Corrects the Ingresses that are `wrong`, and says when to come back. Only one that is ours gets its addresses.
    pub async fn correct_all(&mut self, wrong: Vec<(&Seen, &Addresses)>) -> Option<Instant> {
        let due = self.plan(wrong);
        while !self.queue.is_idle() {
            self.write_next().await;
        }
        due.into_iter().chain(self.queue.due()).min()
    }

    async fn follow(
        &mut self,
        views: &mut watch::Receiver<Arc<View>>,
        current: &Addresses,
        former: &Addresses,
    ) {
        let is_wrong = |Seen { ingress, is_ours }: &&Seen| {
            let written = in_status(&ingress.addresses);
            match is_ours {
                true => written != *current,
                false => !written.is_disjoint(current) || !written.is_disjoint(former),
            }
        };
        loop {
            let view = views.borrow_and_update().clone();
            let wrong = view.ingresses.iter().filter(is_wrong).map(|seen| (seen, current)).collect();
            let due = self.plan(wrong);
            drop(view);
            loop {
                let due = due.into_iter().chain(self.queue.due()).min();
                tokio::select! {
                    () = self.write_next() => {}
                    () = next_view(views, due) => break,
                }
            }
        }
    }

    /// Says when to come back to those that a rival has overwritten.
    fn plan(&mut self, wrong: Vec<(&Seen, &Addresses)>) -> Option<Instant> {
        let (mut due, mut corrections) = (None, Vec::new());
        for &(seen, addresses) in &wrong {
            match self.attempts.get(&seen.ingress.key()) {
                Some(last) if last.has_settled(seen) => {}
                Some(last) if Instant::now() < last.not_before => {
                    due = due.into_iter().chain([last.not_before]).min();
                }
                _ => corrections.push(Correction {
                    seen: Seen { ingress: seen.ingress.clone(), is_ours: seen.is_ours },
                    addresses: addresses.clone(),
                    manager: self.manager.clone(),
                }),
            }
        }
        self.queue.plan(corrections);
        let wrong = HashMap::from_iter(wrong.into_iter().map(|(seen, _)| (seen.ingress.key(), seen)));
        self.attempts.retain(|key, attempt| {
            attempt.not_before.elapsed() < PEACE
                || wrong.get(key).is_some_and(|seen| attempt.has_settled(seen))
        });
        due
    }

    async fn write_next(&mut self) {
        let Some((Correction { seen, .. }, has_written)) = self.queue.next().await else { return };
        let key = seen.ingress.key();
        let attempt = self.attempts.entry(key.clone()).or_insert_with(Attempt::new);
        attempt.not_before = Instant::now() + attempt.backoff.fail();
        (attempt.settled, attempt.was_ours) = (seen.ingress.metadata.resource_version.clone(), seen.is_ours);
        if has_written && seen.is_ours {
            attempt.count_write(&key);
        }
    }
}

impl Write for Correction {
    type Key = NamespacedName;

    fn key(&self) -> NamespacedName {
        self.seen.ingress.key()
    }

    fn namespace(&self) -> &Name {
        &self.seen.ingress.metadata.namespace
    }

    fn describe(&self) -> String {
        format!("write the status of Ingress {}", self.key())
    }

    async fn send(&self, writer: &Writer) -> Result<bool, ApiError> {
        let outcome = match self.seen.is_ours {
            true => self.write(writer, &self.addresses).await,
            false => self.withdraw(writer).await,
        };
        match outcome {
            // The change that caused it is on its way to us.
            Err(error) if error.is(StatusCode::CONFLICT) || error.is(StatusCode::NOT_FOUND) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}

impl Correction {
    async fn withdraw(&self, writer: &Writer) -> Result<(), ApiError> {
        let whole: Value = writer.get(&path(&self.seen.ingress)).await?;
        let mut managers = whole["metadata"]["managedFields"].as_array().into_iter().flatten();
        let is_our_writing = managers.any(|entry| {
            entry["manager"] == *self.manager
                && entry["fieldsV1"]["f:status"]["f:loadBalancer"].get("f:ingress").is_some()
        });
        if is_our_writing { self.write(writer, &Addresses::new()).await } else { Ok(()) }
    }

    async fn write(&self, writer: &Writer, addresses: &Addresses) -> Result<(), ApiError> {
        let ingress = &self.seen.ingress;
        let patch = json!({
            "metadata": {"resourceVersion": ingress.metadata.resource_version},
            "status": {"loadBalancer": {"ingress": (!addresses.is_empty()).then_some(addresses)}},
        });
        let target = format!("{}/status?fieldManager={}", path(ingress), self.manager);
        writer.write("Ingress", Method::PATCH, &target, &patch).await.map(drop)
    }
}

impl Attempt {
    fn new() -> Self {
        Self {
            settled: None,
            was_ours: false,
            not_before: Instant::now(),
            backoff: Backoff::default(),
            writes: 0,
        }
    }

    /// An Ingress can change hands without a new version, when its class does.
    fn has_settled(&self, Seen { ingress, is_ours }: &Seen) -> bool {
        self.settled.is_some()
            && (&self.settled, self.was_ours) == (&ingress.metadata.resource_version, *is_ours)
    }

    fn count_write(&mut self, key: &NamespacedName) {
        if self.writes == REWRITES_TOLERATED {
            tracing::warn!(
                "another controller keeps overwriting the status of Ingress {key}. Fix: give each its own class, \
                 or pass `--update-status=false` to one of them"
            );
        }
        self.writes += 1;
    }
}

fn path(ingress: &Ingress) -> String {
    format!("{}/{}", collection(Kind::Ingress, Some(&ingress.metadata.namespace)), ingress.metadata.name)
}
