//! What the requests of one thread share: a pool of backend connections, a clock and a way into the log.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;

use super::shared::Shared;
use crate::state::worker_status::WorkerStatus;
use crate::telemetry::{AccessLog, Clock, StreamRecord};
use crate::upstream::{LimitStore, Pool};

const MAX_SPARE_MAPS: usize = 256;
const MAX_SPARE_MAP_ENTRIES: usize = 96;

pub struct Worker {
    pub index: usize,
    pub shared: Arc<Shared>,
    pub pool: Pool,
    pub clock: Clock,
    pub access_log: Option<AccessLog>,
    pub(super) limit_store: Option<LimitStore>,
    spare_maps: RefCell<Vec<HeaderMap>>,
}

impl Worker {
    pub fn new(index: usize, shared: Arc<Shared>, pool: Pool) -> Self {
        let log = shared.config.access_log.clone().zip(shared.log_sink.clone());
        let access_log = log.map(|(config, sink)| AccessLog { config, sink, worker: index });
        let store = shared.config.limit_store.clone();
        let limit_store = store.map(LimitStore::start);
        Self {
            index,
            shared,
            pool,
            clock: Clock::default(),
            access_log,
            limit_store,
            spare_maps: RefCell::default(),
        }
    }

    /// An empty map that has already grown.
    pub fn spare_headers(&self) -> HeaderMap {
        self.spare_maps.borrow_mut().pop().unwrap_or_default()
    }

    pub fn recycle(&self, mut headers: HeaderMap) {
        let mut spare = self.spare_maps.borrow_mut();
        if spare.len() < MAX_SPARE_MAPS && headers.capacity() <= MAX_SPARE_MAP_ENTRIES {
            headers.clear();
            spare.push(headers);
        }
    }

    /// How long a client's connection may wait for its next request.
    pub fn idle_timeout(&self) -> Duration {
        self.shared.table.load().settings.idle_timeout.unwrap_or(self.shared.config.timeouts.idle)
    }

    pub fn head_timeout(&self) -> Duration {
        self.shared.table.load().settings.head_timeout.unwrap_or(self.shared.config.timeouts.head)
    }

    pub fn record_stream(&self, record: &StreamRecord) {
        self.shared.streams.record(record);
        if let Some(log) = &self.access_log {
            log.write_stream(record, &self.shared.table.load().settings.streams, &self.clock);
        }
    }

    pub fn status(&self) -> &WorkerStatus {
        &self.shared.workers[self.index]
    }
}
