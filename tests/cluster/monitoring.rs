//! The metrics, the dashboard and the alerts, in a real Prometheus.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Command;

use testkit::{
    Backend, Certificate, Cluster, Process, Prometheus, Proxy, Raw, Value, eventually, json, until,
    write_atomically,
};

use crate::publishing::{fixed, site};
use crate::release::{CHART, Release, brisk, items, run, text};

const ALERT_TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/alerts.yaml");

#[tokio::test]
async fn each_alert_fires_on_its_fault_and_none_without_one() {
    run(Command::new("promtool").args(["test", "rules", ALERT_TESTS])).await;
}

testkit::cluster_tests!(prometheus_can_monitor_it: [
    counts_are_exact_and_every_query_finds_its_series,
    replicas_that_route_differently_differ_in_digest
]);

async fn counts_are_exact_and_every_query_finds_its_series(cluster: Cluster) {
    let release = Release::install(&cluster, "seen", brisk(fixed())).await;
    let (app, certificate) = (Backend::start("app"), Certificate::new(["seen.test"]));
    let seen = site("seen").host("seen.test", ["Prefix /gone -> missing"]).tls("seen", ["seen.test"]);
    let narrow = testkit::ingress("narrow").class("seen").host("other.test", ["Exact /only -> app"]);
    cluster.apply((&app, certificate.secret("seen"), seen, narrow)).await;
    let replicas = [release.replica("a").await, release.replica("b").await];
    let alerts = format!("{CHART}/files/alerts.yaml");
    let prometheus = Prometheus::start(replicas.iter().map(|replica| replica.admin), &[&alerts]).await;

    // Twice, so that every rate has a rise to see.
    for round in 1..=2 {
        for replica in &replicas {
            let lines =
                ["http://seen.test/ -> app", "https://seen.test/ -> app", "http://seen.test/gone -> 503"];
            replica.expect(lines.into_iter().chain(["http://other.test/ -> 404"]).cycle().take(40)).await;
            let mut stray = Raw::connect(replica.https).await;
            stray.send("not TLS\r\n\r\n").await;
            stray.read_to_end().await;
        }
        for (selector, sent) in [("", 80), (r#"{namespace="shop",ingress="seen",status="200"}"#, 40)] {
            let query = format!("sum(postern_requests_total{selector}) == {}", sent * round);
            until(&query, async || !prometheus.query(&query).await.is_empty()).await;
        }
    }
    check_dashboard(&prometheus).await;
    check_alerts(&prometheus).await;
    for replica in &replicas {
        let page = prometheus.folder.path().join("page.txt");
        write_atomically(&page, replica.metrics().await.text);
        let stdin = |command: &mut Command| _ = command.stdin(File::open(page).unwrap());
        let mut lint = Process::spawn_with(Command::new("promtool").args(["check", "metrics"]), stdin);
        assert!(lint.exit().await.success());
    }
}

async fn replicas_that_route_differently_differ_in_digest(cluster: Cluster) {
    let release = Release::install(&cluster, "alike", json!({})).await;
    let alike = site("alike").tls("alike", ["alike.test"]);
    cluster.apply((Certificate::new(["alike.test"]).secret("alike"), &alike)).await;
    let digest = async |replica: &Proxy| replica.metric("postern_table_digest", |_| true).await;
    let old = release.replica("a").await;
    let first = digest(&old).await;

    cluster.apply(Certificate::new(["alike.test"]).secret("alike")).await;
    let second = old.metric("postern_table_digest", |digest| digest != first).await;
    cluster.apply(alike.annotate("postern.ingress.kubernetes.io/https-redirect", true)).await;
    let third = old.metric("postern_table_digest", |digest| digest != second).await;
    assert_eq!(digest(&release.replica("b").await).await, third);

    // Only a replica that saw the good certificate still serves it.
    cluster.api.patch("/api/v1/namespaces/shop/secrets/alike", json!({"stringData": {"tls.key": "?"}})).await;
    old.metric("postern_last_good_in_use", |count| count == 1.0).await;
    assert_ne!(digest(&release.replica("c").await).await, digest(&old).await);
}

/// Every query gives data, with the labels that its legend shows.
async fn check_dashboard(prometheus: &Prometheus) {
    let dashboard: Value =
        serde_json::from_reader(File::open(format!("{CHART}/files/dashboard.json")).unwrap()).unwrap();
    let filled = |query: &str| {
        let variables = ["$job", "$namespace", "$ingress"];
        variables
            .iter()
            .fold(query.replace("$__rate_interval", "5m"), |query, name| query.replace(name, ".*"))
    };
    let targets = Vec::from_iter(items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])));
    assert!(!targets.is_empty());
    for target in targets {
        let query = filled(text(&target["expr"]));
        knows_every_name_in(prometheus, &query).await;
        let found =
            eventually(&query, async || Some(prometheus.query(&query).await).filter(|all| !all.is_empty()))
                .await;
        for (label, _) in text(&target["legendFormat"]).split("{{").filter_map(|rest| rest.split_once("}}")) {
            assert!(found.iter().any(|series| series["metric"][label].is_string()), "no {label} in {query}");
        }
    }
    for variable in items(&dashboard["templating"]["list"]).filter(|variable| variable["type"] == "query") {
        let arguments = text(&variable["query"]).strip_prefix("label_values(").unwrap().trim_end_matches(')');
        let (selector, label) = arguments.rsplit_once(", ").unwrap();
        let found = prometheus.query(&filled(selector)).await;
        assert!(found.iter().any(|series| series["metric"][label].is_string()), "no {label} in {selector}");
    }
}

async fn check_alerts(prometheus: &Prometheus) {
    let (loaded, tests) =
        (prometheus.get("/api/v1/rules").await, std::fs::read_to_string(ALERT_TESTS).unwrap());
    let rules = Vec::from_iter(items(&loaded["groups"]).flat_map(|group| items(&group["rules"])));
    assert!(!rules.is_empty());
    for rule in rules {
        prometheus.query(text(&rule["query"])).await;
        knows_every_name_in(prometheus, text(&rule["query"])).await;
        assert!(rule["annotations"]["action"].is_string() && tests.contains(text(&rule["name"])), "{rule}");
    }
    // The series that the alerts are tested on have the labels of the real ones.
    for line in tests.lines().filter_map(|line| line.trim().strip_prefix("- series: ")) {
        let (name, labels) = line.split_once('{').unwrap();
        let labels = labels.split(", ").map(|pair| format!("{}!=''", pair.split_once('=').unwrap().0));
        let selector = format!("{name}{{{}}}", Vec::from_iter(labels).join(","));
        assert!(!prometheus.query(&selector).await.is_empty(), "{selector}");
    }
}

async fn knows_every_name_in(prometheus: &Prometheus, query: &str) {
    let known = prometheus.get("/api/v1/label/__name__/values").await;
    let known = BTreeSet::from_iter(items(&known).map(text));
    let words = query.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let names =
        Vec::from_iter(words.filter(|word| word.starts_with("postern_") || word.starts_with("process_")));
    assert!(!names.is_empty() && names.iter().all(|name| known.contains(name)), "{query}");
}
