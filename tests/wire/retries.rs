//! A request is sent again only when that cannot make the backend act twice.

use h2::Reason;
use testkit::{Backend, Bare, Proxy, Response, service};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinHandle;

use crate::frames::{DATA, END_HEADERS, END_STREAM, Frames, GOAWAY, HEADERS, RST_STREAM, code, request};
use crate::rig::{PAIRINGS, Wire, crlf, on_each, recorded};
use crate::{postern, site};

const NO_CONTENT: &str = "HTTP/1.1 204 No Content||";

#[tokio::test]
async fn any_request_moves_on_from_an_endpoint_that_refuses_the_connection() {
    on_each(PAIRINGS.into_iter().filter(|(_, backend)| !backend.is_tls()), async |(client, backend)| {
        let (live, dead) = (Backend::start("app"), Backend::stopped("dead").await);
        let proxy =
            postern("--http3").serve((backend.annotate(site()), live.service().endpoint(dead.address))).await;
        for _ in 0..4 {
            assert_eq!(
                client.request(&proxy, "POST", "/").body(vec![0; 200_000]).await.echo().body_bytes,
                200_000
            );
        }
        assert_eq!(live.requests().len(), 4);
        assert!(proxy.metrics().await.get("postern_backend_retries_total") >= Some(2.0));
    })
    .await;
}

#[tokio::test]
async fn a_request_gets_three_attempts_and_a_response_that_names_no_address() {
    let mut dead = Vec::new();
    for _ in 0..5 {
        dead.push(Backend::stopped("dead").await);
    }
    let app = dead.iter().fold(service("app"), |app, dead| app.endpoint(dead.address));
    let mut proxy = postern("").serve((site(), app)).await;
    assert_eq!(proxy.get("http://a.test/refused").await.text(), "502 Bad Gateway\n");
    assert_eq!(recorded(&proxy, "/refused", 502, "connect_refused").await["attempts"], 3);
    proxy.apply((site(), service("app"))).await;
    assert_eq!(proxy.get("http://a.test/none").await.text(), "503 Service Unavailable\n");
    recorded(&proxy, "/none", 503, "no_endpoints").await;
}

#[tokio::test]
async fn when_a_pooled_connection_closes_under_a_request_only_a_harmless_one_is_repeated() {
    let cases = [
        ("GET", "", "", true),
        ("DELETE", "", "", true),
        ("POST", "", "", false),
        ("PATCH", "", "", false),
        ("PUT", "body", "", false),
        ("GET", "", "HTTP/1.1 2", false),
    ];
    on_each([Wire::Http1, Wire::Http2Tls], async |client| {
        let (backend, proxy) = start(Wire::Http1).await;
        for (case, (method, body, said, repeated)) in cases.into_iter().enumerate() {
            let warming = send(&proxy, client, "GET /", "");
            let (mut pooled, _) = backend.request().await;
            pooled.send(crlf(NO_CONTENT)).await;
            warming.await.unwrap();

            let response = send(&proxy, client, &format!("{method} /{case}"), body);
            let first = pooled.read_until("\r\n\r\n").await;
            pooled.send(said).await;
            drop(pooled);
            if repeated {
                let (mut fresh, second) = backend.request().await;
                assert_eq!(first, second);
                fresh.send(crlf("HTTP/1.1 204 No Content|Connection: close||")).await;
            }
            response.await.unwrap();
            let (status, reason, attempts) = if repeated { (204, "", 2) } else { (502, "backend_closed", 1) };
            assert_eq!(recorded(&proxy, &format!("/{case}"), status, reason).await["attempts"], attempts);
        }
    })
    .await;
}

#[tokio::test]
async fn connections_that_the_backend_closed_while_idle_are_not_given_a_post() {
    // More than the runtime lets one task poll in a turn.
    const POOLED: u32 = 200;
    let backend = Bare::start().await;
    let proxy = postern("--pool-idle-timeout 1h --max-streams 200").serve((site(), backend.service())).await;
    let (mut client, mut pooled) = (Frames::connect(&proxy).await, Vec::new());
    for stream in (1..POOLED * 2).step_by(2) {
        client.send(HEADERS, END_HEADERS | END_STREAM, stream, &request("GET", "/", &[])).await;
        pooled.push(backend.request().await.0);
    }
    for connection in &mut pooled {
        connection.send(crlf(NO_CONTENT)).await;
        client.until(HEADERS).await;
    }
    for connection in &mut pooled {
        // A drop would not close it while another test's new process still holds a copy.
        connection.stream.shutdown().await.unwrap();
    }
    tokio::spawn(async move {
        let (mut fresh, _) = backend.request().await;
        fresh.read_until("body").await;
        fresh.send(crlf(NO_CONTENT)).await;
    });
    assert_eq!(send(&proxy, Wire::Http1, "POST /", "body").await.unwrap().status, 204);
}

#[tokio::test]
async fn a_post_that_an_http2_backend_may_have_seen_is_never_sent_again() {
    let goaway = |last: u32, reason| (GOAWAY, 0, [last.to_be_bytes(), code(reason)].concat());
    let reset = |reason| (RST_STREAM, 1, code(reason).to_vec());
    let cases = [
        (vec![], false),
        (vec![goaway(1, Reason::NO_ERROR)], false),
        (vec![goaway(i32::MAX as u32, Reason::NO_ERROR)], false),
        (vec![goaway(i32::MAX as u32, Reason::NO_ERROR), goaway(1, Reason::NO_ERROR)], false),
        (vec![goaway(1, Reason::INTERNAL_ERROR)], false),
        (vec![goaway(1, Reason::REFUSED_STREAM)], false),
        (vec![reset(Reason::NO_ERROR)], false),
        (vec![reset(Reason::CANCEL)], false),
        (vec![goaway(0, Reason::NO_ERROR)], true),
        (vec![reset(Reason::REFUSED_STREAM)], true),
    ];
    on_each([Wire::Http1, Wire::Http2Tls], async |client| {
        for (last_words, repeated) in &cases {
            let (backend, proxy) = start(Wire::Http2).await;
            let response = send(&proxy, client, "POST /", "order");
            let mut first = receive_post(&backend).await;
            for (kind, stream, payload) in last_words {
                first.send(*kind, 0, *stream, payload).await;
            }
            first.hang_up().await;
            if *repeated {
                let mut second = receive_post(&backend).await;
                second.response(1, "204").await;
                assert_eq!(response.await.unwrap().status, 204);
            } else {
                assert_eq!(response.await.unwrap().status, 502, "{last_words:?}");
                assert_eq!(recorded(&proxy, "/", 502, "backend_closed").await["attempts"], 1);
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_get_is_sent_again_when_an_http2_backend_dies_under_it() {
    let (backend, proxy) = start(Wire::Http2).await;
    let response = send(&proxy, Wire::Http2Tls, "GET /", "");
    Frames::accept(&backend, &[]).await.until(HEADERS).await;
    let mut second = Frames::accept(&backend, &[]).await;
    second.until(HEADERS).await;
    second.response(1, "204").await;
    assert_eq!(response.await.unwrap().status, 204);
}

#[tokio::test]
async fn repeats_stop_when_the_budget_is_spent() {
    let (backend, proxy) = start(Wire::Http1).await;
    tokio::spawn(async move {
        loop {
            backend.request().await;
        }
    });
    let request = proxy.get("http://a.test/");
    let mut client = request.connect().await.unwrap();
    for _ in 0..800 {
        assert_eq!(client.send(request.clone()).await.unwrap().status, 502);
    }
    // A reserve of 1,000 and a fifth of the requests, where three attempts each would make 1,600.
    let retries = proxy.metrics().await.get("postern_backend_retries_total").unwrap();
    assert!((1000.0..=1160.0).contains(&retries), "{retries}");
}

async fn start(wire: Wire) -> (Bare, Proxy) {
    let backend = Bare::start().await;
    let proxy = postern("--pool-idle-timeout 1h").serve((wire.annotate(site()), backend.service())).await;
    (backend, proxy)
}

fn send(proxy: &Proxy, client: Wire, line: &str, body: &'static str) -> JoinHandle<Response> {
    let (method, target) = line.split_once(' ').unwrap();
    tokio::spawn(client.request(proxy, method, target).body(body).into_future())
}

async fn receive_post(backend: &Bare) -> Frames {
    let (mut connection, mut body) = (Frames::accept(backend, &[]).await, Vec::new());
    loop {
        let data = connection.until(DATA).await;
        body.extend(data.payload);
        if data.flags == END_STREAM {
            assert_eq!(body, b"order");
            return connection;
        }
    }
}
