//! Names whose resolver never answers delay nobody outside their namespace.

use std::collections::HashSet;
use std::process::Command;

use testkit::{Backend, Hosts, Objects, Raw, Value, in_own_network, ingress, pod_address, service, within};
use tokio::net::UdpSocket;

use crate::rig::head;
use crate::{postern, site};

const NAMES: usize = 20;

/// The only name server in the test's network. It never answers.
struct SilentResolver(UdpSocket);

impl SilentResolver {
    async fn start() -> Self {
        let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/silent-resolv.conf");
        std::fs::write(file, "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n").unwrap();
        let mount = Command::new("mount").args(["--bind", file, "/etc/resolv.conf"]).status();
        assert!(mount.unwrap().success());
        Self(UdpSocket::bind("127.0.0.1:53").await.unwrap())
    }

    /// Each look-up asks from a port of its own.
    async fn is_asked_by(&self, count: usize) {
        let mut ports = HashSet::new();
        while ports.len() < count {
            ports.insert(within("a query", self.0.recv_from(&mut [0; 512])).await.unwrap().1);
        }
    }
}

/// `KIND0.test` and so on, each of which needs another name.
fn hung_sites(kind: &str) -> Vec<Value> {
    let one = |number| {
        let (name, hung) = (format!("{kind}{number}"), format!("{kind}{number}.hung.test"));
        let site = ingress(&name).host(&format!("{name}.test"), [format!("Prefix / -> {name}")]);
        match kind {
            "auth-url" | "mirror-target" => {
                let site = site.annotate(&format!("nginx/{kind}"), format!("http://{hung}/"));
                (site, service(&name).endpoint(([127, 0, 0, 1], 9).into())).in_namespace(kind)
            }
            _ => (site, service(&name).external_name(&hung, 80)).in_namespace(kind),
        }
    };
    (0..NAMES).flat_map(one).collect()
}

#[test]
fn hung_names_delay_neither_another_namespaces_look_up_nor_the_spool() {
    in_own_network(async {
        let outside = Backend::start_at("outside", (pod_address(), 80).into(), None);
        let _hosts = Hosts::mount(&format!("{} outside.test", outside.address.ip()));
        let resolver = SilentResolver::start().await;
        // Enough namespaces to take every spare thread.
        let kinds = ["auth-url", "mirror-target", "one", "two", "three", "four"];
        let quiet = (site(), service("app").external_name("outside.test", 80));
        let proxy = postern("--dialect ingress-nginx").serve((quiet, kinds.map(hung_sites).concat())).await;
        let mut waiting = Vec::new();
        for kind in kinds {
            for number in 0..NAMES {
                let mut client = Raw::connect(proxy.http).await;
                client.send(head("GET /", "").replace("a.test", &format!("{kind}{number}.test"))).await;
                waiting.push(client);
            }
        }
        resolver.is_asked_by(32 + kinds.len()).await;

        let echo = proxy.request("PUT", "http://a.test/").body(vec![0; 200_000]).await.echo();
        assert_eq!((&*echo.backend, echo.body_bytes), ("outside", 200_000));
    });
}
