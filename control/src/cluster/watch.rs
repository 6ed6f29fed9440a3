//! Lists one kind and then watches it, for ever.
//!
//! A list is passed on only when it is complete, so a failure part of the way through changes nothing.

use std::time::{Duration, Instant};

use http::StatusCode;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::api::{Api, ApiError, JSON, METADATA, collection};
use super::backoff::Backoff;
use super::item::{self, Item};
use super::{Event, ON_DEMAND};
use crate::objects::Kind;
use crate::{ClusterSource, Metrics};

const FIRST_PAGE: usize = 500;
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// How long after a watch should have ended we stop waiting for it, at most.
const GRACE: Duration = Duration::from_secs(5);
/// A new RoleBinding takes a moment to work, so a denial is believed only when it has been repeated.
const DENIALS_BELIEVED: u32 = 3;
/// How often to look for a kind whose CRD is not installed, at least.
const ABSENCE_POLL: Duration = Duration::from_secs(5);

pub(super) struct Watch {
    api: Api,
    kind: Kind,
    path: String,
    pub decoder: fn(Kind, &RawValue) -> Option<Item>,
    /// In whole seconds, as the API server takes it.
    duration: Duration,
    events: mpsc::Sender<Event>,
    metrics: Metrics,
    /// Where to resume. Without it, we must list.
    version: Option<Box<str>>,
    backoff: Backoff,
    /// The last watch opened and then said nothing, so opening another proves nothing.
    went_silent: bool,
    has_listed: bool,
}

impl Watch {
    pub fn new(
        api: Api,
        kind: Kind,
        source: &ClusterSource,
        events: mpsc::Sender<Event>,
        metrics: Metrics,
    ) -> Self {
        metrics.heard_from(kind);
        let path = collection(kind, source.watch_namespace.as_deref());
        let duration = Duration::from_secs(source.watch_timeout.as_secs().max(1));
        Self {
            api,
            kind,
            path,
            decoder: Item::decode,
            duration,
            events,
            metrics,
            version: None,
            backoff: Backoff::default(),
            went_silent: false,
            has_listed: false,
        }
    }

    pub async fn run(mut self) {
        loop {
            let (verb, outcome) = match self.version.clone() {
                None => ("list", self.list().await),
                Some(version) => ("watch", self.watch(&version).await),
            };
            let Err(error) = outcome else { continue };
            let wait = self.backoff.fail();
            let kinds = self.kind.plural();
            if self.is_absent(&error) {
                self.do_without(&error, wait).await;
                continue;
            }
            if error.is(StatusCode::GONE) {
                self.version = None;
                tracing::info!("our version of {kinds} has expired; listing them again");
            } else {
                let why = format!("cannot {verb} {kinds}: {error}");
                tracing::warn!("{why}; trying again in {:.1}s", wait.as_secs_f64());
                let denied = error.is(StatusCode::FORBIDDEN) && self.backoff.failures >= DENIALS_BELIEVED;
                self.send(Event::Failed { kind: self.kind, why, denied }).await;
            }
            sleep(wait).await;
        }
    }

    /// An installation for Ingress alone has neither the CRDs nor the right to list classes. One that is kept
    /// to a namespace may not list namespaces, and an older role lacks the newer kinds.
    fn is_absent(&self, error: &ApiError) -> bool {
        let is_optional =
            matches!(self.kind, Kind::GatewayClass | Kind::Namespace | Kind::ListenerSet | Kind::TlsRoute);
        (error.is(StatusCode::NOT_FOUND) && self.kind.is_custom())
            || (error.is(StatusCode::FORBIDDEN) && is_optional && !self.has_listed)
    }

    async fn do_without(&mut self, error: &ApiError, wait: Duration) {
        if error.is(StatusCode::FORBIDDEN) {
            match self.backoff.failures {
                ..DENIALS_BELIEVED => return sleep(wait).await,
                DENIALS_BELIEVED => {
                    tracing::info!("we may not list {}, and do without them", self.kind.plural())
                }
                _ => {}
            }
        }
        // A watch can fail so while an API server starts, and only a list says that the objects are gone.
        if self.version.take().is_some() {
            return sleep(wait).await;
        }
        self.metrics.heard_from(self.kind);
        self.send(Event::Listed(self.kind, Vec::new())).await;
        sleep(ABSENCE_POLL.min(self.duration)).await;
    }

    async fn list(&mut self) -> Result<(), ApiError> {
        let (mut items, mut next_page) = (Vec::new(), String::new());
        let version = loop {
            // The API server walks the rest of the list for each page, so pages of one size take quadratic time.
            let limit = FIRST_PAGE.max(items.len() / 4).to_string();
            let target = self.target(&[("limit", &limit), ("continue", &next_page)]);
            let body = self.api.get(&target, self.accept(METADATA_LIST)).await?;
            let page: Page = serde_json::from_slice(&body).map_err(|_| ApiError::Malformed)?;
            items.extend(page.items.into_iter().flatten().filter_map(|raw| self.decode(raw)));
            next_page = page.metadata.r#continue;
            if next_page.is_empty() {
                break page.metadata.resource_version;
            }
        };
        (self.version, self.has_listed) = (Some(version), true);
        self.metrics.heard_from(self.kind);
        self.send(Event::Listed(self.kind, items)).await;
        Ok(())
    }

    /// Returns when the server ends the watch, as it was asked to.
    async fn watch(&mut self, version: &str) -> Result<(), ApiError> {
        let seconds = self.duration.as_secs().to_string();
        let query = [
            ("watch", "true"),
            ("resourceVersion", version),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds),
        ];
        let mut body = self.api.open(&self.target(&query), self.accept(METADATA)).await?;
        if !self.went_silent {
            self.metrics.heard_from(self.kind);
        }
        let (opened, patience) =
            (Instant::now(), self.duration + GRACE.min(self.duration).min(self.api.timeout));
        let mut line = Vec::new();
        loop {
            let frame = timeout(patience, body.frame()).await;
            self.went_silent = frame.is_err();
            let Some(frame) = frame.map_err(|_| ApiError::Timeout(patience))? else { break };
            let Ok(data) = frame?.into_data() else { continue };
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    self.handle(&std::mem::take(&mut line)).await?;
                }
            }
        }
        self.handle(&line).await?;
        // Reconnecting at once to a server that hangs up at once would be a busy loop.
        if opened.elapsed() < Duration::from_millis(500) {
            sleep(self.backoff.fail()).await;
        } else {
            self.succeed();
        }
        Ok(())
    }

    async fn handle(&mut self, line: &[u8]) -> Result<(), ApiError> {
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        // Resuming might bring the same fault again, so after one we list.
        let resume = self.version.take();
        let notice: Notice = serde_json::from_slice(line).map_err(|_| ApiError::Malformed)?;
        let event = match notice.r#type {
            "ADDED" | "MODIFIED" => self.decode(notice.object).map(|item| Event::Changed(self.kind, item)),
            "DELETED" => item::key(self.kind, notice.object).map(|key| Event::Deleted(self.kind, key)),
            "BOOKMARK" => None,
            "ERROR" => {
                return Err(ApiError::Refused(serde_json::from_str(notice.object.get()).unwrap_or_default()));
            }
            _ => return Err(ApiError::Malformed),
        };
        self.version = item::version(notice.object.get().as_bytes()).or(resume);
        self.succeed();
        if let Some(event) = event {
            self.send(event).await;
        }
        Ok(())
    }

    fn succeed(&mut self) {
        self.backoff.reset();
        self.metrics.heard_from(self.kind);
    }

    fn decode(&self, raw: &RawValue) -> Option<Item> {
        let item = (self.decoder)(self.kind, raw);
        if item.is_none() {
            tracing::warn!(
                "the API server sent one of its {} without a name; it is skipped",
                self.kind.plural()
            );
        }
        item
    }

    fn accept(&self, metadata_only: &'static str) -> &'static str {
        if ON_DEMAND.contains(&self.kind) { metadata_only } else { JSON }
    }

    fn target(&self, query: &[(&str, &str)]) -> String {
        let mut encoded = form_urlencoded::Serializer::new(String::new());
        encoded.extend_pairs(query.iter().filter(|(_, value)| !value.is_empty()));
        if self.kind == Kind::Secret {
            encoded.append_pair("fieldSelector", "type!=helm.sh/release.v1");
        }
        format!("{}?{}", self.path, encoded.finish())
    }

    async fn send(&self, event: Event) {
        // The receiver's owner aborts this task as it goes.
        self.events.send(event).await.ok();
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    resource_version: Box<str>,
    #[serde(default)]
    r#continue: String,
}

#[derive(Deserialize)]
struct Notice<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}
