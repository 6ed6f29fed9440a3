//! No request that was refused gets through.

use testkit::{Certificate, Ingress, Objects, ingress};

use super::{NGINX, convert_plainly};
use crate::applications;

fn staff(host: &str, path: &str) -> Ingress {
    ingress("staff")
        .annotate("nginx/allowlist-source-range", "10.0.0.0/8")
        .host(host, [format!("{path} -> staff")])
}

fn site() -> Ingress {
    ingress("site").host("a.test", ["Prefix / -> web", "Prefix /team/admin/logo -> web"])
}

#[tokio::test]
async fn a_protected_path_is_closed_in_every_reading() {
    let converted = convert_plainly((site(), staff("a.test", "Prefix /team/admin")), "", "");
    assert_eq!((converted.findings()[0].as_str(), converted.ran.status), ("closed staff", 1));
    assert!(converted.ran.stderr.starts_with("CLOSED"), "{}", converted.ran.stderr);
    let served = converted.serve().await;
    assert!(served.backend("staff").is_none());
    let closed = [
        "/team/admin",
        "/team/admin/x",
        "/team/%61dmin",
        "/team;x/admin",
        "/x/..;/team/admin",
        "/team%5Cadmin",
    ];
    for path in closed.into_iter().chain(["/team/admin;x", "/team/admin/../x", "/team/admin/logo/..;/x"]) {
        assert!(
            matches!(served.proxy.get(&format!("http://a.test{path}")).await.status, 400 | 500),
            "{path}"
        );
    }
    served
        .expect(&[
            "/team -> web",
            "/team/adminx -> web",
            "/team/admin/logo/a -> web",
            "/shop;session=1 -> web",
        ])
        .await;
}

#[tokio::test]
async fn on_a_host_of_regexes_it_is_closed_in_every_spelling_whatever_the_log_says() {
    let source = (site().annotate("nginx/use-regex", true), staff("a.test", "Prefix /team/admin"));
    let served = convert_plainly(source, NGINX, "/TEAM/admin\n/team/ADMIN/logo").serve().await;
    let lines =
        ["/TEAM/admin -> 500", "/team/admins -> 500", "/team/admin/logo -> web", "/team/ADMIN/logo -> web"];
    served.expect(&lines).await;
}

#[tokio::test]
async fn an_open_regex_takes_nothing_from_a_protected_path() {
    let css = ingress("css").host("a.test", [r"ImplementationSpecific /.*\.css -> css"]);
    let served = convert_plainly((css, staff("a.test", "Prefix /team/admin")), "", "").serve().await;
    served.expect(&["/team/admin/x.css -> 500", "/team/x.css -> css"]).await;
}

#[tokio::test]
async fn a_host_is_withheld_when_its_protection_has_no_portable_match() {
    let snippet = site().annotate("nginx/server-snippet", "if ($http_x_key != 'a') { return 403; }");
    let certificate = site().annotate("nginx/auth-tls-secret", "shop/absent");
    for (source, flags) in [
        ((site(), staff("a.test", "ImplementationSpecific /(?!public)x")).objects(), ""),
        ((site(), staff("a.test", "Prefix /admin")).objects(), "--withhold-protected"),
        (snippet.objects(), "--allow-snippets"),
        (
            site().annotate("nginx/server-snippet", "if ($http_host != a.test) { return 403; }").objects(),
            "--allow-snippets",
        ),
        (certificate.objects(), ""),
    ] {
        let converted = convert_plainly((source, ingress("rest").default_backend("rest")), flags, "");
        assert!(converted.findings()[0].starts_with("withheld"), "{}", converted.ran.stderr);
        converted.serve().await.expect(&["/ -> 500", "/public -> 500", "http://b.test/ -> rest"]).await;
    }
}

#[tokio::test]
async fn a_wildcard_takes_nothing_from_a_protected_host() {
    let wild = ingress("wild").tls("wild", ["*.b.test"]).host("*.b.test", ["Prefix / -> wild"]);
    let source = (wild, Certificate::new(["*.b.test"]).secret("wild"));
    let served = convert_plainly((&source, staff("x.b.test", "Prefix /")), "", "").serve().await;
    served.expect(&["https://x.b.test/ -> 500", "https://y.b.test/ -> wild"]).await;
    let served = convert_plainly((&source, staff("", "Prefix /")), "", "").serve().await;
    served
        .expect(&["http://deep.y.b.test/ -> 500", "http://y.b.test/ -> wild", "https://y.b.test/ -> wild"])
        .await;
}

#[tokio::test]
async fn a_rewrite_to_a_protected_path_and_a_redirect_to_sign_in_are_protections() {
    let detour = site().annotate("nginx/server-snippet", "rewrite ^/go/(.*) /$1 last;");
    let served =
        convert_plainly((detour, staff("a.test", "Prefix /admin")), "--allow-snippets", "").serve().await;
    served.expect(&["/go/admin -> 500", "/gone -> web"]).await;

    let sign_in =
        site().annotate("nginx/configuration-snippet", "if ($cookie_id = '') { return 302 /login; }");
    let converted = convert_plainly(sign_in, "--allow-snippets", "");
    assert_eq!(converted.findings(), ["closed site", "closed site"]);
    converted.serve().await.expect(&["/ -> 500"]).await;
}

#[tokio::test]
async fn a_header_that_the_proxy_vouched_for_cannot_come_from_the_client() {
    let source = site().annotate("nginx/configuration-snippet", "proxy_set_header X-Client $remote_addr;");
    let converted = convert_plainly(source, "--allow-snippets", "");
    assert_eq!(converted.findings(), ["dropped site"]);
    let echo =
        converted.serve().await.proxy.get("http://a.test/").header("x-client", "10.0.0.1").await.echo();
    assert_eq!(echo.header("x-client"), None);
}

#[tokio::test]
async fn an_acme_challenge_stays_open() {
    let converted = convert_plainly(applications::cert_manager(), NGINX, "");
    let challenge = format!("http://issuing.test{} -> solver", applications::ACME_CHALLENGE);
    converted
        .serve()
        .await
        .expect(&[&challenge, "http://issuing.test/a -> 308 https://issuing.test/a"])
        .await;
}

fn with_snippet(kind: &str, snippet: &str) -> Ingress {
    ingress("site").host("a.test", ["Prefix / -> web"]).annotate(&format!("nginx/{kind}-snippet"), snippet)
}

const SNIPPETS: &str = "--dialect ingress-nginx --allow-snippets";

#[tokio::test]
async fn a_path_that_a_snippet_answers_itself_reaches_the_backend_in_no_spelling() {
    for (kind, snippet, status) in [
        ("server", "location ~* ^/admin { return 302 https://sso.test/login; }", 302),
        ("server", r#"location ~* ^/admin { return 200 "no"; }"#, 500),
        ("configuration", "if ($uri ~* ^/admin) { return 302 https://sso.test/login; }", 302),
    ] {
        let served = convert_plainly(with_snippet(kind, snippet), SNIPPETS, "").serve().await;
        for path in ["/admin", "/Admin", "/admin.php"] {
            assert_eq!(
                served.proxy.get(&format!("http://a.test{path}")).await.status,
                status,
                "{snippet} {path}"
            );
        }
        served.expect(&["/shop -> web"]).await;
    }
}

#[tokio::test]
async fn a_test_of_the_forwarded_scheme_is_decided_by_the_listener() {
    for test in [r#"!= "https""#, r#"= "http""#] {
        let snippet =
            format!("if ($http_x_forwarded_proto {test}) {{ return 301 https://$host$request_uri; }}");
        let site = with_snippet("configuration", &snippet)
            .tls("a", ["a.test"])
            .annotate("nginx/ssl-redirect", false);
        let converted = convert_plainly((site, Certificate::new(["a.test"]).secret("a")), SNIPPETS, "");
        assert!(converted.findings().contains(&"manual site".to_owned()), "{:?}", converted.findings());
        converted.serve().await.expect(&["/x -> 301 https://a.test/x", "https://a.test/x -> web"]).await;
    }
}

#[tokio::test]
async fn a_client_cannot_choose_a_forwarded_header_that_a_snippet_overwrote() {
    let site = with_snippet("configuration", "proxy_set_header X-Forwarded-User $cookie_user;");
    let converted = convert_plainly(site, SNIPPETS, "");
    let removed = &converted.of_kind("HTTPRoute")[0]["spec"]["rules"][0]["filters"][0]["requestHeaderModifier"]
        ["remove"];
    assert_eq!(*removed, testkit::json!(["x-forwarded-user"]));
}

#[test]
fn what_never_reached_the_table_is_reported() {
    let broken = ingress("broken")
        .host("a.test", ["ImplementationSpecific /a(b -> web"])
        .annotate("nginx/use-regex", true);
    let canary = ingress("orphan").host("b.test", ["Prefix / -> next"]).annotate("nginx/canary", true);
    let ours = [site(), broken, canary].map(|ingress| ingress.class("nginx"));
    let others = [staff("a.test", "Prefix /admin"), ingress("apart").host("c.test", ["Prefix / -> web"])];
    let converted = convert_plainly(
        (ours, others.map(|it| it.class("internal"))),
        &format!("{NGINX} --ingress-class nginx"),
        "",
    );
    let mut findings = converted.findings();
    findings.retain(|finding| !finding.starts_with("narrowed"));
    assert_eq!(findings, ["unserved broken", "manual staff", "dropped orphan"]);
    assert_eq!(converted.ran.status, 1);
}
