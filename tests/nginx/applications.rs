//! Popular applications' Ingresses, unchanged, and the requests that each application depends on.

#[path = "../applications/mod.rs"]
mod manifests;

use testkit::{Backend, Certificate, Objects, Proxy};

use crate::dialect;
use crate::snippets::{expect, summary};

/// Over the dialect's limit of 1 MiB.
const LARGE: usize = 2 << 20;

async fn serve(objects: impl Objects) -> Proxy {
    dialect().flags("--allow-snippets").serve(objects).await
}

fn secure_backend(name: &str) -> Backend {
    Backend::start_tls(name, &Certificate::new(["self-signed.test"]))
}

/// Checks that a large body reaches this backend whole, with its target unchanged.
async fn expect_upload(proxy: &Proxy, origin: &str, target: &str, backend: &str) {
    let echo = proxy.request("PUT", &format!("{origin}{target}")).body(vec![0; LARGE]).await.echo();
    assert_eq!((&*echo.backend, &*echo.target, echo.body_bytes), (backend, target, LARGE));
}

fn answer_with(backend: &Backend, status: u16, headers: &[(&str, &str)]) {
    backend.behave(|behaviour| {
        behaviour.status = Some(status);
        behaviour.headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    });
}

#[tokio::test]
async fn all_of_them_load_together_without_an_error() {
    let proxy = dialect().flags("--allow-snippets --enable-ssl-passthrough").serve(manifests::all()).await;
    proxy.expect(["http://vault.test/ -> vault-active", "http://unknown.test/ -> 401"]).await;
    // Lines are written a moment later, and a table's diagnostics come before it.
    proxy.process.logged("table applied").await;
    let log = proxy.process.stderr();
    for code in ["route_closed", "unknown_annotation", "unsupported_annotation", "invalid_path"] {
        assert!(!log.contains(code), "{log}");
    }
    // It has no `/` to pass through to, which ingress-nginx needs too.
    let invalid: Vec<_> = log.lines().filter(|line| line.contains("invalid_annotation")).collect();
    assert!(matches!(invalid[..], [only] if only.contains("shop/dashboard")), "{log}");
}

#[tokio::test]
async fn argo_cd_gets_its_own_tls_and_grpc_with_a_port_in_the_host() {
    let own = Certificate::new(["argocd.test"]);
    let server = Backend::start_tls("argocd-server", &own);
    let objects = (manifests::argo_cd(), &server);
    let proxy = dialect().flags("--enable-ssl-passthrough").serve(&objects).await;
    let response = proxy.get("https://argocd.test:443/api/v1/repositories/a%2Fb").h2().await;
    assert!(response.shows(&own) && response.outcome() == "argocd-server");
    expect(&proxy, &["http://argocd.test/login -> 308 https://argocd.test/login"]).await;

    let call = proxy.request("POST", "https://grpc.argocd.test:443/version.VersionService/Version").h2();
    let echo = call.header("content-type", "application/grpc").header("te", "trailers").await.echo();
    assert_eq!((&*echo.backend, &*echo.version), ("argocd-grpc", "HTTP/2.0"));

    let without_flag = serve(&objects).await;
    expect(&without_flag, &["https://argocd.test/api/a%2Fb -> argocd-server /api/a%2Fb"]).await;
}

#[tokio::test]
async fn argo_rollouts_steers_by_header_and_weight_under_the_stable_ingresss_settings() {
    let mut objects = manifests::argo_rollouts();
    let mut proxy = serve(&objects).await;
    let preview = proxy.request("POST", "http://rollout.test/").header("x-canary", "preview");
    let echo = preview.clone().await.echo();
    assert_eq!((&*echo.backend, echo.header("host")), ("rollout-canary", Some("inner.test")));
    assert_eq!(preview.body(vec![0; 1025]).await.status, 413);
    assert_eq!(
        proxy.get("http://rollout.test/").header("x-canary", "always").await.outcome(),
        "rollout-stable"
    );

    objects[1]["metadata"]["annotations"]["nginx.ingress.kubernetes.io/canary-weight"] = "100".into();
    proxy.apply(&objects).await;
    proxy.expect(["http://rollout.test/ -> rollout-canary"]).await;
}

#[tokio::test]
async fn authelia_hears_the_original_request_and_names_the_user() {
    let proxy = serve(manifests::authelia()).await;
    let (portal, request) = (proxy.backend("authelia"), proxy.request("POST", "https://wiki.test/edit?p=1"));
    answer_with(portal, 401, &[]);
    assert_eq!(
        summary(&request.clone().await),
        "302 https://authelia.test?rm=POST&rd=https://wiki.test%2Fedit%3Fp%3D1"
    );
    let asked = portal.requests().remove(0);
    assert_eq!((&*asked.method, &*asked.target), ("GET", "/api/authz/auth-request"));
    assert_eq!(asked.header("x-original-url"), Some("https://wiki.test/edit?p=1"));
    assert_eq!(asked.header("x-original-method"), Some("POST"));

    answer_with(portal, 200, &[("remote-user", "kim")]);
    let echo = request.header("remote-groups", "admins").await.echo();
    assert_eq!((&*echo.backend, echo.header("remote-user")), ("wiki", Some("kim")));
    assert_eq!(echo.header("remote-groups"), None);
}

#[tokio::test]
async fn cert_managers_solver_answers_through_its_allow_list_and_past_the_redirect() {
    let proxy = serve(manifests::cert_manager()).await;
    let solved = format!("http://issuing.test{0} -> solver {0}", manifests::ACME_CHALLENGE);
    expect(&proxy, &[&solved, "http://issuing.test/a -> 308 https://issuing.test/a"]).await;
}

#[tokio::test]
async fn flagger_steers_its_canary_and_finds_it_in_the_metrics() {
    let proxy = dialect().flags("--nginx-metrics").serve(manifests::flagger()).await;
    let get = || proxy.get("http://podinfo.test/");
    assert_eq!(get().await.outcome(), "podinfo");
    assert_eq!(get().header("cookie", "canary=always").await.outcome(), "podinfo-canary");
    let failed = get().header("user-agent", "Gecko Firefox/140").header("x-echo-status", 500).await;
    assert_eq!(failed.outcome(), "podinfo-canary");

    let labels = r#"namespace="shop",ingress="podinfo",canary="shop-podinfo-canary-80""#;
    for (series, more, count) in [
        ("requests", r#",status="200""#, 1.0),
        ("requests", r#",status="500""#, 1.0),
        ("response_duration_seconds_count", "", 2.0),
    ] {
        proxy
            .metric(&format!("nginx_ingress_controller_{series}{{{labels}{more}}}"), |found| found == count)
            .await;
    }
    let sum = format!("nginx_ingress_controller_response_duration_seconds_sum{{{labels}}}");
    assert!(proxy.metrics().await.get(&sum).is_some());
}

#[tokio::test]
async fn gitlab_takes_pushes_and_streams_its_registrys_layers() {
    let proxy = serve(manifests::gitlab()).await;
    expect_upload(&proxy, "https://gitlab.test", "/api/v4/projects/a%2Fb/uploads", "gitlab-webservice").await;
    for (host, framing) in [("gitlab.test", r#"["content-length","2"]"#), ("registry.gitlab.test", "chunked")]
    {
        let mut raw = proxy.get(&format!("https://{host}/")).raw().await.unwrap();
        raw.send(format!("PATCH /v2/ HTTP/1.1\r\nHost: {host}\r\nTransfer-Encoding: chunked\r\n\r\n")).await;
        raw.send("2\r\nab\r\n0\r\n\r\n").await;
        let response = raw.read_until("\"body_bytes\":2").await;
        assert!(response.contains(framing), "{response}");
    }
}

#[tokio::test]
async fn grafanas_pattern_works_on_a_prefix_path() {
    let lines = [
        "http://grafana.test/grafana -> grafana /",
        "http://grafana.test/grafana/d/home?from=now-1h -> grafana /d/home?from=now-1h",
    ];
    expect(&serve(manifests::grafana()).await, &lines).await;
}

#[tokio::test]
async fn harbor_splits_its_paths_and_takes_large_layers() {
    let proxy = serve(manifests::harbor()).await;
    let lines = [
        "https://harbor.test/v2/ -> harbor-core /v2/",
        "https://harbor.test/v2 -> 301 https://harbor.test/v2/",
        "https://harbor.test/api/v2.0/repositories/a%252Fb -> harbor-core /api/v2.0/repositories/a%252Fb",
        "https://harbor.test/c/login -> harbor-core /c/login",
        "https://harbor.test/configs -> harbor-portal /configs",
        "http://harbor.test/service/token -> 308 https://harbor.test/service/token",
    ];
    expect(&proxy, &lines).await;
    expect_upload(&proxy, "https://harbor.test", "/v2/a/blobs/uploads/1?digest=sha256%3Aab", "harbor-core")
        .await;
}

#[tokio::test]
async fn immich_takes_large_uploads_on_a_path_without_a_type() {
    expect_upload(&serve(manifests::immich()).await, "http://immich.test", "/api/assets", "immich").await;
}

#[tokio::test]
async fn jellyfin_gets_every_path_its_ranges_and_its_upgrades() {
    let proxy = serve(manifests::jellyfin()).await;
    let echo = proxy.get("http://jellyfin.test/Videos/1/stream").header("range", "bytes=5-").await.echo();
    assert_eq!((&*echo.target, echo.header("range")), ("/Videos/1/stream", Some("bytes=5-")));
    let socket = proxy.get("http://jellyfin.test/socket").header("connection", "upgrade");
    assert_eq!(socket.header("upgrade", "websocket").await.echo().header("upgrade"), Some("websocket"));
}

#[tokio::test]
async fn keycloak_hides_its_metrics_and_console_and_sends_large_cookies() {
    let proxy = serve(manifests::keycloak()).await;
    let lines = [
        "http://keycloak.test/auth/realms/main/account -> keycloak /auth/realms/main/account",
        "http://keycloak.test/auth/realms/main/METRICS -> 403",
        "http://keycloak.test/auth/admin/master/console -> 403",
        "http://keycloak.test/auth/admin;x/master/console -> 400",
    ];
    expect(&proxy, &lines).await;
    let cookie = format!("session={}", "a".repeat(32 << 10));
    answer_with(proxy.backend("keycloak"), 200, &[("set-cookie", &cookie)]);
    assert_eq!(proxy.get("http://keycloak.test/auth/").await.header("set-cookie"), Some(&*cookie));
}

#[tokio::test]
async fn keycloaks_and_nextclouds_hidden_paths_stay_hidden_while_snippets_are_off() {
    let proxy = dialect().serve((manifests::keycloak(), manifests::nextcloud())).await;
    let lines =
        ["http://keycloak.test/auth/realms/a/metrics -> 503", "http://nextcloud.test/config/x -> 503"];
    proxy.expect(lines).await;
}

#[tokio::test]
async fn the_kubernetes_dashboard_is_served_under_a_sub_path_over_tls() {
    let dashboard = secure_backend("dashboard");
    let lines = [
        "https://dashboard.test/dashboard -> dashboard /",
        "https://dashboard.test/dashboard/api/v1/pod?page=1 -> dashboard /api/v1/pod?page=1",
        "http://dashboard.test/dashboard/x -> 308 https://dashboard.test/dashboard/x",
    ];
    expect(&serve((manifests::kubernetes_dashboard(), &dashboard)).await, &lines).await;
}

#[tokio::test]
async fn longhorn_asks_any_host_for_an_apache_md5_password() {
    let proxy = serve(manifests::longhorn()).await;
    let request = proxy.request("POST", "http://192.0.2.7/v1/backingimages");
    let refused = request.clone().header("authorization", "Basic YWRtaW46eA==").await;
    assert_eq!(refused.status, 401);
    assert!(refused.header("www-authenticate").unwrap().starts_with("Basic realm=\"Authentication Required"));
    let echo =
        request.header("authorization", manifests::LONGHORN_CREDENTIALS).body(vec![0; LARGE]).await.echo();
    assert_eq!((&*echo.backend, echo.body_bytes, echo.header("authorization")), ("longhorn", LARGE, None));
}

#[tokio::test]
async fn minios_rewrite_to_its_own_path_leaves_signed_requests_alone() {
    let minio = secure_backend("minio");
    let proxy = serve((manifests::minio(), &minio)).await;
    expect_upload(&proxy, "http://minio.test:9000", "/bucket/a%2Bb//c%3D?partNumber=1", "minio").await;
    assert_eq!(minio.requests()[0].header("host"), Some("minio.test:9000"));
}

#[tokio::test]
async fn nextcloud_keeps_its_discovery_urls_and_hides_its_files() {
    let proxy = serve(manifests::nextcloud()).await;
    let lines = [
        "http://nextcloud.test/.well-known/webfinger?resource=a -> nextcloud /index.php/.well-known/webfinger?resource=a",
        "http://nextcloud.test/.well-known/host-meta -> nextcloud /public.php?service=host-meta",
        "http://nextcloud.test/.well-known/caldav -> 301 http://nextcloud.test/remote.php/dav",
        "http://nextcloud.test/config/config.php -> 403",
        "http://nextcloud.test/apps/..//%64ata/kim -> 403",
        "http://nextcloud.test/occ -> 403",
        "http://nextcloud.test/robots.txt -> 404",
        "http://office.nextcloud.test/cool/https%3A%2F%2Fa%2F1/ws -> collabora /cool/https%3A%2F%2Fa%2F1/ws",
    ];
    expect(&proxy, &lines).await;
    expect_upload(&proxy, "http://nextcloud.test", "/remote.php/dav/files/kim/a%20b", "nextcloud").await;

    let request = proxy.request("PROPFIND", "http://nextcloud.test/remote.php/dav");
    let response = request.header("x-echo-header", "x-powered-by: PHP").await;
    assert_eq!((&*response.echo().method, response.header("x-powered-by")), ("PROPFIND", None));
    assert_eq!(response.header("access-control-allow-headers"), Some("X-Forwarded-For"));
    assert!(response.header("set-cookie").unwrap().starts_with("INGRESSCOOKIE="));
}

#[tokio::test]
async fn oauth2_proxy_guards_the_host_that_it_is_served_on() {
    let proxy = serve(manifests::oauth2_proxy()).await;
    let auth = proxy.backend("oauth2-proxy");
    answer_with(auth, 401, &[]);
    let lines = [
        "https://oauth.test/a?b=1 -> 302 https://oauth.test/oauth2/start?rd=%2Fa%3Fb%3D1",
        "https://oauth.test/older -> 302 https://oauth.test/oauth2/start?rd=https://oauth.test/older",
        "https://oauth.test/oauth2/start -> oauth2-proxy /oauth2/start",
    ];
    expect(&proxy, &lines).await;
    assert_eq!(auth.requests()[0].target, "/oauth2/auth");

    let cookie = format!("_oauth2_proxy={}", "a".repeat(16 << 10));
    answer_with(auth, 202, &[("x-auth-request-email", "kim@a.test"), ("set-cookie", &cookie)]);
    let response = proxy.get("https://oauth.test/a").header("cookie", &cookie).await;
    assert_eq!(response.echo().header("x-auth-request-email"), Some("kim@a.test"));
    assert_eq!(response.header("set-cookie"), Some(&*cookie));
}

#[tokio::test]
async fn ranchers_rule_without_a_path_takes_everything_and_is_not_redirected() {
    let proxy = serve(manifests::rancher()).await;
    let echo = proxy.get("http://rancher.test/dashboard/").await.echo();
    assert_eq!((&*echo.target, echo.header("x-api-host")), ("/dashboard/", Some("rancher.test")));
}

#[tokio::test]
async fn vault_follows_its_active_node() {
    let (first, second) = (Backend::start("vault-0"), Backend::start("vault-1"));
    let active =
        |node: &Backend| (manifests::vault(), testkit::service("vault-active").endpoint(node.address));
    let mut proxy = serve(active(&first)).await;
    assert_eq!(proxy.request("LIST", "http://vault.test/v1/secret/").await.outcome(), "vault-0");
    proxy.apply(active(&second)).await;
    proxy.expect(["http://vault.test/v1/sys/health -> vault-1"]).await;
}
