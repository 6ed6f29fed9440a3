//! Reads MaxMind's databases from a folder, and again when a file is replaced.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io, thread};

use postern_core::spec::GeoIpDatabase;

/// Where ingress-nginx has them.
pub const USUAL_FOLDER: &str = "/etc/ingress-controller/geoip";
const POLL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Folder(Vec<File>);

#[derive(Clone)]
struct File {
    path: PathBuf,
    stamp: Option<(SystemTime, u64)>,
    database: Arc<GeoIpDatabase>,
}

impl Folder {
    pub fn read(folder: &str) -> Result<Self, String> {
        let mut files = Vec::new();
        for &edition in GeoIpDatabase::EDITIONS {
            let path = Path::new(folder).join(edition.0);
            let Some(stamp) = stamp(&path) else { continue };
            let database = fs::read(&path)
                .and_then(|bytes| GeoIpDatabase::new(edition, bytes).map_err(io::Error::other))
                .map_err(|error| {
                    format!("cannot read {}: {error}. Fix: download it again", path.display())
                })?;
            files.push(File { path, stamp: Some(stamp), database: Arc::new(database) });
        }
        if files.is_empty() && folder != USUAL_FOLDER {
            return Err(
                "it holds no database with one of MaxMind's names, such as GeoLite2-City.mmdb".to_owned()
            );
        }
        Ok(Self(files))
    }

    pub fn databases(&self) -> Vec<Arc<GeoIpDatabase>> {
        self.0.iter().map(|file| file.database.clone()).collect()
    }

    pub fn follow(mut self) -> io::Result<()> {
        if !self.0.is_empty() {
            thread::Builder::new().name("geoip".to_owned()).spawn(move || {
                loop {
                    thread::sleep(POLL);
                    self.0.iter_mut().for_each(File::refresh);
                }
            })?;
        }
        Ok(())
    }
}

impl File {
    fn refresh(&mut self) {
        let (path, seen) = (self.path.display(), stamp(&self.path));
        if std::mem::replace(&mut self.stamp, seen) != seen {
            match fs::read(&self.path)
                .and_then(|bytes| self.database.replace(bytes).map_err(io::Error::other))
            {
                Ok(()) => tracing::info!("read {path} again"),
                Err(error) => {
                    tracing::error!("cannot read {path}, so its last good content is used: {error}")
                }
            }
        }
    }
}

fn stamp(path: &Path) -> Option<(SystemTime, u64)> {
    fs::metadata(path).and_then(|it| Ok((it.modified()?, it.len()))).ok()
}
