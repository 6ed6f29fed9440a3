//! Losing the API server, or the right to use it.

use std::fs;

use testkit::{Cluster, Load, Relay, in_own_network, ingress};

use crate::postern;
use crate::scenarios::site;

#[test]
fn the_last_table_serves_through_an_outage_and_changes_arrive_after_it() {
    in_own_network(async {
        let cluster = Cluster::start().await;
        let mut proxy = postern(&cluster).flags("--watch-timeout 2s").serve(site()).await;
        let load = Load::start(proxy.get("http://a.test/"));
        let staleness = r#"postern_watch_staleness_seconds{kind="Ingress"}"#;

        cluster.stop().await;
        let stale = proxy.metric(staleness, |seconds| seconds > 4.0).await;
        assert!(proxy.is_ready().await);
        assert_eq!(proxy.admin("/healthz").await.status, 200);

        cluster.resume().await;
        proxy.apply((site(), ingress("new").host("b.test", ["Prefix / -> app"]))).await;
        proxy.expect(["http://b.test/ -> app"]).await;
        proxy.metric(staleness, |seconds| seconds < stale).await;
        assert_eq!(load.failures().await, [""; 0]);
    });
}

#[test]
fn a_rotated_token_is_picked_up_without_a_restart() {
    in_own_network(async {
        let cluster = Cluster::start().await;
        let relay = Relay::start(&cluster).await;
        cluster.grant("successor").await;
        let mut proxy = postern(&cluster).source(relay.source()).serve(site()).await;
        relay.watching("ingresses").await;

        cluster.revoke("postern").await;
        testkit::until("the old token to be refused", async || {
            relay.end_watches();
            proxy.process.stderr().contains("forbidden")
        })
        .await;
        proxy.expect(["http://a.test/ -> app"]).await;

        fs::rename(cluster.token_file("successor"), cluster.token_file("postern")).unwrap();
        proxy.apply(ingress("site").host("a.test", ["Prefix / -> next"])).await;
        proxy.expect(["http://a.test/ -> next"]).await;
    });
}
