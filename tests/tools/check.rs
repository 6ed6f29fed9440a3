//! `check`: what it finds, what it leaves alone, and what it never prints.

use testkit::{Certificate, Objects, Value, ingress, ingress_class, json, secret, service};

use crate::command::{run, run_on, run_on_text};
use crate::manual;

const NGINX: &str = "--dialect ingress-nginx";

#[test]
fn the_manual_shows_real_output() {
    let line = "check --manifests docs/examples/store.yaml --dialect ingress-nginx";
    let ran = run(line);
    assert_eq!(ran.status, 1);
    manual::shows("docs/checking.md", line, &ran.stdout);
}

#[test]
fn the_exit_status_tells_fine_from_findings_from_failure() {
    let site = |path: &str| ingress("site").host("a.test", [path]);
    let statuses = |path| ["check", "check --strict"].map(|line| run_on(site(path), line).status);
    assert_eq!(statuses("Prefix / -> web"), [0, 0]);
    assert_eq!(statuses("Prefix /.* -> web"), [0, 1]);
    assert_eq!(statuses("ImplementationSpecific /( -> web"), [1, 1]);
    assert_eq!(run("check --manifests no-such-folder").status, 2);

    let broken = run_on_text("kind: Secret\nstringData: {password: [hunter2\n", "check -o json");
    assert_eq!((broken.status, &broken.json()["diagnostics"][0]["code"]), (2, &json!("broken_file")));
    assert!(!broken.stdout.contains("hunter2"), "{broken:?}");
    assert_eq!(found(service("web"), ""), ["nothing_to_check"]);
}

#[test]
fn a_kind_that_the_files_lack_is_one_note() {
    let site = ingress("site").host("a.test", ["Prefix /a -> a", "Prefix /b -> b"]).tls("tls", ["a.test"]);
    let site = site.annotate("nginx/auth-type", "basic").annotate("nginx/auth-secret", "users");
    let notes = |report: Value| {
        assert_eq!(report["diagnostics"], json!([]));
        Vec::from_iter(report["notes"].as_array().unwrap().iter().map(|note| note["code"].clone()))
    };
    assert_eq!(notes(report(&site, "")), ["services_not_seen", "secrets_not_seen"]);
    assert_eq!(
        notes(report((&site, service("a"), service("b")), NGINX)),
        ["endpoints_not_seen", "secrets_not_seen"]
    );
    assert_eq!(
        found((&site, service("a"), secret("other", [])), ""),
        ["route_closed site", "missing_service site", "missing_secret site"]
    );
}

#[test]
fn a_service_with_nowhere_to_send_is_told_apart_by_cause() {
    let address = "10.0.0.1:8080".parse().unwrap();
    let site =
        ingress("site").host("a.test", ["a", "b", "c", "d"].map(|name| format!("Prefix /{name} -> {name}")));
    let services = [
        service("a"),
        service("b").slice("web", address, json!({"ready": true})),
        service("c").endpoint_with(address, json!({"ready": false})),
        service("d").endpoint(address),
    ];
    let report = report((site, services), "");
    assert_eq!(codes(&report), ["no_endpoints site", "port_not_offered site", "no_endpoints site"]);
    assert!(cause(&report, 2).contains("`c` has 1 endpoint, and none is ready"), "{report}");
}

#[test]
fn a_path_is_shadowed_only_when_a_pattern_takes_all_of_it() {
    let shadowed = |pattern: &str, path: &str| {
        let paths = [format!("ImplementationSpecific {pattern} -> a"), format!("{path} -> b")];
        found(ingress("site").host("a.test", paths), "") == ["shadowed_path site"]
    };
    assert!(shadowed("/(api|rest|graph)/.*", "Prefix /api/v1"));
    assert!(shadowed("/(api|rest|graph)$", "Exact /api"));
    assert!(!shadowed("/(api|rest|graph)$", "Prefix /api"));
    assert!(!shadowed("/(api|rest|graph)/.*", "Prefix /api"));
    assert!(!shadowed("/api/v1(?!/admin)", "Prefix /api/v1"));
    assert!(!shadowed("/api/v1(/[^x]|/?$)", "Prefix /api/v1"));
}

#[test]
fn a_path_that_takes_another_namespaces_protected_requests_is_reported() {
    let list = "nginx/whitelist-source-range";
    let guarded =
        |host| ingress("guarded").host(host, ["Prefix /admin -> a"]).annotate(list, "10.0.0.0/8").created(2);
    let other = |path: &str| {
        ingress("other").namespace("other").host("x.a.test", [format!("{path} -> b")]).created(1)
    };
    for flags in ["--share-host *", NGINX] {
        let is_reported =
            |host, other| found((guarded(host), other), flags).contains(&"shadowed_protection other".into());
        assert!(is_reported("x.a.test", other("Prefix /admin/users")), "{flags}");
        assert!(is_reported("x.a.test", other("Prefix /admin")), "{flags}");
        assert!(
            is_reported("x.a.test", other("Prefix /(admin|office)").annotate("nginx/use-regex", true)),
            "{flags}"
        );
        assert!(is_reported("*.a.test", other("Prefix /")), "{flags}");
        assert!(!is_reported("x.a.test", other("Prefix /")), "{flags}");
        assert!(!is_reported("x.a.test", other("Prefix /administrator")), "{flags}");
        assert!(!is_reported("x.a.test", other("Prefix /admin/users").namespace("shop")), "{flags}");
        assert!(
            !is_reported("x.a.test", other("Prefix /admin/users").annotate(list, "10.0.0.0/8")),
            "{flags}"
        );
    }
}

#[test]
fn regex_mode_is_reported_with_its_culprit_and_its_bystanders() {
    let site = ingress("site").class("nginx").host("a.test", ["Prefix / -> web", "Prefix /signup -> web"]);
    let app = ingress("app").class("nginx").annotate("nginx/rewrite-target", "/$2");
    let app = app.host("a.test", ["ImplementationSpecific /app(/|$)(.*) -> app", "Prefix /health -> app"]);
    let hosts = json!([{
        "host": "a.test",
        "caused_by": [{"object": "Ingress shop/app", "annotation": "rewrite-target"}],
        "widened": [{"object": "Ingress shop/site", "path": "/signup"}],
    }]);
    let asked = report((&site, &app), NGINX);
    assert_eq!(codes(&asked), ["widened_path site", "missing_capture app"]);
    assert!(cause(&asked, 0).contains("`/SIGNUP` and `/signup-x`"), "{asked}");
    assert_eq!(asked["ingress_nginx"]["regex_hosts"], hosts);

    let unasked = report((&site, &app), "");
    assert_eq!(codes(&unasked), ["missing_capture app"]);
    assert_eq!(unasked["ingress_nginx"]["regex_hosts"], hosts);
    assert_eq!(unasked["ingress_nginx"]["needs_dialect_flag"], true);
}

#[test]
fn a_regex_that_is_matched_literally_is_reported() {
    let site = |path: &str| ingress("site").host("a.test", [format!("{path} -> web")]);
    assert_eq!(found(site("Prefix /api/*"), ""), ["literal_regex site"]);
    assert_eq!(found(site("ImplementationSpecific /api/(.*)"), NGINX), ["literal_regex site"]);
    assert_eq!(found(site("ImplementationSpecific /api/(.*)"), ""), [""; 0]);
    assert_eq!(found(site("Prefix /c++/$metadata"), ""), [""; 0]);
}

#[test]
fn certificates_are_judged_by_their_dates_and_names() {
    const DAY: std::time::Duration = std::time::Duration::from_secs(24 * 60 * 60);
    let judge = |name, days_used, days_left| {
        let mut params = Certificate::params([name]);
        let now = rcgen::date_time_ymd(1970, 1, 1) + std::time::UNIX_EPOCH.elapsed().unwrap();
        (params.not_before, params.not_after) = (now - DAY * days_used, now + DAY * days_left - DAY / 2);
        let certificate = Certificate::self_signed(&params, &rcgen::KeyPair::generate().unwrap());
        let site = ingress("site").host("a.test", ["Prefix / -> web"]).tls("tls", ["a.test"]);
        found((site, certificate.secret("tls")), "")
    };
    assert_eq!(judge("a.test", 60, 30), [""; 0]);
    assert_eq!(judge("a.test", 2, 4), [""; 0]);
    assert_eq!(judge("a.test", 80, 10), ["certificate_expiring tls"]);
    assert_eq!(judge("a.test", 90, 0), ["certificate_expired tls"]);
    assert_eq!(judge("b.test", 60, 30), ["certificate_names site"]);
}

#[test]
fn an_ingress_of_no_class_is_a_warning_and_one_of_another_class_a_note() {
    let site = |name| ingress(name).host(&format!("{name}.test"), ["Prefix / -> web"]);
    let classes =
        [ingress_class("postern", testkit::CONTROLLER, false), ingress_class("other", "x.test/y", false)];
    let sites = [site("a").class("postern"), site("b").class("other"), site("c").class("gone"), site("d")];
    let report = report((classes, sites), "");
    assert_eq!(codes(&report), ["unclaimed_ingress c", "unclaimed_ingress d"]);
    assert_eq!(report["notes"][1]["text"], "1 Ingress of another class was not checked: 1 of `other`");
    assert_eq!((&report["ingresses"], &report["ingress_nginx"]), (&json!(1), &Value::Null));
}

#[test]
fn a_misspelt_name_or_prefix_gets_a_suggestion() {
    let fix = |key| {
        let site = ingress("site").host("a.test", ["Prefix / -> web"]).annotate(key, "true");
        report(site, "")["diagnostics"][0]["fix"].clone()
    };
    assert_eq!(fix("nginx/use-regexp"), "write `use-regex`, if that was meant");
    assert_eq!(fix("ngnix.ingress.kubernetes.io/use-regex"), "write `nginx.ingress.kubernetes.io/use-regex`");
    assert_eq!(fix("haproxy.ingress.kubernetes.io/use-regex"), Value::Null);
}

#[test]
fn an_ingress_does_not_work_unchanged_when_another_closes_its_host() {
    let site = |name, host| ingress(name).host(host, [format!("Prefix /{name} -> web")]);
    let closer = site("a", "a.test").annotate("nginx/server-snippet", "deny all;");
    let summary = &report([closer, site("b", "a.test"), site("c", "c.test")], NGINX)["ingress_nginx"];
    assert_eq!((&summary["ingresses"], &summary["unchanged"]), (&json!(3), &json!(1)));
    assert_eq!(summary["needs"][1]["fix"], "mend Ingress shop/a, which closes all of `a.test`");
}

#[test]
fn no_secret_or_header_value_is_printed_however_the_file_is_laid_out() {
    let block = r#"
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: block
  annotations:
    postern.ingress.kubernetes.io/request-headers: '{"set": {"x-key": "hunter2"'
    postern.ingress.kubernetes.io/request-header: hunter2
    nginx.ingress.kubernetes.io/configuration-snippet: proxy_set_header X-Key hunter2;
  token: hunter2
spec:
  rules:
    - http:
        paths:
          - path: /a/* # hunter2
            pathType: Prefix
            backend: {service: {name: web, port: {number: 80}}}
---
{stringData: {name: hunter2}, apiVersion: v1, kind: Secret, metadata: {name: twice}}
---
{stringData: {name: hunter2}, apiVersion: v1, kind: Secret, metadata: {name: twice}}
"#;
    let one_line = ingress("line").host("b.test", ["Prefix /b/* -> web"]);
    let one_line =
        one_line.annotate("postern/request-headers", json!({"set": [{"name": "x-key", "value": "hunter2"}]}));
    let text = block.to_owned() + &testkit::documents(one_line);
    let utf16 = Vec::from_iter(
        format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes),
    );
    let plain = run_on_text(&text, "check");
    assert!(!plain.stdout.contains("hunter2"), "{}", plain.stdout);
    assert!(
        plain.stdout.contains(" 8 | postern.ingress.kubernetes.io/request-header: ...\n"),
        "{}",
        plain.stdout
    );
    assert!(plain.stdout.contains("15 | - path: /a/*\n"), "{}", plain.stdout);
    assert_eq!(run_on_text(utf16, "check").stdout, plain.stdout);
    assert!(!run_on_text(&text, "check -o json").stdout.contains("hunter2"));
}

#[test]
fn popular_applications_get_no_false_alarm() {
    let report = report(
        crate::applications::all(),
        "--dialect ingress-nginx --allow-snippets --enable-ssl-passthrough",
    );
    let analyses = compiler::Code::ALL.iter().filter(|code| code.is_found_on_request());
    for code in analyses.map(|code| code.name()) {
        assert!(!codes(&report).iter().any(|found| found.starts_with(code)), "{code} in {report:#}");
    }
    // It asks for passthrough on a host without `/`, which has no effect.
    let needs = report["ingress_nginx"]["needs"].as_array().unwrap();
    assert_eq!(Vec::from_iter(needs.iter().map(|need| &need["object"])), ["Ingress shop/dashboard"]);
}

#[test]
fn control_characters_from_manifests_are_escaped() {
    let ran = run_on(ingress("site").host("a\x1b[2J.test", ["Prefix / -> web"]), "check");
    assert!(ran.stdout.contains("a\\u{1b}[2J.test") && !ran.stdout.contains('\x1b'), "{ran:?}");
}

fn report(objects: impl Objects, flags: &str) -> Value {
    run_on(objects, &format!("check -o json {flags}")).json()
}

fn found(objects: impl Objects, flags: &str) -> Vec<String> {
    codes(&report(objects, flags))
}

/// Each finding as its code and its object's name.
pub fn codes(report: &Value) -> Vec<String> {
    let describe = |found: &Value| {
        let name = found["object"].as_str().and_then(|object| object.rsplit('/').next()).unwrap_or_default();
        format!("{} {name}", found["code"].as_str().unwrap()).trim_end().to_owned()
    };
    report["diagnostics"].as_array().unwrap().iter().map(describe).collect()
}

fn cause(report: &Value, position: usize) -> &str {
    report["diagnostics"][position]["cause"].as_str().unwrap()
}

#[test]
fn objects_that_are_bound_by_a_rule_from_elsewhere_are_named() {
    use testkit::gateway::{gateway, http_route, listener, rules};
    let site = |name| {
        ingress(name)
            .host("a.test", [format!("Prefix /{name} -> web")])
            .annotate("nginx/backend-protocol", "HTTPS")
    };
    let ingresses = [
        site("a").annotate("nginx/proxy-ssl-secret", "shop/ca").annotate("nginx/proxy-ssl-verify", "on"),
        site("b").annotate("nginx/satisfy", "any"),
    ];
    let routes = [
        gateway("edge", [listener("http HTTP 80")]),
        http_route("r", "edge", &["r.test"], rules(["-> web"])),
    ];
    let ca = testkit::secret("ca", [("ca.crt", &*testkit::Authority::new("pods").pem())]);
    let notes = |keys: &[(&str, &str)]| {
        let objects = (&ingresses, &routes, &ca, testkit::config_map("settings", keys.iter().copied()));
        report(objects, &format!("{NGINX} --configmap shop/settings"))["notes"].to_string()
    };
    let bound = notes(&[("block-cidrs", "192.0.2.1")]);
    for text in [
        "also apply to HTTPRoute shop/r\"",
        "the backends of Ingress shop/b\"",
        "admits them on Ingress shop/b\"",
    ] {
        assert!(bound.contains(text), "{text} in {bound}");
    }
    assert!(!notes(&[("proxy-ssl-location-only", "true")]).contains("shop/"));
}
