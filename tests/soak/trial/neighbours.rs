//! The bad neighbours. Each has a namespace, a host and an address of its own, and starts again when it is cut off.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use testkit::{Backend, Call, Fault, Metrics, Objects, Proxy, Request, Value, ingress, secret, service};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::neighbourhood::{Plan, USERS};

const HUNG_SERVICES: usize = 5;
const REFUSED_WRITES: usize = 10;
const STREAMS: usize = 100;
/// The idle Services are visited in this many rounds side by side.
const IDLE_ROUNDS: usize = 8;
/// Between the attempts of those who come in thousands, and of the rest.
const LONG_PAUSE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(100);

pub struct Neighbours {
    plan: Plan,
    hung: Backend,
    download: Backend,
    other: Backend,
}

impl Neighbours {
    pub fn new(plan: Plan) -> Self {
        let [hung, download, other] = ["hung", "download", "other"].map(Backend::start);
        hung.behave(|behaviour| behaviour.hold = true);
        download.behave(|behaviour| {
            behaviour.headers = vec![("content-type".into(), "text/html".into())];
            behaviour.body =
                Some(Vec::from_iter((0..plan.download_bytes).map(|_| fastrand::u8(b'a'..=b'z'))).into());
        });
        Self { plan, hung, download, other }
    }

    pub fn objects(&self) -> Vec<Value> {
        let site = |name: &str, backend: &Backend| {
            let site = ingress(name).host(&format!("{name}.test"), [format!("Prefix / -> {name}")]);
            (site, service(name).endpoint(backend.address))
        };
        let many = |name: &str, count, backend| {
            Vec::from_iter((0..count).map(|number| site(&format!("{name}{number}"), backend)))
                .in_namespace(name)
        };
        let (login, regex) = (site("login", &self.other), site("regex", &self.other));
        let guarded = login.0.annotate("nginx/auth-type", "basic").annotate("nginx/auth-secret", "users");
        let heavy = ingress("regex").host("regex.test", ["ImplementationSpecific /.*a.{100}c$ -> regex"]);
        [
            many("hung", HUNG_SERVICES, &self.hung),
            many("idle", self.plan.idle_services, &self.other),
            many("denied", REFUSED_WRITES, &self.other),
            site("trickled", &self.other).in_namespace("trickled"),
            site("stalled", &self.other).in_namespace("stalled"),
            site("gzip", &self.download).in_namespace("gzip"),
            (guarded, login.1, secret("users", [("auth", USERS)])).in_namespace("login"),
            (heavy.annotate("nginx/use-regex", "true"), regex.1).in_namespace("regex"),
        ]
        .concat()
    }

    /// They stop when the set is dropped.
    pub fn start(&self, proxy: &Proxy) -> JoinSet<()> {
        let (plan, sockets, mut tasks) = (self.plan, proxy.sockets, JoinSet::new());
        let get = move |from: u8, url: &str| sockets.get(url).source([127, 0, 1, from]);
        for number in 0..plan.descriptors / STREAMS {
            let request = get(1, &format!("https://hung{}.test/", number % HUNG_SERVICES)).h2();
            repeat(&mut tasks, 1, PAUSE, move || wait_on_streams(request.clone()));
        }
        for first in 0..IDLE_ROUNDS {
            // Twice, so that each worker is likely to be left with a connection.
            repeat(&mut tasks, 2, LONG_PAUSE, move || async move {
                let mut connection = get(2, "http://idle0.test/").connect().await?;
                for number in (first..plan.idle_services).step_by(IDLE_ROUNDS) {
                    connection.send(get(2, &format!("http://idle{number}.test/"))).await?;
                }
                Ok(())
            });
        }
        let upload =
            |host| format!("POST / HTTP/1.1\r\nHost: {host}.test\r\nContent-Length: 900000\r\n\r\nx");
        for (from, count, words, drip) in [
            (3, plan.descriptors / STREAMS * STREAMS, "GET / HTTP/1.1\r\n".to_owned(), ""),
            (4, plan.slow_bodies, upload("trickled"), "x"),
            (5, plan.slow_bodies, upload("stalled") + &"x".repeat(100_000), ""),
        ] {
            repeat(&mut tasks, count, LONG_PAUSE, move || {
                linger(get(from, "http://any/"), words.clone(), drip)
            });
        }
        repeat(&mut tasks, 8, PAUSE, move || {
            ask(get(6, "http://gzip.test/").header("accept-encoding", "gzip"))
        });
        repeat(&mut tasks, 2, PAUSE, move || {
            let path = String::from_iter((0..8000).map(|_| if fastrand::bool() { 'a' } else { 'b' }));
            ask(get(7, &format!("http://regex.test/{path}c")))
        });
        repeat(&mut tasks, 8, PAUSE, move || {
            let password = BASE64_STANDARD.encode(format!("ann:{}", fastrand::u64(..)));
            ask(get(8, "http://login.test/").header("authorization", format!("Basic {password}")))
        });
        let scrape = Request::new(proxy.admin, "GET", &format!("http://{}/metrics", proxy.admin));
        repeat(&mut tasks, 2, PAUSE, move || ask(scrape.clone().source([127, 0, 1, 9])));
        tasks
    }
}

/// Each `version` is another Ingress to compile.
pub fn costly_patterns(version: usize) -> Vec<Value> {
    let path =
        |number| format!("ImplementationSpecific /p{number}v{version}/([a-z]{{1,100}}/){{1,50}} -> missing");
    let costly = ingress("costly").host("costly.test", (0..500).map(path));
    costly.annotate("nginx/use-regex", "true").in_namespace("costly")
}

/// As an admission policy for one namespace would.
pub fn refuse_writes(call: &Call) -> Option<Fault> {
    (call.method != "GET" && call.path.contains("/namespaces/denied/")).then_some(Fault::Status(403))
}

/// What shows that a neighbour is not at work yet.
pub fn missing_effect(metrics: &Metrics, calls: &[Call], plan: Plan) -> Option<&'static str> {
    let refusals = |number| {
        let path = format!("/denied{number}/status");
        calls.iter().filter(|call| call.faulted && call.path.ends_with(&path)).count()
    };
    if (0..REFUSED_WRITES).any(|number| refusals(number) < 2) {
        return Some("each refused status write to be repeated");
    }
    let effects = [
        (r#"postern_requests_total{namespace="hung",reason="overloaded"}"#, 1),
        (r#"postern_requests_total{namespace="idle",status="200"}"#, 2 * plan.idle_services),
        (r#"postern_connections_dropped_total{reason="connection_limit"}"#, 1),
        (r#"postern_requests_total{namespace="trickled",status="408"}"#, 1),
        (r#"postern_requests_total{namespace="stalled",status="408"}"#, 1),
        (r#"postern_requests_total{namespace="gzip",status="200"}"#, 8),
        (r#"postern_requests_total{host="regex.test"}"#, 2),
        (r#"postern_requests_total{namespace="login",status="401"}"#, 1),
    ];
    let is_missing = |(selector, least): &(&str, usize)| metrics.get(selector).unwrap_or(0.0) < *least as f64;
    effects.into_iter().find(is_missing).map(|(selector, _)| selector)
}

fn repeat<F: Future<Output = Result<()>> + Send>(
    tasks: &mut JoinSet<()>,
    copies: usize,
    pause: Duration,
    attempt: impl Fn() -> F + Clone + Send + 'static,
) {
    for attempt in std::iter::repeat_n(attempt, copies) {
        tasks.spawn(async move {
            loop {
                // A neighbour may be refused or cut off.
                let _ = attempt().await;
                sleep(pause).await;
            }
        });
    }
}

async fn ask(request: Request) -> Result<()> {
    request.try_send().await.map(drop)
}

/// Fills one HTTP/2 connection with requests, and replaces each that ends, until the connection does.
async fn wait_on_streams(request: Request) -> Result<()> {
    let (connection, mut streams) = (request.connect().await?, JoinSet::<Result<()>>::new());
    for _ in 0..STREAMS {
        let (mut connection, request) = (connection.share().context("not HTTP/2")?, request.clone());
        streams.spawn(async move {
            loop {
                connection.stream(request.clone()).await?;
                sleep(LONG_PAUSE).await;
            }
        });
    }
    streams.join_next().await.context("no streams")??
}

/// Says `words`, and then only `drip` now and then, until postern closes the connection.
async fn linger(request: Request, words: String, drip: &'static str) -> Result<()> {
    let (mut stream, mut response) = (request.raw().await?.stream, Vec::new());
    stream.write_all(words.as_bytes()).await?;
    loop {
        tokio::select! {
            ended = stream.read_to_end(&mut response) => return Ok(ended.map(drop)?),
            () = sleep(PAUSE * 5), if !drip.is_empty() => stream.write_all(drip.as_bytes()).await?,
        }
    }
}
