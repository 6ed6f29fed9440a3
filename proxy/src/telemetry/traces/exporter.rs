//! A bounded queue of spans, and the thread that sends them. A worker never waits for the collector.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;
use postern_core::spec::Tracing;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::collector::Client;
use super::messages::{ExportRequest, KeyValue, Resource, ResourceSpans, Scope, ScopeSpans, Span};

/// After a failure. The queue takes what comes meanwhile.
const PAUSE: Duration = Duration::from_secs(1);

/// Its thread starts with the first span.
#[derive(Default)]
pub struct Exporter(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    has_batch: Notify,
    thread: Once,
    exported: AtomicU64,
    dropped: AtomicU64,
}

#[derive(Default)]
struct Queue {
    /// Those of the latest span.
    settings: Option<Arc<Tracing>>,
    spans: VecDeque<Span>,
    is_sending: bool,
}

impl Default for Shared {
    fn default() -> Self {
        let (queue, has_batch, exported, dropped) = Default::default();
        Self { queue, has_batch, thread: Once::new(), exported, dropped }
    }
}

impl Exporter {
    /// One request's spans are queued or dropped together.
    pub(super) fn send(&self, settings: &Arc<Tracing>, spans: Vec<Span>) {
        let mut queue = self.0.queue.lock();
        if queue.spans.len() + spans.len() > settings.queue_size {
            self.0.dropped.fetch_add(spans.len() as u64, Relaxed);
            return;
        }
        queue.settings = Some(settings.clone());
        queue.spans.extend(spans);
        if queue.spans.len() >= settings.batch_size.min(settings.queue_size / 2) {
            self.0.has_batch.notify_one();
        }
        drop(queue);
        self.0.thread.call_once(|| {
            let shared = self.0.clone();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let thread = std::thread::Builder::new().name("traces".to_owned());
            if let Err(error) =
                runtime.and_then(|runtime| thread.spawn(move || runtime.block_on(shared.run())))
            {
                tracing::error!("cannot start the thread that exports spans: {error}");
            }
        });
    }

    /// How many spans the collector has taken, and how many were lost.
    pub fn counts(&self) -> [u64; 2] {
        [&self.0.exported, &self.0.dropped].map(|count| count.load(Relaxed))
    }

    /// Sends what is queued, for no longer than `patience`.
    pub async fn flush(&self, patience: Duration) {
        let is_busy = || {
            let queue = self.0.queue.lock();
            queue.is_sending || !queue.spans.is_empty()
        };
        let flushed = async {
            while is_busy() {
                self.0.has_batch.notify_one();
                sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = timeout(patience, flushed).await;
    }
}

impl Shared {
    async fn run(&self) {
        let (mut client, mut is_failing) = (Client::default(), false);
        loop {
            let delay = self.queue.lock().settings.as_ref().map_or(PAUSE, |settings| settings.delay);
            let _ = timeout(delay.max(Duration::from_millis(10)), self.has_batch.notified()).await;
            let Some((settings, spans)) = self.take_batch() else { continue };
            let (count, collector) = (spans.len() as u64, &settings.collector);
            let outcome = client.export(collector, &request(&settings, spans)).await;
            let rejected = outcome.as_ref().map_or(count, |rejected| count.min(*rejected));
            self.exported.fetch_add(count - rejected, Relaxed);
            self.dropped.fetch_add(rejected, Relaxed);
            self.queue.lock().is_sending = false;
            match (&outcome, std::mem::replace(&mut is_failing, outcome.is_err())) {
                (Err(error), false) => tracing::warn!(
                    "cannot send spans to {collector:?}, so they are dropped: {error}. Fix: check the collector's address and protocol"
                ),
                (Ok(_), true) => tracing::info!("{collector:?} takes spans again"),
                _ => {}
            }
            if is_failing {
                sleep(PAUSE).await;
            }
        }
    }

    fn take_batch(&self) -> Option<(Arc<Tracing>, Vec<Span>)> {
        let mut queue = self.queue.lock();
        let settings = queue.settings.clone().filter(|_| !queue.spans.is_empty())?;
        let count = queue.spans.len().min(settings.batch_size);
        if queue.spans.len() - count >= settings.batch_size {
            self.has_batch.notify_one();
        }
        queue.is_sending = true;
        Some((settings, queue.spans.drain(..count).collect()))
    }
}

fn request(settings: &Tracing, spans: Vec<Span>) -> ExportRequest {
    let version = env!("CARGO_PKG_VERSION");
    let pod = std::env::var("POSTERN_POD_NAME").ok();
    let own = [
        ("service.name", Some(&*settings.service_name)),
        ("service.version", Some(version)),
        ("k8s.pod.name", pod.as_deref()),
    ];
    let given = settings.resource.iter().map(|(key, value)| (&**key, &**value));
    let own = own.into_iter().filter(|(key, _)| given.clone().all(|(other, _)| other != *key));
    let attributes = own.filter_map(|(key, value)| Some((key, value?))).chain(given.clone());
    let resource =
        Resource { attributes: attributes.map(|(key, value)| KeyValue::text(key, value)).collect() };
    let scope = Scope { name: "postern".to_owned(), version: version.to_owned() };
    ExportRequest { resource_spans: ResourceSpans { resource, scope_spans: ScopeSpans { scope, spans } } }
}
