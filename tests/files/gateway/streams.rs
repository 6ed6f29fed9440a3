//! TCPRoute, UDPRoute, and TLSRoute on a listener that ends TLS. Fixed ports are in a network of the test's own.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use testkit::gateway::{gateway, http_route, listener, resource, route, rules};
use testkit::{
    Authority, Backend, Bare, Certificate, Objects, Raw, Request, Value, config_map, eventually,
    in_own_network, json, service, within,
};
use tokio::net::UdpSocket;

use super::serve;

/// With these Services' weights.
fn stream_route(kind: &str, name: &str, parent: &str, weights: &[(&str, u32)]) -> Value {
    let backends = Vec::from_iter(
        weights.iter().map(|(name, weight)| json!({"name": name, "port": 80, "weight": weight})),
    );
    route(kind, name, parent, &[], [json!({"backendRefs": backends})])
}

fn local(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

/// Who answers an HTTP request that is sent through the port as plain bytes.
async fn answerer(port: u16) -> Option<String> {
    Some(Request::new(local(port), "GET", "http://any.test/").try_send().await.ok()?.outcome())
}

/// A Service whose one endpoint answers each datagram with its name.
async fn udp_service(name: &'static str) -> Vec<Value> {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let mut objects = service(name).endpoint(socket.local_addr().unwrap()).objects();
    tokio::spawn(async move {
        while let Ok((_, peer)) = socket.recv_from(&mut [0; 64]).await {
            socket.send_to(name.as_bytes(), peer).await.unwrap();
        }
    });
    objects[0]["spec"]["ports"][0]["protocol"] = "UDP".into();
    objects[1]["ports"][0]["protocol"] = "UDP".into();
    objects
}

async fn ask(client: &UdpSocket) -> String {
    let mut buffer = [0; 64];
    client.send_to(b"who", local(5353)).await.unwrap();
    let length = within("an answer", client.recv(&mut buffer)).await.unwrap();
    String::from_utf8_lossy(&buffer[..length]).into_owned()
}

fn terminating(line: &str) -> Value {
    let mut terminating = listener(line);
    terminating["tls"] = json!({"mode": "Terminate", "certificateRefs": [{"name": "tls"}]});
    terminating
}

#[test]
fn a_tcp_route_carries_bytes_both_ways_and_outlives_its_listener() {
    in_own_network(async {
        let database = Bare::start().await;
        let site = (
            gateway("edge", [listener("db TCP 5432")]),
            stream_route("TCPRoute", "db", "edge", &[("db", 1)]),
        );
        let mut proxy = serve((site, database.service_named("db"))).await;
        let mut client = Raw::connect(local(5432)).await;
        // The server speaks first, as MySQL's and SSH's do.
        let mut server = database.accept().await;
        server.send("hello\n").await;
        assert_eq!(client.read_until("\n").await, "hello\n");

        proxy.apply(()).await;
        client.send("bye\n").await;
        assert_eq!(server.read_until("\n").await, "bye\n");
        drop((client, server));
        let line = eventually("the log line", async || {
            proxy.access_log().into_iter().find(|it| it["protocol"] == "TCP")
        })
        .await;
        assert_eq!(line["service"], "db");
    });
}

#[test]
fn the_oldest_tcp_route_has_the_port_and_shares_it_by_weight() {
    in_own_network(async {
        let backends = ["a", "b", "idle", "young"].map(Backend::start);
        let mut old = stream_route("TCPRoute", "old", "edge/db", &[("a", 1), ("b", 1), ("idle", 0)]);
        old["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z".into();
        let mut foreign = stream_route("TCPRoute", "foreign", "edge/other", &[("a", 1)]);
        foreign["spec"]["rules"][0]["backendRefs"][0]["namespace"] = "bank".into();
        let _proxy = serve((
            gateway("edge", ["db TCP 5432", "other TCP 5433", "bare TCP 5434"].map(listener)),
            [old, stream_route("TCPRoute", "a-young", "edge/db", &[("young", 1)]), foreign],
            (backends.each_ref(), backends[0].in_namespace("bank")),
        ))
        .await;
        let mut answered = BTreeSet::new();
        for _ in 0..64 {
            answered.insert(answerer(5432).await.unwrap());
        }
        assert_eq!(Vec::from_iter(answered), ["a", "b"]);
        assert_eq!((answerer(5433).await, answerer(5434).await), (None, None));
    });
}

#[test]
fn a_udp_client_keeps_its_backend_until_the_route_drops_that_and_tcp_has_the_same_port() {
    in_own_network(async {
        let (services, web) = ([udp_service("a").await, udp_service("b").await], Backend::start("web"));
        let objects = |weights: &[(&str, u32)]| {
            let routes = [
                stream_route("UDPRoute", "dns", "edge", weights),
                stream_route("TCPRoute", "dns", "edge", &[("web", 1)]),
            ];
            (gateway("edge", ["udp UDP 5353", "tcp TCP 5353"].map(listener)), routes, services.clone(), &web)
        };
        let mut proxy = serve(objects(&[("a", 1), ("b", 1)])).await;
        assert_eq!(answerer(5353).await.as_deref(), Some("web"));
        let mut clients = Vec::new();
        for _ in 0..64 {
            let client = UdpSocket::bind("127.0.0.1:0").await.unwrap();
            let first = ask(&client).await;
            assert_eq!(ask(&client).await, first);
            clients.push((first, client));
        }
        assert_eq!(BTreeSet::from_iter(clients.iter().map(|(name, _)| &**name)), ["a", "b"].into());
        proxy.apply(objects(&[("a", 0), ("b", 1)])).await;
        for (_, client) in &clients {
            assert_eq!(ask(client).await, "b");
        }
    });
}

#[test]
fn the_config_maps_access_rules_close_a_port_at_the_ingress_address() {
    in_own_network(async {
        let web = Backend::start("web");
        let site = (
            gateway("edge", [listener("db TCP 5432")]),
            stream_route("TCPRoute", "db", "edge", &[("web", 1)]),
        );
        let settings = config_map("settings", [("whitelist-source-range", "198.51.100.0/24")]);
        let proxy = crate::postern().flags("--configmap shop/settings").serve((site, settings, &web)).await;
        proxy.process.logged("route_closed").await;
        assert_eq!((answerer(5432).await, web.requests().len()), (None, 0));
    });
}

#[tokio::test]
async fn one_port_ends_tls_for_one_name_passes_another_through_and_serves_http_for_a_third() {
    let (own, inner) = (Certificate::new(["*.test"]), Certificate::new(["pass.test"]));
    let (plain, secure) = (Backend::start("plain"), Backend::start_tls("secure", &inner));
    let listeners = [
        terminating("end TLS 443 end.test"),
        listener("pass TLS 443 pass.test"),
        listener("tls HTTPS 443 web.test"),
    ];
    let proxy = serve((
        (gateway("edge", listeners), own.secret("tls"), &plain, &secure),
        route("TLSRoute", "end", "edge/end", &["end.test"], rules(["-> plain"])),
        route("TLSRoute", "pass", "edge/pass", &["pass.test"], rules(["-> secure"])),
        http_route("web", "edge/tls", &[], rules(["-> app"])),
    ))
    .await;
    let ended = proxy.get("https://end.test/a/../b").await;
    assert!(ended.shows(&own) && proxy.get("https://pass.test/").await.shows(&inner));
    let echo = ended.echo();
    assert_eq!((&*echo.backend, &*echo.target, echo.header("x-forwarded-for")), ("plain", "/a/../b", None));
    proxy.expect(["https://web.test/ -> app", "https://pass.test/ -> secure"]).await;
    assert_eq!(proxy.get("https://end.test/").sni("web.test").await.status, 421);
}

#[tokio::test]
async fn ending_tls_checks_client_certificates_and_never_skips_a_backends_tls_policy() {
    let (authority, plain) = (Authority::new("staff"), Backend::start("plain"));
    let references = json!([{"group": "", "kind": "ConfigMap", "name": "ca"}]);
    let mut edge = gateway("edge", [terminating("end TLS 443 end.test")]);
    edge["spec"]["tls"]["frontend"]["default"]["validation"] = json!({"caCertificateRefs": references});
    let site = (
        (
            edge,
            Certificate::new(["end.test"]).secret("tls"),
            config_map("ca", [("ca.crt", &*authority.pem())]),
        ),
        (route("TLSRoute", "end", "edge", &["end.test"], rules(["-> plain"])), &plain),
    )
        .objects();
    let mut proxy = serve(site.clone()).await;
    let (request, stranger) = (proxy.get("https://end.test/"), Authority::new("other").client("eve"));
    assert!(request.clone().try_send().await.is_err());
    assert!(request.clone().client_certificate(&stranger).try_send().await.is_err());
    let request = request.client_certificate(&authority.client("ann"));
    assert_eq!(request.clone().await.outcome(), "plain");

    let validation = json!({"caCertificateRefs": references, "hostname": "plain.test"});
    let policy =
        json!({"targetRefs": [{"group": "", "kind": "Service", "name": "plain"}], "validation": validation});
    proxy.apply((site, resource("BackendTLSPolicy", "plain", policy))).await;
    assert!(request.try_send().await.is_err());
    assert_eq!(plain.requests().len(), 1);
}
