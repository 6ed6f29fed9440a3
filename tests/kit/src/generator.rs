//! wrk and h2load, and what they report. A run in which any request failed has no summary.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::{Process, Signal};

/// Follows the caller's script. wrk counts a status of 400 or more as an error.
const WRK_REPORT: &str = r#"
function done(summary, latency)
  local e = summary.errors
  io.write(string.format("summary %d %d %d %d\n", summary.requests,
    e.connect + e.read + e.write + e.status + e.timeout, latency:percentile(50), latency:percentile(99)))
end"#;

pub struct Generator {
    process: Process,
    is_wrk: bool,
    /// wrk's script or h2load's log.
    file: NamedTempFile,
}

#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub requests: usize,
    pub p50: Duration,
    pub p99: Duration,
}

impl Generator {
    /// `command` is `wrk` with its arguments, and `script` is Lua.
    pub fn wrk(command: &mut Command, script: &str) -> Self {
        let file = NamedTempFile::new().expect("a temporary file");
        fs::write(&file, format!("{script}{WRK_REPORT}")).expect("the file is writable");
        Self { process: Process::spawn(command.arg("--script").arg(file.path())), is_wrk: true, file }
    }

    /// `command` is `h2load` with its arguments.
    pub fn h2load(command: &mut Command) -> Self {
        let file = NamedTempFile::new().expect("a temporary file");
        Self { process: Process::spawn(command.arg("--log-file").arg(file.path())), is_wrk: false, file }
    }

    /// `command` is `http3-load` with its arguments. It reports as wrk's script does.
    pub fn http3(command: &mut Command) -> Self {
        Self {
            process: Process::spawn(command),
            is_wrk: true,
            file: NamedTempFile::new().expect("a temporary file"),
        }
    }

    /// Ends wrk early. h2load reports nothing when interrupted, so it runs its time.
    pub fn interrupt(&self) {
        if self.is_wrk {
            self.process.signal(Signal::INT);
        }
    }

    pub async fn summary(mut self) -> Result<Summary> {
        // `Process::exit` gives a future that cannot be spawned, and gives up on a long run.
        let status = loop {
            match self.process.status() {
                Some(status) => break status,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        };
        let output = self.process.stdout() + &self.process.stderr();
        ensure!(status.success(), "the load generator ended with {status}:\n{output}");
        let summary = if self.is_wrk {
            read_wrk(&output)
        } else {
            read_h2load(&output, &fs::read_to_string(&self.file)?)
        };
        summary.with_context(|| format!("requests failed, or none was answered:\n{output}"))
    }
}

impl Summary {
    /// `None` without any request.
    pub fn of(mut latencies: Vec<Duration>) -> Option<Self> {
        latencies.sort_unstable();
        let requests = latencies.len();
        let percentile =
            |share: usize| latencies.get((requests * share).div_ceil(100).checked_sub(1)?).copied();
        Some(Self { requests, p50: percentile(50)?, p99: percentile(99)? })
    }
}

fn read_wrk(output: &str) -> Option<Summary> {
    let [requests @ (1..), 0, p50, p99] = numbers(output, "summary ")[..] else { return None };
    let [p50, p99] = [p50, p99].map(Duration::from_micros);
    Some(Summary { requests: requests.try_into().ok()?, p50, p99 })
}

fn read_h2load(output: &str, log: &str) -> Option<Summary> {
    // Total, started, done and succeeded, then failed, errored and timed out.
    let [_, _, _, _, 0, 0, 0] = numbers(output, "requests: ")[..] else { return None };
    let [_, 0, 0, 0] = numbers(output, "status codes: ")[..] else { return None };
    // Without h2 by ALPN it falls back to HTTP/1.1.
    output.contains("Application protocol: h2").then_some(())?;
    let latency = |line: &str| Some(Duration::from_micros(line.split('\t').nth(2)?.parse().ok()?));
    Summary::of(log.lines().map(latency).collect::<Option<_>>()?)
}

fn numbers(output: &str, label: &str) -> Vec<u64> {
    let line = output.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_default();
    line.split(' ').filter_map(|word| word.parse().ok()).collect()
}
