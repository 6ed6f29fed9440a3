//! An HTTP/3 connection behind an HTTP/2 face in memory, so that one client and one test serve both versions.
//!
//! Each stream is relayed by itself, with its back-pressure, trailers and resets.

use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::{Buf, Bytes};
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use h3::client::{RequestStream, SendRequest};
use h3::error::Code;
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ClientConfig, Endpoint, TransportConfig};
use rustls::pki_types::CertificateDer;

use crate::Raw;
use crate::raw::Tls;

const WINDOW: u32 = 65_535;

pub(crate) async fn open(address: SocketAddr, source: Option<IpAddr>, tls: &Tls) -> Result<Raw> {
    let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls.config()?)?));
    let mut transport = TransportConfig::default();
    transport.stream_receive_window(WINDOW.into()).send_window(1 << 20);
    config.transport_config(Arc::new(transport));
    let endpoint = Endpoint::client((source.unwrap_or([0, 0, 0, 0].into()), 0).into())?;
    let name = if tls.sni.is_empty() { address.ip().to_string() } else { tls.sni.clone() };
    let quic = endpoint.connect_with(config, address, &name)?.await?;
    let chain = quic.peer_identity().and_then(|it| it.downcast::<Vec<CertificateDer>>().ok());
    // nginx takes a grease frame after a GET's head for a body.
    let transport = h3_quinn::Connection::new(quic.clone());
    let (mut driver, sender) = h3::client::builder().send_grease(false).build(transport).await?;
    let (near, far) = tokio::io::duplex(64 << 10);
    tokio::spawn(async move {
        let mut builder = h2::server::Builder::new();
        builder
            .max_header_list_size(1 << 20)
            .max_send_buffer_size(WINDOW as usize)
            .initial_connection_window_size(1 << 30);
        let (mut face, mut is_open) = (builder.handshake(far).await?, true);
        loop {
            tokio::select! {
                accepted = face.accept() => match accepted {
                    Some(Ok((request, respond))) => drop(tokio::spawn(relay(sender.clone(), request, respond))),
                    _ => break,
                },
                _ = driver.wait_idle(), if is_open => {
                    is_open = false;
                    face.graceful_shutdown();
                }
            }
        }
        quic.close(Code::H3_NO_ERROR.value().try_into()?, b"");
        anyhow::Ok(())
    });
    Ok(Raw { stream: Box::new(near), certificate: chain.and_then(|chain| chain.first().cloned()) })
}

async fn relay(
    mut sender: SendRequest<h3_quinn::OpenStreams, Bytes>,
    request: http::Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> Result<()> {
    let (head, body) = request.into_parts();
    let (mut writer, mut reader) = sender.send_request(http::Request::from_parts(head, ())).await?.split();
    // At once, so that it leaves in the head's packet.
    let is_empty = body.is_end_stream();
    if is_empty {
        writer.finish().await?;
    }
    let uploading = tokio::spawn(async move {
        if !is_empty && upload(body, &mut writer).await.is_err() {
            writer.stop_stream(Code::H3_REQUEST_CANCELLED);
        }
    });
    let response = tokio::select! {
        response = reader.recv_response() => response.ok(),
        _ = poll_fn(|cx| respond.poll_reset(cx)) => None,
    };
    let mut sink =
        response.context("there was no response").and_then(|it| Ok(respond.send_response(it, false)?))?;
    if download(&mut reader, &mut sink).await.is_err() {
        sink.send_reset(Reason::CANCEL);
    }
    Ok(uploading.await?)
}

async fn upload(
    mut body: RecvStream,
    writer: &mut RequestStream<h3_quinn::SendStream<Bytes>, Bytes>,
) -> Result<()> {
    while let Some(data) = body.data().await.transpose()? {
        let length = data.len();
        writer.send_data(data).await?;
        body.flow_control().release_capacity(length)?;
    }
    if let Some(trailers) = body.trailers().await? {
        writer.send_trailers(trailers).await?;
    }
    Ok(writer.finish().await?)
}

async fn download(
    reader: &mut RequestStream<h3_quinn::RecvStream, Bytes>,
    sink: &mut SendStream<Bytes>,
) -> Result<()> {
    loop {
        let piece = tokio::select! {
            piece = reader.recv_data() => piece?,
            _ = poll_fn(|cx| sink.poll_reset(cx)) => anyhow::bail!("the client has left"),
        };
        let Some(mut piece) = piece else { break };
        while piece.has_remaining() {
            sink.reserve_capacity(piece.remaining());
            let room = poll_fn(|cx| sink.poll_capacity(cx)).await.context("the client has left")??;
            sink.send_data(piece.copy_to_bytes(room.min(piece.remaining())), false)?;
        }
    }
    match reader.recv_trailers().await? {
        Some(trailers) => Ok(sink.send_trailers(trailers)?),
        None => Ok(sink.send_data(Bytes::new(), true)?),
    }
}
