//! Protections hold or deny, and references stay inside their namespace.

use testkit::{Backend, Certificate, Objects, Postern, ingress, secret};

use super::site;

const CHALLENGE: &str = "/.well-known/acme-challenge/a_B-1";

async fn an_address_list_admits_and_denies_by_the_clients_address(postern: Postern) {
    let listed = |name: &str, annotation: &str, range: &str| {
        ingress(name).annotate(annotation, range).host("a.test", [format!("Prefix /{name} -> guarded")])
    };
    let lists = [
        listed("near", "nginx/whitelist-source-range", "192.0.2.0/24, 127.0.0.0/8"),
        listed("far", "nginx/whitelist-source-range", "192.0.2.0/24"),
        listed("banned", "nginx/denylist-source-range", "127.0.0.1"),
    ];
    let proxy = postern.serve((site(), lists)).await;
    proxy
        .expect([
            "http://a.test/near -> guarded",
            "http://a.test/far -> 403",
            "http://a.test/x/../far -> 403",
            "http://a.test/far;x -> 400",
            "http://a.test/banned -> 403",
        ])
        .await;
    assert_eq!(proxy.get("http://a.test/far").header("x-forwarded-for", "192.0.2.1").await.status, 403);
}

async fn a_protection_that_cannot_be_honoured_denies_and_never_falls_through(postern: Postern) {
    let guarded = |name: &str| ingress(name).host("a.test", [format!("Prefix /{name} -> guarded")]);
    let ingresses = [
        guarded("range").annotate("nginx/whitelist-source-range", "127.0.0.0/33"),
        guarded("keyless").annotate("nginx/auth-type", "basic").annotate("nginx/auth-secret", "keyless"),
        guarded("snippet").annotate("nginx/configuration-snippet", "deny all;"),
        guarded("firewall").annotate("nginx/enable-modsecurity", true),
    ];
    let proxy = postern.serve((site(), ingresses, secret("keyless", [("other", "x")]))).await;
    for name in ["range", "keyless", "snippet", "firewall"] {
        proxy.expect([format!("http://a.test/{name}/page -> 503")]).await;
        proxy.process.logged(&format!("shop/{name}")).await;
    }
    proxy.expect(["http://a.test/ -> app"]).await;
    assert_eq!(proxy.backend("guarded").requests().len(), 0);
}

async fn the_acme_challenge_passes_a_redirect_and_authentication_that_the_app_keeps(postern: Postern) {
    let solver_path = [format!("Exact {CHALLENGE} -> solver")];
    let solver = ingress("solver")
        .annotate("nginx/whitelist-source-range", "0.0.0.0/0,::/0")
        .host("a.test", &solver_path);
    let redirecting = site().tls("unissued", ["a.test"]).annotate("postern/https-redirect", true);
    let locked =
        redirecting.clone().annotate("nginx/auth-type", "basic").annotate("nginx/auth-secret", "absent");
    let solved = format!("http://a.test{CHALLENGE} -> solver");

    let mut proxy = postern.serve((&locked, solver)).await;
    proxy.expect([&*solved, "https://a.test/ -> 503"]).await;
    proxy.apply(locked.host("a.test", &solver_path)).await;
    proxy
        .expect([&*solved, "https://a.test/ -> 503", "https://a.test/.well-known/acme-challenge/x -> 503"])
        .await;
    proxy.apply(redirecting.host("a.test", &solver_path)).await;
    proxy
        .expect([
            &*solved,
            "http://a.test/.well-known/acme-challenge/other -> 308",
            "http://a.test/xwell-known/acme-challenge/a_B-1 -> 308",
        ])
        .await;
    assert_eq!(proxy.backend("app").requests().len(), 0);
}

async fn a_reference_never_crosses_a_namespace(postern: Postern) {
    let (theirs, certificate) = (Backend::start("missing-here"), Certificate::new(["a.test"]));
    let borrowing = ingress("site").tls("shared", ["a.test"]).host("a.test", ["Prefix / -> missing-here"]);
    let lending = ingress("site").tls("shared", ["b.test"]).host("b.test", ["Prefix / -> missing-here"]);
    let proxy = postern
        .serve((borrowing, (lending, &theirs, certificate.secret("shared")).in_namespace("other")))
        .await;
    let response = proxy.get("https://a.test/").await;
    assert_eq!((response.status, response.shows(&certificate)), (503, false));
    proxy.expect(["http://b.test/ -> missing-here"]).await;
}

async fn names_that_concatenate_alike_stay_apart(postern: Postern) {
    let first = ingress("one").namespace("a-b").host("one.test", ["Prefix / -> c"]);
    let second = ingress("two").namespace("a").host("two.test", ["Prefix / -> b-c"]);
    postern.serve((first, second)).await.expect(["http://one.test/ -> c", "http://two.test/ -> b-c"]).await;
}

scenarios![
    an_address_list_admits_and_denies_by_the_clients_address,
    a_protection_that_cannot_be_honoured_denies_and_never_falls_through,
    the_acme_challenge_passes_a_redirect_and_authentication_that_the_app_keeps,
    a_reference_never_crosses_a_namespace,
    names_that_concatenate_alike_stay_apart,
];
