//! Limits on a client's rate and on its requests in flight.

use testkit::{Proxy, until};

use crate::{annotated, dialect, postern, site};

/// A slot comes back once a minute, which is longer than any of these loops.
#[tokio::test]
async fn a_rate_limit_admits_its_burst_for_each_client_and_ingress() {
    let limit = ("limit-rpm", "1");
    let sites = [
        site("usual", &[limit]),
        site("tight", &[limit, ("limit-burst-multiplier", "2")]),
        site("old", &[limit, ("limit-whitelist", "192.0.2.0/31")]),
        site("new", &[limit, ("limit-allowlist", "192.0.2.1")]),
        annotated("shared", &[limit])
            .host("one.test", ["Prefix / -> app"])
            .host("two.test", ["Prefix / -> app"]),
    ];
    for postern in [dialect(), postern()] {
        let mut proxy = postern.flags("--trusted-proxies 127.0.0.1/32").serve(&sites).await;
        for (name, client, expected) in [
            ("usual", "192.0.2.1", 6),
            ("usual", "192.0.2.2", 6),
            ("tight", "192.0.2.1", 3),
            ("old", "192.0.2.1", 10),
            ("new", "192.0.2.1", 10),
            ("new", "192.0.2.2", 6),
            ("one", "192.0.2.1", 6),
            ("two", "192.0.2.1", 0),
        ] {
            assert_eq!(admitted(&proxy, name, client).await, expected, "{client} at {name}");
        }
        proxy.apply((&sites, site("added", &[]))).await;
        assert_eq!(admitted(&proxy, "usual", "192.0.2.1").await, 0, "a new table emptied the bucket");
    }
}

#[tokio::test]
async fn a_limit_by_the_second_refuses_and_then_recovers() {
    let proxy = dialect().serve(site("a", &[("limit-rps", "1"), ("limit-burst-multiplier", "1")])).await;
    proxy.expect(["http://a.test/ -> app"; 2]).await;
    proxy.expect_soon("http://a.test/refused -> 503").await;
    proxy.metric(r#"postern_requests_total{reason="rate_limited"}"#, |count| count == 1.0).await;
    proxy.expect_soon("http://a.test/ -> app").await;
}

#[tokio::test]
async fn a_connection_limit_counts_requests_in_flight() {
    let proxy = dialect().serve(site("a", &[("limit-connections", "2")])).await;
    let app = proxy.backend("app");
    app.behave(|behaviour| behaviour.hold = true);
    let [abandoned, kept] = [(); 2].map(|()| tokio::spawn(proxy.get("http://a.test/").into_future()));
    app.received(2).await;
    proxy.expect(["http://a.test/ -> 503"]).await;

    abandoned.abort();
    proxy.metric(r#"postern_requests_total{reason="client_closed"}"#, |count| count == 1.0).await;
    let next = tokio::spawn(proxy.get("http://a.test/").into_future());
    until("the abandoned request's slot", async || app.requests().len() == 3 || next.is_finished()).await;
    app.behave(|behaviour| behaviour.hold = false);
    assert_eq!([kept.await.unwrap().status, next.await.unwrap().status], [200, 200]);
}

/// Of ten requests.
async fn admitted(proxy: &Proxy, name: &str, client: &str) -> usize {
    let mut count = 0;
    for _ in 0..10 {
        let status =
            proxy.get(&format!("http://{name}.test/")).header("x-forwarded-for", client).await.status;
        assert!([200, 503].contains(&status), "{status}");
        count += usize::from(status == 200);
    }
    count
}
