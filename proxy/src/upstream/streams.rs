//! Sockets to a backend for bytes and datagrams that we do not read.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use postern_core::spec::{Reason, Transport};
use tokio::net::UdpSocket;
use tokio::time::Instant;

use super::retry::{self, Failure, Stage};
use super::{Backend, Choice, Endpoint, Lease, Pool, dns};
use crate::net::budget::Holder;
use crate::net::stream::Stream;

/// A TCP connection to any of the backend's endpoints.
pub async fn connect(
    pool: &Pool,
    backend: &Arc<Backend>,
    client: Holder,
    timeouts: Duration,
) -> Result<(Stream, Lease, SocketAddr), Reason> {
    dns::refresh(backend).await;
    let holders = backend.holders(client);
    let permit = pool.budget.admit_to_backend(holders).ok_or(Reason::Overloaded)?;
    let mut tried = Vec::new();
    loop {
        let endpoint = backend.pick(Choice::RoundRobin, &tried)?;
        let (endpoint_pool, started) = (pool.endpoint_pool(&endpoint, &Transport::default()), Instant::now());
        let dialled =
            permit.unless_shed(pin!(pool.dial(&endpoint_pool, endpoint.address, &holders, timeouts))).await;
        let reason = match dialled.ok_or(Reason::Overloaded)? {
            Ok((stream, _descriptor)) => {
                endpoint.answered(started, started.elapsed());
                permit.set_busy();
                return Ok((stream, Lease { _descriptor, permit }, endpoint.address));
            }
            Err(reason) => reason,
        };
        if (Failure { reason, stage: Stage::Connecting }).blames_endpoint() {
            backend.blame(&endpoint, reason);
        }
        tried.push(endpoint);
        if tried.len() >= backend.members().endpoints.len().min(retry::USUAL_ATTEMPTS.into()) {
            return Err(reason);
        }
    }
}

/// A UDP socket that exchanges datagrams with one of them.
pub async fn associate(
    pool: &Pool,
    backend: &Arc<Backend>,
    client: Holder,
    timeouts: Duration,
) -> Result<(UdpSocket, Lease, Arc<Endpoint>), Reason> {
    dns::refresh(backend).await;
    let holders = backend.holders(client);
    let permit = pool.budget.admit_to_backend(holders).ok_or(Reason::Overloaded)?;
    let endpoint = backend.pick(Choice::RoundRobin, &[])?;
    let (socket, _descriptor) = pool.dial_udp(endpoint.address, &holders, timeouts).await?;
    Ok((socket, Lease { _descriptor, permit }, endpoint))
}
