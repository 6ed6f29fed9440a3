//! What a running proxy answered, and the file that keeps it for later.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use encoding_rs::UTF_8;
use serde::{Deserialize, Serialize};

use crate::explain::{Explanation, Header, Outcome};
use crate::requests::{Request, Requests};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Answers {
    /// Comes first, to tell the file from manifests.
    postern_answers: u32,
    /// The headers that were looked for.
    pub headers: Vec<String>,
    pub answers: BTreeMap<Request, Answer>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    /// How often the request was in its log.
    pub count: u64,
    /// `None` if no answer came.
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// Why no answer came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Answers {
    pub fn new(headers: Vec<String>) -> Self {
        Self { postern_answers: VERSION, headers, answers: BTreeMap::new() }
    }

    /// A pipe is never looked into, since that would use it up.
    pub fn are_in(path: &Path) -> bool {
        let mut start = Vec::new();
        path.is_file()
            && File::open(path).and_then(|file| file.take(128).read_to_end(&mut start)).is_ok()
            && UTF_8.decode(&start).0.contains("\"postern_answers\"")
    }

    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let bytes = fs::read(path)?;
            let saved: Self = serde_json::from_str(&UTF_8.decode(&bytes).0)?;
            ensure!(saved.postern_answers == VERSION, "another version of postern saved them");
            Ok(saved)
        };
        read().with_context(|| format!("cannot read the answers in {}", path.display()))
    }

    pub fn save(&self, path: &Path) -> anyhow::Result<()> {
        fs::write(path, serde_json::to_string_pretty(self)? + "\n")
            .with_context(|| format!("cannot save the answers in {}", path.display()))
    }

    pub fn requests(&self) -> Requests {
        let mut requests = Requests::default();
        self.answers.iter().for_each(|(request, answer)| requests.add(request.clone(), answer.count));
        requests
    }
}

impl Answer {
    /// From outside, a backend's response cannot be told from the proxy's own, so nothing is a `forward`.
    pub fn explanation(&self, request: &Request) -> Explanation {
        let header = |(name, value): (&String, &String)| Header { name: name.clone(), value: value.clone() };
        let is_redirect = self.location.is_some() && matches!(self.status, Some(300..400));
        Explanation {
            request: request.to_string(),
            outcome: if is_redirect { Outcome::Redirect } else { Outcome::Respond },
            status: self.status,
            location: self.location.clone(),
            reason: self.error.clone(),
            response_headers: self.headers.iter().map(header).collect(),
            ..Explanation::default()
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(status) = self.status else {
            return write!(f, "no answer: {}", self.error.as_deref().unwrap_or_default());
        };
        write!(f, "{status}")?;
        self.location.iter().try_for_each(|location| write!(f, " to {location}"))?;
        self.headers.iter().try_for_each(|(name, value)| write!(f, ", {name}: {value}"))
    }
}

/// Whether a running proxy may be sent it.
pub fn is_safe(request: &Request) -> bool {
    matches!(request.method(), "GET" | "HEAD")
}
