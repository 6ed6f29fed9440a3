//! The chart's admission webhook, called by the real API server, and `check --on-cluster`, which agrees with it.

use std::process::Command;

use testkit::gateway::{gateway, http_route, listener, rules};
use testkit::{
    Api, Backend, Cluster, Ingress, Objects, Process, Proxy, Request, Response, Value, config_map, documents,
    ingress, json, tempdir, until, write_atomically,
};

use crate::release::{CHART, Release, items, text};

const ALLOWED: &str = "nginx/whitelist-source-range";
const CONFIGURATION: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/hook.hook";

testkit::cluster_tests!(the_webhook: [
    denies_a_change_that_would_close_a_route_and_the_route_stays,
    only_warns_of_what_is_not_there_yet,
    lets_a_broken_object_be_changed_mended_and_deleted,
    denies_taking_another_namespaces_path_and_does_not_name_it,
    denies_a_config_map_that_would_close_routes,
    only_warns_of_gateway_apis_objects,
    answers_nobody_but_the_api_server,
    keeps_one_certificate_for_all_replicas_and_makes_another_when_it_is_lost,
    denies_nothing_when_told_to_warn,
    check_on_cluster_reports_only_what_the_files_add,
]);

struct Rig {
    release: Release,
    proxy: Proxy,
    _app: Backend,
}

impl Rig {
    /// With `a.test` served, and nothing left of an earlier check.
    async fn start(cluster: &Cluster, warns_only: bool) -> Self {
        cluster.kubectl("delete ingresses --all --all-namespaces", ()).await;
        let release = if cluster.api.request("GET", CONFIGURATION).await.status == 404 {
            cluster.install_gateway_api().await;
            let variables = [("POSTERN_WEBHOOK_ADDR", "127.0.0.1:443"), ("POSTERN_LEASE_DURATION", "1s")];
            let variables = variables.map(|(name, value)| json!({"name": name, "value": value}));
            let values =
                json!({"dialect": "ingress-nginx", "config": {"hsts": false}, "extraEnv": variables});
            Release::install(cluster, "hook", values).await
        } else {
            Release::existing(cluster, "hook")
        };
        let local = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
        cluster.api.patch("/api/v1/namespaces/hook/services/hook-webhook", local).await;
        if warns_only {
            let flag = "POSTERN_WEBHOOK_WARN_ONLY";
            cluster.kubectl(&format!("-n hook set env deployment/hook {flag}=true"), ()).await;
        }
        let app = Backend::start("app");
        cluster.apply((&app, site())).await;
        let rig = Self { proxy: release.replica("a").await, release, _app: app };
        cluster.kubectl("-n hook set env deployment/hook POSTERN_WEBHOOK_WARN_ONLY-", ()).await;
        rig.await_reviews().await;
        rig
    }

    async fn await_reviews(&self) {
        let probe = ingress("probe").class("hook").host("probe.test", ["Prefix / -> absent"]);
        until("the webhook to answer", async || !warnings(&self.propose(probe.clone()).await).is_empty())
            .await;
    }

    async fn propose(&self, object: impl Objects) -> Response {
        self.send(object, "&dryRun=All").await
    }

    async fn send(&self, object: impl Objects, query: &str) -> Response {
        let object = object.objects().remove(0);
        let target = format!("{}?fieldManager=test&force=true{query}", Api::path(&object));
        let request = self.release.cluster.api.request("PATCH", &target);
        request.header("content-type", "application/apply-patch+yaml").body(object.to_string()).await
    }
}

fn site() -> Ingress {
    ingress("site").class("hook").host("a.test", ["Prefix / -> app"])
}

fn warnings(response: &Response) -> String {
    assert!(response.status < 300, "{}", response.text());
    response.header_values("warning").join("\n")
}

fn denial(response: &Response) -> String {
    assert_eq!(response.status, 400, "{}", response.text());
    text(&response.json()["message"]).to_owned()
}

async fn denies_a_change_that_would_close_a_route_and_the_route_stays(cluster: Cluster) {
    let rig = Rig::start(&cluster, false).await;
    for (key, value) in [(ALLOWED, "10.0.0/8"), ("nginx/auth-type", "basci"), ("nginx/auth-url", "not a url")]
    {
        let said = denial(&rig.send(site().annotate(key, value), "").await);
        assert!(said.contains(&key[6..]) && said.contains("Fix: "), "{said}");
    }
    denial(
        &rig.propose(
            site().annotate("nginx/use-regex", true).host("b.test", ["ImplementationSpecific /a( -> app"]),
        )
        .await,
    );
    rig.proxy.expect(["http://a.test/ -> app"]).await;
    rig.proxy.metric(r#"postern_webhook_reviews_total{result="denied"}"#, |count| count == 4.0).await;

    assert_eq!(warnings(&rig.propose(site().annotate(ALLOWED, "10.0.0.0/8")).await), "");
    assert!(
        !warnings(&rig.propose(site().class("other").annotate(ALLOWED, "10.0.0/8")).await)
            .contains("10.0.0/8")
    );
    assert!(
        warnings(&rig.propose(site().annotate("nginx/proxy-body-sise", "1m")).await)
            .contains("proxy-body-size")
    );
}

async fn only_warns_of_what_is_not_there_yet(cluster: Cluster) {
    let rig = Rig::start(&cluster, false).await;
    let early = || ingress("early").class("hook").host("early.test", ["Prefix / -> app"]);
    for (object, absent) in [
        (early().host("b.test", ["Prefix / -> later"]), "later"),
        (early().tls("later", ["early.test"]), "later"),
        (early().annotate("nginx/auth-type", "basic").annotate("nginx/auth-secret", "later"), "later"),
        (early().annotate("nginx/auth-tls-secret", format!("{}/later", testkit::NAMESPACE)), "later"),
        (early().annotate("nginx/custom-headers", format!("{}/later", testkit::NAMESPACE)), "later"),
        (early().annotate("nginx/canary", true).annotate("nginx/canary-weight", 10), "canary"),
    ] {
        let said = warnings(&rig.propose(object).await);
        assert!(said.contains(absent), "{absent}: {said}");
    }
}

async fn lets_a_broken_object_be_changed_mended_and_deleted(cluster: Cluster) {
    let Rig { release, proxy, _app } = Rig::start(&cluster, false).await;
    drop(proxy);
    let broken = || site().annotate(ALLOWED, "10.0.0/8");
    // While postern is down, nothing is blocked.
    cluster.apply(broken()).await;
    let rig = Rig { proxy: release.replica("b").await, release, _app };
    rig.await_reviews().await;
    rig.proxy.expect(["http://a.test/ -> 503"]).await;

    assert!(
        warnings(&rig.propose(broken().annotate("nginx/proxy-body-size", "2m")).await).contains("10.0.0/8")
    );
    assert_eq!(warnings(&rig.propose(site()).await), "");
    cluster.delete(broken()).await;
    rig.proxy.expect_soon("http://a.test/ -> 404").await;
}

async fn denies_taking_another_namespaces_path_and_does_not_name_it(cluster: Cluster) {
    let rig = Rig::start(&cluster, false).await;
    let hidden = ingress("hidden-name").class("hook").namespace("hidden-team");
    cluster.apply(hidden.host("a.test", ["Prefix /hidden-path -> hidden-service"])).await;
    rig.proxy.expect_soon("http://a.test/hidden-path -> 503").await;
    let later = ingress("later").class("hook").host("a.test", ["Prefix /hidden-path -> app"]);
    for object in [later, site().host("a.test", ["Prefix /hidden-path -> app"])] {
        let said = denial(&rig.propose(object).await).replace("/hidden-path", "");
        assert!(said.to_lowercase().contains("another namespace") && !said.contains("hidden"), "{said}");
    }
    // It makes the other namespace's path a regex, which is a warning there.
    let said = warnings(&rig.propose(site().annotate("nginx/use-regex", true)).await);
    assert!(!said.contains("hidden"), "{said}");
}

async fn denies_a_config_map_that_would_close_routes(cluster: Cluster) {
    let rig = Rig::start(&cluster, false).await;
    let settings = |name, key, value| config_map(name, [(key, value)]).in_namespace("hook");
    let said = denial(&rig.propose(settings("hook-config", "whitelist-source-range", "office")).await);
    assert!(said.contains("whitelist-source-range") && said.contains("Fix: "), "{said}");
    assert!(
        warnings(&rig.propose(settings("hook-config", "proxy-body-sise", "1m")).await)
            .contains("proxy-body-sise")
    );
    assert_eq!(warnings(&rig.propose(settings("unrelated", "whitelist-source-range", "office")).await), "");
}

async fn only_warns_of_gateway_apis_objects(cluster: Cluster) {
    let rig = Rig::start(&cluster, false).await;
    let mut edge = gateway("edge", [listener("http HTTP 80")]);
    edge["spec"]["gatewayClassName"] = "hook".into();
    cluster.apply(edge).await;
    let mut route = http_route("web", "edge", &["b.test"], rules(["/ -> app"]));
    route["spec"]["rules"][0]["matches"] = json!([{"path": {"type": "RegularExpression", "value": "/a("}}]);
    until("the warning", async || warnings(&rig.propose(route.clone()).await).contains("/a(")).await;
}

async fn answers_nobody_but_the_api_server(cluster: Cluster) {
    let _rig = Rig::start(&cluster, false).await;
    let configuration = cluster.api.get(CONFIGURATION).await;
    let path = text(&configuration["webhooks"][0]["clientConfig"]["service"]["path"]);
    let post =
        |path: &str| Request::new(([127, 0, 0, 1], 443).into(), "POST", &format!("https://hook.test{path}"));
    let kind = json!({"group": "networking.k8s.io", "kind": "Ingress"});
    let review = json!({"request": {"uid": "1", "kind": kind, "object": site().objects()[0]}}).to_string();
    assert_eq!(post(path).body(review.clone()).await.json()["response"]["uid"], "1");
    assert_eq!(post("/").body(review.clone()).await.status, 403);
    assert_eq!(post(&path[..path.len() - 1]).body(review).await.status, 403);
    assert_eq!(post(path).body("{").await.status, 400);
    assert_eq!(post(path).body(vec![b' '; (4 << 20) + 1]).await.status, 413);
}

async fn keeps_one_certificate_for_all_replicas_and_makes_another_when_it_is_lost(cluster: Cluster) {
    let Rig { release, proxy, _app } = Rig::start(&cluster, false).await;
    let bundles = async || {
        let configuration = cluster.api.get(CONFIGURATION).await;
        Vec::from_iter(
            items(&configuration["webhooks"]).map(|it| text(&it["clientConfig"]["caBundle"]).to_owned()),
        )
    };
    let first = bundles().await;
    drop(proxy);
    let rig = Rig { proxy: release.replica("b").await, release, _app };
    rig.await_reviews().await;
    assert_eq!(bundles().await, first);

    cluster.api.patch("/api/v1/namespaces/hook/secrets/hook-webhook", json!({"data": null})).await;
    until("another certificate", async || bundles().await.iter().all(|it| *it != first[0])).await;
    rig.await_reviews().await;

    let second = bundles().await;
    rig.release.helm(&["upgrade", "hook", CHART, "--reuse-values", "--force-conflicts"]).await;
    assert_eq!(bundles().await, second);
}

async fn denies_nothing_when_told_to_warn(cluster: Cluster) {
    let rig = Rig::start(&cluster, true).await;
    assert!(warnings(&rig.propose(site().annotate(ALLOWED, "10.0.0/8")).await).contains("10.0.0/8"));
}

async fn check_on_cluster_reports_only_what_the_files_add(cluster: Cluster) {
    let Rig { _app, proxy, .. } = Rig::start(&cluster, false).await;
    drop(proxy);
    let known = ingress("known").class("hook").host("known.test", ["Prefix / -> app"]);
    cluster.apply(known.annotate(ALLOWED, "10.0.0/8")).await;
    let folder = tempdir().unwrap();
    let check = async |object: Ingress| {
        write_atomically(folder.path().join("change.yaml"), documents(object));
        let mut command = Command::new(env!("CARGO_BIN_EXE_postern"));
        command.args(
            "check --on-cluster --manifests change.yaml --flags-from hook/hook -o json --kubeconfig"
                .split(' '),
        );
        let mut process = Process::spawn(
            command.arg(cluster.kubeconfig("admin", cluster.api.address)).current_dir(&folder),
        );
        let (status, found) =
            (process.exit().await.code().unwrap(), process.stdout().parse::<Value>().unwrap());
        let line =
            |it: &Value| format!("{} {} {}", text(&it["severity"]), text(&it["code"]), text(&it["file"]));
        (status, Vec::from_iter(items(&found["diagnostics"]).map(line)).join(", "))
    };
    let new = || ingress("new").class("hook");
    assert_eq!(check(site()).await, (0, String::new()));
    assert_eq!(check(site().annotate(ALLOWED, "office")).await, (1, "error route_closed change.yaml".into()));
    assert_eq!(
        check(new().host("a.test", ["Prefix / -> app"])).await,
        (1, "error contested_path change.yaml".into())
    );
    assert_eq!(
        check(new().host("b.test", ["Prefix / -> later"])).await,
        (0, "warning missing_service change.yaml".into())
    );
}
