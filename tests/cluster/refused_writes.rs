//! Writes that the API server refuses or never answers cost only their own object.

use testkit::gateway::{GATEWAY_CONTROLLER, gateway, gateway_class, http_route, listener, rules};
use testkit::{Api, Call, Cluster, Fault, Objects, Relay, ingress, json, until, write_atomically};

use crate::postern;
use crate::publishing::await_status;

testkit::cluster_tests!(a_refused_write_backs_off_alone: [
    others_are_written_meanwhile_and_retry_after_is_obeyed,
]);

async fn others_are_written_meanwhile_and_retry_after_is_obeyed(cluster: Cluster) {
    cluster.install_gateway_api().await;
    write_atomically(cluster.token_file("postern"), "admin");
    let is_write = |call: &Call, namespace: &str| {
        call.method != "GET" && call.path.contains(&format!("/namespaces/{namespace}/"))
    };
    let relay = Relay::start(&cluster).await;
    let faults = [
        ("dated", Fault::Throttled("Fri, 01 Jan 2100 00:00:00 GMT")),
        ("denied", Fault::Status(403)),
        ("hung", Fault::Hang),
        ("throttled", Fault::Throttled("600")),
    ];
    let namespaces = faults.clone().map(|(namespace, _)| namespace);
    relay
        .inject(move |call| faults.iter().find(|(it, _)| is_write(call, it)).map(|(_, fault)| fault.clone()));

    // Each has a status to write, and an Event for its missing Service.
    let site = |namespace: &str, name: &str| {
        ingress(name).namespace(namespace).host(&format!("{name}.{namespace}.test"), ["Prefix / -> missing"])
    };
    let route =
        |namespace: &str| http_route("route", "edge", &[], rules(["-> missing"])).in_namespace(namespace);
    let troubled =
        namespaces.map(|it| (Vec::from_iter((0..10).map(|n| site(it, &format!("n{n}")))), route(it)));
    let edge = (gateway_class("postern", GATEWAY_CONTROLLER), gateway("edge", [listener("http HTTP 80")]));
    let flags = "--publish-address 203.0.113.7 --api-timeout 10m";
    let _proxy = postern(&cluster).source(relay.source()).flags(flags).serve((troubled, edge)).await;
    let writes = |namespace: &str, part: &str| {
        relay.calls().iter().filter(|call| is_write(call, namespace) && call.path.contains(part)).count()
    };
    until("each kind of write to hang", async || writes("hung", "") == 3).await;

    let (late, late_route) = (site("well", "late"), route("well"));
    cluster.apply((&late, &late_route)).await;
    await_status(&cluster, &late, json!([{"ip": "203.0.113.7"}])).await;
    until("the route's status", async || {
        cluster.api.get(&Api::path(&late_route[0])).await["status"].is_object()
    })
    .await;
    until("an Event", async || writes("well", "/events") > 0).await;

    until("each denied write to be repeated", async || {
        (0..10).all(|n| writes("denied", &format!("/n{n}/")) >= 3)
    })
    .await;
    for namespace in ["dated", "throttled"] {
        assert_eq!(
            [writes(namespace, "/ingresses/"), writes(namespace, "/httproutes/")],
            [10, 1],
            "{namespace}"
        );
    }
    assert_eq!(writes("dated", "/events"), writes("throttled", "/events"));
    assert!(writes("throttled", "/events") < writes("denied", "/events"));

    relay.heal();
    await_status(&cluster, &site("denied", "n9"), json!([{"ip": "203.0.113.7"}])).await;
}
