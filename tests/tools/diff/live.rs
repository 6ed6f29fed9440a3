//! Running proxies as sides: postern, and a real nginx.

use std::process::Command;
use std::time::{Duration, Instant};

use testkit::{Backend, Certificate, Postern, Process, in_own_network, ingress, until, write_atomically};
use tokio::net::TcpStream;

use super::{assert_noted, assert_refused, changes, folder};
use crate::command::{Ran, run_in};

const NGINX: &str = "
daemon off; master_process off; user root root; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
    server {
        listen 127.0.0.1:80;
        location / { return 200; }
        location /admin { return 403; }
        location /docs { return 301 /docs/; }
        location /framed { add_header X-Frame-Options DENY; return 200; }
        location /moved { return 301 http://a.test/elsewhere; }
    }
}";

/// The test's own runtime must go on serving the backends.
async fn run(folder: &testkit::TempDir, line: String) -> Ran {
    let path = folder.path().to_owned();
    tokio::task::spawn_blocking(move || run_in(path, &format!("diff --host a.test {line}"))).await.unwrap()
}

#[test]
fn nginx_is_compared_with_postern_directly_and_from_saved_answers() {
    in_own_network(async {
        let moved = ingress("moved").host("a.test", ["Prefix /moved -> app"]);
        let moved = moved.annotate("nginx/permanent-redirect", "http://a.test/elsewhere");
        let site = (ingress("site").host("a.test", ["Prefix / -> app"]), moved);
        let folder = folder(
            site.clone(),
            site.clone(),
            "/\nHEAD /\n/admin\n/docs\n/docs\n/framed\n/moved\nDELETE /all",
        );
        write_atomically(folder.path().join("nginx.conf"), NGINX);
        let nginx = Process::spawn(
            Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path()),
        );
        until("nginx to listen", async || TcpStream::connect("127.0.0.1:80").await.is_ok()).await;
        let proxy = Postern::new(crate::BINARY).serve(site).await;

        let new = format!("--new http://{} --compare-header X-Frame-Options --rate 1000 -o json", proxy.http);
        let direct =
            run(&folder, format!("--old http://127.0.0.1 --requests urls --save saved.json {new}")).await;
        let expected = [
            "/admin, lost_protection: the answer was 403, and is now 200",
            "/docs, redirect: the answer was 301 to the same host, and is now 200",
            "/framed, headers: the response header x-frame-options is gone",
        ];
        assert_eq!(changes(&direct), expected);
        assert_eq!(direct.json()["differences"][1]["old"]["location"], "http://a.test/docs/");
        assert_noted(&direct, "From outside, only the status");
        assert_noted(&direct, "Not compared: 1 request, because only GET and HEAD");
        // Each once, nothing unsafe, and no redirect followed.
        let received =
            proxy.backend("app").requests().into_iter().map(|it| format!("{} {}", it.method, it.target));
        assert_eq!(Vec::from_iter(received), ["GET /docs", "GET /", "GET /admin", "GET /framed", "HEAD /"]);

        let alone =
            run(&folder, "--old http://127.0.0.1 --requests urls --rate 1000 --save alone.json".into()).await;
        assert!(alone.status == 0 && alone.stdout.starts_with("Saved 6 answers. Not sent: 1"), "{alone:?}");
        drop(nginx);
        let later = run(&folder, format!("--old saved.json {new}")).await;
        assert_eq!(later.json()["differences"], direct.json()["differences"]);
        assert_noted(
            &run(&folder, format!("--old alone.json {new}")).await,
            "Not compared: the header x-frame-options",
        );

        let with_table = run(&folder, "--old saved.json --new new.yaml -o json".into()).await;
        let found = changes(&with_table);
        assert!(
            found.len() == 1 && found[0].starts_with("/admin, lost_protection: the answer was 403"),
            "{found:?}"
        );
        assert_noted(&with_table, "Not compared: 5 requests, because the table forwards them");

        let gone = run(&folder, format!("--old http://127.0.0.1 --requests urls {new}")).await;
        assert_refused(&gone, "http://127.0.0.1:80 does not answer");
    });
}

#[tokio::test]
async fn each_scheme_goes_to_its_own_address_and_a_table_agrees_with_its_proxy() {
    let site = ingress("site").host("a.test", ["Prefix /a -> app"]).tls("tls", ["a.test"]);
    let site = (site.annotate("postern/https-redirect", true), Certificate::new(["a.test"]).secret("tls"));
    let (proxy, folder) =
        (Postern::new(crate::BINARY).serve(site.clone()).await, folder(site.clone(), site, "/a"));
    let (http, https) = (format!("--new http://{}", proxy.http), format!("--new https://{}", proxy.https));
    let ran = run(&folder, format!("--old old.yaml {http} {https} --rate 1000 -o json")).await;
    assert_eq!((changes(&ran), &ran.json()["requests"]), (vec![], &11.into()));
    let received = proxy.backend("app").requests();
    assert!(received.len() == 3 && received.iter().all(|it| it.header("x-forwarded-proto") == Some("https")));

    assert_refused(&run(&folder, format!("--old old.yaml {https} --requests urls")).await, "set `--scheme`");
    assert_refused(
        &run(&folder, format!("--old http://{} {http}", proxy.http)).await,
        "pass `--requests FILE`",
    );
}

#[tokio::test]
async fn a_proxy_header_gives_the_clients_address() {
    let site = ingress("site")
        .host("a.test", ["Prefix / -> app"])
        .annotate("nginx/whitelist-source-range", "198.51.100.7");
    let folder = folder(site.clone(), site.clone(), "/");
    let behind =
        Postern::new(crate::BINARY).flags("--proxy-protocol --trusted-proxies 127.0.0.1").serve(site).await;
    let open = ingress("site").host("a.test", ["Prefix / -> app"]);
    let open =
        Postern::new(crate::BINARY).flags("--proxy-protocol --trusted-proxies 127.0.0.1").serve(open).await;
    let line = format!("--old http://{} --new http://{} --requests urls -o json", behind.http, open.http);
    assert_refused(&run(&folder, line.clone()).await, "--proxy-protocol");
    assert!(changes(&run(&folder, format!("{line} --proxy-protocol 198.51.100.7")).await).is_empty());
    let unlisted = run(&folder, format!("{line} --proxy-protocol")).await;
    assert_eq!(changes(&unlisted), ["/, lost_protection: the answer was 403, and is now 200"]);
}

#[tokio::test]
async fn requests_are_sent_no_faster_than_the_rate() {
    let (server, site) = (Backend::start("any"), ingress("site"));
    let (folder, start) = (folder(site.clone(), site, "/1\n/2\n/3\n/4"), Instant::now());
    let ran =
        run(&folder, format!("--old http://{} --requests urls --rate 5 --save saved.json", server.address))
            .await;
    assert_eq!((ran.status, server.requests().len()), (0, 4));
    assert!(start.elapsed() >= Duration::from_millis(600));
}
