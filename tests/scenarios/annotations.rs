//! Redirects, header rules and prefix replacement.

use testkit::{Ingress, Postern, ingress, json};

use super::site;

async fn an_https_redirect_keeps_host_path_and_query_and_drops_the_port(postern: Postern) {
    let secure = |name: &str| {
        let host = format!("{name}.test");
        ingress(name).tls(name, [&*host]).host(&host, ["Prefix / -> app"])
    };
    let ingresses = [
        secure("ours").annotate("postern/https-redirect", true),
        secure("bridge").annotate("bridge/https-redirect", true),
        secure("moved")
            .annotate("postern/https-redirect", true)
            .annotate("postern/https-redirect-status-code", 301),
        secure("unasked"),
    ];
    let proxy = postern.serve(ingresses).await;
    for (host, status) in [("ours.test", 308), ("bridge.test", 302), ("moved.test", 301)] {
        let response = proxy.get(&format!("http://{host}:8080/a/?b=%20")).await;
        assert_eq!(
            (response.status, response.header("location")),
            (status, Some(&*format!("https://{host}/a/?b=%20")))
        );
    }
    proxy.expect(["https://ours.test/ -> app", "http://unasked.test/ -> app"]).await;
}

async fn header_rules_apply_in_both_directions(postern: Postern) {
    let request = json!({
        "set": [{"name": "X-Forwarded-Proto", "value": "https"}],
        "add": [{"name": "X-Trail", "value": "proxy"}],
        "remove": ["X-Debug"],
    });
    let response_rules =
        json!({"set": [{"name": "Cache-Control", "value": "no-store"}], "remove": ["X-Powered-By"]});
    let rules = site()
        .annotate("postern/request-headers", request)
        .annotate("bridge/response-headers", response_rules);
    let proxy = postern.serve(rules).await;
    let response = proxy
        .get("http://a.test/")
        .header("x-trail", "client")
        .header("x-debug", 1)
        .header("x-echo-header", "x-powered-by: PHP")
        .header("x-echo-header", "cache-control: public")
        .await;
    let echo = response.echo();
    assert_eq!((echo.header("x-forwarded-proto"), echo.header("x-debug")), (Some("https"), None));
    assert_eq!(echo.header_values("x-trail"), ["client", "proxy"]);
    assert_eq!((response.header("cache-control"), response.header("x-powered-by")), (Some("no-store"), None));
}

async fn invalid_header_rules_close_their_own_route(postern: Postern) {
    let invalid = [
        ("repeated-name", r#"{"set":[{"name":"X-A","value":"1"},{"name":"x-a","value":"2"}]}"#),
        ("repeated-field", r#"{"remove":["X-A"],"remove":["X-B"]}"#),
        ("line-break", r#"{"set":[{"name":"X-A","value":"1\r\nSet-Cookie: a=b"}]}"#),
        ("framing", r#"{"set":[{"name":"Content-Length","value":"0"}]}"#),
        ("not-json", "X-A: 1"),
    ];
    let ingresses = invalid.map(|(name, rules)| {
        ingress(name)
            .annotate("postern/request-headers", rules)
            .host("a.test", [format!("Prefix /{name} -> app")])
    });
    let proxy = postern.serve((site(), ingresses)).await;
    proxy.expect(invalid.map(|(name, _)| format!("http://a.test/{name} -> 503"))).await;
    proxy.expect(["http://a.test/ -> app"]).await;
}

async fn an_invalid_edit_keeps_the_last_valid_header_rules(postern: Postern) {
    let with = |rules: &str| -> Ingress { site().annotate("postern/request-headers", rules) };
    let mut proxy = postern.serve(with(r#"{"set":[{"name":"X-Env","value":"live"}]}"#)).await;
    proxy.apply(with("{")).await;
    assert_eq!(proxy.get("http://a.test/").await.echo().header("x-env"), Some("live"));
    proxy.metric("postern_last_good_in_use", |count| count == 1.0).await;
}

async fn a_prefix_is_replaced_and_the_rest_keeps_its_encoding(postern: Postern) {
    let replacing = |name: &str, with: &str| {
        ingress(name)
            .annotate("postern/replace-prefix", with)
            .host("a.test", [format!("Prefix /{name} -> app")])
    };
    let proxy = postern.serve([replacing("cart", "/"), replacing("old", "/api/v2")]).await;
    for (sent, received) in [
        ("/cart", "/"),
        ("/cart/item/2?n=1", "/item/2?n=1"),
        ("/cart/a%2Fb", "/a%2Fb"),
        ("/old", "/api/v2"),
        ("/old/", "/api/v2/"),
        ("/old/users", "/api/v2/users"),
    ] {
        assert_eq!(proxy.get(&format!("http://a.test{sent}")).await.echo().target, received);
    }
}

scenarios![
    an_https_redirect_keeps_host_path_and_query_and_drops_the_port,
    header_rules_apply_in_both_directions,
    invalid_header_rules_close_their_own_route,
    an_invalid_edit_keeps_the_last_valid_header_rules,
    a_prefix_is_replaced_and_the_rest_keeps_its_encoding,
];
