//! Runs the rows.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustls::HandshakeKind;
use testkit::{Generator, Summary};

use crate::contender::{Contender, Program, with_openssl_settings};
use crate::origin::LARGE_BYTES;
use crate::rows::{Row, Table};
use crate::{HOST, Rig, handshakes};

pub const IDLE_CONNECTIONS: usize = 8000;
const OPENING: Duration = Duration::from_millis(300);
/// wrk sends a connection's first request in the middle of the other connections' handshakes, and reads no response until
/// they are done. It would report that as the proxy's latency, so each first request waits for the handshakes to come.
const AFTER_HANDSHAKES: &str = "function delay() left = math.max(left - 1, 0); return left * 4 end";
const SETTLING_TIME: Duration = Duration::from_secs(5);
/// No row has more requests in flight.
pub const CONCURRENCY: usize = 64;

/// One row's results, postern's first.
pub struct Comparison {
    pub row: Row,
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub name: &'static str,
    pub rounds: Vec<Round>,
    pub resident_mib: f64,
}

pub struct Round {
    pub summary: Summary,
    pub per_cpu_second: f64,
    /// The share of its core that the proxy used.
    pub busy: f64,
}

pub struct Footprint {
    pub name: &'static str,
    pub idle_mib: f64,
    pub connection_kib: f64,
}

pub async fn compare(rig: &Rig, row: Row) -> Result<Comparison> {
    let mut contenders = Vec::new();
    if let Some(table) = row.table() {
        let baseline = Contender::start(rig, Program::Postern, table.baseline(), false).await?;
        contenders.push(Contender::start(rig, Program::Postern, table, false).await?);
        contenders.push(baseline);
        contenders[1].name = "postern, one route";
    } else {
        for program in rig.programs() {
            contenders.push(Contender::start(rig, program, Table::one_route(), row == Row::Log).await?);
        }
    }
    let entry = |contender: &Contender| Entry { name: contender.name, rounds: Vec::new(), resident_mib: 0.0 };
    let mut entries: Vec<_> = contenders.iter().map(entry).collect();
    // Round 0 warms up. The order turns, so that no proxy always follows the same one.
    for number in 0..=usize::from(rig.flags.rounds) {
        for turn in 0..contenders.len() {
            let at = (number + turn) % contenders.len();
            let (contender, entry) = (&contenders[at], &mut entries[at]);
            let seconds = if number == 0 { 1 } else { rig.flags.seconds };
            let round = round(rig, row, contender, seconds).await;
            let round = round.with_context(|| format!("{}, {}: not a result", row.title(), entry.name))?;
            entry.rounds.push(round);
            entry.resident_mib = contender.process.resident_mib();
        }
    }
    for (contender, entry) in contenders.iter().zip(&mut entries) {
        if row == Row::Log {
            contender.logged(entry.rounds.iter().map(|round| round.summary.requests).sum()).await;
        }
        entry.rounds.remove(0);
    }
    Ok(Comparison { row, entries })
}

pub async fn footprint(rig: &Rig, program: Program) -> Result<Footprint> {
    let contender = Contender::start(rig, program, Table::one_route(), false).await?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let (idle_mib, descriptors) = (contender.process.resident_mib(), contender.process.descriptors());
    let request = contender.sockets.get(&format!("http://{HOST}/"));
    let mut connections = Vec::new();
    for _ in 0..IDLE_CONNECTIONS {
        let mut connection = request.connect().await?;
        let status = connection.send(request.clone()).await?.status;
        ensure!(status == 200, "{} answered {status}", contender.name);
        connections.push(connection);
    }
    tokio::time::sleep(SETTLING_TIME).await;
    // Its idle connections to the backend may have gone meanwhile.
    let open = contender.process.descriptors() + 4 - descriptors;
    ensure!(open >= IDLE_CONNECTIONS, "{} kept only about {open} connections open", contender.name);
    let connection_kib = (contender.process.resident_mib() - idle_mib) * 1024.0 / IDLE_CONNECTIONS as f64;
    Ok(Footprint { name: contender.name, idle_mib, connection_kib })
}

async fn round(rig: &Rig, row: Row, contender: &Contender, seconds: u8) -> Result<Round> {
    let (responses, connections) = (rig.origin.responses(), rig.origin.connections());
    let (summary, (per_cpu_second, busy)) =
        tokio::try_join!(load(rig, row, contender, seconds), steady_cost(rig, contender, seconds))?;
    let (responses, connections) =
        (rig.origin.responses() - responses, rig.origin.connections() - connections);
    let requests = summary.requests;
    ensure!(responses >= requests, "the backend made only {responses} of the {requests} responses");
    ensure!(
        connections <= 2 * CONCURRENCY + requests / 100,
        "{requests} requests took {connections} connections to the backend, so they are not kept alive"
    );
    Ok(Round { summary, per_cpu_second, busy })
}

/// Requests per CPU second, and the share of the core used. It leaves out the run's opening, where a few dozen
/// TLS handshakes would count against the proxies that are slower at them.
async fn steady_cost(rig: &Rig, contender: &Contender, seconds: u8) -> Result<(f64, f64)> {
    let end = Instant::now() + Duration::from_secs(seconds.into());
    tokio::time::sleep(OPENING).await;
    let (start, responses, before) = (Instant::now(), rig.origin.responses(), contender.process.cpu_times());
    tokio::time::sleep_until(end.into()).await;
    let (responses, cpu) = (rig.origin.responses() - responses, contender.process.cpu_times().since(&before));
    ensure!(responses > 0 && !cpu.is_zero(), "no request was served");
    Ok((responses as f64 / cpu.as_secs_f64(), cpu.div_duration_f64(start.elapsed())))
}

async fn load(rig: &Rig, row: Row, contender: &Contender, seconds: u8) -> Result<Summary> {
    let http = format!("http://{HOST}:{}/", contender.sockets.http.port());
    let https = format!("https://{HOST}:{}/", contender.sockets.https.port());
    let wrk = |url: &str, connections: usize, script: &str| {
        let arguments = ["-t1", &format!("-c{connections}"), &format!("-d{seconds}"), "--timeout=10", url];
        Generator::wrk(with_openssl_settings("wrk").args(arguments), script)
    };
    let handshakes = async |kind| {
        let (address, root) = (contender.sockets.https, rig.certificate.der.clone());
        let time = Duration::from_secs(seconds.into());
        tokio::task::spawn_blocking(move || handshakes::run(address, &root, kind, time)).await?
    };
    let generator = match row {
        Row::Plain | Row::Log | Row::Memory => wrk(&http, CONCURRENCY, ""),
        Row::Tls => wrk(&https, CONCURRENCY, &format!("local left = {CONCURRENCY}\n{AFTER_HANDSHAKES}")),
        Row::H2 => Generator::h2load(with_openssl_settings("h2load").args([
            "-c8",
            "-m8",
            &format!("-D{seconds}"),
            "--tls13-ciphers=TLS_AES_128_GCM_SHA256",
            "--groups=X25519",
            &https,
        ])),
        Row::Full => return handshakes(HandshakeKind::Full).await,
        Row::Resumed => return handshakes(HandshakeKind::Resumed).await,
        Row::Download => wrk(&format!("{http}large"), 8, ""),
        Row::Upload => wrk(&http, 8, &format!("wrk.method, wrk.body = 'POST', ('x'):rep({LARGE_BYTES})")),
        Row::Hosts | Row::Paths | Row::Regex => wrk(&http, CONCURRENCY, &contender.table.script()),
    };
    generator.summary().await
}
