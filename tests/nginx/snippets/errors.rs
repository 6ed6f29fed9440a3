//! `error_page`, named and nested locations, and the other ways in which a snippet refuses a request.

use testkit::{Backend, Raw, Value};

use super::{expect, on_host, on_path, serve};
use crate::{annotated, run, site};

#[tokio::test]
async fn an_error_page_keeps_or_replaces_the_status_as_it_says() {
    let paths = ["Prefix / -> app", "Prefix /errors -> pages"];
    let with = |name: &str, snippet| {
        annotated(name, &[("configuration-snippet", snippet)]).host(&format!("{name}.test"), paths)
    };
    let proxy = serve([
        with("kept", "proxy_intercept_errors on; error_page 404 /errors/missing;"),
        with("own", "proxy_intercept_errors on; error_page 404 = /errors/missing;"),
        with("away", "proxy_intercept_errors on; error_page 404 =301 https://help.test$uri;"),
        with("passed", "error_page 404 /errors/missing;"),
    ])
    .await;
    proxy.backend("app").behave(|it| it.status = Some(404));
    for (host, status, backend) in [("kept", 404, "pages"), ("own", 200, "pages"), ("passed", 404, "app")] {
        let response = proxy.request("POST", &format!("http://{host}.test/x")).body("form").await;
        assert_eq!((response.status, &*response.outcome()), (status, backend), "{host}");
    }
    let asked = &proxy.backend("pages").requests()[0];
    assert_eq!((&*asked.method, &*asked.target, asked.body_bytes), ("GET", "/errors/missing", 0));
    expect(&proxy, &["http://away.test/x -> 301 https://help.test/x"]).await;
}

#[tokio::test]
async fn a_named_location_answers_for_an_error_and_explain_follows_it() {
    let server =
        "location @login { add_header X-Why $uri always; return 302 https://login.test/?rd=$request_uri; }";
    let path = "error_page 418 = @login; if ($cookie_user = '') { return 418; }";
    let site = site("a", &[("server-snippet", server), ("configuration-snippet", path)]);
    let proxy = serve(&site).await;
    let response = proxy.get("http://a.test/x?y").await;
    assert_eq!((response.status, response.header("x-why")), (302, Some("/x")));
    assert_eq!(response.header("location"), Some("https://login.test/?rd=/x?y"));
    assert_eq!(proxy.get("http://a.test/x").header("cookie", "user=ann").await.outcome(), "app");

    let output = run(&site, "explain http://a.test/x?y -o json --dialect ingress-nginx --allow-snippets");
    let explained: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(explained["location"], "https://login.test/?rd=/x?y");
}

#[tokio::test]
async fn an_error_page_opens_no_protected_or_closed_route() {
    let snippet = "error_page 403 503 = /private;";
    let open = annotated("open", &[("server-snippet", snippet)]).host("a.test", ["Prefix / -> app"]);
    let private = annotated("private", &[("whitelist-source-range", "192.0.2.0/24")])
        .host("a.test", ["Prefix /private -> vault"]);
    let closed = annotated("closed", &[("auth-type", "basic")]).host("b.test", ["Prefix /closed -> vault"]);
    let around =
        annotated("around", &[("server-snippet", "error_page 503 = /;")]).host("b.test", ["Prefix / -> app"]);
    let unknown = on_path("c", "error_page 404 @nowhere;");
    let proxy = serve([open, private, closed, around, unknown]).await;
    proxy
        .expect(["http://a.test/private -> 403", "http://b.test/closed -> 503", "http://c.test/ -> 503"])
        .await;
    assert!(proxy.backend("vault").requests().is_empty());
}

#[tokio::test]
async fn nested_locations_and_limit_except_refuse_only_what_they_name() {
    let proxy = serve([
        on_path("a", r"location ~ ^/admin { deny all; } location = /ping { return 200 pong; }"),
        on_path("b", "limit_except GET { allow 127.0.0.2; deny all; }"),
        on_path("c", "internal;"),
    ])
    .await;
    proxy
        .expect(["http://a.test/admin/x -> 403", "http://a.test/%61dmin -> 403", "http://a.test/x -> app"])
        .await;
    assert_eq!(proxy.get("http://a.test/ping").await.text(), "pong");
    proxy.expect(["http://b.test/ -> app", "http://c.test/ -> 404"]).await;
    assert_eq!(proxy.request("HEAD", "http://b.test/").await.status, 200);
    assert_eq!(proxy.request("POST", "http://b.test/").await.outcome(), "403");
    assert_eq!(proxy.request("POST", "http://b.test/").source([127, 0, 0, 2]).await.outcome(), "app");
}

#[tokio::test]
async fn return_444_sends_nothing_and_spares_the_other_streams() {
    let proxy = serve(on_host("a", "if ($uri = /probe) { return 444; }")).await;
    let mut client = Raw::connect(proxy.http).await;
    client.send("GET /probe HTTP/1.1\r\nHost: a.test\r\n\r\n").await;
    assert_eq!(client.read_to_end().await, "");
    let request = |path| proxy.get(&format!("https://a.test{path}")).h2();
    let mut connection = request("/").connect().await.unwrap();
    assert!(connection.send(request("/probe")).await.is_err());
    assert_eq!(connection.send(request("/")).await.unwrap().outcome(), "app");
    assert_eq!(proxy.access("/probe").await["reason"], "hung_up");
}

#[tokio::test]
async fn the_auth_service_can_say_where_to_sign_in() {
    let auth = Backend::start("auth");
    auth.behave(|it| {
        (it.status, it.headers) = (Some(401), vec![("location".into(), "https://id.test/start".into())])
    });
    let annotations = [
        ("auth-url", &*format!("http://{}/", auth.address)),
        ("auth-snippet", "auth_request_set $sign_in $upstream_http_location;"),
        ("auth-signin", "$sign_in"),
    ];
    let proxy = serve(site("a", &annotations)).await;
    let response = proxy.get("http://a.test/x").await;
    assert!(
        response.status == 302
            && response.header("location").unwrap().starts_with("https://id.test/start?rd=")
    );
    assert!(proxy.backend("app").requests().is_empty());
}
