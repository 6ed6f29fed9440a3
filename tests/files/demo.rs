//! `demo` works anywhere, and each line that it prints does what it says.

use std::process::Command;

use testkit::{Process, Signal, eventually, tempdir};

use crate::BINARY;

#[tokio::test]
async fn every_curl_line_shows_what_it_promises() {
    let elsewhere = tempdir().unwrap();
    let arguments = "demo --http-addr 127.0.0.1:0 --https-addr 127.0.0.1:0 --admin-addr 127.0.0.1:0";
    let mut demo = Process::spawn(Command::new(BINARY).args(arguments.split(' ')).current_dir(&elsewhere));
    let tour =
        eventually("the tour", async || Some(demo.stdout()).filter(|text| text.contains("access log"))).await;

    let promises = [
        "backend tenants received GET /\n",
        "404 Not Found",
        "backend api-index received GET /api\n",
        "backend api received GET /api/orders\n",
        "backend site received GET /apiary\n",
        "x-env: demo",
        "location: https://pay.test/cart?id=7",
        "backend checkout received GET /cart?id=7\n",
        "postern_requests_total",
    ];
    let lines: Vec<_> = tour.lines().filter(|line| line.starts_with("curl ")).collect();
    assert_eq!(lines.len(), promises.len(), "{tour}");
    for (line, promise) in lines.into_iter().zip(promises) {
        let output = Command::new("sh").args(["-c", line]).env("no_proxy", "*").output().unwrap();
        let shown = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{line}: {output:?}");
        assert!(shown.to_lowercase().contains(&promise.to_lowercase()), "{line}: {shown}");
        assert!(!shown.contains("x-debug"), "{line}: {shown}");
    }
    demo.signal(Signal::INT);
    assert_eq!(demo.exit().await.code(), Some(0));
}
