//! What a running proxy has seen of an endpoint.

use postern_core::spec::Reason;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Seen {
    pub answered: bool,
    /// The reason, if the latest attempt failed.
    pub last_failure: Option<String>,
    pub ejected: bool,
    /// Since the latest request or connection check.
    pub seconds_ago: Option<u64>,
}

impl Seen {
    /// In words.
    pub fn failure(&self, address: &str) -> Option<String> {
        let (failure, port) = (self.last_failure.as_ref()?, address.rsplit(':').next().unwrap_or_default());
        let words = match Reason::ALL.iter().find(|reason| reason.name() == failure) {
            Some(Reason::ConnectRefused) => format!("connection refused on {port}"),
            Some(Reason::ConnectTimeout) => format!("connection timed out on {port}"),
            Some(Reason::ConnectFailed) => "unreachable".to_owned(),
            Some(Reason::BackendTls) => "TLS handshake failed".to_owned(),
            _ => failure.replace('_', " "),
        };
        Some(if self.ejected { words + "; ejected" } else { words })
    }
}
