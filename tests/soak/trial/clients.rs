//! Clients that are slow, or that stop.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testkit::Raw;
use tokio::task::JoinSet;

use super::{HOST, World, bulk};

const MAX_GROWTH_MIB: f64 = 10.0;
/// postern's timers are coarse, and thousands of them fall due together.
const TOLERANCE: Duration = Duration::from_secs(2);

pub async fn transfers(World { plan, proxy, .. }: &World) -> Result<String> {
    let (bytes, before) = (plan.transfer_bytes, proxy.process.resident_mib());
    proxy.process.reset_peak();
    let download = async {
        let download = bulk::Download::start(proxy.http, bytes).await?;
        tokio::time::sleep(plan.pause).await;
        download.finish().await
    };
    tokio::try_join!(download, bulk::upload(proxy.http, bytes))?;
    let growth = proxy.process.peak_mib() - before;
    let figures = format!("{bytes} bytes each way grew memory by {growth:.1} MiB at the peak");
    ensure!(!plan.measured || growth < MAX_GROWTH_MIB, figures);
    Ok(figures)
}

pub async fn stalled(World { plan, proxy, .. }: &World) -> Result<String> {
    let ways = [
        (proxy.http, String::new()),
        (proxy.https, String::new()),
        (proxy.http, format!("GET / HTTP/1.1\r\nHost: {HOST}\r\nAccept: te")),
        (proxy.http, format!("PUT / HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: 100\r\n\r\nhalf")),
    ];
    let mut clients = JoinSet::new();
    for (address, last_words) in ways.iter().cycle().take(plan.stalled_clients) {
        let mut client = Raw::connect(*address).await;
        client.send(last_words).await;
        let start = Instant::now();
        clients.spawn(async move {
            client.read_to_end().await;
            start.elapsed()
        });
    }
    let status = proxy.get(&format!("https://{HOST}/")).await.status;
    ensure!(status == 200, "a newcomer got {status}");
    let waits = clients.join_all().await;
    let (first, last) = (waits.iter().min(), waits.iter().max());
    let (first, last) = first.zip(last).expect("the plan has stalled clients");
    let figures = format!(
        "{} closed after {first:.1?} to {last:.1?}, with a deadline of {:?}",
        waits.len(),
        plan.deadline
    );
    let on_time = [first, last].iter().all(|wait| wait.abs_diff(plan.deadline) <= TOLERANCE);
    ensure!(!plan.measured || on_time, figures);
    Ok(figures)
}
