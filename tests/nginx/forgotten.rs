//! ingress-nginx's ConfigMap, when no flag names it.

use std::process::Command;

use testkit::{Objects, Process, Value, config_map, documents, eventually, tempdir, write_atomically};

use crate::{dialect, run, site};

const LISTED: (&str, &str) = ("whitelist-source-range", "192.0.2.0/24");

fn controllers(namespace: &str, key: (&str, &str)) -> Vec<Value> {
    config_map("ingress-nginx-controller", [key]).in_namespace(namespace)
}

#[test]
fn every_command_stops_until_a_flag_names_or_declines_it() {
    let objects = (site("a", &[]), controllers("edge", LISTED));
    for command in ["check", "convert", "routes", "backends", "explain http://a.test/"] {
        let output = run(&objects, &format!("{command} --dialect ingress-nginx"));
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{command}");
        assert!(complaint.contains("--configmap edge/ingress-nginx-controller"), "{complaint}");
        for flag in ["--no-configmap", "--configmap edge/ingress-nginx-controller"] {
            let output = run(&objects, &format!("{command} --dialect ingress-nginx {flag}"));
            assert_ne!(output.status.code(), Some(2), "{command} {flag}: {output:?}");
        }
    }
}

#[test]
fn only_access_rules_for_a_class_that_we_read_stop_a_command() {
    let (nginx, theirs) = ("--dialect ingress-nginx", |key| controllers("edge", key));
    for (class, map, flags, stops) in [
        ("nginx", theirs(LISTED), "", true),
        ("nginx", theirs(LISTED), "--controller-class k8s.io/ingress-nginx", true),
        ("nginx", theirs(LISTED), "--ingress-class postern", false),
        ("postern", theirs(LISTED), "", false),
        ("nginx", theirs(("plugins", "crowdsec")), nginx, true),
        ("nginx", theirs(("global-auth-url", "http://id.test/")), nginx, true),
        ("nginx", theirs(("server-snippet", "location = /a { deny all; }")), nginx, true),
        ("nginx", theirs(("server-snippet", "rewrite ^/admin /denied permanent;")), nginx, true),
        ("nginx", theirs(("ssl-reject-handshake", "true")), nginx, true),
        ("nginx", theirs(("server-snippet", "add_header A b;")), nginx, false),
        ("nginx", theirs(("enable-modsecurity", "false")), nginx, false),
        ("nginx", theirs(("use-forwarded-headers", "true")), nginx, false),
        ("nginx", config_map("renamed", [LISTED]).objects(), nginx, true),
        ("nginx", config_map("grafana", [("plugins", "clock")]).objects(), nginx, false),
    ] {
        let output = run((site("a", &[]).class(class), &map), &format!("routes {flags}"));
        assert_eq!(output.status.code() == Some(2), stops, "{class} {flags} {map:?}");
    }
}

#[tokio::test]
async fn serve_stops_only_at_start_and_only_for_the_operators_namespaces() {
    let postern = || dialect().flags("--pod-namespace edge");
    for namespace in ["edge", "ingress-nginx"] {
        let mut proxy = postern().serve((site("a", &[]), controllers("tenant", LISTED))).await;
        proxy.apply((site("b", &[]), controllers(namespace, LISTED))).await;
        proxy.expect(["http://b.test/ -> app"]).await;

        let folder = tempdir().unwrap();
        write_atomically(folder.path().join("all.yaml"), documents(controllers(namespace, LISTED)));
        let mut command = Command::new(env!("CARGO_BIN_EXE_postern"));
        command
            .args("serve --dialect ingress-nginx --pod-namespace edge --manifests".split(' '))
            .arg(folder.path());
        command
            .args(["--http-addr", "--https-addr", "--admin-addr"].map(|flag| format!("{flag}=127.0.0.1:0")));
        let mut process = Process::spawn(&mut command);
        assert_eq!(eventually("postern to stop", async || process.status()).await.code(), Some(2));
        process.logged(&format!("--configmap {namespace}/ingress-nginx-controller")).await;
    }
}
