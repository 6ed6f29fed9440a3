//! `explain`, from files and from a running proxy.

use testkit::{Certificate, Postern, Value, ingress, json, secret};

use crate::command::{run, run_on};
use crate::{BINARY, manual};

fn reasons(found: &Value) -> Vec<&str> {
    found["near_misses"].as_array().unwrap().iter().map(|miss| miss["why"].as_str().unwrap()).collect()
}

#[test]
fn the_manual_shows_real_output() {
    for (page, request) in [
        ("README.md", "http://blog.example.com/wp-admin-tools"),
        ("docs/explain.md", "http://blog.example.com/wp-admin-tools"),
        ("docs/explain.md", "http://blog.example.com/wp-admin/ --client 203.0.113.9"),
    ] {
        let line = format!("explain {request} --manifests docs/examples/blog.yaml");
        manual::shows(page, &line, &run(&line).stdout);
    }
}

#[test]
fn each_outcome_has_its_fields_and_exits_with_zero() {
    let site = || {
        let site = ingress("site")
            .host("a.test", ["Prefix /app -> app:http"])
            .annotate("postern/replace-prefix", "/");
        site.annotate("postern/https-redirect", true)
    };
    let explain = |url: &str| {
        let ran = run_on(site(), &format!("explain {url} -o json"));
        assert_eq!(ran.status, 0);
        ran.json()
    };
    let forward = explain("https://a.test/app/x%2Fy?q");
    assert_eq!((&forward["outcome"], &forward["target"]), (&json!("forward"), &json!("/x%2Fy?q")));
    let backend = &forward["backends"][0];
    assert_eq!(
        json!([backend["service"], backend["port"], backend["weight"], backend["unavailable"]]),
        json!(["app", "http", 1, "no_service"])
    );
    assert_eq!(
        json!([forward["rule"]["file"], forward["rule"]["field"]]),
        json!(["site.yaml", "spec.rules[0].http.paths[0]"])
    );

    let redirect = explain("a.test:8080/app?q");
    assert_eq!(
        json!([redirect["outcome"], redirect["status"], redirect["location"]]),
        json!(["redirect", 308, "https://a.test/app?q"])
    );
    for (url, status) in [("a.test/other", 404), ("b.test", 404), ("a.test/%zz", 400), ("a..test/app", 400)] {
        assert_eq!(
            json!([explain(url)["outcome"], explain(url)["status"]]),
            json!(["respond", status]),
            "{url}"
        );
    }
}

#[test]
fn a_near_miss_says_why_it_lost() {
    let paths = [
        "Prefix /wp-admin -> a",
        "Exact /pay -> a",
        "Exact /dir/ -> a",
        "ImplementationSpecific /v[0-9]$ -> a",
    ];
    let site =
        || (ingress("site").host("a.x.test", paths), ingress("wild").host("*.x.test", ["Prefix /wild -> a"]));
    for (url, why) in [
        (
            "a.x.test/wp-admin-tools/x",
            "`/wp-admin` is a Prefix, and `/wp-admin-tools` is another path element",
        ),
        ("a.x.test/Pay", "paths are case-sensitive, and `/Pay` is not `/pay`"),
        ("a.x.test/pay/", "`/pay` is Exact, and `/pay/` has a final slash"),
        ("a.x.test/dir", "`/dir/` ends in a slash, and `/dir` does not"),
        ("a.x.test/api/v1", "`/v[0-9]$` must match at the start of the path, and matches only further on"),
        ("a.x.test/v12", "`/v[0-9]$` must match to the end of the path, and matches only its start"),
        ("a.x.test/wild", "`a.x.test` was chosen, and another host's paths are never tried"),
        ("c.b.x.test/wild", "`*.x.test` covers one label, and `c.b` is more"),
    ] {
        assert_eq!(reasons(&run_on(site(), &format!("explain {url} -o json")).json()), [why], "{url}");
    }
}

#[test]
fn regex_mode_names_the_ingress_that_caused_it() {
    let booking = ingress("booking")
        .host("a.test", ["ImplementationSpecific /b/(.*) -> b"])
        .annotate("nginx/rewrite-target", "/$1");
    let site = (ingress("crm").host("a.test", ["Exact /pay -> crm"]), booking);
    let text = run_on(site, "explain a.test/PAYMENT --dialect ingress-nginx").stdout;
    assert!(text.contains("/crm:80 as /PAYMENT") && text.contains("/booking has `rewrite-target`"), "{text}");
}

#[test]
fn an_ingress_of_another_class_is_pointed_out() {
    let site = (
        ingress("old").class("nginx").host("*.x.test", ["Prefix / -> app"]),
        testkit::ingress_class("nginx", "k8s.io/ingress-nginx", false),
    );
    let text = run_on(site, "explain a.x.test").stdout;
    assert!(
        text.contains("gets 404") && text.contains("/old names this host, but has the class `nginx`"),
        "{text}"
    );
}

#[test]
fn a_helm_template_is_recognised_as_one() {
    let ran = run("explain a.test --manifests deploy/helm/postern/templates");
    assert!(ran.status == 2 && ran.stderr.contains("`helm template`"), "{ran:?}");
}

#[test]
fn weights_and_passwords_are_left_to_run_time() {
    let site = || {
        let main =
            ingress("main").host("a.test", ["Prefix / -> stable"]).annotate("nginx/auth-type", "basic");
        let canary = ingress("canary").host("a.test", ["Prefix / -> next"]).annotate("nginx/canary", true);
        let canary = canary.annotate("nginx/canary-weight", 20).annotate("nginx/canary-by-header", "X-Next");
        (
            main.annotate("nginx/auth-secret", "users"),
            canary,
            secret("users", [("auth", "ann:{PLAIN}hunter2")]),
        )
    };
    assert_eq!(run_on(site(), "explain a.test -o json").json()["status"], 401);
    let text = run_on(site(), "explain a.test -H Authorization:x").stdout;
    assert!(text.contains("weight 20 of 100  [decided at run time]"), "{text}");
    assert!(
        text.contains("basic auth: 1 known user  [decided at run time]") && !text.contains("hunter2"),
        "{text}"
    );
    let steered = run_on(site(), "explain a.test -H Authorization:x -H X-Next:always -o json").json();
    assert_eq!(json!([steered["backends"][0]["service"], steered["backends"][1]]), json!(["next", null]));
}

#[tokio::test]
async fn under_satisfy_any_explain_agrees_with_the_server() {
    let site = |name: &str| {
        ingress(name)
            .host(&format!("{name}.test"), ["Prefix / -> app"])
            .annotate(&format!("nginx/{name}-source-range"), "192.0.2.1")
            .annotate("nginx/auth-type", "basic")
            .annotate("nginx/auth-secret", "users")
            .annotate("nginx/satisfy", "any")
    };
    let objects = || (site("allowlist"), site("denylist"), secret("users", [("auth", "ann:{PLAIN}secret")]));
    let explained = |question: &str| {
        let found = run_on(objects(), &format!("explain {question} -o json")).json();
        if found["outcome"] == "forward" { json!(200) } else { found["status"].clone() }
    };
    let proxy = Postern::new(BINARY).flags("--trusted-proxies 127.0.0.1/32").serve(objects()).await;
    for (url, client, status) in [
        ("http://allowlist.test/", "192.0.2.1", 200),
        ("http://allowlist.test/", "192.0.2.2", 401),
        ("http://denylist.test/", "192.0.2.1", 401),
        ("http://denylist.test/", "192.0.2.2", 401),
    ] {
        assert_eq!(
            proxy.get(url).header("x-forwarded-for", client).await.status,
            status,
            "{url} from {client}"
        );
        assert_eq!(explained(&format!("{url} --client {client}")), status, "{url} from {client}");
    }
    // Without an address, only an allowlist may still admit the client.
    assert_eq!(explained("http://allowlist.test/"), 200);
    assert_eq!(explained("http://denylist.test/"), 401);
}

#[test]
fn a_bad_question_names_its_cause_and_exits_with_two() {
    for (line, cause) in [
        ("ftp://a.test/", "is not HTTP or HTTPS"),
        ("/path", "has no host"),
        ("a.test -H nonsense", "is not a header"),
        ("a.test --client here", "is not an IP address"),
    ] {
        let ran = run_on((), &format!("explain {line}"));
        assert!(ran.status == 2 && ran.stderr.contains(cause), "{ran:?}");
    }
}

#[tokio::test]
async fn a_running_proxy_explains_its_live_table_without_header_values() {
    let rules = r#"{"set":[{"name":"X-Env","value":"blue"},{"name":"X-Api-Key","value":"hunter2"}]}"#;
    let site = || {
        ingress("site")
            .host("a.test", ["Prefix / -> app"])
            .tls("a", ["a.test"])
            .annotate("postern/request-headers", rules)
    };
    let from_files = run_on(site(), "explain https://a.test/").stdout;
    assert!(from_files.contains("x-env: blue") && from_files.contains("x-api-key: (hidden)"), "{from_files}");

    let proxy = Postern::new(BINARY).serve((site(), Certificate::new(["a.test"]).secret("a"))).await;
    let ran = run(&format!("explain https://a.test/ --admin {} -o json", proxy.admin));
    let live = ran.json();
    assert_eq!(live["backends"][0]["endpoints"], json!([proxy.backend("app").address.to_string()]));
    assert_eq!(json!([live["certificate"]["covers_host"], live["table_version"]]), json!([true, 1]));
    assert!(!ran.stdout.contains("blue") && !ran.stdout.contains("hunter2"));
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_agrees_with_a_running_server_in_both_dialects() {
    const PATHS: [&str; 11] = [
        "Prefix /",
        "Prefix /a",
        "Prefix /a/",
        "Exact /a",
        "Exact /b/",
        "Prefix /a/b",
        "Prefix /B",
        "ImplementationSpecific /b",
        "ImplementationSpecific /a(/|$)(.*)",
        "ImplementationSpecific /(a|b)/(.+)",
        "ImplementationSpecific /b/*",
    ];
    const ANNOTATIONS: [(&str, &str); 12] = [
        ("nginx/use-regex", "true"),
        ("nginx/rewrite-target", "/r/$2"),
        ("nginx/force-ssl-redirect", "true"),
        ("nginx/app-root", "/a"),
        ("nginx/permanent-redirect", "https://elsewhere.test/x"),
        ("nginx/denylist-source-range", "127.0.0.0/8"),
        ("nginx/allowlist-source-range", "127.0.0.1"),
        ("nginx/allowlist-source-range", "nonsense"),
        ("nginx/enable-cors", "true"),
        ("nginx/upstream-vhost", "inner.test"),
        ("postern/replace-prefix", "/p"),
        ("postern/https-redirect", "true"),
    ];
    const PIECES: [&str; 14] =
        ["/a", "/a", "/b", "/b", "/A", "/B", "/", "/ab", "/..", "%2F", "/%61", ";x", "?q=1", "%20"];
    let mut outcomes = std::collections::BTreeMap::new();
    for dialect in ["standard", "ingress-nginx"] {
        let mut random = fastrand::Rng::with_seed(7);
        let mut proxy = Postern::new(BINARY).flags(&format!("--dialect {dialect}")).serve(()).await;
        for _ in 0..8 {
            let site: Vec<Value> = (0..6)
                .map(|number| {
                    let paths = [(); 2]
                        .map(|()| format!("{} -> app{}", random.choice(PATHS).unwrap(), random.u8(..4)));
                    let host = random.choice(["a.x.test", "a.x.test", "*.x.test", ""]).unwrap();
                    let one = ingress(&format!("site{number}")).created(number).host(host, paths);
                    let annotations = random.choice(ANNOTATIONS).filter(|_| random.bool());
                    annotations.into_iter().fold(one, |one, (key, value)| one.annotate(key, value)).0
                })
                .collect();
            proxy.apply(site.clone()).await;
            for _ in 0..50 {
                let rest: String = (0..random.u8(..3)).map(|_| random.choice(PIECES).unwrap()).collect();
                let (scheme, host) = (
                    random.choice(["http", "http", "https"]).unwrap(),
                    random.choice(["a.x.test", "B.x.test", "other.test"]).unwrap(),
                );
                let url = format!("{scheme}://{host}{}{rest}", PIECES[random.usize(..8)]);
                let method = random.choice(["GET", "GET", "POST", "OPTIONS"]).unwrap();
                let question = form_urlencoded::Serializer::new(String::new())
                    .extend_pairs([("url", &*url), ("method", method), ("client", "127.0.0.1")])
                    .finish();
                let said = proxy.admin(&format!("/api/explain?{question}")).await.json();
                let response = proxy.request(method, &url).await;
                let context = format!("{dialect}: {method} {url}\n{said:#}\n{}", json!(site));
                *outcomes.entry(said["outcome"].to_string()).or_insert(0) += 1;
                if said["outcome"] != "forward" {
                    assert_eq!(
                        json!([response.status, response.header("location")]),
                        json!([said["status"], said["location"]]),
                        "{context}"
                    );
                    continue;
                }
                let echo = response.echo();
                assert_eq!(
                    json!([echo.backend, echo.target]),
                    json!([said["backends"][0]["service"], said["target"]]),
                    "{context}"
                );
                for header in said["request_headers"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|header| header["value"] != "(random)")
                {
                    assert_eq!(
                        echo.header(header["name"].as_str().unwrap()),
                        header["value"].as_str(),
                        "{context}"
                    );
                }
            }
        }
    }
    assert!(outcomes.len() == 3 && outcomes.values().all(|count| *count >= 20), "{outcomes:?}");
}
