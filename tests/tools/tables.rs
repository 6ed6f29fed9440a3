//! `routes`, `backends`, and the admin port's API behind them.

use testkit::{Backend, Certificate, Objects, Postern, Request, Value, ingress, json, service};

use crate::check::codes;
use crate::command::{run, run_on};
use crate::manual;

#[test]
fn the_manual_shows_real_routes() {
    let line = "routes --manifests docs/examples/store.yaml --dialect ingress-nginx";
    manual::shows("docs/checking.md", line, &run(line).stdout);
}

#[test]
fn routes_are_in_order_of_precedence_and_can_be_filtered() {
    let listed = |flags: &str| {
        let table = run_on(sites(), &format!("routes -o json {flags}")).json();
        let line =
            |route: &Value| ["host", "match", "action"].map(|key| route[key].as_str().unwrap()).join(" ");
        Vec::from_iter(table["routes"].as_array().unwrap().iter().map(line))
    };
    let all = [
        "a.test Exact /api shop/exact:80",
        "a.test Prefix /api shop/api:80",
        "a.test Prefix / shop/web:80",
        "*.a.test Prefix / blog/blog:80",
    ];
    assert_eq!(listed(""), all);
    assert_eq!(listed("--host A.test:443"), all[..3]);
    for flags in ["--host x.a.test", "--host *.a.test", "--namespace blog"] {
        assert_eq!(listed(flags), all[3..], "{flags}");
    }
    assert_eq!(run_on(sites(), "routes --host b.test").stdout, "0 routes.\n");
    let backends = run_on(sites(), "backends -o json --host x.a.test").json();
    let only = json!({"namespace": "blog", "service": "blog", "port": 80, "unavailable": "no_service", "endpoints": []});
    assert_eq!(backends["backends"], json!([only]));
}

#[tokio::test]
async fn a_running_proxy_lists_the_routes_that_its_files_do() {
    let proxy = Postern::new(crate::BINARY).serve(sites()).await;
    let live = run(&format!("routes --admin {} --host a.test", proxy.admin)).stdout;
    assert_eq!(live.replace(", in table version 1", ""), run_on(sites(), "routes --host a.test").stdout);
    assert!(live.ends_with("3 routes, in table version 1.\n"), "{live}");
}

#[test]
fn backends_shows_what_kubernetes_says_beside_what_we_have_seen() {
    // A network of its own, so that the addresses are the same every time.
    testkit::in_own_network(async {
        let at = |text: &str| text.parse().unwrap();
        let _web = Backend::start_at("web", at("127.0.0.11:8080"), None);
        let web = service("web")
            .endpoint(at("127.0.0.11:8080"))
            .endpoint_with(
                at("127.0.0.12:8080"),
                json!({"ready": false, "serving": true, "terminating": true}),
            )
            .endpoint_with(at("127.0.0.13:8080"), json!({"ready": false}));
        let others = [
            service("cache").endpoint(at("127.0.0.21:3128")),
            service("cart").endpoint(at("127.0.0.31:8080")),
        ];
        let paths =
            ["Prefix / -> web", "Prefix /cache -> cache", "Prefix /cart -> cart", "Prefix /jobs -> jobs"];
        let site = (ingress("site").host("a.test", paths), web, others, service("jobs"));
        let proxy = Postern::new(crate::BINARY).flags("--admin-addr 127.0.0.1:10254").serve(site).await;
        proxy.expect(["http://a.test/ -> web", "http://a.test/cache -> 502"]).await;

        let cache =
            &run("backends --admin localhost:10254 -n shop -o json").json()["backends"][0]["endpoints"][0];
        assert_eq!(
            (&cache["kubernetes"], &cache["seen"]["last_failure"]),
            (&json!("ready"), &json!("connect_refused"))
        );
        let line = "backends --admin localhost:10254 --namespace shop";
        manual::shows("docs/checking.md", line, &run(line).stdout);
    });
}

#[tokio::test]
async fn the_api_follows_changes_and_shows_no_secret() {
    let certificate = Certificate::expiring("a.test", 2020);
    let site = |path| {
        let site = ingress("site").host("a.test", [path]).tls("tls", ["a.test"]);
        (
            site.annotate(
                "postern/request-headers",
                json!({"set": [{"name": "x-team", "value": "hunter2"}]}),
            ),
            certificate.secret("tls"),
        )
    };
    let mut proxy = Postern::new(crate::BINARY).serve(site("Prefix /a/* -> web")).await;
    assert_eq!(
        codes(&proxy.admin("/api/diagnostics").await.json()),
        ["literal_regex site", "certificate_expired tls"]
    );
    let listed = json!({
        "secret": "shop/tls", "is_default": false, "hosts": ["a.test"], "names": ["a.test"], "expires": "2020-01-01T00:00:00Z",
    });
    assert_eq!(proxy.admin("/api/certificates").await.json()["certificates"], json!([listed]));
    proxy.apply(site("Prefix / -> web")).await;
    assert_eq!(codes(&proxy.admin("/api/diagnostics").await.json()), ["certificate_expired tls"]);

    let key = certificate.key_pem.lines().nth(1).unwrap();
    let views = ["routes", "backends", "certificates", "diagnostics"];
    for path in views.iter().flat_map(|view| [format!("/api/{view}"), format!("/?url=a.test/&view={view}")]) {
        let response = proxy.admin(&path).await;
        assert_eq!(response.status, 200, "{path}");
        assert!(!response.text().contains("hunter2") && !response.text().contains(key), "{path}");
        assert_eq!(
            Request::new(proxy.admin, "GET", &format!("http://other.test{path}")).await.status,
            403,
            "{path}"
        );
    }
}

#[tokio::test]
async fn diagnostics_say_why_there_is_no_table() {
    let flags = "--manifests docs/examples/store.yaml --dialect ingress-nginx --configmap store/absent";
    let proxy = Postern::new(crate::BINARY).flags(flags).start().await;
    proxy.process.logged("unusable_config_map").await;
    assert!(
        codes(&proxy.admin("/api/diagnostics").await.json()).contains(&"unusable_config_map absent".into())
    );
    assert_eq!(proxy.admin("/api/routes").await.status, 503);
    assert!(proxy.admin("/").await.text().contains("Waiting for the first complete table"));
}

fn sites() -> impl Objects {
    let site =
        ingress("site").host("a.test", ["Prefix / -> web", "Prefix /api -> api", "Exact /api -> exact"]);
    [ingress("blog").namespace("blog").host("*.a.test", ["Prefix / -> blog"]), site]
}
