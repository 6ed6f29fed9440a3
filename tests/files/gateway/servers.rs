//! Real servers and their own clients, through a TCPRoute and a UDPRoute.

use std::process::Command;

use testkit::gateway::{gateway, listener, route, rules};
use testkit::{Objects, Process, eventually, in_own_network, service, tempdir, within, write_atomically};
use tokio::net::UdpSocket;

use super::serve;

/// Postgres refuses to run as root, which a test is in its own network.
fn as_a_user(program: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--map-user=65534", "--map-group=65534", program]);
    command
}

#[test]
fn psql_talks_to_postgres() {
    in_own_network(async {
        let data = tempdir().unwrap();
        let mut initdb = Process::spawn(
            as_a_user("initdb").args(["--username=shop", "--no-sync", "--auth=trust"]).arg(data.path()),
        );
        assert!(initdb.exit().await.success());
        let mut postgres = Process::spawn(
            as_a_user("postgres").args(["-p6543", "-h127.0.0.1", "-k", "", "-D"]).arg(data.path()),
        );
        postgres.logged("ready to accept connections").await;
        let site = (
            gateway("edge", [listener("db TCP 5432")]),
            route("TCPRoute", "db", "edge", &[], rules(["-> db"])),
        );
        let proxy = serve((site, service("db").endpoint("127.0.0.1:6543".parse().unwrap()))).await;

        let query = "select inet_server_port(), repeat('x', 1000000)";
        let mut psql = Process::spawn(Command::new("psql").args([
            "-XAt",
            "-c",
            query,
            "postgres://shop@127.0.0.1:5432/postgres",
        ]));
        assert!(psql.exit().await.success());
        assert!(psql.stdout() == format!("6543|{}\n", "x".repeat(1_000_000)));
        proxy.metric(r#"postern_streams_total{protocol="TCP",reason=""}"#, |count| count == 1.0).await;
        postgres.signal(testkit::Signal::INT);
        postgres.exit().await;
    });
}

#[test]
fn coredns_answers_a_query() {
    in_own_network(async {
        let folder = tempdir().unwrap();
        write_atomically(
            folder.path().join("Corefile"),
            ".:1053 {\n bind 127.0.0.1\n hosts {\n 192.0.2.7 db.test\n }\n}\n",
        );
        let coredns = Process::spawn(Command::new("coredns").current_dir(&folder));
        eventually("CoreDNS", async || coredns.stdout().contains("CoreDNS-").then_some(())).await;
        let mut dns = service("dns").endpoint("127.0.0.1:1053".parse().unwrap()).objects();
        (dns[0]["spec"]["ports"][0]["protocol"], dns[1]["ports"][0]["protocol"]) =
            ("UDP".into(), "UDP".into());
        let site = (
            gateway("edge", [listener("dns UDP 5353")]),
            route("UDPRoute", "dns", "edge", &[], rules(["-> dns"])),
        );
        let _proxy = serve((site, dns)).await;

        let (client, mut answer) = (UdpSocket::bind("127.0.0.1:0").await.unwrap(), [0; 512]);
        client
            .send_to(b"id\x01\x00\x00\x01\0\0\0\0\0\0\x02db\x04test\0\0\x01\0\x01", "127.0.0.1:5353")
            .await
            .unwrap();
        let length = within("an answer", client.recv(&mut answer)).await.unwrap();
        assert_eq!((&answer[..2], &answer[length - 4..length]), (&b"id"[..], &[192, 0, 2, 7][..]));
    });
}
