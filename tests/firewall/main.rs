//! ModSecurity, with the real library and Debian's Core Rule Set. Rules here look for harmless markers.
#![cfg(test)]

use std::process::Command;

use testkit::{Ingress, Objects, Postern, Proxy, Value, config_map, documents, ingress, write_atomically};

const BINARY: &str = env!("CARGO_BIN_EXE_postern");
const FLAGS: &str = "--dialect ingress-nginx --allow-snippets --configmap shop/settings";
const ON: (&str, &str) = ("enable-modsecurity", "true");
const MARKERS: &str = r#"
Include /etc/nginx/modsecurity/modsecurity.conf
SecRuleEngine On
SecRule ARGS "@contains marker" "id:1,phase:2,deny,status:403,log,msg:'an argument is marked'"
SecRule REQUEST_HEADERS:X-Marker "@rx ." \
    "id:2,phase:1,redirect:https://help.test/,status:302,log,logdata:%{MATCHED_VAR}"
SecRule RESPONSE_BODY "@contains private-marker" "id:3,phase:4,deny,status:502"
"#;

fn site(name: &str, annotations: &[(&str, &str)]) -> Ingress {
    let site = ingress(name).host(&format!("{name}.test"), ["Prefix / -> app"]);
    annotations.iter().fold(site, |site, (key, value)| site.annotate(&format!("nginx/{key}"), value))
}

fn with_rules(name: &str, rules: &str) -> Ingress {
    site(name, &[ON, ("modsecurity-snippet", rules)])
}

async fn serve(keys: &[(&str, &str)], sites: impl Objects) -> Proxy {
    Postern::new(BINARY).flags(FLAGS).serve((config_map("settings", keys.iter().copied()), sites)).await
}

#[tokio::test]
async fn a_marker_is_refused_in_each_phase_and_reaches_nobody() {
    let named = site(
        "a",
        &[ON, ("modsecurity-snippet", MARKERS), ("modsecurity-transaction-id", "id-$http_x_ticket")],
    );
    let proxy = serve(&[], [named, site("open", &[])]).await;
    proxy.expect(["http://a.test/?q=marker -> 403", "http://a.test/?q=m%61rker -> 403"]).await;
    let post =
        |kind, body: String| proxy.request("POST", "http://a.test/").header("content-type", kind).body(body);
    let form = format!("pad={}&q=marker", "x".repeat(100_000));
    assert_eq!(post("application/x-www-form-urlencoded", form).await.status, 403);
    assert_eq!(post("application/json", r#"{"q": ["marker"]}"#.into()).h2().await.status, 403);
    assert_eq!(post("application/json", "{".into()).await.status, 400);
    let mut raw = testkit::Raw::connect(proxy.http).await;
    raw.send(b"GET / HTTP/1.1\r\nHost: a.test\r\nX-Ticket: 7\r\nX-Marker: \xff\r\nConnection: close\r\n\r\n")
        .await;
    assert!(raw.read_to_end().await.to_lowercase().contains("location: https://help.test/"));
    proxy.process.logged(r#"[unique_id "id-7"]"#).await;
    assert!(proxy.backend("app").requests().is_empty());

    proxy.expect(["http://a.test/?q=fine -> app", "http://open.test/?q=marker -> app"]).await;
    assert_eq!(post("application/octet-stream", "x".repeat(900_000)).await.echo().body_bytes, 900_000);
    for (end, status) in [("private-marker", 502), ("fine", 200)] {
        let page = "x".repeat(300_000) + end;
        proxy.backend("app").behave(|it| {
            (it.body, it.headers) =
                (Some(page.clone().into()), vec![("content-type".into(), "text/html".into())]);
        });
        let response = proxy.get("http://a.test/").await;
        assert_eq!((response.status, response.text() == page), (status, status == 200));
    }
}

#[tokio::test]
async fn the_core_rule_set_lets_ordinary_traffic_through() {
    let rules = "Include /etc/nginx/modsecurity/modsecurity.conf\nSecRuleEngine On";
    let enforcing = site("a", &[ON, ("enable-owasp-core-rules", "true"), ("modsecurity-snippet", rules)]);
    let proxy = serve(&[], [enforcing, site("watching", &[ON, ("enable-owasp-core-rules", "true")])]).await;
    let browser =
        |method, url| proxy.request(method, url).header("user-agent", "Mozilla/5.0").header("accept", "*/*");
    assert_eq!(browser("GET", "https://a.test/search?q=red+shoes&page=2").h2().await.outcome(), "app");
    let upload =
        "--b\r\nContent-Disposition: form-data; name=\"f\"; filename=\"a.txt\"\r\n\r\nhello\r\n--b--\r\n";
    for (kind, body) in [
        ("application/x-www-form-urlencoded", "name=Ann&city=Oslo"),
        ("application/json", r#"{"items": [{"id": 7}]}"#),
        ("multipart/form-data; boundary=b", upload),
    ] {
        let response = browser("POST", "http://a.test/cart").header("content-type", kind).body(body).await;
        assert_eq!(response.echo().body_bytes, body.len(), "{kind}");
    }
    // The set allows only the usual methods.
    assert_eq!(browser("PROPFIND", "http://a.test/").await.status, 403);
    assert_eq!(browser("PROPFIND", "http://watching.test/watched").await.outcome(), "app");
    proxy.process.logged(r#"[uri "/watched"]"#).await;
}

#[tokio::test]
async fn the_config_maps_firewall_covers_every_route_that_does_not_opt_out() {
    let own = r#"SecRule ARGS:own "@rx ." "id:9,phase:1,deny,status:409""#;
    let sites = [site("a", &[]), site("out", &[("enable-modsecurity", "false")]), with_rules("more", own)];
    let proxy = serve(&[ON, ("modsecurity-snippet", MARKERS)], sites).await;
    proxy
        .expect([
            "http://a.test/?marker=marker -> 403",
            "http://out.test/?q=marker -> app",
            "http://a.test/?own=1 -> app",
        ])
        .await;
    proxy.expect(["http://more.test/?q=marker -> 403", "http://more.test/?own=1 -> 409"]).await;
}

#[tokio::test]
async fn rules_that_do_not_load_or_reach_outside_close_only_their_own_routes() {
    let folder = testkit::tempdir().unwrap();
    let file = folder.path().join("file").display().to_string();
    write_atomically(&file, "SecRuleEngine On\n");
    let refused = [
        "SecRule ARGS".to_owned(),
        format!("Include {file}"),
        format!("SecRuleEngine On Include {file}"),
        format!(r#"SecRule ARGS "@pmFromFile {file}" "id:1,deny""#),
        format!(r#"SecRule ARGS "@inspectFile {file}" "id:1,deny""#),
        format!(r#"SecAction "id:1,exec:{file}""#),
        format!("SecUploadDir {file}"),
        r#"SecAction "id:1,redirect:/%{ENV.PATH}""#.to_owned(),
    ];
    let sites = Vec::from_iter(
        refused.iter().enumerate().map(|(number, rules)| with_rules(&format!("s{number}"), rules)),
    );
    let logging =
        with_rules("logging", &format!("SecAuditEngine On\nSecAuditLog {file}.log\nSecRuleEngine On"));
    let proxy = serve(&[], (sites, logging)).await;
    proxy.expect((0..refused.len()).map(|number| format!("http://s{number}.test/ -> 503"))).await;
    proxy.expect(["http://logging.test/ -> app"]).await;
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn explain_shows_the_firewall_and_diff_its_loss() {
    let folder = testkit::tempdir().unwrap();
    write_atomically(folder.path().join("old.yaml"), documents(with_rules("a", MARKERS)));
    write_atomically(folder.path().join("new.yaml"), documents(site("a", &[])));
    let run = |line: &str| {
        let line = format!("{line} -o json --dialect ingress-nginx --allow-snippets");
        let output = Command::new(BINARY).args(line.split(' ')).current_dir(&folder).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    };
    assert!(
        run("explain http://a.test/ --manifests old.yaml")
            .to_string()
            .contains("ModSecurity, with a snippet's rules")
    );
    assert_eq!(
        run("diff --old old.yaml --new new.yaml")["differences"][0]["cause"],
        "the firewall is gone in shop/a"
    );
}
