//! A quiet host and the probes, with every bad neighbour at once and few descriptors.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use testkit::{Load, Objects, Postern, Proxy, Request, TIMEOUT, Value, config_map, ingress, secret};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::neighbours::{self, Neighbours};
use super::row;

/// `ann:right`, with bcrypt at cost 8.
pub const USERS: &str = "ann:$2y$08$cQFM/vL.iy.6qFNr0XYkhOtCWuIAm0hAcSDE7LpjCzI3XD7mh0zT.\n";
const RIGHT_PASSWORD: &str = "Basic YW5uOnJpZ2h0";
/// The kubelet's default.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// Of each kind, once every neighbour has had its effect.
const QUIET_REQUESTS: usize = 10;

#[derive(Clone, Copy)]
pub struct Plan {
    /// postern's limit on open files. The hog and the hung Services each try to take about as many.
    pub descriptors: usize,
    pub idle_services: usize,
    /// Of the trickled bodies, and again of the stalled ones.
    pub slow_bodies: usize,
    pub download_bytes: usize,
    /// The least that it lasts.
    pub duration: Duration,
    /// Judges the probes' time.
    pub measured: bool,
}

/// Prints a line, and fails if the quiet host or a probe did.
pub async fn run(binary: &Path, plan: Plan) -> Result<()> {
    ensure!(row("Every bad neighbour at once", endure(binary, plan)).await, "a row was not met");
    Ok(())
}

async fn endure(binary: &Path, plan: Plan) -> Result<String> {
    let neighbours = Neighbours::new(plan);
    let objects = (quiet_host(), neighbours.objects());
    let flags = "--workers 2 --dialect ingress-nginx --configmap edge/settings --nginx-metrics --access-log off \
                 --stall-timeout 10s --pool-idle-timeout 1h";
    let mut proxy = Postern::new(binary).flags(flags).descriptors(plan.descriptors).serve(&objects).await;

    let (running, mut visitors) = (watch::Sender::new(true), JoinSet::new());
    let admin = |path| Request::new(proxy.admin, "GET", &format!("http://{}{path}", proxy.admin));
    let loads = [proxy.get("http://quiet.test/"), proxy.get("https://quiet.test/").h2()].map(Load::start);
    let mut rounds = Vec::new();
    let mut visit = |is_probe: bool, request: Request| {
        let (sent, count) = watch::channel(0);
        rounds.push(count);
        let visits = keep_visiting(request, sent, running.subscribe());
        visitors.spawn(async move { visits.await.map(|slowest| (is_probe, slowest)) });
    };
    visit(true, admin("/healthz"));
    visit(true, admin("/readyz"));
    visit(false, proxy.get("https://quiet.test/"));
    visit(false, proxy.request("PUT", "http://quiet.test/").body(vec![0; 100_000]));

    let (start, _mischief) = (Instant::now(), neighbours.start(&proxy));
    let mut changes = 0;
    while let Some(effect) = neighbours::missing_effect(&proxy.metrics().await, plan)
        .or((start.elapsed() < plan.duration).then_some("the time to pass"))
    {
        ensure!(start.elapsed() < plan.duration + TIMEOUT, "still waiting for {effect}");
        changes += 1;
        proxy.apply((&objects, neighbours::costly_patterns(changes))).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    // Only now, so that the first login waits for its hash behind the wrong passwords.
    visit(false, proxy.get("http://quiet.test/private").header("authorization", RIGHT_PASSWORD));
    for mut count in rounds {
        let goal = *count.borrow() + QUIET_REQUESTS;
        // A visitor that has failed says why below.
        let _ = count.wait_for(|count| *count >= goal).await;
    }

    running.send_replace(false);
    let visits = visitors.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    for load in loads {
        let failures = load.failures().await;
        ensure!(failures.is_empty(), "{} requests failed, the first being {}", failures.len(), failures[0]);
    }
    verdict(&proxy, &visits, plan).await
}

fn quiet_host() -> Vec<Value> {
    let private = ingress("private").host("quiet.test", ["Prefix /private -> quiet"]);
    let private = private.annotate("nginx/auth-type", "basic").annotate("nginx/auth-secret", "users");
    let site = (
        ingress("site").host("quiet.test", ["Prefix / -> quiet"]),
        private,
        secret("users", [("auth", USERS)]),
    );
    (site.in_namespace("quiet"), config_map("settings", [("use-gzip", "true")]).in_namespace("edge"))
        .objects()
}

/// Repeats `request` on new connections, and gives the longest that one took.
async fn keep_visiting(
    request: Request,
    sent: watch::Sender<usize>,
    running: watch::Receiver<bool>,
) -> Result<Duration> {
    let mut slowest = Duration::ZERO;
    while *running.borrow() {
        let start = Instant::now();
        let response = request.clone().try_send().await.context("a quiet request or a probe")?;
        ensure!(response.status == 200, "a quiet request or a probe got {}", response.status);
        slowest = slowest.max(start.elapsed());
        sent.send_modify(|count| *count += 1);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(slowest)
}

async fn verdict(proxy: &Proxy, visits: &[(bool, Duration)], plan: Plan) -> Result<String> {
    let metrics = proxy.metrics().await;
    let count = |selector: &str| metrics.get(selector).unwrap_or(0.0);
    for namespace in ["quiet", "idle"] {
        let ejections = count(&format!(r#"postern_backend_ejections_total{{namespace="{namespace}"}}"#));
        ensure!(ejections == 0.0, "{ejections} endpoints of {namespace} were ejected");
    }
    let unaccepted = count(r#"postern_connections_dropped_total{reason="accept_failed"}"#);
    ensure!(unaccepted == 0.0, "the descriptors ran out {unaccepted} times");
    let slowest = |probes| visits.iter().filter(|it| it.0 == probes).map(|it| it.1).max().unwrap_or_default();
    let figures = format!(
        "none of {} quiet requests failed; the slowest on a new connection took {:.1?}, and the slowest probe {:.1?}",
        count(r#"postern_requests_total{namespace="quiet"}"#),
        slowest(false),
        slowest(true),
    );
    ensure!(!plan.measured || slowest(true) < PROBE_TIMEOUT, figures);
    Ok(figures)
}
