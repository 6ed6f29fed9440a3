//! What an auth service can say about keeping its verdicts.

use testkit::until;

use crate::external_auth::{auth_service, response_with};
use crate::{dialect, route, site};

const KEY: (&str, &str) = ("auth-cache-key", "$http_authorization");

#[tokio::test]
async fn the_service_can_forbid_or_shorten_the_keeping_of_a_verdict() {
    let (auth, url) = auth_service();
    let bypassed = [("auth-url", &*url), KEY, ("auth-snippet", "proxy_cache_bypass $http_x_fresh;")];
    let sites = [site("a", &[("auth-url", &url), KEY]), site("bypassed", &bypassed)];
    let proxy = dialect().flags("--allow-snippets").serve(sites).await;
    let cases = [
        ("a", "cache-control", "max-age=600", "app"),
        ("a", "cache-control", "no-store", "401"),
        ("a", "cache-control", "max-age=600, no-cache", "401"),
        ("a", "cache-control", "private", "401"),
        ("a", "cache-control", "max-age=600, s-maxage=0", "401"),
        ("a", "cache-control", "no-store; private", "401"),
        ("a", "cache-control", "must-revalidate no-cache", "401"),
        ("a", "cache-control", "public; max-age=0", "401"),
        ("a", "cache-control", "max-age=600; public", "app"),
        ("a", "expires", "Thu, 01 Jan 1970 00:00:00 GMT", "401"),
        ("a", "x-accel-expires", "0", "401"),
        ("a", "set-cookie", "id=1", "401"),
        ("a", "vary", "*", "401"),
        ("bypassed", "cache-control", "max-age=600", "401"),
    ];
    for (token, (host, name, value, after_revoking)) in cases.into_iter().enumerate() {
        let request = proxy.get(&format!("http://{host}.test/")).header("authorization", token);
        response_with(&auth, &[(name, value)]);
        for (verdict, outcome) in [(200, "app"), (401, after_revoking)] {
            auth.behave(|behaviour| behaviour.status = Some(verdict));
            assert_eq!(request.clone().await.outcome(), outcome, "{name}: {value} at {host}");
        }
    }

    let request = proxy.get("http://a.test/").header("authorization", "brief");
    response_with(&auth, &[("cache-control", "max-age=1")]);
    auth.behave(|behaviour| behaviour.status = Some(200));
    assert_eq!(request.clone().await.outcome(), "app");
    auth.behave(|behaviour| behaviour.status = Some(401));
    until("the verdict to expire", async || request.clone().await.status == 401).await;
}

#[tokio::test]
async fn a_verdict_that_varies_is_kept_for_each_value_of_its_headers() {
    let (auth, url) = auth_service();
    let proxy = dialect().serve(site("a", &[("auth-url", &url), KEY])).await;
    response_with(&auth, &[("vary", "Cookie, X-Original-URL")]);
    for (verdict, path, cookie, outcome, asked) in [
        (200, "/", "ann", "app", 1),
        (401, "/", "ann", "app", 1),
        (401, "/", "bob", "401", 2),
        (401, "/admin", "ann", "401", 3),
        (401, "/", "ann", "app", 3),
    ] {
        auth.behave(|behaviour| behaviour.status = Some(verdict));
        let response = proxy.get(&format!("http://a.test{path}")).header("cookie", cookie).await;
        assert_eq!((&*response.outcome(), auth.requests().len()), (outcome, asked), "{cookie} at {path}");
    }
}

#[tokio::test]
async fn a_verdict_on_a_signed_in_connection_is_never_kept() {
    let (auth, url) = auth_service();
    let sites = [
        site("direct", &[("auth-url", &url), KEY]),
        site("routed", &[("auth-url", "http://login.test/verify"), KEY]),
        route("login", auth.name(), &[]),
    ];
    let proxy = dialect().serve((sites, &auth)).await;
    for host in ["direct", "routed"] {
        let get = || proxy.get(&format!("http://{host}.test/"));
        let steps = || [get().header("authorization", "NTLM dG9rZW4="), get()];
        let mut user = get().connect().await.unwrap();
        auth.behave(|behaviour| behaviour.status = Some(200));
        for request in steps() {
            assert_eq!(user.send(request).await.unwrap().outcome(), "app", "{host}");
        }
        auth.behave(|behaviour| behaviour.status = Some(401));
        for request in steps() {
            assert_eq!(request.await.outcome(), "401", "{host}");
        }
    }
}
