//! Where a tenant may send the proxy. Every address here belongs to a listener in the test's own network.

use std::net::SocketAddr;

use testkit::{Backend, Cluster, Hosts, ingress, pod_address, service};

use crate::postern;
use crate::scenarios::site;

testkit::cluster_tests!(destinations_are_checked: [
    an_external_name_needs_the_operators_consent,
    a_name_cannot_lead_to_loopback_or_link_local,
    a_slice_cannot_lead_to_the_proxys_own_sockets,
    a_name_that_fails_heals_and_moves_is_followed,
]);

async fn an_external_name_needs_the_operators_consent(cluster: Cluster) {
    let outside = Backend::start("outside");
    let _hosts = Hosts::mount(&format!("{} outside.test", outside.address.ip()));
    let objects = (by_name(), service("app").external_name("outside.test", outside.address.port()));

    let refusing = postern(&cluster).serve(&objects).await;
    refusing.expect(["http://a.test/ -> 503"]).await;
    refusing.process.logged("--allow-external-name").await;
    postern(&cluster)
        .flags("--allow-external-name")
        .serve(&objects)
        .await
        .expect(["http://a.test/ -> outside"])
        .await;
}

async fn a_name_cannot_lead_to_loopback_or_link_local(cluster: Cluster) {
    let listen = |address: &str| Backend::start_at("private", address.parse().unwrap(), None);
    let (loopback, link_local) = (listen("127.0.0.1:0"), listen("169.254.7.7:0"));
    let _hosts = Hosts::mount("127.0.0.1 loopback.test\n::ffff:127.0.0.1 mapped.test\n169.254.7.7 link.test");
    let mut proxy = postern(&cluster).flags("--allow-external-name").serve(()).await;
    for (name, backend) in [
        ("loopback.test", &loopback),
        ("mapped.test", &loopback),
        ("127.0.0.1", &loopback),
        ("link.test", &link_local),
    ] {
        proxy.apply((by_name(), service("app").external_name(name, backend.address.port()))).await;
        proxy.expect([format!("http://a.test/{name} -> 503")]).await;
        assert_eq!(proxy.access(&format!("/{name}")).await["reason"], "forbidden_destination");
        assert_eq!((backend.open_connections(), backend.requests().len()), (0, 0));
    }
}

async fn a_slice_cannot_lead_to_the_proxys_own_sockets(cluster: Cluster) {
    let own = pod_address();
    let neighbour = Backend::start_at("app", SocketAddr::new(own, 0), None);
    let mut proxy =
        postern(&cluster).flags(&format!("--http-addr {own}:0 --admin-addr 0.0.0.0:0")).serve(()).await;
    for port in [proxy.http.port(), proxy.admin.port()] {
        proxy.apply((site(), service("app").endpoint(SocketAddr::new(own, port)))).await;
        proxy.expect([format!("http://a.test/metrics?{port} -> 503")]).await;
        assert_eq!(proxy.access(&format!("/metrics?{port}")).await["reason"], "forbidden_destination");
    }
    // On the host's network, other ports of the proxy's address belong to other pods.
    proxy.apply((site(), &neighbour)).await;
    proxy.expect(["http://a.test/ -> app"]).await;
}

async fn a_name_that_fails_heals_and_moves_is_followed(cluster: Cluster) {
    let [first, second] =
        ["first", "second"].map(|name| Backend::start_at(name, (pod_address(), 80).into(), None));
    let hosts = Hosts::mount("");
    let steady = ingress("steady").host("b.test", ["Prefix / -> steady"]);
    let objects = (by_name(), steady, service("app").external_name("moving.test", 80));
    let proxy = postern(&cluster).flags("--allow-external-name").serve(objects).await;
    proxy.expect(["http://a.test/failing -> 502", "http://b.test/ -> steady"]).await;
    assert_eq!(proxy.access("/failing").await["reason"], "dns_failed");

    for backend in [&first, &second] {
        hosts.set(&format!("{} moving.test", backend.address.ip()));
        proxy.expect_soon(&format!("http://a.test/ -> {}", backend.name())).await;
    }
}

fn by_name() -> testkit::Ingress {
    ingress("site").host("a.test", ["Prefix / -> app:http"])
}
