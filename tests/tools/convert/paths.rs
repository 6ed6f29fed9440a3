//! Which requests each rule gets, and with which path.

use testkit::{Ingress, ingress};

use super::{NGINX, convert, list};

fn site(paths: &[&str]) -> Ingress {
    ingress("site").host("a.test", paths)
}

fn rewriting(target: &str, path: &str) -> Ingress {
    ingress("app")
        .annotate("nginx/rewrite-target", target)
        .host("a.test", [format!("ImplementationSpecific {path} -> app")])
}

#[tokio::test]
async fn plain_paths_and_a_default_backend_stay_as_they_are() {
    let paths = ["Exact /a -> exact", "Prefix /a -> prefix", "Prefix /caf%C3%A9 -> cafe"];
    let converted = convert(site(&paths).default_backend("rest"), "", "");
    converted.assert_faithful();
    let served = converted.serve().await;
    served
        .expect(&[
            "/a -> exact",
            "/a/b -> prefix",
            "/ab -> rest",
            "/caf%c3%a9/x -> cafe",
            "http://b.test/ -> rest",
        ])
        .await;
}

#[tokio::test]
async fn a_rewrite_becomes_the_filter_that_does_the_same() {
    for (target, path, matches, lines) in [
        (
            "/$2",
            "/app(/|$)(.*)",
            &["PathPrefix /app"][..],
            &["/app/a/b?c=1 -> app /a/b?c=1", "/app -> app /"][..],
        ),
        ("/v2/$1", "/app/(.*)", &["PathPrefix /app"], &["/app/a -> app /v2/a", "/app/ -> app /v2/"]),
        ("/$3", "/(a|b)(/|$)(.*)", &["PathPrefix /a", "PathPrefix /b"], &["/a/x -> app /x", "/b -> app /"]),
        ("/$1", "/app/?(.*)", &["PathPrefix /app"], &["/app/x -> app /x", "/appx -> 404"]),
        ("/$1", "/app(.*)", &["PathPrefix /app"], &["/app/x -> app /x"]),
        ("/one", "/app", &["PathPrefix /app"], &["/app/x?y -> app /one?y"]),
        (
            "/one",
            r"/v\d+/x",
            &[r"RegularExpression (?is)/v\d+/x.*"],
            &["/V12/x/y -> app /one", "/v/x -> 404"],
        ),
        ("/b/$2", "/a(/|$)(.*)", &["PathPrefix /a", "Exact /a"], &["/a/x -> app /b/x", "/a -> app /b/"]),
    ] {
        let converted = convert(rewriting(target, path), NGINX, "");
        assert_eq!(converted.matches(), matches, "{path}");
        converted.serve().await.expect(lines).await;
    }
}

#[tokio::test]
async fn a_rewrite_that_cannot_be_said_is_served_only_for_the_urls_in_use() {
    let source = (rewriting("/users/$1/card", r"/u/(\d+)"), site(&["Prefix / -> web"]));
    convert(&source, NGINX, "").serve().await.expect(&["/u/8 -> app /users/8/card", "/u/x -> web"]).await;
    let converted = super::convert_plainly(source, NGINX, "/u/7\n/other");
    assert_eq!(converted.findings(), ["unserved app", "changed app"]);
    assert!(converted.causes("log").is_empty());
    converted.serve().await.expect(&["/u/7 -> app /users/7/card", "/u/8 -> 500", "/u/x -> web"]).await;
}

#[tokio::test]
async fn leniency_is_kept_for_the_urls_in_use_or_for_all_on_request() {
    let source = (
        rewriting("/$2", "/app(/|$)(.*)"),
        site(&["Prefix / -> web", "Exact /pay -> pay", "Prefix /up -> up"]),
    );
    let converted = convert(&source, NGINX, "POST /Pay\n/pay/more\n/up-front?a=1\n/APP/x\n/up/x\n/about");
    assert!(converted.causes("log").is_empty() && converted.ran.status == 1);
    let pinned = ["Exact /APP/x", "Exact /Pay", "Exact /pay", "Exact /pay/more", "Exact /up-front"];
    let mut exact =
        Vec::from_iter(converted.matches().into_iter().filter(|it| !it.starts_with("PathPrefix")));
    exact.sort();
    assert_eq!(exact, pinned);
    let lines = [
        "/Pay -> pay",
        "/pay/more -> pay",
        "/up-front?b -> up",
        "/APP/x -> app /x",
        "/PAY -> web",
        "/upx -> web",
    ];
    converted.serve().await.expect(&lines).await;

    let converted = convert(&source, &format!("{NGINX} --full-fidelity"), "");
    assert_eq!(converted.findings(), ["narrowed app", "changed app"]);
    converted.serve().await.expect(&["/PAY -> pay", "/upx -> up", "/app/x -> app /x", "/x -> web"]).await;
}

#[tokio::test]
async fn paths_keep_their_order_among_regexes() {
    let paths =
        ["Prefix /assets/special -> special", r"ImplementationSpecific /.*\.css -> css", "Prefix /a -> a"];
    let converted = convert(site(&paths), "", "");
    converted.assert_faithful();
    converted
        .serve()
        .await
        .expect(&["/assets/special/x.css -> special", "/a/x.css -> css", "/a/x -> a"])
        .await;
}

#[test]
fn services_of_one_name_in_two_namespaces_are_told_apart() {
    let css = ingress("css").namespace("other").host("a.test", [r"ImplementationSpecific /.*\.css -> web"]);
    convert((site(&["Prefix /assets/special -> web"]), css), "--share-host a.test", "").assert_faithful();
}

#[tokio::test]
async fn a_final_slash_keeps_its_meaning_in_ingress_nginx() {
    let converted = convert(site(&["Prefix /docs/ -> docs", "Prefix / -> web"]), NGINX, "");
    converted.assert_faithful();
    converted.serve().await.expect(&["/docs?a -> 301 http://a.test/docs/?a", "/docs/ -> docs"]).await;

    let regexes = site(&["Prefix /docs/ -> docs", "Prefix / -> web"]).annotate("nginx/use-regex", true);
    convert(regexes, NGINX, "").serve().await.expect(&["/docs -> web", "/docs/ -> docs"]).await;
}

#[tokio::test]
async fn a_route_is_split_at_the_limits_of_the_api() {
    let paths = Vec::from_iter((0..40).map(|number| format!("Prefix /p{number} -> s{}", number % 2)));
    let urls = String::from_iter((0..200).map(|number| format!("/p39x{number}\n")));
    let source = ingress("site").annotate("nginx/use-regex", true).host("a.test", paths);
    let converted = convert(source, NGINX, &urls);
    assert!(converted.causes("log").is_empty());
    assert_eq!(converted.matches().len(), 240);
    for route in converted.of_kind("HTTPRoute") {
        let matches =
            Vec::from_iter(list(&route["spec"]["rules"]).map(|rule| list(&rule["matches"]).count()));
        assert!(
            matches.len() <= 16 && matches.iter().sum::<usize>() < 128 && matches.iter().all(|it| *it <= 64)
        );
    }
    converted.serve().await.expect(&["/p0 -> s0", "/p39/x -> s1", "/p39x199 -> s1"]).await;
}

#[test]
fn deeper_wildcards_and_paths_that_fall_through_are_reported() {
    let wild = ingress("wild").host("*.test", ["Prefix /w -> wild"]);
    let converted = convert((site(&["Prefix /a -> a"]), wild), "", "");
    assert_eq!(converted.findings(), ["deeper wild", "falls_through site"]);
    let causes = [
        "the wildcard *.test covered one label, and now covers any number",
        "what no path of a.test matches now falls through to shop/wild's `/w`",
    ];
    assert_eq!((converted.causes("probes"), converted.ran.status), (causes.into(), 1));
}
