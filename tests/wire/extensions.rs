//! Early Hints, and WebSockets over HTTP/2.

use std::future::poll_fn;

use bytes::Bytes;
use h2::client::SendRequest;
use http::Request;
use testkit::{Bare, Proxy, until, within};

use crate::rig::{Wire, crlf, head};
use crate::{postern, site};

const HINTS: &str = "HTTP/1.1 103 Early Hints|Link: </a.css>; rel=preload|Set-Cookie: a=1||";
const SWITCH: &str = "HTTP/1.1 101 Switching Protocols|Upgrade: websocket|Connection: Upgrade|";

async fn connect(proxy: &Proxy) -> SendRequest<Bytes> {
    let (sender, connection) = h2::client::handshake(Wire::Http2Tls.raw(proxy).await.stream).await.unwrap();
    tokio::spawn(connection);
    until("the server's settings", async || sender.is_extended_connect_protocol_enabled()).await;
    sender
}

fn websocket() -> Request<()> {
    let request = Request::connect("https://a.test/chat").extension(h2::ext::Protocol::from("websocket"));
    request.header("sec-websocket-version", "13").header("sec-websocket-protocol", "chat").body(()).unwrap()
}

#[tokio::test]
async fn early_hints_reach_an_http2_client_before_the_response_exists() {
    let backend = Bare::start().await;
    let proxy = postern("").serve((site(), backend.service())).await;
    let request = Request::get("https://a.test/").body(()).unwrap();
    let (mut response, _) = connect(&proxy).await.send_request(request, true).unwrap();
    let (mut server, _) = backend.request().await;
    server.send(crlf(HINTS)).await;
    let hints = within("hints", poll_fn(|cx| response.poll_informational(cx))).await.unwrap().unwrap();
    assert_eq!((hints.status().as_u16(), hints.headers().len()), (103, 1));
    assert_eq!(hints.headers()["link"], "</a.css>; rel=preload");
    server.send(crlf("HTTP/1.1 204 No Content||")).await;
    assert_eq!(within("a response", response).await.unwrap().status(), 204);
}

#[tokio::test]
async fn an_http1_client_gets_only_the_final_response() {
    let backend = Bare::start().await;
    let proxy = postern("").serve((site(), backend.service())).await;
    let mut client = Wire::Http1.raw(&proxy).await;
    client.send(head("GET /", "")).await;
    let (mut server, _) = backend.request().await;
    server.send(crlf(&format!("{HINTS}HTTP/1.1 204 No Content||"))).await;
    assert!(client.read_until("\r\n\r\n").await.starts_with("HTTP/1.1 204 "));
}

#[tokio::test]
async fn a_websocket_over_http2_reaches_any_backend_as_an_upgrade() {
    for protocol in [Wire::Http1, Wire::Http2] {
        let backend = Bare::start().await;
        let proxy = postern("").serve((protocol.annotate(site()), backend.service())).await;
        let (response, mut upload) = connect(&proxy).await.send_request(websocket(), false).unwrap();
        let (mut server, head) = backend.request().await;
        let head = head.to_lowercase();
        assert!(head.starts_with("get /chat http/1.1\r\n"), "{head}");
        assert!(
            ["upgrade: websocket", "sec-websocket-key: ", "sec-websocket-protocol: chat"]
                .iter()
                .all(|it| head.contains(it))
        );
        server.send(crlf(&format!("{SWITCH}Sec-WebSocket-Protocol: chat||hello"))).await;
        let (head, mut download) = within("a response", response).await.unwrap().into_parts();
        assert_eq!(
            (head.status.as_u16(), head.headers["sec-websocket-protocol"].as_bytes()),
            (200, &b"chat"[..])
        );
        assert_eq!(within("data", download.data()).await.unwrap().unwrap(), "hello");
        upload.send_data("goodbye".into(), true).unwrap();
        assert_eq!(server.read_to_end().await, "goodbye");
    }
}

#[tokio::test]
async fn a_backends_200_does_not_pass_for_an_open_websocket() {
    let proxy = postern("").serve(site()).await;
    let (response, _upload) = connect(&proxy).await.send_request(websocket(), false).unwrap();
    assert_eq!(within("a response", response).await.unwrap().status(), 502);
}
