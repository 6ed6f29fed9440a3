//! Headers, in each spelling and with each one's inheritance.

use std::time::Duration;

use testkit::{Backend, config_map};

use super::{on_host, on_path, serve, values};
use crate::{annotated, dialect};

#[tokio::test]
async fn more_headers_replace_and_remove_on_every_status() {
    let snippet = r#"
        more_set_headers "X-Frame-Options: DENY" "X-Seen: $request_method $arg_a $cookie_b $service_name";
        more_set_headers -s '404 500' "X-Failed: yes";
        more_set_headers -t text/html "X-Page: yes";
        more_clear_headers X-Powered-By;
        proxy_hide_header X-Runtime;
        add_header Content-Security-Policy "default-src 'self';
          img-src *" always;"#;
    let proxy = serve(on_path("a", snippet)).await;
    let theirs =
        ["x-frame-options: ALLOW", "x-powered-by: php", "x-runtime: 1", "content-type: text/html; a=b"];
    let request = proxy.get("http://a.test/?a=1").header("cookie", "b=2").header("x-echo-status", 404);
    let response = theirs.iter().fold(request, |request, line| request.header("x-echo-header", line)).await;
    let names = ["x-frame-options", "x-seen", "x-failed", "x-page", "x-powered-by", "x-runtime"];
    assert_eq!(names.map(|name| values(&response, name)), ["DENY", "GET 1 2 app", "yes", "yes", "", ""]);
    assert_eq!(values(&response, "content-security-policy"), "default-src 'self';          img-src *");

    let response = proxy.get("http://a.test/").await;
    assert_eq!(
        ["x-frame-options", "x-failed", "x-page"].map(|name| values(&response, name)),
        ["DENY", "", ""]
    );
}

#[tokio::test]
async fn add_header_appends_and_skips_errors_unless_always() {
    let proxy = serve(on_path("a", "add_header X-A ours; add_header X-B ours always;")).await;
    for (status, expected) in [(200, "app|ours"), (302, "app|ours"), (202, "app"), (404, "app")] {
        let request = proxy.get("http://a.test/").header("x-echo-status", status);
        let response = request.header("x-echo-header", "x-a: app").await;
        assert_eq!([values(&response, "x-a"), values(&response, "x-b")], [expected, "ours"], "{status}");
    }
}

#[tokio::test]
async fn the_innermost_add_header_hides_the_others_and_more_headers_add_up() {
    let own = "add_header X-Added path; more_set_headers 'X-Path: yes';
        if ($arg_one) { add_header X-Added one; more_set_headers 'X-If: yes'; }
        if ($arg_two) { set $unused 1; }";
    let neighbour =
        annotated("own", &[("configuration-snippet", own)]).host("a.test", ["Prefix /own -> app"]);
    let server = on_host("a", "add_header X-Added server; more_set_headers 'X-Server: yes';");
    let proxy = serve((server, neighbour)).await;
    for (target, expected) in [
        ("/", ["server", "yes", "", ""]),
        ("/own", ["path", "yes", "yes", ""]),
        ("/own?one=1", ["one", "yes", "yes", "yes"]),
        // Only the last `if` that held counts, even when it says nothing of headers.
        ("/own?one=1&two=1", ["path", "yes", "yes", ""]),
    ] {
        let response = proxy.get(&format!("http://a.test{target}")).await;
        let found = ["x-added", "x-server", "x-path", "x-if"].map(|name| values(&response, name));
        assert_eq!(found, expected, "{target}");
    }
}

#[tokio::test]
async fn expires_replaces_the_backends_lifetime_on_success() {
    let snippet = r"expires -1; if ($uri ~* \.css$) { expires 1M; add_header Cache-Control public; }
        if ($uri = /font) { expires max; } if ($uri = /own) { expires off; }";
    let proxy = serve(on_path("a", snippet)).await;
    for (path, status, expected) in [
        ("/", 200, ["no-cache", "in 0 days"]),
        ("/a.CSS", 200, ["max-age=2592000|public", "in 30 days"]),
        ("/a.css", 404, ["private", "0"]),
        ("/font", 200, ["max-age=315360000", "Thu, 31 Dec 2037 23:55:55 GMT"]),
        ("/own", 200, ["private", "0"]),
    ] {
        let request = proxy.get(&format!("http://a.test{path}")).header("x-echo-status", status);
        let response = request.header("x-echo-header", "cache-control: private");
        let response = response.header("x-echo-header", "expires: 0").await;
        let [lifetime, mut expires] = ["cache-control", "expires"].map(|name| values(&response, name));
        if expected[1].starts_with("in ") {
            let start =
                httpdate::parse_http_date(&values(&response, "date")).unwrap() - Duration::from_secs(3600);
            let left = httpdate::parse_http_date(&expires).unwrap().duration_since(start).unwrap();
            expires = format!("in {} days", left.as_secs() / 86_400);
        }
        assert_eq!([lifetime, expires], expected, "{path}");
    }
}

#[tokio::test]
async fn request_headers_are_set_removed_and_sent_beside_ours() {
    let snippet = r#"
        proxy_set_header l5d-dst-override $service_name.$namespace.svc.cluster.local:$service_port;
        grpc_set_header l5d-dst-override unused;
        proxy_set_header Accept-Encoding "";
        proxy_set_header Host inner.test;
        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        proxy_set_header Upgrade $http_upgrade;
        proxy_set_header Connection "upgrade";
        more_set_input_headers "X-Tenant: $arg_tenant";
        more_clear_input_headers X-Debug;"#;
    let proxy =
        serve(on_path("a", snippet).annotate("nginx/server-snippet", "proxy_set_header X-No 1;")).await;
    let sent = ["l5d-dst-override", "accept-encoding", "x-forwarded-for", "x-tenant", "x-debug"];
    let request = proxy.get("http://a.test/?tenant=t");
    let echo = sent.iter().fold(request, |request, name| request.header(name, "192.0.2.1")).await.echo();
    assert_eq!(
        sent.map(|name| echo.header_values(name).join("|")),
        ["app.shop.svc.cluster.local:80", "", "127.0.0.1|192.0.2.1, 127.0.0.1", "t", ""]
    );
    assert_eq!(
        ["host", "x-no", "connection"].map(|name| echo.header(name)),
        [Some("inner.test"), None, None]
    );
    proxy.process.logged("line 6, `proxy_set_header`").await;
}

#[tokio::test]
async fn a_grpc_route_takes_grpc_set_header() {
    let site = on_path("a", "proxy_set_header X-A http; grpc_set_header X-A grpc;");
    let proxy = serve(site.annotate("nginx/backend-protocol", "GRPC")).await;
    assert_eq!(proxy.get("https://a.test/").h2().await.echo().header("x-a"), Some("grpc"));
}

#[tokio::test]
async fn a_decoded_line_break_never_becomes_a_header() {
    let snippet = "proxy_set_header X-Uri $uri; add_header X-Uri $uri always;
        if ($arg_go) { return 302 https://b.test$uri; }";
    let app = Backend::start("app");
    let proxy = serve((on_path("a", snippet), &app)).await;
    for query in ["", "?go=1"] {
        let response = proxy.get(&format!("http://a.test/a%0D%0AX-Extra:%201{query}")).await;
        assert_eq!(response.header("x-extra"), None);
    }
    assert!(app.requests().iter().all(|echo| echo.header("x-extra").is_none()));
    assert_eq!(proxy.get("http://a.test/a%20b").await.echo().header("x-uri"), Some("/a b"));
}

#[tokio::test]
async fn locations_and_cookie_paths_are_edited() {
    let proxy =
        serve(on_path("a", "proxy_redirect http://app/ https://$host/; proxy_cookie_path /in /out;")).await;
    let request = proxy.get("http://a.test/").header("x-echo-header", "location: http://app/x");
    let response = request.header("x-echo-header", "set-cookie: a=1; Path=/in/x").await;
    assert_eq!(
        ["location", "set-cookie"].map(|name| values(&response, name)),
        ["https://a.test/x", "a=1; Path=/out/x"]
    );
}

#[tokio::test]
async fn the_config_maps_snippets_reach_every_route_and_follow_changes() {
    let settings = |tier: &str| {
        let (server, location) = ("location /metrics { deny all; }", format!("add_header X-Tier {tier};"));
        config_map("nginx", [("server-snippet", server), ("location-snippet", &*location)])
    };
    let sites = [crate::site("a", &[]), crate::site("b", &[])];
    // They are the operator's own, and need no switch.
    let mut proxy = dialect().flags("--configmap shop/nginx").serve((&sites, settings("gold"))).await;
    proxy.expect(["http://a.test/metrics -> 403", "http://b.test/metrics -> 403"]).await;
    assert_eq!(values(&proxy.get("http://b.test/").await, "x-tier"), "gold");
    proxy.apply((&sites, settings("iron"))).await;
    assert_eq!(values(&proxy.get("http://b.test/").await, "x-tier"), "iron");
}
