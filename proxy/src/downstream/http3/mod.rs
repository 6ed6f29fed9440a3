//! HTTP/3 for clients, on quinn and h3. The first worker reads the socket, and each connection goes to the least busy.
//!
//! A client must prove its address before it costs anything. No session is resumed, so there is no 0-RTT to replay.

mod frames;
mod qpack;
mod stream;
mod transport;

use std::io;
use std::net::UdpSocket;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use h3::error::{Code, ConnectionError};
use postern_core::request::{Peer, TlsSession};
use quinn::crypto::rustls::{HandshakeData, QuicServerConfig};
use quinn::{Endpoint, EndpointConfig, Incoming, ServerConfig, TokioRuntime, TransportConfig};
use rustls::ProtocolVersion;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::transport::{Transport, number};
use super::accept::{self, Handover};
use super::activity::Activity;
use super::connection::{Connection, Ending};
use super::http2::{CONNECTION_WINDOW, GRACE, STREAM_WINDOW};
use super::worker::WorkerContext;
use crate::net::budget::ClientPermit;
use crate::telemetry::Dropped;

/// These two only find a client that has vanished. The limits on silence are those of the other versions.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const VANISHED_MILLISECONDS: u32 = 30_000;
/// What a connection holds that its client has not acknowledged.
const SEND_WINDOW: u64 = 2 << 20;
/// The control stream, QPACK's two, and room for those that we refuse.
const UNIDIRECTIONAL_STREAMS: u8 = 8;
const MAX_WAITING_HANDSHAKES: usize = 4096;
/// Time for the last packet of a closed connection to leave, before the process may end.
const FAREWELL: Duration = Duration::from_millis(20);

pub async fn listen(
    context: Rc<WorkerContext>,
    socket: UdpSocket,
    mut stop: watch::Receiver<bool>,
) -> io::Result<()> {
    let shared = &context.worker.shared;
    let tls = context.server.tls_keys.for_quic(&context.server.provider).map_err(io::Error::other)?;
    let mut config =
        ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls).map_err(io::Error::other)?));
    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(shared.config.limits.streams.into())
        .max_concurrent_uni_streams(UNIDIRECTIONAL_STREAMS.into())
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window(CONNECTION_WINDOW.into())
        .send_window(SEND_WINDOW)
        .datagram_receive_buffer_size(None)
        .keep_alive_interval(Some(KEEP_ALIVE))
        .max_idle_timeout(Some(quinn::VarInt::from_u32(VANISHED_MILLISECONDS).into()));
    config
        .transport_config(Arc::new(transport))
        .max_incoming(MAX_WAITING_HANDSHAKES)
        .incoming_buffer_size(16 << 10)
        .incoming_buffer_size_total(4 << 20);
    let endpoint = Endpoint::new(EndpointConfig::default(), Some(config), socket, Arc::new(TokioRuntime))?;
    let accepting = async {
        while let Some(incoming) = endpoint.accept().await {
            if !incoming.remote_address_validated() {
                // If it may not be asked again, dropping it refuses it.
                let _ = incoming.retry();
            } else if let Some(permit) = shared.budget.admit_client(incoming.remote_address().ip()) {
                accept::hand_over(&context, |_| Handover::Quic(Box::new(incoming), permit));
            } else {
                shared.counters.count(Dropped::ConnectionLimit);
            }
        }
    };
    tokio::select! {
        () = accepting => return Err(io::Error::other("the HTTP/3 socket has failed")),
        _ = stop.wait_for(|stop| *stop) => {}
    }
    // Its connections keep the socket open. New clients are refused, and turn to TCP at once.
    tokio::task::spawn_local(async move {
        while let Some(incoming) = endpoint.accept().await {
            incoming.refuse();
        }
    });
    Ok(())
}

pub async fn serve(context: &WorkerContext, incoming: Incoming, permit: &ClientPermit) -> Ending {
    let worker = &context.worker;
    let shaken = timeout(worker.shared.config.timeouts.handshake, handshake(context, incoming)).await;
    let (quic, peer) = shaken.map_err(|_| Dropped::HandshakeTimeout)??;
    let closing = Closing(quic.clone());
    quic.set_max_concurrent_bi_streams(worker.shared.most_streams().into());
    let activity = Activity::new(permit.status().cloned().unwrap_or_default());
    let ending = accept_requests(quic, Rc::new(Connection::new(worker.clone(), peer, None, activity))).await;
    drop(closing);
    sleep(FAREWELL).await;
    ending
}

async fn handshake(
    context: &WorkerContext,
    incoming: Incoming,
) -> Result<(quinn::Connection, Peer), Dropped> {
    let (shared, remote) = (&context.worker.shared, incoming.remote_address());
    let address = remote.ip().to_canonical();
    if address.is_ipv6() && shared.table.load().settings.refuse_ipv6 {
        return Err(Dropped::HandshakeFailed);
    }
    let permit = shared.budget.admit_handshake(address).ok_or(Dropped::HandshakeLimit)?;
    let connecting = incoming.accept().map_err(super::tls::failed)?;
    let quic = permit
        .unless_shed(pin!(connecting))
        .await
        .ok_or(Dropped::HandshakeLimit)?
        .map_err(super::tls::failed)?;
    shared.counters.full_handshakes.fetch_add(1, Relaxed);
    let name = quic.handshake_data().and_then(|data| data.downcast::<HandshakeData>().ok()?.server_name);
    let server_name: Option<Box<str>> = name.map(|name| name.trim_end_matches('.').into());
    let names_host = super::tls::for_quic(&shared.table.load(), server_name.as_deref().unwrap_or_default());
    let session = TlsSession {
        protocol: Some(ProtocolVersion::TLSv1_3),
        cipher: None,
        names_host: names_host.ok_or(Dropped::HandshakeFailed)?,
        server_name,
        is_resumed: false,
        client_auth: None,
        certificate: None,
    };
    let local_address = quic.local_ip().map(|local| local.to_canonical());
    Ok((quic, Peer { port: remote.port(), local_address, tls: Some(session), ..Peer::new(address, true) }))
}

async fn accept_requests(quic: quinn::Connection, connection: Rc<Connection>) -> Ending {
    let (worker, head_bytes) = (&connection.worker, connection.worker.shared.head_bytes());
    // A head that is a little too large gets its 431.
    let transport = Transport::new(quic, 2 * head_bytes);
    let (stopped, mut builder) = (transport.stopped.clone(), h3::server::builder());
    builder.max_field_section_size(head_bytes as u64).send_grease(false);
    let built = timeout(worker.head_timeout(), builder.build::<_, Bytes>(transport)).await;
    let mut h3 = built.map_err(|_| Dropped::HeadTimeout)?.map_err(|_| Dropped::Http3Error)?;

    let (mut streams, mut draining) = (JoinSet::new(), pin!(worker.status().draining()));
    let (mut idle_until, mut silence) = (Instant::now() + worker.head_timeout(), Dropped::HeadTimeout);
    // Set once we have sent GOAWAY.
    let mut leaving: Option<Ending> = None;
    loop {
        let ending = tokio::select! {
            accepted = h3.accept() => {
                match (accepted, stopped.take()) {
                    (Ok(Some(resolver)), Some(stopped)) => {
                        streams.spawn_local(Box::pin(stream::serve(connection.clone(), resolver, stopped)));
                        silence = Dropped::IdleTimeout;
                    }
                    (Err(ConnectionError::Local { .. }), _) => return Err(Dropped::Http3Error),
                    _ => return leaving.unwrap_or(Ok(())),
                }
                continue;
            }
            Some(_) = streams.join_next() => {
                idle_until = Instant::now() + if leaving.is_some() { GRACE } else { worker.idle_timeout() };
                if streams.is_empty() {
                    worker.shared.budget.begin_idle(&connection.activity.status);
                }
                continue;
            }
            () = sleep_until(idle_until), if streams.is_empty() => Err(silence),
            () = &mut draining, if leaving.is_none() => Ok(()),
        };
        if let Some(ending) = leaving.replace(ending) {
            return ending;
        }
        // The requests that are on their way are still served.
        let going_away = timeout(GRACE, h3.shutdown(worker.shared.most_streams() as usize + 1)).await;
        going_away.map_err(|_| Dropped::StallTimeout)?.map_err(|_| Dropped::Http3Error)?;
        idle_until = Instant::now() + GRACE;
    }
}

/// However the connection's task ends.
struct Closing(quinn::Connection);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close(number(Code::H3_NO_ERROR.value()), b"");
    }
}
