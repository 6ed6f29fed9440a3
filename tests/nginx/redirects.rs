//! Rewrites, redirects and aliases.

use testkit::{Certificate, Proxy, ingress};

use crate::{annotated, dialect, postern, site};

#[tokio::test]
async fn a_rewrite_changes_the_whole_host_only_in_the_dialect() {
    let ingresses = [
        ingress("plain").host("a.test", ["Prefix /static -> static"]),
        annotated("booking", &[("rewrite-target", "/$2"), ("x-forwarded-prefix", "/booking")])
            .host("a.test", ["ImplementationSpecific /booking(/|$)(.*) -> booking"]),
        annotated("codes", &[("use-regex", "true"), ("x-forwarded-prefix", "/unused")])
            .host("a.test", ["ImplementationSpecific /code/[a-z]{2}$ -> codes"]),
    ];
    for (postern, bystander, target) in
        [(dialect(), "static", "/a/b:c?d"), (postern(), "404", "/a%2Fb%3Ac?d")]
    {
        let proxy = postern.serve(&ingresses).await;
        let echo = proxy.get("http://a.test/Booking/a%2Fb%3Ac?d").await.echo();
        assert_eq!((&*echo.target, echo.header("x-forwarded-prefix")), (target, Some("/booking")));
        let echo = proxy.get("http://a.test/code/DE").await.echo();
        assert_eq!((&*echo.backend, echo.header("x-forwarded-prefix")), ("codes", None));
        proxy
            .expect(["http://a.test/code/deu -> 404", &format!("http://a.test/STATICS -> {bystander}")])
            .await;
    }
}

#[tokio::test]
async fn tls_brings_the_https_redirect_and_hsts_only_in_the_dialect() {
    let secure =
        |name: &str, annotations| site(name, annotations).tls("unissued", [&*format!("{name}.test")]);
    let sites = [
        secure("usual", &[]),
        secure("off", &[("ssl-redirect", "false")]),
        secure("slash", &[("preserve-trailing-slash", "true")]),
        secure("port", &[("use-port-in-redirects", "true")]),
        site("forced", &[("force-ssl-redirect", "true")]),
    ];
    let proxy = dialect().flags("--public-https-port 8443").serve(&sites).await;
    expect_redirects(&proxy, ["http://port.test/x -> 308 https://port.test:8443/x"]).await;

    let proxy = dialect().serve(&sites).await;
    let lines = [
        "http://usual.test:8080/x/?y -> 308 https://usual.test/x/?y",
        "http://usual.test/x/ -> 308 https://usual.test/x",
        "http://slash.test/x/ -> 308 https://slash.test/x/",
        "http://port.test/x -> 308 https://port.test:443/x",
        "http://forced.test/ -> 308 https://forced.test",
    ];
    expect_redirects(&proxy, lines).await;
    let response = proxy.get("http://off.test/").await;
    assert_eq!((&*response.outcome(), response.header("strict-transport-security")), ("app", None));
    let response =
        proxy.get("https://usual.test/").header("x-echo-header", "strict-transport-security: x").await;
    assert_eq!(response.header_values("strict-transport-security"), ["max-age=31536000; includeSubDomains"]);

    let proxy = postern().serve(&sites).await;
    proxy.expect(["http://usual.test/ -> app", "http://forced.test/ -> 308"]).await;
    assert_eq!(proxy.get("https://usual.test/").await.header("strict-transport-security"), None);
}

#[tokio::test]
async fn redirect_annotations_answer_before_access_rules_in_both_dialects() {
    let (home, later) =
        (("permanent-redirect", "https://new.test/home"), ("temporal-redirect", "http://new.test/"));
    let sites = [
        site("root", &[("app-root", "/ui")]),
        site("moved", &[home, ("allowlist-source-range", "192.0.2.1")]),
        site("coded", &[home, ("permanent-redirect-code", "308")]),
        site("miscoded", &[home, ("permanent-redirect-code", "200")]),
        site("both", &[home, later]),
        site("brief", &[later, ("temporal-redirect-code", "307")]),
        site("bare", &[("from-to-www-redirect", "true")]),
        site("www.full", &[("from-to-www-redirect", "true")]),
    ];
    for postern in [dialect(), postern()] {
        let proxy = postern.serve(&sites).await;
        let lines = [
            "http://root.test:8080/?lost -> 302 http://root.test:8080/ui",
            "https://root.test/ -> 302 https://root.test/ui",
            "http://moved.test/x?y -> 301 https://new.test/home",
            "http://coded.test/ -> 308 https://new.test/home",
            "http://miscoded.test/ -> 301 https://new.test/home",
            "http://both.test/ -> 302 http://new.test/",
            "http://brief.test/ -> 307 http://new.test/",
            "http://www.bare.test/x/ -> 308 http://bare.test:80/x",
            "https://full.test/x?y -> 308 https://www.full.test:443/x?y",
        ];
        expect_redirects(&proxy, lines).await;
        proxy.expect(["http://root.test/ui -> app", "http://bare.test/ -> app"]).await;
    }
}

#[tokio::test]
async fn behind_a_balancer_that_ends_tls_the_www_redirect_names_the_https_port() {
    let bare = site("bare", &[("from-to-www-redirect", "true")]);
    let proxy = dialect().flags("--trusted-proxies 127.0.0.1").serve(bare).await;
    let response = proxy.get("http://www.bare.test/a").header("x-forwarded-proto", "https").await;
    assert_eq!(response.header("location"), Some("https://bare.test:443/a"));
}

#[tokio::test]
async fn the_redirect_that_adds_a_slash_can_be_relative_or_name_the_port() {
    let folder = |name: &str, annotations| {
        annotated(name, annotations).host(&format!("{name}.test"), ["Prefix /docs/ -> app"])
    };
    let sites = [
        folder("usual", &[]),
        folder("relative", &[("relative-redirects", "true")]),
        folder("port", &[("use-port-in-redirects", "true")]),
    ];
    let lines = [
        "http://usual.test:81/docs?a -> 301 http://usual.test/docs/?a",
        "http://relative.test/docs?a -> 301 /docs/?a",
        "http://port.test/docs -> 301 http://port.test:80/docs/",
    ];
    expect_redirects(&dialect().serve(sites).await, lines).await;
}

#[tokio::test]
async fn an_alias_shares_the_routes_and_a_certificate_that_covers_it() {
    let certificate = Certificate::new(["main.test", "covered.test"]);
    let aliases = r"covered.test, uncovered.test, *.many.test, shop.*, ~^n\d+\.test$, other.test";
    let main = site("main", &[("server-alias", aliases)]).tls("main", ["main.test"]);
    let other = ingress("other").host("other.test", ["Prefix / -> other"]);
    for postern in [dialect(), postern()] {
        let proxy = postern.serve((&main, &other, certificate.secret("main"))).await;
        proxy
            .expect([
                "http://uncovered.test/ -> app",
                "http://a.b.many.test/ -> app",
                "http://shop.example.org/ -> app",
                "http://n12.test/ -> app",
                "http://nx.test/ -> 404",
                "http://other.test/ -> other",
            ])
            .await;
        assert!(proxy.get("https://covered.test/").await.shows(&certificate));
        assert!(!proxy.get("https://uncovered.test/").await.shows(&certificate));
    }
}

/// Checks lines like `"http://a.test/ -> 308 https://a.test"`, and reports every miss.
pub async fn expect_redirects<const N: usize>(proxy: &Proxy, lines: [&str; N]) {
    let mut misses = Vec::new();
    for line in lines {
        let (url, wanted) = line.split_once(" -> ").unwrap();
        let response = proxy.get(url).await;
        let found = format!("{} {}", response.status, response.header("location").unwrap_or_default());
        misses.extend((found != wanted).then(|| format!("{url} -> {found}, expected {wanted}")));
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}
