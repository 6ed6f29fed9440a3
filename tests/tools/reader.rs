//! The commands against a real API server, with an account that may only read, and not Secrets.

use testkit::{
    Certificate, Cluster, Objects, in_own_network, ingress, ingress_class, json, object, pod_address,
    service, write_atomically,
};

use crate::check::codes;
use crate::command::run;

#[test]
fn a_reader_without_secrets_can_check_a_cluster() {
    in_own_network(async {
        let cluster = Cluster::start().await;
        let site = ingress("site").class("nginx").host("a.test", ["Prefix / -> web", "Prefix /gone -> gone"]);
        let site = site
            .tls("tls", ["a.test"])
            .annotate("nginx/auth-type", "basic")
            .annotate("nginx/auth-secret", "users");
        let web = service("web").endpoint((pod_address(), 8080).into());
        let class = ingress_class("nginx", "k8s.io/ingress-nginx", false);
        cluster.apply((class, site, web, Certificate::new(["other.test"]).secret("tls"))).await;
        let (reader, admin) = (reader(&cluster).await, cluster.kubeconfig("admin", cluster.api.address));
        let as_reader = |line: &str| run(&format!("{line} -o json --kubeconfig {}", reader.display()));

        let checked = as_reader("check --dialect ingress-nginx");
        assert_eq!((checked.status, &*checked.stderr), (0, ""), "{checked:#?}");
        assert_eq!(codes(&checked.json()), ["missing_service site"]);
        assert_eq!(checked.json()["notes"][0]["code"], "secrets_not_seen");
        assert_eq!(checked.json()["ingress_nginx"]["unchanged"], 1);

        let seeing_all =
            run(&format!("check --dialect ingress-nginx -o json --kubeconfig {}", admin.display()));
        assert_eq!(
            codes(&seeing_all.json()),
            ["route_closed site", "missing_service site", "certificate_names site"]
        );

        let newcomer = as_reader("check").json();
        assert_eq!(codes(&newcomer), ["nothing_to_check"]);
        assert_eq!(newcomer["ingress_nginx"]["unchanged"], 1);

        let routes = as_reader("routes --dialect ingress-nginx --host a.test").json();
        assert_eq!(routes["routes"][0]["declared_path"], "/gone");
        let backends = as_reader("backends --dialect ingress-nginx").json();
        assert_eq!(backends["backends"][1]["endpoints"][0]["kubernetes"], "ready");
    });
}

async fn reader(cluster: &Cluster) -> std::path::PathBuf {
    let rbac = "rbac.authorization.k8s.io";
    let role = json!({
        "apiVersion": format!("{rbac}/v1"),
        "kind": "ClusterRole",
        "metadata": {"name": "reader"},
        "rules": [{
            "apiGroups": ["", "networking.k8s.io", "discovery.k8s.io"],
            "resources": ["ingresses", "ingressclasses", "services", "endpointslices", "configmaps"],
            "verbs": ["get", "list", "watch"],
        }],
    });
    let binding = json!({
        "apiVersion": format!("{rbac}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "reader"},
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "shop", "name": "reader"}],
    });
    cluster.apply((object("v1", "ServiceAccount", "reader", json!({})), role, binding).objects()).await;
    write_atomically(cluster.token_file("reader"), cluster.token("shop", "reader").await);
    cluster.kubeconfig("reader", cluster.api.address)
}
