//! `postern tail`, against running proxies.

use std::process::Command;

use testkit::{Backend, Objects, Postern, Process, Proxy, Request, Value, ingress, json, until};

use crate::command::run;

async fn serve(flags: &str) -> (Proxy, Backend) {
    let web = Backend::start("web");
    let mut objects = web.service().objects();
    objects[1]["endpoints"][0]["targetRef"] = json!({"kind": "Pod", "name": "web-7f9c"});
    let site = ingress("site").host("a.test", ["Prefix / -> web", "Prefix /gone -> missing"]);
    let other = ingress("other").host("x.b.test", ["Prefix / -> web"]);
    (Postern::new(crate::BINARY).flags(flags).serve((site, other, objects)).await, web)
}

async fn follow(proxies: &[&Proxy], flags: &str) -> Process {
    let admins = proxies.iter().map(|proxy| format!("--admin={}", proxy.admin));
    let tail =
        Process::spawn(Command::new(crate::BINARY).arg("tail").args(admins).args(flags.split_whitespace()));
    until("the tail to open", async || tail.stderr().matches("Following").count() == proxies.len()).await;
    tail
}

async fn lines(mut tail: Process) -> Vec<Value> {
    assert!(tail.exit().await.success());
    tail.stdout().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn each_line_has_the_rule_the_pod_the_timings_and_the_reason_with_the_log_off() {
    let (proxy, _web) = serve("--access-log off").await;
    let (json, mut text) =
        (follow(&[&proxy], "--count 2 -o json").await, follow(&[&proxy], "--count 2").await);
    proxy.expect(["http://a.test/cart?id=7 -> web", "http://a.test/gone -> 503"]).await;
    let [served, refused] = &lines(json).await[..] else { panic!() };
    let fields = ["target", "status", "object", "route", "pod", "reason"];
    assert_eq!(
        json!(fields.map(|it| &served[it])),
        json!(["/cart?id=7", 200, "Ingress shop/site", "/", "web-7f9c", null])
    );
    assert!(
        served["duration_ms"].as_f64() >= served["upstream_ms"].as_f64() && served["upstream_ms"].is_number()
    );
    assert_eq!((&refused["reason"], &refused["route"]), (&json!("no_service"), &json!("/gone")));
    text.exit().await;
    assert!(
        text.stdout().contains("200 GET http://a.test/cart?id=7")
            && text.stdout().contains("shop/site / -> web-7f9c")
    );
    assert!(run(&format!("backends --admin {}", proxy.admin)).stdout.contains("web-7f9c"));
}

#[tokio::test]
async fn filters_choose_among_the_requests_of_several_replicas() {
    let ((one, _web), (two, _other)) = (serve("").await, serve("").await);
    let cases = [
        ("--host *.b.test", "/b"),
        ("--host A.test --path /c", "/c"),
        ("--status 404,5xx", "/gone"),
        ("--reason no_service", "/gone"),
        ("--object shop/other", "/b"),
    ];
    let mut tails = Vec::new();
    for (flags, _) in cases {
        tails.push(follow(&[&one, &two], &format!("{flags} --count 2 -o json")).await);
    }
    for proxy in [&one, &two] {
        proxy
            .expect([
                "http://a.test/a -> web",
                "http://x.b.test/b -> web",
                "http://a.test/c -> web",
                "http://a.test/gone -> 503",
            ])
            .await;
    }
    for (tail, (flags, target)) in tails.into_iter().zip(cases) {
        let lines = lines(tail).await;
        assert_eq!([&lines[0]["target"], &lines[1]["target"]], [target; 2], "{flags}");
        assert_ne!(lines[0]["replica"], lines[1]["replica"], "{flags}");
    }
}

#[tokio::test]
async fn it_leaves_out_what_the_log_does_and_follows_the_access_rule() {
    let (proxy, _web) = serve("--access-log-fields status,route").await;
    let tail = follow(&[&proxy], "--count 1 -o json").await;
    proxy.get("http://a.test/cart?token=hunter2").header("authorization", "hunter2").await;
    let line = lines(tail).await.remove(0);
    assert_eq!((&line["target"], &line["client"]), (&json!("/cart"), &Value::Null));
    assert!(!line.to_string().contains("hunter2"));
    assert_eq!(Request::new(proxy.admin, "GET", "http://rebound.test/api/tail").await.status, 403);
}

#[tokio::test]
async fn only_so_many_tails_are_open_and_one_that_ends_makes_room() {
    let (proxy, _web) = serve("").await;
    let mut open = Vec::new();
    for _ in 0..8 {
        open.push(follow(&[&proxy], "").await);
    }
    let refused = run(&format!("tail --admin {}", proxy.admin));
    assert!(refused.status == 2 && refused.stderr.contains("too many tails"), "{refused:?}");
    open.pop();
    let request = Request::new(proxy.admin, "HEAD", "http://localhost/api/tail");
    until("room", async || request.clone().await.status == 200).await;
}

#[test]
fn a_slip_in_a_filter_is_an_error() {
    for (flags, words) in [
        ("--status 5", "`5xx`"),
        ("--reason nope", "no_route"),
        ("--path api", "start it with `/`"),
        ("--host http://a.test", "a name alone"),
    ] {
        let ran = run(&format!("tail --admin 127.0.0.1:1 {flags}"));
        assert!(ran.status == 2 && ran.stderr.contains(words), "{ran:?}");
    }
}
