//! Lists one kind and then watches it, for ever.
//!
//! A list is passed on only when it is complete, so a failure part of the way through changes nothing.

use std::time::{Duration, Instant};

use compiler::objects::Kind;
use http::StatusCode;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::api::{Api, ApiError, JSON, METADATA, collection_in, items};
use super::backoff::Backoff;
use super::item::{self, Item};
use super::{Event, ON_DEMAND};
use crate::{ClusterSource, Metrics};

const FIRST_PAGE: usize = 500;
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// How long after a watch should have ended we stop waiting for it, at most.
const GRACE: Duration = Duration::from_secs(5);
/// A new RoleBinding takes a moment to work, so a denial is trusted only when it has been repeated.
const DENIAL_THRESHOLD: u32 = 3;
/// How often to look for a kind whose CRD is not installed, at least.
const ABSENCE_POLL: Duration = Duration::from_secs(5);

const RBAC_FIX: &str = "allow `list` and `watch`, as the chart's role does";

pub(super) struct Watch {
    api: Api,
    kind: Kind,
    namespace: Option<String>,
    /// In the version that was last listed.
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
    are_addresses_optional: bool,
    /// Why we last did without the kind, until it is listed again.
    absence: Option<StatusCode>,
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
        let duration = Duration::from_secs(source.watch_timeout.as_secs().max(1));
        Self {
            api,
            kind,
            namespace: source.watch_namespace.clone(),
            path: String::new(),
            decoder: Item::decode,
            duration,
            events,
            metrics,
            version: None,
            backoff: Backoff::default(),
            went_silent: false,
            has_listed: false,
            are_addresses_optional: source.are_addresses_optional,
            absence: None,
        }
    }

    pub async fn run(mut self) {
        loop {
            let (verb, outcome) = match self.version.clone() {
                None => ("list", self.list().await),
                Some(version) => ("watch", self.watch(&version).await),
            };
            let Err(error) = outcome else { continue };
            let wait = self.backoff.after(&error);
            let kinds = self.kind.plural();
            if self.is_absent(&error) {
                self.do_without(&error, wait).await;
                continue;
            }
            if error.is(StatusCode::GONE) {
                self.version = None;
                tracing::info!("our version of {kinds} has expired; listing them again");
            } else {
                let mut why = format!("cannot {verb} {kinds}: {error}");
                if error.is(StatusCode::FORBIDDEN) && self.kind.only_holds_addresses() {
                    // Where only the watch is denied, each list brings the addresses up to date.
                    self.version = None;
                    why += &format!(
                        ". Without them, any tenant's Service could lead to {kinds} that are not its own. Fix: \
                         {RBAC_FIX}, or pass `--allow-cross-namespace-endpoints '*'` if you trust every tenant"
                    );
                }
                tracing::warn!("{why}; trying again in {:.1}s", wait.as_secs_f64());
                let denied = error.is(StatusCode::FORBIDDEN) && self.backoff.failures >= DENIAL_THRESHOLD;
                self.send(Event::Failed { kind: self.kind, why, denied }).await;
            }
            sleep(wait).await;
        }
    }

    /// An installation for Ingress alone has neither the CRDs nor the right to list classes. One that is kept
    /// to a namespace may not list namespaces.
    fn is_absent(&self, error: &ApiError) -> bool {
        let is_optional = matches!(self.kind, Kind::GatewayClass | Kind::Namespace);
        let may_be_denied = (is_optional && !self.has_listed)
            || (self.kind.only_holds_addresses() && self.are_addresses_optional);
        (error.is(StatusCode::NOT_FOUND) && self.kind.is_custom())
            || (error.is(StatusCode::FORBIDDEN) && may_be_denied)
    }

    async fn do_without(&mut self, error: &ApiError, wait: Duration) {
        let is_denied = error.is(StatusCode::FORBIDDEN);
        // A watch can fail so while an API server starts, and only a list says that the objects are gone. Even a
        // list can miss every version while the CRD is upgraded.
        let was_served = self.has_listed && self.absence.is_none();
        if self.version.take().is_some()
            || ((is_denied || was_served) && self.backoff.failures < DENIAL_THRESHOLD)
        {
            return sleep(wait).await;
        }
        let absence = if is_denied { StatusCode::FORBIDDEN } else { StatusCode::NOT_FOUND };
        if self.absence.replace(absence) != Some(absence) {
            self.log_absence(is_denied);
            self.send(Event::Absence(self.kind, Some(absence))).await;
            self.send(Event::Listed(self.kind, Vec::new())).await;
        }
        self.metrics.heard_from(self.kind);
        sleep(if self.kind.only_holds_addresses() { self.duration } else { ABSENCE_POLL.min(self.duration) })
            .await;
    }

    fn log_absence(&self, is_denied: bool) {
        let kinds = self.kind.plural();
        match (self.kind, is_denied) {
            // These are usual in an installation for Ingress alone.
            (Kind::GatewayClass | Kind::RoutePolicy, false) if !self.has_listed => {}
            (Kind::GatewayClass, true) => tracing::info!("we may not list {kinds}, and do without them"),
            (_, false) => {
                tracing::info!("no version of {kinds} that we read is served, so we do without them")
            }
            (_, true) => tracing::warn!("we may not list {kinds}, and do without them. Fix: {RBAC_FIX}"),
        }
    }

    /// A 404 speaks for one version only, so each is tried.
    async fn list(&mut self) -> Result<(), ApiError> {
        let mut versions = Vec::from_iter(self.kind.api_versions());
        let (known, mut position) = (versions.len(), 0);
        loop {
            let missing = match self.list_in(&versions[position]).await {
                Err(error) if error.is(StatusCode::NOT_FOUND) => error,
                // A role from before the CRD denies it, and a CRD that is not installed has no policy to miss.
                Err(error) if error.is(StatusCode::FORBIDDEN) && self.kind == Kind::RoutePolicy => {
                    return self.served_versions().await.and(Err(error));
                }
                outcome => return outcome,
            };
            position += 1;
            if position == known && self.kind.is_read_in_any_version() {
                let mut others = self.served_versions().await?;
                others.retain(|version| !versions.contains(version));
                versions.extend(others);
            }
            if position == versions.len() {
                return Err(missing);
            }
        }
    }

    /// Every `apiVersion` of the kind's group.
    async fn served_versions(&self) -> Result<Vec<String>, ApiError> {
        let body = match self.api.get(&format!("/apis/{}", self.kind.group()), JSON).await {
            Err(error) if error.is(StatusCode::FORBIDDEN) => return Ok(Vec::new()),
            body => body?,
        };
        let group: Value = serde_json::from_slice(&body).map_err(|_| ApiError::Malformed)?;
        Ok(items(&group["versions"]).filter_map(|it| Some(it["groupVersion"].as_str()?.to_owned())).collect())
    }

    async fn list_in(&mut self, api_version: &str) -> Result<(), ApiError> {
        self.path = collection_in(api_version, self.kind, self.namespace.as_deref());
        let (mut items, mut next_page) = (Vec::new(), String::new());
        let version = loop {
            // The API server walks the rest of the list for each page, so pages of one size take quadratic time.
            // But a page is held whole, and Pods and nodes are large.
            let growth = if self.kind.only_holds_addresses() { 0 } else { items.len() / 4 };
            let limit = FIRST_PAGE.max(growth).to_string();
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
        if self.api.set_api_version(self.kind, api_version) {
            tracing::info!("reading {} in `{api_version}`, which the cluster serves", self.kind.plural());
        }
        self.send(Event::Listed(self.kind, items)).await;
        if self.absence.take().is_some() {
            self.backoff.reset();
            self.send(Event::Absence(self.kind, None)).await;
        }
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
        let (opened, timeouts) =
            (Instant::now(), self.duration + GRACE.min(self.duration).min(self.api.timeout));
        let mut line = Vec::new();
        loop {
            let frame = timeout(timeouts, body.frame()).await;
            self.went_silent = frame.is_err();
            let Some(frame) = frame.map_err(|_| ApiError::Timeout(timeouts))? else { break };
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
        // Resuming might bring the same error again, so after one we list.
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
        let selector = match self.kind {
            Kind::Secret => Some("type!=helm.sh/release.v1"),
            Kind::Pod => Some("status.phase!=Succeeded,status.phase!=Failed"),
            _ => None,
        };
        encoded.extend_pairs(selector.map(|selector| ("fieldSelector", selector)));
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
