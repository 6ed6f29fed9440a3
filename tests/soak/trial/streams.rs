//! A WebSocket and a two-way gRPC call that stay open, with the backends that echo them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::{HeaderMap, Request, Response};
use testkit::{Service, Sockets, pod_address, service, within};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_tungstenite::tungstenite::Message;

use super::HOST;

const PAUSE: Duration = Duration::from_millis(20);

/// Opens the socket. The future then exchanges messages while `running`, and counts them.
pub async fn websocket(
    proxy: Sockets,
    running: watch::Receiver<bool>,
) -> Result<impl Future<Output = Result<usize>>> {
    let stream = proxy.get(&format!("https://{HOST}/")).raw().await?.stream;
    let (mut socket, _) = tokio_tungstenite::client_async(format!("wss://{HOST}/ws"), stream).await?;
    Ok(async move {
        let mut count = 0;
        loop {
            let is_last = !*running.borrow();
            let message = Message::text(count.to_string());
            socket.send(message.clone()).await?;
            let echo = within("an echo", socket.next()).await.context("the WebSocket was cut")??;
            ensure!(echo == message, "the WebSocket gave {echo:?} for {message:?}");
            count += 1;
            if is_last {
                socket.close(None).await?;
                return Ok(count);
            }
            tokio::time::sleep(PAUSE).await;
        }
    })
}

/// Like [`websocket`]. The call must end with its status in the trailers.
pub async fn grpc(
    proxy: Sockets,
    running: watch::Receiver<bool>,
) -> Result<impl Future<Output = Result<usize>>> {
    let url = format!("https://{HOST}/soak.Echo/Chat");
    let (mut client, connection) = h2::client::handshake(proxy.get(&url).h2().raw().await?.stream).await?;
    tokio::spawn(connection);
    let request = Request::post(url).header("content-type", "application/grpc").header("te", "trailers");
    let (response, mut sender) = client.send_request(request.body(())?, false)?;
    let mut body = within("the call's head", response).await?.into_body();
    Ok(async move {
        let mut count = 0_usize;
        while *running.borrow() {
            // Uncompressed, nine bytes long, and one fixed64 field.
            let message = [&[0, 0, 0, 0, 9, 0x09][..], &(count as u64).to_le_bytes()].concat();
            sender.send_data(Bytes::from(message.clone()), false)?;
            let mut echo = Vec::new();
            while echo.len() < message.len() {
                echo.extend(within("an echo", body.data()).await.context("the gRPC call was cut")??);
            }
            body.flow_control().release_capacity(echo.len())?;
            ensure!(echo == message, "the gRPC call gave {echo:?} for {message:?}");
            count += 1;
            tokio::time::sleep(PAUSE).await;
        }
        sender.send_data(Bytes::new(), true)?;
        let trailers = within("the call's status", body.trailers()).await?;
        ensure!(trailers == Some(success()), "the gRPC call ended with {trailers:?}");
        Ok(count)
    })
}

pub async fn websocket_service() -> Service {
    serve("ws", |socket| async {
        let (sender, messages) = tokio_tungstenite::accept_async(socket).await?.split();
        Ok(messages.forward(sender).await?)
    })
    .await
}

pub async fn grpc_service() -> Service {
    let service = serve("grpc", |socket| async {
        let mut connection = h2::server::handshake(socket).await?;
        while let Some((request, responder)) = connection.accept().await.transpose()? {
            tokio::spawn(echo_call(request.into_body(), responder));
        }
        Ok(())
    });
    service.await.app_protocol("kubernetes.io/h2c")
}

/// A Service whose one endpoint hands each connection to `handle`. Its failures show at the client.
pub async fn serve<F>(name: &str, handle: fn(TcpStream) -> F) -> Service
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind((pod_address(), 0)).await.expect("a pod's address is local");
    let address = listener.local_addr().expect("the socket is bound");
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(handle(socket));
        }
    });
    service(name).endpoint(address)
}

async fn echo_call(mut body: h2::RecvStream, mut responder: h2::server::SendResponse<Bytes>) -> Result<()> {
    let head = Response::builder().header("content-type", "application/grpc").body(())?;
    let mut sender = responder.send_response(head, false)?;
    while let Some(data) = body.data().await.transpose()? {
        body.flow_control().release_capacity(data.len())?;
        if !data.is_empty() {
            sender.send_data(data, false)?;
        }
    }
    Ok(sender.send_trailers(success())?)
}

fn success() -> HeaderMap {
    HeaderMap::from_iter([(http::HeaderName::from_static("grpc-status"), 0.into())])
}
