//! The admission webhook, without its socket: AdmissionReviews in, and answers out.
//!
//! It denies only what it has seen go wrong. Whatever it cannot check in time is allowed, with a warning.

mod credentials;

use std::sync::Arc;
use std::time::Duration;

use compiler::NamespacedName;
use compiler::admission::Verdict;
use compiler::objects::{Kind, Object};
use futures_util::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout_at};

pub use self::credentials::Credentials;
use crate::cluster::api::Api;
use crate::cluster::fetch::{CONCURRENT_FETCHES, Fetched, fetch};
use crate::cluster::publish::Writer;
use crate::{ClusterSource, Error, Inspector, Metrics};

#[derive(Clone)]
pub struct WebhookOptions {
    /// The name of our ValidatingWebhookConfiguration.
    pub configuration: String,
    pub warns_only: bool,
    /// How often the configuration and the Secret are read.
    pub interval: Duration,
}

pub struct Webhook {
    options: WebhookOptions,
    writer: Writer,
    inspector: Inspector,
    /// Reviews are made one at a time, which bounds their CPU and memory.
    turn: Arc<Mutex<()>>,
    credentials: watch::Sender<Option<Arc<Credentials>>>,
}

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    uid: String,
    kind: GroupKind,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    old_object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct GroupKind {
    #[serde(default)]
    group: String,
    kind: String,
}

impl Webhook {
    pub async fn connect(
        options: WebhookOptions,
        source: &ClusterSource,
        inspector: Inspector,
        metrics: Metrics,
    ) -> Result<Self, Error> {
        let writer = Writer::new(Api::connect(source).await?, metrics);
        Ok(Self { options, writer, inspector, turn: Arc::default(), credentials: watch::Sender::default() })
    }

    /// Never returns.
    pub async fn keep_credentials(&self) {
        credentials::keep(&self.writer, &self.options, &self.credentials).await;
    }

    pub fn credentials(&self) -> Option<Arc<Credentials>> {
        self.credentials.borrow().clone()
    }

    /// `None` if `body` is not an AdmissionReview.
    pub async fn answer(&self, body: &[u8], deadline: Instant) -> Option<Value> {
        let Review { request } = serde_json::from_slice(body).ok()?;
        let reviewed = timeout_at(deadline, self.review(&request, deadline)).await;
        let (result, mut verdict) = match reviewed.unwrap_or(Err("it took too long")) {
            Ok(verdict) if verdict.denials.is_empty() => ("allowed", verdict),
            Ok(verdict) => (if self.options.warns_only { "warned" } else { "denied" }, verdict),
            Err(why) => {
                let warnings = vec![format!("postern has not checked this change, because {why}")];
                ("unchecked", Verdict { warnings, ..Verdict::default() })
            }
        };
        self.writer.metrics.count_review(result);
        if self.options.warns_only {
            verdict.warnings.splice(..0, std::mem::take(&mut verdict.denials));
        }
        let Verdict { denials, warnings } = verdict;
        let mut response = json!({"uid": request.uid, "allowed": denials.is_empty(), "warnings": warnings});
        if !denials.is_empty() {
            response["status"] = json!({"code": 400, "reason": "BadRequest", "message": denials.join("\n")});
        }
        Some(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    }

    async fn review(&self, request: &Request<'_>, deadline: Instant) -> Result<Verdict, &'static str> {
        let kind = Kind::named(&request.kind.group, &request.kind.kind);
        let kind = kind.filter(|kind| matches!(kind, Kind::Ingress | Kind::ConfigMap) || kind.is_custom());
        let (Some(kind), Some(new)) = (kind, request.object) else { return Ok(Verdict::default()) };
        let new = kind.decode(new).map_err(|_| "it cannot be decoded")?;
        let old = request.old_object.and_then(|old| kind.decode(old).ok());
        if old.as_ref().is_some_and(|old| routes_alike(old, &new)) {
            return Ok(Verdict::default());
        }

        let turn = self.turn.clone().lock_owned().await;
        let (inspector, api, runtime) = (self.inspector.clone(), self.writer.api.clone(), Handle::current());
        let reviewed = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let Some(trial) = inspector.trial(kind, new.key()).ok_or("it is not ready")? else {
                return Ok(Verdict::default());
            };
            let mut is_whole = true;
            let mut fetch = |wanted| {
                let found = runtime.block_on(async { timeout_at(deadline, fetch_all(&api, wanted)).await });
                let found = found.ok().flatten();
                is_whole &= found.is_some();
                found.unwrap_or_default()
            };
            let verdict = trial.review(old, new, &mut fetch, Timestamp::now().as_second());
            // What we could not read counts as absent, and that denies nothing.
            match is_whole || !verdict.denials.is_empty() {
                true => Ok(verdict),
                false => Err("it cannot read a Secret or a ConfigMap that the object refers to"),
            }
        });
        reviewed.await.unwrap_or(Err("the check failed"))
    }
}

/// Whether only a label, a finalizer or the like has changed.
fn routes_alike(old: &Object, new: &Object) -> bool {
    if let (Object::Ingress(old), Object::Ingress(new)) = (old, new) {
        old.routes_like(new)
    } else {
        old == new
    }
}

async fn fetch_all(api: &Api, wanted: Vec<(Kind, NamespacedName)>) -> Option<Vec<Object>> {
    let fetches = stream::iter(&wanted).map(|(kind, key)| fetch(api, *kind, key));
    let (mut fetches, mut found) = (fetches.buffer_unordered(CONCURRENT_FETCHES), Vec::new());
    while let Some(fetched) = fetches.next().await {
        if let Fetched::Found(object, _) = fetched.ok()? {
            found.push(object);
        }
    }
    Some(found)
}
