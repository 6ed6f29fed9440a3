//! Events in the cluster.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use testkit::gateway::{gateway, http_route, listener, rule};
use testkit::{Api, Certificate, Load, deployment, ingress, json, object, until};
use tokio::time::sleep;

use super::{HOST, PATHS, PODS, World, site};

/// Each change is to the host that carries the traffic, and is seen live before the next is made.
pub async fn routes(World { plan, proxy, cluster, .. }: &World) -> Result<String> {
    let mut rotations = 0;
    for change in 0..plan.route_changes {
        cluster.apply(ingress("moving").host(HOST, [format!("Prefix /change-{change} -> other")])).await;
        proxy.expect_soon(&format!("http://{HOST}/change-{change} -> other")).await;
        if change % 10 == 0 {
            let certificate = Certificate::new([HOST]);
            cluster.apply(certificate.secret("site")).await;
            let request = proxy.get(&format!("https://{HOST}/"));
            until("the new certificate", async || request.clone().await.shows(&certificate)).await;
            rotations += 1;
        }
    }
    Ok(format!("{} route changes and {rotations} rotations went live", plan.route_changes))
}

/// Moves the host that carries the traffic to an HTTPRoute and back. The route marks its responses.
pub async fn migration(World { plan, proxy, cluster, .. }: &World) -> Result<String> {
    let mark = json!({"type": "ResponseHeaderModifier", "responseHeaderModifier": {"set": [{"name": "api", "value": "gateway"}]}});
    let rules = PATHS.map(|path| rule(&path.replace("Prefix", "PathPrefix"), json!({"filters": [mark]})));
    let mut edge = gateway("edge", ["http HTTP 80", "site HTTPS 443"].map(listener));
    edge["spec"]["listeners"][1]["hostname"] = HOST.into();
    let route = http_route("site", "edge", &[HOST, "ready.test"], rules);
    cluster.apply(edge).await;
    let is_served_by =
        async |api: Option<&str>| proxy.get(&format!("https://{HOST}/")).await.header("api") == api;

    let moves = plan.route_changes.div_ceil(10);
    for _ in 0..moves {
        cluster.apply(&route).await;
        until("the route to be live", async || proxy.get("http://ready.test/").await.status == 200).await;
        ensure!(is_served_by(None).await, "the route took the host from the Ingress");
        cluster.delete(site()).await;
        until("the route to serve the host", async || is_served_by(Some("gateway")).await).await;
        sleep(plan.pause / moves as u32).await;
        cluster.apply(site()).await;
        until("the Ingress to serve the host", async || is_served_by(None).await).await;
        cluster.delete(&route).await;
        proxy.expect_soon("http://ready.test/ -> 404").await;
    }
    Ok(format!("{moves} moves there and back"))
}

pub async fn pods(world @ World { plan, proxy, cluster, node, .. }: &World) -> Result<String> {
    let old = node.rolled_out("app").await;
    let posts = Load::start(proxy.request("POST", &format!("http://{HOST}/")).body("order"));
    cluster.apply(deployment("app", PODS, "2")).await;
    let new = serving_pods(world).await;
    ensure!(new.iter().all(|pod| !old.contains(pod)), "the rollout left an old pod");

    node.kill(&new[0]).await;
    sleep(plan.pause).await;
    posts.run_for(20).await;
    cluster.api.delete(&Api::path(&object("v1", "Pod", &new[0], json!({})))).await;
    serving_pods(world).await;

    // A POST that meets a dying pod may fail, since it must not be sent again.
    let failed = posts.failures().await.len();
    let requests = node.requests().await;
    let posts = requests.iter().filter(|request| request.method == "POST");
    let ids: Vec<_> = posts.filter_map(|post| post.header("x-load-id")).collect();
    ensure!(!ids.is_empty(), "no POST arrived");
    let repeats = ids.len() - BTreeSet::from_iter(&ids).len();
    ensure!(repeats == 0, "{repeats} POSTs were delivered twice");
    Ok(format!("{} POSTs delivered once each, {failed} answered with an error", ids.len()))
}

pub async fn outage(World { plan, proxy, cluster, .. }: &World) -> Result<String> {
    let url = format!("http://{HOST}/pending");
    cluster.stop().await;
    cluster.apply_while_stopped(ingress("moving").host(HOST, ["Prefix /pending -> other"])).await;
    sleep(plan.pause).await;
    ensure!(proxy.is_ready().await, "postern stopped being ready");
    ensure!(proxy.get(&url).await.outcome() != "other", "the change arrived during the outage");
    cluster.resume().await;
    let resumed = std::time::Instant::now();
    proxy.expect_soon(&format!("{url} -> other")).await;
    Ok(format!("the pending change arrived {:.1?} after the restart", resumed.elapsed()))
}

/// Waits until the Deployment has settled and each of its pods has answered through the proxy.
async fn serving_pods(World { proxy, node, .. }: &World) -> Vec<String> {
    let (pods, mut seen) = (node.rolled_out("app").await, BTreeSet::new());
    until(&format!("traffic at each of {pods:?}"), async || {
        seen.insert(proxy.get(&format!("http://{HOST}/")).await.outcome());
        pods.iter().all(|pod| seen.contains(pod))
    })
    .await;
    pods
}
