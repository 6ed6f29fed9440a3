//! TLS with clients and with backends.

use testkit::gateway::{gateway, http_route, listener, resource, route, rules};
use testkit::{Authority, Backend, Certificate, Value, config_map, ingress, json};

use super::{serve, site};

fn authorities(name: &str, authority: &Authority) -> (Value, Value) {
    (
        config_map(name, [("ca.crt", &*authority.pem())]),
        json!([{"group": "", "kind": "ConfigMap", "name": name}]),
    )
}

#[tokio::test]
async fn sni_picks_the_listener_and_another_listeners_host_is_misdirected() {
    let [wild, exact, second, old] = ["*.shop.test", "a.shop.test", "*.two.shop.test", "old.shop.test"]
        .map(|name| Certificate::new([name]));
    let mut listeners = ["wild HTTPS 443 *.shop.test", "exact HTTPS 443 a.shop.test"].map(listener);
    listeners[0]["tls"]["certificateRefs"] = json!([{"name": "wild"}, {"name": "second"}]);
    let proxy = serve((
        (wild.secret("wild"), exact.secret("exact"), second.secret("second"), old.secret("old")),
        ingress("old").host("old.shop.test", ["Prefix / -> ingress"]).tls("old", ["old.shop.test"]),
        gateway("edge", listeners),
        http_route("wild", "edge/wild", &[], rules(["-> wild"])),
        http_route("exact", "edge/exact", &[], rules(["-> exact"])),
    ))
    .await;
    for (name, certificate, backend) in
        [("a", &exact, "exact"), ("b", &wild, "wild"), ("b.two", &second, "wild"), ("old", &old, "ingress")]
    {
        let response = proxy.get(&format!("https://{name}.shop.test/")).await;
        assert!(
            response.shows(certificate) && response.outcome() == backend,
            "{name}: {}",
            response.outcome()
        );
    }
    for (host, outcome) in [("c.shop.test", "wild"), ("a.shop.test", "421"), ("elsewhere.test", "404")] {
        assert_eq!(proxy.get(&format!("https://{host}/")).sni("b.shop.test").h2().await.outcome(), outcome);
    }
    proxy.expect(["http://a.shop.test/ -> 404"]).await;
}

#[tokio::test]
async fn another_listeners_host_is_misdirected_even_if_no_route_has_it() {
    let proxy = serve((
        gateway("edge", ["any HTTPS 443", "named HTTPS 443 a.test"].map(listener)),
        ["any", "named"].map(|name| Certificate::new(["*.test"]).secret(name)),
        http_route("site", "edge/named", &[], rules(["-> app"])),
    ))
    .await;
    proxy.expect(["https://a.test/ -> app", "https://b.test/ -> 404"]).await;
    assert_eq!(proxy.get("https://b.test/").sni("a.test").await.status, 421);
}

#[tokio::test]
async fn a_client_without_a_valid_certificate_fails_its_handshake_unless_the_gateway_falls_back() {
    let (authority, server) = (Authority::new("staff"), Certificate::new(["a.test"]));
    let (good, stranger) = (authority.client("ann"), Authority::new("other").client("eve"));
    let (bundle, references) = authorities("staff", &authority);
    let objects = |mode: &str, references: &Value| {
        let mut edge = gateway("edge", [listener("https HTTPS 443 a.test")]);
        edge["spec"]["tls"]["frontend"]["default"]["validation"] =
            json!({"caCertificateRefs": references, "mode": mode});
        (edge, server.secret("https"), bundle.clone(), http_route("site", "edge", &[], rules(["-> app"])))
    };
    let mut proxy = serve(objects("AllowValidOnly", &references)).await;
    let request = proxy.get("https://a.test/").header("ssl-client-verify", "SUCCESS");
    let echo = request.clone().client_certificate(&good).await.echo();
    assert_eq!(echo.header("ssl-client-subject-dn"), Some("CN=ann"));
    assert!(request.clone().try_send().await.is_err());
    assert!(request.clone().client_certificate(&stranger).try_send().await.is_err());
    assert_eq!(request.clone().sni("other.test").await.status, 421);

    proxy.apply(objects("AllowInsecureFallback", &references)).await;
    assert_eq!(request.clone().await.echo().header("ssl-client-verify"), Some("NONE"));
    let mut lenient = request.clone().client_certificate(&stranger).connect().await.unwrap();
    assert!(
        lenient
            .send(request.clone())
            .await
            .unwrap()
            .echo()
            .header("ssl-client-verify")
            .unwrap()
            .starts_with("FAILED")
    );

    proxy.apply(objects("AllowValidOnly", &references)).await;
    assert_eq!(lenient.send(request.clone()).await.unwrap().status, 421);
    proxy
        .apply(objects("AllowValidOnly", &json!([{"group": "", "kind": "ConfigMap", "name": "gone"}])))
        .await;
    assert_eq!(request.client_certificate(&good).await.status, 404);
}

#[tokio::test]
async fn a_tls_route_passes_connections_through_by_their_name() {
    let certificates = ["exact", "wild"].map(|name| Certificate::new([name]));
    let [exact, wild] =
        [("exact", 0), ("wild", 1)].map(|(name, index)| Backend::start_tls(name, &certificates[index]));
    let through = |name, host| route("TLSRoute", name, "edge", &[host], rules([&*format!("-> {name}")]));
    let proxy = serve((
        gateway("edge", ["pass TLS 443 *.pass.test", "https HTTPS 443"].map(listener)),
        (
            through("exact", "a.pass.test"),
            through("wild", "*.deep.pass.test"),
            through("missing", "gone.pass.test"),
        ),
        (Certificate::new(["b.test"]).secret("https"), http_route("site", "edge", &[], rules(["-> app"]))),
        (&exact, &wild),
    ))
    .await;
    for (name, certificate, backend) in
        [("a", &certificates[0], "exact"), ("x.y.deep", &certificates[1], "wild")]
    {
        let response = proxy.get(&format!("https://{name}.pass.test/")).await;
        assert!(response.shows(certificate));
        assert_eq!((&*response.outcome(), response.echo().header("x-forwarded-for")), (backend, None));
    }
    for name in ["gone", "unknown"] {
        assert!(proxy.get(&format!("https://{name}.pass.test/")).try_send().await.is_err());
    }
    proxy.expect(["https://b.test/ -> app"]).await;
    assert_eq!(proxy.get("https://a.pass.test/").sni("b.test").await.status, 421);
}

#[tokio::test]
async fn a_backend_is_verified_as_its_policy_says_or_gets_no_request() {
    let authority = Authority::new("mesh");
    let app = Backend::start_tls("app", &authority.server(["app.internal", "alias.internal"]));
    let ((ours, trusted), (theirs, untrusted)) =
        (authorities("ours", &authority), authorities("theirs", &Authority::new("other")));
    let trusting = |hostname: &str, names: Value| json!({"hostname": hostname, "caCertificateRefs": trusted, "subjectAltNames": names});
    let named =
        |name: &str| json!([{"type": "URI", "uri": "spiffe://none"}, {"type": "Hostname", "hostname": name}]);
    let folder = testkit::tempdir().unwrap();
    let bundle = folder.path().join("system.pem");
    testkit::write_atomically(&bundle, authority.pem());
    let mut proxy =
        crate::postern().serve_with((), |command| _ = command.env("SSL_CERT_FILE", &bundle)).await;
    for (validation, outcome) in [
        (trusting("app.internal", json!([])), "app"),
        (trusting("wrong.internal", json!([])), "502"),
        (trusting("wrong.internal", named("alias.internal")), "app"),
        (trusting("app.internal", named("wrong.internal")), "502"),
        (json!({"hostname": "app.internal", "caCertificateRefs": untrusted}), "502"),
        (json!({"hostname": "app.internal", "wellKnownCACertificates": "System"}), "app"),
        (
            json!({"hostname": "app.internal", "caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": "gone"}]}),
            "500",
        ),
    ] {
        let target = json!({"group": "", "kind": "Service", "name": "app"});
        let policy =
            resource("BackendTLSPolicy", "app", json!({"targetRefs": [target], "validation": validation}));
        proxy.apply((site(rules(["-> app"])), &app, policy, &ours, &theirs)).await;
        assert_eq!(proxy.get("http://a.test/").await.outcome(), outcome, "{validation}");
    }
}

#[tokio::test]
async fn a_policy_in_another_version_is_honoured_or_closes_its_namespace() {
    let authority = Authority::new("mesh");
    let app = Backend::start_tls("app", &authority.server(["app.internal"]));
    let ((ours, trusted), target) =
        (authorities("ours", &authority), json!({"kind": "Service", "name": "app"}));
    let mut proxy = serve(()).await;
    for (version, spec, outcome) in [
        (
            "v1alpha3",
            json!({"targetRefs": [target], "validation": {"hostname": "app.internal", "caCertificateRefs": trusted}}),
            "app",
        ),
        (
            "v1alpha2",
            json!({"targetRef": target, "tls": {"hostname": "app.internal", "caCertRefs": trusted}}),
            "app",
        ),
        ("v2", json!({"targets": [target]}), "500"),
    ] {
        let mut policy = resource("BackendTLSPolicy", "app", spec);
        policy["apiVersion"] = format!("gateway.networking.k8s.io/{version}").into();
        proxy.apply((site(rules(["-> app"])), &app, policy, &ours)).await;
        assert_eq!(proxy.get("http://a.test/").await.outcome(), outcome, "{version}");
    }
}

#[tokio::test]
async fn a_listener_that_cannot_be_served_keeps_its_name_from_a_broader_one() {
    let mut guarded = gateway("guarded", [listener("tls HTTPS 443 pay.shop.test")]);
    guarded["spec"]["tls"]["frontend"]["default"]["validation"] =
        json!({"caCertificateRefs": [{"name": "gone"}]});
    let proxy = serve((
        (guarded, Certificate::new(["*.shop.test"]).secret("tls")),
        gateway("edge", ["tls HTTPS 443 *.shop.test", "lost HTTPS 443 lost.shop.test"].map(listener)),
        http_route("wild", "edge/tls", &[], rules(["-> wild"])),
    ))
    .await;
    proxy.expect(["https://a.shop.test/ -> wild"]).await;
    for url in ["https://pay.shop.test/", "https://lost.shop.test/"] {
        assert!(proxy.get(url).try_send().await.is_err());
        assert_eq!(proxy.get(url).sni("a.shop.test").await.status, 421);
    }
}

#[tokio::test]
async fn a_passthrough_listener_for_any_name_leaves_ingress_the_names_that_it_has_no_route_for() {
    let inner = Backend::start_tls("inner", &Certificate::new(["inner.test"]));
    let proxy = serve((
        gateway("edge", [listener("pass TLS 443")]),
        route("TLSRoute", "inner", "edge", &["inner.test"], rules(["-> inner"])),
        (ingress("site").host("", ["Prefix / -> ingress"]), &inner),
    ))
    .await;
    proxy.expect(["https://inner.test/ -> inner", "https://other.test/ -> ingress"]).await;
}
