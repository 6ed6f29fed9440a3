//! Requests that the dialect takes or refuses as nginx does, and how long it waits for them.

use testkit::Raw;

use crate::basic_auth::{BASIC, users};
use crate::{configured, dialect, postern, settings, site};

#[tokio::test]
async fn trace_is_refused_and_proxy_authorization_passes_only_in_the_dialect() {
    for (postern, outcome, credentials) in [(dialect(), "405", Some("Basic YTpi")), (postern(), "app", None)]
    {
        let proxy = postern.serve(site("a", &[])).await;
        assert_eq!(proxy.request("TRACE", "http://a.test/").await.outcome(), outcome);
        let echo = proxy.get("http://a.test/").header("proxy-authorization", "Basic YTpi").await.echo();
        assert_eq!(echo.header("proxy-authorization"), credentials);
    }
}

#[tokio::test]
async fn a_request_may_have_a_thousand_headers() {
    let proxy = postern().serve(site("a", &[])).await;
    let with = |count| (0..count).fold(proxy.request("HEAD", "http://a.test/"), |it, _| it.header("x", 1));
    assert_eq!((with(950).await.status, with(1001).await.status), (200, 431));
    assert_eq!(proxy.backend("app").requests()[0].header_values("x").len(), 950);
}

#[tokio::test]
async fn the_config_map_and_a_snippet_set_the_timeouts_for_a_client() {
    let keys = settings([("client-header-timeout", "1"), ("client-body-timeout", "1")]);
    let sites = [site("a", &[]), site("patient", &[("server-snippet", "client_body_timeout 1h;")])];
    let flags = "--allow-snippets --head-timeout 1h --stall-timeout 1h --min-body-rate 0";
    let proxy = configured().flags(flags).serve((sites, keys)).await;
    let send = async |text: String| {
        let mut client = Raw::connect(proxy.http).await;
        client.send(text).await;
        client
    };
    let half =
        |host| format!("POST / HTTP/1.1\r\nHost: {host}\r\nContent-Length: 2\r\nConnection: close\r\n\r\na");
    let mut patient = send(half("patient.test")).await;
    assert!(send(half("a.test")).await.read_to_end().await.starts_with("HTTP/1.1 408 "));
    assert_eq!(send("GET / HTTP/1.1\r\n".to_owned()).await.read_to_end().await, "");
    patient.send("b").await;
    assert!(patient.read_to_end().await.starts_with("HTTP/1.1 200 "));
}

#[tokio::test]
async fn of_two_content_types_or_locations_the_dialect_keeps_the_first() {
    for (postern, expected) in [(dialect(), &["/a"][..]), (postern(), &["/a", "/b"])] {
        let proxy = postern.serve(site("a", &[])).await;
        let lines = ["location: /a", "location: /b", "set-cookie: a=1", "set-cookie: b=2"];
        let request =
            lines.iter().fold(proxy.get("http://a.test/"), |it, line| it.header("x-echo-header", line));
        let response = request.await;
        assert_eq!(response.header_values("location"), expected);
        assert_eq!(response.header_values("set-cookie").len(), 2);
    }
}

#[tokio::test]
async fn curl_sees_the_status_that_refused_its_upload_over_http2() {
    let sites = (site("small", &[]), site("staff", &[&BASIC[..], &[("proxy-body-size", "0")]].concat()));
    let (proxy, folder) = (dialect().serve((sites, users())).await, testkit::tempdir().unwrap());
    std::fs::write(folder.path().join("upload"), vec![b'x'; 8 << 20]).unwrap();
    for (host, status) in [("small.test", "413"), ("staff.test", "401")] {
        let line = format!(
            "--http2 --insecure --silent --noproxy * --output /dev/null --write-out %{{http_code}} --data-binary @upload \
             --connect-to ::{} https://{host}/",
            proxy.https
        );
        let mut curl = tokio::process::Command::new("curl");
        let output = curl.args(line.split_whitespace()).current_dir(&folder).output().await.unwrap();
        assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stdout)), (Some(0), status));
    }
}
