//! The soak: one postern, in a real cluster, goes through a series of bad events under steady traffic.

mod bulk;
mod changes;
mod clients;
pub mod neighbourhood;
mod neighbours;
mod streams;
mod traffic;
mod visitors;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testkit::gateway::{GATEWAY_CONTROLLER, gateway_class};
use testkit::{
    Backend, Certificate, Cluster, Ingress, Node, Postern, Proxy, Signal, TIMEOUT, deployment, ingress, until,
};
use tokio::net::TcpStream;
use traffic::Traffic;

const HOST: &str = "soak.test";
const PATHS: [&str; 4] =
    ["Prefix / -> app", "Prefix /ws -> ws", "Prefix /soak.Echo -> grpc", "Prefix /bulk -> bulk"];
const PODS: usize = 3;
/// An allocator keeps some freed pages, and code that has run once stays resident.
const MEMORY_SLACK_MIB: f64 = 5.0;
/// The client for the API server may hold an idle connection or two.
const DESCRIPTOR_SLACK: usize = 2;

#[derive(Clone, Copy)]
pub struct Plan {
    /// The certificate rotates with every tenth, and the host moves to Gateway API as often.
    pub route_changes: usize,
    pub transfer_bytes: usize,
    pub stalled_clients: usize,
    /// postern's timeout for each stage that a client can stall in.
    pub deadline: Duration,
    /// How long a bad state is held: an outage, a dead pod, a reader that reads nothing.
    pub pause: Duration,
    /// Adds wrk and h2load to the traffic, and judges memory and time.
    pub measured: bool,
}

/// Prints a line for each event, and fails if any went wrong.
pub async fn run(binary: &Path, plan: Plan) -> Result<()> {
    let mut world = World::start(binary, plan).await;
    let unused = world.holdings().await;
    Traffic::start(&world).await?.finish().await?;
    let baseline = Holdings { mib: world.proxy.process.resident_mib(), ..unused };
    let met = [
        row("The host moves to an HTTPRoute and back", world.under_load(changes::migration(&world))).await,
        row("Routes and certificates change", world.under_load(changes::routes(&world))).await,
        row("A rollout, and a pod killed", world.under_load(changes::pods(&world))).await,
        row("The API server stops", world.under_load(changes::outage(&world))).await,
        row("Large bodies, slow readers", world.under_load(clients::transfers(&world))).await,
        row("Stalled clients", world.under_load(clients::stalled(&world))).await,
        row("Afterwards", world.returns_to(baseline)).await,
        row("SIGTERM during a download", world.terminate()).await,
    ];
    ensure!(!met.contains(&false), "a row was not met. postern's log ends:\n{}", world.last_log_lines());
    Ok(())
}

fn site() -> Ingress {
    ingress("site").host(HOST, PATHS).tls("site", [HOST])
}

struct World {
    plan: Plan,
    proxy: Proxy,
    node: Node,
    cluster: Cluster,
    _other: Backend,
}

#[derive(Clone, Copy)]
struct Holdings {
    mib: f64,
    descriptors: usize,
    tasks: f64,
}

impl World {
    async fn start(binary: &Path, plan: Plan) -> Self {
        let cluster = Cluster::start().await;
        cluster.install_gateway_api().await;
        let node = Node::start(&cluster).await;
        let other = Backend::start("other");
        let objects = (
            (site(), gateway_class("postern", GATEWAY_CONTROLLER)),
            Certificate::new([HOST]).secret("site"),
            deployment("app", PODS, "1"),
            [streams::websocket_service().await, streams::grpc_service().await, bulk::service().await],
            &other,
        );
        let (deadline, pause) = (plan.deadline.as_millis(), plan.pause.as_millis());
        let flags = format!(
            "--workers 2 --access-log off --drain-delay {pause}ms --pool-idle-timeout 1s \
             --handshake-timeout {deadline}ms --head-timeout {deadline}ms --stall-timeout {deadline}ms"
        );
        let proxy = Postern::new(binary).source(cluster.source()).flags(&flags).serve(objects).await;
        proxy.metric(r#"postern_backend_endpoints{service="app"}"#, |count| count == PODS as f64).await;
        Self { plan, proxy, node, cluster, _other: other }
    }

    async fn under_load(&self, event: impl Future<Output = Result<String>>) -> Result<String> {
        let traffic = Traffic::start(self).await?;
        let outcome = event.await?;
        Ok(format!("{outcome}; {}", traffic.finish().await?))
    }

    async fn holdings(&self) -> Holdings {
        let process = &self.proxy.process;
        let (mib, descriptors) = (process.resident_mib(), process.descriptors());
        let tasks = self.proxy.metrics().await.get("postern_tasks").expect("postern counts its tasks");
        Holdings { mib, descriptors, tasks }
    }

    async fn returns_to(&self, then: Holdings) -> Result<String> {
        let start = Instant::now();
        loop {
            let now = self.holdings().await;
            let figures = format!(
                "{:.1} MiB, {} descriptors and {} tasks, from {:.1}, {} and {}",
                now.mib, now.descriptors, now.tasks, then.mib, then.descriptors, then.tasks
            );
            let is_small = !self.plan.measured || now.mib <= then.mib + MEMORY_SLACK_MIB;
            if is_small && now.descriptors <= then.descriptors + DESCRIPTOR_SLACK && now.tasks <= then.tasks {
                return Ok(figures);
            }
            ensure!(start.elapsed() < TIMEOUT, "still {figures}");
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// The traffic is not judged here: nothing takes it elsewhere when the port closes.
    async fn terminate(&mut self) -> Result<String> {
        let traffic = Traffic::start(self).await?;
        // More than the sockets' buffers hold, so that postern still has work to do.
        let bytes = 64 << 20;
        let download = bulk::Download::start(self.proxy.http, bytes).await?;
        self.proxy.process.signal(Signal::TERM);
        until("the port to close", async || TcpStream::connect(self.proxy.http).await.is_err()).await;
        drop(traffic);
        download.finish().await?;
        let status = self.proxy.process.exit().await;
        ensure!(status.success(), "postern ended with {status}");
        Ok(format!("all {bytes} bytes arrived after the port had closed, and the exit status was 0"))
    }

    fn last_log_lines(&self) -> String {
        let log = self.proxy.process.stderr();
        let lines: Vec<_> = log.lines().filter(|line| !line.contains("table applied")).collect();
        lines[lines.len().saturating_sub(20)..].join("\n")
    }
}

async fn row(title: &str, event: impl Future<Output = Result<String>>) -> bool {
    let start = Instant::now();
    let outcome = event.await;
    let seconds = start.elapsed().as_secs();
    match &outcome {
        Ok(figures) => println!("met      {title} ({seconds} s): {figures}"),
        Err(error) => println!("NOT MET  {title} ({seconds} s): {error:#}"),
    }
    outcome.is_ok()
}
