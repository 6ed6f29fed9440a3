//! Runs one command of the real binary to its end.

use std::path::Path;
use std::process::Command;

use testkit::{Objects, Value, documents, tempdir, write_atomically};

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// `line` is split at white space. It runs in the project's root.
pub fn run(line: &str) -> Ran {
    run_in(env!("CARGO_MANIFEST_DIR"), line)
}

pub fn run_in(folder: impl AsRef<Path>, line: &str) -> Ran {
    let output =
        Command::new(crate::BINARY).args(line.split_whitespace()).current_dir(folder).output().unwrap();
    Ran {
        status: output.status.code().expect("no signal ends it"),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// Runs with `--manifests site.yaml`, which holds `text`.
pub fn run_on_text(text: impl AsRef<[u8]>, line: &str) -> Ran {
    let folder = tempdir().unwrap();
    write_atomically(folder.path().join("site.yaml"), text);
    run_in(&folder, &format!("{line} --manifests site.yaml"))
}

pub fn run_on(objects: impl Objects, line: &str) -> Ran {
    run_on_text(documents(objects), line)
}

impl Ran {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
