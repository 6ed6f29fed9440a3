//! Requests through the bridge's routes, with each of two real Gateways.

use std::net::Ipv4Addr;
use std::process::Command;

use testkit::gateway::{GATEWAY_CONTROLLER, gateway_class};
use testkit::{
    Backend, Certificate, Cluster, Objects, Postern, Process, Sockets, in_own_network, json, until,
};

use super::Rig;
use crate::publishing::await_status;

#[test]
fn traffic_reaches_its_backends_through_postern() {
    in_own_network(async {
        let rig = prepare(GATEWAY_CONTROLLER).await;
        let config = rig.cluster.kubeconfig("admin", rig.cluster.api.address);
        let flags = format!("--kubeconfig {} --publish-address 203.0.113.7", config.display());
        let proxy = Postern::new(env!("CARGO_BIN_EXE_postern")).flags(&flags).start().await;
        proxy.ready().await;
        check(&rig, proxy.sockets, "https://shop.test/a?b").await;
    });
}

#[test]
fn traffic_reaches_its_backends_through_traefik() {
    in_own_network(async {
        let rig = prepare("traefik.io/gateway-controller").await;
        let flags = "--entrypoints.http.address=:80 --entrypoints.https.address=:443 --global.checknewversion=false
            --providers.kubernetesgateway.statusaddress.ip=203.0.113.7 --providers.providersthrottleduration=100ms";
        let config = rig.cluster.kubeconfig("admin", rig.cluster.api.address);
        let _traefik =
            Process::spawn(Command::new("traefik").args(flags.split_whitespace()).env("KUBECONFIG", config));
        let [http, https] = [80, 443].map(|port| (Ipv4Addr::LOCALHOST, port).into());
        check(&rig, Sockets { http, https }, "https://shop.test:443/a?b").await;
    });
}

async fn prepare(controller: &str) -> Rig {
    let cluster = Cluster::start().await;
    let rig = Rig::install(&cluster, "shop", json!({"bridge": {"allowWildcardHosts": true}})).await;
    let certificate = Certificate::new(["shop.test", "open.test"]).secret("https").in_namespace("infra");
    cluster.delete(gateway_class("shop", "")).await;
    cluster.apply((gateway_class("shop", controller), certificate, rig.gateway())).await;
    rig
}

/// `location` is how this Gateway spells a redirect to port 443.
async fn check(rig: &Rig, gateway: Sockets, location: &str) {
    let backends = ["web", "api", "next", "solver", "admin", "rest"].map(Backend::start);
    let store = rig.site("store").tls("shop", ["shop.test"]).annotate("bridge/https-redirect", true);
    let store = store
        .annotate(
            "bridge/request-headers",
            json!({"set": [{"name": "X-Env", "value": "prod"}], "remove": ["X-Debug"]}),
        )
        .annotate("bridge/response-headers", json!({"add": [{"name": "X-Shop", "value": "yes"}]}));
    let paths = ["Prefix / -> web:http", "Prefix /api -> api", "Exact /api/old -> web"];
    let with_api = |api: &str| store.clone().host("shop.test", paths.map(|path| path.replace("-> api", api)));
    let on_shop = |name, path| rig.site(name).host("shop.test", [path]);
    let booking = on_shop("booking", "ImplementationSpecific /booking(/|$)(.*) -> api");
    let canary = on_shop("canary", "Prefix /api -> next").annotate("nginx/canary", true);
    let sites = [
        with_api("-> api"),
        booking.annotate("nginx/rewrite-target", "/$2"),
        canary.annotate("nginx/canary-by-header", "x-next"),
        on_shop("solver", "ImplementationSpecific /.well-known/acme-challenge/token -> solver"),
        on_shop("admin", "Prefix /admin -> admin").annotate("nginx/auth-url", "http://auth.test/"),
        rig.site("open").host("open.test", ["Prefix / -> web"]),
        rig.plain("wild").host("*.wild.test", ["Prefix /app -> web"]).default_backend("rest"),
    ];
    rig.apply((&backends, &sites)).await;
    // For Traefik, the default would withhold the whole host.
    let replica = rig.replica("a", &["--withhold-protected=false"]).await;
    replica.reaches(r#"postern_bridge_ingresses{state="current"}"#, sites.len() as f64).await;
    let routes = replica.metric("postern_bridge_routes").await.unwrap();
    replica.reaches(r#"postern_bridge_routes{state="accepted"}"#, routes).await;
    rig.event(&sites[0], "RouteAccepted", "Gateway infra/shop (listener https)").await;
    await_status(&rig.cluster, &sites[0], json!([{"ip": "203.0.113.7"}])).await;

    // A Gateway may write its status before its table, and the last route last.
    let lines = [
        "https://shop.test/ -> web",
        "https://shop.test/api/users -> api",
        "https://shop.test/apiary -> web",
        "https://shop.test/api/old -> web",
        "https://shop.test/booking/7 -> api",
        "http://shop.test/api -> 302",
        "http://shop.test/.well-known/acme-challenge/token -> solver",
        "https://open.test/ -> web",
        "http://open.test/ -> rest",
        "http://a.wild.test/app -> web",
        "http://a.b.wild.test/app -> web",
        "http://a.wild.test/other -> rest",
    ];
    until("the Gateway to listen", async || gateway.get("https://shop.test/").try_send().await.is_ok()).await;
    for line in lines {
        gateway.expect_soon(line).await;
    }
    gateway.expect(lines).await;

    let response =
        gateway.get("https://shop.test/api/a?b=c").header("x-debug", "1").header("x-env", "mine").await;
    let echo = response.echo();
    assert_eq!(
        (&*echo.target, echo.header_values("x-env"), echo.header("x-debug")),
        ("/api/a?b=c", vec!["prod"], None)
    );
    assert_eq!(response.header("x-shop"), Some("yes"));
    assert_eq!(gateway.get("https://shop.test/booking/7?x").await.echo().target, "/7?x");
    assert_eq!(gateway.get("https://shop.test/api").header("x-next", "always").await.outcome(), "next");
    assert_eq!(gateway.get("http://shop.test/a?b").await.header("location"), Some(location));
    for path in ["/admin", "/admin/users", "/x/../admin", "//admin", "/%61dmin", "/admin;x", "/x/..;/admin"] {
        let response = gateway.get(&format!("https://shop.test{path}")).await;
        assert!(response.status >= 400, "{path} -> {}", response.outcome());
    }
    assert!(backends[4].requests().is_empty());

    rig.apply(with_api("-> next")).await;
    gateway.expect_soon("https://shop.test/api/users -> next").await;
    rig.cluster.delete(&sites[5]).await;
    gateway.expect_soon("https://open.test/ -> 404").await;
}
