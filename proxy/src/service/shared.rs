//! What the requests of every worker share.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use postern_core::spec::ProcessSettings;
use prometheus::proto::MetricFamily;

use super::{AccessState, SlowMatches};
use crate::config::Config;
use crate::net::budget::Budget;
use crate::net::spool::Disk;
use crate::state::table::Table;
use crate::state::worker_status::WorkerStatus;
use crate::telemetry::{
    self, Counters, Exporter, LogSink, Readings, Series, SeriesKey, SeriesSet, StreamCounters, Watchers,
};

pub struct Shared {
    pub config: Config,
    pub table: Arc<ArcSwap<Table>>,
    pub series: SeriesSet,
    /// Counts the requests that reach no host.
    pub unrouted: Arc<Series>,
    pub counters: Counters,
    pub streams: StreamCounters,
    pub workers: Box<[WorkerStatus]>,
    pub log_sink: Option<LogSink>,
    pub exporter: Exporter,
    pub watchers: Arc<Watchers>,
    pub access: AccessState,
    pub slow_matches: SlowMatches,
    pub disk: Disk,
    pub budget: &'static Budget,
}

impl Shared {
    /// Fails when the access log's thread cannot start.
    pub fn new(config: Config) -> io::Result<Self> {
        let count = config.workers.get();
        let mut series = SeriesSet::new(count, config.nginx_metrics.is_some());
        series.omits_nginx_host = config.nginx_metrics.as_ref().is_some_and(|it| !it.labels_hosts);
        let log_sink = config.access_log.as_ref().map(|_| LogSink::spawn("access-log", count, io::stdout()));
        Ok(Self {
            table: Arc::new(ArcSwap::from_pointee(Table::default())),
            unrouted: series.native.get(SeriesKey::default()),
            series,
            counters: Counters::default(),
            streams: StreamCounters::default(),
            workers: (0..count).map(|_| WorkerStatus::default()).collect(),
            log_sink: log_sink.transpose()?,
            exporter: Exporter::default(),
            watchers: Arc::new(Watchers::new(count)),
            access: AccessState::new(count),
            slow_matches: SlowMatches::new(count),
            disk: Disk::new(config.limits.spool_bytes, config.limits.descriptors.spool_files),
            budget: Budget::new(config.limits, count),
            config,
        })
    }

    pub fn process_settings(&self) -> ProcessSettings {
        self.table.load().settings.process
    }

    /// How many of the first workers get new connections.
    pub fn active_workers(&self) -> usize {
        self.process_settings().workers.unwrap_or(usize::MAX).min(self.workers.len())
    }

    pub fn head_bytes(&self) -> usize {
        self.process_settings().head_bytes.unwrap_or(self.config.limits.head_bytes)
    }

    pub fn most_streams(&self) -> u32 {
        self.process_settings().streams.unwrap_or(self.config.limits.streams)
    }

    pub fn open_connections(&self) -> usize {
        self.workers.iter().map(|worker| worker.connections.load(Relaxed)).sum()
    }

    pub fn write_metrics(&self, process: &[MetricFamily], out: &mut dyn io::Write) -> io::Result<()> {
        let table = self.table.load_full();
        let runtimes = self.workers.iter().filter_map(|worker| worker.runtime.get());
        let readings = Readings {
            table: table.readings(),
            series: &self.series,
            counters: &self.counters,
            streams: &self.streams,
            connections: self.workers.iter().map(|worker| worker.connections.load(Relaxed)).collect(),
            connection_limit: self.budget.most_clients(),
            tasks: runtimes.map(|runtime| runtime.num_alive_tasks()).sum(),
            spans: self.exporter.counts(),
            dropped_log_lines: self.log_sink.as_ref().map_or(0, |sink| sink.dropped()),
        };
        telemetry::write_metrics(&readings, self.config.nginx_metrics.as_ref(), process, out)
    }
}
