//! A quiet host and the probes, with every bad neighbour at once and few descriptors, through a rollout.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testkit::{
    Api, Cluster, Objects, Postern, Proxy, Relay, Signal, TIMEOUT, Value, config_map, ingress, secret, until,
    write_atomically,
};
use tokio::net::TcpStream;

use super::neighbours::{self, Neighbours};
use super::visitors::Visitors;
use super::{HOST, bulk, row};

/// `ann:right`, with bcrypt at cost 8.
pub const USERS: &str = "ann:$2y$08$cQFM/vL.iy.6qFNr0XYkhOtCWuIAm0hAcSDE7LpjCzI3XD7mh0zT.\n";
const RIGHT_PASSWORD: &str = "Basic YW5uOnJpZ2h0";
/// The kubelet's default.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// Of each kind, once every neighbour has had its effect.
const QUIET_REQUESTS: usize = 10;
const PUBLISHED: &str = "203.0.113.7";
/// More than the sockets' buffers hold, so that the old replica still has work to do.
const DOWNLOAD_BYTES: usize = 32 << 20;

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
    let cluster = Cluster::start().await;
    write_atomically(cluster.token_file("postern"), "admin");
    let relay = Relay::start(&cluster).await;
    relay.inject(neighbours::refuse_writes);
    let neighbours = Neighbours::new(plan);
    let objects = (quiet_host().await, neighbours.objects());
    let replica = |name: &str| {
        let flags = format!(
            "--workers 2 --dialect ingress-nginx --configmap edge/settings --nginx-metrics --access-log off \
             --stall-timeout 10s --pool-idle-timeout 1h --drain-delay 3s --publish-address {PUBLISHED} \
             --pod-namespace edge --pod-name {name}"
        );
        Postern::new(binary).source(relay.source()).flags(&flags).descriptors(plan.descriptors)
    };
    let mut old = replica("old").serve(&objects).await;

    let mut visitors = Visitors::new(&old);
    visitors.probe("/healthz");
    visitors.probe("/readyz");
    for _ in 0..2 {
        visitors.stay(|proxy| proxy.get("http://quiet.test/"));
        visitors.stay(|proxy| proxy.get("https://quiet.test/").h2());
    }
    visitors.visit(|proxy| proxy.get("https://quiet.test/"));
    visitors.visit(|proxy| proxy.request("PUT", "http://quiet.test/").body(vec![0; 100_000]));

    let (start, mischief) = (Instant::now(), neighbours.start(&old));
    let mut changes = 0;
    while let Some(effect) = neighbours::missing_effect(&old.metrics().await, &relay.calls(), plan)
        .or((start.elapsed() < plan.duration).then_some("the time to pass"))
    {
        ensure!(start.elapsed() < plan.duration + TIMEOUT, "still waiting for {effect}");
        changes += 1;
        old.apply((&objects, neighbours::costly_patterns(changes))).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    // Only now, so that the first login waits for its hash behind the wrong passwords.
    visitors.visit(|proxy| proxy.get("http://quiet.test/private").header("authorization", RIGHT_PASSWORD));
    publish(&cluster, "before").await;
    visitors.rounds(QUIET_REQUESTS).await;

    let new = replica("new").start().await;
    new.ready().await;
    let _mischief = neighbours.start(&new);
    check_health(&old).await?;
    hand_over(&old, &new, &mut visitors).await?;
    // Their hung requests would keep it for the whole drain timeout.
    drop(mischief);
    let status = old.process.exit().await;
    ensure!(status.success(), "postern ended with {status}");
    publish(&cluster, "after").await;
    visitors.rounds(QUIET_REQUESTS).await;

    let (probes, quiet) = visitors.finish().await?;
    check_health(&new).await?;
    let figures = format!(
        "none of {} quiet requests failed; the slowest took {:.1?}, and the slowest probe {:.1?}",
        quiet.count, quiet.slowest, probes.slowest,
    );
    ensure!(!plan.measured || probes.slowest < PROBE_TIMEOUT, figures);
    Ok(figures)
}

/// A rollout, as a balancer that follows `/readyz` sees it, with a download in flight.
async fn hand_over(old: &Proxy, new: &Proxy, visitors: &mut Visitors) -> Result<()> {
    visitors.move_probes(new).await;
    let download = bulk::Download::start(old.http, DOWNLOAD_BYTES).await?;
    old.process.signal(Signal::TERM);
    until("the old replica to be unready", async || !old.is_ready().await).await;
    visitors.move_traffic(new);
    until("the port to close", async || TcpStream::connect(old.http).await.is_err()).await;
    download.finish().await
}

/// Adds an Ingress to the quiet namespace, and waits for its status.
async fn publish(cluster: &Cluster, name: &str) {
    let site = ingress(name).namespace("quiet").host(&format!("{name}.quiet.test"), ["Prefix / -> quiet"]);
    cluster.apply(&site).await;
    until(&format!("the status of quiet/{name}"), async || {
        cluster.api.get(&Api::path(&site.0)).await["status"]["loadBalancer"]["ingress"][0]["ip"] == PUBLISHED
    })
    .await;
}

async fn quiet_host() -> Vec<Value> {
    let private = ingress("private").host("quiet.test", ["Prefix /private -> quiet"]);
    let private = private.annotate("nginx/auth-type", "basic").annotate("nginx/auth-secret", "users");
    let site = (
        ingress("site").host("quiet.test", ["Prefix / -> quiet"]).host(HOST, ["Prefix /bulk -> bulk"]),
        private,
        bulk::service().await,
        secret("users", [("auth", USERS)]),
    );
    (site.in_namespace("quiet"), config_map("settings", [("use-gzip", "true")]).in_namespace("edge"))
        .objects()
}

async fn check_health(proxy: &Proxy) -> Result<()> {
    let metrics = proxy.metrics().await;
    let count = |selector: &str| metrics.get(selector).unwrap_or(0.0);
    for namespace in ["quiet", "idle"] {
        let ejections = count(&format!(r#"postern_backend_ejections_total{{namespace="{namespace}"}}"#));
        ensure!(ejections == 0.0, "{ejections} endpoints of {namespace} were ejected");
    }
    let unaccepted = count(r#"postern_connections_dropped_total{reason="accept_failed"}"#);
    ensure!(unaccepted == 0.0, "the descriptors ran out {unaccepted} times");
    Ok(())
}
