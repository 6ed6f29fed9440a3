//! A cluster as a side, and sides that cannot be compared.

use testkit::{CONTROLLER, Cluster, in_own_network, ingress, ingress_class};

use super::{LEAVING_NGINX, assert_noted, assert_refused, changes, folder};
use crate::command::run_in;

#[test]
fn a_cluster_is_compared_with_files_and_with_itself_in_another_dialect() {
    in_own_network(async {
        let site = |backend: &str| {
            ingress("site").class("nginx").host("a.test", [format!("Prefix /docs/ -> {backend}")])
        };
        let cluster = Cluster::start().await;
        cluster.apply((ingress_class("nginx", "k8s.io/ingress-nginx", false), site("app"))).await;
        let folder = folder(site("app"), site("next"), "a.test/docs\na.test/docs/1");
        let kubeconfig = cluster.kubeconfig("postern", cluster.api.address);
        let run = |sides: &str| {
            run_in(
                &folder,
                &format!("diff {sides} --kubeconfig {} --requests urls -o json", kubeconfig.display()),
            )
        };
        assert_eq!(
            changes(&run("--old cluster:test --new new.yaml --dialect ingress-nginx")),
            ["/docs/1, backend: shop/site's `/docs/` went to shop/app:80, and now goes to shop/next:80"]
        );
        assert_eq!(
            changes(&run(&format!("--old cluster --new cluster {LEAVING_NGINX}"))),
            [
                "/docs, redirect: ingress-nginx redirects to shop/site's `/docs/` when its final slash is missing"
            ]
        );
        assert_refused(&run("--old cluster --new cluster"), "neither side has a route");
        assert_refused(&run("--old cluster:other --new new.yaml"), "--old: cannot find a cluster");
    });
}

#[test]
fn one_source_in_two_dialects_has_the_same_ingresses_on_both_sides() {
    for controller in [CONTROLLER, "k8s.io/ingress-nginx"] {
        let site = ingress("site").class("ours").host("a.test", ["Prefix /docs/ -> app"]);
        let site = (ingress_class("ours", controller, false), site);
        let folder = folder(site.clone(), site, "a.test/docs/1");
        let line = "diff --old old.yaml --new old.yaml --old-dialect ingress-nginx --requests urls -o json";
        let ran = run_in(&folder, line);
        assert!(changes(&ran).is_empty(), "{ran:#?}");
        assert_noted(&ran, "Body limit");
    }
}

#[test]
fn a_side_that_makes_no_sense_is_refused_with_its_cause() {
    let site = || ingress("site").host("a.test", ["Prefix / -> app"]);
    let folder = folder(site(), site(), "a.test/");
    for (sides, cause) in [
        ("--old old.yaml --new missing", "--new: there is no file or folder \"missing\""),
        ("--old old.yaml --old cluster --new new.yaml", "--old: it can be repeated only"),
        ("--old http://127.0.0.1/path --new new.yaml", "is not a proxy's address"),
        ("--old - --new new.yaml --requests -", "only once"),
        ("--old old.yaml --save answers.json", "--save keeps a running proxy's answers"),
    ] {
        assert_refused(&run_in(&folder, &format!("diff {sides}")), cause);
    }
}
