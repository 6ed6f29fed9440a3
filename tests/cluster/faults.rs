//! A misbehaving API server, made so by a relay in front of the real one.

use testkit::{Certificate, Cluster, Fault, Load, Postern, Relay, ingress};

use crate::postern;
use crate::scenarios::site;

testkit::cluster_tests!(a_troubled_start_is_waited_out: [
    it_is_unready_until_every_kind_and_secret_is_in,
    a_hanging_list_is_tried_again,
    a_denied_list_is_reported_and_tried_ever_less_often,
    an_undecodable_object_costs_only_itself,
]);

testkit::cluster_tests!(a_troubled_watch_catches_up: [
    an_expired_version_leads_to_a_list_that_drops_what_was_deleted,
    an_interrupted_list_changes_nothing,
    a_silent_watch_is_noticed_and_replaced,
    a_watch_that_ends_cleanly_resumes_without_a_list,
]);

async fn it_is_unready_until_every_kind_and_secret_is_in(cluster: Cluster) {
    let (relay, postern) = relayed(&cluster).await;
    let certificate = Certificate::new(["a.test"]);
    let mut proxy = postern.serve((site().tls("a", ["a.test"]), certificate.secret("a"))).await;
    for late in ["/ingresses", "/ingressclasses", "/services", "/endpointslices", "/secrets", "/secrets/a"] {
        relay.inject(move |call| call.path.ends_with(late).then_some(Fault::Status(500)));
        proxy = proxy.restart().await;
        relay.faulted(2).await;
        assert!(!proxy.is_ready().await, "ready without {late}");
        assert_eq!(proxy.admin("/healthz").await.status, 200);
        proxy.expect(["http://a.test/ -> 503"]).await;

        relay.heal();
        proxy.ready().await;
        let response = proxy.get("https://a.test/").await;
        assert_eq!((&*response.outcome(), response.shows(&certificate)), ("app", true), "after {late}");
    }
}

async fn a_hanging_list_is_tried_again(cluster: Cluster) {
    let (relay, postern) = relayed(&cluster).await;
    let mut hangs = vec![Fault::Hang];
    relay.inject(move |call| call.lists("ingresses").then(|| hangs.pop())?);
    postern.flags("--api-timeout 2s").serve(site()).await.expect(["http://a.test/ -> app"]).await;
    assert_eq!(relay.faulted(1).await.len(), 1);
}

async fn a_denied_list_is_reported_and_tried_ever_less_often(cluster: Cluster) {
    let (relay, postern) = relayed(&cluster).await;
    relay.inject(|call| call.lists("services").then_some(Fault::Status(403)));
    let proxy = postern.start().await;
    let denied = relay.faulted(5).await;
    // Load only stretches a pause, so a lower bound cannot flake.
    let last_pause = denied[4].at - denied[3].at;
    assert!(last_pause.as_millis() >= 800, "the fourth pause is only {last_pause:?}");
    proxy.process.logged("injected by the relay").await;
    assert!(!proxy.is_ready().await);
}

async fn an_undecodable_object_costs_only_itself(cluster: Cluster) {
    let (relay, postern) = relayed(&cluster).await;
    relay.inject(|call| {
        call.lists("ingresses").then_some(Fault::Replace(r#""host":"odd.test""#, r#""host":[7]"#))
    });
    let proxy = postern.serve((site(), ingress("odd").host("odd.test", ["Prefix / -> app"]))).await;
    proxy.expect(["http://a.test/ -> app", "http://odd.test/ -> 404"]).await;
    proxy.process.logged("shop/odd").await;
}

async fn an_expired_version_leads_to_a_list_that_drops_what_was_deleted(cluster: Cluster) {
    for expiry in [Fault::Expired, Fault::Status(410)] {
        let (relay, postern) = relayed(&cluster).await;
        let mut proxy = postern.serve((site(), other())).await;
        let load = Load::start(proxy.get("http://a.test/"));
        relay.watching("ingresses").await;
        relay.silence_watches();
        proxy.publish(site()).await;

        // The old version stays expired, so only a list can show the deletion.
        let mut listed = false;
        relay.inject(move |call| {
            listed |= call.lists("ingresses");
            (call.watches("ingresses") && !listed).then(|| expiry.clone())
        });
        relay.end_watches();
        relay.faulted(1).await;
        proxy.expect_soon("http://b.test/ -> 404").await;
        assert_eq!(load.failures().await, [""; 0]);
    }
}

async fn an_interrupted_list_changes_nothing(cluster: Cluster) {
    let (relay, postern) = relayed(&cluster).await;
    let mut proxy = postern.serve((site(), other())).await;
    relay.watching("ingresses").await;
    relay.inject(|call| match call.is_watch() {
        true => call.watches("ingresses").then_some(Fault::Expired),
        false => call.lists("ingresses").then_some(Fault::Interrupt),
    });
    relay.end_watches();
    relay.faulted(1).await;
    proxy.publish(site()).await;
    relay.faulted(3).await;
    proxy.expect(["http://a.test/ -> app", "http://b.test/ -> app"]).await;
    assert!(proxy.is_ready().await);

    relay.heal();
    proxy.expect_soon("http://b.test/ -> 404").await;
    proxy.expect(["http://a.test/ -> app"]).await;
}

async fn a_silent_watch_is_noticed_and_replaced(cluster: Cluster) {
    let (relay, postern) = relayed(&cluster).await;
    let mut proxy = postern.flags("--watch-timeout 2s --api-timeout 2s").serve(site()).await;
    relay.watching("ingresses").await;
    relay.silence_watches();
    proxy.apply((site(), other())).await;
    proxy.expect(["http://b.test/ -> app"]).await;
}

async fn a_watch_that_ends_cleanly_resumes_without_a_list(cluster: Cluster) {
    let (relay, postern) = relayed(&cluster).await;
    let mut proxy = postern.serve(site()).await;
    relay.watching("ingresses").await;
    relay.inject(|_| None);
    relay.end_watches();
    proxy.apply((site(), other())).await;
    proxy.expect(["http://b.test/ -> app"]).await;
    assert!(!relay.calls().iter().any(|call| call.lists("ingresses")));
}

async fn relayed(cluster: &Cluster) -> (Relay, Postern) {
    let relay = Relay::start(cluster).await;
    let postern = postern(cluster).source(relay.source());
    (relay, postern)
}

fn other() -> testkit::Ingress {
    ingress("other").host("b.test", ["Prefix / -> app"])
}
