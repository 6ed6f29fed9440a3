//! One replica writes, and another takes over however it goes.

use testkit::{Backend, Cluster, Fault, Load, Proxy, Relay, Signal, json, until};

use crate::publishing::{await_status, fixed, published, site};
use crate::release::{Release, brisk};

testkit::cluster_tests!(the_lease_moves: [
    when_the_leader_is_killed_and_the_other_replica_drops_no_request,
    at_once_when_the_leader_starts_to_drain,
    only_after_a_leader_that_cannot_renew_has_stopped_writing,
]);

async fn when_the_leader_is_killed_and_the_other_replica_drops_no_request(cluster: Cluster) {
    let release = Release::install(&cluster, "killed", brisk(fixed())).await;
    let app = Backend::start("app");
    cluster.apply((&app, site("killed"))).await;
    let (leader, follower) = (leading(release.replica("a").await).await, release.replica("b").await);
    assert_eq!(follower.metrics().await.get("postern_leader"), Some(0.0));

    let load = Load::start(follower.get("http://killed.test/"));
    drop(leader);
    let new = site("new").class("killed");
    cluster.apply(&new).await;
    await_status(&cluster, &new, published()).await;
    assert!(holds(&release, "b").await);
    assert_eq!(release.lease().await["leaseTransitions"], 1);
    assert_eq!(load.failures().await, [""; 0]);
}

async fn at_once_when_the_leader_starts_to_drain(cluster: Cluster) {
    // Neither can run out within the test's patience.
    let values = json!({"extraArgs": ["--lease-duration=1h"], "drain": {"delaySeconds": 3600}});
    let release = Release::install(&cluster, "drained", values).await;
    let app = Backend::start("app");
    cluster.apply((&app, site("drained"))).await;
    let leader = leading(release.replica("a").await).await;

    leader.process.signal(Signal::TERM);
    leader.process.logged("released the Lease").await;
    let _successor = leading(release.replica("b").await).await;
    assert_eq!(leader.metrics().await.get("postern_leader"), Some(0.0));
    leader.expect(["http://drained.test/ -> app"]).await;
}

async fn only_after_a_leader_that_cannot_renew_has_stopped_writing(cluster: Cluster) {
    let mut values = brisk(fixed());
    // The relay's own account.
    values["serviceAccount"] = json!({"create": false});
    let release = Release::install(&cluster, "postern", values).await;
    let (relay, app) = (Relay::start(&cluster).await, Backend::start("app"));
    cluster.apply((&app, site("postern"))).await;
    let leader = leading(release.replica_on(relay.source(), "a").await).await;
    let _follower = release.replica("b").await;

    relay.inject(|call| (call.method != "GET").then_some(Fault::Hang));
    until("the Lease to move", async || holds(&release, "b").await).await;
    assert_eq!(leader.metrics().await.get("postern_leader"), Some(0.0));

    relay.inject(|_| None);
    let new = site("later").class("postern");
    cluster.apply(&new).await;
    leader.expect_soon("http://later.test/ -> app").await;
    await_status(&cluster, &new, published()).await;
    assert!(relay.calls().iter().all(|call| call.method == "GET"));
}

async fn leading(replica: Proxy) -> Proxy {
    replica.metric("postern_leader", |leads| leads == 1.0).await;
    replica
}

async fn holds(release: &Release, pod: &str) -> bool {
    release.lease().await["holderIdentity"]
        .as_str()
        .is_some_and(|holder| holder.starts_with(&format!("{pod}_")))
}
