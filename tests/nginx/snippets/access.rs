//! Snippets that guard a route, and snippets that close one.

use testkit::{Backend, Ingress, config_map, secret};

use super::{on_host, on_path, serve};
use crate::{annotated, dialect, site};

fn with_password(site: Ingress) -> Ingress {
    site.annotate("nginx/auth-type", "basic").annotate("nginx/auth-secret", "users")
}

#[tokio::test]
async fn the_first_address_rule_decides_and_a_paths_rules_hide_the_servers() {
    let office = annotated("office", &[("allowlist-source-range", "127.0.0.1")]);
    let sites = [
        on_path("near", "allow 127.0.0.0/8; deny all;"),
        on_path("far", "deny 127.0.0.1; allow all;"),
        on_host("host", "allow 192.0.2.0/24; deny all;"),
        annotated("neighbour", &[]).host("host.test", ["Prefix /neighbour -> app"]),
        office.host("host.test", ["Prefix /office -> app"]),
        on_path("late", "allow all;").annotate("nginx/allowlist-source-range", "192.0.2.1"),
    ];
    let lines = [
        "http://near.test/ -> app",
        "http://far.test/ -> 403",
        "http://host.test/ -> 403",
        "http://host.test/neighbour -> 403",
        "http://host.test/office -> app",
        "http://late.test/ -> 403",
    ];
    serve(sites).await.expect(lines).await;
}

#[tokio::test]
async fn the_config_maps_blocked_ranges_do_not_hide_a_servers_rules() {
    let objects = (on_host("a", "deny all;"), config_map("nginx", [("block-cidrs", "192.0.2.0/24")]));
    let proxy = dialect().flags("--allow-snippets --configmap shop/nginx").serve(objects).await;
    proxy.expect(["http://a.test/ -> 403"]).await;
}

#[tokio::test]
async fn a_denial_spares_the_health_check_and_the_redirect_that_adds_a_slash() {
    let site = annotated("a", &[]).host("a.test", ["Prefix /ui/ -> app"]);
    let objects = (site, config_map("nginx", [("server-snippet", "deny all;")]));
    let proxy = dialect().flags("--configmap shop/nginx").serve(objects).await;
    proxy
        .expect(["http://b.test/healthz -> 200", "http://a.test/ui -> 301", "http://a.test/ui/ -> 403"])
        .await;
}

#[tokio::test]
async fn a_default_backend_keeps_its_snippet_on_the_hosts_that_borrow_it() {
    let objects = |snippet| {
        let lender = annotated("lender", &[("configuration-snippet", snippet)]).default_backend("spare");
        (lender, annotated("a", &[]).host("a.test", ["Prefix /app -> app"]))
    };
    for (postern, url) in [(crate::postern(), "http://a.test/"), (dialect(), "http://b.test/")] {
        let mut proxy = postern.flags("--allow-snippets").serve(objects("allow all;")).await;
        proxy.expect([format!("{url} -> spare")]).await;
        proxy.apply(objects("deny all;")).await;
        proxy.expect([&format!("{url} -> 403"), "http://a.test/app -> app"]).await;
    }
}

#[tokio::test]
async fn a_host_whose_snippet_denies_is_not_passed_through() {
    let app = Backend::start_tls("app", &testkit::Certificate::new(["a.test"]));
    let site = on_host("a", "if ($uri ~ ^/admin) { return 403; }").annotate("nginx/ssl-passthrough", true);
    let proxy = dialect().flags("--allow-snippets --enable-ssl-passthrough").serve((site, &app)).await;
    proxy.expect(["https://a.test/admin -> 403"]).await;
}

#[tokio::test]
async fn satisfy_any_takes_an_address_or_a_password() {
    let sites = [
        on_path("near", "satisfy any; allow 127.0.0.1; deny all;"),
        on_path("far", "satisfy any; allow 192.0.2.1; deny all;"),
        on_host("host", "satisfy any; allow 127.0.0.1;"),
        on_host("firm", "satisfy any; allow 127.0.0.1;").annotate("nginx/satisfy", "all"),
    ];
    let proxy = serve((sites.map(with_password), secret("users", [("auth", "a:{PLAIN}b")]))).await;
    proxy.expect(["http://near.test/ -> app", "http://far.test/ -> 401"]).await;
    proxy.expect(["http://host.test/ -> app", "http://firm.test/ -> 401"]).await;
    assert_eq!(proxy.get("http://far.test/").header("authorization", "Basic YTpi").await.outcome(), "app");
}

#[tokio::test]
async fn the_auth_response_fills_variables_and_the_auth_snippet_edits_its_request() {
    let auth = Backend::start("auth");
    let identity = [("x-auth-request-user", "kim"), ("set-cookie", "part_1=rest; Path=/")];
    auth.behave(|behaviour| {
        behaviour.headers = identity.map(|(name, value)| (name.into(), value.into())).into()
    });
    let snippet = "
        auth_request_set $user $upstream_http_x_auth_request_user;
        auth_request_set $email $upstream_http_x_auth_request_email;
        auth_request_set $part $upstream_cookie_part_1;
        proxy_set_header X-User $user;
        proxy_set_header X-Email $email;
        add_header X-Part $part;
        more_clear_input_headers X-Auth-Request-User;";
    let site = on_path("a", snippet)
        .annotate("nginx/auth-url", format!("http://{}/verify", auth.address))
        .annotate("nginx/auth-response-headers", "X-Auth-Request-User")
        .annotate("nginx/auth-snippet", "proxy_set_header X-Forwarded-Host $http_host; proxy_method POST;");
    let proxy = serve(site).await;

    let names = ["x-user", "x-email", "x-auth-request-user"];
    let response =
        names.iter().fold(proxy.get("http://a.test/"), |request, name| request.header(name, "forged")).await;
    let echo = response.echo();
    assert_eq!(names.map(|name| echo.header(name)), [Some("kim"), None, Some("kim")]);
    assert_eq!(response.header("x-part"), Some("rest"));
    let asked = auth.requests().remove(0);
    assert_eq!((&*asked.method, asked.header("x-forwarded-host")), ("POST", Some("a.test")));
    assert_eq!(asked.header("x-auth-request-user"), None);
}

#[tokio::test]
async fn a_snippet_that_is_not_understood_closes_all_that_it_covers() {
    let broken = "more_set_headers 'X-Half: applied';\naccess_by_lua_block { ngx.exit(403) }";
    let beside = |host: &str| annotated(&format!("beside-{host}"), &[]).host(host, ["Prefix /open -> open"]);
    let auth = Backend::start("auth");
    let auth_url = format!("http://{}/", auth.address);
    let sites = [
        on_path("path", broken),
        on_host("host", broken),
        site("auth", &[("auth-url", &auth_url), ("auth-snippet", "return 200;")]),
        on_path("unset", "if ($geoip_country_code = XX) { return 403; }"),
        on_host("hostunset", "if ($blocked) { return 403; }"),
    ];
    let proxy = serve((sites, ["path.test", "host.test", "hostunset.test"].map(beside))).await;
    let lines = [
        "http://path.test/ -> 503",
        "http://path.test/open -> open",
        "http://host.test/open -> 503",
        "http://auth.test/ -> 503",
        "http://unset.test/ -> 503",
        "http://hostunset.test/open -> 503",
    ];
    proxy.expect(lines).await;
    assert_eq!(proxy.get("http://path.test/").await.header("x-half"), None);
    assert!(
        proxy.process.logged("shop/path").await.contains("line 2, `access_by_lua_block`: code is never run")
    );
    assert!(proxy.process.logged("shop/unset").await.contains("`$geoip_country_code`"));
}

#[tokio::test]
async fn snippets_need_the_flag_or_the_config_maps_switch() {
    let switch = |value| {
        config_map("nginx", [("allow-snippet-annotations", value), ("annotations-risk-level", "Critical")])
    };
    let site = on_path("a", "return 204;");
    let mut proxy = dialect().flags("--configmap shop/nginx").serve((&site, switch("false"))).await;
    proxy.expect(["http://a.test/ -> 503"]).await;
    assert!(proxy.process.logged("shop/a").await.contains("--allow-snippets"));
    proxy.apply((&site, switch("true"))).await;
    proxy.expect(["http://a.test/ -> 204"]).await;
}

#[tokio::test]
async fn a_broken_global_snippet_keeps_the_last_good_one() {
    let settings = |snippet| (site("a", &[]), config_map("nginx", [("location-snippet", snippet)]));
    let mut proxy = dialect().flags("--configmap shop/nginx").serve(settings("deny all;")).await;
    proxy.apply(settings("deny al;")).await;
    proxy.expect(["http://a.test/ -> 403"]).await;

    let proxy = proxy.restart().await;
    proxy.process.logged("line 1, `deny`").await;
    assert!(!proxy.is_ready().await);
    proxy.expect(["http://a.test/ -> 503"]).await;
}
