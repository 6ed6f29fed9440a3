//! The YAML in `docs/guides`, served by the binary. Chart values reach it as the flags that Helm renders.

use std::collections::BTreeMap;
use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use testkit::{Backend, Certificate, Proxy, Signal, TempDir, documents, ingress, json, tempdir, until};

use crate::migrating::{flags, render};
use crate::postern;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/guides");
const SHOP: &str = "http://shop.example.com/cart?a=1";
const TRUSTED: &str = "--trusted-proxies 127.0.0.1/32";

/// Makes a test of each page, from the function that checks its promises and the flags that stand in for its
/// surroundings.
macro_rules! guides {
    ($($page:literal => $check:ident($flags:expr),)*) => {
        const PAGES: &[&str] = &[$($page),*];

        mod does_what_it_says {
            use super::*;
            $(
                #[tokio::test]
                async fn $check() {
                    super::$check(&Guide::serve($page, $flags).await).await;
                }
            )*
        }
    };
}

guides! {
    "authentication.md" => authentication(""),
    "canaries.md" => canaries(""),
    "client-addresses.md" => client_addresses(""),
    "maintenance.md" => maintenance(TRUSTED),
    "monitoring.md" => monitoring(""),
    "rate-limits.md" => rate_limits(TRUSTED),
    "route-policies.md" => route_policies(TRUSTED),
    "tls.md" => tls(""),
    "upgrades.md" => upgrades(""),
}

#[test]
fn each_guide_has_a_test() {
    let mut pages: Vec<_> = fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    pages.sort();
    assert_eq!(pages, PAGES, "each guide needs a row");
}

struct Guide {
    proxy: Proxy,
    backends: BTreeMap<&'static str, Backend>,
    /// What the Secret `shop-tls` holds.
    certificate: Certificate,
    /// What Helm made of the page's values.
    rendered: String,
    _folder: TempDir,
}

impl Guide {
    async fn serve(page: &str, extra_flags: &str) -> Self {
        let text = fs::read_to_string(format!("{FOLDER}/{page}")).unwrap();
        assert!(text.split("```").nth(1).unwrap().starts_with("yaml\n"), "{page} must start with YAML");
        let blocks = text.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
        let (values, mut manifests): (Vec<_>, Vec<_>) =
            blocks.partition(|block| block.starts_with("# values.yaml\n"));

        let folder = tempdir().unwrap();
        let mut rendered = String::new();
        if !values.is_empty() {
            // The test plays the load balancer, from loopback.
            let path = folder.path().join("chart.yaml");
            fs::write(&path, values.concat().replace("10.0.0.0/16", "127.0.0.1/32")).unwrap();
            rendered = render(&format!("postern deploy/helm/postern -f {}", path.display())).await;
        }

        let names = ["admin", "maintenance", "oauth2-proxy", "web", "web-next"];
        let backends = BTreeMap::from(names.map(|name| (name, Backend::start(name))));
        let certificate = Certificate::new(["shop.example.com"]);
        let given = documents((Vec::from_iter(backends.values()), certificate.secret("shop-tls")));
        let site = documents(ingress("web").class("postern").host("shop.example.com", ["Prefix / -> web"]));
        if manifests.is_empty() {
            manifests.push(&site);
        }
        let path = folder.path().join("manifests.yaml");
        fs::write(&path, format!("{}{given}", manifests.join("---\n"))).unwrap();

        let all = format!("{} {extra_flags} --manifests {}", flags(&rendered).join(" "), path.display());
        let proxy = postern().flags(&all).start().await;
        proxy.ready().await;
        Self { proxy, backends, certificate, rendered, _folder: folder }
    }
}

async fn authentication(Guide { proxy, backends, .. }: &Guide) {
    let sign_in = |user: &str| {
        let credentials = format!("Basic {}", BASE64_STANDARD.encode(user));
        proxy.get("http://admin.example.com/").header("authorization", credentials)
    };
    proxy.expect(["http://admin.example.com/ -> 401"]).await;
    assert_eq!(sign_in("ann:wrong").await.status, 401);
    let echo = sign_in("ann:change-me").await.echo();
    assert_eq!((echo.backend.as_str(), echo.header("authorization")), ("admin", None));

    let service = &backends["oauth2-proxy"];
    service.behave(|it| it.headers = vec![("x-auth-request-user".into(), "ann".into())]);
    let echo = proxy.get(SHOP).header("x-auth-request-user", "root").await.echo();
    assert_eq!((echo.backend.as_str(), echo.header_values("x-auth-request-user")), ("web", vec!["ann"]));
    assert_eq!(service.requests()[0].target, "/oauth2/auth");
    for (returned, status) in [(403, 403), (404, 500), (401, 302)] {
        service.behave(|it| it.status = Some(returned));
        assert_eq!(proxy.get(SHOP).await.status, status);
    }
    let response = proxy.get(SHOP).await;
    let location = response.header("location").unwrap();
    assert!(location.starts_with("https://shop.example.com/oauth2/start?rd="), "{location}");
    assert_eq!(backends["web"].requests().len(), 1);
}

async fn canaries(Guide { proxy, .. }: &Guide) {
    for (value, backend) in [("always", "web-next"), ("never", "web")].repeat(20) {
        let echo = proxy.get(SHOP).header("x-canary", value).await.echo();
        assert_eq!((echo.backend.as_str(), echo.target.as_str()), (backend, "/cart?a=1"));
    }
    let mut to_canary = 0;
    for _ in 0..400 {
        to_canary += usize::from(proxy.get(SHOP).await.echo().backend == "web-next");
    }
    assert!((10..=80).contains(&to_canary), "{to_canary} of 400");
}

async fn client_addresses(Guide { proxy, .. }: &Guide) {
    let forwarded = |chain: &str| proxy.get(SHOP).header("x-forwarded-for", chain);
    let echo = forwarded("203.0.113.9").await.echo();
    assert_eq!((echo.backend.as_str(), echo.header("x-real-ip")), ("web", Some("203.0.113.9")));
    assert_eq!(forwarded("203.0.113.9, 198.51.100.7").await.status, 403);
    assert_eq!(forwarded("203.0.113.9").source([127, 0, 0, 2]).await.status, 403);
}

async fn maintenance(Guide { proxy, backends, .. }: &Guide) {
    let from = |client: &str| proxy.get(SHOP).header("x-forwarded-for", client);
    assert_eq!(from("203.0.113.9").await.echo().backend, "web");
    backends["web"].behave(|it| it.status = Some(403));
    assert_eq!(from("203.0.113.9").await.status, 403);

    backends["maintenance"].behave(|it| it.status = Some(503));
    assert_eq!(from("198.51.100.7").await.status, 503);
    let [echo] = &backends["maintenance"].requests()[..] else { panic!("expected one request") };
    assert_eq!(echo.target, "/?a=1");
    assert_eq!((echo.header("x-code"), echo.header("x-original-uri")), (Some("403"), Some("/cart?a=1")));
}

async fn monitoring(Guide { proxy, rendered, .. }: &Guide) {
    for part in ["kind: ServiceMonitor", "kind: PrometheusRule", "grafana_dashboard"] {
        assert!(rendered.contains(part), "the chart has no {part}");
    }
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let echo = proxy.get(SHOP).header("traceparent", trace).await.echo();
    assert_eq!((echo.backend.as_str(), echo.header("traceparent")), ("web", Some(trace)));
    proxy.metric(r#"postern_requests_total{service="web",status="200"}"#, |count| count >= 1.0).await;
    assert_eq!(
        proxy.access("/cart?a=1").await,
        json!({"host": "shop.example.com", "target": "/cart?a=1", "status": 200, "reason": null, "service": "web"})
    );
}

async fn rate_limits(Guide { proxy, backends, .. }: &Guide) {
    let from = |client: &str| proxy.get("http://shop.example.com/login").header("x-forwarded-for", client);
    for _ in 0..15 {
        from("198.51.100.7").await;
    }
    // The request that the rate allows, and the burst.
    assert_eq!(backends["web"].requests().len(), 11);
    proxy.metric(r#"postern_requests_total{status="503",reason="rate_limited"}"#, |count| count >= 4.0).await;
    for client in ["10.8.0.1"; 15].into_iter().chain(["198.51.100.8"]) {
        let echo = from(client).await.echo();
        assert_eq!((echo.backend.as_str(), echo.target.as_str()), ("web", "/login"));
    }
}

async fn route_policies(Guide { proxy, .. }: &Guide) {
    let from = |client: &str, path| {
        proxy.get(&format!("http://shop.example.com{path}")).header("x-forwarded-for", client)
    };
    let password = format!("Basic {}", BASE64_STANDARD.encode("ann:change-me"));
    assert_eq!(from("10.8.0.1", "/admin").await.outcome(), "admin");
    for (client, without, with) in [("203.0.113.9", "401", "admin"), ("198.51.100.7", "403", "403")] {
        assert_eq!(from(client, "/admin").await.outcome(), without);
        assert_eq!(from(client, "/admin").header("authorization", &password).await.outcome(), with);
    }
    for (key, outcome) in [("a", "web"); 10].into_iter().chain([("a", "429"), ("b", "web")]) {
        assert_eq!(from("203.0.113.9", "/api").header("x-api-key", key).await.outcome(), outcome);
    }
    let found = proxy.admin("/api/diagnostics").await.json();
    let [only] = &found["diagnostics"].as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!(only["fix"], "pass `--rate-limit-store`");
}

async fn tls(Guide { proxy, certificate, .. }: &Guide) {
    let response = proxy.get("https://shop.example.com/cart").await;
    assert!(response.shows(certificate));
    let echo = response.echo();
    assert_eq!((echo.backend.as_str(), echo.target.as_str()), ("web", "/cart"));
    assert_eq!(echo.header("x-forwarded-proto"), Some("https"));
    let response = proxy.get("http://shop.example.com/cart").await;
    assert_eq!((response.status, response.header("location")), (308, Some("https://shop.example.com/cart")));
}

async fn upgrades(Guide { proxy, rendered, .. }: &Guide) {
    for part in ["--drain-delay=45s", "--drain-timeout=120s", "terminationGracePeriodSeconds: 170"] {
        assert!(rendered.contains(part), "the chart has no {part}");
    }
    assert_eq!(proxy.metrics().await.get("postern_last_good_in_use"), Some(0.0));
    proxy.process.signal(Signal::TERM);
    until("readiness to fail", async || !proxy.is_ready().await).await;
    let echo = proxy.get(SHOP).await.echo();
    assert_eq!((echo.backend.as_str(), echo.target.as_str()), ("web", "/cart?a=1"));
}
