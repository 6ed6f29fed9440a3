//! What happens to responses: CORS, edited headers, custom errors and throttling.

use std::time::{Duration, Instant};

use testkit::{Backend, Response, config_map, service};

use crate::{configured, dialect, postern, route, settings, site};

const CORS: (&str, &str) = ("enable-cors", "true");

#[tokio::test]
async fn cors_has_the_defaults_of_ingress_nginx_and_its_preflight_passes_access_rules() {
    let proxy = dialect()
        .serve([site("a", &[CORS]), site("closed", &[CORS, ("denylist-source-range", "127.0.0.1")])])
        .await;
    let defaults = [
        "allow-credentials: true",
        "allow-headers: DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,\
         Authorization",
        "allow-methods: GET, PUT, POST, DELETE, PATCH, OPTIONS",
        "allow-origin: *",
        "max-age: 1728000",
    ];
    for (request, status) in [
        (proxy.get("http://a.test/").header("x-echo-header", "access-control-allow-origin: mine"), 200),
        (proxy.get("http://a.test/").header("x-echo-status", 500), 500),
        (proxy.get("http://closed.test/"), 403),
        (proxy.request("OPTIONS", "http://closed.test/"), 204),
    ] {
        let response = request.await;
        assert_eq!(
            (response.status, cors_headers(&response)),
            (status, defaults.map(str::to_owned).to_vec())
        );
    }
}

#[tokio::test]
async fn cors_echoes_only_listed_origins_in_both_dialects() {
    let listed = [
        CORS,
        ("cors-allow-origin", "https://app.test, https://*.x.test:8443"),
        ("cors-allow-methods", "PUT"),
        ("cors-allow-headers", "X-Token"),
        ("cors-expose-headers", "X-Total"),
        ("cors-allow-credentials", "false"),
        ("cors-max-age", "60"),
    ];
    for postern in [dialect(), postern()] {
        let proxy = postern.serve([site("a", &listed), site("off", &listed[1..])]).await;
        let preflight =
            |host, origin| proxy.request("OPTIONS", &format!("http://{host}/")).header("origin", origin);
        for origin in ["https://APP.test", "https://one.x.test:8443"] {
            let (response, echoed) = (preflight("a.test", origin).await, format!("allow-origin: {origin}"));
            assert_eq!(response.status, 204);
            let expected = [
                "allow-headers: X-Token",
                "allow-methods: PUT",
                &echoed,
                "expose-headers: X-Total",
                "max-age: 60",
            ];
            assert_eq!(cors_headers(&response), expected);
        }
        for (host, origin) in [
            ("a.test", "http://app.test"),
            ("a.test", "https://app.test.other.test"),
            ("a.test", "https://a.b.x.test:8443"),
            ("off.test", "https://app.test"),
        ] {
            let response = preflight(host, origin).await;
            assert_eq!((&*response.outcome(), cors_headers(&response)), ("app", vec![]), "{origin}");
        }
    }
}

#[tokio::test]
async fn an_edited_location_names_the_host_that_we_forwarded_and_not_a_claim() {
    let edits = [
        ("proxy-redirect-from", "http://inner.test/"),
        ("proxy-redirect-to", "$http_x_forwarded_proto://$http_x_forwarded_host/"),
    ];
    let proxy = dialect().serve(site("a", &edits)).await;
    let request = proxy.get("https://a.test/").header("x-forwarded-host", "claim.test");
    let response = request.header("x-echo-header", "location: http://inner.test/x").await;
    assert_eq!(response.header("location"), Some("https://a.test/x"));
}

#[tokio::test]
async fn locations_and_cookies_are_edited_only_when_asked() {
    let edits = [
        ("proxy-redirect-from", "http://inner.test/"),
        ("proxy-redirect-to", "https://outer.test/app/"),
        ("proxy-cookie-path", "/inner /app"),
        ("proxy-cookie-domain", "inner.test outer.test"),
    ];
    let proxy = dialect().serve([site("edited", &edits), site("usual", &[])]).await;
    for (name, sent, edited) in [
        ("location", "http://inner.test/x?y", "https://outer.test/app/x?y"),
        ("location", "http://else.test/", "http://else.test/"),
        ("refresh", "5; url=http://inner.test/x", "5; url=https://outer.test/app/x"),
        (
            "set-cookie",
            "a=/inner; Path=/inner/x; Domain=INNER.test",
            "a=/inner; Path=/app/x; Domain=outer.test",
        ),
        ("set-cookie", "a=1; Path=/x; Domain=sub.inner.test", "a=1; Path=/x; Domain=sub.inner.test"),
    ] {
        for (url, expected) in [("http://edited.test/", edited), ("http://usual.test/", sent)] {
            let response = proxy.get(url).header("x-echo-header", format!("{name}: {sent}")).await;
            assert_eq!(response.header(name), Some(expected));
        }
    }
}

#[tokio::test]
async fn custom_headers_need_the_operators_permission() {
    let sites = ["allowed", "forbidden", "absent"]
        .map(|name| site(name, &[("custom-headers", &format!("shop/{name}"))]));
    let maps = [
        settings([("global-allowed-response-headers", "X-Team,X-Other")]),
        config_map("allowed", [("X-Team", "blue")]),
        config_map("forbidden", [("X-Secret", "1")]),
    ];
    let proxy = configured().serve((sites, maps)).await;
    let response = proxy.get("http://allowed.test/").header("x-echo-header", "x-team: red").await;
    assert_eq!((response.header_values("x-team"), response.echo().header("x-team")), (vec!["blue"], None));
    proxy.expect(["http://forbidden.test/ -> 503", "http://absent.test/ -> 503"]).await;
}

#[tokio::test]
async fn listed_errors_go_to_the_error_service_whose_status_the_client_gets() {
    let errors = Backend::start("errors");
    errors.behave(|behaviour| behaviour.status = Some(418));
    let (listed, service_name) = (("custom-http-errors", "403,404"), ("default-backend", "errors"));
    let own_only = ("disable-proxy-intercept-errors", "true");
    let sites = [
        site("a", &[listed, service_name]),
        site("own", &[listed, service_name, own_only]),
        site("denied", &[listed, service_name, own_only, ("denylist-source-range", "127.0.0.1")]),
        site("built-in", &[listed]),
        route("empty", "empty", &[service_name]),
    ];
    for postern in [dialect(), postern()] {
        let proxy = postern.serve((&sites, &errors, service("empty"))).await;
        let failing = |name, status| {
            proxy.request("DELETE", &format!("http://{name}.test/gone?x=1")).header("x-echo-status", status)
        };
        proxy.backend("app").behave(|behaviour| behaviour.status = Some(404));
        let response = proxy.request("DELETE", "http://a.test/gone?x=1").header("accept", "text/html").await;
        let echo = response.echo();
        assert_eq!(
            (response.status, &*echo.backend, &*echo.method, &*echo.target),
            (418, "errors", "DELETE", "/?x=1")
        );
        for (name, value) in [
            ("x-code", "404"),
            ("x-format", "text/html"),
            ("x-original-uri", "/gone?x=1"),
            ("x-namespace", "shop"),
            ("x-ingress-name", "a"),
            ("x-service-name", "app"),
            ("x-service-port", "80"),
            ("x-forwarded-for", "127.0.0.1"),
        ] {
            assert_eq!(echo.header(name), Some(value), "{name}");
        }
        assert!(echo.header("x-request-id").is_some());

        assert_eq!(failing("a", 500).await.outcome(), "app");
        assert_eq!(failing("own", 404).await.outcome(), "app");
        assert_eq!(failing("built-in", 403).await.outcome(), "404");
        assert_eq!(proxy.get("http://denied.test/").await.echo().header("x-code"), Some("403"));
        let echo = proxy.get("http://empty.test/page?x").await.echo();
        assert_eq!(
            (&*echo.backend, &*echo.target, echo.header("x-code")),
            ("errors", "/page?x", Some("503"))
        );
    }
}

/// A busy machine only makes a response slower, so the one measured time is a lower bound.
#[tokio::test]
async fn a_response_is_throttled_after_its_free_bytes() {
    let buffering = ("proxy-buffering", "on");
    let sites = [
        site("slow", &[buffering, ("limit-rate", "512")]),
        site("free", &[buffering, ("limit-rate", "1"), ("limit-rate-after", "2048")]),
        site("unbuffered", &[("limit-rate", "1")]),
    ];
    let proxy = dialect().serve(sites).await;
    proxy.backend("app").behave(|behaviour| behaviour.body = Some(vec![0; 1 << 20].into()));
    let start = Instant::now();
    assert_eq!(proxy.get("http://slow.test/").await.body.len(), 1 << 20);
    assert!(start.elapsed() > Duration::from_millis(900));
    for url in ["http://free.test/", "http://unbuffered.test/"] {
        assert_eq!(proxy.get(url).await.body.len(), 1 << 20, "at 1 KiB a second this would outlast the test");
    }
}

/// Sorted, and without `access-control-`.
fn cors_headers(response: &Response) -> Vec<String> {
    let lines = response.headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()));
    let mut lines: Vec<_> =
        lines.filter_map(|line| Some(line.strip_prefix("access-control-")?.to_owned())).collect();
    lines.sort();
    lines
}
