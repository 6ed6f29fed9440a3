//! The real API server, with the real CRDs, as the judge of what is printed.

use testkit::{Cluster, Objects, ingress, ingress_class, json, service, tempdir, write_atomically};

use super::{NGINX, random};
use crate::applications;
use crate::command::{run, run_on};

testkit::cluster_tests!(the_api_server_accepts_the_output: [applications_and_random_sites, from_the_cluster]);

async fn applications_and_random_sites(cluster: Cluster) {
    cluster.install_gateway_api().await;
    cluster
        .kubectl(
            concat!("apply --server-side -f ", env!("CARGO_MANIFEST_DIR"), "/deploy/helm/postern/crds"),
            (),
        )
        .await;
    cluster.kubectl("wait --for=condition=established crd/routepolicies.postern.dev", ()).await;
    for name in ["shop", "other"] {
        cluster.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
    }
    let all = applications::all();
    let flags = ["", "--allow-snippets --enable-ssl-passthrough", "--full-fidelity --gateway other/public"];
    let mut printed = Vec::from_iter(flags.map(|flags| run_on(&all, &format!("convert {NGINX} {flags}"))));
    printed.push(run_on(&all, "convert --dialect standard --allow-snippets"));
    printed.extend(
        (0..20).map(random::Case::new).map(|case| run_on(case.objects, &format!("convert {}", case.flags))),
    );
    let text = String::from_iter(printed.iter().map(|ran| &*ran.stdout));
    for kind in
        ["Gateway", "HTTPRoute", "GRPCRoute", "TLSRoute", "BackendTLSPolicy", "ReferenceGrant", "RoutePolicy"]
    {
        assert!(text.contains(&format!("\nkind: {kind}\n")), "no {kind} is tried");
    }
    let accepted = apply(&cluster, &text, "--dry-run=server").await;
    assert_eq!(accepted.lines().count(), text.matches("\nkind: ").count());
}

async fn from_the_cluster(cluster: Cluster) {
    cluster.install_gateway_api().await;
    let site = ingress("site").class("nginx").host("a.test", ["Prefix / -> web:http"]);
    cluster
        .apply((ingress_class("nginx", "k8s.io/ingress-nginx", false), site, service("web")).objects())
        .await;
    let config = cluster.kubeconfig("postern", cluster.api.address);
    let ran = run(&format!("convert {NGINX} -o json --kubeconfig {}", config.display()));
    assert_eq!(ran.status, 0, "{ran:#?}");
    apply(&cluster, &ran.stdout, "").await;
    let route = cluster.api.get("/apis/gateway.networking.k8s.io/v1/namespaces/shop/httproutes/site").await;
    assert_eq!(route["spec"]["rules"][0]["backendRefs"][0]["port"], 80);
}

async fn apply(cluster: &Cluster, text: &str, flags: &str) -> String {
    let folder = tempdir().unwrap();
    let file = folder.path().join("printed");
    write_atomically(&file, text);
    cluster.kubectl(&format!("create --output=name --filename={} {flags}", file.display()), ()).await
}
