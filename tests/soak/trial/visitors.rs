//! The quiet host's clients and the probes. Each new connection goes to the replica that is in service.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use testkit::{Proxy, Request, Sockets};
use tokio::runtime::Builder;
use tokio::sync::watch;
use tokio::task::JoinSet;

const PAUSE: Duration = Duration::from_millis(20);

/// They stop when dropped.
pub struct Visitors {
    /// `None` ends the visits.
    replica: watch::Sender<Option<Replica>>,
    tallies: Vec<(Kind, watch::Receiver<Tally>)>,
    tasks: JoinSet<Result<()>>,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub count: usize,
    pub slowest: Duration,
}

#[derive(Clone, Copy)]
struct Replica {
    sockets: Sockets,
    admin: SocketAddr,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Probe,
    NewConnections,
    KeptConnection,
}

impl Visitors {
    pub fn new(proxy: &Proxy) -> Self {
        let replica = watch::Sender::new(Some(Replica { sockets: proxy.sockets, admin: proxy.admin }));
        Self { replica, tallies: Vec::new(), tasks: JoinSet::new() }
    }

    pub fn probe(&mut self, path: &'static str) {
        self.start(Kind::Probe, move |it| {
            Request::new(it.admin, "GET", &format!("http://{}{path}", it.admin))
        });
    }

    /// Repeats a request on new connections.
    pub fn visit(&mut self, request: fn(Sockets) -> Request) {
        self.start(Kind::NewConnections, move |it| request(it.sockets));
    }

    /// Repeats a request on one connection, until postern asks for another.
    pub fn stay(&mut self, request: fn(Sockets) -> Request) {
        self.start(Kind::KeptConnection, move |it| request(it.sockets));
    }

    /// Returns when no probe is on its way to the replica before.
    pub async fn move_probes(&mut self, proxy: &Proxy) {
        self.replica.send_modify(|replica| replica.iter_mut().for_each(|it| it.admin = proxy.admin));
        self.rounds(2).await;
    }

    pub fn move_traffic(&self, proxy: &Proxy) {
        self.replica.send_modify(|replica| replica.iter_mut().for_each(|it| it.sockets = proxy.sockets));
    }

    /// Waits until each has had `count` more responses.
    pub async fn rounds(&mut self, count: usize) {
        let goals = Vec::from_iter(self.tallies.iter().map(|(_, tally)| tally.borrow().count + count));
        for ((_, tally), goal) in self.tallies.iter_mut().zip(goals) {
            // One that has failed says why in `finish`.
            let _ = tally.wait_for(|tally| tally.count >= goal).await;
        }
    }

    /// Fails if any request did. Gives the probes' tally, and then the quiet host's.
    pub async fn finish(self) -> Result<(Tally, Tally)> {
        self.replica.send_replace(None);
        self.tasks.join_all().await.into_iter().collect::<Result<()>>()?;
        let (mut probes, mut quiet) = (Tally::default(), Tally::default());
        for (kind, tally) in &self.tallies {
            (if *kind == Kind::Probe { &mut probes } else { &mut quiet }).add(*tally.borrow());
        }
        Ok((probes, quiet))
    }

    fn start(&mut self, kind: Kind, request: impl Fn(Replica) -> Request + Send + 'static) {
        let (tally, reader) = watch::channel(Tally::default());
        self.tallies.push((kind, reader));
        let visits = repeat(kind, request, self.replica.subscribe(), tally);
        if kind == Kind::Probe {
            // Behind the neighbours' thousands of tasks, a probe would time this runtime's queue.
            self.tasks
                .spawn_blocking(|| Builder::new_current_thread().enable_all().build()?.block_on(visits));
        } else {
            self.tasks.spawn(visits);
        }
    }
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.slowest = self.slowest.max(other.slowest);
    }
}

async fn repeat(
    kind: Kind,
    request: impl Fn(Replica) -> Request,
    replica: watch::Receiver<Option<Replica>>,
    tally: watch::Sender<Tally>,
) -> Result<()> {
    const WHAT: &str = "a quiet request or a probe";
    let (current, mut kept) = (|| replica.has_changed().ok().and(*replica.borrow()), None);
    while let Some(replica) = current() {
        let (request, start) = (request(replica), Instant::now());
        let (mut connection, peer) = match kept.take() {
            Some(kept) => kept,
            None => (request.connect().await.context(WHAT)?, replica.sockets.http),
        };
        let is_draining = peer != replica.sockets.http;
        let response = match connection.send(request).await {
            Err(error) if is_draining && connection.share().is_some() && follows_goaway(&error) => continue,
            outcome => outcome.context(WHAT)?,
        };
        ensure!(response.status == 200, "{WHAT} got {}: {}", response.status, failures(replica).await);
        tally.send_modify(|tally| tally.add(Tally { count: 1, slowest: start.elapsed() }));
        let is_kept = kind == Kind::KeptConnection && response.header("connection") != Some("close");
        kept = is_kept.then_some((connection, peer));
        tokio::time::sleep(PAUSE).await;
    }
    Ok(())
}

/// The quiet namespace's series for other statuses than 200, which have the reason.
async fn failures(replica: Replica) -> String {
    let page = Request::new(replica.admin, "GET", "http://localhost/metrics").await.text();
    let quiet = page.lines().filter(|line| line.starts_with(r#"postern_requests_total{namespace="quiet""#));
    Vec::from_iter(quiet.filter(|line| !line.contains(r#"status="200""#))).join(", ")
}

/// Whether an HTTP/2 request was not taken because its connection had ended. Any client then uses another.
fn follows_goaway(error: &Error) -> bool {
    error.chain().any(|cause| {
        cause.downcast_ref::<hyper::Error>().is_some_and(|it| it.is_canceled() || it.is_closed())
            || (cause.downcast_ref::<h2::Error>())
                .is_some_and(|it| it.is_go_away() && it.reason() == Some(h2::Reason::NO_ERROR))
    })
}
