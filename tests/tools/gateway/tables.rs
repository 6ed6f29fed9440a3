//! Gateways' routes in the tables, the admin port's API, the access log and the metrics.

use testkit::gateway::{http_route, route, rule, rules};
use testkit::{Certificate, Objects, Postern, Value, ingress, json};

use super::{each, edge, header};
use crate::check::codes;
use crate::command::{run, run_on};

fn site() -> Vec<Value> {
    let routes = [
        http_route("app", "edge/https", &["a.test"], [rule("PathPrefix /api -> api", header("x-v", "blue"))]),
        http_route("wild", "edge/https", &["*.test"], rules(["RegularExpression /v[0-9] -> wild"])),
        route("TLSRoute", "db", "edge", &["db.other"], rules(["-> db"])),
    ];
    let gateway = edge(["https HTTPS 443 *.test", "raw TLS 443 db.other"]);
    let old = ingress("old").host("old.test", ["Prefix / -> old"]);
    (gateway, routes, old, Certificate::new(["*.test"]).secret("https")).objects()
}

#[test]
fn routes_name_their_listener_and_conditions_and_can_be_filtered() {
    let listed = |command: &str, field: &str, flags: &str| {
        each(&run_on(site(), &format!("{command} -o json {flags}")).json()[command], field)
            .join(" ")
            .replace("shop/", "")
    };
    for (flags, actions) in [
        ("", "old:80 db:80 api:80 wild:80"),
        ("--gateway shop/edge", "db:80 api:80 wild:80"),
        ("--host a.test", "api:80 wild:80"),
        ("--host old.test", "old:80"),
        ("--host *.test", "wild:80"),
    ] {
        assert_eq!(listed("routes", "action", flags), actions, "{flags}");
    }
    assert_eq!(listed("backends", "service", "--gateway shop/edge"), "api db wild");
    assert_eq!(listed("backends", "service", "--host b.test"), "wild");
    assert_eq!(run_on(site(), "routes --gateway shop/typo").status, 2);

    let text = run_on(site(), "routes").stdout;
    let rows = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    assert_eq!(rows[2], "shop/edge raw:443 db.other TLS passthrough shop/db:80 TLSRoute shop/db");
    assert_eq!(
        rows[3],
        "shop/edge https:443 a.test Prefix /api, header x-v: blue shop/api:80 HTTPRoute shop/app"
    );
}

#[tokio::test]
async fn a_running_proxy_shows_logs_and_counts_them() {
    let proxy = Postern::new(crate::BINARY).flags("--nginx-metrics").serve(site()).await;
    let live =
        run(&format!("routes --admin {} --gateway shop/edge --host a.test -o json", proxy.admin)).json();
    assert_eq!(live["routes"][0]["predicates"], json!(["header x-v: (hidden)"]));
    assert_eq!(json!([live["routes"][1]["listener"]["port"], live["routes"][2]]), json!([443, null]));
    let certificates = proxy.admin("/api/certificates").await.json();
    assert_eq!(certificates["certificates"][0]["hosts"], json!(["**.test"]));
    assert_eq!(
        codes(&proxy.admin("/api/diagnostics").await.json()),
        ["nginx_regex wild", "missing_service db"]
    );
    assert!(!proxy.admin("/?url=https://a.test/api").await.text().contains("blue"));

    assert_eq!(proxy.get("https://a.test/api").header("x-v", "blue").await.outcome(), "api");
    assert_eq!(proxy.get("http://old.test/old").await.outcome(), "old");
    for (target, kind, name) in [("/api", "HTTPRoute", "app"), ("/old", "Ingress", "old")] {
        let line = proxy.access(target).await;
        assert_eq!(json!([line["kind"], line["ingress"]]), json!([kind, name]));
    }
    proxy
        .metric(r#"postern_requests_total{ingress="app",service="api",host="a.test"}"#, |count| count == 1.0)
        .await;
    let expiry = r#"nginx_ingress_controller_ssl_expire_time_seconds{host="**.test",secret_name="https"}"#;
    assert!(proxy.metrics().await.get(expiry).is_some_and(|time| time > 0.0));
}
