//! The page on the admin port, in a real browser. Chromium takes seconds to start, so one serves every check.

use testkit::gateway::{gateway, http_route, listener, rule};
use testkit::{Backend, Certificate, Postern, Proxy, ingress, json, service};

use crate::browser::Browser;

#[tokio::test]
async fn the_page_works_in_chromium() {
    let mut browser = Browser::start(&[]).await;
    a_small_site_is_shown_and_explained(&mut browser).await;
    a_gateways_routes_are_shown_and_explained(&mut browser).await;
    hostile_text_stays_text(&mut browser).await;
    five_thousand_hosts_are_paged_and_filtered(&mut browser).await;
    // A page may ask again just as its proxy is stopped.
    let complaints = browser.close().await;
    assert!(complaints.iter().all(|it| it.to_string().contains("net::ERR_")), "{complaints:?}");
}

async fn a_small_site_is_shown_and_explained(browser: &mut Browser) {
    const HOST: &str = "shop.example.com";
    let web = ingress("web")
        .host(HOST, ["Prefix / -> web", "Prefix /cart -> cart", "Exact /pay/notify -> missing"]);
    let api = ingress("api").host(HOST, ["Prefix /api -> api"]).annotate("postern/replace-prefix", "/v2");
    let office = ingress("office")
        .host(HOST, ["Prefix /office -> web"])
        .annotate("nginx/whitelist-source-range", "10.0.0.0/8");
    let (cart, tls) = (Backend::stopped("cart").await, Certificate::expiring(HOST, 2040).secret("shop-tls"));
    let proxy =
        Postern::new(crate::BINARY).serve(([web.tls("shop-tls", [HOST]), api, office], &cart, tls)).await;
    proxy.expect([format!("http://{HOST}/ -> web"), format!("http://{HOST}/cart -> 502")]).await;

    open(browser, &proxy).await;
    browser.submit("filter", HOST).await;
    let paths = ["Exact /pay/notify", "Prefix /office", "Prefix /cart", "Prefix /api", "Prefix /"];
    assert_eq!(browser.texts("td.path").await, paths);
    assert_eq!(
        browser.texts("a:has(.alarm)[href*='backend=']").await,
        ["shop/missing:80failing", "shop/cart:80failing"]
    );
    browser.resize(1200, 440).await;
    browser.photograph("admin-page").await;
    browser.resize(1200, 800).await;
    browser.submit("url", &format!("https://{HOST}/api/orders?id=7")).await;
    assert!(browser.texts("#explanation").await[0].contains("goes to shop/api:80 as /v2/orders?id=7"));
    browser.photograph("explain").await;

    browser.follow("shop/cart:80").await;
    let refused = format!("connection refused on {}", cart.address.port());
    assert_eq!(browser.texts("td.status").await, ["ready", &refused]);
    let background = "getComputedStyle(document.body).backgroundColor";
    let light = browser.evaluate(background).await;
    browser.prefer("dark").await;
    assert_ne!(browser.evaluate(background).await, light);
    for (tab, first_cell) in
        [("Backends", "shop/cart:80"), ("Certificates", "shop/shop-tls"), ("Diagnostics", "warning")]
    {
        browser.follow(tab).await;
        // The test kit's own Ingress has a backend that never listens.
        let cells = browser.texts("td:first-child").await;
        assert_eq!(cells.iter().find(|it| !it.starts_with("marker/")).unwrap(), first_cell);
        browser.photograph(tab).await;
    }
}

async fn a_gateways_routes_are_shown_and_explained(browser: &mut Browser) {
    let asks = json!({"matches": [{"method": "POST", "headers": [{"name": "x-version", "value": "2"}]}]});
    let written = [rule("PathPrefix /orders -> orders", asks), rule("PathPrefix / -> web", json!({}))];
    let site = (gateway("edge", [listener("http HTTP 80")]), http_route("api", "edge", &["a.test"], written));
    let proxy = Postern::new(crate::BINARY).serve(site).await;
    open(browser, &proxy).await;
    // With the test kit's own Ingress.
    assert_eq!(browser.texts(".tab .count").await[0], "3");
    browser.submit("url", "a.test/orders").await;
    assert!(browser.texts("#explanation").await[0].contains("the method is GET"));
    browser.photograph("gateway").await;
    browser.submit("filter", "shop/edge x-version").await;
    assert_eq!(browser.texts("td small").await, ["POST", "header x-version: (hidden)", "shop/edge http:80"]);
}

async fn hostile_text_stays_text(browser: &mut Browser) {
    const HOSTILE: &str = r#"/"'><img/src=x/onerror=alert&lt;><script>alert</script>"#;
    const INJECTED: &str = "script:not([src='page.js']), main img, [onerror]";
    let site = ingress("site")
        .host("a.test", [format!("Exact {HOSTILE} -> web"), format!("Prefix /b -> missing{HOSTILE}")]);
    let site = site
        .host(HOSTILE, ["Prefix / -> web"])
        .annotate("nginx/permanent-redirect", r#"https://b.test/"onerror="x"#);
    let proxy = Postern::new(crate::BINARY).serve(site).await;
    let policy = proxy.admin("/").await.header("content-security-policy").unwrap().to_owned();
    assert!(policy.starts_with("default-src 'none'; script-src 'self';") && !policy.contains("unsafe"));

    open(browser, &proxy).await;
    for tab in ["Backends", "Diagnostics", "Routes"] {
        browser.follow(tab).await;
        assert!(browser.texts("tbody").await[0].contains(HOSTILE), "{tab}");
        assert_eq!(browser.texts(INJECTED).await, [""; 0], "{tab}");
    }
    for field in ["filter", "url"] {
        let typed = format!("a.test{HOSTILE}");
        browser.submit(field, &typed).await;
        assert_eq!(
            browser
                .evaluate(&format!("document.querySelector('[name={field}]:not([type=hidden])').value"))
                .await,
            typed
        );
        assert_eq!(browser.texts(INJECTED).await, [""; 0], "{field}");
    }
    assert!(browser.texts("#explanation").await[0].contains(HOSTILE));
}

async fn five_thousand_hosts_are_paged_and_filtered(browser: &mut Browser) {
    let site = |team| {
        (0..10).fold(ingress(&format!("team-{team:03}")), |site, number| {
            site.host(
                &format!("team-{team:03}-{number}.example.com"),
                [format!("Prefix /service-{number} -> web")],
            )
        })
    };
    let web = service("web").endpoint("10.0.0.1:8080".parse().unwrap());
    let proxy = Postern::new(crate::BINARY).serve((Vec::from_iter((0..500).map(site)), web)).await;
    open(browser, &proxy).await;
    browser.submit("filter", "example.com").await;
    assert_eq!(browser.texts("tbody tr").await.len(), 100);
    browser.follow("Next").await;
    assert_eq!(browser.texts(".range").await[0], "101–200 of 5000");
    browser.photograph("large").await;
    browser.follow("Last").await;
    assert_eq!(browser.texts("td:first-child").await[99], "team-499-9.example.com");
    browser.submit("filter", "/SERVICE-7 team-321").await;
    assert_eq!(
        browser.texts("td").await[..3],
        ["team-321-7.example.com", "Prefix /service-7", "shop/web:80"]
    );
    assert_eq!(browser.texts("tbody tr").await.len(), 1);

    browser.resize(420, 800).await;
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth").await, 420);
    browser.photograph("narrow").await;
}

async fn open(browser: &mut Browser, proxy: &Proxy) {
    browser.open(&format!("http://{}/", proxy.admin)).await;
}
