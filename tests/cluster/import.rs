//! `postern import`: its values through Helm, the API server and the binary.

use std::process::Command;

use testkit::Objects;
use testkit::{
    Backend, Cluster, Process, Value, documents, ingress, json, object, tempdir, until, write_atomically,
};

use crate::release::{CHART, Release, items, run, text};

const OLD_CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/old-controller");

testkit::cluster_tests!(imported_values: [
    stand_by_and_then_own_every_service_unchanged,
    leave_gateways_with_a_status_and_a_failed_bind_with_an_event,
]);

struct Ran {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Ran {
    fn json(&self) -> Value {
        self.stdout.parse().unwrap_or_else(|_| panic!("{}", self.stderr))
    }
}

/// With `manifests` as the file `old.yaml`.
async fn postern(line: &str, manifests: &str) -> Ran {
    let folder = tempdir().unwrap();
    write_atomically(folder.path().join("old.yaml"), manifests);
    let mut command = Command::new(env!("CARGO_BIN_EXE_postern"));
    let mut process = Process::spawn(command.args(line.split(' ')).current_dir(&folder));
    Ran { status: process.exit().await.code().unwrap(), stdout: process.stdout(), stderr: process.stderr() }
}

async fn old_release(name: &str, options: &str) -> String {
    let mut helm = Command::new("helm");
    run(helm
        .args(["template", name, ".", "--namespace=edge"])
        .args(options.split_whitespace())
        .current_dir(OLD_CHART))
    .await
}

/// postern's chart with these values, out of standby.
async fn render(values: &str) -> String {
    let folder = tempdir().unwrap();
    write_atomically(folder.path().join("values.yaml"), values);
    let options = "--namespace=edge --values=values.yaml --set=migration.standby=false".split(' ');
    run(Command::new("helm").args(["template", "postern", CHART]).args(options).current_dir(&folder)).await
}

/// A Deployment whose container is ingress-nginx with these flags.
fn controller(version: &str, flags: &[&str]) -> Value {
    let image = format!("registry.k8s.io/ingress-nginx/controller:{version}@sha256:0");
    let labels = json!({"app": "old", "team": "net"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": image, "args": flags}]}});
    object(
        "apps/v1",
        "Deployment",
        "old",
        json!({"spec": {"selector": {"matchLabels": {"app": "old"}}, "template": pod}}),
    )
}

async fn plan(objects: impl Objects) -> (i32, Value) {
    let ran = postern("import --manifests old.yaml -o json", &documents(objects)).await;
    render(&ran.json()["values"].to_string()).await;
    (ran.status, ran.json())
}

fn to_do(plan: &Value) -> Vec<&str> {
    items(&plan["notes"])
        .filter(|note| note["needs_action"] == true)
        .map(|note| text(&note["what"]))
        .collect()
}

async fn stand_by_and_then_own_every_service_unchanged(cluster: Cluster) {
    let services = async |namespace: &str| {
        let mut all =
            cluster.api.get(&format!("/api/v1/namespaces/{namespace}/services")).await["items"].take();
        let balancers =
            all.as_array_mut().unwrap().iter_mut().filter(|it| it["spec"]["type"] == "LoadBalancer");
        Vec::from_iter(balancers.map(|service| {
            service["spec"]["selector"].take();
            service["metadata"]["annotations"]
                .as_object_mut()
                .unwrap()
                .retain(|key, _| !key.contains("helm.sh/"));
            [&service["metadata"]["uid"], &service["metadata"]["annotations"], &service["spec"]]
                .map(Value::clone)
        }))
    };
    let (folder, kubeconfig) = (tempdir().unwrap(), cluster.kubeconfig("admin", cluster.api.address));
    let values = folder.path().join("values.yaml").display().to_string();
    for (namespace, shape) in
        [("plain", "values.yaml"), ("aws", "shapes/aws.yaml"), ("two", "shapes/external.yaml")]
    {
        let release = Release::existing(&cluster, namespace);
        release.enforce("restricted").await;
        // AWS's shape gives one port two names, which a server-side apply refuses.
        release
            .helm(&[
                "install",
                "old",
                OLD_CHART,
                "--server-side=false",
                "--values",
                &format!("{OLD_CHART}/{shape}"),
            ])
            .await;
        let before = services(namespace).await;
        let line = format!("import --kubeconfig {}", kubeconfig.display());
        let (imported, plan) =
            (postern(&line, "").await, postern(&format!("{line} -o json"), "").await.json());
        assert_eq!(imported.status, 0, "{}", imported.stderr);
        assert_eq!(items(&plan["services"]).count(), before.len());
        write_atomically(&values, imported.stdout);
        let install = ["upgrade", "--install", "postern", CHART, "--values", &values];
        release.helm(&install).await;
        assert!(!release.helm(&["get", "manifest", "postern"]).await.contains("LoadBalancer"));

        release
            .helm(
                &[&install[..], &["--set=migration.standby=false", "--take-ownership", "--force-conflicts"]]
                    .concat(),
            )
            .await;
        cluster.kubectl("delete --filename objects.yaml", plan["leftovers"].clone()).await;
        assert_eq!(services(namespace).await, before, "{shape}");
        let left = "get all,configmaps,serviceaccounts,clusterroles,ingressclasses,validatingwebhookconfigurations -A \
            -l app.kubernetes.io/instance=old -o name";
        assert_eq!(cluster.kubectl(left, ()).await, "");

        let mut again = Process::spawn(
            Command::new("helm").args(install).args(["-n", namespace]).env("KUBECONFIG", &kubeconfig),
        );
        assert!(!again.exit().await.success() && again.stderr().contains("would give it up"));
        release.helm(&["rollback", "postern", "1"]).await;
        assert_eq!(services(namespace).await, before, "{shape}");
        release.helm(&["uninstall", "postern"]).await;
    }
}

async fn leave_gateways_with_a_status_and_a_failed_bind_with_an_event(cluster: Cluster) {
    cluster.install_gateway_api().await;
    let old = old_release(
        "old",
        "--values shapes/external.yaml --set config.use-proxy-protocol=false,tcp.22=default/app:80",
    )
    .await;
    let mut values = postern("import --manifests old.yaml -o json", &old).await.json()["values"].take();
    values["ingressClass"]["annotation"] = "nginx".into();
    (values["gateway"], values["status"]) = (json!({"enabled": true}), json!({"addresses": ["203.0.113.7"]}));
    values.as_object_mut().unwrap().remove("containerPorts");
    let release = Release::install(&cluster, "beside", values).await;
    let app = Backend::start("app");
    let site =
        ingress("site").annotate("kubernetes.io/ingress.class", "nginx").host("a.test", ["Prefix / -> app"]);
    cluster.apply((&app, site.clone(), app.in_namespace("default"))).await;
    let _taken = std::net::TcpListener::bind("127.0.0.1:22").unwrap();

    let proxy = release.replica("a").await;
    let response = proxy.get("http://a.test/").await;
    assert_eq!((&*response.outcome(), response.header("x-edge")), ("app", Some("external")));
    let gateway = release.path("apis/gateway.networking.k8s.io/v1", "gateways");
    until("the Gateway's address", async || {
        cluster.api.get(&gateway).await["status"]["addresses"][0]["value"] == "203.0.113.7"
    })
    .await;
    assert_eq!(
        cluster.api.get(&testkit::Api::path(&site.objects()[0])).await["status"]["loadBalancer"],
        json!({})
    );
    let events = "get events -n beside --field-selector reason=BindFailed";
    until("the Event", async || cluster.kubectl(events, ()).await.contains("TCP port 22")).await;
}

#[tokio::test]
async fn each_of_several_controllers_gets_its_own_release_class_and_settings() {
    let both = old_release("a", "--values shapes/external.yaml").await
        + &old_release("b", "--values shapes/internal.yaml").await;
    let refused = postern("import --manifests old.yaml", &both).await;
    assert!(
        refused.status == 2 && refused.stderr.contains("name one of edge/a-controller, edge/b-controller")
    );
    assert_eq!(
        postern("import --list --manifests old.yaml", &both).await.stdout,
        "edge/a-controller\nedge/b-controller\n"
    );

    let plan = postern("import edge/b-controller --manifests old.yaml -o json", &both).await.json();
    assert_eq!(
        (&plan["release"], &plan["values"]["ingressClass"]["name"]),
        (&json!("postern-internal"), &json!("nginx-internal"))
    );
    assert_eq!(
        plan["values"]["config"],
        json!({"whitelist-source-range": "10.0.0.0/8,192.0.2.0/24,127.0.0.0/8"})
    );
    assert!(
        items(&plan["leftovers"]["items"]).all(|it| text(&it["metadata"]["name"]).starts_with('b')),
        "{plan}"
    );

    let external = render(&postern("import a-controller --manifests old.yaml", &both).await.stdout).await;
    for line in [
        "--default-certificate=edge/default-tls",
        "name: \"a-controller-internal\"",
        "\"22\": \"shop/web:80\"",
        "\"X-Edge\": \"external\"",
    ] {
        assert!(external.contains(line), "{line}");
    }
}

#[tokio::test]
async fn settings_stay_text_through_helm() {
    let texts = [
        "on",
        "y",
        "0644",
        "1_000",
        "1e3",
        "1:30",
        "0x1F",
        "2001-01-01",
        "=",
        "~",
        "",
        " a\n  b \n",
        "{{ . }}",
        "a #b",
        "4096000",
    ];
    let keys = Vec::from_iter((0..texts.len()).map(|position| format!("k{position}")));
    let mut settings = testkit::config_map("settings", keys.iter().map(String::as_str).zip(texts));
    settings["data"]["on"] = "key".into();
    let old =
        (controller("v1.15.1", &["--configmap", &format!("{}/settings", testkit::NAMESPACE)]), settings);
    let rendered = render(&postern("import --manifests old.yaml", &documents(old)).await.stdout).await;
    for (key, value) in keys.iter().map(String::as_str).zip(texts).chain([("on", "key")]) {
        assert!(rendered.contains(&format!("{key:?}: {value:?}\n")), "{value:?} in {rendered}");
    }
}

#[tokio::test]
async fn a_flag_is_carried_or_named_and_its_value_is_never_shown() {
    let flags = [
        "--enable-ssl-passthrough",
        "-v=2",
        "--maxmind-license-key=s3cret",
        "--invented=s3cret",
        "--sync-period",
        "5s",
    ];
    let (status, plan) = plan(controller("v1.15.1", &flags)).await;
    assert_eq!(plan["values"]["extraArgs"], json!(["--enable-ssl-passthrough=true"]));
    assert_eq!((status, to_do(&plan)), (1, vec!["--invented", "--maxmind-license-key"]));
    assert!(plan["notes"].to_string().contains("--sync-period") && !plan.to_string().contains("s3cret"));
}

#[tokio::test]
async fn a_number_in_quotes_is_named() {
    let mut old = controller("v1.15.1", &[]);
    old["spec"]["replicas"] = "3".into();
    assert_eq!(to_do(&plan(old).await.1), ["`replicas` of Deployment shop/old"]);
}

#[tokio::test]
async fn an_old_versions_defaults_are_written_out_and_check_takes_them_too() {
    let snippet =
        ingress("a").annotate("kubernetes.io/ingress.class", "nginx").host("a.test", ["Prefix / -> app"]);
    let snippet = snippet.annotate("nginx/configuration-snippet", "deny all;");
    let flags = [
        "/nginx-ingress-controller",
        &format!("--configmap={}/settings", testkit::NAMESPACE),
        "--status-port=1",
    ];
    for (version, takes_snippets) in [("v1.8.4", true), ("v1.15.1", false)] {
        let objects =
            (controller(version, &flags), testkit::config_map("settings", []), snippet.clone()).objects();
        let (_, plan) = plan(objects.clone()).await;
        assert_eq!(plan["values"]["config"]["annotations-risk-level"] == "Critical", takes_snippets);
        assert_eq!(plan["values"]["extraArgs"].to_string().contains("--nginx-metrics"), takes_snippets);
        let checked =
            postern("check --flags-from --manifests old.yaml -o json", &documents(objects)).await.json();
        assert_eq!((&checked["ingresses"], checked["errors"] == 0), (&json!(1), takes_snippets), "{checked}");
        assert!(checked["notes"].to_string().contains("--status-port"));
    }
}

#[tokio::test]
async fn scheduling_scaling_sidecars_and_the_drain_are_carried() {
    let mut old = controller("v1.15.1", &["--shutdown-grace-period=20"]);
    let pod = &mut old["spec"]["template"]["spec"];
    let apart = json!([{"topologyKey": "zone", "labelSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["old"]}]}}]);
    pod["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    (pod["terminationGracePeriodSeconds"], pod["hostAliases"]) =
        (100.into(), json!([{"ip": "192.0.2.1", "hostnames": ["a"]}]));
    pod["containers"][0]["lifecycle"] =
        json!({"preStop": {"exec": {"command": ["sh", "-c", "sleep 25; /wait-shutdown"]}}});
    pod["containers"][0]["volumeMounts"] = json!([{"name": "template", "mountPath": "/etc/nginx/template"}]);
    pod["containers"].as_array_mut().unwrap().push(json!({"name": "logs", "image": "logs"}));
    let memory =
        json!({"type": "Resource", "resource": {"name": "memory", "target": {"averageUtilization": 60}}});
    let scaling =
        json!({"scaleTargetRef": {"name": "old"}, "minReplicas": 3, "maxReplicas": 9, "metrics": [memory]});
    let budget = json!({"selector": {"matchLabels": {"app": "old"}}, "minAvailable": "50%"});
    let policy =
        json!({"podSelector": {}, "ingress": [{"from": [{"podSelector": {"matchLabels": {"app": "old"}}}]}]});
    let others =
        [("HorizontalPodAutoscaler", scaling), ("PodDisruptionBudget", budget), ("NetworkPolicy", policy)];
    let others =
        Vec::from(others.map(|(kind, spec)| object("example.com/v1", kind, "old", json!({"spec": spec}))));

    let (status, plan) = plan((old, others)).await;
    let values = &plan["values"];
    assert_eq!(values["drain"], json!({"delaySeconds": 45, "timeoutSeconds": 55}));
    assert_eq!(values["podLabels"], json!({"team": "net"}));
    assert_eq!(values["podDisruptionBudget"], json!({"minAvailable": "50%"}));
    assert_eq!((status, to_do(&plan).len()), (1, 2), "{}", plan["notes"]);
    let rendered = render(&values.to_string()).await;
    for line in
        ["maxReplicas: 9", "averageUtilization: 60", "name: logs", "ip: 192.0.2.1", "topologyKey: zone"]
    {
        assert!(rendered.contains(line), "{line}");
    }
    assert!(!rendered.contains("- old") && !rendered.contains("name: cpu"), "{rendered}");
}
