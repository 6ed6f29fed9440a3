//! Which Ingresses are ours, which port they mean, and which certificate a host gets.

use testkit::{Backend, Certificate, Objects, Sockets, ingress, ingress_class, json};

use crate::{annotated, dialect, postern, site};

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

#[tokio::test]
async fn regex_aliases_and_wildcard_rules_are_tried_in_the_order_of_their_rule_hosts() {
    let rule = |name: &str, host, alias| {
        annotated(name, &[("server-alias", alias)]).host(host, [format!("Prefix / -> {name}")])
    };
    let ingresses = [
        rule("early", "*.a.test", "~^one"),
        rule("wild", "*.m.test", "m.test"),
        rule("late", "*.z.test", "~^two"),
    ];
    let proxy = dialect().serve(ingresses).await;
    proxy
        .expect(["http://one.m.test/ -> early", "http://two.m.test/ -> wild", "http://two.test/ -> late"])
        .await;
}

#[tokio::test]
async fn a_regex_alias_that_backtracks_is_refused_and_fails_no_other_request() {
    let runaway = site("runaway", &[("server-alias", r"~^(?:(?=.)(.|.|..))*\1[!#]")]);
    let objects = (
        runaway.in_namespace("guest"),
        annotated("all", &[]).default_backend("rest"),
        crate::route("wide", "wide", &[("server-alias", r"~^customer-.*\.wide\.test$")]),
    );
    let proxy = dialect().serve(&objects).await;
    proxy
        .expect([
            "http://customer-portal-europe.shop.test/ -> rest",
            "https://customer-portal-europe.wide.test/ -> wide",
        ])
        .await;
    let found = crate::check(&objects, "");
    assert_eq!(crate::named(&found, "invalid_annotation"), ["guest/runaway"]);
    assert!(found.iter().any(|line| line.contains("without look-arounds")), "{found:?}");
}

#[tokio::test]
async fn an_ingress_without_rules_serves_unknown_hosts_and_ignores_redirects() {
    let annotations = [("force-ssl-redirect", "true"), ("permanent-redirect", "https://new.test/")];
    let proxy = dialect().serve(annotated("all", &annotations).default_backend("app")).await;
    proxy.expect(["http://any.test/ -> app"]).await;
}

#[test]
fn the_arguments_of_an_ingress_nginx_deployment_work() {
    testkit::in_own_network(async {
        let folder = testkit::tempdir().unwrap();
        let (app, file) = (Backend::start("app"), folder.path().join("site.yaml"));
        let objects = (site("a", &[]).class("nginx"), ingress_class("nginx", CONTROLLER, false), &app);
        testkit::write_atomically(&file, testkit::documents(objects));
        let flags = "serve --dialect=ingress-nginx --controller-class=k8s.io/ingress-nginx --ingress-class=nginx \
                     --http-port=80 --https-port=443 --healthz-port=10255 --enable-metrics=true \
                     --shutdown-grace-period=0 --enable-ssl-passthrough=false --manifests";
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_postern"));
        let process = testkit::Process::spawn(command.args(flags.split_whitespace()).arg(file));
        let mut proxy = postern().adopt(process).await;
        proxy.admin = ([127, 0, 0, 1], 10255).into();
        proxy.sockets = Sockets { http: ([127, 0, 0, 1], 80).into(), https: ([127, 0, 0, 1], 443).into() };
        proxy.ready().await;
        proxy.expect(["http://a.test/ -> app", "https://a.test/ -> app"]).await;
        proxy.metric(r#"nginx_ingress_controller_requests{ingress="a"}"#, |count| count == 2.0).await;
    });
}
