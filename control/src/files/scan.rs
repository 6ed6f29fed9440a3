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
    let mut scan = Scan::default();
    for path in paths {
        if path.as_os_str() == STANDARD_INPUT {
            scan.listing.push((path.clone(), Stamp::Stream));
        } else {
            scan.add(path, &fs::metadata(path).map_err(|error| unreadable(path, &error))?)?;
        }
    }
    Ok(scan.listing)
}

pub(super) fn unreadable(path: &Path, error: &io::Error) -> Box<Diagnostic> {
    let cause = format!("cannot read {}: {error}", path.display());
    Box::new(Diagnostic::new(Code::BrokenFile, cause, "check the path and its permissions"))
}

#[derive(Default)]
struct Scan {
    listing: Listing,
    /// Links can reach one file twice, or a folder from within itself.
    seen: HashSet<(u64, u64)>,
}

impl Scan {
    fn add(&mut self, path: &Path, metadata: &Metadata) -> Result<(), Box<Diagnostic>> {
        let identity = (metadata.dev(), metadata.ino());
        if !self.seen.insert(identity) {
            return Ok(());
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
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path) -> Result<(), Box<Diagnostic>> {
        let names =
            fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<_> = names.map_err(|error| unreadable(folder, &error))?;
        // Hidden names cover editors' scratch files and the `..data` folders of a mounted ConfigMap.
        names.retain(|name| !name.as_encoded_bytes().starts_with(b".") && name != "lost+found");
        names.sort();
        for path in names.iter().map(|name| folder.join(name)) {
            match fs::metadata(&path) {
                Ok(metadata) if metadata.is_dir() || (metadata.is_file() && is_manifest(&path)) => {
                    self.add(&path, &metadata)?
                }
                Err(error) if error.kind() != io::ErrorKind::NotFound && is_manifest(&path) => {
                    return Err(unreadable(&path, &error));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn is_manifest(path: &Path) -> bool {
    path.extension()
        .is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
}
