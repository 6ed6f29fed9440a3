//! The traffic from which `scripts/build-release` takes its profile. Code that never runs here is optimised for size.

use anyhow::{Context, Result, ensure};
use testkit::{Cluster, Postern, Signal, ingress, service};

use crate::contender::Program;
use crate::rows::Row;
use crate::{Rig, configured, measure, migration, site};

/// Each with its seconds, which are its weight in the profile.
const RATES: [(Row, u8); 17] = [
    (Row::SiteH3, 8),
    (Row::Tcp, 1),
    (Row::Traced, 2),
    (Row::Site, 5),
    (Row::SiteH2, 5),
    (Row::Site2, 4),
    (Row::Plain, 3),
    (Row::Tls, 1),
    (Row::H2, 2),
    (Row::Log, 2),
    (Row::Download, 2),
    (Row::Upload, 2),
    (Row::Full, 2),
    (Row::Resumed, 2),
    (Row::Regex, 1),
    (Row::Hash, 1),
    (Row::Cookie, 1),
];
const CHANGES: usize = 50;

pub async fn run(rig: &Rig) -> Result<()> {
    // Thousands of endpoints need the namespace's addresses.
    let can_run =
        |row: Row| !(rig.flags.loopback && row.is_balancing()) && (rig.flags.http3 || row != Row::SiteH3);
    for (row, seconds) in RATES.into_iter().filter(|(row, _)| can_run(*row)) {
        let contender = measure::enter(rig, row, Program::Postern, row.table(rig)).await?;
        let requests =
            measure::load(rig, row, &contender, seconds).await.with_context(|| row.name())?.requests;
        contender.check_records(requests).await?;
        contender.stop().await?;
        println!("{}: {requests} requests", row.title());
    }
    configured::measure(rig, Row::Configured).await?.0.stop().await?;
    println!("{}", Row::Configured.title());
    for row in [Row::Diff, Row::Convert] {
        migration::fastest(rig, row, migration::FEW)?;
    }
    if rig.flags.cluster { follow_cluster(rig).await } else { Ok(()) }
}

async fn follow_cluster(rig: &Rig) -> Result<()> {
    let cluster = Cluster::start().await;
    let app = service("app").endpoint(([10, 244, 0, 1], rig.origin.address.port()).into());
    let objects = (site::table().objects, app, rig.certificate.secret("site"));
    let flags = "--workers 2 --drain-delay 0s --dialect ingress-nginx --access-log off";
    let mut proxy =
        Postern::new(&rig.flags.binary).source(cluster.source()).flags(flags).serve(objects).await;
    for change in 0..CHANGES {
        let host = format!("change-{change}.test");
        cluster.apply(ingress("changing").class("nginx").host(&host, ["Prefix / -> app"])).await;
        proxy.expect_soon(&format!("http://{host}/ -> 200")).await;
    }
    proxy.process.signal(Signal::TERM);
    let status = proxy.process.exit().await;
    ensure!(status.success(), "postern ended with {status}");
    println!("A cluster: {CHANGES} changes");
    Ok(())
}
