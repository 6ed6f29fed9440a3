//! A network namespace for one test. The API server refuses loopback endpoints, so pods get a range that is
//! local to the namespace. Every port is free there, nothing can leave, and it needs no root.

use std::net::{IpAddr, Ipv4Addr};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, thread};

const INSIDE: &str = "POSTERNTEST_OWN_NETWORK";
const SET_UP: &str = r#"PATH=$PATH:/usr/sbin:/sbin
ip link set lo up && ip address add 10.244.0.0/16 dev lo && exec "$@""#;

/// Runs `test` in a new namespace, by starting the calling `#[test]` again inside one.
pub fn in_own_network(test: impl Future<Output = ()>) {
    if is_own() {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        return runtime.expect("a runtime starts").block_on(test);
    }
    let current = thread::current();
    let name = current.name().expect("the test harness names each thread after its test");
    let output = Command::new("unshare")
        .args(["--map-root-user", "--net", "sh", "-c", SET_UP, "sh"])
        .arg(env::current_exe().expect("the test binary has a path"))
        .args([name, "--exact", "--nocapture", "--include-ignored"])
        .env(INSIDE, "1")
        .output()
        .expect("this test needs Linux and `unshare`; run scripts/test to see what is missing");
    let stdout = String::from_utf8_lossy(&output.stdout);
    println!("{stdout}{}", String::from_utf8_lossy(&output.stderr));
    assert!(
        stdout.contains("running 1 test"),
        "the test could not start in its own network namespace; run scripts/test to see why"
    );
    assert!(output.status.success(), "the test failed in its network namespace; its output is above");
}

/// An address for a new backend: one of its own in a test's namespace, and loopback anywhere else.
pub fn pod_address() -> IpAddr {
    static NEXT: AtomicU32 = AtomicU32::new(Ipv4Addr::new(10, 244, 1, 1).to_bits());
    match is_own() {
        true => Ipv4Addr::from_bits(NEXT.fetch_add(1, Ordering::Relaxed)).into(),
        false => Ipv4Addr::LOCALHOST.into(),
    }
}

fn is_own() -> bool {
    env::var_os(INSIDE).is_some()
}
