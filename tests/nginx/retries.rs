//! Timeouts, and trying another endpoint.

use std::time::Duration;

use testkit::{Backend, Bare, Proxy, Raw, service};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};

use crate::{dialect, pods, pool, postern, route};

/// The flags outlast the test's patience, so only an annotation can end these requests.
#[tokio::test]
async fn each_timeout_annotation_ends_its_own_wait_with_504() {
    let (silent, deaf) = (Bare::start().await, Bare::start().await);
    // Once its queue is full, a listener leaves further handshakes unanswered.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let full = socket.listen(0).unwrap();
    let _queued = TcpStream::connect(full.local_addr().unwrap()).await.unwrap();
    let sites = [
        route("connect", "full", &[("proxy-connect-timeout", "1")]),
        route("read", "silent", &[("proxy-read-timeout", "1")]),
        route("send", "deaf", &[("proxy-send-timeout", "1")]),
    ];
    let services = [
        service("full").endpoint(full.local_addr().unwrap()),
        silent.service_named("silent"),
        deaf.service_named("deaf"),
    ];
    let proxy = postern().flags("--connect-timeout 1h --backend-timeout 1h").serve((sites, services)).await;

    let mut upload = Raw::connect(proxy.http).await;
    upload.send("PUT /send HTTP/1.1\r\nHost: send.test\r\nContent-Length: 268435456\r\n\r\n").await;
    let fill = async {
        let piece = vec![0; 1 << 20];
        for _ in 0..255 {
            upload.stream.write_all(&piece).await.ok()?;
        }
        Some(())
    };
    let waits = ["connect", "read"].map(|name| format!("http://{name}.test/{name} -> 504"));
    tokio::join!(testkit::within("the upload to be cut", fill), proxy.expect(waits));
    for (target, reason) in
        [("/connect", "connect_timeout"), ("/read", "backend_timeout"), ("/send", "backend_timeout")]
    {
        let line = proxy.access(target).await;
        assert_eq!((line["status"].as_u64(), line["reason"].as_str()), (Some(504), Some(reason)), "{target}");
    }
}

#[tokio::test]
async fn by_default_errors_and_timeouts_get_three_attempts_and_a_sent_post_gets_one() {
    let (mut refusing, slow) = (pods(5), pods(2));
    for pod in &mut refusing {
        pod.stop().await;
    }
    slow.iter().for_each(|pod| pod.behave(|behaviour| behaviour.hold = true));
    let mixed = [Backend::stopped("down").await, Backend::start("up")];
    let sites = [
        route("refusing", "refusing", &[]),
        route("off", "refusing", &[("proxy-next-upstream", "off")]),
        route("mixed", "mixed", &[]),
        route("slow", "slow", &[("proxy-read-timeout", "1"), ("proxy-next-upstream-tries", "2")]),
    ];
    let services = [pool("refusing", &refusing), pool("mixed", &mixed), pool("slow", &slow)];
    let proxy = dialect().serve((sites, services)).await;

    assert_eq!(attempts(&proxy, "GET", "refusing").await, (502, 3));
    assert_eq!(attempts(&proxy, "GET", "off").await, (502, 1));
    for _ in 0..4 {
        let echo = proxy.request("POST", "http://mixed.test/").body("order").await.echo();
        assert_eq!((&*echo.backend, echo.body_bytes), ("up", 5));
    }
    let timed_out = tokio::join!(attempts(&proxy, "GET", "slow"), attempts(&proxy, "POST", "slow"));
    assert_eq!(timed_out, ((504, 2), (504, 1)));
}

#[tokio::test]
async fn listed_statuses_are_retried_within_the_tries_and_the_time() {
    let (busy, slow) = (pods(4), pods(3));
    busy.iter().chain(&slow).for_each(|pod| pod.behave(|behaviour| behaviour.status = Some(503)));
    slow.iter().for_each(|pod| pod.behave(|behaviour| behaviour.delay = Duration::from_millis(1100)));
    let listed = ("proxy-next-upstream", "error http_503");
    let sites = [
        route("unlisted", "busy", &[]),
        route("listed", "busy", &[listed]),
        route(
            "eager",
            "busy",
            &[("proxy-next-upstream", "http_503 non_idempotent"), ("proxy-next-upstream-tries", "4")],
        ),
        route("hurried", "slow", &[listed, ("proxy-next-upstream-timeout", "1")]),
    ];
    let proxy = dialect().serve((sites, pool("busy", &busy), pool("slow", &slow))).await;
    for (method, name, count) in [
        ("GET", "unlisted", 1),
        ("PUT", "listed", 3),
        ("POST", "listed", 1),
        ("POST", "eager", 4),
        ("GET", "hurried", 1),
    ] {
        assert_eq!(attempts(&proxy, method, name).await, (503, count), "{method} {name}");
    }
    let received: Vec<_> =
        busy.iter().flat_map(Backend::requests).filter(|echo| echo.method != "GET").collect();
    assert_eq!(received.iter().map(|echo| echo.body_bytes).collect::<Vec<_>>(), [5; 8]);
}

/// The status of one request, and how many attempts it took.
async fn attempts(proxy: &Proxy, method: &str, name: &str) -> (u16, u64) {
    let target = format!("/{method}/{name}");
    let body = if method == "GET" { "" } else { "order" };
    let response = proxy.request(method, &format!("http://{name}.test{target}")).body(body).await;
    (response.status, proxy.access(&target).await["attempts"].as_u64().unwrap())
}
