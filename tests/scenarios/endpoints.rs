//! From a Service and its port to the endpoints that take traffic.

use std::collections::BTreeSet;

use testkit::{Backend, Load, Postern, Proxy, ingress, json, service, until};

use super::site;

async fn a_port_is_found_through_the_service_by_name_or_number(postern: Postern) {
    let [metrics, web] = ["metrics", "web"].map(Backend::start);
    let both = service("both")
        .ports([("metrics", 9090), ("web", 443)])
        .slice("metrics", metrics.address, json!({}))
        .slice("web", web.address, json!({}));
    let paths = ["/name -> both:web", "/number -> both:443", "/first -> both:9090", "/neither -> both:80"];
    let proxy = postern
        .serve((ingress("site").host("a.test", paths.map(|path| format!("Prefix {path}"))), both))
        .await;
    proxy
        .expect([
            "http://a.test/name -> web",
            "http://a.test/number -> web",
            "http://a.test/first -> metrics",
            "http://a.test/neither -> 503",
        ])
        .await;
    assert_eq!(proxy.access("/neither").await["reason"], "no_port");
}

async fn a_backend_without_endpoints_answers_503_and_not_from_a_broader_route(postern: Postern) {
    let paths = ["Prefix /missing -> missing", "Prefix /empty -> empty", "Prefix /bucket -> missing"];
    let mut narrow = ingress("narrow").host("a.test", paths);
    narrow.0["spec"]["rules"][0]["http"]["paths"][2]["backend"] =
        json!({"resource": {"apiGroup": "storage.test", "kind": "Bucket", "name": "assets"}});
    let proxy = postern.serve((site(), narrow, service("empty"))).await;
    for (path, reason) in
        [("/missing", "no_service"), ("/empty", "no_endpoints"), ("/bucket", "unsupported_backend")]
    {
        proxy.expect([format!("http://a.test{path} -> 503")]).await;
        assert_eq!(proxy.access(path).await["reason"], reason);
    }
    assert!(proxy.process.logged("resource").await.contains("shop/narrow"));
}

/// Each endpoint here has its own slice, with its own number for the port `http`.
async fn ready_endpoints_share_the_load_and_terminating_ones_serve_only_when_alone(postern: Postern) {
    let [ready, unset, unready, leaving] = ["ready", "unset", "unready", "leaving"].map(Backend::start);
    let last = service("app")
        .endpoint_with(unready.address, json!({"ready": false, "serving": false}))
        .endpoint_with(leaving.address, json!({"ready": false, "serving": true, "terminating": true}));
    let all = last.clone().endpoint(ready.address).endpoint_with(unset.address, json!({}));

    let mut proxy = postern.serve((site(), &last)).await;
    assert_eq!(outcomes(&proxy).await, ["leaving"]);
    proxy.apply((site(), all)).await;
    assert_eq!(outcomes(&proxy).await, ["ready", "unset"]);
    proxy.apply((site(), last)).await;
    assert_eq!(outcomes(&proxy).await, ["leaving"]);
}

async fn a_removed_endpoint_gets_no_request_and_loses_its_idle_connections(postern: Postern) {
    let app = Backend::start("app");
    let mut proxy = postern.flags("--pool-idle-timeout 1h").serve((site(), &app)).await;
    proxy.expect(["http://a.test/ -> app"]).await;
    assert_eq!(app.open_connections(), 1);

    let mut emptied = app.service();
    emptied.slices[0]["endpoints"] = json!([]);
    proxy.apply((site(), emptied)).await;
    assert_eq!(outcomes(&proxy).await, ["503"]);
    until("the idle connection to close", async || app.open_connections() == 0).await;
}

async fn an_endpoint_that_is_ready_but_not_listening_costs_no_request(postern: Postern) {
    let (down, up) = (Backend::stopped("down").await, Backend::start("up"));
    let app = service("app").endpoint(down.address).endpoint(up.address);
    let proxy =
        postern.serve((site(), app, ingress("down").host("a.test", ["Prefix /down -> down"]), &down)).await;
    for method in ["POST", "GET"].repeat(10) {
        let echo = proxy.request(method, "http://a.test/").body(vec![0; 1000]).await.echo();
        assert_eq!((&*echo.backend, echo.body_bytes), ("up", 1000));
    }
    assert_eq!(up.requests().len(), 20);
    proxy.expect(["http://a.test/down -> 502"]).await;
    assert_eq!(proxy.access("/down").await["reason"], "connect_refused");
}

async fn renaming_a_port_leaves_no_gap_before_the_slice_follows(postern: Postern) {
    let app = Backend::start("app");
    let mut proxy = postern.serve((site(), &app)).await;
    let load = Load::start(proxy.get("http://a.test/"));
    proxy.apply((site(), app.service().ports([("web", 80)]))).await;
    load.run_for(10).await;
    proxy.apply((site(), service("app").ports([("web", 80)]).endpoint(app.address))).await;
    assert_eq!(load.failures().await, [""; 0]);
}

async fn app_protocol_chooses_http2_to_the_backend(postern: Postern) {
    let app = Backend::start("app");
    let mut proxy = postern.serve((site(), app.service().app_protocol("kubernetes.io/h2c"))).await;
    assert_eq!(proxy.get("http://a.test/").await.echo().version, "HTTP/2.0");
    proxy.apply((site(), app.service().app_protocol("other.test/unknown"))).await;
    assert_eq!(proxy.get("http://a.test/").await.echo().version, "HTTP/1.1");
}

/// Who answers 20 requests, in order of name.
async fn outcomes(proxy: &Proxy) -> Vec<String> {
    let mut connection = proxy.get("http://a.test/").connect().await.unwrap();
    let mut seen = BTreeSet::new();
    for _ in 0..20 {
        seen.insert(connection.send(proxy.get("http://a.test/")).await.unwrap().outcome());
    }
    Vec::from_iter(seen)
}

scenarios![
    a_port_is_found_through_the_service_by_name_or_number,
    a_backend_without_endpoints_answers_503_and_not_from_a_broader_route,
    ready_endpoints_share_the_load_and_terminating_ones_serve_only_when_alone,
    a_removed_endpoint_gets_no_request_and_loses_its_idle_connections,
    an_endpoint_that_is_ready_but_not_listening_costs_no_request,
    renaming_a_port_leaves_no_gap_before_the_slice_follows,
    app_protocol_chooses_http2_to_the_backend,
];
