//! The memory that a connection holds while nothing moves on it.

use std::any::Any;

use anyhow::{Result, ensure};
use testkit::until;
use tokio::time::sleep;

use crate::contender::Program;
use crate::measure::{self, SETTLING_TIME};
use crate::rows::Row;
use crate::table::{Settings, Table};
use crate::{HOST, Rig};

const UPLOADED_BYTES: usize = 900_000;
/// A proxy may keep the end of an upload back until its buffer is full.
const KEPT_BYTES: usize = 64 << 10;

pub async fn kib_for_each(rig: &Rig, row: Row, program: Program) -> Result<f64> {
    let contender = measure::enter(rig, row, program, Table::one_route(Settings::SmallBuffers)).await?;
    let (process, origin) = (&contender.process, &rig.origin);
    let request = contender.sockets.get(&format!("https://{HOST}/"));
    let (count, sent) = match row {
        Row::Stalled => (100, format!("GET /huge HTTP/1.1\r\nHost: {HOST}\r\n\r\n")),
        Row::Paused => {
            let head = format!("PUT / HTTP/1.1\r\nHost: {HOST}\r\nTransfer-Encoding: chunked\r\n\r\n");
            (300, format!("{head}{UPLOADED_BYTES:x}\r\n{}", "x".repeat(UPLOADED_BYTES)))
        }
        _ => (1000, String::new()),
    };
    let (before, responses, discarded) = (process.resident_mib(), origin.responses(), origin.discarded());
    let mut connections: Vec<Box<dyn Any>> = Vec::new();
    for _ in 0..count {
        if row == Row::IdleH2 {
            let mut connection = request.clone().h2().connect().await?;
            let status = connection.send(request.clone().h2()).await?.status;
            ensure!(status == 200, "{} answered {status}", contender.name);
            connections.push(Box::new(connection));
        } else {
            let mut connection = request.raw().await?;
            connection.send(&sent).await;
            connections.push(Box::new(connection));
        }
    }
    until("every request to reach the backend", async || match row {
        Row::Paused => origin.discarded() - discarded >= count * (UPLOADED_BYTES - KEPT_BYTES),
        _ => origin.responses() - responses >= count,
    })
    .await;
    sleep(SETTLING_TIME).await;
    // A body in flight has a backend connection too.
    let (open, wanted) = (process.descriptors(), if row == Row::IdleH2 { count } else { 2 * count });
    ensure!(open >= wanted, "{} kept {open} of {wanted} connections open", contender.name);
    Ok((process.resident_mib() - before) * 1024.0 / count as f64)
}
