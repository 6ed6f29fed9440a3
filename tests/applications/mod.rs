//! Ingresses in the shape that 18 popular applications ship or document, written for ingress-nginx.
//!
//! Each function gives the Ingresses and the Secrets that they need, on a host of its own. None names a class,
//! a Service's endpoints or an address, so any suite can serve or convert them.

use testkit::{Certificate, Ingress, Objects, Value, ingress, secret};

/// Longhorn's, for `admin:opensesame`.
pub const LONGHORN_CREDENTIALS: &str = "Basic YWRtaW46b3BlbnNlc2FtZQ==";
pub const ACME_CHALLENGE: &str = "/.well-known/acme-challenge/tok-en_1";

pub fn all() -> Vec<Value> {
    let applications = [
        argo_cd,
        argo_rollouts,
        authelia,
        cert_manager,
        flagger,
        gitlab,
        grafana,
        harbor,
        immich,
        jellyfin,
        keycloak,
        kubernetes_dashboard,
        longhorn,
        minio,
        nextcloud,
        oauth2_proxy,
        rancher,
        vault,
    ];
    applications.iter().flat_map(|application| application()).collect()
}

/// Passthrough needs `--enable-ssl-passthrough`. The second Ingress is the documented way without it.
pub fn argo_cd() -> Vec<Value> {
    let annotations =
        [("force-ssl-redirect", "true"), ("ssl-passthrough", "true"), ("backend-protocol", "HTTPS")];
    let web = annotated("argocd", &annotations).host("argocd.test", ["Prefix / -> argocd-server"]);
    let grpc = annotated("argocd-grpc", &[("backend-protocol", "GRPC")]);
    (web, secured(grpc, "grpc.argocd.test", &["Prefix / -> argocd-grpc"])).objects()
}

pub fn argo_rollouts() -> Vec<Value> {
    let annotations = [
        ("canary", "true"),
        ("canary-weight", "0"),
        ("canary-by-header", "X-Canary"),
        ("canary-by-header-value", "preview"),
    ];
    let stable = annotated("rollout", &[("proxy-body-size", "1k"), ("upstream-vhost", "inner.test")]);
    let canary =
        annotated("rollout-canary", &annotations).host("rollout.test", ["Prefix / -> rollout-canary"]);
    (stable.host("rollout.test", ["Prefix / -> rollout-stable"]), canary).objects()
}

pub fn authelia() -> Vec<Value> {
    let annotations = [
        ("auth-method", "GET"),
        ("auth-url", "https://authelia.test/api/authz/auth-request"),
        ("auth-signin", "https://authelia.test?rm=$request_method"),
        ("auth-response-headers", "Remote-User,Remote-Name,Remote-Groups,Remote-Email"),
    ];
    let portal = secured(ingress("authelia"), "authelia.test", &["Prefix / -> authelia"]);
    (portal, secured(annotated("wiki", &annotations), "wiki.test", &["Prefix / -> wiki"])).objects()
}

/// A solver beside an application whose certificate is not issued yet.
pub fn cert_manager() -> Vec<Value> {
    let solver = annotated("cm-acme-http-solver", &[("whitelist-source-range", "0.0.0.0/0,::/0")]);
    let solver = solver.host("issuing.test", [format!("Exact {ACME_CHALLENGE} -> solver")]);
    let site = annotated("issuing", &[("force-ssl-redirect", "true")]).tls("unissued", ["issuing.test"]);
    (site.host("issuing.test", ["Prefix / -> issuing"]).created(1), solver.created(2)).objects()
}

/// The canary is a clone of the main Ingress, annotations and all.
pub fn flagger() -> Vec<Value> {
    let shared = [("proxy-read-timeout", "120")];
    let canary = annotated("podinfo-canary", &shared)
        .annotate("nginx/canary", true)
        .annotate("nginx/canary-weight", 0)
        .annotate("nginx/canary-by-cookie", "canary")
        .annotate("nginx/canary-by-header", "user-agent")
        .annotate("nginx/canary-by-header-pattern", ".*Firefox.*");
    let main = annotated("podinfo", &shared).host("podinfo.test", ["Prefix / -> podinfo"]);
    (main, canary.host("podinfo.test", ["Prefix / -> podinfo-canary"])).objects()
}

pub fn gitlab() -> Vec<Value> {
    let common = [("proxy-connect-timeout", "15"), ("service-upstream", "true")];
    let web = annotated("gitlab-webservice", &common)
        .annotate("nginx/proxy-body-size", "512m")
        .annotate("nginx/proxy-read-timeout", 600);
    let registry = annotated("gitlab-registry", &common)
        .annotate("nginx/proxy-body-size", 0)
        .annotate("nginx/proxy-read-timeout", 900)
        .annotate("nginx/proxy-request-buffering", "off")
        .annotate("nginx/proxy-buffering", "off");
    let web = secured(web, "gitlab.test", &["Prefix / -> gitlab-webservice"]);
    (web, secured(registry, "registry.gitlab.test", &["Prefix / -> gitlab-registry"])).objects()
}

pub fn grafana() -> Vec<Value> {
    let grafana = annotated("grafana", &[("rewrite-target", "/$1"), ("use-regex", "true")]);
    grafana.host("grafana.test", ["Prefix /grafana/?(.*) -> grafana"]).objects()
}

pub fn harbor() -> Vec<Value> {
    let harbor = annotated("harbor", &[("ssl-redirect", "true"), ("proxy-body-size", "0")])
        .annotate("ingress.kubernetes.io/ssl-redirect", true)
        .annotate("ingress.kubernetes.io/proxy-body-size", 0);
    let paths = [
        "Prefix /api/ -> harbor-core",
        "Prefix /service/ -> harbor-core",
        "Prefix /v2/ -> harbor-core",
        "Prefix /c/ -> harbor-core",
        "Prefix / -> harbor-portal",
    ];
    secured(harbor, "harbor.test", &paths)
}

pub fn immich() -> Vec<Value> {
    untyped(annotated("immich", &[("proxy-body-size", "0")]).host("immich.test", ["Prefix / -> immich"]))
        .objects()
}

pub fn jellyfin() -> Vec<Value> {
    ingress("jellyfin").host("jellyfin.test", ["ImplementationSpecific / -> jellyfin"]).objects()
}

pub fn keycloak() -> Vec<Value> {
    let snippet = "location ~* /auth/realms/[^/]+/metrics {\n    return 403;\n}\n";
    let public = annotated("keycloak", &[("proxy-buffer-size", "128k"), ("server-snippet", snippet)]);
    let console = annotated("keycloak-console", &[("whitelist-source-range", "192.0.2.0/24")]);
    let console = console.host("keycloak.test", ["Prefix /auth/admin/ -> keycloak"]);
    (public.host("keycloak.test", ["Prefix /auth/ -> keycloak"]), console).objects()
}

pub fn kubernetes_dashboard() -> Vec<Value> {
    let annotations = [
        ("backend-protocol", "HTTPS"),
        ("ssl-passthrough", "true"),
        ("ssl-redirect", "true"),
        ("rewrite-target", "/$2"),
    ];
    let paths = ["ImplementationSpecific /dashboard(/|$)(.*) -> dashboard"];
    secured(annotated("dashboard", &annotations), "dashboard.test", &paths)
}

pub fn longhorn() -> Vec<Value> {
    let annotations = [
        ("auth-type", "basic"),
        ("auth-secret", "longhorn-users"),
        ("auth-realm", "Authentication Required "),
        ("ssl-redirect", "false"),
        ("proxy-body-size", "10000m"),
    ];
    let users = secret("longhorn-users", [("auth", "admin:$apr1$longhorn$2rxIU9Cy74JZiyCeE6x3H/\n")]);
    (annotated("longhorn", &annotations).host("", ["Prefix / -> longhorn"]), users).objects()
}

pub fn minio() -> Vec<Value> {
    let annotations = [
        ("backend-protocol", "HTTPS"),
        ("proxy-ssl-verify", "off"),
        ("proxy-body-size", "0"),
        ("rewrite-target", "/"),
        ("server-snippet", "client_max_body_size 0;\n"),
    ];
    untyped(annotated("minio", &annotations).host("minio.test", ["Prefix / -> minio"])).objects()
}

pub fn nextcloud() -> Vec<Value> {
    let snippet = r"
        server_tokens off;
        proxy_hide_header X-Powered-By;
        rewrite ^/.well-known/webfinger /index.php/.well-known/webfinger last;
        rewrite ^/.well-known/host-meta /public.php?service=host-meta last;
        location = /.well-known/caldav {
          return 301 $scheme://$host/remote.php/dav;
        }
        location = /robots.txt {
          allow all;
          log_not_found off;
          access_log off;
        }
        location ~ ^/(?:config|data|lib)/ {
          deny all;
        }
        location ~ ^/(?:occ|console) {
          deny all;
        }";
    let annotations = [
        ("proxy-body-size", "4G"),
        ("server-snippet", snippet),
        ("affinity", "cookie"),
        ("enable-cors", "true"),
        ("cors-allow-headers", "X-Forwarded-For"),
    ];
    let office =
        ingress("collabora").host("office.nextcloud.test", ["ImplementationSpecific / -> collabora"]);
    (annotated("nextcloud", &annotations).host("nextcloud.test", ["Prefix / -> nextcloud"]), office).objects()
}

/// The second protected Ingress spells its URLs as the older examples do.
pub fn oauth2_proxy() -> Vec<Value> {
    let protected = |name: &str, host: &str, back: &str| {
        annotated(name, &[("auth-response-headers", "X-Auth-Request-Email"), ("proxy-buffer-size", "256k")])
            .annotate("nginx/proxy-buffers-number", 4)
            .annotate("nginx/proxy-busy-buffers-size", "256k")
            .annotate("nginx/force-ssl-redirect", true)
            .annotate("nginx/auth-url", format!("https://{host}/oauth2/auth"))
            .annotate("nginx/auth-signin", format!("https://{host}/oauth2/start?rd={back}"))
    };
    let app =
        protected("guarded", "$host", "$escaped_request_uri").host("oauth.test", ["Prefix / -> guarded"]);
    let older = protected("older", "$best_http_host", "$scheme://$host$request_uri");
    let proxy = secured(ingress("oauth2-proxy"), "oauth.test", &["Prefix /oauth2 -> oauth2-proxy"]);
    (app, older.host("oauth.test", ["Prefix /older -> guarded"]), proxy).objects()
}

pub fn rancher() -> Vec<Value> {
    let annotations = [
        ("proxy-connect-timeout", "30"),
        ("proxy-read-timeout", "1800"),
        ("proxy-send-timeout", "1800"),
        ("ssl-redirect", "false"),
        ("configuration-snippet", "more_set_input_headers \"X-Api-Host: $host\";\n"),
    ];
    secured(annotated("rancher", &annotations), "rancher.test", &["ImplementationSpecific -> rancher"])
}

pub fn vault() -> Vec<Value> {
    ingress("vault").host("vault.test", ["Prefix / -> vault-active"]).objects()
}

fn annotated(name: &str, annotations: &[(&str, &str)]) -> Ingress {
    let annotate = |so_far: Ingress, (key, value): &(_, _)| so_far.annotate(&format!("nginx/{key}"), value);
    annotations.iter().fold(ingress(name), annotate)
}

/// With a rule and a certificate for the host.
fn secured(ingress: Ingress, host: &str, paths: &[&str]) -> Vec<Value> {
    (ingress.tls(host, [host]).host(host, paths), Certificate::new([host]).secret(host)).objects()
}

/// Without the type of its only path, as manifests from before that field have it.
fn untyped(mut ingress: Ingress) -> Ingress {
    ingress.0["spec"]["rules"][0]["http"]["paths"][0].as_object_mut().unwrap().remove("pathType");
    ingress
}
