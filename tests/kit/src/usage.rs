//! What a process costs, from `/proc`.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use crate::Process;

/// The user and system time of each thread at one moment. The scheduler counts it in nanoseconds, where the
/// process's own total is in ticks of 10 ms.
pub struct CpuTimes(BTreeMap<std::ffi::OsString, u64>);

impl CpuTimes {
    pub fn since(&self, earlier: &Self) -> Duration {
        let spent = self.0.iter().map(|(thread, now)| now - earlier.0.get(thread).unwrap_or(&0));
        Duration::from_nanos(spent.sum())
    }
}

impl Process {
    pub fn resident_mib(&self) -> f64 {
        self.status_mib("VmRSS:")
    }

    /// The most that has been resident since the start, or since [`Process::reset_peak`].
    pub fn peak_mib(&self) -> f64 {
        self.status_mib("VmHWM:")
    }

    pub fn reset_peak(&self) {
        fs::write(self.proc("clear_refs"), "5").expect("the process is ours");
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(self.proc("fd")).expect("the process is running").count()
    }

    pub fn cpu_times(&self) -> CpuTimes {
        let threads = fs::read_dir(self.proc("task")).expect("the process is running").flatten();
        let times = threads.filter_map(|thread| {
            let text = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.file_name(), text.split(' ').next()?.parse().ok()?))
        });
        CpuTimes(times.collect())
    }

    fn status_mib(&self, field: &str) -> f64 {
        let status = fs::read_to_string(self.proc("status")).unwrap_or_default();
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        value.and_then(|kib| kib.trim().parse::<f64>().ok()).expect("the process is running") / 1024.0
    }

    fn proc(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.id())
    }
}
