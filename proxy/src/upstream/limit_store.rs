//! The Valkey or Redis server in which replicas share their counts.
//!
//! Each worker pipelines one command on one connection. That takes few lines, and a client library would bring
//! thirty crates. No request waits for a connection: without one, the caller counts by itself.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::str::FromStr;
use std::time::Duration;

use postern_core::spec::{BackendTls, HttpVersion};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::connect_to_operators;
use crate::net::stream::Stream;

const REPLY_TIMEOUT: Duration = Duration::from_millis(100);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
const MAX_WAITING: usize = 4096;
const MAX_REPLY_BYTES: u64 = 1024;

/// The same leaky bucket as in one replica, by the server's clock and in microseconds. It gives the wait.
const SCRIPT: &str = "
local time = redis.call('TIME')
local now, wait, turns = time[1] * 1000000 + time[2], 0, {}
for i, key in ipairs(KEYS) do
  turns[i] = math.max(tonumber(redis.call('GET', key)) or 0, now)
  wait = math.max(wait, turns[i] - now - ARGV[2 * i])
end
if wait > 0 then return wait end
for i, key in ipairs(KEYS) do
  local empty_at = turns[i] + ARGV[2 * i - 1]
  redis.call('SET', key, string.format('%.0f', empty_at), 'PX', math.floor((empty_at - now) / 1000) + 1)
end
return 0";

pub struct Bucket {
    pub key: u128,
    /// What one request adds, and how full it may be before that.
    pub interval: Duration,
    pub tolerance: Duration,
    pub is_shared: bool,
}

/// `redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`, or the same with `valkey`.
#[derive(Clone)]
pub struct StoreUrl {
    host: String,
    port: u16,
    is_tls: bool,
    /// What is said first on each connection.
    greeting: Vec<Vec<Vec<u8>>>,
}

#[derive(Debug, thiserror::Error)]
#[error("write it as redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or with rediss:// for TLS")]
pub struct StoreUrlError;

type Command = (Vec<u8>, oneshot::Sender<u64>);

pub struct LimitStore {
    commands: mpsc::Sender<Command>,
    is_connected: Rc<Cell<bool>>,
}

impl LimitStore {
    pub fn start(url: StoreUrl) -> Self {
        let ((commands, mut queue), is_connected) = (mpsc::channel(MAX_WAITING), Rc::new(Cell::new(false)));
        let state = is_connected.clone();
        tokio::task::spawn_local(async move {
            for attempt in 0_u64.. {
                let connected = timeout(CONNECT_TIMEOUT, url.connect()).await;
                let error = match connected.map_err(io::Error::from).flatten() {
                    Ok(stream) => {
                        tracing::info!("connected to the rate limit store {url:?}");
                        state.set(true);
                        converse(stream, &mut queue).await
                    }
                    Err(error) => error,
                };
                if state.replace(false) || attempt == 0 {
                    tracing::warn!(
                        "the rate limit store {url:?} is away, so this replica counts alone: {error}"
                    );
                }
                while queue.try_recv().is_ok() {}
                sleep(RECONNECT_PAUSE).await;
            }
        });
        Self { commands, is_connected }
    }

    /// Counts a request if every bucket has room, or else says how long until then. `None` without an answer.
    pub async fn take(&self, buckets: impl Iterator<Item = &Bucket> + Clone) -> Option<Duration> {
        let count = buckets.clone().count();
        // The braces keep every key in one slot of a cluster.
        let keys = buckets.clone().map(|bucket| format!("{{postern}}:{:032x}", bucket.key));
        let times =
            buckets.flat_map(|it| [it.interval, it.tolerance].map(|time| time.as_micros().to_string()));
        let words =
            ["EVAL".to_owned(), SCRIPT.to_owned(), count.to_string()].into_iter().chain(keys).chain(times);
        let (sender, reply) = oneshot::channel();
        self.is_connected.get().then_some(())?;
        self.commands.try_send((encode(&Vec::from_iter(words)), sender)).ok()?;
        timeout(REPLY_TIMEOUT, reply).await.ok()?.ok().map(Duration::from_micros)
    }
}

/// Until the connection fails, or a reply is late.
async fn converse(stream: BufReader<Stream>, queue: &mut mpsc::Receiver<Command>) -> io::Error {
    let ((reader, mut writer), waiting) = (tokio::io::split(stream), RefCell::new(VecDeque::new()));
    let write = async {
        let mut batch = Vec::new();
        while queue.recv_many(&mut batch, MAX_WAITING).await > 0 {
            if waiting.borrow().front().is_some_and(oneshot::Sender::is_closed) {
                break;
            }
            let (commands, senders): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
            waiting.borrow_mut().extend(senders);
            timeout(CONNECT_TIMEOUT, writer.write_all(&commands.concat())).await??;
            writer.flush().await?;
        }
        Err(io::ErrorKind::TimedOut.into())
    };
    let read = async {
        let mut reader = BufReader::new(reader);
        loop {
            let wait = reply(&mut reader).await?.parse().map_err(io::Error::other)?;
            waiting.borrow_mut().pop_front().map(|sender| sender.send(wait));
        }
    };
    let Err(error): io::Result<std::convert::Infallible> = tokio::select! {
        ended = write => ended,
        ended = read => ended,
    };
    error
}

fn encode(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut command = format!("*{}\r\n", words.len()).into_bytes();
    for word in words.iter().map(AsRef::as_ref) {
        command.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    command
}

/// A number or a status. Anything else is an error.
async fn reply(reader: &mut (impl AsyncBufReadExt + Unpin)) -> io::Result<String> {
    let mut line = String::new();
    reader.take(MAX_REPLY_BYTES).read_line(&mut line).await?;
    match line.strip_suffix("\r\n").and_then(|line| line.split_at_checked(1)) {
        Some((":" | "+", text)) => Ok(text.to_owned()),
        Some((_, text)) => Err(io::Error::other(format!("it said {text:?}"))),
        None => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

impl StoreUrl {
    async fn connect(&self) -> io::Result<BufReader<Stream>> {
        let name = Some(self.host.as_str().into());
        let tls = self.is_tls.then(|| BackendTls {
            name,
            send_name: true,
            system_roots: true,
            ..BackendTls::default()
        });
        let mut stream = BufReader::new(
            connect_to_operators(&self.host, self.port, tls.as_ref(), HttpVersion::Http1).await?,
        );
        for words in &self.greeting {
            stream.write_all(&encode(words)).await?;
            stream.flush().await?;
            reply(&mut stream).await?;
        }
        Ok(stream)
    }
}

impl FromStr for StoreUrl {
    type Err = StoreUrlError;

    fn from_str(text: &str) -> Result<Self, StoreUrlError> {
        let (is_tls, rest) = match text.trim().split_once("://") {
            Some(("redis" | "valkey", rest)) => (false, rest),
            Some(("rediss" | "valkeys", rest)) => (true, rest),
            _ => return Err(StoreUrlError),
        };
        let (credentials, rest) =
            rest.rsplit_once('@').map_or((None, rest), |(before, rest)| (Some(before), rest));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let authority: http::uri::Authority = authority.parse().map_err(|_| StoreUrlError)?;
        let has_port = authority.as_str() != authority.host();
        let port = if has_port { authority.port_u16().ok_or(StoreUrlError)? } else { 6379 };
        let decoded = |text| Vec::from_iter(percent_encoding::percent_decode_str(text));
        let auth = credentials.map(|credentials| {
            let (user, password) = credentials.split_once(':').unwrap_or(("", credentials));
            vec![b"AUTH".to_vec(), decoded(if user.is_empty() { "default" } else { user }), decoded(password)]
        });
        let database =
            if database.is_empty() { 0 } else { database.parse::<u16>().map_err(|_| StoreUrlError)? };
        let select = vec![b"SELECT".to_vec(), database.to_string().into_bytes()];
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        Ok(Self { host, port, is_tls, greeting: auth.into_iter().chain([select]).collect() })
    }
}

/// Without the password.
impl std::fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
