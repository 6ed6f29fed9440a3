//! Which Ingresses are ours, which port they mean, and which certificate a host gets.

use testkit::{Backend, Certificate, Objects, ingress, ingress_class, json};

use crate::{dialect, postern, site};

const CONTROLLER: &str = "k8s.io/ingress-nginx";

#[tokio::test]
async fn the_class_flags_of_ingress_nginx_choose_the_ingresses() {
    let legacy = |name, class| site(name, &[]).annotate("kubernetes.io/ingress.class", class);
    let objects = (
        [ingress_class("nginx", CONTROLLER, true), ingress_class("edge", "example.com/edge", false)],
        [
            site("named", &[]).class("nginx"),
            legacy("foreign", "nginx").class("edge"),
            legacy("legacy", "nginx"),
            site("classless", &[]),
        ],
    );
    for (flags, ours) in [
        ("", ["named", "legacy"].as_slice()),
        ("--watch-ingress-without-class", &["named", "legacy", "classless"]),
        ("--ingress-class edge --ingress-class-by-name=true", &["named", "foreign"]),
    ] {
        let proxy = dialect().flags(flags).serve(&objects).await;
        let outcome =
            |name| format!("http://{name}.test/ -> {}", if ours.contains(&name) { "app" } else { "404" });
        proxy.expect(["named", "foreign", "legacy", "classless"].map(outcome)).await;
    }
}

#[tokio::test]
async fn without_the_flag_an_ingress_has_the_dialect_of_its_class() {
    let folder =
        |class: &str| ingress(class).class(class).host(&format!("{class}.test"), ["Prefix /docs/ -> app"]);
    let classes = [ingress_class("old", CONTROLLER, false), ingress_class("new", testkit::CONTROLLER, false)];
    let flags = format!("--controller-class {} --controller-class {CONTROLLER}", testkit::CONTROLLER);
    let proxy = postern().flags(&flags).serve((classes, ["old", "new"].map(folder))).await;
    proxy.expect(["http://old.test/docs -> 301", "http://new.test/docs -> app"]).await;
}

#[tokio::test]
async fn a_port_may_name_the_target_port_and_unmatched_requests_reach_the_default_service() {
    let (app, fallback) = (Backend::start("app"), Backend::start("fallback"));
    let mut service = app.service();
    service.service["spec"]["ports"][0]["targetPort"] = json!(8080);
    let site = ingress("site").host("a.test", ["Prefix /app -> app:8080"]);
    let proxy = dialect()
        .flags("--default-backend-service=edge/fallback")
        .serve((site, service, fallback.in_namespace("edge")))
        .await;
    proxy
        .expect(["http://a.test/app -> app", "http://a.test/ -> fallback", "http://b.test/ -> fallback"])
        .await;
    let health = proxy.get("http://b.test/healthz").await;
    assert_eq!((health.status, &*health.outcome()), (200, "200"));
}

#[tokio::test]
async fn the_oldest_ingress_with_tls_decides_a_hosts_certificate() {
    let [default, listed, spare, wrong] =
        ["default.test", "listed.test", "unlisted.test", "else.test"].map(|host| Certificate::new([host]));
    let (repair, unused) = (Certificate::new(["broken.test"]), Certificate::new(["only-tls.test"]));
    let ingresses = [
        site("listed", &[]).tls("spare", ["x.test"]).tls("listed", ["LISTED.test"]),
        site("unlisted", &[])
            .tls("listed", ["x.test"])
            .tls("spare", ["y.test"])
            .tls("unused", ["only-tls.test"]),
        site("mismatch", &[]).tls("wrong", ["mismatch.test"]),
        site("broken", &[]).tls("absent", ["broken.test"]).created(1),
        ingress("repair").host("broken.test", ["Prefix /b -> app"]).tls("repair", ["broken.test"]).created(2),
        site("plain", &[]),
    ];
    let secrets = [
        default.secret("default"),
        listed.secret("listed"),
        spare.secret("spare"),
        wrong.secret("wrong"),
        repair.secret("repair"),
        unused.secret("unused"),
    ];
    let proxy = dialect().flags("--default-ssl-certificate=shop/default").serve((ingresses, secrets)).await;
    let defaulted = ["mismatch", "broken", "plain", "only-tls"].map(|name| (name, &default));
    for (name, certificate) in [("listed", &listed), ("unlisted", &spare)].into_iter().chain(defaulted) {
        assert!(proxy.get(&format!("https://{name}.test/")).await.shows(certificate), "{name}");
    }
    assert_eq!(proxy.get("https://plain.test/").sni("listed.test").await.outcome(), "app");
}
