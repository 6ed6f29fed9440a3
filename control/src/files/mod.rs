//! Follows files by polling their stamps, which works on every file system and through every kind of rename.
//!
//! A change is taken only once the stamps have held still from before it was read until after.

mod scan;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use compiler::manifests::{Detail, MAX_FILE_BYTES, Manifest};
use compiler::{Code, Diagnostic};
use foldhash::{HashMap, HashSet};
use tokio::sync::mpsc;

use self::scan::{Listing, STANDARD_INPUT, Scan, Stamp, scan, unreadable};

const POLL: Duration = Duration::from_millis(100);
/// Replacing a file or a folder often starts by removing it.
const SETTLE_AFTER_REMOVAL: Duration = Duration::from_millis(500);
/// A large folder is polled less often, to keep the cost near 2% of a core.
const REST_PER_SCAN: u32 = 50;

/// Every file's objects, or why one of the files cannot be used.
pub(crate) type Snapshot = Result<Vec<Arc<Manifest>>, Box<Diagnostic>>;

/// The files that can be used, and why the others cannot.
pub(crate) fn read_each(paths: &[PathBuf], detail: Detail) -> (Vec<Arc<Manifest>>, Vec<Arc<Diagnostic>>) {
    let Scan { listing, mut failures, .. } = Scan::of(paths);
    let read = listing.iter().map(|(path, stamp)| read_file(path, *stamp, None, detail));
    let readable =
        read.filter_map(|manifest| manifest.map_err(|broken| failures.push(*broken)).ok()).collect();
    (readable, failures.into_iter().map(Arc::new).collect())
}

/// Those that were skipped for their names, and hold objects of ours.
pub fn hidden_folders(paths: &[PathBuf]) -> Vec<PathBuf> {
    let has_objects = |folder: &PathBuf| {
        read_each(std::slice::from_ref(folder), Detail::Trimmed).0.iter().any(|it| !it.objects.is_empty())
    };
    let is_own = |folder: &PathBuf| {
        folder.file_name().is_some_and(|name| name != ".git" && !name.as_encoded_bytes().starts_with(b".."))
    };
    Scan::of(paths)
        .hidden
        .into_iter()
        .filter(|path| is_own(path) && path.is_dir() && has_objects(path))
        .collect()
}

pub(crate) struct Follower {
    paths: Vec<PathBuf>,
    /// What the last snapshot was made from.
    taken: Result<Listing, Box<Diagnostic>>,
    parsed: HashMap<PathBuf, (Stamp, Arc<Manifest>)>,
}

impl Follower {
    /// Reads the files for the first time. It blocks.
    pub fn start(paths: Vec<PathBuf>) -> (Self, Snapshot) {
        let mut follower = Self { taken: scan(&paths), paths, parsed: HashMap::default() };
        let snapshot = follower.taken.clone().and_then(|listing| follower.read(&listing));
        (follower, snapshot)
    }

    /// Sends a snapshot after each change, until the receiver is dropped. It blocks.
    pub fn follow(mut self, snapshots: &mpsc::Sender<Snapshot>) {
        let mut rest = POLL;
        while !snapshots.is_closed() {
            thread::sleep(rest);
            let started = Instant::now();
            let seen = scan(&self.paths);
            rest = (started.elapsed() * REST_PER_SCAN).clamp(POLL, POLL * 20);
            if seen == self.taken {
                continue;
            }
            thread::sleep(if self.lost_a_file(&seen) { SETTLE_AFTER_REMOVAL } else { POLL });
            if scan(&self.paths) != seen {
                continue;
            }
            let snapshot = seen.clone().and_then(|listing| self.read(&listing));
            if scan(&self.paths) == seen {
                self.taken = seen;
                // A closed channel ends the loop.
                snapshots.blocking_send(snapshot).ok();
            }
        }
    }

    fn lost_a_file(&self, seen: &Result<Listing, Box<Diagnostic>>) -> bool {
        let present: HashSet<_> = seen.iter().flatten().map(|(path, _)| path).collect();
        self.parsed.keys().any(|path| !present.contains(path))
    }

    fn read(&mut self, listing: &Listing) -> Snapshot {
        let manifests =
            listing.iter().map(|(path, stamp)| self.read_file(path, *stamp)).collect::<Snapshot>()?;
        let present: HashSet<_> = listing.iter().map(|(path, _)| path).collect();
        self.parsed.retain(|path, _| present.contains(path));
        Ok(manifests)
    }

    fn read_file(&mut self, path: &Path, stamp: Stamp) -> Result<Arc<Manifest>, Box<Diagnostic>> {
        let known = self.parsed.get(path);
        if let Some((_, manifest)) = known.filter(|(before, _)| *before == stamp) {
            return Ok(manifest.clone());
        }
        let manifest = read_file(path, stamp, known.map(|(_, before)| &**before), Detail::Trimmed)?;
        self.parsed.insert(path.to_owned(), (stamp, manifest.clone()));
        Ok(manifest)
    }
}

fn read_file(
    path: &Path,
    stamp: Stamp,
    before: Option<&Manifest>,
    detail: Detail,
) -> Result<Arc<Manifest>, Box<Diagnostic>> {
    let is_standard_input = path.as_os_str() == STANDARD_INPUT;
    let name = if is_standard_input { "<stdin>".into() } else { path.to_string_lossy() };
    let broken =
        |error: &str, fix| Box::new(Diagnostic::new(Code::BrokenFile, format!("{name} {error}"), fix));
    let too_large = || broken(&format!("is larger than {} MiB", MAX_FILE_BYTES >> 20), "split it");

    let length = if let Stamp::File { length, .. } = stamp { length } else { 0 };
    if length > MAX_FILE_BYTES {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(length as usize);
    let mut read = |input: &mut dyn Read| input.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
    let count = if is_standard_input {
        read(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut file| read(&mut file))
    };
    if count.map_err(|error| unreadable(path, &error))? as u64 > MAX_FILE_BYTES {
        return Err(too_large());
    }
    // `helm template > file` empties the file, and may take seconds to fill it or fail to.
    if bytes.is_empty() && before.is_some_and(|before| !before.objects.is_empty()) {
        let fix = "to remove its objects, delete the file or leave a comment in it";
        return Err(broken("has become empty, as it does while it is being rewritten", fix));
    }
    Ok(Arc::new(Manifest::parse_in(detail, &name, bytes)?))
}
