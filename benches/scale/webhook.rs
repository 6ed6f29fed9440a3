//! How long the admission webhook takes to answer, asked as the API server asks it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testkit::{NAMESPACE, Postern, Request, Source, eventually, json, object};

use crate::shape::Shape;
use crate::site::Site;

const ADDRESS: ([u8; 4], u16) = ([127, 0, 0, 1], 10250);

/// Every other change has a fault that the answer must name.
pub async fn delays(postern: Postern, site: &Site, shape: Shape, changes: u16) -> Result<Vec<Duration>> {
    // It has no rules, so that the API server's own calls do not slow the other measurements.
    let hook = json!({
        "name": "scale.postern.dev",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": NAMESPACE, "name": "webhook"}},
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "scale"},
        "webhooks": [hook],
    });
    let cluster = &site.cluster;
    cluster.apply((object("v1", "Secret", "webhook", json!({})), configuration)).await;
    let source = Source::Cluster(cluster.clone(), cluster.kubeconfig("admin", cluster.api.address));
    let flags = "--webhook scale --webhook-addr 127.0.0.1:10250 --update-status=false --record-events=false";
    let _proxy = crate::start(postern.source(source).flags(flags)).await?;
    let path = eventually("the webhook to register", async || {
        let found = cluster
            .api
            .get("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/scale")
            .await;
        found["webhooks"][0]["clientConfig"]["service"]["path"].as_str().map(str::to_owned)
    })
    .await;

    let request = Request::new(ADDRESS.into(), "POST", &format!("https://webhook.test{path}"));
    let (mut connection, mut delays) = (request.connect().await?, Vec::new());
    let old = shape.route(0, 0);
    let group = old["apiVersion"].as_str().and_then(|version| version.split('/').next());
    for change in 0..changes {
        let is_faulty = change % 2 == 1;
        let new = shape.route(0, if is_faulty { usize::MAX } else { 1 });
        let kind = json!({"group": group, "kind": old["kind"]});
        let review =
            json!({"request": {"uid": change.to_string(), "kind": kind, "oldObject": old, "object": new}});
        tokio::time::sleep(crate::BETWEEN_CHANGES).await;
        let asked = Instant::now();
        let answer = connection.send(request.clone().body(review.to_string())).await?.text();
        delays.push(asked.elapsed());
        let is_right =
            answer.contains(&usize::MAX.to_string()) == is_faulty && !answer.contains("has not checked");
        ensure!(is_right && answer.contains(r#""allowed":true"#), "the webhook's answer is wrong: {answer}");
    }
    Ok(delays)
}
