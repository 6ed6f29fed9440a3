//! What a request costs in things that can be counted, which a busy machine hardly changes.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use testkit::{Connection, Generator, Request};

use crate::contender::{Contender, Launch, Program};
use crate::measure::{self, CONCURRENCY};
use crate::rows::Row;
use crate::table::{Settings, Table, Visit};
use crate::{HOST, Rig, page};

const ROWS: [Row; 12] = [
    Row::Site,
    Row::SiteH2,
    Row::Site2,
    Row::Plain,
    Row::Tls,
    Row::H2,
    Row::Log,
    Row::Hosts,
    Row::Paths,
    Row::Regex,
    Row::Hash,
    Row::Cookie,
];
const HEADING: &str = "\
| Work | Proxy | Instructions | Cache misses | Allocations | System calls |\n|---|---|--:|--:|--:|--:|\n";
/// The caches are given, so that the figures do not depend on the machine's.
const CALLGRIND: &str = "valgrind --tool=callgrind --trace-children=yes --instr-atstart=no --callgrind-out-file=profile \
    --compress-strings=no --collect-systime=yes --cache-sim=yes --I1=32768,8,64 --D1=32768,8,64 --LL=1048576,16,64";
/// Stops the process for that one system call only.
const STRACE: &str =
    "strace --daemonize --follow-forks --seccomp-bpf --decode-pids=comm --trace=futex -o trace";
const STREAMS: usize = 8;
/// Enough to visit every route and to fill the simulated cache.
const WARM_UP: usize = 20 * CONCURRENCY;
const REQUESTS: usize = 100 * CONCURRENCY;

pub async fn run(rig: &Rig) -> Result<()> {
    let rows = if rig.flags.rows.is_empty() { &ROWS[..] } else { &rig.flags.rows };
    ensure!(
        rows.iter().all(|row| ROWS.contains(row)),
        "--count takes the rows {}",
        ROWS.map(Row::name).join(", ")
    );
    let mut text = String::new();
    let mut say = |more: &str| {
        print!("{more}");
        text += more;
    };
    say(HEADING);
    for &row in rows {
        let mut title = row.title();
        let peers =
            [Program::Nginx, Program::Haproxy].into_iter().filter(|_| !rig.flags.alone && row.has_peers());
        for program in rig.posterns().chain(peers) {
            let cells = profile(rig, row, program).await?.cells()?;
            say(&format!("| {} | {} | {cells} |\n", std::mem::take(&mut title), program.name()));
        }
    }
    let (requests, waits) = lock_waits(rig).await?;
    say(&format!("\nTwo workers waited for a lock {waits} times in {requests} requests.\n"));
    ensure!(waits == 0, "the request path has a lock that workers contend for");
    if rig.flags.write { page::replace("count", &text) } else { Ok(()) }
}

async fn profile(rig: &Rig, row: Row, program: Program) -> Result<Profile> {
    let launch = Launch { under: CALLGRIND.into(), workers: 1 };
    let mut contender = Contender::launch(rig, program, row.table(rig), launch).await?;
    measure::prepare(rig, row, &mut contender).await?;
    let control = |order: &str| {
        let output =
            Command::new("vgdb").arg(format!("--pid={}", contender.process.id())).arg(order).output()?;
        ensure!(output.status.success(), "vgdb {order}: {output:?}");
        Ok(())
    };
    let mut clients = Clients::connect(&contender, row).await?;
    control("instrumentation on")?;
    clients.send(WARM_UP).await?;
    // `zero` would leave the system calls.
    control("dump")?;
    clients.send(REQUESTS).await?;
    control("dump")?;
    control("instrumentation off")?;
    contender.check_records(WARM_UP + REQUESTS).await?;
    let text = fs::read_to_string(contender.folder.path().join("profile.2"))
        .context("callgrind wrote no profile")?;
    if let Some(folder) = &rig.flags.profiles {
        fs::write(folder.join(format!("{}.{program:?}", row.name()).to_lowercase()), &text)?;
    }
    Ok(Profile(text))
}

/// The requests that two workers served on one route, and how often either slept on a lock.
async fn lock_waits(rig: &Rig) -> Result<(usize, usize)> {
    let launch = Launch { under: STRACE.into(), workers: 2 };
    let contender =
        Contender::launch(rig, Program::Postern, Table::one_route(Settings::Default), launch).await?;
    let trace = || fs::read_to_string(contender.folder.path().join("trace"));
    let (start, url) = (trace()?.len(), format!("http://{}/", contender.sockets.http));
    let arguments =
        ["-t1", &format!("-c{CONCURRENCY}"), "-d5", "--timeout=10", "-H", &format!("Host: {HOST}"), &url];
    let summary = Generator::wrk(Command::new("wrk").args(arguments), "").summary().await?;
    let is_wait = |line: &&str| line.contains("<worker-") && line.contains("FUTEX_WAIT");
    Ok((summary.requests, trace()?[start..].lines().filter(is_wait).count()))
}

struct Clients {
    connections: Vec<Connection>,
    requests: Vec<Request>,
}

impl Clients {
    async fn connect(contender: &Contender, row: Row) -> Result<Self> {
        let request = |visit: &Visit| {
            let request = visit.request(contender.sockets, row.scheme());
            if row.is_h2() { request.h2() } else { request }
        };
        let requests: Vec<_> = contender.table.visits.iter().map(request).collect();
        let mut connections = Vec::new();
        while connections.len() < if row == Row::Site2 { 2 } else { CONCURRENCY } {
            let connection = requests[0].connect().await?;
            connections.extend((1..STREAMS).filter_map(|_| connection.share()));
            connections.push(connection);
        }
        Ok(Self { connections, requests })
    }

    async fn send(&mut self, count: usize) -> Result<()> {
        let (requests, clients) = (&self.requests, self.connections.len());
        let client = async |(first, connection): (usize, &mut Connection)| {
            for number in (first..count).step_by(clients) {
                let status = connection.send(requests[number % requests.len()].clone()).await?.status;
                ensure!(status == 200, "a request got {status}");
            }
            Ok(())
        };
        try_join_all(self.connections.iter_mut().enumerate().map(client)).await.map(drop)
    }
}

/// In callgrind's format.
struct Profile(String);

impl Profile {
    fn cells(&self) -> Result<String> {
        let each = |count: u64| count as f64 / REQUESTS as f64;
        let misses = self.total("ILmr")? + self.total("DLmr")? + self.total("DLmw")?;
        // Only valgrind has to ask the kernel for the time.
        let clock =
            self.calls(|_, callee| callee.starts_with("clock_gettime") || callee.ends_with("gettimeofday"));
        // The peers allocate from pools of their own, which are not comparable.
        let is_allocator = |name: &str| name.trim_start_matches('_').starts_with("mi_");
        let allocations = match self
            .calls(|caller, callee| !is_allocator(caller) && is_allocator(callee) && callee.contains("alloc"))
        {
            0 => String::new(),
            count => format!("{:.1}", each(count)),
        };
        Ok(format!(
            "{:.0} | {:.0} | {allocations} | {:.1}",
            each(self.total("Ir")?),
            each(misses),
            each(self.total("sysCount")? - clock)
        ))
    }

    fn total(&self, event: &str) -> Result<u64> {
        let words =
            |label| self.0.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_default().split(' ');
        let found = words("events: ").zip(words("totals: ")).find(|(name, _)| *name == event);
        Ok(found.with_context(|| format!("the profile has no total of {event}"))?.1.parse()?)
    }

    fn calls(&self, is_wanted: impl Fn(&str, &str) -> bool) -> u64 {
        let (mut caller, mut callee, mut sum) = ("", "", 0);
        for (key, value) in self.0.lines().filter_map(|line| line.split_once('=')) {
            match key {
                "fn" => caller = value,
                "cfn" => callee = value,
                "calls" if is_wanted(caller, callee) => {
                    sum += value.split(' ').next().and_then(|count| count.parse().ok()).unwrap_or(0);
                }
                _ => {}
            }
        }
        sum
    }
}
