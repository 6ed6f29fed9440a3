//! ingress-nginx's ConfigMap in a cluster, when no flag names it.

use std::process::Command;

use testkit::{Cluster, Objects, Process, config_map, eventually};

use crate::postern;
use crate::scenarios::site;

testkit::cluster_tests!(a_forgotten_config_map_is_found: [
    a_tenants_stops_only_the_commands_that_someone_watches,
]);

async fn a_tenants_stops_only_the_commands_that_someone_watches(cluster: Cluster) {
    let map = |name, namespace| config_map(name, [("block-cidrs", "192.0.2.0/24")]).in_namespace(namespace);
    let tenants = map("ingress-nginx-controller", "tenant");
    let mut proxy = postern(&cluster).flags("--dialect ingress-nginx").serve((site(), &tenants)).await;
    let path = cluster.kubeconfig("postern", cluster.api.address);
    for (more, status) in [(&[][..], 2), (&["--no-configmap"], 0), (&["--watch-namespace", "shop"], 0)] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_postern"));
        let output = command
            .args(["routes", "--dialect", "ingress-nginx", "--kubeconfig"])
            .arg(&path)
            .args(more)
            .output();
        assert_eq!(output.as_ref().unwrap().status.code(), Some(status), "{output:?}");
    }

    proxy.apply((site(), &tenants, map("settings", "ingress-nginx"))).await;
    proxy.expect(["http://a.test/ -> app"]).await;
    let mut command = Command::new(env!("CARGO_BIN_EXE_postern"));
    command.args(["serve", "--dialect", "ingress-nginx", "--kubeconfig"]).arg(&path);
    command.args(["--http-addr", "--https-addr", "--admin-addr"].map(|flag| format!("{flag}=127.0.0.1:0")));
    let mut process = Process::spawn(&mut command);
    assert_eq!(eventually("postern to stop", async || process.status()).await.code(), Some(2));
    process.logged("--configmap ingress-nginx/settings").await;
}
