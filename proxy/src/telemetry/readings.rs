//! The live state that one scrape reports.

use std::time::SystemTime;

use postern_core::spec::{ServedCertificate, SortedMap};

use super::counters::Counters;
use super::series::SeriesSet;
use super::streams::StreamCounters;
use crate::upstream::KeyedBackend;

pub struct Readings<'a> {
    pub table: TableReadings<'a>,
    pub series: &'a SeriesSet,
    pub counters: &'a Counters,
    pub streams: &'a StreamCounters,
    /// Open client connections, for each worker.
    pub connections: Vec<usize>,
    pub connection_limit: usize,
    pub tasks: usize,
    pub dropped_log_lines: u64,
    /// Exported, and dropped.
    pub spans: [u64; 2],
}

pub struct TableReadings<'a> {
    pub version: u64,
    pub applied: Option<SystemTime>,
    pub routes: usize,
    pub backends: &'a SortedMap<KeyedBackend>,
    /// Each with the label of its host. The default certificate has none.
    pub certificates: Vec<(Option<String>, &'a ServedCertificate)>,
}

impl Readings<'_> {
    pub fn open_connections(&self) -> usize {
        self.connections.iter().sum()
    }
}
