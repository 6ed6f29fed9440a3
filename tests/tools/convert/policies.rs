//! For postern's own Gateways, what no filter can say becomes a RoutePolicy.

use testkit::{
    Authority, Backend, Certificate, Ingress, Objects, Postern, config_map, ingress, json, secret,
};

use super::{NGINX, convert, list};

fn site() -> Ingress {
    ingress("site").host("a.test", ["Prefix / -> web"])
}

fn admin() -> Ingress {
    ingress("admin").host("a.test", ["Prefix /admin -> staff"])
}

#[tokio::test]
async fn access_rules_hold_as_they_did_and_close_if_their_route_or_policy_is_missing() {
    let admin = admin()
        .annotate("nginx/auth-type", "basic")
        .annotate("nginx/auth-secret", "users")
        .annotate("nginx/satisfy", "any");
    let admin = admin.annotate("nginx/allowlist-source-range", "127.0.0.2");
    let source = (site(), admin, secret("users", [("auth", "ann:{PLAIN}open")]));
    let converted = convert(&source, NGINX, "/\n/admin\n/admin/x\n/admin;x\n");
    assert_eq!((converted.findings(), converted.causes("log")), (vec![], vec![]));
    assert!(!converted.json["items"].to_string().contains("PLAIN"));
    let served = converted.serve().await;
    served.expect(&["/ -> web", "/admin -> 401", "/admin/x -> 401", "/admin;x -> 400"]).await;
    let request = served.proxy.get("http://a.test/admin/x");
    assert_eq!(request.clone().source([127, 0, 0, 2]).await.outcome(), "staff");
    assert_eq!(request.header("authorization", "Basic YW5uOm9wZW4=").await.outcome(), "staff");

    for kind in ["RoutePolicy", "HTTPRoute"] {
        let mut partial = convert(&source, NGINX, "");
        let items = partial.json["items"].as_array_mut().unwrap();
        items.retain(|it| it["kind"] != kind || it["metadata"]["name"] == "site");
        partial.serve().await.expect(&["/ -> web", "/admin -> 500", "/admin/x -> 500"]).await;
    }
}

#[tokio::test]
async fn external_auth_limits_and_the_config_maps_rules_are_carried() {
    let auth = Backend::start("auth");
    auth.behave(|it| it.status = Some(401));
    let admin = admin().annotate("nginx/auth-url", format!("http://{}/check", auth.address));
    let admin = admin
        .annotate("nginx/auth-signin", "https://id.test/in")
        .annotate("nginx/limit-rpm", 600)
        .annotate("nginx/proxy-body-size", "8m");
    let settings = config_map("nginx", [("block-user-agents", "~*crawler"), ("block-cidrs", "127.0.0.9")]);
    let converted =
        convert((site(), admin, settings), &format!("{NGINX} --configmap shop/nginx"), "/\n/admin/x\n");
    // Every rule now tests the user agent, so each counts as restricted when a path is ambiguous.
    assert_eq!((converted.findings(), converted.causes("log")), (vec!["changed admin".to_owned()], vec![]));
    let policies = converted.of_kind("RoutePolicy");
    let spec = policies.iter().map(|it| &it["spec"]).find(|spec| spec["externalAuth"].is_object()).unwrap();
    assert_eq!(
        spec["externalAuth"],
        json!({"url": format!("http://{}/check", auth.address), "signIn": "https://id.test/in"})
    );
    assert_eq!(
        (&spec["clientLimits"], &spec["maxBodySize"]),
        (&json!({"requestsPerMinute": 600, "status": 503}), &json!("8m"))
    );

    let mut converted = converted;
    converted.source.clear();
    let served = converted.serve().await;
    served.expect(&["/ -> web", "/admin/x -> 302 https://id.test/in?rd=http://a.test%2Fadmin%2Fx"]).await;
    assert_eq!(served.proxy.get("http://a.test/").header("user-agent", "A Crawler").await.status, 403);
    assert_eq!(served.proxy.get("http://a.test/").source([127, 0, 0, 9]).await.status, 403);
}

#[tokio::test]
async fn regex_rewrites_and_snippets_keep_their_meaning() {
    let snippet = "if ($http_x_old) { return 301 /new$uri; } proxy_set_header X-Team \"$1-$remote_addr\";";
    let api = ingress("api").host("a.test", ["ImplementationSpecific /t/([a-z]+)/(.*) -> api"]);
    let api =
        api.annotate("nginx/rewrite-target", "/$2/of/$1").annotate("nginx/configuration-snippet", snippet);
    let converted = convert(api, &format!("{NGINX} --allow-snippets"), "/t/red/a/b?c\n/T/red/\n");
    assert_eq!(converted.causes("log"), [""; 0]);
    let served = converted.serve().await;
    let request = served.proxy.get("http://a.test/t/red/a/b?c");
    let echo = request.clone().await.echo();
    assert_eq!((&*echo.target, echo.header("x-team")), ("/a/b/of/red?c", Some("red-127.0.0.1")));
    assert_eq!(request.header("x-old", 1).await.header("location"), Some("http://a.test/new/t/red/a/b"));
}

#[tokio::test]
async fn a_rewrite_of_the_whole_host_hides_no_restricted_path_from_its_other_readings() {
    let admin = admin().annotate("nginx/allowlist-source-range", "10.0.0.0/8");
    let site = site().annotate("nginx/server-snippet", "rewrite ^/adm /public last;");
    let converted = convert((site, admin), "--allow-snippets", "");
    assert!(converted.findings().contains(&"closed admin".to_owned()));
    converted.serve().await.expect(&["/x -> web", "/x/..;/admin -> 500"]).await;
}

#[tokio::test]
async fn a_route_refuses_the_readings_of_a_missing_one_that_is_above_it_or_shares_its_backend() {
    for (path, request) in [("Prefix /admin -> web", "/admin/../open"), ("Prefix / -> staff", "/open%2Fx")] {
        let guarded =
            ingress("admin").host("a.test", [path]).annotate("nginx/allowlist-source-range", "10.0.0.0/8");
        let mut converted =
            convert((ingress("open").host("a.test", ["Prefix /open -> web"]), guarded), "", "");
        converted.json["items"].as_array_mut().unwrap().retain(|it| it["metadata"]["name"] != "admin");
        converted.serve().await.expect(&["/open -> web", &format!("{request} -> 400")]).await;
    }
}

#[test]
fn a_rule_that_no_policy_can_say_is_still_closed() {
    for snippet in
        ["deny 10.0.0.1; allow 10.0.0.0/8; deny 10.1.0.0/16; allow 11.0.0.0/8; deny all;", "internal;"]
    {
        let admin = admin().annotate("nginx/configuration-snippet", snippet);
        let converted = convert((site(), admin), &format!("{NGINX} --allow-snippets"), "");
        assert_eq!(converted.findings(), ["closed admin"], "{snippet}");
        assert!(!converted.json["items"].to_string().contains("staff"), "{snippet}");
    }
}

#[tokio::test]
async fn client_certificates_move_to_a_gateway_of_the_hosts_own() {
    let (authority, staff) = (Authority::new("clients"), Backend::start("staff"));
    let admin = admin().tls("tls", ["a.test"]).annotate("nginx/auth-tls-secret", "shop/clients");
    let other = ingress("other").host("b.test", ["Prefix / -> staff"]).tls("tls", ["b.test"]);
    let secrets = (
        Certificate::new(["a.test", "b.test"]).secret("tls"),
        secret("clients", [("ca.crt", &*authority.pem())]),
    );
    let converted = convert((admin, other, secrets, &staff), NGINX, "");
    assert!(converted.findings().contains(&"manual admin".to_owned()));
    let validated =
        converted.of_kind("Gateway").into_iter().find(|it| it["spec"]["tls"].is_object()).unwrap();
    assert!(list(&validated["spec"]["listeners"]).all(|listener| listener["hostname"] == "a.test"));

    let proxy = Postern::new(crate::BINARY).serve(converted.objects()).await;
    let request = proxy.get("https://a.test/admin");
    let echo = request.clone().client_certificate(&authority.client("ann")).await.echo();
    assert_eq!(echo.header("ssl-client-subject-dn"), Some("CN=ann"));
    assert!(request.clone().try_send().await.is_err());
    assert_eq!(request.sni("b.test").await.status, 421);
    proxy.expect(["http://a.test/admin -> 308", "https://b.test/ -> staff"]).await;
}

#[tokio::test]
async fn another_gateway_gets_the_external_auth_filter_only_if_it_covers_the_whole_host() {
    let auth = Backend::start("auth");
    auth.behave(|it| (it.status, it.body) = (Some(403), Some("no".into())));
    let protect =
        |ingress: Ingress| ingress.annotate("nginx/auth-url", "http://auth.shop.svc.cluster.local/check");
    let converted = convert(
        (protect(site()), protect(admin()), &auth),
        "--external-auth-filter --withhold-protected",
        "",
    );
    assert!(converted.of_kind("RoutePolicy").is_empty());
    converted.serve().await.expect(&["/ -> 403", "/admin/x -> 403"]).await;
    assert_eq!(auth.requests()[1].target, "/check/admin/x");
    let partly =
        convert((site(), protect(admin())).objects(), "--external-auth-filter --withhold-protected", "");
    assert_eq!(partly.findings()[0], "withheld admin");
}
