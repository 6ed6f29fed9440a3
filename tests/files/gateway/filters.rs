//! What a rule does to a request and its response.

use std::collections::BTreeSet;
use std::time::Duration;

use testkit::gateway::{route, rule};
use testkit::{Backend, Bare, Value, json};

use super::{edge, serve, site};

fn filters(filters: impl IntoIterator<Item = (&'static str, &'static str, Value)>) -> Value {
    let filters = filters.into_iter().map(|(kind, field, settings)| json!({"type": kind, field: settings}));
    json!({"filters": Vec::from_iter(filters)})
}

fn pairs(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

#[tokio::test]
async fn a_backends_header_rules_run_after_the_rules_own() {
    let modifiers = |value: &str, remove: &str| {
        let edits =
            json!({"set": pairs(&[("Set", value)]), "add": pairs(&[("Add", value)]), "remove": [remove]});
        filters([
            ("RequestHeaderModifier", "requestHeaderModifier", edits.clone()),
            ("ResponseHeaderModifier", "responseHeaderModifier", edits),
        ])
    };
    let mut rule = rule("-> app", modifiers("rule", "gone"));
    rule["backendRefs"][0]["filters"] = modifiers("backend", "content-type")["filters"].take();
    let proxy = serve(site([rule])).await;
    let response =
        proxy.get("http://a.test/").header("set", "client").header("add", "client").header("gone", 1).await;
    let echo = response.echo();
    assert_eq!((echo.header("set"), echo.header("gone")), (Some("backend"), None));
    assert_eq!(echo.header_values("add"), ["client", "rule", "backend"]);
    assert_eq!((response.header("set"), response.header("content-type")), (Some("backend"), None));
    assert_eq!(response.header_values("add"), ["rule", "backend"]);
}

#[tokio::test]
async fn a_redirect_replaces_only_the_parts_that_it_names() {
    let prefix = json!({"type": "ReplacePrefixMatch", "replacePrefixMatch": "/new"});
    let cases = [
        (json!({"scheme": "https"}), 302, "https://a.test/0/a%20b?q=1"),
        (json!({"hostname": "b.test", "statusCode": 308}), 308, "http://b.test/1/a%20b?q=1"),
        (json!({"port": 8443, "scheme": "https"}), 302, "https://a.test:8443/2/a%20b?q=1"),
        (json!({"port": 80, "path": prefix, "statusCode": 303}), 303, "http://a.test/new/a%20b?q=1"),
        (
            json!({"path": {"type": "ReplaceFullPath", "replaceFullPath": "/all"}}),
            302,
            "http://a.test/all?q=1",
        ),
    ];
    let rules = cases.iter().enumerate().map(|(number, (redirect, ..))| {
        rule(
            &format!("PathPrefix /{number} ->"),
            filters([("RequestRedirect", "requestRedirect", redirect.clone())]),
        )
    });
    let proxy = serve(site(rules)).await;
    for (number, (_, status, location)) in cases.into_iter().enumerate() {
        let response = proxy.get(&format!("http://a.test:1234/{number}/a%20b?q=1")).await;
        assert_eq!((response.status, response.header("location")), (status, Some(location)));
    }
}

#[tokio::test]
async fn a_rewrite_changes_the_host_and_path_and_keeps_the_query() {
    let rewrite = |settings| filters([("URLRewrite", "urlRewrite", settings)]);
    let strip =
        json!({"hostname": "inner.test", "path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": ""}});
    let whole = json!({"path": {"type": "ReplaceFullPath", "replaceFullPath": "/$1"}});
    let proxy = serve(site([
        rule("PathPrefix /strip/ -> app", rewrite(strip)),
        rule("Exact /whole -> app", rewrite(whole)),
    ]))
    .await;
    for (sent, target, host) in [
        ("/strip", "/", "inner.test"),
        ("/strip/a%2Fb?q", "/a%2Fb?q", "inner.test"),
        ("/whole?q", "/$1?q", "a.test"),
    ] {
        let echo = proxy.get(&format!("http://a.test{sent}")).await.echo();
        assert_eq!((&*echo.target, echo.header("host")), (target, Some(host)));
        assert_eq!(echo.header("x-forwarded-host"), Some("a.test"));
    }
}

#[tokio::test]
async fn each_backend_gets_its_share_and_an_invalid_ones_is_answered_with_500() {
    let split = |path: &str, other: Value| {
        let backends =
            json!([{"name": "app", "port": 80}, {"name": "never", "port": 80, "weight": 0}, other]);
        rule(&format!("PathPrefix {path} ->"), json!({"backendRefs": backends}))
    };
    let proxy = serve(site([
        split("/both", json!({"name": "second", "port": 80})),
        split("/missing", json!({"name": "missing", "port": 80})),
        split("/foreign", json!({"name": "foreign", "namespace": "bank", "port": 80})),
    ]))
    .await;
    for (path, other) in [("/both", "second"), ("/missing", "500"), ("/foreign", "500")] {
        let mut outcomes = BTreeSet::new();
        for _ in 0..64 {
            outcomes.insert(proxy.get(&format!("http://a.test{path}")).await.outcome());
        }
        assert_eq!(outcomes, ["app", other].map(String::from).into(), "{path}");
    }
    assert!(proxy.backend("foreign").requests().is_empty());
}

#[tokio::test]
async fn mirrors_get_their_share_of_requests_as_the_backend_does() {
    let [all, none] = ["all", "none"].map(Backend::start);
    let mirror = |name, percent| {
        (
            "RequestMirror",
            "requestMirror",
            json!({"backendRef": {"name": name, "port": 80}, "percent": percent}),
        )
    };
    let rewrite =
        json!({"hostname": "inner.test", "path": {"type": "ReplaceFullPath", "replaceFullPath": "/new"}});
    let rule = rule(
        "-> app",
        filters([mirror("none", 0), mirror("all", 100), ("URLRewrite", "urlRewrite", rewrite)]),
    );
    let proxy = serve((site([rule]), &all, &none)).await;
    for _ in 0..5 {
        assert_eq!(proxy.request("POST", "http://a.test/old?q").body("order").await.echo().body_bytes, 5);
    }
    all.received(5).await;
    let copy = &all.requests()[0];
    assert_eq!((&*copy.target, copy.header("host"), copy.body_bytes), ("/new?q", Some("inner.test"), 5));
    assert!(none.requests().is_empty());
}

#[tokio::test]
async fn a_grpc_call_is_mirrored_with_its_messages() {
    let copy = Backend::start("copy");
    let mirror =
        filters([("RequestMirror", "requestMirror", json!({"backendRef": {"name": "copy", "port": 80}}))]);
    let proxy =
        serve((edge(), route("GRPCRoute", "rpc", "edge", &[], [rule("-> app", mirror)]), &copy)).await;
    let call =
        proxy.request("POST", "http://a.test/shop.Cart/Add").h2().header("content-type", "application/grpc");
    assert_eq!(call.body(vec![7; 100_000]).await.echo().body_bytes, 100_000);
    copy.received(1).await;
    assert_eq!((copy.requests()[0].body_bytes, copy.requests()[0].header("te")), (100_000, Some("trailers")));
}

#[tokio::test]
async fn cors_answers_preflights_and_names_only_allowed_origins() {
    let cors = json!({
        "allowOrigins": ["https://*.app.test", "http://plain.test:80"],
        "allowCredentials": true,
        "allowMethods": ["*"],
        "allowHeaders": ["X-One", "X-Two"],
        "exposeHeaders": ["X-Cost"],
    });
    let proxy = serve(site([rule("-> app", filters([("CORS", "cors", cors)]))])).await;
    for (origin, is_allowed) in [
        ("https://a.b.app.test", true),
        ("http://plain.test", true),
        ("https://app.test", false),
        ("http://a.app.test", false),
        ("https://evil.test/.app.test", false),
    ] {
        let from = |method| proxy.request(method, "http://a.test/").header("origin", origin);
        let preflight = from("OPTIONS").header("access-control-request-method", "PUT").await;
        let allowed = |name: &str| preflight.header(&format!("access-control-allow-{name}"));
        let wanted = [origin, "PUT", "X-One, X-Two", "true"].map(|value| is_allowed.then_some(value));
        assert_eq!(
            (preflight.status, ["origin", "methods", "headers", "credentials"].map(allowed)),
            (204, wanted)
        );

        let response = from("OPTIONS").await;
        assert_eq!((&*response.outcome(), response.header("vary")), ("app", Some("Origin")));
        assert_eq!(response.header("access-control-expose-headers"), is_allowed.then_some("X-Cost"));
    }
}

#[tokio::test]
async fn a_timeout_covers_the_whole_response_and_zero_lifts_the_default() {
    let (held, slow, trickle) = (Backend::start("held"), Backend::start("slow"), Bare::start().await);
    held.behave(|behaviour| behaviour.hold = true);
    slow.behave(|behaviour| behaviour.delay = Duration::from_millis(600));
    let within = |field: &str, time: &str| json!({"timeouts": {field: time}});
    let rules = [
        rule("Exact /request -> held", within("request", "100ms")),
        rule("Exact /attempt -> held", within("backendRequest", "100ms")),
        rule("Exact /body -> trickle", within("request", "2s")),
        rule("Exact /usual -> held", json!({})),
        rule("Exact /patient -> slow", within("request", "0s")),
    ];
    let objects = (site(rules), &held, &slow, trickle.service_named("trickle"));
    let proxy = crate::postern().flags("--backend-timeout 200ms").serve(objects).await;
    let outcomes = ["request -> 504", "attempt -> 504", "usual -> 504", "patient -> slow"];
    proxy.expect(outcomes.map(|line| format!("http://a.test/{line}"))).await;

    let (cut, _backend) = tokio::join!(proxy.get("http://a.test/body").try_send(), async {
        let (mut backend, _) = trickle.request().await;
        backend.send("HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\nhalf").await;
        backend
    });
    assert!(cut.is_err());
    let line = proxy.access("/body").await;
    assert_eq!((&line["status"], &line["reason"]), (&json!(200), &json!("backend_timeout")));
}

#[tokio::test]
async fn a_listed_status_is_retried_but_never_for_a_post() {
    let failing = Backend::start("failing");
    failing.behave(|behaviour| behaviour.status = Some(503));
    let retry = |code| json!({"retry": {"codes": [code], "attempts": 3, "backoff": "1ms"}});
    let rules = [rule("Exact /listed -> failing", retry(503)), rule("Exact /other -> failing", retry(500))];
    let proxy = serve((site(rules), &failing)).await;
    for (method, path, attempts) in [("GET", "/listed", 4), ("GET", "/other", 1), ("POST", "/listed", 1)] {
        let before = failing.requests().len();
        assert_eq!(proxy.request(method, &format!("http://a.test{path}")).await.status, 503);
        assert_eq!(failing.requests().len() - before, attempts, "{method} {path}");
    }
}
