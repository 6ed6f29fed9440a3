//! Hash and cookie balancing over few and many endpoints. Few clients visit, so that both sizes keep few backend
//! connections, and only the choice of an endpoint differs.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use testkit::{Objects, ingress, json, service};

use crate::contender::Contender;
use crate::rows::Row;
use crate::table::{Settings, Table, Visit};
use crate::{HOST, Rig};

pub const FEW: u32 = 5;
pub const MANY: u32 = 5000;
pub const CLIENTS: usize = 16;
/// As Kubernetes fills them.
const SLICE_SIZE: usize = 100;
/// The benchmark's network namespace has this range, and the backend listens on all of it.
const FIRST: Ipv4Addr = Ipv4Addr::new(10, 244, 1, 1);

pub fn table(rig: &Rig, row: Row, endpoints: u32) -> Table {
    let addresses = Vec::from_iter((0..endpoints).map(|n| Ipv4Addr::from_bits(FIRST.to_bits() + n)));
    let mut pods = service("pods");
    for (at, addresses) in addresses.chunks(SLICE_SIZE).enumerate() {
        pods = pods.endpoint((FIRST, rig.origin.address.port()).into());
        pods.slices[at]["endpoints"] =
            addresses.iter().map(|address| json!({"addresses": [address]})).collect();
    }
    let (key, value) = match row {
        Row::Hash => ("nginx/upstream-hash-by", "$http_x_user"),
        _ => ("nginx/affinity", "cookie"),
    };
    let site = ingress("site").host(HOST, ["Prefix / -> pods"]).annotate(key, value);
    let visit = |n| Visit { headers: vec![("X-User", format!("user-{n}"))], ..Visit::new(HOST, "/") };
    Table {
        extra: None,
        settings: Settings::Dialect,
        objects: (site, pods).objects(),
        visits: (0..CLIENTS).map(visit).collect(),
    }
}

/// Gives each client its cookie, and checks that each stays with one endpoint.
pub async fn prepare(row: Row, contender: &mut Contender) -> Result<()> {
    let (sockets, mut endpoints) = (contender.sockets, BTreeSet::new());
    for visit in &mut contender.table.visits {
        let first = visit.to("/endpoint").request(sockets, "http").await;
        if row == Row::Cookie {
            let cookie = first.header("set-cookie").and_then(|cookie| cookie.split(';').next());
            visit.headers.push(("Cookie", cookie.context("no affinity cookie was set")?.into()));
        }
        let second = visit.to("/endpoint").request(sockets, "http").await;
        ensure!(first.text() == second.text(), "a client moved from {} to {}", first.text(), second.text());
        endpoints.insert(first.text());
    }
    ensure!(endpoints.len() > 1, "all clients went to {endpoints:?}");
    Ok(())
}
