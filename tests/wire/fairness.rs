//! One address may use all of a limit, and is the first to give way when another comes.

use testkit::{Backend, Proxy, Raw, Request, ingress, until};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;

use crate::origin::whole;
use crate::rig::{Wire, dropped, head, on_each, on_each_pairing, recorded};
use crate::{postern, site};

const HOG: [u8; 4] = [127, 0, 0, 2];

async fn from_hog(request: Request, words: &str) -> Raw {
    let mut client = request.source(HOG).raw().await.unwrap();
    // It may have been refused.
    let _ = client.stream.write_all(words.as_bytes()).await;
    client
}

async fn has_connections(proxy: &Proxy, count: u32) {
    proxy.metric("postern_connections", |open| open == f64::from(count)).await;
}

#[tokio::test]
async fn a_balancer_may_use_every_connection_and_loses_no_request_to_its_own_next() {
    let app = Backend::start("app");
    app.behave(|behaviour| behaviour.hold = true);
    let proxy = postern("--max-connections 40").serve((site(), &app)).await;
    let requests: JoinSet<_> = (0..40).map(|_| proxy.get("http://a.test/").into_future()).collect();
    app.received(40).await;
    assert_eq!(proxy.get("http://a.test/").await.status, 503);
    app.behave(|behaviour| behaviour.hold = false);
    assert!(requests.join_all().await.iter().all(|response| response.outcome() == "app"));
}

#[tokio::test]
async fn idle_keep_alive_connections_make_room_before_any_request_does() {
    on_each([Wire::Http1, Wire::Http1Tls, Wire::Http2, Wire::Http2Tls], async |wire| {
        let slow = Backend::start("slow");
        slow.behave(|behaviour| behaviour.hold = true);
        let other = ingress("other").host("b.test", ["Prefix / -> slow"]);
        let proxy = postern("--max-connections 16").serve((site(), other, &slow)).await;
        let waiting: JoinSet<_> = (0..8).map(|_| proxy.get("http://b.test/").into_future()).collect();
        slow.received(8).await;
        let mut idle = Vec::new();
        for _ in 0..24 {
            let request = wire.request(&proxy, "GET", "/");
            let mut connection = request.connect().await.unwrap();
            assert_eq!(connection.send(request).await.unwrap().outcome(), "app");
            idle.push(connection);
        }
        dropped(&proxy, "connection_limit", 16).await;
        slow.behave(|behaviour| behaviour.hold = false);
        assert!(waiting.join_all().await.iter().all(|response| response.outcome() == "slow"));
    })
    .await;
}

#[tokio::test]
async fn idle_keep_alive_connections_make_room_when_each_has_its_own_address() {
    let proxy = postern("--max-connections 8").serve(site()).await;
    let mut idle = Vec::new();
    for source in 1..=12 {
        let request = proxy.get("http://a.test/").source([127, 0, 0, source]);
        let mut connection = request.connect().await.unwrap();
        assert_eq!(connection.send(request).await.unwrap().outcome(), "app");
        idle.push(connection);
    }
    dropped(&proxy, "connection_limit", 4).await;
}

#[tokio::test]
async fn http2_connections_that_wait_on_a_hung_backend_give_way_to_another_host() {
    on_each([1, 3], async |streams| {
        let hung = Backend::start("hung");
        hung.behave(|behaviour| behaviour.hold = true);
        let other = ingress("other").host("b.test", ["Prefix / -> hung"]);
        let proxy = postern("--max-connections 32 --backend-timeout 1h").serve((site(), other, &hung)).await;
        let (request, mut waiting) = (proxy.get("http://b.test/").h2(), JoinSet::new());
        for number in 1..=32 {
            let mut connection = request.connect().await.unwrap();
            // It has been idle once, and has served another backend.
            assert_eq!(connection.send(proxy.get("http://a.test/").h2()).await.unwrap().outcome(), "app");
            for _ in 0..streams {
                let (mut connection, request) = (connection.share().unwrap(), request.clone());
                waiting.spawn(async move { drop(connection.stream(request).await) });
            }
            hung.received(number * streams).await;
        }
        for wire in [Wire::Http2Tls, Wire::Http1, Wire::Http2] {
            assert_eq!(wire.request(&proxy, "GET", "/").await.outcome(), "app");
        }
        proxy.metric(r#"postern_requests_total{reason="overloaded"}"#, |count| count >= streams as f64).await;
    })
    .await;
}

#[tokio::test]
async fn the_address_with_the_most_connections_loses_an_idle_one() {
    let proxy =
        testkit::Postern::new(crate::BINARY).flags("--workers 3 --max-connections 20 --head-timeout 1h");
    let proxy = proxy.serve(site()).await;
    let mut modest = proxy.get("http://a.test/").source([127, 0, 0, 3]).connect().await.unwrap();
    let mut busy = from_hog(proxy.get("http://a.test/"), &head("PUT /", "Content-Length: 1|")).await;
    until("the upload to start", async || proxy.backend("app").open_connections() == 1).await;
    let mut hog = Vec::new();
    for _ in 0..28 {
        hog.push(from_hog(proxy.get("http://a.test/"), "GET / HTTP/1.1\r\n").await);
    }
    dropped(&proxy, "connection_limit", 10).await;

    proxy.expect(["https://a.test/ -> app"]).await;
    assert_eq!(hog[0].read_to_end().await, "");
    assert_eq!(modest.send(proxy.get("http://a.test/")).await.unwrap().outcome(), "app");
    busy.send("x").await;
    busy.read_until("HTTP/1.1 200 ").await;
}

#[tokio::test]
async fn behind_a_proxy_header_the_holder_is_the_source_and_for_ipv6_its_network() {
    let flags = "--max-connections 10 --proxy-protocol --trusted-proxies 127.0.0.1/32";
    let proxy = postern(flags).serve(site()).await;
    let visit = async |source: String| {
        let mut client = Raw::connect(proxy.http).await;
        client.send(format!("PROXY TCP6 {source} 2001:db8::1 1 80\r\n{}", head("HEAD /", ""))).await;
        assert!(client.read_until("\r\n\r\n").await.starts_with("HTTP/1.1 200 "));
        client
    };
    let (mut modest, mut hog) = (visit("2001:db8:0:1::1".into()).await, Vec::new());
    for number in 1..10 {
        hog.push(visit(format!("2001:db8:0:2::{number}")).await);
    }
    has_connections(&proxy, 10).await;
    visit("2001:db8:0:3::1".into()).await;
    assert_eq!(hog[0].read_to_end().await, "");
    modest.send(head("HEAD /", "")).await;
    modest.read_until("HTTP/1.1 200 ").await;
}

#[tokio::test]
async fn stalled_handshakes_give_way_to_another_address() {
    let proxy = postern("--max-handshakes 4 --handshake-timeout 1h").serve(site()).await;
    let mut hog = Vec::new();
    for _ in 0..6 {
        hog.push(from_hog(Request::new(proxy.https, "GET", "http://a.test/"), "\x16\x03\x01").await);
    }
    dropped(&proxy, "handshake_limit", 2).await;
    proxy.expect(["https://a.test/ -> app"]).await;
    dropped(&proxy, "handshake_limit", 3).await;
}

#[tokio::test]
async fn the_client_with_the_most_places_at_a_backend_loses_its_newest() {
    on_each_pairing("--max-backend-requests 3", async |mut rig| {
        let mut held = Vec::new();
        for number in 0..3 {
            held.push(rig.send(&format!("GET /{number}"), &[]).await);
        }
        assert_eq!(rig.request("GET", "/ok").await.status, 503);
        assert_eq!(rig.request("GET", "/ok").source(HOG).await.status, 200);
        let (mut newest, pending) = held.pop().unwrap();
        assert_eq!(pending.response().await.status(), 503);
        newest.cancelled().await;
        recorded(&rig.proxy, "/2", 503, "backend_busy").await;
        for (mut arrival, pending) in held {
            arrival.answer(201, &[], "");
            assert_eq!(pending.response().await.status(), 201);
        }
        assert_eq!(rig.connect().await.send("GET /ok", &[], whole("")).await.response().await.status(), 200);
    })
    .await;
}

#[tokio::test]
async fn a_clients_endless_downloads_give_way_to_another_client_of_the_same_backend() {
    let mut origin = crate::origin::Origin::start(Wire::Http1).await;
    let objects = (site(), testkit::service("app").endpoint(origin.address));
    let proxy = postern("--backend-timeout 1h").descriptors(256).serve(objects).await;
    let request = proxy.get("http://a.test/endless").h2().source(HOG);
    let (mut connection, mut open) = (request.connect().await.unwrap(), Vec::new());
    loop {
        let mut response = std::pin::pin!(connection.stream(request.clone()));
        let feed = tokio::select! {
            mut arrival = origin.next() => arrival.stream(&[]),
            refusal = &mut response => break assert_eq!(refusal.unwrap().status(), 503),
        };
        open.push((feed, response.await.unwrap()));
    }
    assert_eq!(proxy.get("http://a.test/ok").await.status, 200);
    open.last().unwrap().0.cancelled().await;
}
