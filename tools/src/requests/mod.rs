//! Reads requests from access logs and URL lists. Each line is recognised on its own, so one input may mix
//! formats, and memory follows the distinct requests, not the lines.

mod columns;
mod input;
mod json;
mod line;
mod progress;
mod request;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::Args;
use foldhash::HashMap;
use serde::Serialize;

use self::columns::LineReader;
use self::line::{Line, ParseError};
pub use self::progress::Progress;
use self::request::Parts;
pub use self::request::{Request, Scheme};

#[derive(Args)]
#[command(next_help_heading = "Requests")]
pub struct RequestFlags {
    /// An access log or a list of URLs, plain or gzipped, or `-`. Repeatable [default: probes made from the routes]
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub requests: Vec<PathBuf>,

    /// The host of the lines that name none. With several, each such line is tried on all of them
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = request::host_flag)]
    pub host: Vec<String>,

    /// The scheme of the lines that name none
    #[arg(long, value_name = "SCHEME", default_value = "http", ignore_case = true)]
    pub scheme: Scheme,
}

/// Distinct requests, each with how often it was seen.
#[derive(Default)]
pub struct Requests {
    /// They were made up, not read.
    pub are_probes: bool,
    counts: HashMap<Request, u64>,
    unreadable: BTreeMap<ParseError, Unreadable>,
}

/// The lines that could not be read for one cause.
#[derive(Clone, Serialize)]
pub struct Unreadable {
    pub cause: &'static str,
    pub lines: u64,
    /// `FILE:LINE`.
    pub first: String,
}

impl RequestFlags {
    /// Fails on a file without a request, which would otherwise pass for one without a difference.
    pub fn read(&self) -> anyhow::Result<Requests> {
        let mut requests = Requests::default();
        for path in &self.requests {
            requests.read(path, self)?;
        }
        if requests.counts.is_empty() && !self.requests.is_empty() {
            let causes = requests.unreadable().map(|lines| format!("; {}: {}", lines.first, lines.cause));
            bail!(
                "--requests holds no request{}. Fix: give an access log, or a list with a URL on each line",
                String::from_iter(causes)
            );
        }
        Ok(requests)
    }

    pub fn reads_standard_input(&self) -> bool {
        self.requests.iter().any(|path| path == Path::new("-"))
    }
}

impl Requests {
    /// Each counts once, however often it comes.
    pub fn probes(requests: Vec<Request>) -> Self {
        Self {
            are_probes: true,
            counts: requests.into_iter().map(|request| (request, 1)).collect(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, request: Request, count: u64) {
        *self.counts.entry(request).or_default() += count;
    }

    /// The most frequent first, and ties in order of text.
    pub fn sorted(&self) -> Vec<(&Request, u64)> {
        let mut all = Vec::from_iter(self.counts.iter().map(|(request, count)| (request, *count)));
        all.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(b.0)));
        all
    }

    /// Whether the same request is also here with `https`.
    pub fn has_over_https(&self, request: &Request) -> bool {
        self.counts.contains_key(&request.over_https())
    }

    pub fn unreadable(&self) -> impl Iterator<Item = &Unreadable> {
        self.unreadable.values()
    }

    fn read(&mut self, path: &Path, flags: &RequestFlags) -> anyhow::Result<()> {
        let name = if path == Path::new("-") { "standard input".into() } else { path.to_string_lossy() };
        let mut lines = input::open(path).with_context(|| format!("cannot read {name}"))?;
        let (mut key, mut may_be_title, mut reader) = (String::new(), true, LineReader::new());
        let earlier = self.unreadable.clone();
        let mut has_request = false;
        while let Some((number, text)) = lines.next().with_context(|| format!("cannot read {name}"))? {
            let line = text.map_or(Line::Unreadable(ParseError::TooLong), |text| reader.read(text));
            let outcome = match line {
                Line::Ignored => continue,
                // All that stands above a table's column names is its title.
                Line::Unreadable(_)
                    if !has_request && text.is_some_and(|text| reader.accept_header(text)) =>
                {
                    may_be_title = false;
                    self.unreadable.clone_from(&earlier);
                    continue;
                }
                Line::Unreadable(ParseError::Unknown) if std::mem::take(&mut may_be_title) => continue,
                Line::Unreadable(error) => Err(error),
                Line::Request(Parts { host: None, .. }) if flags.host.is_empty() => bail!(
                    "{name}:{number}: the line names no host. Fix: say which host it was for, such as \
                     `--host shop.example.com`"
                ),
                Line::Request(parts) => self.count(&parts, flags, &mut key),
            };
            (may_be_title, has_request) = (false, has_request || outcome.is_ok());
            if let Err(error) = outcome {
                let first =
                    || Unreadable { cause: error.cause(), lines: 0, first: format!("{name}:{number}") };
                self.unreadable.entry(error).or_insert_with(first).lines += 1;
            }
        }
        Ok(())
    }

    /// `key` is scratch space, so that a repeated request allocates nothing.
    fn count(&mut self, parts: &Parts, flags: &RequestFlags, key: &mut String) -> Result<(), ParseError> {
        let assumed = flags.host.iter().map(String::as_bytes).filter(|_| parts.host.is_none());
        for host in parts.host.as_deref().into_iter().chain(assumed) {
            key.clear();
            request::write(&parts.method, parts.scheme.unwrap_or(flags.scheme), host, &parts.target, key)?;
            match self.counts.get_mut(key.as_str()) {
                Some(count) => *count += 1,
                None => self.add(Request::from_written(key), 1),
            }
        }
        Ok(())
    }
}
