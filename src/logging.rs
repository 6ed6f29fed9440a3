//! The process's own log, on stderr. A blocked reader costs lines, never progress.

use std::io;
use std::time::Duration;

use proxy::telemetry::LogSink;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

#[derive(Clone)]
pub struct Log {
    sink: LogSink,
    of_flag: LevelFilter,
    filter: reload::Handle<Targets, Registry>,
}

pub fn start(level: LevelFilter) -> io::Result<Log> {
    let (layer, filter) = reload::Layer::new(targets(level));
    let log = Log { sink: LogSink::spawn("log", 1, io::stderr())?, of_flag: level, filter };
    let writer = log.clone();
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(move || writer.clone());
    tracing_subscriber::registry().with(layer).with(lines).init();
    Ok(log)
}

/// Only our own crates: kube logs whole responses, Secrets included, and h2 logs every header.
fn targets(level: LevelFilter) -> Targets {
    Targets::new().with_targets(["postern", "postern_control", "postern_proxy"].map(|name| (name, level)))
}

impl Log {
    /// `None` goes back to the flag's.
    pub fn set_level(&self, level: Option<LevelFilter>) {
        let level = level.unwrap_or(self.of_flag);
        if level != LevelFilter::current() {
            // It fails only once the subscriber is gone.
            let _ = self.filter.reload(targets(level));
        }
    }

    pub fn dropped(&self) -> u64 {
        self.sink.dropped()
    }

    pub fn finish(&self) {
        self.sink.flush(Duration::from_secs(1));
    }
}

/// The subscriber writes each line with one call.
impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.sink.push(0, |out| out.extend_from_slice(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
