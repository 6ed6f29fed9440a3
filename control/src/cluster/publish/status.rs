//! Keeps our addresses in the status of our Ingresses, and out of the others.
//!
//! A write names the resource version that it was decided on, so it cannot land on an Ingress that has changed
//! class since. The API server's record of who wrote each field says which statuses are ours to clear, even
//! after a restart, and even if another controller publishes the same addresses.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use http::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::addresses::{self, Addresses, in_status};
use super::crd_versions::{self, Versions};
use super::gateway_services::{self, Placements};
use super::gateway_status::GatewayStatuses;
use super::view::{Seen, View};
use super::writer::{Trouble, Writer};
use super::{Election, Publishing, next_view};
use crate::NamespacedName;
use crate::cluster::api::{ApiError, collection};
use crate::cluster::backoff::Backoff;
use crate::objects::{Ingress, Kind};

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
    writer: Writer,
    /// Names this installation in `managedFields`.
    manager: String,
    attempts: HashMap<NamespacedName, Attempt>,
    trouble: Trouble,
}

/// Our last try at one Ingress. The wait grows, so that a rival on our class gets no busy loop.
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
        Self { writer, manager, attempts: HashMap::default(), trouble: Trouble::default() }
    }

    /// Corrects the Ingresses that are `wrong`, and says when to come back. Only one that is ours gets its addresses.
    pub async fn correct_all(&mut self, wrong: Vec<(&Seen, &Addresses)>) -> Option<Instant> {
        let mut due = None;
        for (seen, addresses) in &wrong {
            due = due.into_iter().chain(self.correct(seen, addresses).await).min();
        }
        let wrong = HashMap::from_iter(wrong.into_iter().map(|(seen, _)| (seen.ingress.key(), seen)));
        self.attempts.retain(|key, attempt| {
            attempt.not_before.elapsed() < PEACE
                || wrong.get(key).is_some_and(|seen| attempt.has_settled(seen))
        });
        due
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
            let due = self.correct_all(wrong).await;
            drop(view);
            next_view(views, due).await;
        }
    }

    /// Says when to come back, if no change to the Ingress will prompt that.
    async fn correct(&mut self, seen: &Seen, addresses: &Addresses) -> Option<Instant> {
        let (ingress, key) = (&seen.ingress, seen.ingress.key());
        match self.attempts.get(&key) {
            Some(last) if last.has_settled(seen) => return None,
            Some(last) if Instant::now() < last.not_before => return Some(last.not_before),
            _ => {}
        }
        let outcome = match seen.is_ours {
            true => self.write(ingress, addresses).await,
            false => self.withdraw(ingress).await,
        };
        let attempt = self.attempts.entry(key.clone()).or_insert_with(Attempt::new);
        attempt.not_before = Instant::now() + attempt.backoff.fail();
        match outcome {
            Ok(()) if seen.is_ours => attempt.count_write(&key),
            Err(error) if !error.is(StatusCode::CONFLICT) && !error.is(StatusCode::NOT_FOUND) => {
                sleep(self.trouble.report(format!("write the status of Ingress {key}"), &error)).await;
                return Some(attempt.not_before);
            }
            _ => {}
        }
        self.trouble.clear();
        (attempt.settled, attempt.was_ours) = (ingress.metadata.resource_version.clone(), seen.is_ours);
        None
    }

    async fn withdraw(&self, ingress: &Ingress) -> Result<(), ApiError> {
        let whole: Value = self.writer.get(&path(ingress)).await?;
        let mut managers = whole["metadata"]["managedFields"].as_array().into_iter().flatten();
        let is_our_writing = managers.any(|entry| {
            entry["manager"] == *self.manager
                && entry["fieldsV1"]["f:status"]["f:loadBalancer"].get("f:ingress").is_some()
        });
        if is_our_writing { self.write(ingress, &Addresses::new()).await } else { Ok(()) }
    }

    async fn write(&self, ingress: &Ingress, addresses: &Addresses) -> Result<(), ApiError> {
        let patch = json!({
            "metadata": {"resourceVersion": ingress.metadata.resource_version},
            "status": {"loadBalancer": {"ingress": (!addresses.is_empty()).then_some(addresses)}},
        });
        let target = format!("{}/status?fieldManager={}", path(ingress), self.manager);
        self.writer.write("Ingress", Method::PATCH, &target, &patch).await.map(drop)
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
