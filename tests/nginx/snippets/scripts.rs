//! `return`, `rewrite`, `if` and `set`, and the settings of a path.

use std::sync::Arc;

use rustls::crypto::aws_lc_rs;
use rustls::server::ResolvesServerCertUsingSni;
use rustls::sign::CertifiedKey;
use testkit::{Backend, Certificate};

use super::{expect, on_host, on_path, serve, summary, values};
use crate::annotated;

#[tokio::test]
async fn return_redirects_or_answers() {
    let canonical = "if ($host != 'www.a.test') { return 308 https://www.$host$request_uri; }";
    let sites = [
        on_host("a", canonical),
        on_path("url", "return https://b.test/;"),
        on_path("path", "return 301 /new;"),
        on_path("relative", "absolute_redirect off; return 301 /new;"),
        on_path("text", r#"default_type application/json; return 200 '{"host": "$host"}\n';"#),
        on_path("gone", "return 410;"),
    ];
    let proxy = serve(sites).await;
    let lines = [
        "http://a.test/x%2F?y -> 308 https://www.a.test/x%2F?y",
        "http://url.test/x?y -> 302 https://b.test/",
        "http://path.test/x?y -> 301 http://path.test/new",
        "http://relative.test/ -> 301 /new",
        "http://gone.test/ -> 410",
    ];
    expect(&proxy, &lines).await;
    let response = proxy.get("http://text.test/").await;
    assert_eq!(response.text(), "{\"host\": \"text.test\"}\n");
    assert_eq!(values(&response, "content-type"), "application/json");
}

#[tokio::test]
async fn each_rewrite_flag_does_what_it_does_in_nginx() {
    let snippet = r"
        rewrite ^/moved/(.*) /new/$1 permanent;
        rewrite ^(/docs)$ $1/ redirect;
        rewrite ^/away(.*) https://b.test$1?from=a? last;
        rewrite ^/strip/(.*) /$1 break;
        rewrite ^/again/(.*) /other/$1 last;
        rewrite ^/query/(?<item>\w+) /find?item=$item break;
        rewrite ^/first /second;
        rewrite ^/second /other/third;
        rewrite ^/loop /loop last;";
    let other = annotated("other", &[]).host("a.test", ["Prefix /other -> other"]);
    let proxy = serve((on_path("a", snippet), other)).await;
    let lines = [
        "http://a.test/moved/x?q -> 301 http://a.test/new/x?q",
        "http://a.test/docs -> 302 http://a.test/docs/",
        "http://a.test/away/x?q -> 302 https://b.test/x?from=a",
        "http://a.test/strip/other/a%20b?q -> app /other/a%20b?q",
        "http://a.test/again/x?q -> other /other/x?q",
        "http://a.test/query/hat?q -> app /find?item=hat&q",
        "http://a.test/first -> other /other/third",
        "http://a.test/loop -> 500",
        "http://a.test/STRIP/a%2Fb -> app /STRIP/a%2Fb",
    ];
    expect(&proxy, &lines).await;
}

#[tokio::test]
async fn a_servers_rewrite_runs_before_a_path_is_chosen_and_meets_that_paths_rules() {
    let guarded = annotated("guarded", &[("allowlist-source-range", "192.0.2.0/24")]);
    let site = on_host("a", "rewrite ^/v1/(.*) /$1 break;").host("a.test", ["Prefix /api -> api"]);
    let proxy = serve((site, guarded.host("a.test", ["Prefix /admin -> app"]))).await;
    expect(&proxy, &["http://a.test/v1/api/x?q -> api /api/x?q", "http://a.test/v1/admin -> 403"]).await;
}

#[tokio::test]
async fn a_snippet_runs_before_rewrite_target() {
    let annotations = [("rewrite-target", "/$2"), ("configuration-snippet", "rewrite ^(/ui)$ $1/ redirect;")];
    let site = annotated("a", &annotations).host("a.test", ["ImplementationSpecific /ui(/|$)(.*) -> app"]);
    let proxy = serve(site).await;
    expect(&proxy, &["http://a.test/ui -> 302 http://a.test/ui/", "http://a.test/ui/x -> app /x"]).await;
}

#[tokio::test]
async fn every_operator_tests_its_variable() {
    let snippet = r#"
        if ($arg_set) { return 401; }
        if ( $arg_is = "a" ) { return 402; }
        if ($http_user_agent ~* (bot|spider)) { return 403; }
        if ($uri ~ ^/Case) { return 404; }
        if ($request_method !~ ^(GET|POST)$) { return 405; }
        set $both "";
        if ($arg_x) { set $both x; }
        if ($arg_y) { set $both "${both}y"; }
        if ($both = xy) { return 406; }"#;
    let proxy = serve(on_path("a", snippet)).await;
    let lines = [
        "http://a.test/?set=1 -> 401",
        "http://a.test/?set=0&is=A -> app",
        "http://a.test/?is=a -> 402",
        "http://a.test/Case -> 404",
        "http://a.test/case?y=1 -> app",
        "http://a.test/?x=1&y=1 -> 406",
    ];
    proxy.expect(lines).await;
    assert_eq!(proxy.get("http://a.test/").header("user-agent", "A-Bot").await.status, 403);
    assert_eq!(proxy.request("PUT", "http://a.test/").await.status, 405);
}

#[tokio::test]
async fn a_hand_written_preflight_is_answered_with_its_headers() {
    let snippet = "if ($request_method = 'OPTIONS') {
            add_header Access-Control-Allow-Origin $http_origin;
            add_header Content-Length 0;
            return 204;
        }";
    let proxy = serve(on_path("a", snippet)).await;
    for (method, expected) in [("OPTIONS", ["204", "https://b.test"]), ("GET", ["app /", ""])] {
        let response = proxy.request(method, "http://a.test/").header("origin", "https://b.test").await;
        assert_eq!([summary(&response), values(&response, "access-control-allow-origin")], expected);
    }
}

#[tokio::test]
async fn variables_and_named_groups_pass_from_the_host_and_the_path() {
    let annotations = [
        ("use-regex", "true"),
        ("server-snippet", r"if ($host ~ ^(?<Tenant>\w+)\.) { set $first $1; } if ($uri ~ (.)) { }"),
        ("configuration-snippet", "proxy_set_header X-Seen '$tenant $first $item';"),
    ];
    let site =
        annotated("a", &annotations).host("*.a.test", [r"ImplementationSpecific /items/(?<item>\d+) -> app"]);
    let proxy = serve(site).await;
    assert_eq!(proxy.get("http://blue.a.test/items/7").await.echo().header("x-seen"), Some("blue blue 7"));
}

#[tokio::test]
async fn a_paths_body_limit_and_timeout_apply_and_a_servers_do_not() {
    let snippet = "client_max_body_size 1k; proxy_read_timeout 100ms; large_client_header_buffers 4 64k;";
    let proxy = serve([on_path("path", snippet), on_host("host", snippet)]).await;
    let upload = async |url| proxy.request("POST", url).body(vec![0; 1025]).await.outcome();
    assert_eq!([upload("http://path.test/").await, upload("http://host.test/").await], ["413", "app"]);
    proxy.process.logged("use the `proxy-body-size` annotation").await;
    proxy.process.logged("`large-client-header-buffers`").await;

    proxy.backend("app").behave(|behaviour| behaviour.hold = true);
    proxy.expect(["http://path.test/ -> 504"]).await;
}

#[tokio::test]
async fn proxy_ssl_name_is_sent_as_sni_when_asked() {
    let (server, provider) = (Certificate::new(["a.test"]), aws_lc_rs::default_provider());
    let mut by_name = ResolvesServerCertUsingSni::new();
    let key = CertifiedKey::from_der(vec![server.der.clone()], server.key(), &provider).unwrap();
    by_name.add("a.test", key).unwrap();
    let mut config = server.server_config();
    config.cert_resolver = Arc::new(by_name);
    let app = Backend::start_at("app", (testkit::pod_address(), 0).into(), Some(config));
    let sites = [
        on_path("a", "proxy_ssl_server_name on; proxy_ssl_name $host; proxy_ssl_verify off;"),
        on_host("fixed", "proxy_ssl_server_name on; proxy_ssl_name a.test;"),
        on_path("other", "proxy_ssl_server_name on; proxy_ssl_name $host;"),
        on_path("unsent", "proxy_ssl_name a.test;"),
    ];
    let proxy = serve((sites.map(|site| site.annotate("nginx/backend-protocol", "HTTPS")), &app)).await;
    let lines = [
        "http://a.test/ -> app",
        "http://fixed.test/ -> app",
        "http://other.test/ -> 502",
        "http://unsent.test/ -> 502",
    ];
    proxy.expect(lines).await;
}
