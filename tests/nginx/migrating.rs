//! The guide's way for one application at a time, and the values that it starts from, run through Helm and then through the binary.

use std::process::Command;

use testkit::{CONTROLLER, Process, Value, config_map, ingress_class};

use crate::{postern, site};

const GUIDE: &str = include_str!("../../docs/migrating.md");

const BESIDE: &str = "postern deploy/helm/postern -n ingress-nginx -f values.yaml";

/// Each `helm` command, and the flags that it must give. The guide has the last one's in a comment.
fn steps() -> [(String, String); 2] {
    let guide = GUIDE.replace("\\\n", "");
    let (command, rest) = guide.rsplit("\nhelm upgrade --install ").next().unwrap().split_once('\n').unwrap();
    let flags: Vec<_> = rest.lines().map_while(|line| line.strip_prefix("# ")).collect();
    let beside = "--dialect=ingress-nginx --ingress-class=nginx --update-status=false --access-log=nginx";
    [(BESIDE.to_owned(), beside.to_owned()), (command.to_owned(), flags.join(" "))]
}

pub async fn render(command: &str) -> String {
    let command = command.replace("values.yaml", "deploy/helm/postern/values-ingress-nginx.yaml");
    let mut helm = Command::new("helm");
    helm.current_dir(env!("CARGO_MANIFEST_DIR")).args(["template", "--kube-version", "1.34.0"]);
    let mut process = Process::spawn(helm.args(command.split_whitespace()));
    assert!(process.exit().await.success(), "helm template {command}");
    process.stdout()
}

pub fn flags(manifests: &str) -> Vec<&str> {
    let items = manifests.lines().filter_map(|line| line.trim().strip_prefix("- "));
    items.filter(|item| item.starts_with("--")).collect()
}

#[tokio::test]
async fn each_step_renders_the_flags_that_the_guide_says_and_serves_its_class() {
    for ((command, promised), served) in steps().iter().zip(["nginx", "postern"]) {
        let manifests = render(command).await;
        let flags = flags(&manifests);
        assert!(promised.split(' ').all(|flag| flags.contains(&flag)), "{promised} is not in {flags:?}");

        let mut settings: Value = config_map("ingress-nginx-controller", [("proxy-body-size", "1k")]);
        settings["metadata"]["namespace"] = "ingress-nginx".into();
        let classes = [("nginx", "k8s.io/ingress-nginx"), ("postern", CONTROLLER)];
        let sites = classes
            .map(|(name, controller)| (ingress_class(name, controller, false), site(name, &[]).class(name)));
        let proxy = postern().flags(&flags.join(" ")).serve((settings, sites)).await;
        for (class, _) in classes {
            let outcome = if class == served { "app" } else { "404" };
            proxy.expect([format!("http://{class}.test/ -> {outcome}")]).await;
        }
        assert_eq!(
            proxy.request("POST", &format!("http://{served}.test/")).body(vec![0; 1025]).await.status,
            413
        );
    }
}

#[tokio::test]
async fn the_charts_own_variables_label_the_old_metrics() {
    let variables = [("POSTERN_POD_NAMESPACE", "edge"), ("POSTERN_POD_NAME", "postern-1")];
    let postern = postern().flags("--nginx-metrics");
    let proxy = postern.serve_with(site("a", &[]), |command| _ = command.envs(variables)).await;
    proxy.expect(["http://a.test/ -> app"]).await;
    let series =
        r#"nginx_ingress_controller_requests{controller_namespace="edge",controller_pod="postern-1"}"#;
    proxy.metric(series, |count| count == 1.0).await;
}

#[tokio::test]
async fn the_flags_that_the_values_offer_are_accepted() {
    let values = include_str!("../../deploy/helm/postern/values-ingress-nginx.yaml");
    let offered: Vec<_> = values.lines().filter_map(|line| line.strip_prefix("  # - ")).collect();
    assert!(!offered.is_empty());
    let proxy =
        postern().flags(&offered.join(" ").replace("NAMESPACE/NAME", "shop/a")).serve(site("a", &[])).await;
    proxy.expect(["http://a.test/ -> app"]).await;
}

#[tokio::test]
async fn those_values_leave_the_class_the_address_and_the_status_alone() {
    let manifests = render(BESIDE).await;
    for absent in ["kind: IngressClass", "type: LoadBalancer", "ingresses/status"] {
        assert!(!manifests.contains(absent), "{absent}");
    }
}

#[tokio::test]
async fn the_spools_volume_is_a_little_larger_than_its_limit() {
    let manifests = render(&format!("{BESIDE} --set spoolMegabytes=100")).await;
    assert!(flags(&manifests).contains(&"--max-spool-size=100m"));
    assert!(manifests.contains("mountPath: /tmp\n") && manifests.contains("sizeLimit: 164Mi\n"));
}
