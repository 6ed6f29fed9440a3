//! The process's own log, on stderr. A blocked reader costs lines, never progress.

use std::io;
use std::time::Duration;

use proxy::telemetry::LogSink;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone)]
pub struct Log(LogSink);

pub fn start(level: LevelFilter) -> io::Result<Log> {
    let log = Log(LogSink::spawn("log", 1, io::stderr())?);
    // Only our own crates: kube logs whole responses, Secrets included, and h2 logs every header.
    let filter = Targets::new()
        .with_targets(["postern", "postern_control", "postern_proxy"].map(|name| (name, level)));
    let writer = log.clone();
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(move || writer.clone());
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(log)
}

impl Log {
    pub fn dropped(&self) -> u64 {
        self.0.dropped()
    }

    pub fn finish(&self) {
        self.0.flush(Duration::from_secs(1));
    }
}

/// The subscriber writes each line with one call.
impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.push(0, |out| out.extend_from_slice(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
