//! Memory, start time and the delay of a change, as the routes grow. docs/performance.md has the method.

#[path = "../page.rs"]
mod page;
#[path = "../shape.rs"]
mod shape;
mod site;
mod webhook;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use shape::Shape;
use site::{Site, Writer};
use testkit::{Postern, Proxy, Summary, Value, documents, tempdir, write_atomically};
use tokio::time::sleep;

const HEADING: &str = "\
| Routes | Cluster MiB (peak) | Files MiB (peak) | Files ready s | Cluster ready s | Of that, beyond listing s \
| Route ms, p50 and p99 | Endpoint ms, p50 and p99 | Webhook ms, p50 and p99 |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|\n";
const SETTLING_TIME: Duration = Duration::from_secs(3);
const BETWEEN_CHANGES: Duration = Duration::from_millis(20);
const BETWEEN_PROBES: Duration = Duration::from_micros(200);
const LIMIT: Duration = Duration::from_secs(300);

/// Measures postern with many routes, through a real API server
#[derive(Parser)]
struct Flags {
    /// The postern to measure
    #[arg(long)]
    binary: PathBuf,

    /// The numbers of routes
    #[arg(long, value_delimiter = ',', default_value = "500,5000,50000", value_parser = value_parser!(u32).range(2..))]
    sizes: Vec<u32>,

    #[arg(long, value_delimiter = ',', default_value = "hosts,paths,http-routes")]
    shapes: Vec<Shape>,

    /// Larger sizes leave out `http-routes`, which the API server is slow to admit
    #[arg(long, default_value = "5000")]
    most_http_routes: usize,

    /// How many changes of each kind are timed
    #[arg(long, default_value = "200", value_parser = value_parser!(u16).range(1..))]
    changes: u16,

    /// Replace the figures in docs/performance.md
    #[arg(long)]
    write: bool,

    /// cargo passes this
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[tokio::main(worker_threads = 1)]
async fn main() -> Result<()> {
    let mut flags = Flags::parse();
    testkit::move_to_own_network();
    flags.sizes.sort_unstable();
    let mut site = Site::start().await;
    let idle = start(postern(&flags).source(site.cluster.source())).await?.memory;
    let mut text = format!("{HEADING}| None | {idle} | | | | | | | |\n");
    print!("{text}");
    for size in flags.sizes.iter().map(|size| *size as usize) {
        let fits = |shape: &Shape| *shape != Shape::HttpRoutes || size <= flags.most_http_routes;
        for shape in Shape::ALL.into_iter().filter(|shape| flags.shapes.contains(shape)).filter(fits) {
            site.grow(shape, size).await?;
            let line = measure(&flags, &site, shape, size).await?;
            print!("{line}");
            text += &line;
        }
    }
    if flags.write { page::replace("scale", &text) } else { Ok(()) }
}

struct Started {
    proxy: Proxy,
    seconds: f64,
    memory: String,
}

async fn measure(flags: &Flags, site: &Site, shape: Shape, size: usize) -> Result<String> {
    let url = |route| {
        let (host, prefix) = shape.place(route);
        format!("http://{host}{prefix}")
    };
    let samples =
        || [0, size / 2, size - 1].map(|n| format!("{} -> {}", url(n), site.backends[n % 2].name()));

    let folder = tempdir()?;
    write_atomically(folder.path().join("site.yaml"), documents(site.objects()));
    let files = start(postern(flags).flags(&format!("--manifests {}", folder.path().display()))).await?;
    files.proxy.expect(samples()).await;
    drop(files.proxy);

    let listing = site.list_time()?.as_secs_f64();
    let Started { proxy, seconds, memory } = start(postern(flags).source(site.cluster.source())).await?;
    proxy.expect(samples()).await;
    let routes = [0, 1].map(|service| shape.route(0, service));
    let slices = [0, 1].map(|backend| site.service(0, backend).slices.remove(0));
    let route = delays(flags, site, &proxy, &url(0), routes).await?;
    let endpoint = delays(flags, site, &proxy, &url(0), slices).await?;
    drop(proxy);
    let webhook = webhook::delays(postern(flags), site, shape, flags.changes).await?;
    Ok(format!(
        "| {size} {} | {memory} | {} | {:.2} | {seconds:.2} | {:.2} | {route} | {endpoint} | {} |\n",
        shape.name(),
        files.memory,
        files.seconds,
        seconds - listing,
        milliseconds(webhook)?,
    ))
}

fn postern(flags: &Flags) -> Postern {
    Postern::new(&flags.binary).flags("--workers 1 --access-log off")
}

async fn start(postern: Postern) -> Result<Started> {
    let start = Instant::now();
    let proxy = postern.start().await;
    while !proxy.is_ready().await {
        ensure!(start.elapsed() < LIMIT, "postern is not ready:\n{}", proxy.process.stderr());
        sleep(Duration::from_millis(10)).await;
    }
    let seconds = start.elapsed().as_secs_f64();
    sleep(SETTLING_TIME).await;
    let memory = format!("{:.1} ({:.1})", proxy.process.resident_mib(), proxy.process.peak_mib());
    Ok(Started { proxy, seconds, memory })
}

/// Switches an object between two versions, which send `url` to the first and to the second backend.
async fn delays(
    flags: &Flags,
    site: &Site,
    proxy: &Proxy,
    url: &str,
    versions: [Value; 2],
) -> Result<String> {
    let (mut writer, request) = (Writer::connect(&site.cluster.api).await?, proxy.get(url));
    let (mut connection, mut delays) = (request.connect().await?, Vec::new());
    // An even number of changes ends on the first version.
    for change in 1..=usize::from(flags.changes).next_multiple_of(2) {
        sleep(BETWEEN_CHANGES).await;
        writer.write("PATCH", &versions[change % 2]).await?;
        let written = Instant::now();
        while connection.send(request.clone()).await?.echo().backend != site.backends[change % 2].name() {
            ensure!(written.elapsed() < LIMIT, "a change never arrived");
            // The runtime's own timer would round this up to milliseconds.
            std::thread::sleep(BETWEEN_PROBES);
        }
        delays.push(written.elapsed());
    }
    milliseconds(delays)
}

fn milliseconds(delays: Vec<Duration>) -> Result<String> {
    let Summary { p50, p99, .. } = Summary::of(delays).context("no change was made")?;
    Ok(format!("{:.1}, {:.1}", p50.as_secs_f64() * 1e3, p99.as_secs_f64() * 1e3))
}
