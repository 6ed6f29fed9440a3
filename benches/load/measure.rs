//! Runs the rows.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustls::HandshakeKind;
use testkit::{Generator, Summary};

use crate::contender::{Contender, Program, with_openssl_settings};
use crate::origin::LARGE_BYTES;
use crate::rows::Row;
use crate::table::{Settings, Table};
use crate::{HOST, Rig, balancing, handshakes};

pub const IDLE_CONNECTIONS: usize = 8000;
const LONGEST_START: Duration = Duration::from_secs(10);
const OPENING: Duration = Duration::from_millis(300);
/// wrk sends a connection's first request in the middle of the other connections' handshakes, and reads no response until
/// they are done. It would report that as the proxy's latency, so each first request waits for the handshakes to come.
const AFTER_HANDSHAKES: &str = "function delay() left = math.max(left - 1, 0); return left * 4 end";
/// The URL's host is only for SNI and `Host`.
const ON_LOOPBACK: &str = "function wrk.resolve(_, port) wrk.addrs = wrk.lookup('127.0.0.1', port) end\n";
pub const SETTLING_TIME: Duration = Duration::from_secs(5);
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

/// Starts a proxy for a row, and checks its work.
pub async fn enter(rig: &Rig, row: Row, program: Program, table: Table) -> Result<Contender> {
    let mut contender = Contender::start(rig, program, table).await?;
    prepare(rig, row, &mut contender).await?;
    Ok(contender)
}

pub async fn prepare(rig: &Rig, row: Row, contender: &mut Contender) -> Result<()> {
    if row.is_balancing() {
        balancing::prepare(row, contender).await?;
    } else if row.has_peers() {
        contender.check_work(rig).await?;
    }
    Ok(())
}

pub async fn compare(rig: &Rig, row: Row) -> Result<Comparison> {
    let mut contenders = Vec::new();
    if row.has_peers() {
        // Traefik cannot write ingress-nginx's log.
        let programs = rig.programs().filter(|program| match program {
            Program::Traefik => !row.is_site() && row != Row::Tcp,
            // Debian's is built without QUIC.
            Program::Haproxy => row != Row::SiteH3,
            _ => true,
        });
        for program in programs.chain(row.has_relay().then_some(Program::Relay)) {
            contenders.push(enter(rig, row, program, row.table(rig)).await?);
        }
    } else {
        let table = row.table(rig);
        let (name, baseline) = match row.is_balancing() {
            true => ("postern, five endpoints", balancing::table(rig, row, balancing::FEW)),
            false if row == Row::Traced => ("postern, not traced", Row::Site.table(rig)),
            false => ("postern, one route", table.baseline()),
        };
        contenders.push(enter(rig, row, Program::Postern, table).await?);
        contenders.push(Contender { name, ..enter(rig, row, Program::Postern, baseline).await? });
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
        contender.check_records(entry.rounds.iter().map(|round| round.summary.requests).sum()).await?;
        entry.rounds.remove(0);
    }
    Ok(Comparison { row, entries })
}

pub async fn footprint(rig: &Rig, program: Program) -> Result<Footprint> {
    let contender = enter(rig, Row::Memory, program, Table::one_route(Settings::Default)).await?;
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
    let (summary, cost) =
        tokio::join!(load(rig, row, contender, seconds), steady_cost(rig, contender, seconds));
    let (summary, (per_cpu_second, busy)) = (summary?, cost?);
    let (responses, connections) =
        (rig.origin.responses() - responses, rig.origin.connections() - connections);
    let requests = summary.requests;
    ensure!(responses >= requests, "the backend made only {responses} of the {requests} responses");
    let pools = if row.is_balancing() { balancing::CLIENTS } else { 2 };
    ensure!(
        connections <= pools * CONCURRENCY + requests / 100,
        "{requests} requests took {connections} connections to the backend, so they are not kept alive"
    );
    Ok(Round { summary, per_cpu_second, busy })
}

/// Requests per CPU second, and the share of the core used. It leaves out the run's opening, where a few dozen
/// TLS handshakes would count against the proxies that are slower at them.
async fn steady_cost(rig: &Rig, contender: &Contender, seconds: u8) -> Result<(f64, f64)> {
    let (time, first) = (Duration::from_secs(seconds.into()), rig.origin.responses());
    // The generator takes a while to read a long script.
    let deadline = Instant::now() + LONGEST_START;
    while rig.origin.responses() == first && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let end = Instant::now() + time;
    tokio::time::sleep(OPENING).await;
    let (start, responses, before) = (Instant::now(), rig.origin.responses(), contender.process.cpu_times());
    tokio::time::sleep_until(end.into()).await;
    let (responses, cpu) = (rig.origin.responses() - responses, contender.process.cpu_times().since(&before));
    ensure!(responses > 0 && !cpu.is_zero(), "no request was served");
    Ok((responses as f64 / cpu.as_secs_f64(), cpu.div_duration_f64(start.elapsed())))
}

pub async fn load(rig: &Rig, row: Row, contender: &Contender, seconds: u8) -> Result<Summary> {
    let (table, scheme) = (&contender.table, row.scheme());
    let address = if scheme == "https" { contender.sockets.https } else { contender.sockets.http };
    let visit = &table.visits[0];
    let url = |path: &str| format!("{scheme}://{}:{}{path}", visit.host, address.port());
    let wrk = |path: &str, connections: usize, script: &str| {
        let arguments =
            ["-t1", &format!("-c{connections}"), &format!("-d{seconds}"), "--timeout=10", &url(path)];
        let pause = match scheme {
            "https" => format!("local left = {connections}\n{AFTER_HANDSHAKES}\n"),
            _ => String::new(),
        };
        Generator::wrk(with_openssl_settings("wrk").args(arguments), &format!("{ON_LOOPBACK}{pause}{script}"))
    };
    let handshakes = async |kind| {
        let (address, root) = (contender.sockets.https, rig.certificate.der.clone());
        let time = Duration::from_secs(seconds.into());
        tokio::task::spawn_blocking(move || handshakes::run(address, &root, kind, time)).await?
    };
    let generator = match row {
        Row::Plain | Row::Tls | Row::Tcp | Row::Log => wrk("/", CONCURRENCY, ""),
        Row::Site2 => wrk("/", 2, &table.script()),
        Row::H2 | Row::SiteH2 => Generator::h2load(
            with_openssl_settings("h2load")
                .args(["-c8", "-m8", "--tls13-ciphers=TLS_AES_128_GCM_SHA256", "--groups=X25519"])
                .args([format!("-D{seconds}"), format!("--connect-to={address}"), url(&visit.path)])
                .args(visit.headers.iter().map(|(name, value)| format!("--header={name}: {value}"))),
        ),
        Row::SiteH3 => Generator::http3(
            Command::new("http3-load")
                .args([address.to_string(), url(&visit.path), seconds.to_string()])
                .args(visit.headers.iter().map(|(name, value)| format!("{name}:{value}"))),
        ),
        Row::Full => return handshakes(HandshakeKind::Full).await,
        Row::Resumed => return handshakes(HandshakeKind::Resumed).await,
        Row::Download => wrk("/large", 8, ""),
        Row::Upload => wrk("/", 8, &format!("wrk.method, wrk.body = 'POST', ('x'):rep({LARGE_BYTES})")),
        _ => wrk("/", CONCURRENCY, &table.script()),
    };
    generator.summary().await
}
