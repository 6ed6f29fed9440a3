//! For postern's own Gateways, the bridge writes RoutePolicies.

use testkit::{Backend, Certificate, Cluster, Objects, Value, secret, until};

use super::Rig;
use crate::release::items;

testkit::cluster_tests!(the_bridge_writes_route_policies: [a_protected_path_is_served_behind_its_rule_from_the_start_to_the_end]);

async fn a_protected_path_is_served_behind_its_rule_from_the_start_to_the_end(cluster: Cluster) {
    let (rig, _replica) = Rig::start(&cluster, "own").await;
    let (web, users) = (Backend::start("web"), secret("users", [("auth", "ann:{PLAIN}open")]));
    let store = rig.plain("store").host("a.test", ["Prefix / -> web"]);
    let admin = rig.plain("admin").host("a.test", ["Prefix /admin -> web"]);
    let by_password =
        admin.clone().annotate("nginx/auth-type", "basic").annotate("nginx/auth-secret", "users");
    cluster.apply(Certificate::new(["a.test"]).secret("https").in_namespace("infra")).await;
    rig.apply((&store, &by_password, &web, users)).await;
    let source = testkit::Source::Cluster(cluster.clone(), cluster.kubeconfig("admin", cluster.api.address));
    let gateway = crate::postern(&cluster)
        .source(source)
        .flags("--election-id gateway --controller-class other.test/none")
        .start()
        .await;
    let policies = async || {
        let listed = cluster.api.get("/apis/postern.dev/v1alpha1/namespaces/own/routepolicies").await;
        Vec::<Value>::from_iter(items(&listed["items"]).cloned())
    };
    gateway.expect_soon("http://a.test/ -> web").await;
    gateway.expect_soon("http://a.test/admin -> 500").await;

    cluster.install_route_policies().await;
    gateway.expect_soon("http://a.test/admin -> 401").await;
    let signed_in = gateway.get("http://a.test/admin").header("authorization", "Basic YW5uOm9wZW4=");
    assert_eq!(signed_in.await.outcome(), "web");
    assert_eq!(policies().await[0]["metadata"]["ownerReferences"][0]["name"], "admin");

    rig.apply(admin.clone().annotate("nginx/allowlist-source-range", "10.0.0.0/8")).await;
    until("the new rule", async || {
        let status = gateway.get("http://a.test/admin").await.status;
        assert!([401, 403, 500].contains(&status), "{status}");
        status == 403
    })
    .await;
    until("the old policy to go", async || policies().await.len() == 1).await;
    rig.apply(admin).await;
    gateway.expect_soon("http://a.test/admin -> web").await;
    until("the last policy to go", async || policies().await.is_empty()).await;
}
