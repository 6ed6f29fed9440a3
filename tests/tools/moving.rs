//! What `check` tells someone who is still on ingress-nginx.

use testkit::{Ingress, Objects, Value, config_map, documents, ingress, json, tempdir, write_atomically};

use crate::command::{run_in, run_on};

const CHECK: &str = "check -o json --dialect ingress-nginx";

fn site(name: &str) -> Ingress {
    ingress(name).host(&format!("{name}.test"), ["Prefix / -> web"])
}

fn codes(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap()).collect()
}

#[test]
fn only_what_moves_unchanged_is_counted_so() {
    let cached = site("cached").annotate("nginx/configuration-snippet", "proxy_cache static;");
    let sites = [
        site("a").class("nginx"),
        site("b").class("alb"),
        site("php").annotate("nginx/backend-protocol", "FCGI"),
        cached,
    ];
    let report = run_on(sites, &format!("{CHECK} --allow-snippets")).json();
    let summary = &report["ingress_nginx"];
    assert_eq!([&summary["ingresses"], &summary["unchanged"]], [3, 2]);
    assert_eq!(summary["needs"][0]["object"], "Ingress shop/cached");
    assert!(codes(&report["notes"]).contains(&"other_controllers"));

    let broken = config_map("nginx", [("whitelist-source-range", "everyone")]);
    let report = run_on((site("a"), broken), &format!("{CHECK} --configmap shop/nginx")).json();
    assert_eq!(report["ingress_nginx"]["unchanged"], 0);
}

#[test]
fn it_goes_on_past_broken_files_and_mentions_hidden_folders() {
    let folder = tempdir().unwrap();
    for hidden in [".k8s", ".github"] {
        std::fs::create_dir(folder.path().join(hidden)).unwrap();
    }
    let files = [
        ("a.yaml", "kind: [".to_owned()),
        ("b.yaml", documents(ingress("b").host("${DOMAIN}", ["Prefix / -> web"]))),
        ("c.yaml", "{{ include }}: }".to_owned()),
        (".k8s/site.yaml", documents(site("a"))),
        (".github/ci.yaml", "on: push".to_owned()),
    ];
    files.iter().for_each(|(name, text)| write_atomically(folder.path().join(name), text));
    let ran = run_in(&folder, &format!("{CHECK} --manifests ."));
    let report = ran.json();
    assert_eq!(
        (ran.status, codes(&report["diagnostics"])),
        (2, vec!["broken_file", "invalid_host", "broken_file"])
    );
    assert!(report["diagnostics"][1]["fix"].as_str().unwrap().starts_with("`${DOMAIN}` was not substituted"));
    assert_eq!(report["ingress_nginx"], json!(null));
    assert!(ran.stdout.contains("./.k8s is hidden") && !ran.stdout.contains(".github"), "{ran:#?}");
}

#[test]
fn it_takes_the_old_controllers_arguments_as_they_are() {
    let arguments = "/nginx-ingress-controller --publish-service=$(POD_NAMESPACE)/controller --election-id=leader \
        --controller-class=k8s.io/ingress-nginx --ingress-class=nginx --configmap=$(POD_NAMESPACE)/controller \
        --validating-webhook=:8443 --enable-metrics=true --v 2 --profiling";
    let objects = (site("a").class("nginx"), config_map("controller", []).in_namespace("ingress-nginx"));
    let ran = run_on(objects, &format!("{CHECK} {arguments}"));
    assert_eq!((ran.status, &ran.json()["ingress_nginx"]["unchanged"]), (0, &json!(1)), "{ran:#?}");
    assert_eq!(codes(&ran.json()["notes"]).iter().filter(|code| **code == "foreign_flag").count(), 3);
}

#[test]
fn it_finds_the_ports_that_serve_would_refuse() {
    let objects = (site("a"), config_map("tcp", [("8443", "shop/db:5432"), ("10254", "shop/db:5432")]));
    for (flags, count) in [("", 2), ("--https-port=443", 1), ("--https-port=443 --healthz-port=443", 1)] {
        let report = run_on(&objects, &format!("{CHECK} --tcp-services-configmap shop/tcp {flags}")).json();
        assert_eq!(codes(&report["diagnostics"]), vec!["port_not_served"; count], "{flags}");
    }
}
