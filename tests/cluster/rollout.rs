//! A real Deployment, rolled and crashed under load.

use std::collections::BTreeSet;

use testkit::{Cluster, Load, Node, deployment, in_own_network, until};

use crate::postern;
use crate::scenarios::site;

#[test]
fn a_rollout_and_a_killed_pod_fail_no_get_and_repeat_no_post() {
    in_own_network(async {
        let cluster = Cluster::start().await;
        let node = Node::start(&cluster).await;
        let served_by = async |pods: &[String]| {
            let all_have_served = async || {
                let requests = node.requests().await;
                pods.iter().all(|pod| requests.iter().any(|request| request.backend == *pod))
            };
            until(&format!("traffic at each of {pods:?}"), all_have_served).await;
        };
        let mut proxy = postern(&cluster).serve((site(), deployment("app", 3, "1"))).await;
        let first = node.rolled_out("app").await;
        proxy.metric(r#"postern_backend_endpoints{service="app"}"#, |count| count == 3.0).await;
        let gets = Load::start(proxy.get("http://a.test/"));
        let posts = Load::start(proxy.request("POST", "https://a.test/").h2().body("order"));
        served_by(&first).await;

        proxy.apply((site(), deployment("app", 3, "2"))).await;
        let second = node.rolled_out("app").await;
        assert!(second.iter().all(|pod| !first.contains(pod)));
        served_by(&second).await;

        node.kill(&second[0]).await;
        gets.run_for(50).await;
        cluster.api.delete(&format!("/api/v1/namespaces/shop/pods/{}", second[0])).await;
        served_by(&node.rolled_out("app").await).await;

        assert_eq!(gets.failures().await, [""; 0]);
        // A POST that meets a closing connection may fail, since it must not be sent again.
        posts.failures().await;
        let requests = node.requests().await;
        let posts = requests.iter().filter(|request| request.method == "POST");
        let ids: Vec<_> = posts.map(|post| post.header("x-load-id").unwrap()).collect();
        assert!(!ids.is_empty());
        assert_eq!(BTreeSet::from_iter(&ids).len(), ids.len(), "a POST was delivered twice");
    });
}
