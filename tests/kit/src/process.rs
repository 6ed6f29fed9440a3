//! A child process whose output is kept, shown when a test fails, and which never outlives its handle.

use std::fs::{self, File};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use rustix::process::Pid;
pub use rustix::process::Signal;
use tempfile::TempDir;

use crate::eventually;

const LINES_SHOWN: usize = 40;

pub struct Process {
    name: String,
    child: Child,
    output: TempDir,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with(command, |_| {})
    }

    /// `adjust` runs last, so it can redirect the streams elsewhere.
    pub fn spawn_with(command: &mut Command, adjust: impl FnOnce(&mut Command)) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let output = TempDir::new().expect("a temporary folder");
        let file = |name| File::create(output.path().join(name)).expect("a file for the output");
        adjust(command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr")));
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {name}: {error}; scripts/test provides the tools"));
        Self { name, child, output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The complete lines so far.
    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    /// The complete lines so far.
    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    /// Waits for a line on stderr that contains `text`.
    pub async fn logged(&self, text: &str) -> String {
        let find = async || self.stderr().lines().find(|line| line.contains(text)).map(str::to_owned);
        eventually(&format!("{} to log {text:?}", self.name), find).await
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).expect("the process exists");
    }

    /// `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the process is our child")
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually(&format!("{} to exit", self.name), async || self.status()).await
    }

    fn read(&self, stream: &str) -> String {
        let mut bytes = fs::read(self.output.path().join(stream)).unwrap_or_default();
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if !thread::panicking() {
            return;
        }
        for stream in ["stdout", "stderr"] {
            let text = self.read(stream);
            let skipped = text.lines().count().saturating_sub(LINES_SHOWN);
            eprintln!("--- {stream} of {} ({skipped} earlier lines)", self.name);
            text.lines().skip(skipped).for_each(|line| eprintln!("{line:.600}"));
        }
    }
}
