//! The Helm chart and the plain manifests, against the API server's validation and admission.

use std::process::Command;

use testkit::{
    Backend, Certificate, Cluster, Node, Objects, Process, Request, Response, Value, json, service, until,
};

use crate::release::{CHART, Release, items, run};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");

#[tokio::test]
async fn the_chart_passes_lint_and_has_the_binarys_version() {
    run(Command::new("helm").args(["lint", "--strict", CHART])).await;
    let chart = std::fs::read_to_string(format!("{CHART}/Chart.yaml")).unwrap();
    assert!(chart.contains(concat!("\nappVersion: ", env!("CARGO_PKG_VERSION"), "\n")));
}

#[tokio::test]
async fn the_plain_manifests_are_the_charts() {
    let (path, rendered) =
        (format!("{DEPLOY}/postern.yaml"), run(&mut Command::new(format!("{DEPLOY}/render"))).await);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &rendered).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), rendered, "run with UPDATE_DOCS=1");
}

#[tokio::test]
async fn values_that_cannot_work_are_refused_by_name() {
    for (values, complaint) in [
        ("replicas=3", "replicas"),
        ("service.type=Nodeport", "type"),
        ("proxyProtocol=true", "needs trustedProxies"),
        ("kind=DaemonSet,autoscaling.enabled=true", "needs kind: Deployment"),
        ("gateway.enabled=true,gatewayAPI.enabled=false", "needs gatewayAPI.enabled"),
        ("hostNetwork=true,containerPorts.http=80", "the port 80 needs root"),
        ("defaultBackend.enabled=true", "needs defaultBackend.image"),
        ("config.hsts=false,extraArgs={--configmap=a/b}", "Remove one of the two"),
        ("extraServices[0].type=ClusterIP", "name"),
        ("tcp.ssh=git/gitea:22", "ssh"),
        ("bridge.enabled=true", "needs bridge.config.classes"),
        ("gatewayClass.create=maybe", "create"),
        ("ingressClass.create=false,ingressClass.name=nginx", "ingressClass.controller is needed"),
    ] {
        let mut helm = Process::spawn(Command::new("helm").args(["template", CHART, "--set", values]));
        assert!(!helm.exit().await.success() && helm.stderr().contains(complaint), "{values}");
    }
}

#[tokio::test]
async fn the_webhook_sees_only_the_namespaces_that_it_needs() {
    let render = async |values: &str| {
        run(Command::new("helm").args(["template", CHART, "-n", "edge", "--set", values])).await
    };
    let hooks = render(
        "watchNamespace=shop,extraArgs={--configmap=$(POD_NAMESPACE)/a,--tcp-services-configmap=net/b}",
    )
    .await;
    assert!(hooks.contains(r#"values: ["edge","net"]"#) && hooks.contains(r#"values: ["shop"]"#), "{hooks}");
    assert!(!render("replicaCount=1").await.contains("configmaps.postern.dev"));
    assert!(!render("webhook.enabled=false").await.to_lowercase().contains("webhook"));
}

#[tokio::test]
async fn the_drain_outlasts_a_cloud_balancer_wherever_there_may_be_one() {
    let migration = format!("--values={CHART}/values-ingress-nginx.yaml");
    for (values, delay) in [
        ("--set=replicaCount=2", 30),
        ("--set=service.type=NodePort", 30),
        ("--set=service.enabled=false", 30),
        ("--set=service.type=ClusterIP,hostPorts.enabled=true", 30),
        ("--set=service.type=ClusterIP,service.annotations.neg=on", 30),
        (&migration, 30),
        ("--set=service.type=ClusterIP", 5),
        ("--set=drain.delaySeconds=0", 0),
    ] {
        let rendered = run(Command::new("helm").args(["template", CHART, values])).await;
        let grace = format!("terminationGracePeriodSeconds: {}\n", delay + 245);
        for line in [&*format!("--drain-delay={delay}s\n"), "--drain-timeout=240s\n", &grace] {
            assert!(rendered.contains(line), "{values} gives no {line}");
        }
    }
}

testkit::cluster_tests!(the_chart_installs: [
    by_default_two_restricted_pods_start_and_uninstalling_leaves_no_role,
    host_ports_need_a_privileged_namespace,
    the_usual_values_reach_their_objects,
    the_values_of_ingress_nginxs_chart_reach_their_objects_and_the_traffic,
    an_old_service_is_taken_over_with_its_addresses,
    the_monitoring_objects_install_beside_their_definitions,
    the_plain_manifests_apply,
]);

async fn by_default_two_restricted_pods_start_and_uninstalling_leaves_no_role(cluster: Cluster) {
    let _node = Node::start(&cluster).await;
    let release = Release::install(&cluster, "plain", json!({})).await;
    until("two Pods to be ready", async || release.workload().await["status"]["readyReplicas"] == 2).await;
    let service = release.get("api/v1", "services").await["spec"].take();
    assert_eq!(
        (&service["type"], &service["externalTrafficPolicy"]),
        (&json!("LoadBalancer"), &json!("Local"))
    );
    release.get("apis/policy/v1", "poddisruptionbudgets").await;

    let cluster_scoped =
        "get clusterroles,clusterrolebindings,ingressclasses -l app.kubernetes.io/instance=plain -o name";
    assert_eq!(cluster.kubectl(cluster_scoped, ()).await.lines().count(), 3);
    release.helm(&["uninstall", "plain"]).await;
    assert_eq!(cluster.kubectl(cluster_scoped, ()).await, "");
}

async fn host_ports_need_a_privileged_namespace(cluster: Cluster) {
    let values = json!({"kind": "DaemonSet", "hostPorts": {"enabled": true}, "service": {"enabled": false}});
    let release = Release::install(&cluster, "hosts", values).await;
    let refusal = admit(&release).await;
    assert!(refusal.status == 403 && refusal.text().contains("hostPort"), "{}", refusal.text());
    release.enforce("privileged").await;
    until("the Pod to be admitted", async || admit(&release).await.status == 201).await;

    release
        .helm(&[
            "upgrade",
            "hosts",
            CHART,
            "--reuse-values",
            "--set",
            "hostNetwork=true,containerPorts.http=8000",
        ])
        .await;
    let pod = admit(&release).await.json()["spec"].take();
    assert_has(&pod, &json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"}));
    assert_eq!(pod["containers"][0]["ports"][0]["hostPort"], 8000);
    assert!(
        ["--http-addr=8000", "--public-http-port=8000"].iter().all(|flag| pod.to_string().contains(flag))
    );
}

async fn the_usual_values_reach_their_objects(cluster: Cluster) {
    let node_term = json!({"matchExpressions": [{"key": "edge", "operator": "Exists"}]});
    let pod = json!({
        "nodeSelector": {"kubernetes.io/os": "linux", "pool": "edge"},
        "tolerations": [{"key": "edge", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [node_term]}}},
        "priorityClassName": "system-cluster-critical",
        "imagePullSecrets": [{"name": "registry"}],
    });
    let service = json!({
        "loadBalancerIP": "203.0.113.7",
        "loadBalancerClass": "example.com/lb",
        "loadBalancerSourceRanges": ["198.51.100.0/24"],
    });
    let mut values = json!({
        "service": service,
        "ingressClass": {"default": true},
        "dialect": "standard",
        "trustedProxies": ["10.0.0.0/8", "fd00::/8"],
        "proxyProtocol": true,
        "accessLog": {"fields": ["status", "target"], "errorsOnly": true},
        "drain": {"delaySeconds": 40},
        "autoscaling": {"enabled": true},
        "networkPolicy": {"enabled": true, "egress": [{"ports": [{"port": 443}]}]},
        "extraArgs": ["--secure-http-addr=127.0.0.1:8081", "--log-level=debug"],
        "extraPorts": [{"name": "secure-http", "containerPort": 8081, "servicePort": 444}],
        "extraVolumes": [{"name": "extra", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
    });
    values["service"]["annotations"] = json!({"example.com/internal": "true"});
    values.as_object_mut().unwrap().extend(pod.as_object().unwrap().clone());
    let release = Release::install(&cluster, "usual", values).await;

    assert_eq!(admit(&release).await.status, 201);
    let installed = release.pod("a").await["spec"].take();
    assert_has(&installed, &pod);
    assert_eq!(installed["terminationGracePeriodSeconds"], 285);
    let installed = release.get("api/v1", "services").await;
    assert_has(&installed["spec"], &service);
    assert_has(&installed["spec"]["ports"][2], &json!({"port": 444, "targetPort": "secure-http"}));
    assert_eq!(installed["metadata"]["annotations"]["example.com/internal"], "true");
    release.get("apis/autoscaling/v2", "horizontalpodautoscalers").await;
    release.get("apis/networking.k8s.io/v1", "networkpolicies").await;

    cluster.apply(testkit::ingress("classless").host("a.test", ["Prefix / -> missing"])).await;
    let proxy = release.replica("a").await;
    proxy.expect(["http://a.test/ -> 503"]).await;
    assert_eq!(proxy.access("/").await, json!({"status": 503, "target": "/"}));
}

async fn the_values_of_ingress_nginxs_chart_reach_their_objects_and_the_traffic(cluster: Cluster) {
    let locked = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let container = |name| json!([{"name": name, "image": "helper", "securityContext": locked}]);
    let behavior = json!({"scaleDown": {"stabilizationWindowSeconds": 77}});
    let values = json!({
        "dialect": "ingress-nginx",
        "commonLabels": {"team": "edge"},
        "config": {"proxy-body-size": 1_000_000, "use-gzip": true},
        "addHeaders": {"X-Edge": "outer"},
        "proxySetHeaders": {"X-Edge": "inner"},
        "tcp": {"22": "shop/git:22"},
        "defaultBackend": {"enabled": true, "image": "errors"},
        "service": {"targetPorts": {"https": "http"}, "healthCheckNodePort": 30999, "annotations": {"a": "b"}},
        "extraServices": [{"name": "internal", "ports": {"http": 81}}],
        "extraContainers": container("sidecar"),
        "extraInitContainers": container("first"),
        "extraArgs": ["--default-ssl-certificate=$(POD_NAMESPACE)/fallback"],
        "autoscaling": {"enabled": true, "targetMemoryUtilizationPercentage": 60, "behavior": behavior},
        "podDisruptionBudget": {"minAvailable": "50%"},
    });
    let release = Release::install(&cluster, "moved", values).await;
    assert_eq!(admit(&release).await.status, 201);
    let pod = release.pod("a").await;
    assert_eq!(pod["spec"]["securityContext"]["sysctls"][0]["value"], "22");
    assert_eq!(
        [&pod["spec"]["initContainers"][0]["name"], &pod["spec"]["containers"][1]["name"]],
        ["first", "sidecar"]
    );
    let unlabelled =
        "get all,configmaps,roles,pdb -n moved -l app.kubernetes.io/instance=moved,team!=edge -o name";
    assert_eq!(
        (&*cluster.kubectl(unlabelled, ()).await, &pod["metadata"]["labels"]["team"]),
        ("", &json!("edge"))
    );

    let outer = release.get("api/v1", "services").await;
    let inner = cluster.api.get("/api/v1/namespaces/moved/services/internal").await;
    let ports = |service: &Value| {
        Value::from_iter(items(&service["spec"]["ports"]).map(|it| json!([it["port"], it["targetPort"]])))
    };
    assert_eq!(ports(&outer), json!([[80, "http"], [443, "http"], [22, "22-tcp"]]));
    assert_eq!(ports(&inner), json!([[81, "http"], [443, "http"], [22, "22-tcp"]]));
    assert_eq!(
        (&outer["spec"]["healthCheckNodePort"], &inner["metadata"]["annotations"]["a"]),
        (&json!(30999), &json!(null))
    );
    let autoscaler = release.get("apis/autoscaling/v2", "horizontalpodautoscalers").await["spec"].take();
    assert_eq!(autoscaler["metrics"][1]["resource"]["target"]["averageUtilization"], 60);
    assert_eq!(autoscaler["behavior"]["scaleDown"]["stabilizationWindowSeconds"], 77);
    assert_eq!(release.get("apis/policy/v1", "poddisruptionbudgets").await["spec"]["minAvailable"], "50%");

    let (app, errors, git) = (Backend::start("app"), Backend::start("errors"), Backend::start("git"));
    let certificate = Certificate::new(["other.test"]);
    let own = (service("moved-errors").endpoint(errors.address).slices, certificate.secret("fallback"));
    let site = testkit::ingress("moved").class("moved").host("moved.test", ["Prefix / -> app"]);
    cluster
        .apply((
            &app,
            site,
            service("git").ports([("ssh", 22)]).endpoint(git.address),
            own.in_namespace("moved"),
        ))
        .await;
    let proxy = release.replica("a").await;
    let response = proxy.get("http://moved.test/").await;
    assert_eq!((response.header("x-edge"), response.echo().header("x-edge")), (Some("outer"), Some("inner")));
    assert_eq!(
        proxy.request("POST", "http://moved.test/").header("content-length", 1_000_001).await.status,
        413
    );
    let unknown = proxy.get("https://other.test/").await;
    assert!(unknown.outcome() == "errors" && unknown.shows(&certificate));
    assert_eq!(Request::new(([127, 0, 0, 1], 22).into(), "GET", "http://git.test/").await.outcome(), "git");
}

async fn an_old_service_is_taken_over_with_its_addresses(cluster: Cluster) {
    let release = Release::install(&cluster, "heir", json!({"service": {"type": "ClusterIP"}})).await;
    let ports = json!([{"name": "http", "port": 80, "targetPort": "http"}, {"name": "https", "port": 443, "targetPort": "https"}]);
    let spec = json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "selector": {"app": "nginx"}, "ports": ports});
    cluster.apply(testkit::object("v1", "Service", "old", json!({"spec": spec})).in_namespace("heir")).await;
    let read = async || cluster.api.get("/api/v1/namespaces/heir/services/old").await;
    let mut expected = read().await;
    let options =
        "--reuse-values --take-ownership --force-conflicts --set service.name=old,service.type=LoadBalancer";
    release.helm(&Vec::from_iter(["upgrade", "heir", CHART].into_iter().chain(options.split(' ')))).await;
    expected["spec"]["selector"] = release.workload().await["spec"]["selector"]["matchLabels"].take();
    let taken = read().await;
    assert_eq!(
        (&taken["spec"], &taken["metadata"]["uid"]),
        (&expected["spec"], &expected["metadata"]["uid"])
    );
    assert!(release.pod("a").await.to_string().contains("--publish-service=heir/old"));
}

async fn the_monitoring_objects_install_beside_their_definitions(cluster: Cluster) {
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
            "spec": {
                "group": "monitoring.coreos.com",
                "names": {"kind": kind, "plural": plural},
                "scope": "Namespaced",
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        });
        cluster.apply(definition).await;
    }
    cluster.kubectl("wait --for=condition=Established customresourcedefinitions --all", ()).await;
    let on = json!({"enabled": true});
    let dropped = json!([{"action": "drop", "sourceLabels": ["__name__"], "regex": "process_.*"}]);
    let values = json!({"serviceMonitor": {"enabled": true, "metricRelabelings": dropped}, "prometheusRule": on, "dashboard": on});
    let release = Release::install(&cluster, "watched", values).await;

    let monitor = release.get("apis/monitoring.coreos.com/v1", "servicemonitors").await["spec"].take();
    let service = cluster.api.get(&format!("{}-metrics", release.path("api/v1", "services"))).await;
    assert_has(&service["metadata"]["labels"], &monitor["selector"]["matchLabels"]);
    assert_eq!(service["spec"]["ports"][0]["name"], monitor["endpoints"][0]["port"]);
    assert_eq!(monitor["endpoints"][0]["metricRelabelings"], dropped);
    let rules = release.get("apis/monitoring.coreos.com/v1", "prometheusrules").await;
    assert!(items(&rules["spec"]["groups"][0]["rules"]).any(|rule| rule["alert"] == "PosternServerErrors"));
    let dashboard = cluster.api.get(&format!("{}-dashboard", release.path("api/v1", "configmaps"))).await;
    let file = std::fs::read_to_string(format!("{CHART}/files/dashboard.json")).unwrap();
    assert_eq!(dashboard["data"]["postern.json"], file);
}

async fn the_plain_manifests_apply(cluster: Cluster) {
    cluster.kubectl(&format!("apply --warnings-as-errors --server-side -f {DEPLOY}/postern.yaml"), ()).await;
}

async fn admit(release: &Release) -> Response {
    let pods = format!("/api/v1/namespaces/{}/pods?dryRun=All", release.name);
    let request = release.cluster.api.request("POST", &pods).header("content-type", "application/json");
    request.body(release.pod("trial").await.to_string()).await
}

fn assert_has(object: &Value, fields: &Value) {
    for (key, value) in fields.as_object().unwrap() {
        assert_eq!(&object[key], value, "{key}");
    }
}
