//! The log line and the counters of a TCP connection or a UDP session that went to a backend unread.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use postern_core::policy::push_seconds;
use postern_core::spec::{BackendId, Builtin, Piece, Reason, Template, Variable};
use tokio::time::Instant;

use super::Clock;

static DEFAULT_LINE: LazyLock<Template> = LazyLock::new(|| {
    let line = "[$remote_addr] [$time_local] $protocol $status $bytes_sent $bytes_received $session_time";
    Template::parse_leniently(line).expect("every `$` in the default line has a name")
});

pub struct StreamRecord {
    /// `TCP`, `UDP`, or `TLS` for passthrough.
    pub protocol: &'static str,
    /// The one that we listen on.
    pub port: u16,
    pub client: SocketAddr,
    pub backend: BackendId,
    pub endpoint: Option<SocketAddr>,
    /// Why it could not be relayed, or was cut.
    pub reason: Option<Reason>,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub started: Instant,
    pub connecting: Option<Duration>,
}

/// Its lock is taken once for each stream.
#[derive(Default)]
pub struct StreamCounters(Mutex<BTreeMap<(&'static str, BackendId), StreamTotals>>);

#[derive(Clone, Default)]
pub struct StreamTotals {
    pub by_reason: BTreeMap<Option<Reason>, u64>,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

impl StreamCounters {
    pub fn record(&self, record: &StreamRecord) {
        let mut all = self.0.lock();
        let totals = all.entry((record.protocol, record.backend.clone())).or_default();
        *totals.by_reason.entry(record.reason).or_default() += 1;
        totals.received_bytes += record.received_bytes;
        totals.sent_bytes += record.sent_bytes;
    }

    /// Forgets those whose backend has left the table.
    pub fn read(
        &self,
        is_live: impl Fn(&BackendId) -> bool,
    ) -> BTreeMap<(&'static str, BackendId), StreamTotals> {
        let mut all = self.0.lock();
        all.retain(|(_, backend), _| is_live(backend));
        all.clone()
    }
}

impl StreamRecord {
    pub fn new(protocol: &'static str, port: u16, client: SocketAddr, backend: BackendId) -> Self {
        let (endpoint, reason, connecting, started) = (None, None, None, Instant::now());
        Self {
            protocol,
            port,
            client,
            backend,
            endpoint,
            reason,
            received_bytes: 0,
            sent_bytes: 0,
            started,
            connecting,
        }
    }

    pub fn connected(&mut self, endpoint: SocketAddr) {
        (self.endpoint, self.connecting) = (Some(endpoint), Some(self.started.elapsed()));
    }

    /// As nginx reports it: 200 once a backend had it.
    pub fn status(&self) -> StatusCode {
        self.reason.filter(|_| self.connecting.is_none()).map_or(StatusCode::OK, Reason::status)
    }

    pub(super) fn push_line(&self, format: Option<&Template>, clock: &Clock, out: &mut Vec<u8>) {
        for piece in format.unwrap_or(&DEFAULT_LINE).pieces() {
            match piece {
                Piece::Text(text) => out.extend_from_slice(text.as_bytes()),
                Piece::Variable(variable) => {
                    self.push_variable(variable, clock, out).unwrap_or_else(|| out.push(b'-'));
                }
            }
        }
        out.push(b'\n');
    }

    /// No value comes from a client's bytes, so none needs an escape.
    fn push_variable(&self, variable: &Variable, clock: &Clock, out: &mut Vec<u8>) -> Option<()> {
        let seconds = |time: Duration| {
            let mut text = Vec::new();
            push_seconds(time, &mut text);
            String::from_utf8_lossy(&text).into_owned()
        };
        let value = match variable {
            Variable::Builtin(Builtin::ClientAddress | Builtin::PeerAddress | Builtin::ProxiedAddress) => {
                self.client.ip().to_string()
            }
            Variable::Builtin(Builtin::PeerPort) => self.client.port().to_string(),
            Variable::Builtin(Builtin::Port) => self.port.to_string(),
            Variable::Builtin(Builtin::TimeLocal) => clock.now().0.common.clone(),
            Variable::Builtin(Builtin::TimeIso) => format!("{}+00:00", clock.now().0.iso),
            Variable::Builtin(Builtin::TimeSeconds) => seconds(std::time::UNIX_EPOCH.elapsed().ok()?),
            Variable::Builtin(Builtin::Status) => self.status().as_str().to_owned(),
            Variable::Builtin(Builtin::Reason) => self.reason?.name().to_owned(),
            Variable::Builtin(Builtin::BodyBytesSent | Builtin::UpstreamBytesReceived) => {
                self.sent_bytes.to_string()
            }
            Variable::Builtin(Builtin::UpstreamBytesSent) => self.received_bytes.to_string(),
            Variable::Builtin(Builtin::UpstreamAddress) => self.endpoint?.to_string(),
            Variable::Builtin(Builtin::UpstreamConnectTime) => seconds(self.connecting?),
            Variable::Builtin(Builtin::BackendName) => {
                format!("{}-{}", self.protocol.to_ascii_lowercase(), self.backend.dashed())
            }
            // Only a stream has these, so a request's snippet is free to set them.
            Variable::Own(name) => match &**name {
                "protocol" => self.protocol.to_owned(),
                "bytes_received" => self.received_bytes.to_string(),
                "session_time" | "upstream_session_time" => seconds(self.started.elapsed()),
                _ => return None,
            },
            _ => return None,
        };
        out.write_all(value.as_bytes()).ok()
    }
}
