//! What becomes of a request once it has a rule.

use testkit::{Authority, Backend, Certificate, Ingress, ingress, json, secret, service};

use super::{NGINX, convert, convert_plainly};

fn site(annotations: &[(&str, &str)]) -> Ingress {
    let site = ingress("site").host("a.test", ["Prefix / -> web"]);
    annotations.iter().fold(site, |site, (key, value)| site.annotate(&format!("nginx/{key}"), value))
}

#[tokio::test]
async fn tls_keeps_its_certificate_its_redirect_its_hsts_and_its_other_names() {
    let certificate = Certificate::new(["a.test", "b.test", "www.a.test"]);
    let annotations =
        [("preserve-trailing-slash", "true"), ("server-alias", "b.test"), ("from-to-www-redirect", "true")];
    let source = (site(&annotations).tls("tls", ["a.test"]), certificate.secret("tls"));
    let served = convert(source, NGINX, "").serve().await;
    let lines = [
        "/a/?b -> 308 https://a.test/a/?b",
        "https://b.test/a -> web",
        "https://www.a.test/a?b -> 308 https://a.test/a?b",
    ];
    served.expect(&lines).await;
    let response = served.proxy.get("https://a.test/").await;
    assert!(response.shows(&certificate));
    assert_eq!(response.header("strict-transport-security"), Some("max-age=31536000; includeSubDomains"));
}

#[test]
fn tls_without_its_secret_among_the_files_is_converted_all_the_same() {
    let converted = convert(site(&[("preserve-trailing-slash", "true")]).tls("tls", ["a.test"]), NGINX, "");
    converted.assert_faithful();
    let listener = &converted.of_kind("Gateway")[0]["spec"]["listeners"][1];
    assert_eq!(listener["tls"]["certificateRefs"], json!([{"name": "tls"}]));
    assert_eq!(convert(site(&[("force-ssl-redirect", "true")]), "", "").findings(), ["manual site"]);
}

#[tokio::test]
async fn redirects_go_where_they_went() {
    for (annotation, value, line) in [
        ("app-root", "/ui", "/ -> 302 http://a.test/ui"),
        ("app-root", "/ui", "/x -> web"),
        (
            "permanent-redirect",
            "https://b.test:8443/new$request_uri",
            "/a?b -> 301 https://b.test:8443/new/a?b",
        ),
        ("temporal-redirect", "https://b.test", "/a -> 302 https://b.test/"),
        (
            "temporal-redirect",
            "https://b.test/?from=$remote_addr",
            "/a -> 302 https://b.test/?from=127.0.0.1",
        ),
        ("server-snippet", "rewrite ^/old/(.*) /new/$1 permanent;", "/old/a -> 301 http://a.test/new/a"),
        ("configuration-snippet", "rewrite ^/old/(.*) /new/$1 break;", "/old/a -> web /new/a"),
    ] {
        convert(site(&[(annotation, value)]), "--allow-snippets", "").serve().await.expect(&[line]).await;
    }
    let unsayable = site(&[("temporal-redirect", "https://b.test/?from=$remote_addr")]);
    convert_plainly(unsayable, "", "").serve().await.expect(&["/a -> 500"]).await;
    let converted = convert(site(&[("permanent-redirect", "https://b.test/")]), "", "");
    let cause = "for shop/site's `/`, the answer was a 301 to `https://b.test/`, and is now a 301 to https, the host b.test, the path `/`";
    assert_eq!(
        (converted.findings(), converted.causes("probes")),
        (vec!["changed site".to_owned()], vec![cause])
    );
}

#[tokio::test]
async fn header_rules_cors_and_the_host_are_kept() {
    let source = site(&[
        ("upstream-vhost", "$service_name.$namespace.svc"),
        ("enable-cors", "true"),
        ("cors-allow-origin", "https://b.test"),
        ("cors-allow-methods", "GET,PUT"),
    ]);
    let source = source
        .annotate(
            "postern/request-headers",
            r#"{"set":[{"name":"X-Env","value":"it's: #1"}],"remove":["X-Debug"]}"#,
        )
        .annotate("postern/response-headers", r#"{"add":[{"name":"X-By","value":"true"}]}"#);
    let converted = convert(source, "", "");
    converted.assert_faithful();
    let served = converted.serve().await;
    let response =
        served.proxy.get("http://a.test/").header("x-debug", 1).header("origin", "https://b.test").await;
    let echo = response.echo();
    assert_eq!(
        ["host", "x-env", "x-debug"].map(|name| echo.header(name)),
        [Some("web.shop.svc"), Some("it's: #1"), None]
    );
    let seen = ["x-by", "access-control-allow-origin", "access-control-allow-methods"]
        .map(|name| response.header(name));
    assert_eq!(seen, [Some("true"), Some("https://b.test"), Some("GET, PUT")]);
}

#[tokio::test]
async fn cors_for_every_origin_does_not_come_to_allow_credentials() {
    let converted = convert(site(&[("enable-cors", "true")]), "", "");
    converted.assert_faithful();
    let response =
        converted.serve().await.proxy.get("http://a.test/").header("origin", "https://b.test").await;
    assert!(response.header("access-control-allow-origin").is_some());
    assert_eq!(response.header("access-control-allow-credentials"), None);
}

#[tokio::test]
async fn a_canary_becomes_weights_and_header_matches() {
    let canary = |weight| {
        let annotations = [
            ("canary", "true"),
            ("canary-weight", weight),
            ("canary-by-header", "X-Try"),
            ("canary-by-cookie", "try"),
        ];
        let canary = ingress("canary").namespace("beta").host("a.test", ["Prefix / -> next"]);
        annotations
            .iter()
            .fold(canary, |canary, (key, value)| canary.annotate(&format!("nginx/{key}"), value))
    };
    let shared = site(&[]).annotate("postern/share-hosts-with", "beta");
    let weighted = convert((&shared, canary("20")), NGINX, "");
    weighted.assert_faithful();
    let shares = json!([{"name": "web", "port": 80, "weight": 80}, {"name": "next", "namespace": "beta", "port": 80, "weight": 20}]);
    assert_eq!(weighted.of_kind("HTTPRoute")[0]["spec"]["rules"][4]["backendRefs"], shares);

    let steered = convert((shared, canary("0")), NGINX, "");
    steered.assert_faithful();
    let served = steered.serve().await;
    for (header, cookie, expected) in [
        ("", "", "web"),
        ("always", "", "next"),
        ("", "a=1; try=always", "next"),
        ("never", "try=always", "web"),
        ("", "retry=always", "web"),
    ] {
        let response =
            served.proxy.get("http://a.test/").header("x-try", header).header("cookie", cookie).await;
        assert_eq!(response.outcome(), expected, "{header} {cookie}");
    }
}

#[tokio::test]
async fn a_mirror_gets_its_copy_and_a_timeout_is_carried() {
    let copy = Backend::start("copy");
    let source = site(&[
        ("mirror-target", "http://copy.shop.svc.cluster.local$request_uri"),
        ("proxy-read-timeout", "600"),
    ]);
    let converted = convert((source, &copy), "", "");
    converted.assert_faithful();
    assert_eq!(
        converted.of_kind("HTTPRoute")[0]["spec"]["rules"][0]["timeouts"],
        json!({"backendRequest": "600s"})
    );
    let served = converted.serve().await;
    served.expect(&["/a?b -> web"]).await;
    copy.received(1).await;
    assert_eq!(copy.requests()[0].target, "/a?b");
}

#[tokio::test]
async fn a_named_port_becomes_the_port_of_the_service() {
    let source = ingress("site").host("a.test", ["Prefix / -> web:admin"]);
    let converted = convert((&source, service("web").ports([("http", 80), ("admin", 81)])), "", "");
    converted.assert_faithful();
    assert_eq!(converted.of_kind("HTTPRoute")[0]["spec"]["rules"][0]["backendRefs"][0]["port"], 81);
    let unknown = convert(source, "", "");
    assert_eq!(unknown.findings(), ["unknown_port site"]);
    unknown.serve().await.expect(&["/ -> 500"]).await;
}

#[tokio::test]
async fn tls_to_a_backend_becomes_a_policy() {
    let authority = Authority::new("pods");
    let backend = Backend::start_tls("web", &authority.server(["pod.test"]));
    let asked = [
        ("backend-protocol", "HTTPS"),
        ("proxy-ssl-secret", "shop/ca"),
        ("proxy-ssl-verify", "on"),
        ("proxy-ssl-name", "pod.test"),
        ("proxy-ssl-server-name", "on"),
    ];
    let converted = convert((site(&asked), &backend, secret("ca", [("ca.crt", &*authority.pem())])), "", "");
    converted.assert_faithful();
    converted.serve().await.expect(&["/ -> web"]).await;

    let unverified = convert((site(&asked[..1]), &backend), "", "");
    assert_eq!(unverified.findings(), ["manual site"]);
    unverified.serve().await.expect(&["/ -> 502"]).await;

    let by_protocol = convert((site(&asked[..1]), backend.service().app_protocol("https")), "", "");
    by_protocol.assert_faithful();
    by_protocol.serve().await.expect(&["/ -> web"]).await;
}

#[tokio::test]
async fn grpc_gets_a_route_of_its_kind_unless_its_host_has_other_paths() {
    let grpc = ingress("grpc")
        .annotate("nginx/backend-protocol", "GRPC")
        .host("a.test", ["Prefix /shop.Cart -> cart"]);
    let converted = convert(&grpc, "", "");
    converted.assert_faithful();
    assert_eq!(
        converted.of_kind("GRPCRoute")[0]["spec"]["rules"][0]["matches"],
        json!([{"method": {"service": "shop.Cart"}}])
    );
    let served = converted.serve().await;
    let call = served
        .proxy
        .request("POST", "http://a.test/shop.Cart/Add")
        .h2()
        .header("content-type", "application/grpc");
    let echo = call.await.echo();
    assert_eq!((&*echo.backend, &*echo.version), ("cart", "HTTP/2.0"));
    assert_eq!(convert((grpc, site(&[])), "", "").findings(), ["manual grpc"]);
}

#[tokio::test]
async fn passthrough_becomes_a_tls_route() {
    let certificate = Certificate::new(["a.test"]);
    let backend = Backend::start_tls("web", &certificate);
    let converted = convert((site(&[("ssl-passthrough", "true")]), &backend), "--enable-ssl-passthrough", "");
    converted.assert_faithful();
    let response = converted.serve().await.proxy.get("https://a.test/").await;
    assert!(response.shows(&certificate) && response.outcome() == "web");
    assert_eq!(convert(site(&[("ssl-passthrough", "true")]), "", "").findings(), ["dropped site"]);
}

#[test]
fn every_annotation_that_is_not_carried_is_listed() {
    let source = site(&[
        ("limit-rps", "5"),
        ("affinity", "cookie"),
        ("proxy-body-size", "8m"),
        ("use-regex", "false"),
    ]);
    assert_eq!(convert(&source, "", "").findings(), [""; 0]);
    let findings = &convert_plainly(source, "", "").json["findings"];
    assert_eq!(findings[1]["cause"], "no field says `affinity`, `limit-rps`, `proxy-body-size`");
}

#[test]
fn other_programs_annotations_and_settings_that_are_not_carried_are_listed() {
    let mut site = testkit::Objects::objects(&site(&[])).remove(0);
    site["metadata"]["annotations"] =
        testkit::json!({"cert-manager.io/cluster-issuer": "acme", "meta.helm.sh/release-name": "site"});
    let keys = [("hsts-max-age", "60"), ("ssl-protocols", "TLSv1.3"), ("use-forwarded-headers", "true")];
    let converted = convert((site, testkit::config_map("nginx", keys)), "--configmap shop/nginx", "");
    let dropped = converted.json["findings"].as_array().unwrap().iter().filter(|it| it["kind"] == "dropped");
    let causes =
        Vec::from_iter(dropped.map(|it| it["cause"].as_str().unwrap().split(". Fix").next().unwrap()));
    assert_eq!(
        causes,
        [
            "no field says `use-forwarded-headers`, `ssl-protocols`",
            "other programs' annotations are not copied: `cert-manager.io/cluster-issuer`"
        ]
    );
}
