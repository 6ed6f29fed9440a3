//! RoutePolicy, on rules and on Gateways.

use testkit::gateway::{gateway, http_route, listener, policy, rule, rules, with_policy};
use testkit::{Backend, Objects, Value, json, secret, service};

use super::{edge, serve, site};

/// `ann`, with the password `open`.
pub const USERS: [(&str, &str); 1] = [("auth", "ann:{PLAIN}open")];
const ANN: &str = "Basic YW5uOm9wZW4=";

/// `/private` has the policy, and the rest of `a.test` is open.
pub fn guarded(spec: Value) -> Vec<Value> {
    let written =
        [rule("PathPrefix /private -> app", with_policy("guard")), rule("PathPrefix / -> web", json!({}))];
    (site(written), policy("guard", spec)).objects()
}

fn targeting(mut spec: Value, section: Option<&str>) -> Value {
    spec["targetRefs"] = json!([{"kind": "Gateway", "name": "edge", "sectionName": section}]);
    policy("outer", spec)
}

#[tokio::test]
async fn addresses_and_user_agents_are_judged_only_on_the_rule_that_names_the_policy() {
    let addresses = json!({"allow": ["127.0.0.0/30"], "deny": ["127.0.0.3"]});
    let proxy = serve(guarded(json!({"addresses": addresses, "blockedUserAgents": ["(?i)crawler"]}))).await;
    for (last, outcome) in [(2, "app"), (3, "403"), (9, "403")] {
        assert_eq!(proxy.get("http://a.test/private").source([127, 0, 0, last]).await.outcome(), outcome);
    }
    assert_eq!(proxy.get("http://a.test/private").header("user-agent", "A Crawler").await.status, 403);
    assert_eq!(proxy.get("http://a.test/").source([127, 0, 0, 9]).await.outcome(), "web");
    assert_eq!(proxy.get("http://a.test/private;x").source([127, 0, 0, 9]).await.status, 400);
}

#[tokio::test]
async fn a_password_or_an_address_suffices_under_any() {
    let auth = json!({"secretRef": {"name": "users"}, "realm": "Staff"});
    let spec = json!({"basicAuth": auth, "addresses": {"allow": ["127.0.0.2"], "block": ["127.0.0.3"]}, "satisfy": "Any"});
    let proxy = serve((guarded(spec), secret("users", USERS))).await;
    let request = proxy.get("http://a.test/private");
    assert_eq!(request.clone().await.header("www-authenticate"), Some(r#"Basic realm="Staff""#));
    assert_eq!(request.clone().source([127, 0, 0, 2]).await.outcome(), "app");
    assert_eq!(request.clone().header("authorization", ANN).await.echo().header("authorization"), None);
    assert_eq!(request.header("authorization", ANN).source([127, 0, 0, 3]).await.status, 403);
}

#[tokio::test]
async fn an_auth_service_admits_names_the_user_or_sends_to_sign_in() {
    let auth = Backend::start("auth");
    auth.behave(|it| it.headers = vec![("x-user".into(), "ann".into())]);
    let url = format!("http://{}/check", auth.address);
    let spec =
        json!({"externalAuth": {"url": url, "signIn": "https://id.test/in", "responseHeaders": ["x-user"]}});
    let proxy = serve(guarded(spec)).await;
    let request = proxy.get("http://a.test/private").header("x-user", "root");
    assert_eq!(request.clone().await.echo().header("x-user"), Some("ann"));
    assert_eq!(auth.requests()[0].header("x-original-url"), Some("http://a.test/private"));
    auth.behave(|it| it.status = Some(401));
    assert_eq!(request.await.header("location"), Some("https://id.test/in?rd=http://a.test%2Fprivate"));
}

#[tokio::test]
async fn rules_rewrites_and_edits_say_what_snippets_do() {
    let spec = json!({
        "rules": [
            {"when": {"value": "$arg_old"}, "then": [{"redirect": {"location": "/private/new", "status": 301}}]},
            {"when": {"value": "$request_method", "oneOf": ["DELETE"]}, "then": [{"respond": {"status": 405}}]},
        ],
        "rewrite": {"pattern": "^/private(/|$)(.*)", "path": "/v2/$2"},
        "requestHeaders": [{"name": "x-price", "value": "$$5 for $remote_addr"}],
        "maxBodySize": "1k",
    });
    let proxy = serve(guarded(spec)).await;
    let echo = proxy.get("http://a.test/private/a%2Fb?q=1").await.echo();
    assert_eq!((&*echo.target, echo.header("x-price")), ("/v2/a%2Fb?q=1", Some("$5 for 127.0.0.1")));
    assert_eq!(
        proxy.get("http://a.test/private?old=1").await.header("location"),
        Some("http://a.test/private/new")
    );
    assert_eq!(proxy.request("DELETE", "http://a.test/private").await.status, 405);
    assert_eq!(proxy.request("PUT", "http://a.test/private").body(vec![0; 1025]).await.status, 413);
}

#[tokio::test]
async fn errors_go_to_their_pages_and_a_cookie_keeps_its_endpoint() {
    let [one, two, pages] = ["one", "two", "pages"].map(Backend::start);
    let errors = json!({"statuses": [404], "backendRef": {"name": "pages", "port": 80}});
    let app = service("app").endpoint(one.address).endpoint(two.address);
    let proxy =
        serve((guarded(json!({"affinity": {"name": "route"}, "errorPages": errors})), app, &pages)).await;
    let first = proxy.get("http://a.test/private").await;
    let cookie = first.header("set-cookie").unwrap().split(';').next().unwrap();
    for _ in 0..8 {
        assert_eq!(
            proxy.get("http://a.test/private").header("cookie", cookie).await.outcome(),
            first.outcome()
        );
    }
    assert_eq!(proxy.get("http://a.test/private").header("x-echo-status", 404).await.outcome(), "pages");
}

#[tokio::test]
async fn a_policy_that_is_missing_or_invalid_closes_its_rule_and_no_other() {
    let mut proxy = serve(guarded(json!({}))[..2].to_vec()).await;
    proxy.expect(["http://a.test/private -> 500", "http://a.test/ -> web"]).await;
    let faults = [
        json!({"addresses": {"allow": ["10.0.0/8"]}}),
        json!({"addresses": {"allow": null}}),
        json!({"basicAuth": {"secretRef": {"name": "missing"}}}),
        json!({"basicAuth": {"secretRef": {"name": "users", "namespace": "other"}}}),
        json!({"rules": [{"when": {"value": "$unknown"}, "then": [{"respond": {"status": 403}}]}]}),
    ];
    for spec in faults {
        proxy.apply((guarded(spec), secret("users", USERS).in_namespace("other"))).await;
        proxy.expect(["http://a.test/private -> 500", "http://a.test/ -> web"]).await;
    }
    proxy.apply(guarded(json!({}))).await;
    proxy.expect(["http://a.test/private -> app"]).await;
}

#[tokio::test]
async fn a_route_cannot_weaken_its_gateways_policy() {
    let lax = json!({"addresses": {"allow": ["0.0.0.0/0"]}, "satisfy": "Any", "maxBodySize": "1m"});
    let outer = targeting(json!({"basicAuth": {"secretRef": {"name": "users"}}, "maxBodySize": "4"}), None);
    let proxy = serve((guarded(lax), outer, secret("users", USERS))).await;
    proxy.expect(["http://a.test/private -> 401", "http://a.test/ -> 401"]).await;
    let request = proxy.request("POST", "http://a.test/private").header("authorization", ANN);
    assert_eq!(request.clone().await.outcome(), "app");
    assert_eq!(request.body("12345").await.status, 413);
    let explained = proxy.admin("/api/explain?url=a.test/private").await.json();
    assert_eq!(explained["policies"][0]["effect"], "shop/outer, shop/guard");
}

#[tokio::test]
async fn a_policy_may_hold_for_one_listener_and_closes_it_if_it_is_invalid() {
    let edge = gateway("edge", ["a HTTP 80 a.test", "b HTTP 80 b.test"].map(listener));
    let site = (edge, http_route("site", "edge", &[], rules(["-> app"])));
    let mut proxy =
        serve((&site, targeting(json!({"addresses": {"allow": ["10.0.0.0/8"]}}), Some("b")))).await;
    proxy.expect(["http://a.test/ -> app", "http://b.test/ -> 403"]).await;
    proxy.apply((&site, targeting(json!({"addresses": {"allow": ["office"]}}), Some("b")))).await;
    proxy.expect(["http://a.test/ -> app", "http://b.test/ -> 503"]).await;
}

#[tokio::test]
async fn the_external_auth_filter_asks_below_its_path_and_passes_a_denial_on() {
    let auth = Backend::start("auth");
    auth.behave(|it| it.headers = vec![("x-user".into(), "ann".into()), ("x-other".into(), "1".into())]);
    let http = json!({"path": "/check", "allowedHeaders": ["cookie"], "allowedResponseHeaders": ["x-user"]});
    let filter = json!({"protocol": "HTTP", "backendRef": {"name": "auth", "port": 80}, "http": http});
    let written = rule("-> app", json!({"filters": [{"type": "ExternalAuth", "externalAuth": filter}]}));
    let mut proxy = serve((site([written.clone()]), &auth)).await;
    let request =
        proxy.request("PUT", "http://a.test/a/../b?c").header("cookie", "a=1").header("x-user", "root");
    let echo = request.clone().await.echo();
    assert_eq!((echo.header("x-user"), echo.header("x-other")), (Some("ann"), None));
    let asked = &auth.requests()[0];
    assert_eq!((&*asked.method, &*asked.target), ("PUT", "/check/b?c"));
    assert_eq!((asked.header("cookie"), asked.header("x-user")), (Some("a=1"), None));
    auth.behave(|it| (it.status, it.body) = (Some(418), Some("no".into())));
    let denial = request.clone().await;
    assert_eq!((denial.status, &*denial.text()), (418, "no"));
    proxy.apply(site([written])).await;
    assert_eq!(request.await.status, 500);
}

#[tokio::test]
async fn the_external_auth_filter_speaks_envoys_grpc() {
    let auth = Backend::start("auth");
    let filter = json!({"protocol": "GRPC", "backendRef": {"name": "auth", "port": 80}});
    let written = rule("-> app", json!({"filters": [{"type": "ExternalAuth", "externalAuth": filter}]}));
    let proxy = serve((site([written]), &auth)).await;
    let answer = |message: &[u8]| {
        auth.behave(|it| it.body = Some([&[0, 0, 0, 0, message.len() as u8], message].concat().into()))
    };
    // status {}, ok_response { headers { header { key: "x-user", value: "ann" } } }
    answer(b"\x0a\x00\x1a\x11\x12\x0f\x0a\x0d\x0a\x06x-user\x12\x03ann");
    assert_eq!(proxy.get("http://a.test/").await.echo().header("x-user"), Some("ann"));
    let asked = &auth.requests()[0];
    assert_eq!((&*asked.version, asked.header("content-type")), ("HTTP/2.0", Some("application/grpc")));
    assert!(asked.target.ends_with("/envoy.service.auth.v3.Authorization/Check"));
    // status { code: PERMISSION_DENIED }
    answer(b"\x0a\x02\x08\x07");
    proxy.expect(["http://a.test/ -> 403"]).await;
    answer(b"\xff");
    proxy.expect(["http://a.test/ -> 500"]).await;
}

#[tokio::test]
async fn a_session_persists_by_cookie_or_header() {
    let [one, two] = ["one", "two"].map(Backend::start);
    let persistent =
        |line, kind| rule(line, json!({"sessionPersistence": {"sessionName": "session", "type": kind}}));
    let written = [
        persistent("PathPrefix /cookie -> app", "Cookie"),
        persistent("PathPrefix /header -> app", "Header"),
    ];
    let route = http_route("site", "edge", &["a.test"], written);
    let proxy = serve((edge(), route, service("app").endpoint(one.address).endpoint(two.address))).await;
    for (path, given, sent) in [("cookie", "set-cookie", "cookie"), ("header", "session", "session")] {
        let request = proxy.get(&format!("http://a.test/{path}"));
        let first = request.clone().await;
        let session = first.header(given).unwrap().split(';').next().unwrap();
        for _ in 0..8 {
            assert_eq!(request.clone().header(sent, session).await.outcome(), first.outcome());
        }
    }
}

#[test]
fn check_does_not_take_a_policys_rules_for_the_config_maps() {
    let folder = testkit::tempdir().unwrap();
    let path = folder.path().join("site.yaml");
    let is_noted = |key: &str| {
        let route = site([rule("PathPrefix / -> app", with_policy("guard"))]);
        let guard = policy("guard", json!({"addresses": {"allow": ["10.0.0.0/8"]}}));
        let settings = testkit::config_map("settings", [(key, "192.0.2.0/24")]);
        testkit::write_atomically(&path, testkit::documents((route, guard, settings)));
        let mut check = std::process::Command::new(crate::BINARY);
        let ran = check.args(["check", "--configmap", "shop/settings", "--manifests"]).arg(&path).output();
        let report = String::from_utf8(ran.unwrap().stdout).unwrap();
        assert!(report.contains("1 route"), "{report}");
        report.contains("ConfigMap's access rules")
    };
    // The policy's own list takes the place of the ConfigMap's.
    assert_eq!(
        ["proxy-real-ip-cidr", "whitelist-source-range", "block-cidrs"].map(is_noted),
        [false, false, true]
    );
}
