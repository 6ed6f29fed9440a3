//! `explain` for Gateways.

use testkit::gateway::{gateway, gateway_class, http_route, listener, route, rule, rules};
use testkit::{Authority, Certificate, Objects, Postern, Value, ingress, json};

use super::{asking, each, edge, header, mirrors, rewrites, sets_header, validating};
use crate::BINARY;
use crate::command::{run, run_on};

fn explain(objects: impl Objects, line: &str) -> Value {
    let ran = run_on(objects, &format!("explain {line} -o json"));
    assert_eq!(ran.status, 0, "{ran:?}");
    ran.json()
}

/// The first backend's Service, or the status.
fn outcome(found: &Value) -> String {
    let service = found["backends"][0]["service"].as_str().filter(|_| found["outcome"] == "forward");
    service.map_or(found["status"].to_string(), str::to_owned)
}

#[test]
fn a_rule_that_lost_says_which_condition_or_criterion_it_lost_by() {
    let query = asking(json!({"queryParams": [{"name": "debug", "value": "1"}]}));
    let written = [
        rule("PathPrefix /a -> plain", json!({})),
        rule("PathPrefix /a -> post", asking(json!({"method": "POST"}))),
        rule("PathPrefix /a -> next", header("x-v", "2")),
        rule("PathPrefix /a -> debug", query),
        rule("RegularExpression /a/[0-9]+ -> item", json!({})),
    ];
    let site = (edge(["http HTTP 80"]), http_route("app", "edge", &["a.test"], written));
    let found = explain(&site, "a.test/a -H x-v:3");
    assert_eq!(
        json!([outcome(&found), found["rule"]["field"], found["rule"]["line"]]),
        json!(["plain", "spec.rules[0].matches[0]", 4])
    );
    assert_eq!(
        json!([found["listener"]["gateway"], found["listener"]["name"], found["listener"]["port"]]),
        json!(["shop/edge", "http", 80])
    );
    assert_eq!(
        each(&found["near_misses"], "why"),
        [
            "`/a/[0-9]+` needs a slash after `/a`",
            "the method is GET",
            "the header `x-v` has another value",
            "the request has no parameter `debug`"
        ]
    );
    for (request, winner, why) in [
        ("a.test/a -X POST -H x-v:2", "post", "a match that names a method comes first"),
        ("a.test/a?debug=1 -H x-v:2", "next", "a match with more headers comes first"),
        ("a.test/a?debug=%31", "debug", "a match with more query parameters comes first"),
        ("a.test/a/7", "item", "a regex comes before any PathPrefix"),
    ] {
        let found = explain(&site, request);
        assert_eq!(outcome(&found), winner);
        assert_eq!(
            each(&found["near_misses"], "why").last().unwrap().strip_prefix("it also matches, but "),
            Some(why)
        );
    }
}

#[test]
fn the_choice_of_a_listener_and_a_host_is_explained() {
    let site = (
        edge(["any HTTP 80", "inner HTTP 80 *.inner.test"]),
        http_route("exact", "edge/any", &["a.x.test", "both.test"], rules(["PathPrefix /a -> exact"])),
        http_route("wild", "edge/any", &["*.x.test", "b.inner.test"], rules(["PathPrefix / -> wild"])),
        ingress("old").host("both.test", ["Prefix / -> old"]).host("*.x.test", ["Prefix /a -> old"]),
    );
    let fallen = explain(&site, "a.x.test/b");
    assert_eq!(outcome(&fallen), "wild");
    assert!(
        fallen["host"]["why"]
            .as_str()
            .unwrap()
            .ends_with("no rule of `a.x.test` matches, so the request falls through")
    );
    for (url, winner, why) in [
        ("a.x.test/a", "exact", "it also matches, but `a.x.test` is the more specific host"),
        ("a.x.test/a", "exact", "Gateway shop/edge has `a.x.test` on the shared socket"),
        ("both.test/a", "old", "an Ingress has `both.test` on the shared socket"),
        (
            "b.inner.test/",
            "404",
            "it is attached to the listener `any`, but `inner` has the more specific hostname",
        ),
        ("x.test/", "404", "`**.x.test` needs one more label"),
        (
            "https://b.inner.test/",
            "404",
            "it is attached to the listener `any` of Gateway shop/edge, on port 80",
        ),
    ] {
        let found = explain(&site, url);
        assert_eq!(outcome(&found), winner, "{url}");
        assert!(each(&found["near_misses"], "why").iter().any(|it| it.starts_with(why)), "{url}: {found:#}");
    }
    let of_ingress = explain(&site, "both.test/a");
    assert_eq!(json!([of_ingress["listener"], of_ingress["rule"]["dialect"]]), json!([null, "standard"]));
    assert_eq!(explain(&site, "both.test/a --dialect ingress-nginx")["rule"]["dialect"], "ingress-nginx");
}

#[test]
fn every_filter_and_each_backends_share_is_shown() {
    let cors =
        json!({"type": "CORS", "cors": {"allowOrigins": ["https://*.a.test"], "allowMethods": ["PUT"]}});
    let forward = json!({
        "filters": [rewrites("ReplaceFullPath", "/new"), mirrors("copy", 25), cors],
        "timeouts": {"request": "10s", "backendRequest": "2s"},
        "retry": {"codes": [503], "attempts": 1, "backoff": "50ms"},
        "backendRefs": [
            {"name": "far", "namespace": "other", "port": 80},
            {"name": "app", "port": 80, "weight": 3, "filters": [sets_header("x-api-key", "hunter2")]},
        ],
    });
    let redirect =
        json!({"type": "RequestRedirect", "requestRedirect": {"hostname": "b.test", "statusCode": 301}});
    let refused = json!({"backendRefs": [{"name": "far", "namespace": "other", "port": 80}]});
    let written = [
        rule("PathPrefix / ->", forward),
        rule("Exact /moved ->", json!({"filters": [redirect]})),
        rule("Exact /refused ->", refused),
    ];
    let site = (edge(["http HTTP 80", "alt HTTP 8081"]), http_route("app", "edge", &[], written));
    let text = run_on(&site, "explain a.test/x?q").stdout;
    for line in [
        "goes to a 500 or shop/app:80 as /new?q",
        "CORS: allows https://*.a.test; allow-methods PUT; max-age 5",
        "replace path: with `/new`",
        "mirror: a copy of 25 in 100 goes to shop/copy:80  [decided at run time]",
        "timeouts: request 10s, each attempt 2s",
        "retries: at most 2 attempts, also after 503, 50ms apart",
        "other/far:80, HTTP/1.1, weight 1 of 4",
        "500 (invalid_backend)",
        "500 for now (no_service)",
        "request headers: set x-api-key",
        "x-api-key: (hidden)",
        "no ReferenceGrant allows the Service `other/far`",
    ] {
        assert!(text.contains(line), "{line:?} in {text}");
    }
    assert_eq!(explain(&site, "a.test/moved")["location"], "http://b.test/moved");
    assert_eq!(explain(&site, "a.test:8081/moved")["location"], "http://b.test:8081/moved");
    let refused = explain(&site, "a.test/refused");
    assert_eq!(
        json!([refused["outcome"], refused["status"], refused["backends"][0]["service"]]),
        json!(["respond", 500, "far"])
    );
}

#[test]
fn a_listeners_tls_is_shown_even_without_its_secret() {
    let site = (
        validating(
            edge([
                "web HTTPS 443 a.test",
                "raw TLS 443 *.db.test",
                "alt HTTPS 8444 a.test",
                "bare HTTPS 443 bare.test",
            ]),
            &Authority::new("ca"),
        ),
        http_route("app", "edge", &[], rules(["-> app"])),
        route("TLSRoute", "db", "edge", &["one.db.test"], rules(["-> db"])),
    );
    let unseen = run_on(&site, "explain https://a.test/").stdout;
    assert!(
        unseen.contains("goes to shop/app:80") && unseen.contains("whose Secret was not seen"),
        "{unseen}"
    );

    let site = (site, ["web", "alt"].map(|name| Certificate::new(["a.test"]).secret(name)));
    let found = explain(&site, "https://a.test:8444/");
    assert_eq!(
        json!([found["certificate"]["secret"], found["certificate"]["covers_host"]]),
        json!(["shop/alt", true])
    );
    assert_eq!(each(&found["policies"], "effect"), ["a valid one is required"]);
    let relayed = explain(&site, "https://one.db.test/x");
    assert_eq!(
        json!([
            outcome(&relayed),
            relayed["backends"][0]["protocol"],
            relayed["rule"]["object"],
            relayed["certificate"]
        ]),
        json!(["db", "TLS passthrough", "TLSRoute shop/db", null])
    );
    for (url, why) in [
        ("https://two.db.test/", "no TLSRoute has this host name"),
        ("https://b.test:8444/", "no listener on the port 8444 has this host name"),
        ("http://a.test:8444/", "speak only TLS"),
        ("https://bare.test/", "the listener `bare` has this host name, and cannot be served"),
    ] {
        let found = explain(&site, url);
        assert_eq!(
            json!([found["outcome"], found["status"], found["reason"]]),
            json!(["respond", 0, "no_connection"])
        );
        assert!(found["notes"][0].as_str().unwrap().ends_with(why), "{found:#}");
    }
}

#[test]
fn the_port_and_the_gateway_choose_the_socket() {
    let own = |name: &str, hosts: &[&str]| {
        (
            gateway(name, [listener("http HTTP 80")]),
            http_route(name, name, hosts, rules([&format!("-> {name}")])),
        )
    };
    let site = (
        own("inner", &["a.test", "only.test"]),
        own("outer", &["a.test"]),
        ingress("old").host("a.test", ["Prefix / -> old"]),
    );
    let apart = "--gateway-services a/b --gateway-service-namespaces shop";
    for (line, winner) in [
        ("a.test --gateway shop/inner".to_owned(), "inner"),
        ("a.test --gateway shop/outer".to_owned(), "outer"),
        ("only.test --gateway shop/outer".to_owned(), "404"),
        ("a.test:81 --gateway shop/outer".to_owned(), "0"),
        ("a.test --gateway shop/outer --shared-gateway shop/outer".to_owned(), "old"),
        (format!("only.test {apart}"), "inner"),
        (format!("a.test {apart}"), "old"),
    ] {
        assert_eq!(outcome(&explain(&site, &line)), winner, "{line}");
    }
    let note = &explain(&site, &format!("a.test {apart}"))["notes"][0];
    assert!(note.as_str().unwrap().contains("also served at another address"), "{note}");
    let ran = run_on(&site, "explain a.test --gateway shop/typo");
    assert!(ran.status == 2 && ran.stderr.contains("name one of shop/inner, shop/outer"), "{ran:?}");

    let site = (edge(["alt HTTP 8000"]), http_route("app", "edge", &[], rules(["-> app"])));
    for (line, winner) in [
        ("a.test", "404"),
        ("a.test:8000", "app"),
        ("127.0.0.1:8000 -H Host:a.test", "app"),
        ("a.test --public-http-port 8000", "app"),
    ] {
        assert_eq!(outcome(&explain(&site, line)), winner, "{line}");
    }
}

#[test]
fn a_route_that_is_not_served_says_why() {
    let app = |parent| http_route("app", parent, &["*.test"], rules(["-> app"]));
    let theirs = gateway_class("postern", "example.com/other");
    for (site, why) in [
        (app("edge").objects(), "its Gateway shop/edge is not among the files"),
        (
            (app("edge"), edge(["http HTTP 80"]), theirs).objects(),
            "its Gateway shop/edge is not of our class",
        ),
        ((app("edge/typo"), edge(["http HTTP 80"])).objects(), "has no listener of that name and port"),
    ] {
        let found = explain(site, "a.test");
        assert!(outcome(&found) == "404" && found["notes"][0].as_str().unwrap().ends_with(why), "{found:#}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_agrees_with_a_running_server() {
    const PATHS: [&str; 6] = [
        "PathPrefix /",
        "PathPrefix /a",
        "PathPrefix /a/b",
        "Exact /a",
        "Exact /b/",
        "RegularExpression /[ab]/.+",
    ];
    let redirect = json!({"type": "RequestRedirect", "requestRedirect": {"scheme": "https"}});
    let extras = [
        json!({}),
        asking(json!({"method": "POST"})),
        header("x-v", "2"),
        asking(json!({"queryParams": [{"name": "q", "value": "1"}]})),
        json!({"filters": [rewrites("ReplacePrefixMatch", "/p")]}),
        json!({"filters": [rewrites("ReplaceFullPath", "/f")]}),
        json!({"filters": [redirect]}),
    ];
    let (mut random, mut outcomes) = (fastrand::Rng::with_seed(7), std::collections::BTreeMap::new());
    let mut proxy = Postern::new(BINARY).serve(()).await;
    let certificate = Certificate::new(["*.x.test"]).secret("https");
    for _ in 0..8 {
        let routes = Vec::from_iter((0..8).map(|number| {
            let written = [(); 2].map(|()| {
                let line = format!("{} -> app{}", random.choice(PATHS).unwrap(), random.u8(..4));
                rule(&line, random.choice(&extras).unwrap().clone())
            });
            let hosts = random.choice([&["a.x.test"][..], &["*.x.test"], &["*.test"], &[]]).unwrap();
            http_route(
                &format!("site{number}"),
                random.choice(["edge", "edge/http"]).unwrap(),
                hosts,
                written,
            )
        }));
        let old =
            ingress("old").host(random.choice(["b.x.test", "*.x.test", ""]).unwrap(), ["Prefix /a -> old"]);
        let site = (
            edge(["http HTTP 80", "b HTTP 80 b.x.test", "https HTTPS 443 *.x.test"]),
            routes,
            old,
            &certificate,
        )
            .objects();
        proxy.apply(site.clone()).await;
        for _ in 0..40 {
            let mut pick = |choices: &[&'static str]| *random.choice(choices).unwrap();
            let (scheme, host) =
                (pick(&["http", "https"]), pick(&["a.x.test", "b.x.test", "c.d.x.test", "y.test"]));
            let url = format!(
                "{scheme}://{host}{}{}",
                pick(&["/", "/a", "/a/b", "/b/", "/A", "/a/../b/c"]),
                pick(&["", "?q=1"])
            );
            let (method, version) = (pick(&["GET", "POST"]), pick(&["1", "2"]));
            let question = form_urlencoded::Serializer::new(String::new())
                .extend_pairs([("url", &*url), ("method", method), ("header", &format!("x-v: {version}"))])
                .finish();
            let said = proxy.admin(&format!("/api/explain?{question}")).await.json();
            let response = proxy.request(method, &url).header("x-v", version).await;
            let context = format!("{method} {url}, x-v {version}\n{said:#}\n{}", json!(site));
            *outcomes.entry(said["outcome"].to_string()).or_insert(0) += 1;
            assert_eq!(
                json!([response.outcome(), response.header("location")]),
                json!([outcome(&said), said["location"]]),
                "{context}"
            );
            if said["outcome"] == "forward" {
                assert_eq!(response.echo().target, said["target"], "{context}");
            }
        }
    }
    assert!(outcomes.len() == 3 && outcomes.values().all(|count| *count >= 10), "{outcomes:?}");
    let ran = run(&format!("explain a.x.test --admin {} --gateway shop/typo", proxy.admin));
    assert!(ran.status == 2 && ran.stderr.contains("name one of shop/edge"), "{ran:?}");
}

#[test]
fn a_port_is_explained_by_its_protocol() {
    let site = || {
        let routes = [("TCPRoute", "-> db"), ("UDPRoute", "-> dns")].map(|(kind, to)| {
            route(kind, "a", &format!("edge/{}", kind[..3].to_lowercase()), &[], rules([to]))
        });
        (edge(["tcp TCP 53", "udp UDP 53", "bare TCP 54", "http HTTP 80"]), routes)
    };
    for (url, expected) in [
        ("tcp://a:53", "db"),
        ("udp://a:53", "dns"),
        ("http://a:53/", "db"),
        ("tcp://a:54", "0"),
        ("udp://a:54", "0"),
        ("tcp://a:80", "0"),
    ] {
        assert_eq!(outcome(&explain(site(), url)), expected, "{url}");
    }
    let text = run_on(site(), "explain udp://a:53").stdout;
    assert!(
        text.starts_with("UDP to the port 53\n  goes to shop/dns:80") && text.contains("udp: UDP on port 53"),
        "{text}"
    );
    assert!(run_on(site(), "explain tcp://a").stderr.contains("has no port"));
}
