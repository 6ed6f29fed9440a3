//! The ConfigMap's `http-snippet`.

use testkit::{Objects, Proxy, Raw, Value};

use super::{on_host, on_path};
use crate::{check, configured, run, settings, site};

async fn serve(http: &str, objects: impl Objects) -> Proxy {
    configured().flags("--allow-snippets").serve((settings([("http-snippet", http)]), objects)).await
}

#[tokio::test]
async fn a_map_tries_names_then_patterns_then_its_default() {
    let http = r#"
        map $http_user_agent $kind { default other; Curl tool; ~*^bot/(\d+) "bot-$1"; "" nameless; }
        map $kind $is_refused { ~^bot 1; }
        map $host $site { hostnames; *.test wild; .b.test b; }"#;
    let snippet = "proxy_set_header X-Kind $kind; proxy_set_header X-Site $site;";
    let sites =
        [on_path("a", snippet), on_path("b", snippet), on_host("c", "if ($is_refused) { return 403; }")];
    let proxy = serve(http, sites).await;
    for (agent, kind) in [("curl", "tool"), ("Bot/7", "bot-7"), ("", "nameless"), ("curl/8", "other")] {
        let echo = proxy.get("http://a.test/").header("user-agent", agent).await.echo();
        assert_eq!((echo.header("x-kind"), echo.header("x-site")), (Some(kind), Some("wild")));
        let outcome = proxy.get("http://c.test/").header("user-agent", agent).await.outcome();
        assert_eq!(outcome, if kind == "bot-7" { "403" } else { "app" });
    }
    assert_eq!(proxy.get("http://b.test/").await.echo().header("x-site"), Some("b"));
}

#[tokio::test]
async fn a_geo_takes_the_narrowest_network_and_no_forged_address() {
    let http = "geo $outside { default 1; 127.0.0.0/24 0; 127.0.0.9 1; }";
    let proxy = serve(http, on_host("a", "if ($outside) { return 403; }")).await;
    for (source, outcome) in [([127, 0, 0, 2], "app"), ([127, 0, 0, 9], "403"), ([127, 0, 1, 1], "403")] {
        let request = proxy.get("http://a.test/").source(source).header("x-forwarded-for", "127.0.0.2");
        assert_eq!(request.await.outcome(), outcome);
    }
}

#[tokio::test]
async fn a_zone_counts_by_its_key_across_hosts_and_outlives_a_change() {
    let http = "limit_req_zone $http_x_key zone=api:10m rate=1r/m; limit_req_status 429;";
    let limited = |name| on_path(name, "limit_req zone=api burst=1 nodelay;");
    let mut proxy = serve(http, [limited("a"), limited("b")]).await;
    let get = async |proxy: &Proxy, host, key| {
        proxy.get(&format!("http://{host}.test/")).header("x-key", key).await.outcome()
    };
    for (host, key, outcome) in
        [("a", "k", "app"), ("b", "k", "app"), ("a", "k", "429"), ("a", "other", "app")]
    {
        assert_eq!(get(&proxy, host, key).await, outcome);
    }
    proxy.apply((settings([("http-snippet", http)]), [limited("a"), limited("c"), site("free", &[])])).await;
    assert_eq!([get(&proxy, "c", "k").await, get(&proxy, "free", "k").await], ["429", "app"]);
    proxy.expect(["http://a.test/ -> app"; 3]).await;
}

#[tokio::test]
async fn limit_conn_counts_requests_in_flight() {
    let proxy =
        serve("limit_conn_zone $binary_remote_addr zone=each:1m;", on_path("a", "limit_conn each 1;")).await;
    let app = proxy.backend("app");
    app.behave(|it| it.hold = true);
    let first = tokio::spawn(proxy.get("http://a.test/").try_send());
    app.received(1).await;
    proxy.expect(["http://a.test/ -> 503"]).await;
    app.behave(|it| it.hold = false);
    assert_eq!(first.await.unwrap().unwrap().outcome(), "app");
    proxy.expect_soon("http://a.test/ -> app").await;
}

#[tokio::test]
async fn what_nothing_defines_closes_the_route_and_a_cache_only_warns() {
    let http = "proxy_cache_path /tmp/cache keys_zone=static:2m;";
    let sites = [
        on_path("zone", "limit_req zone=absent;"),
        on_path("variable", "if ($absent) { return 403; }"),
        on_path("cached", "proxy_cache static; proxy_cache_valid 200 1h;"),
    ];
    let proxy = serve(http, &sites).await;
    proxy.expect(["http://zone.test/ -> 503", "http://variable.test/ -> 503"]).await;
    proxy.expect(["http://cached.test/ -> app"; 2]).await;
    assert_eq!(proxy.backend("app").requests().len(), 2);
    let found =
        check((settings([("http-snippet", http)]), &sites), "--allow-snippets --configmap edge/settings");
    assert!(
        found.iter().any(|it| it.contains("shop/cached") && it.contains("[snippet_notice]")),
        "{found:#?}"
    );
}

#[test]
fn the_server_of_the_aws_manifest_redirects_on_its_own_port() {
    testkit::in_own_network(async {
        let http = "server {\n  listen 2443;\n  return 308 https://$host$request_uri;\n}";
        let proxy = serve(http, site("a", &[])).await;
        let mut client = Raw::connect(([127, 0, 0, 1], 2443).into()).await;
        client.send("GET /x?y HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n").await;
        let response = client.read_to_end().await.to_lowercase();
        assert!(
            response.starts_with("http/1.1 308 ") && response.contains("location: https://a.test/x?y\r\n"),
            "{response}"
        );
        proxy.expect(["http://a.test/ -> app"]).await;

        let objects = (settings([("http-snippet", http)]), site("a", &[]));
        let output = run(
            &objects,
            "explain http://a.test:2443/x -o json --dialect ingress-nginx --configmap edge/settings",
        );
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["location"], "https://a.test/x");
        let found = check(&objects, "--configmap edge/settings --http-port 2443");
        assert!(found.iter().any(|it| it.contains("[port_not_served]")), "{found:#?}");
    });
}
