//! Namespaces that meet on a host. Another's paths are merged in, and nothing else of it is.

use std::process::Command;

use testkit::{
    Authority, Backend, Certificate, Ingress, Objects, documents, secret, tempdir, write_atomically,
};

use crate::{annotated, dialect};

fn owner(annotations: &[(&str, &str)]) -> Ingress {
    annotated("owner", annotations).created(1).host("a.test", ["Prefix / -> app", "Exact /pay -> pay"])
}

fn guest(annotations: &[(&str, &str)]) -> Ingress {
    annotated("guest", annotations).created(2).namespace("other").host("a.test", ["Prefix /x -> guest"])
}

#[tokio::test]
async fn a_canary_of_another_namespace_takes_only_the_hosts_that_are_shared_with_it() {
    let canary = annotated("canary", &[("canary", "true"), ("canary-weight", "100")]);
    let canary = canary.created(3).namespace("other").host("a.test", ["Prefix / -> canary"]);
    let pay = annotated("pay", &[]).created(2).host("pay.test", ["Prefix / -> app"]);
    let mut proxy = dialect().serve([owner(&[]), pay.clone(), canary.clone()]).await;
    proxy.expect(["http://a.test/ -> app", "http://pay.test/ -> app"]).await;
    assert!(proxy.process.logged("other/canary").await.contains("host_not_owned"));

    proxy.apply([owner(&[]).annotate("postern/share-hosts-with", "other"), pay, canary]).await;
    proxy.expect(["http://a.test/ -> canary", "http://pay.test/ -> app"]).await;
}

#[tokio::test]
async fn a_guests_rule_for_the_whole_host_reaches_only_its_own_paths() {
    let ca = secret("ca", [("ca.crt", &*Authority::new("clients").pem())]).in_namespace("other");
    let mut proxy = dialect().flags("--allow-snippets --enable-ssl-passthrough").serve(()).await;
    let sibling =
        annotated("sibling", &[]).created(3).namespace("other").host("a.test", ["Prefix /y -> guest"]);
    for (rule, own_path) in [
        (("server-snippet", "add_header X-A b"), "503"),
        (("server-snippet", "deny all;"), "503"),
        (("server-snippet", "add_header X-A b;"), "guest"),
        (("auth-tls-secret", "other/absent"), "503"),
        (("auth-tls-secret", "other/ca"), "503"),
        (("app-root", "/x"), "guest"),
        (("ssl-passthrough", "true"), "guest"),
        (("server-alias", "b.test"), "guest"),
        (("use-regex", "true"), "guest"),
    ] {
        proxy.apply((owner(&[]), guest(&[rule]), &sibling, &ca)).await;
        proxy.expect([format!("https://a.test/y -> {own_path}")]).await;
        let own_path = format!("https://a.test/x -> {own_path}");
        proxy
            .expect([
                "https://a.test/ -> app",
                "https://a.test/PAYMENT -> app",
                "https://b.test/ -> 404",
                &own_path,
            ])
            .await;
        assert_eq!(proxy.get("https://a.test/pay").await.header("x-a"), None, "{rule:?}");
    }
}

#[tokio::test]
async fn a_guests_rewrite_works_on_its_own_paths() {
    let api = annotated("api", &[("rewrite-target", "/$2")]).created(2).namespace("other");
    let api = api.host("a.test", ["ImplementationSpecific /api(/|$)(.*) -> api"]);
    let proxy = dialect().serve([owner(&[]), api]).await;
    let echo = proxy.get("http://a.test/API/users").await.echo();
    assert_eq!((&*echo.backend, &*echo.target), ("api", "/users"));
    proxy.expect(["http://a.test/pay -> pay", "http://a.test/payment -> app"]).await;
}

#[tokio::test]
async fn a_younger_namespace_gives_a_host_neither_a_certificate_nor_a_redirect() {
    let (own, wildcard) = (Certificate::new(["a.test"]), Certificate::new(["*.test"]));
    let broad =
        annotated("broad", &[]).created(3).tls("wildcard", ["*.test"]).host("*.test", ["Prefix / -> broad"]);
    let others = (guest(&[]).tls("own", ["a.test"]), own.secret("own"), broad, wildcard.secret("wildcard"));
    let proxy = dialect().serve((owner(&[]), others.in_namespace("other"))).await;
    proxy.expect(["http://a.test/ -> app", "http://a.test/x -> 308", "https://a.test/x -> guest"]).await;
    let response = proxy.get("https://a.test/").await;
    assert!(!response.shows(&own) && !response.shows(&wildcard));
    assert!(proxy.get("https://b.test/").await.shows(&wildcard));
}

#[tokio::test]
async fn when_the_owner_closes_its_host_everyone_on_it_is_told_who_did() {
    let objects = [owner(&[("auth-tls-secret", "shop/absent")]), guest(&[])];
    let proxy = dialect().serve(&objects).await;
    proxy.expect(["https://a.test/ -> 503", "https://a.test/x -> 503"]).await;
    let told = proxy.process.logged("Ingress other/guest: spec.rules[0].host").await;
    assert!(told.contains("Ingress shop/owner has a rule") && told.contains("route_closed"), "{told}");

    let folder = tempdir().unwrap();
    write_atomically(folder.path().join("all.yaml"), documents(objects));
    let mut explain = Command::new(env!("CARGO_BIN_EXE_postern"));
    explain
        .args(["explain", "https://a.test/x", "--dialect", "ingress-nginx", "--manifests"])
        .arg(folder.path());
    let text = String::from_utf8(explain.output().unwrap().stdout).unwrap();
    assert!(text.contains("because Ingress shop/owner has a rule"), "{text}");
}

#[tokio::test]
async fn an_auth_url_on_the_own_host_needs_a_rule_other_than_the_root() {
    let mut proxy = dialect().serve(()).await;
    let any = |path: &str| {
        let path = format!("ImplementationSpecific {path} -> any");
        annotated("any", &[("use-regex", "true")]).created(3).host("a.test", [&*path])
    };
    let aliased = owner(&[("server-alias", "b.test")]);
    for origin in ["$host", "a.test", "A.test.", "b.test"] {
        let url = &format!("http://{origin}/oauth2/auth?x=$request_uri");
        let admin = annotated("admin", &[("auth-url", url)])
            .created(2)
            .host("a.test", ["Prefix /admin/settings -> admin"]);
        proxy.apply((&aliased, &admin)).await;
        proxy.expect(["http://a.test/ -> app", "http://a.test/admin/settings -> 503"]).await;
        for path in ["/(.*)", "/[a-z0-9/]*$"] {
            proxy.apply((&aliased, &admin, any(path))).await;
            proxy.expect(["http://a.test/ -> any", "http://a.test/admin/settings -> 503"]).await;
        }
    }
    assert!(proxy.process.logged("shop/admin").await.contains("add a rule for `/oauth2/auth`"));
}

#[tokio::test]
async fn another_namespace_gives_the_verdict_only_if_it_came_first_or_the_host_is_shared() {
    const URL: (&str, &str) = ("auth-url", "http://$host/oauth2/auth");
    let admin = annotated("admin", &[URL]).created(4).host("a.test", ["Prefix /admin -> admin"]);
    let auth =
        |age| annotated("auth", &[]).created(age).namespace("sso").host("a.test", ["Prefix /oauth2 -> auth"]);
    // That the other namespace asked the URL first gives its path no right to answer the owner.
    let other =
        [guest(&[URL]), annotated("forger", &[]).created(6).host("a.test", ["Exact /oauth2/auth -> forger"])];
    let other = other.in_namespace("other");
    let mut proxy = dialect().serve((owner(&[]), &admin, &other)).await;
    proxy.expect(["http://a.test/ -> app", "http://a.test/admin -> 503"]).await;
    assert!(proxy.process.logged("shop/admin").await.contains("share-hosts-with: other"));

    let sharing = owner(&[]).annotate("postern.ingress.kubernetes.io/share-hosts-with", "sso");
    for (owner, age, outcome) in [(owner(&[]), 5, "503"), (owner(&[]), 3, "admin"), (sharing, 5, "admin")] {
        proxy.apply((owner, &admin, auth(age), &other)).await;
        proxy.expect([format!("http://a.test/admin -> {outcome}")]).await;
    }
    let asked = Vec::from_iter(proxy.backend("auth").requests().into_iter().map(|it| it.target));
    assert_eq!(asked, ["/oauth2/auth"; 2]);
    assert!(proxy.backend("forger").requests().is_empty());
}

#[tokio::test]
async fn an_auth_url_keeps_the_rule_that_had_it_first() {
    let api = annotated("api", &[]).created(1).host("a.test", ["Prefix /api -> api"]);
    let sso =
        |age| annotated("sso", &[]).created(age).namespace("sso").host("a.test", ["Prefix /api/auth -> sso"]);
    let admin = annotated("admin", &[("auth-url", "http://$host/api/auth/verify")]).created(3);
    let admin = admin.host("a.test", ["Prefix /admin -> admin"]);
    let mut proxy = dialect().serve(()).await;
    for (age, server) in [(2, "sso"), (4, "api")] {
        proxy.apply((&api, sso(age), &admin)).await;
        proxy.expect(["http://a.test/admin -> admin"]).await;
        assert_eq!(proxy.backend(server).requests().pop().unwrap().target, "/api/auth/verify");
    }
    assert_eq!(proxy.backend("sso").requests().len(), 1);
}

#[tokio::test]
async fn a_guests_invalid_protected_pattern_closes_none_of_the_owners_paths() {
    let mut proxy = dialect().serve(()).await;
    let guest = |name, path: &str, rule: &[(&str, &str)]| {
        let (path, annotations) =
            (format!("ImplementationSpecific {path} -> guest"), [rule, &[("use-regex", "true")]]);
        annotated(name, &annotations.concat()).created(2).namespace("other").host("a.test", [&*path])
    };
    let listed = [("allowlist-source-range", "10.0.0.0/8")];
    proxy.apply([owner(&[]), guest("broken", "/(team|t/(.*)", &listed), guest("open", "/t.*", &[])]).await;
    proxy.expect(["http://a.test/ -> app", "http://a.test/pay -> pay", "http://a.test/team -> app"]).await;
    proxy.apply([owner(&[]), guest("broken", "/t/(a|b/(.*)", &listed), guest("open", "/t(.*)", &[])]).await;
    proxy.expect(["http://a.test/ -> app", "http://a.test/t/a -> 503", "http://a.test/tea -> guest"]).await;
}

#[tokio::test]
async fn one_ingress_has_every_backend_of_its_host_verified() {
    const HTTPS: (&str, &str) = ("backend-protocol", "HTTPS");
    const VERIFY: (&str, &str) = ("proxy-ssl-verify", "on");
    let ca = Authority::new("pods");
    let backends = [
        Backend::start_tls("signed", &ca.server(["pod.test"])),
        Backend::start_tls("unsigned", &Certificate::new(["pod.test"])),
    ];
    let objects = |trust: &[(&str, &str)]| {
        let first = annotated("first", &[trust, &[HTTPS, VERIFY, ("proxy-ssl-name", "pod.test")]].concat());
        let paths = ["Prefix /signed -> signed", "Prefix /unsigned -> unsigned"];
        let sibling = annotated("sibling", &[HTTPS]).created(2).host("a.test", paths).host("b.test", paths);
        let plain = annotated("plain", &[]).created(3).host("a.test", ["Prefix /plain -> plain"]);
        let first = first.created(1).host("a.test", ["Prefix / -> signed"]);
        ([first, sibling, plain], &backends, secret("ca", [("ca.crt", &*ca.pem())]))
    };
    let mut proxy = dialect().serve(()).await;
    for (trust, [root, signed, unsigned]) in [
        (&[("proxy-ssl-secret", "shop/ca")][..], ["signed", "signed", "502"]),
        (&[("proxy-ssl-secret", "shop/absent")], ["503", "503", "503"]),
        (&[], ["503", "signed", "unsigned"]),
    ] {
        proxy.apply(objects(trust)).await;
        let outcomes = [("", root), ("signed", signed), ("unsigned", unsigned), ("plain", "plain")];
        proxy.expect(outcomes.map(|(path, outcome)| format!("http://a.test/{path} -> {outcome}"))).await;
        proxy.expect(["http://b.test/unsigned -> unsigned"]).await;
    }

    // On another namespace's host, it decides for its own namespace.
    let foreign =
        annotated("foreign", &[]).created(0).namespace("other").host("a.test", ["Exact /o -> foreign"]);
    proxy.apply((objects(&[("proxy-ssl-secret", "shop/ca")]), foreign)).await;
    proxy.expect(["http://a.test/signed -> signed", "http://a.test/unsigned -> 502"]).await;
}
