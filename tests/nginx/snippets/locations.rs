//! The `location` blocks of a server snippet, among the host's own paths.

use super::{expect, on_host, serve, values};
use crate::{annotated, postern};

#[tokio::test]
async fn locations_rank_against_the_hosts_paths_as_in_nginx() {
    let snippet = r"
        location ~* \.(env|git)$ { deny all; }
        location = /api/health { return 201; }
        location ^~ /static { return 202; }
        location /api/private { return 203; }
        location /a { return 205; }
        location ~ ^/u/(?<user>\w+)/(\d+) { return 302 /users/$user?page=$2; }
        location /both { deny all; return 206; }
        location /old { rewrite ^/old(.*) /api$1 last; }
        location /hidden { internal; }
        location /office { allow 127.0.0.1; deny all; }";
    let paths = ["Prefix /api -> api", "Prefix /static/live -> live", "Exact /own.env -> own"];
    let proxy = serve(on_host("a", snippet).host("a.test", paths)).await;
    let lines = [
        "http://a.test/x -> app /x",
        "http://a.test/api/x.ENV -> 403",
        "http://a.test/x/../%2Eenv -> 403",
        "http://a.test/own.env -> own /own.env",
        "http://a.test/api/health -> 201",
        "http://a.test/api/health/x -> api /api/health/x",
        "http://a.test/static/x.env -> 202",
        "http://a.test/static/live/x -> live /static/live/x",
        "http://a.test/static/live/x.env -> 403",
        "http://a.test/api/privateer -> 203",
        "http://a.test/apix -> 205",
        "http://a.test/api -> api /api",
        "http://a.test/u/kim/3 -> 302 http://a.test/users/kim?page=3",
        "http://a.test/both -> 206",
        "http://a.test/old/x?q -> api /api/x?q",
        "http://a.test/hidden -> 404",
        "http://a.test/office -> 404",
    ];
    expect(&proxy, &lines).await;
}

#[tokio::test]
async fn a_fixed_response_has_its_own_type_and_the_servers_headers() {
    let snippet = r#"
        add_header X-Server yes;
        location = /robots.txt { return 200 "User-agent: *\nDisallow: /\n"; }
        location = /links.json { return 200 "[]"; }
        location = /matrix { add_header Content-Type application/json; return 200 "{}"; }"#;
    let proxy = serve(on_host("a", snippet)).await;
    for (path, expected) in [
        ("/robots.txt", ["User-agent: *\nDisallow: /\n", "text/plain", "yes"]),
        ("/links.json", ["[]", "application/json", "yes"]),
        ("/matrix", ["{}", "application/json", ""]),
    ] {
        let response = proxy.get(&format!("http://a.test{path}")).await;
        assert_eq!(
            [response.text(), values(&response, "content-type"), values(&response, "x-server")],
            expected
        );
    }
}

#[tokio::test]
async fn a_denied_location_cannot_be_reached_by_another_reading_of_the_path() {
    let proxy = serve(on_host("a", "location /actuator/ { deny all; }")).await;
    proxy.expect(["http://a.test/actuator;x/env -> 400", "http://a.test/x/..;/actuator/env -> 400"]).await;
}

#[tokio::test]
async fn on_a_host_of_patterns_a_plain_location_never_matches_and_its_author_is_told() {
    let snippet =
        "location /plain { deny all; }\nlocation ^~ /firm { deny all; }\nlocation ~ ^/re { deny all; }";
    let proxy = serve(on_host("a", snippet).annotate("nginx/use-regex", true)).await;
    proxy
        .expect(["http://a.test/plain -> app", "http://a.test/firm -> 403", "http://a.test/re -> 403"])
        .await;
    assert!(proxy.process.logged("line 1, `location`").await.contains("^~"));
}

#[tokio::test]
async fn the_oldest_server_snippet_is_the_hosts() {
    let younger = annotated("b", &[("server-snippet", "location /b { return 410; }")]).created(2);
    let older = on_host("a", "location /a { return 410; }").created(1);
    let proxy = serve((older, younger.host("a.test", ["Prefix /x -> app"]))).await;
    proxy.expect(["http://a.test/a -> 410", "http://a.test/b -> app"]).await;
    proxy.process.logged("shop/b: metadata.annotations[nginx.ingress.kubernetes.io/server-snippet]").await;
}

#[tokio::test]
async fn snippets_work_in_the_standard_dialect() {
    let site = on_host("a", "location ~ ^/api { deny all; } location /files/private { deny all; }")
        .annotate("nginx/configuration-snippet", "proxy_set_header X-Path $request_uri;")
        .host("a.test", ["Prefix /api -> api", "ImplementationSpecific /files/.* -> files"]);
    let proxy = postern().flags("--allow-snippets").serve(site).await;
    proxy.expect(["http://a.test/api -> 403", "http://a.test/files/private/x -> 403"]).await;
    let echo = proxy.get("http://a.test/files/x?y").await.echo();
    assert_eq!((&*echo.backend, echo.header("x-path")), ("files", Some("/files/x?y")));
}
