//! Keeps our addresses in the status of our Ingresses, and out of the others.
//!
//! A write names the resource version that it was decided on, so it cannot land on an Ingress that has changed
//! class since. The API server's record of who wrote each field says which statuses are managed to clear, even
//! after a restart, and even if another controller publishes the same addresses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use compiler::NamespacedName;
use compiler::objects::{Ingress, Kind};
use http::Method;
use postern_core::spec::Name;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::addresses::{self, Addresses, in_status};
use super::crd_versions::{self, Versions};
use super::gateway_services::{self, Placements};
use super::gateway_status::GatewayStatuses;
use super::reconciler::{Reconciler, Write, hash};
use super::view::{Seen, View};
use super::writer::Writer;
use super::{Election, Publishing, next_view};
use crate::cluster::api::{ApiError, collection};

const REWRITES_TOLERATED: u32 = 3;
const MAX_MANAGER_LENGTH: usize = 128;

/// Never returns. It also runs the writers for Gateway API, which need the same addresses.
pub(super) async fn keep(writer: Writer, publishing: &Publishing, mut views: watch::Receiver<Arc<View>>) {
    let Some(source) = &publishing.addresses else { return std::future::pending().await };
    let (options, of_gateways) = (&publishing.election, views.clone());
    let namespace = options.namespace(&writer);
    let (sender, mut found) = watch::channel(Addresses::new());
    let mut statuses = Statuses::new(writer.clone(), options);
    let write = async {
        let mut current = Addresses::new();
        while publishing.ingress_status && found.changed().await.is_ok() {
            let former = std::mem::replace(&mut current, found.borrow_and_update().clone());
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
        addresses::follow(writer.clone(), source, publishing, namespace, sender),
        write,
        services,
        crd_versions::follow(&writer.api, of_gateways.clone(), read),
        gateways.keep(of_gateways)
    );
}

pub(crate) struct Statuses {
    /// Names this installation in `managedFields`.
    manager: Name,
    reconciler: Reconciler<Correction>,
}

struct Correction {
    seen: Seen,
    addresses: Addresses,
    manager: Name,
}

impl Statuses {
    pub fn new(writer: Writer, election: &Election) -> Self {
        let mut manager = format!("postern/{}", election.installation(&writer.api));
        manager.truncate(manager.floor_char_boundary(MAX_MANAGER_LENGTH));
        Self { manager: manager.into(), reconciler: Reconciler::new(writer) }
    }

    /// Corrects the Ingresses that are `wrong`, and says when to come back. Only one that is managed gets its addresses.
    pub async fn correct_all(&mut self, wrong: Vec<(&Seen, &Addresses)>) -> Option<Instant> {
        self.plan(wrong);
        while !self.reconciler.is_idle() {
            self.write_next().await;
        }
        self.reconciler.due()
    }

    async fn follow(
        &mut self,
        views: &mut watch::Receiver<Arc<View>>,
        current: &Addresses,
        former: &Addresses,
    ) {
        let is_wrong = |Seen { ingress, is_managed }: &Seen| {
            let written = in_status(&ingress.addresses);
            match is_managed {
                true => written != *current,
                false => !written.is_disjoint(current) || !written.is_disjoint(former),
            }
        };
        let (mut examined, mut wrong) = (Arc::<View>::default(), BTreeMap::new());
        loop {
            let view = views.borrow_and_update().clone();
            for key in view.changed_ingresses(&examined) {
                wrong.remove(key);
                wrong.extend(view.ingress(key).filter(is_wrong).map(|seen| (key.clone(), seen)));
            }
            self.plan(wrong.values().map(|seen| (seen, current)).collect());
            examined = view;
            loop {
                let due = self.reconciler.due();
                tokio::select! {
                    () = self.write_next() => {}
                    () = next_view(views, due) => break,
                }
            }
        }
    }

    fn plan(&mut self, wrong: Vec<(&Seen, &Addresses)>) {
        self.reconciler.plan(wrong.into_iter().map(|(seen, addresses)| Correction {
            seen: Seen { ingress: seen.ingress.clone(), is_managed: seen.is_managed },
            addresses: addresses.clone(),
            manager: self.manager.clone(),
        }));
    }

    async fn write_next(&mut self) {
        let Some((Correction { seen, .. }, ())) = self.reconciler.next().await else { return };
        let key = seen.ingress.key();
        if seen.is_managed && self.reconciler.successes(&key) == REWRITES_TOLERATED + 1 {
            tracing::warn!(
                "another controller keeps overwriting the status of Ingress {key}. Fix: give each its own class, \
                 or pass `--update-status=false` to one of them"
            );
        }
    }
}

impl Write for Correction {
    type Key = NamespacedName;
    type Output = ();
    const PEACE: Duration = Duration::from_secs(60);

    fn key(&self) -> NamespacedName {
        self.seen.ingress.key()
    }

    fn namespace(&self) -> &Name {
        &self.seen.ingress.metadata.namespace
    }

    fn describe(&self) -> String {
        format!("write the status of Ingress {}", self.key())
    }

    async fn send(&self, writer: &Writer) -> Result<(), ApiError> {
        match self.seen.is_managed {
            true => self.write(writer, &self.addresses).await,
            false => self.withdraw(writer).await,
        }
    }

    /// An Ingress can change hands without a new version, when its class does.
    fn aim(&self) -> u64 {
        hash((&self.addresses, self.seen.is_managed))
    }

    fn revision(&self) -> Option<u64> {
        self.seen.ingress.metadata.resource_version.as_ref().map(hash)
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

fn path(ingress: &Ingress) -> String {
    format!("{}/{}", collection(Kind::Ingress, Some(&ingress.metadata.namespace)), ingress.metadata.name)
}
