//! Nobody's backends can use up the descriptors, and our own shortage is never an endpoint's fault.

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use testkit::{Backend, Bare, Objects, Proxy, Raw, Request, Value, ingress, service, until};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;

use crate::rig::{Wire, head, on_each, recorded};
use crate::{postern, site};

/// About 50 for clients, and as many for backends.
const DESCRIPTORS: usize = 256;

fn scarce() -> testkit::Postern {
    postern("--backend-timeout 1h --stall-timeout 1h --pool-idle-timeout 1h").descriptors(DESCRIPTORS)
}

fn hung() -> Backend {
    let backend = Backend::start("hung");
    backend.behave(|behaviour| behaviour.hold = true);
    backend
}

/// `0.test` and so on, each with a Service of its own. `namespace` may hold `{}`, for the number.
fn sites(count: usize, namespace: &str, backend: &Backend, wire: Wire) -> Vec<Value> {
    let one = |number: usize| {
        let name = format!("s{number}");
        let site = ingress(&name).host(&format!("{number}.test"), [format!("Prefix / -> {name}")]);
        (wire.annotate(site), service(&name).endpoint(backend.address))
            .in_namespace(&namespace.replace("{}", &number.to_string()))
    };
    (0..count).flat_map(one).collect()
}

/// Sends `count` requests over HTTP/2, and waits until each has been answered or has reached `backend`.
async fn flood(
    proxy: &Proxy,
    backend: &Backend,
    count: usize,
    request: impl Fn(usize) -> Request,
) -> JoinSet<()> {
    let (mut streams, mut connection) = (JoinSet::new(), None);
    for number in 0..count {
        let request = request(number).h2();
        if number % 100 == 0 {
            connection = Some(request.connect().await.unwrap());
        }
        let mut connection = connection.as_ref().unwrap().share().unwrap();
        streams.spawn(async move { drop(connection.stream(request).await) });
    }
    until("the flood to settle", async || {
        while streams.try_join_next().is_some() {}
        streams.len() < DESCRIPTORS / 2 && streams.len() <= backend.open_connections()
    })
    .await;
    assert!(!proxy.metrics().await.text.contains(r#"reason="connect_failed""#));
    streams
}

async fn is_unharmed(proxy: &Proxy) {
    proxy.expect(["http://a.test/ -> app", "https://a.test/ -> app"].repeat(5)).await;
    assert_eq!(proxy.admin("/healthz").await.status, 200);
    let metrics = proxy.metrics().await;
    assert_eq!(metrics.get("postern_backend_ejections_total").unwrap_or(0.0), 0.0);
    assert_eq!(metrics.get(r#"postern_connections_dropped_total{reason="accept_failed"}"#), Some(0.0));
}

#[tokio::test]
async fn hung_backends_spare_a_healthy_one_however_many_and_wherever_they_are() {
    let cases = [(1, "other", 1), (5, "shop", 4), (150, "other", 1), (150, "shop", 1), (150, "n{}", 2)];
    for (count, namespace, workers) in cases {
        let hung = hung();
        let objects = (site(), sites(count, namespace, &hung, Wire::Http1));
        let flags = format!("--workers {workers} --backend-timeout 1h");
        let proxy = testkit::Postern::new(crate::BINARY).flags(&flags).descriptors(DESCRIPTORS);
        let proxy = proxy.serve(objects).await;
        let _waiting = flood(&proxy, &hung, 400, |n| proxy.get(&format!("http://{}.test/", n % count))).await;
        is_unharmed(&proxy).await;
        proxy.metric(r#"postern_requests_total{reason="overloaded"}"#, |count| count > 0.0).await;
    }
}

#[tokio::test]
async fn hung_auth_services_and_mirrors_spare_a_healthy_backend() {
    on_each(["nginx/auth-url", "nginx/mirror-target"], async |annotation| {
        let hung = hung();
        let other = ingress("other").host("b.test", ["Prefix / -> other"]).namespace("other");
        let other = other.annotate(annotation, format!("http://{}/", hung.address));
        let proxy = scarce().serve((site(), other)).await;
        let _waiting = flood(&proxy, &hung, 400, |_| proxy.get("http://b.test/")).await;
        is_unharmed(&proxy).await;
    })
    .await;
}

#[tokio::test]
async fn hung_backends_cannot_occupy_all_of_a_balancers_connections() {
    on_each([(1, Wire::Http1), (3, Wire::Http2), (100, Wire::Http1)], async |(count, wire)| {
        let hung = hung();
        let proxy = scarce().serve((site(), sites(count, "other", &hung, wire))).await;
        let mut clients = JoinSet::new();
        for number in 0..100 {
            let request = proxy.get(&format!("http://{}.test/", number % count));
            let (reached, mut client) = (hung.requests().len(), Box::pin(request.try_send()));
            tokio::select! {
                _ = &mut client => {}
                () = hung.received(reached + 1) => drop(clients.spawn(client)),
            }
        }
        is_unharmed(&proxy).await;
    })
    .await;
}

#[tokio::test]
async fn tunnels_and_endless_responses_give_way_to_another_backend() {
    let upgrade =
        ("Connection: upgrade|Upgrade: websocket|", "101 OK\r\nConnection: upgrade\r\nUpgrade: websocket");
    on_each([upgrade, ("", "200 OK\r\nContent-Length: 9")], async |(fields, response)| {
        let backend = Bare::start().await;
        let other = (ingress("other").host("b.test", ["Prefix / -> other"]), backend.service_named("other"));
        let proxy = scarce().serve((site(), other)).await;
        let mut open = Vec::new();
        loop {
            let mut client = Raw::connect(proxy.http).await;
            client.send(head("GET /", fields).replace("a.test", "b.test")).await;
            let mut server = tokio::select! {
                (server, _) = backend.request() => server,
                _ = client.read_to_end() => break,
            };
            server.send(format!("HTTP/1.1 {response}\r\n\r\n")).await;
            client.read_until("\r\n\r\n").await;
            open.push((client, server));
        }
        assert!(open.len() > 40, "{}", open.len());
        is_unharmed(&proxy).await;
    })
    .await;
}

#[tokio::test]
async fn spool_files_leave_descriptors_for_the_rest() {
    let buffered = ingress("other").host("b.test", ["Prefix / -> other"]);
    let proxy = scarce().serve((site(), buffered.annotate("nginx/proxy-request-buffering", "on"))).await;
    let mut uploads = Vec::new();
    for _ in 0..40 {
        let mut client = Raw::connect(proxy.http).await;
        client.send(head("PUT /", "Content-Length: 100001|").replace("a.test", "b.test")).await;
        client.stream.write_all(&[0; 100_000]).await.unwrap();
        uploads.push(client);
    }
    until("most to be streamed", async || proxy.backend("other").open_connections() >= 32).await;
    is_unharmed(&proxy).await;
    for mut client in uploads {
        client.send("x").await;
        client.read_until(r#""body_bytes":100001"#).await;
    }
}

#[tokio::test]
async fn idle_connections_of_any_worker_make_room() {
    on_each([Wire::Http1, Wire::Http2], async |wire| {
        let backend = Backend::start("many");
        let proxy = testkit::Postern::new(crate::BINARY)
            .flags("--workers 4 --pool-idle-timeout 1h --head-timeout 1h");
        let proxy = proxy.descriptors(DESCRIPTORS).serve((site(), sites(100, "shop", &backend, wire))).await;
        let mut clients = Vec::new();
        for _ in 0..4 {
            clients.push(proxy.get("http://a.test/").connect().await.unwrap());
        }
        // Each worker in turn finds the descriptors held by the others.
        for client in &mut clients {
            for number in 0..100 {
                let response = client.send(proxy.get(&format!("http://{number}.test/"))).await.unwrap();
                assert_eq!(response.outcome(), "many");
            }
        }
        is_unharmed(&proxy).await;
    })
    .await;
}

#[tokio::test]
async fn a_shortage_that_the_budget_cannot_see_ejects_no_endpoint() {
    let proxy = postern("").serve(site()).await;
    let mut client = proxy.get("http://a.test/").h2().connect().await.unwrap();
    client.send(proxy.get("http://nobody.test/")).await.unwrap();
    let limit = |current| Rlimit { current: Some(current), maximum: Some(1000) };
    let process = Pid::from_raw(proxy.process.id() as i32);
    prlimit(process, Resource::Nofile, limit(3)).unwrap();
    for _ in 0..5 {
        assert_eq!(client.send(proxy.get("http://a.test/short")).await.unwrap().status, 503);
    }
    prlimit(process, Resource::Nofile, limit(1000)).unwrap();
    recorded(&proxy, "/short", 503, "overloaded").await;
    is_unharmed(&proxy).await;
}
