//! Directives that a path takes from its host, and a host from the ConfigMap.

use testkit::{Certificate, TLS12, TLS13};

use super::{on_host, on_path, serve, values};
use crate::{configured, settings, site};

#[tokio::test]
async fn odd_header_names_pass_only_where_asked_and_never_pose_as_ours() {
    let sites = [
        site("plain", &[]),
        on_host("scores", "underscores_in_headers on;"),
        on_host("s3", "ignore_invalid_headers off;"),
    ];
    let everywhere =
        configured().serve((settings([("ignore-invalid-headers", "false")]), site("s3", &[]))).await;
    let proxy = serve(sites).await;
    let names = ["x-amz-meta-my_key", "x.dotted", "x_forwarded_for"];
    for (proxy, host, count) in
        [(&proxy, "plain", 0), (&proxy, "scores", 1), (&proxy, "s3", 2), (&everywhere, "s3", 2)]
    {
        let request = proxy.get(&format!("http://{host}.test/"));
        let echo = names.iter().fold(request, |it, name| it.header(name, "v")).await.echo();
        assert_eq!(
            Vec::from_iter(names.into_iter().filter(|name| echo.header(name).is_some())),
            names[..count],
            "{host}"
        );
    }
}

#[tokio::test]
async fn set_real_ip_from_believes_only_the_listed_peers() {
    let snippet = "set_real_ip_from 127.0.0.2; real_ip_header CF-Connecting-IP;";
    let proxy =
        serve(site("a", &[("server-snippet", snippet), ("whitelist-source-range", "192.0.2.7")])).await;
    let from =
        |source: [u8; 4]| proxy.get("http://a.test/").source(source).header("cf-connecting-ip", "192.0.2.7");
    assert_eq!(from([127, 0, 0, 2]).await.echo().header("x-real-ip"), Some("192.0.2.7"));
    assert_eq!(from([127, 0, 0, 3]).await.status, 403);
}

#[tokio::test]
async fn cookie_flags_are_set_by_the_first_rule_that_names_the_cookie() {
    let proxy =
        serve(on_path("a", "proxy_cookie_flags open nosecure; proxy_cookie_flags ~ secure samesite=strict;"))
            .await;
    let request = proxy.get("http://a.test/").header("x-echo-header", "set-cookie: open=1; Secure; Path=/");
    let response = request.header("x-echo-header", "set-cookie: id=2; SameSite=None").await;
    let cookies = response.header_values("set-cookie");
    assert_eq!(cookies[0], "open=1; Path=/");
    let mut attributes = Vec::from_iter(cookies[1].split("; "));
    attributes.sort();
    assert_eq!(attributes, ["SameSite=Strict", "Secure", "id=2"]);
}

#[tokio::test]
async fn a_charset_is_added_only_to_text_that_has_none() {
    let proxy = serve(on_host("a", "charset utf-8;")).await;
    let cases = [
        ("text/html", "text/html; charset=utf-8"),
        ("text/html; charset=koi8-r", "text/html; charset=koi8-r"),
        ("image/png", "image/png"),
    ];
    for (sent, got) in cases {
        proxy.backend("app").behave(|it| it.headers = vec![("content-type".into(), sent.into())]);
        assert_eq!(values(&proxy.get("http://a.test/").await, "content-type"), got);
    }
}

#[tokio::test]
async fn ssl_protocols_holds_for_its_own_host() {
    let secure = |name: &str, snippet| on_host(name, snippet).tls("tls", [&*format!("{name}.test")]);
    let certificate = Certificate::new(["new.test", "any.test"]).secret("tls");
    let proxy = serve(([secure("new", "ssl_protocols TLSv1.3;"), secure("any", "")], certificate)).await;
    for (host, version, connects) in [("new", &TLS13, true), ("new", &TLS12, false), ("any", &TLS12, true)] {
        let response = proxy.get(&format!("https://{host}.test/")).tls_version(version).try_send().await;
        assert_eq!(response.is_ok_and(|it| it.outcome() == "app"), connects, "{host}");
    }
}

#[tokio::test]
async fn a_response_can_name_its_endpoint_and_lose_headers_by_a_wildcard() {
    let snippet = "add_header X-Pod '$upstream_addr $upstream_status'; add_header X-Time $request_time; more_clear_headers X-Debug-*;";
    let proxy = serve(on_path("a", snippet)).await;
    let response = proxy.get("http://a.test/").header("x-echo-header", "x-debug-user: ann").await;
    assert_eq!(values(&response, "x-pod"), format!("{} 200", proxy.backend("app").address));
    assert!(values(&response, "x-time").parse::<f64>().is_ok() && response.header("x-debug-user").is_none());
}
