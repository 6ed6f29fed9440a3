//! The steady traffic that runs through each event. It is paced, to leave a small machine room for the cluster.

use std::process::Command;

use anyhow::{Result, ensure};
use testkit::{Generator, Load, Sockets};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{HOST, World, streams};

/// Stops when dropped.
pub struct Traffic {
    running: watch::Sender<bool>,
    loads: [Load; 2],
    /// Each gives a count and its unit.
    clients: JoinSet<Result<(usize, &'static str)>>,
}

impl Traffic {
    pub async fn start(World { plan, proxy, .. }: &World) -> Result<Self> {
        let (running, mut clients) = (watch::Sender::new(true), JoinSet::new());
        let websocket = streams::websocket(proxy.sockets, running.subscribe()).await?;
        clients.spawn(async { Ok((websocket.await?, "WebSocket messages")) });
        let grpc = streams::grpc(proxy.sockets, running.subscribe()).await?;
        clients.spawn(async { Ok((grpc.await?, "gRPC messages")) });
        if plan.measured {
            clients.spawn(wrk(proxy.sockets, running.subscribe()));
            clients.spawn(h2load(proxy.sockets, running.subscribe()));
        }
        let requests = [proxy.get(&format!("http://{HOST}/")), proxy.get(&format!("https://{HOST}/")).h2()];
        let loads = requests.map(Load::start);
        for load in &loads {
            load.run_for(if plan.measured { 100 } else { 4 }).await;
        }
        Ok(Self { running, loads, clients })
    }

    /// Fails if any request did, or if a stream was cut.
    pub async fn finish(self) -> Result<String> {
        for load in self.loads {
            let failures = load.failures().await;
            ensure!(
                failures.is_empty(),
                "{} requests failed, the first being {}",
                failures.len(),
                failures[0]
            );
        }
        self.running.send_replace(false);
        let mut counts = self.clients.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        counts.sort_by_key(|(_, unit)| *unit);
        let counts: Vec<_> = counts.iter().map(|(count, unit)| format!("{count} {unit}")).collect();
        Ok(format!("no failed GET, {}", counts.join(", ")))
    }
}

async fn wrk(proxy: Sockets, mut running: watch::Receiver<bool>) -> Result<(usize, &'static str)> {
    let mut command = Command::new("wrk");
    command.args(["-t1", "-c32", "-d10m", "--timeout=10", "-H", &format!("Host: {HOST}")]);
    let wrk =
        Generator::wrk(command.arg(format!("http://{}/", proxy.http)), "function delay() return 40 end");
    running.wait_for(|running| !running).await?;
    wrk.interrupt();
    Ok((wrk.summary().await?.requests, "wrk requests"))
}

/// h2load cannot be ended early, so it runs in spells.
async fn h2load(proxy: Sockets, running: watch::Receiver<bool>) -> Result<(usize, &'static str)> {
    let mut requests = 0;
    while *running.borrow() {
        let mut command = Command::new("h2load");
        command.args(["-c4", "-m8", "--rps=100", "-n1200", &format!("--connect-to={}", proxy.https)]);
        requests += Generator::h2load(command.arg(format!("https://{HOST}/"))).summary().await?.requests;
    }
    Ok((requests, "h2load requests"))
}
