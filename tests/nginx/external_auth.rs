//! Asking another service about each request.

use testkit::{Backend, Certificate, Objects, config_map};

use crate::redirects::expect_redirects;
use crate::{annotated, dialect, postern, site};

#[tokio::test]
async fn the_auth_service_gets_the_clients_headers_and_no_body() {
    let (auth, url) = auth_service();
    let tuned = [
        ("auth-url", &*format!("{url}?for=$host")),
        ("auth-method", "POST"),
        ("auth-request-redirect", "/after"),
        ("auth-proxy-set-headers", "shop/extra"),
    ];
    let extra = config_map("extra", [("X-Forwarded-Host", "$host"), ("X-Team", "blue")]);
    let proxy = dialect().serve((site("a", &[("auth-url", &url)]), site("tuned", &tuned), extra)).await;

    let request = proxy.request("PUT", "http://a.test:81/x?y").header("cookie", "id=7").body("hello");
    let echo = request.header("x-forwarded-proto", "https").header("x-original-url", "claim").await.echo();
    assert_eq!((&*echo.backend, &*echo.target, echo.body_bytes), ("app", "/x?y", 5));
    let asked = auth.requests().remove(0);
    assert_eq!((&*asked.method, &*asked.target, asked.body_bytes), ("GET", "/verify", 0));
    for (name, value) in [
        ("host", Some("127.0.0.1")),
        ("cookie", Some("id=7")),
        ("x-original-url", Some("http://a.test:81/x?y")),
        ("x-original-method", Some("PUT")),
        ("x-sent-from", Some("nginx-ingress-controller")),
        ("x-real-ip", Some("127.0.0.1")),
        ("x-forwarded-for", Some("127.0.0.1")),
        ("x-request-id", echo.header("x-request-id")),
        ("x-auth-request-redirect", Some("/x?y")),
        ("x-forwarded-proto", None),
        ("x-forwarded-host", None),
        ("x-original-uri", None),
    ] {
        assert_eq!(asked.header(name), value, "{name}");
    }

    proxy.expect(["http://TUNED.test:81/x?y -> app"]).await;
    let asked = auth.requests().remove(1);
    assert_eq!([&asked.method, &asked.target], ["POST", "/verify?for=tuned.test"]);
    let names = ["x-auth-request-redirect", "x-original-uri", "x-scheme", "x-forwarded-host", "x-team"];
    assert_eq!(
        names.map(|name| asked.header(name)),
        ["/after", "/x?y", "http", "tuned.test", "blue"].map(Some)
    );
}

#[tokio::test]
async fn only_2xx_admits_and_error_pages_cannot_change_that() {
    let (mut auth, url) = auth_service();
    let (elsewhere, errors) = (Backend::start("elsewhere"), Backend::start("errors"));
    let secure = Backend::start_tls("secure", &Certificate::new(["any.test"]));
    let sites = [
        site("a", &[("auth-url", &url)]),
        site(
            "paged",
            &[("auth-url", &url), ("custom-http-errors", "401,403,500"), ("default-backend", "errors")],
        ),
        site("secure", &[("auth-url", &format!("https://{}/", secure.address))]),
    ];
    let (theirs, ours) = (dialect().serve((&sites, &errors)).await, postern().serve((&sites, &errors)).await);
    let location = format!("http://{}/", elsewhere.address);
    response_with(&auth, &[("www-authenticate", "Bearer"), ("location", &location)]);
    for (verdict, outcome) in
        [(200, "app"), (204, "app"), (401, "401"), (403, "403"), (302, "500"), (404, "500")]
    {
        auth.behave(|behaviour| behaviour.status = Some(verdict));
        for proxy in [&theirs, &ours] {
            let response = proxy.get("http://a.test/").await;
            assert_eq!(response.outcome(), outcome, "{verdict}");
            assert_eq!(response.header("www-authenticate"), (verdict == 401).then_some("Bearer"));
            let paged = proxy.get("http://paged.test/").await.outcome();
            assert_eq!(paged, if outcome == "app" { "app" } else { "errors" }, "{verdict}");
        }
    }
    auth.stop().await;
    theirs.expect(["http://a.test/ -> 500", "http://secure.test/ -> app"]).await;
    assert_eq!(
        [&elsewhere, &secure, theirs.backend("app")].map(|backend| backend.requests().len()),
        [0, 1, 5]
    );
}

#[tokio::test]
async fn listed_headers_reach_the_backend_and_cookies_reach_the_client() {
    let (auth, url) = auth_service();
    let sites = [
        site("a", &[("auth-url", &url), ("auth-response-headers", "X-User, X-Groups")]),
        site("always", &[("auth-url", &url), ("auth-always-set-cookie", "true")]),
    ];
    let proxy = dialect().serve(sites).await;
    response_with(
        &auth,
        &[("x-user", "ann"), ("x-unlisted", "1"), ("set-cookie", "a=1"), ("set-cookie", "b=2")],
    );
    let forged = proxy.get("http://a.test/").header("x-user", "root").header("x-groups", "admins");
    let response = forged.header("x_groups", "admins").header("connection", "x-user").await;
    let echo = response.echo();
    let names = ["x-user", "x-groups", "x_groups", "x-unlisted"];
    assert_eq!(names.map(|name| echo.header(name)), [Some("ann"), None, None, None]);
    assert_eq!((response.header_values("set-cookie"), response.header("x-user")), (vec!["a=1", "b=2"], None));

    proxy.backend("app").behave(|behaviour| behaviour.status = Some(404));
    assert_eq!(proxy.get("http://a.test/").await.header("set-cookie"), None);
    assert_eq!(proxy.get("http://always.test/").await.header_values("set-cookie"), ["a=1", "b=2"]);
}

#[tokio::test]
async fn a_401_leads_to_sign_in_with_the_way_back() {
    let (auth, url) = auth_service();
    let signing = |name, page, extra: &[_]| {
        site(name, &[&[("auth-url", &*url), ("auth-signin", page)], extra].concat())
    };
    let sites = [
        signing("a", "https://id.test/start", &[]),
        signing("query", "https://id.test/start?app=1", &[("auth-signin-redirect-param", "next")]),
        signing("own", "https://$host/oauth2/start?rd=$escaped_request_uri", &[]),
    ];
    let proxy = dialect().serve(sites).await;
    auth.behave(|behaviour| behaviour.status = Some(401));
    response_with(&auth, &[("set-cookie", "state=1")]);
    let lines = [
        "https://a.test:81/x?y=1&z -> 302 https://id.test/start?rd=https://a.test:81%2Fx%3Fy%3D1%26z",
        "http://query.test/ -> 302 https://id.test/start?app=1&next=http://query.test%2F",
        "http://own.test:81/a%20b -> 302 https://own.test/oauth2/start?rd=%2Fa%2520b",
    ];
    expect_redirects(&proxy, lines).await;
    assert_eq!(proxy.get("http://a.test/").await.header("set-cookie"), Some("state=1"));
    auth.behave(|behaviour| behaviour.status = Some(403));
    proxy.expect(["http://a.test/ -> 403"]).await;
}

#[tokio::test]
async fn verdicts_are_cached_by_host_route_key_and_status() {
    let (auth, url) = auth_service();
    let cached =
        [("auth-url", &*url), ("auth-cache-key", "$http_authorization"), ("auth-response-headers", "X-User")];
    let paths = ["Prefix / -> app", "Prefix /other -> app"];
    let sites = [
        annotated("a", &cached).host("a.test", paths).host("b.test", paths),
        site("brief", &[cached[0], cached[1], ("auth-cache-duration", "200 1s, 403 10m")]),
    ];
    let proxy = dialect().serve(sites).await;
    response_with(&auth, &[("x-user", "ann")]);
    let get = |url, token| proxy.get(url).header("authorization", token);
    for (verdict, url, token, status, asked) in [
        (200, "http://a.test/", "one", 200, 1),
        (401, "http://a.test/page", "one", 200, 1),
        (401, "http://a.test/", "two", 401, 2),
        (200, "http://a.test/", "two", 401, 2),
        (403, "http://a.test/other", "one", 403, 3),
        (403, "http://a.test/other", "one", 403, 4),
        (403, "http://b.test/", "one", 403, 5),
        (403, "http://brief.test/", "two", 403, 6),
        (200, "http://brief.test/", "two", 403, 6),
        (200, "http://brief.test/", "one", 200, 7),
    ] {
        auth.behave(|behaviour| behaviour.status = Some(verdict));
        assert_eq!((get(url, token).await.status, auth.requests().len()), (status, asked), "{url} {token}");
    }
    auth.behave(|behaviour| behaviour.status = Some(401));
    assert_eq!(get("http://a.test/", "one").await.echo().header("x-user"), Some("ann"));
    testkit::until("the verdict to expire", async || get("http://brief.test/", "one").await.status == 401)
        .await;
}

/// The namespace has no DNS and no way out, so an answer can only have come from inside the process.
#[test]
fn an_auth_url_on_a_host_that_we_serve_is_routed_in_process_and_one_level_deep() {
    testkit::in_own_network(async {
        let own = [("auth-url", "https://$host/oauth2/auth")];
        let everywhere = |name, annotations, path: &str| {
            annotated(name, annotations).host("a.test", [path]).host("*.w.test", [path])
        };
        let ingresses = [
            everywhere("app", &own, "Prefix / -> app"),
            everywhere("login", &[], "Prefix /oauth2 -> login"),
            site("named", &[("auth-url", "http://a.test/oauth2/auth")]),
            annotated("circular", &own).host("circular.test", ["Prefix / -> app", "Prefix /oauth2 -> login"]),
            annotated("hostless", &own).host("", ["Prefix / -> app"]),
            site("steered", &[("auth-url", "http://$http_x_auth/verify")]),
        ];
        let bystander = Backend::start("bystander");
        let visitor = site("visitor", &[("auth-url", "http://a.test/oauth2/auth")]).in_namespace("other");
        let proxy = dialect().serve((ingresses, visitor)).await;
        let login = proxy.backend("login");

        proxy
            .expect(["a.test", "x.w.test", "named.test"].map(|host| format!("http://{host}/page -> app")))
            .await;
        let asked = login.requests();
        let hosts: Vec<_> = asked.iter().map(|echo| echo.header("host").unwrap()).collect();
        assert_eq!(hosts, ["a.test", "x.w.test", "a.test"]);
        assert_eq!(
            (&*asked[0].target, asked[0].header("x-original-url")),
            ("/oauth2/auth", Some("http://a.test/page"))
        );

        login.behave(|behaviour| behaviour.status = Some(401));
        proxy.expect(["http://a.test/ -> 401", "http://circular.test/ -> 500"]).await;
        for request in [
            proxy.get("http://visitor.test/"),
            proxy.get(&format!("http://{}/", bystander.address)),
            proxy.get("http://steered.test/").header("x-auth", bystander.address),
        ] {
            assert!([401, 500, 503].contains(&request.await.status));
        }
        assert_eq!((bystander.requests().len(), proxy.backend("app").requests().len()), (0, 3));
    });
}

#[tokio::test]
async fn nothing_but_the_auth_route_can_give_an_in_process_verdict() {
    let guarded = |name: &str| {
        annotated(name, &[("auth-url", "http://$host/oauth2/auth")])
            .host(&format!("{name}.test"), ["Prefix /admin -> app"])
    };
    let paged = [("custom-http-errors", "401"), ("default-backend", "page")];
    let ingresses = [
        guarded("paged"),
        annotated("paged-login", &paged).host("paged.test", ["Prefix /oauth2 -> login"]),
        guarded("down"),
        annotated("down-login", &paged[1..]).host("down.test", ["Prefix /oauth2 -> idle"]),
        annotated("fallback", &[])
            .created(0)
            .host("gone.test", ["Prefix /x -> page"])
            .default_backend("page"),
        guarded("gone").created(1),
    ];
    let page = Backend::start("page");
    for postern in [dialect(), postern()] {
        let proxy = postern.serve((&ingresses, &page, testkit::service("idle"))).await;
        proxy
            .expect([
                "http://paged.test/admin -> app",
                "http://down.test/oauth2 -> page",
                "http://gone.test/ -> page",
            ])
            .await;
        proxy.backend("login").behave(|behaviour| behaviour.status = Some(401));
        proxy
            .expect([
                "http://paged.test/admin -> 401",
                "http://down.test/admin -> 500",
                "http://gone.test/admin -> 503",
            ])
            .await;
        assert_eq!(proxy.backend("app").requests().len(), 1);
    }
}

#[tokio::test]
async fn a_client_cannot_send_an_auth_result_as_a_trailer() {
    let ((_auth, url), backend) = (auth_service(), testkit::Bare::start().await);
    let guarded = site("a", &[("auth-url", &url), ("auth-response-headers", "X-User")]);
    let proxy = postern().serve((guarded, backend.service())).await;
    let mut client = testkit::Raw::connect(proxy.http).await;
    client.send("POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nX-User: admin\r\nX-Sum: 1\r\n\r\n").await;
    let body = backend.request().await.0.read_until("\r\n\r\n").await;
    assert_eq!(body, "1\r\na\r\n0\r\nx-sum: 1\r\n\r\n");
}

pub fn auth_service() -> (Backend, String) {
    let auth = Backend::start("auth");
    let url = format!("http://{}/verify", auth.address);
    (auth, url)
}

pub fn response_with(backend: &Backend, headers: &[(&str, &str)]) {
    let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    backend.behave(|behaviour| behaviour.headers = headers);
}
