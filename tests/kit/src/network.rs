//! A network namespace for one test. The API server refuses loopback endpoints, so pods get a range that is
//! local to the namespace, as is the link-local 169.254.7.7. Every port is free there, nothing can leave, and
//! it needs no root.

use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::NamedTempFile;

const INSIDE: &str = "POSTERNTEST_OWN_NETWORK";
const SET_UP: &str = r#"PATH=$PATH:/usr/sbin:/sbin
set -e
ip link set lo up
ip address add 10.244.0.0/16 dev lo
ip address add 169.254.7.7 dev lo
exec "$@""#;

/// Runs `test` in a new namespace, by starting the calling `#[test]` again inside one.
pub fn in_own_network(test: impl Future<Output = ()>) {
    if is_own() {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        return runtime.expect("a runtime starts").block_on(test);
    }
    let output = test_inside(&test_name())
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

/// For a benchmark's `main`: starts the program again in a new namespace, and returns there, with room for
/// thousands of connections.
pub fn move_to_own_network() {
    if !is_own() {
        let error = again_inside(SET_UP).args(env::args_os().skip(1)).exec();
        panic!("this needs Linux and `unshare`: {error}");
    }
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
        .expect("a soft limit can be raised");
}

/// An address for a new backend: one of its own in a test's namespace, and loopback anywhere else.
pub fn pod_address() -> IpAddr {
    static NEXT: AtomicU32 = AtomicU32::new(Ipv4Addr::new(10, 244, 1, 1).to_bits());
    match is_own() {
        true => Ipv4Addr::from_bits(NEXT.fetch_add(1, Ordering::Relaxed)).into(),
        false => Ipv4Addr::LOCALHOST.into(),
    }
}

/// Stands in for `/etc/hosts`, which is all the DNS there is inside a test's namespace.
pub struct Hosts(NamedTempFile);

impl Hosts {
    pub fn mount(lines: &str) -> Self {
        assert!(is_own(), "replacing /etc/hosts needs `in_own_network`");
        let hosts = Self(NamedTempFile::new().expect("a temporary file"));
        hosts.set(lines);
        let status = Command::new("mount").arg("--bind").arg(hosts.0.path()).arg("/etc/hosts").status();
        assert!(status.is_ok_and(|status| status.success()), "cannot mount over /etc/hosts");
        hosts
    }

    pub fn set(&self, lines: &str) {
        fs::write(self.0.path(), format!("{lines}\n")).expect("the file is writable");
    }
}

impl Drop for Hosts {
    /// Nothing can be mounted over a mount whose file has been deleted.
    fn drop(&mut self) {
        let _ = Command::new("umount").args(["--lazy", "/etc/hosts"]).status();
    }
}

pub(crate) fn is_own() -> bool {
    env::var_os(INSIDE).is_some()
}

pub(crate) fn test_name() -> String {
    thread::current().name().expect("the test harness names each thread after its test").to_owned()
}

/// Runs one test in a new namespace, with all its output on stdout and in order.
pub(crate) fn test_inside(name: &str) -> Command {
    let mut command = again_inside(&format!("exec 2>&1\n{SET_UP}"));
    command.args([name, "--exact", "--nocapture", "--include-ignored"]);
    command
}

fn again_inside(script: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "--mount", "sh", "-c", script, "sh"]).env(INSIDE, "1");
    command.arg(env::current_exe().expect("this program has a path"));
    command
}
