//! An admin page that stays open while things change, and what an operator does with it.

use std::process::Command;

use testkit::{
    Backend, CONTROLLER, Certificate, Objects, Postern, Proxy, Value, documents, eventually, ingress,
    ingress_class, json, service, tempdir, until, write_atomically,
};

use crate::browser::Browser;
use crate::command::run;

#[tokio::test]
async fn the_page_is_live_in_chromium() {
    let mut browser = Browser::start(&[]).await;
    an_idle_backend_is_seen_to_stop_and_return(&mut browser).await;
    a_manifest_is_seen_to_break_and_mend(&mut browser).await;
    each_route_has_its_own_figures_and_the_tail_is_a_tab(&mut browser).await;
    every_kind_of_backend_has_its_health_and_its_link(&mut browser).await;
    the_filter_takes_a_url_and_the_explanation_stays(&mut browser).await;
    let complaints = browser.close().await;
    assert!(complaints.iter().all(|it| it["params"]["entry"]["source"] == "network"), "{complaints:?}");
}

#[tokio::test]
async fn chromium_loads_a_page_over_http3() {
    let certificate = Certificate::new(["a.test"]);
    let site = ingress("site").host("a.test", ["Prefix / -> web"]).tls("tls", ["a.test"]);
    let proxy = Postern::new(crate::BINARY).flags("--http3").serve((site, certificate.secret("tls"))).await;
    let (folder, authority) = (tempdir().unwrap(), format!("a.test:{}", proxy.https.port()));
    write_atomically(folder.path().join("key"), &certificate.key_pem);
    let script = "openssl pkey -in key -pubout -outform der | openssl dgst -sha256 -binary | openssl base64";
    let key = Command::new("sh").args(["-c", script]).current_dir(&folder).output().unwrap().stdout;
    let mut browser = Browser::start(&[
        format!("--origin-to-force-quic-on={authority}"),
        format!("--ignore-certificate-errors-spki-list={}", String::from_utf8(key).unwrap().trim()),
        "--host-resolver-rules=MAP a.test 127.0.0.1".to_owned(),
    ])
    .await;
    browser.open(&format!("https://{authority}/page")).await;
    assert_eq!(browser.evaluate("performance.getEntriesByType('navigation')[0].nextHopProtocol").await, "h3");
    let upload = "fetch('/upload', {method: 'POST', body: 'x'.repeat(3e6)}).then(it => it.json()).then(it => it.body_bytes)";
    assert_eq!(browser.evaluate(upload).await, 3_000_000);
    assert_eq!(proxy.access("/upload").await["protocol"], "HTTP/3.0");
    browser.close().await;
}

async fn open(browser: &mut Browser, proxy: &Proxy, query: &str) {
    browser.open(&format!("http://{}/?{query}", proxy.admin)).await;
    browser.evaluate("window.isSamePage = true").await;
}

/// Waits until the text of what `selector` finds has `words`, or lacks those after a `!`.
async fn shows(browser: &mut Browser, selector: &str, words: &str) {
    let (wanted, is_there) = words.strip_prefix('!').map_or((words, true), |lacked| (lacked, false));
    until(&format!("{selector}: {words}"), async || {
        browser.texts(selector).await.join(" ").contains(wanted) == is_there
    })
    .await;
    assert_eq!(browser.evaluate("window.isSamePage").await, true, "the page was loaded again");
}

async fn an_idle_backend_is_seen_to_stop_and_return(browser: &mut Browser) {
    let mut web = Backend::start("web");
    let paths = (0..40).map(|number| format!("Prefix /{number} -> web"));
    let site = ingress("site").host("a.test", paths).annotate("nginx/limit-rps", 100);
    let proxy = Postern::new(crate::BINARY).serve((site, &web)).await;
    open(browser, &proxy, "url=a.test/1&filter=a.test").await;
    browser.evaluate("document.querySelector('[name=client]').value = '10.'; document.querySelectorAll('summary')[9].focus()").await;
    browser.press("Enter").await;
    let held = "[scrollY, document.querySelector('[name=client]').value, document.activeElement.closest('details[open]')?.innerText]";
    browser.evaluate("scrollTo(0, 0)").await;
    let before = browser.evaluate(held).await;
    assert!(before[2].as_str().unwrap().contains("100 requests in 1s"), "{before}");

    web.stop().await;
    shows(browser, "td .alarm", "failing").await;
    shows(browser, "#explanation .bad", &format!("and fails ({}: connection refused", web.address)).await;
    let address = web.address;
    drop(web);
    let web = Backend::start_at("web", address, None);
    shows(browser, "main", "!fail").await;
    assert_eq!(browser.evaluate(held).await, before);
    assert!(web.requests().is_empty());

    open(browser, &proxy, "view=backends&filter=shop/web").await;
    assert_eq!(browser.texts("td:nth-child(n+5)").await, ["accepts connections", "just now"]);
    drop(proxy);
    shows(browser, "#stale", "cannot be reached. This is ").await;
}

async fn a_manifest_is_seen_to_break_and_mend(browser: &mut Browser) {
    let (folder, web) = (tempdir().unwrap(), Backend::start("web"));
    let site = ingress("site").class("postern").host("a.test", ["Prefix / -> web"]);
    let write = |text: String| write_atomically(folder.path().join("site.yaml"), text);
    write_atomically(
        folder.path().join("base.yaml"),
        documents((ingress_class("postern", CONTROLLER, false), &web)),
    );
    write(documents(&site));
    let proxy =
        Postern::new(crate::BINARY).flags(&format!("--manifests {}", folder.path().display())).start().await;
    proxy.ready().await;
    open(browser, &proxy, "view=diagnostics&url=a.test").await;

    write("kind: [Ingress".to_owned());
    shows(browser, "#held", "site.yaml").await;
    assert_eq!(browser.texts("#state .bad").await, ["Held at table version 1"]);
    write(documents(site.clone().class("postrn")));
    shows(browser, "#rows", "there is no IngressClass `postrn`".replace('`', "").as_str()).await;
    shows(browser, "#explanation", "has the class `postrn`").await;
    assert_eq!(browser.texts("#held").await, [""]);
    write(documents(&site).replace(r#""Ingress""#, r#""Ingres""#));
    shows(browser, "#rows", "write kind: Ingress").await;
    shows(browser, "#explanation", "there is no kind `Ingres`").await;
    assert!(run(&format!("check --manifests {}", folder.path().display())).stdout.contains("unknown_kind"));

    browser.resize(400, 800).await;
    let widest = "Math.max(...[...document.querySelectorAll('td, pre span')].map(it => it.getBoundingClientRect().right))";
    assert!(browser.evaluate(widest).await.as_f64().unwrap() <= 400.0);
    browser.photograph("narrow-diagnostics").await;
    browser.resize(1200, 800).await;
    write(documents(&site));
    shows(browser, "#rows", "Nothing is wrong").await;
}

async fn each_route_has_its_own_figures_and_the_tail_is_a_tab(browser: &mut Browser) {
    let site =
        ingress("site").host("a.test", ["Prefix /good -> web", "Prefix /bad -> web", "Prefix /idle -> web"]);
    let proxy = Postern::new(crate::BINARY).serve(site).await;
    open(browser, &proxy, "filter=a.test").await;
    let figures = eventually("figures", async || {
        proxy.get("http://a.test/good").await;
        proxy.get("http://a.test/bad").header("x-echo-status", 500).await;
        Some(browser.texts("td.charts").await)
            .filter(|all| all.iter().filter(|it| it.contains("/s")).count() == 2)
    })
    .await;
    let of = async |browser: &mut Browser, path: &str| {
        figures[browser.texts("td.path").await.iter().position(|it| it.ends_with(path)).unwrap()].clone()
    };
    assert!(
        of(browser, "/good").await.contains("/s0% 5xx") && of(browser, "/bad").await.contains("/s100% 5xx"),
        "{figures:?}"
    );
    assert_eq!(of(browser, "/idle").await, "no requests");

    open(browser, &proxy, "view=tail&status=4xx").await;
    assert_eq!(browser.evaluate("document.title").await, "Tail · postern");
    shows(browser, "#tail-state", "Following").await;
    let mut client = testkit::Raw::connect(proxy.http).await;
    proxy.get("http://a.test/good").await;
    client.send("GET /x?<img/src=x/onerror=alert(1)> HTTP/1.1\r\nHost: a.test\r\n\r\n").await;
    shows(browser, "#tail tbody", "/x?<img/src=x/onerror=alert(1)>").await;
    assert_eq!((browser.texts("#tail tbody tr").await.len(), browser.texts("main img").await.len()), (1, 0));
    browser.photograph("tail").await;
}

async fn every_kind_of_backend_has_its_health_and_its_link(browser: &mut Browser) {
    let [next, outside, vault] = [
        Backend::stopped("web-next").await,
        Backend::stopped("outside").await,
        Backend::stopped("vault").await,
    ];
    let site = ingress("site").host("a.test", ["Prefix / -> web", "Prefix /outside -> outside"]);
    let canary = ingress("next")
        .host("a.test", ["Prefix / -> web-next"])
        .annotate("nginx/canary", true)
        .annotate("nginx/canary-weight", 10);
    let through =
        ingress("vault").host("v.test", ["Prefix / -> vault"]).annotate("nginx/ssl-passthrough", true);
    let similar = ingress("site").host("b.test", ["Prefix / -> web"]).namespace("workshop");
    let mut external = service("outside").external_name("localhost", 80).objects();
    let mut objects = (site, canary, through, similar, (&next, &vault)).objects();
    external[0]["spec"]["ports"] = json!([{"name": "http", "port": outside.address.port()}]);
    objects[0]["spec"]["rules"][0]["http"]["paths"][1]["backend"]["service"]["port"] =
        json!({"name": "http"});
    let proxy =
        Postern::new(crate::BINARY).flags("--enable-ssl-passthrough").serve((objects, external)).await;
    open(browser, &proxy, "filter=failing+shop/").await;
    until("four rows", async || browser.texts("tbody tr").await.len() == 4).await;
    let first = browser.texts("tbody tr:first-child td").await;
    assert_eq!([&first[0], &first[2], &first[4]], ["v.test", "shop/vault:80failing", "shop/vault"]);
    shows(browser, "tbody", "shop/outside:httpfailing").await;
    browser.follow("shop/web:80").await;
    assert_eq!(browser.texts("td:first-child").await, ["shop/web-next:80", "shop/web:80"]);
}

async fn the_filter_takes_a_url_and_the_explanation_stays(browser: &mut Browser) {
    let hosts = ["api.shop.test", "*.shop.test", "shop.test", "*.test", "other.example"];
    let sites = hosts
        .iter()
        .enumerate()
        .map(|(number, host)| ingress(&format!("s{number}")).host(host, ["Prefix / -> web"]));
    let proxy = Postern::new(crate::BINARY).serve(Vec::from_iter(sites)).await;
    open(browser, &proxy, "url=shop.test&method=post&header=A:+1&header=B:+2").await;
    for (filter, rows) in [
        ("shop.test", &["shop.test", "*.test", "api.shop.test", "*.shop.test"][..]),
        ("https://API.shop.test:8443/cart?id=7", &["api.shop.test", "*.shop.test"]),
        ("new.shop.test", &["*.shop.test"]),
    ] {
        browser.submit("filter", filter).await;
        assert_eq!(browser.texts("td:first-child").await, rows);
    }
    browser.follow("Backends").await;
    browser.submit("client", "10.0.0.1").await;
    let explanation = browser.texts("#explanation").await.remove(0);
    assert!(
        ["POST http://shop.test/", "a: 1", "b: 2"].iter().all(|it| explanation.contains(it)),
        "{explanation}"
    );
    assert_eq!(browser.evaluate("document.title").await, Value::from("shop.test · Backends · postern"));

    for url in [
        "http//shop.test/api",
        "http:/shop.test/api",
        "https:shop.test",
        "shop.test:99999",
        "http://shop.test:0/",
    ] {
        browser.submit("url", url).await;
        assert!(browser.texts("#explanation .bad").await[0].contains("write a URL such as"), "{url}");
        let ran = run(&format!("explain --admin {} {url}", proxy.admin));
        assert!(ran.status == 2 && ran.stderr.contains("write a URL such as"), "{ran:?}");
    }
}
