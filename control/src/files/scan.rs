//! Lists the files behind the given paths, each with a stamp that changes when it does.
//!
//! Paths are resolved afresh each time, so a renamed file, a replaced folder or a swapped link is just
//! another stamp.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use compiler::{Code, Diagnostic};
use foldhash::HashSet;

pub(super) const STANDARD_INPUT: &str = "-";

pub(super) type Listing = Vec<(PathBuf, Stamp)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stamp {
    /// Standard input or a pipe, which can be read only once.
    Stream,
    File {
        identity: (u64, u64),
        length: u64,
        modified: (i64, i64),
        changed: (i64, i64),
    },
}

pub(super) fn scan(paths: &[PathBuf]) -> Result<Listing, Box<Diagnostic>> {
    let Scan { listing, failures, .. } = Scan::of(paths);
    failures.into_iter().next().map_or(Ok(listing), |first| Err(first.into()))
}

pub(super) fn unreadable(path: &Path, error: &io::Error) -> Box<Diagnostic> {
    let cause = format!("cannot read {}: {error}", path.display());
    Box::new(Diagnostic::new(Code::BrokenFile, cause, "check the path and its permissions"))
}

#[derive(Default)]
pub(super) struct Scan {
    pub listing: Listing,
    pub failures: Vec<Diagnostic>,
    /// What was skipped for its name.
    pub hidden: Vec<PathBuf>,
    /// Links can reach one file twice, or a folder from within itself.
    seen: HashSet<(u64, u64)>,
}

impl Scan {
    pub fn of(paths: &[PathBuf]) -> Self {
        let mut scan = Self::default();
        for path in paths {
            match fs::metadata(path) {
                _ if path.as_os_str() == STANDARD_INPUT => scan.listing.push((path.clone(), Stamp::Stream)),
                Ok(metadata) => scan.add(path, &metadata),
                Err(error) => scan.failures.push(*unreadable(path, &error)),
            }
        }
        scan
    }

    fn add(&mut self, path: &Path, metadata: &Metadata) {
        let identity = (metadata.dev(), metadata.ino());
        if !self.seen.insert(identity) {
            return;
        }
        if metadata.is_dir() {
            return self.add_folder(path);
        }
        let stamp = Stamp::File {
            identity,
            length: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        };
        self.listing.push((path.to_owned(), if metadata.is_file() { stamp } else { Stamp::Stream }));
    }

    fn add_folder(&mut self, folder: &Path) {
        let names =
            fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<_> = match names {
            Ok(names) => names,
            Err(error) => return self.failures.push(*unreadable(folder, &error)),
        };
        names.sort();
        for name in names {
            let path = folder.join(&name);
            // Hidden names cover editors' scratch files and the `..data` folders of a mounted ConfigMap.
            if name.as_encoded_bytes().starts_with(b".") || name == "lost+found" {
                self.hidden.push(path);
                continue;
            }
            match fs::metadata(&path) {
                Ok(metadata) if metadata.is_dir() || (metadata.is_file() && is_manifest(&path)) => {
                    self.add(&path, &metadata)
                }
                Err(error) if error.kind() != io::ErrorKind::NotFound && is_manifest(&path) => {
                    self.failures.push(*unreadable(&path, &error));
                }
                _ => {}
            }
        }
    }
}

fn is_manifest(path: &Path) -> bool {
    path.extension()
        .is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
}
