//! ingress-nginx's access log and metrics.

use std::time::{Duration, Instant};

use regex::bytes::Regex;
use testkit::{Backend, Certificate, Prometheus, Proxy, Raw, eventually, until};

use crate::basic_auth::{BASIC, users};
use crate::canaries::pair;
use crate::{configured, dialect, pool, route, settings, site};

#[tokio::test]
async fn the_nginx_log_has_the_fields_of_ingress_nginx() {
    let pods = [Backend::stopped("one").await, Backend::stopped("two").await];
    let objects = (
        pair("a", &BASIC, &[("canary-by-header", "X-Canary")]),
        [site("quiet", &[("enable-access-log", "false")]), route("down", "down", &[])],
        (pool("down", &pods), users()),
    );
    let proxy = dialect().flags("--access-log nginx --workers 1").serve(objects).await;
    proxy
        .expect(["http://quiet.test/ -> app", "http://unknown.test/ -> 404", "http://down.test/down -> 502"])
        .await;
    let request = "GET /x?y HTTP/1.1\r\nHost: a.test\r\nAuthorization: Basic YW5uOnNlY3JldA==\r\nX-Canary: always\r\n\
                   User-Agent: say \"é\\\r\nX-Request-ID: id-7\r\nConnection: close\r\n\r\n";
    let mut client = Raw::connect(proxy.http).await;
    client.send(request).await;
    let body = client.read_to_end().await.split_once("\r\n\r\n").unwrap().1.len();

    let (time, seconds) = (r"\[\d\d/[A-Z][a-z]{2}/\d{4}:\d\d:\d\d:\d\d \+0000\]", r"\d+\.\d{3}");
    let (length, endpoint) = (request.len(), proxy.backend("a-canary").address);
    let served = format!(
        r#"^127.0.0.1 - ann {time} "GET /x\?y HTTP/1.1" 200 {body} "-" "say \\x22\\xC3\\xA9\\x5C" {length} {seconds} "#
    ) + &format!(r"\[shop-a-80\] \[shop-a-canary-80\] {endpoint} {body} {seconds} 200 id-7$");
    let retried = format!(
        r#"^127.0.0.1 - - {time} "GET /down HTTP/1.1" 502 \d+ "-" "-" \d+ {seconds} \[shop-down-80\] \[\] "#
    ) + &format!(
        r"[\d.:]+(, [\d.:]+)+ 0(, 0)+ {seconds}(, {seconds})+ 502(, 502)+ [0-9a-f]{{32}}$"
    );
    for (text, pattern) in [("/x?y", served), ("/down", retried)] {
        let line = logged(&proxy, text).await;
        assert!(
            Regex::new(&format!("(?-u){pattern}")).unwrap().is_match(line.as_bytes()),
            "{line}\ndoes not match\n{pattern}"
        );
    }
    assert_eq!(proxy.process.stdout().lines().count(), 2);
}

#[tokio::test]
async fn the_log_format_follows_the_config_map() {
    let format = ("log-format-upstream", "$host $status $ingress_name $http_user_agent $arg_none");
    let mut proxy =
        configured().flags("--access-log nginx").serve((site("a", &[]), settings([format]))).await;
    let request = proxy.get("http://a.test/").header("user-agent", r#"a"b"#);
    request.clone().await;
    assert_eq!(logged(&proxy, "a.test").await, r"a.test 200 a a\x22b -");

    let json = r#"{"agent": "$http_user_agent", "none": "$arg_none", "status": $status}"#;
    proxy
        .apply((
            site("a", &[]),
            settings([("log-format-upstream", json), ("log-format-escape-json", "true")]),
        ))
        .await;
    request.await;
    assert_eq!(logged(&proxy, "agent").await, r#"{"agent": "a\"b", "none": "", "status": 200}"#);
}

#[tokio::test]
async fn the_log_has_both_responses_headers_and_an_unknown_variable_is_an_empty_field() {
    let format = "$host $geoip_city [$upstream_http_content_length] $sent_http_x_added $upstream_http_x_added \
                  $connection_requests $request_completion $server_addr $pid $upstream_cache_status";
    let objects = (
        site("a", &[("configuration-snippet", "add_header X-Added yes;")]),
        settings([("log-format-upstream", format)]),
    );
    let proxy = configured().flags("--access-log nginx --allow-snippets").serve(&objects).await;
    let response = proxy.get("http://a.test/").await;
    let (length, pid) = (response.header("content-length").unwrap(), proxy.process.id());
    assert_eq!(logged(&proxy, "a.test").await, format!("a.test - [{length}] yes - 1 OK 127.0.0.1 {pid} -"));
    until("the warning", async || proxy.process.stderr().contains("`$geoip_city` is not a variable")).await;
}

#[test]
fn flaggers_queries_give_the_canarys_success_rate_and_latency() {
    testkit::in_own_network(async {
        let [primary, canary] = pair("a", &[], &[("canary-by-header", "X-Canary")]);
        let objects =
            (primary.tls("tls", ["a.test"]), canary, Certificate::expiring("a.test", 2100).secret("tls"));
        let proxy = dialect().flags("--nginx-metrics").serve(objects).await;
        let delay = Duration::from_millis(40);
        proxy.backend("a-canary").behave(|behaviour| behaviour.delay = delay);

        let (mut slowest, prefix) = (Duration::ZERO, "nginx_ingress_controller");
        let mut round = async || {
            for (side, status) in
                [("always", 200), ("always", 200), ("always", 404), ("always", 500), ("never", 503)]
            {
                let start = Instant::now();
                proxy.get("https://a.test/").header("x-canary", side).header("x-echo-status", status).await;
                slowest = slowest.max(start.elapsed());
            }
        };
        // Before the first scrape: `rate` extrapolates each series differently if it starts close to zero.
        for _ in 0..3 {
            round().await;
        }
        proxy.metric(&format!("{prefix}_requests{{status=\"503\"}}"), |count| count == 3.0).await;
        let prometheus = Prometheus::start([proxy.admin], &[]).await;
        let scraped = async |count| {
            let query = format!("sum({prefix}_requests) == {count}");
            until(&query, async || !prometheus.query(&query).await.is_empty()).await;
        };
        scraped(15).await;
        round().await;
        scraped(20).await;

        let value = async |query: String| {
            let found = prometheus.query(&query).await;
            assert_eq!(found.len(), 1, "{query}");
            found[0]["value"][1].as_str().unwrap().parse::<f64>().unwrap()
        };
        let rate = |series: &str, more: &str| {
            format!(r#"sum(rate({prefix}_{series}{{namespace="shop",ingress="a",canary!=""{more}}}[1m]))"#)
        };
        let success =
            value(format!("{} / {} * 100", rate("requests", r#",status!~"5.*""#), rate("requests", "")))
                .await;
        assert!((success - 75.0).abs() < 0.01, "{success}");
        let [sum, count] = ["sum", "count"].map(|end| rate(&format!("response_duration_seconds_{end}"), ""));
        let latency = Duration::from_secs_f64(value(format!("{sum} / {count}")).await);
        assert!((delay..=slowest).contains(&latency), "{latency:?}");

        let labels =
            r#"controller_class="k8s.io/ingress-nginx",service="a",host="a.test",path="/",method="GET""#;
        for (series, expected) in [
            (format!(r#"requests{{{labels},status="200",canary="shop-a-canary-80"}}"#), 8.0),
            (format!(r#"requests{{{labels},status="503",canary=""}}"#), 4.0),
            (format!(r#"request_duration_seconds_bucket{{{labels},status="500",le="0.025"}}"#), 0.0),
            (format!(r#"request_duration_seconds_count{{{labels},status="500"}}"#), 4.0),
            (
                r#"ssl_expire_time_seconds{host="a.test",namespace="shop",secret_name="tls"}"#.into(),
                4102444800.0,
            ),
            ("config_last_reload_successful".into(), 1.0),
            ("nginx_process_requests_total".into(), 20.0),
        ] {
            assert_eq!(value(format!("{prefix}_{series}")).await, expected, "{series}");
        }
        for series in [
            "config_hash",
            "request_size_sum",
            "response_size_sum",
            r#"nginx_process_connections{state="active"}"#,
        ] {
            value(format!("sum({prefix}_{series})")).await;
        }
    });
}

async fn logged(proxy: &Proxy, text: &str) -> String {
    let find = async || proxy.process.stdout().lines().find(|line| line.contains(text)).map(str::to_owned);
    eventually(&format!("{text} in the access log"), find).await
}
