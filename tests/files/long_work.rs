//! One host's slow work does not hold up another host on the same worker.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use futures_util::future::join_all;
use testkit::gateway::{gateway, http_route, listener, rule};
use testkit::{Ingress, Objects, Postern, Proxy, Raw, config_map, ingress, json, secret};

use crate::postern;

/// No automaton of a usable size can remember the last 2,000 letters, so each letter costs thousands of steps.
const HEAVY: &str = "([ab]*)a[ab]{2000}c";

#[tokio::test]
async fn a_heavy_pattern_holds_up_no_other_host_wherever_it_is_written() {
    let on = |name: &str| ingress(name).host(&format!("{name}.test"), ["Prefix / -> app"]);
    let paths = |name: &str, paths: Vec<String>| {
        let paths = paths.iter().map(|path| format!("ImplementationSpecific {path} -> app"));
        ingress(name).host(&format!("{name}.test"), paths)
    };
    let snippet = |name, text: String| on(name).annotate("nginx/configuration-snippet", text);
    let canary = ingress("next").host("canary.test", ["Prefix / -> next"]).annotate("nginx/canary", true);
    let header =
        json!({"matches": [{"headers": [{"name": "x-text", "type": "RegularExpression", "value": HEAVY}]}]});
    let cases = [
        ("path", paths("path", vec![format!("/{HEAVY}")]).objects()),
        (
            "many",
            paths("many", (100..130).map(|count| format!("/[ab]*a[ab]{{{count}}}c")).collect()).objects(),
        ),
        ("backtrack", paths("backtrack", vec![r"/(?:(?=([ab]*)c)[ab])*\1c".into()]).objects()),
        ("rewrite", snippet("rewrite", format!("rewrite '^/{HEAVY}' /x break;")).objects()),
        ("if", snippet("if", format!("if ($http_x_text ~ '^{HEAVY}') {{ return 403; }}")).objects()),
        (
            "canary",
            (
                on("canary"),
                canary
                    .annotate("nginx/canary-by-header", "x-text")
                    .annotate("nginx/canary-by-header-pattern", format!("^{HEAVY}")),
            )
                .objects(),
        ),
        (
            "route",
            (
                gateway("edge", [listener("http HTTP 80")]),
                http_route("route", "edge", &["route.test"], [rule("-> app", header)]),
            )
                .objects(),
        ),
    ];
    let text = letters(30_000) + "c";
    for (name, objects) in cases {
        let proxy = one_worker().flags("--allow-snippets").serve((quiet(), objects)).await;
        let mut heavy = Raw::connect(proxy.http).await;
        heavy.send(format!("GET /{text} HTTP/1.1\r\nHost: {name}.test\r\nX-Text: {text}\r\n\r\n")).await;
        assert_quiet_host_goes_first(&proxy, name).await;
    }
}

#[tokio::test]
async fn a_match_that_leaves_the_worker_routes_and_rewrites_as_any_other() {
    let paths = ["/[ab]*z[ab]{500} -> other", "/x/(a*)[ab]{500}(c)$ -> app", r"/y/(a|aa)+\1(?=b) -> other"];
    let site = ingress("site").host("a.test", paths.map(|path| format!("ImplementationSpecific {path}")));
    let snippet =
        "set $seen $seen-once; rewrite '^/x/(a*)[ab]{500}c' /$1 break; proxy_set_header X-Seen $seen;";
    let site = site.annotate("nginx/configuration-snippet", format!("set $seen start; {snippet}"));
    let proxy = one_worker().flags("--allow-snippets").serve(site).await;
    let long = "a".repeat(5000);
    let echo = proxy.get(&format!("http://a.test/x/{long}{}c", "b".repeat(500))).await.echo();
    assert_eq!(
        (&*echo.backend, &echo.target[1..], echo.header("x-seen")),
        ("app", &*long, Some("start-once"))
    );
    proxy
        .expect([
            format!("http://a.test/x/{long}d -> 404"),
            format!("http://a.test/y/{}!b -> 500", &long[..60]),
        ])
        .await;
}

#[tokio::test]
async fn compression_holds_up_no_other_host_and_its_slices_make_the_whole_body() {
    let settings = config_map("settings", [("use-gzip", "true"), ("gzip-level", "9"), ("gzip-types", "*")]);
    let site = ingress("site").host("gzip.test", ["Prefix / -> app"]).host("large.test", ["Prefix / -> app"]);
    let postern = one_worker().flags("--dialect ingress-nginx --configmap shop/settings");
    let proxy = postern.serve((quiet(), site, settings)).await;
    let download = proxy.get("http://gzip.test/").header("accept-encoding", "gzip");
    let download = download.header("x-echo-header", "content-type: text/html");

    let text = letters(40_000);
    proxy.backend("app").behave(|behaviour| behaviour.body = Some(text.clone().into()));
    for response in join_all([download.clone(), download.clone().h2()].map(IntoFuture::into_future)).await {
        let mut unpacked = String::new();
        GzDecoder::new(&*response.body).read_to_string(&mut unpacked).unwrap();
        assert!(unpacked == text);
    }

    proxy.backend("app").behave(|behaviour| behaviour.body = Some(letters(4 << 20).into()));
    let download = proxy.get("http://large.test/").header("accept-encoding", "gzip");
    for _ in 0..8 {
        tokio::spawn(download.clone().header("x-echo-header", "content-type: text/html").try_send());
    }
    proxy.backend("app").received(10).await;
    assert_quiet_host_goes_first(&proxy, "large").await;
}

#[tokio::test]
async fn a_flood_of_costly_wrong_passwords_neither_delays_nor_refuses_another_hosts_login() {
    let guarded =
        |site: Ingress, name| site.annotate("nginx/auth-type", "basic").annotate("nginx/auth-secret", name);
    let costly = format!("ann:$2y$15${}", ".".repeat(53));
    let secrets = (
        secret("costly", [("auth", &*costly)]),
        secret("usual", [("auth", "ann:$apr1$postern$j3dd1Th7ZiX1krXtx5E8j1")]),
    );
    let flooded = guarded(ingress("flooded").host("flooded.test", ["Prefix / -> app"]), "costly");
    let proxy = one_worker().serve((flooded, guarded(quiet(), "usual"), secrets)).await;
    let basic = |credentials| format!("Basic {}", BASE64_STANDARD.encode(credentials));

    let wrong = proxy.get("http://flooded.test/").header("authorization", basic("ann:wrong"));
    for _ in 0..520 {
        tokio::spawn(wrong.clone().try_send());
    }
    proxy.metric(r#"postern_requests_total{reason="auth_busy"}"#, |count| count > 0.0).await;
    let login = proxy.get("http://quiet.test/").header("authorization", basic("ann:secret"));
    assert_eq!(login.await.outcome(), "calm");
    let checked = proxy.metrics().await.get(r#"postern_requests_total{host="flooded.test",status="401"}"#);
    assert!(checked.unwrap_or_default() < 100.0, "the login waited behind the flood");
}

fn one_worker() -> Postern {
    postern().flags("--workers 1")
}

fn quiet() -> Ingress {
    ingress("quiet").host("quiet.test", ["Prefix / -> calm"])
}

/// Many requests in a row are answered before any for `NAME.test` is.
async fn assert_quiet_host_goes_first(proxy: &Proxy, name: &str) {
    proxy.expect(["http://quiet.test/ -> calm"; 20]).await;
    let finished = proxy.metrics().await.get(&format!(r#"postern_requests_total{{host="{name}.test"}}"#));
    assert_eq!(finished, None, "{name}");
}

/// The worst text for the heavy pattern, and for gzip.
fn letters(count: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(0);
    (0..count).map(|_| if rng.bool() { 'a' } else { 'b' }).collect()
}
