//! The command as a whole: its output, its Gateway and its refusals.

use testkit::{Certificate, Objects, documents, ingress, json, tempdir, write_atomically};

use super::{NGINX, convert, text};
use crate::command::{run_in, run_on};
use crate::{applications, manual};

const SHOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools/convert/shop");

#[test]
fn the_manual_shows_a_conversion_that_diff_agrees_with() {
    let line = "convert --dialect ingress-nginx --manifests shop.yaml --requests access.log --host shop.test";
    let ran = run_in(SHOP, line);
    manual::shows("docs/convert.md", &format!("{line} 2>/dev/null"), &ran.stdout);
    let folder = tempdir().unwrap();
    write_atomically(folder.path().join("new.yaml"), &ran.stdout);
    let new = folder.path().join("new.yaml");
    let flags = "--old shop.yaml --old-dialect ingress-nginx --requests access.log --host shop.test";
    let compared = run_in(SHOP, &format!("diff {flags} --new {}", new.display()));
    assert_eq!((ran.status, compared.status), (1, 0), "{compared:#?}");
}

#[test]
fn the_output_does_not_depend_on_the_order_of_the_input() {
    let (mut objects, line) = (applications::all(), format!("convert {NGINX} --allow-snippets"));
    let first = run_on(&objects, &line).stdout;
    objects.reverse();
    assert!(first.contains("kind: HTTPRoute") && first == run_on(objects, &line).stdout);
}

#[test]
fn routes_attach_to_a_gateway_that_is_named() {
    let site = ingress("site").annotate("postern/https-redirect", true).tls("tls", ["a.test"]);
    let site = site.host("a.test", ["Prefix / -> web"]);
    for (flags, field, expected) in [
        ("", "port", json!([443, 80])),
        ("--http-listener web --https-listener secure", "sectionName", json!(["secure", "web"])),
    ] {
        let converted = convert(&site, &format!("--gateway infra/public {flags}"), "");
        converted.assert_faithful();
        let parents = Vec::from_iter(converted.items().iter().map(|route| &route["spec"]["parentRefs"][0]));
        assert_eq!(json!(Vec::from_iter(parents.iter().map(|parent| &parent[field]))), expected);
        assert!(parents.iter().all(|parent| parent["namespace"] == "infra" && parent["name"] == "public"));
    }
}

#[tokio::test]
async fn more_hosts_than_a_gateway_has_listeners_get_further_gateways() {
    let certificate = Certificate::new(["*.test"]);
    let sites = (0..70).flat_map(|number| {
        let (host, namespace) = (format!("h{number:02}.test"), format!("team{}", number % 2));
        let site = ingress(&format!("site{number}")).tls("tls", [&*host]).host(&host, ["Prefix / -> web"]);
        site.in_namespace(&namespace)
    });
    let secrets = ["team0", "team1"].map(|namespace| certificate.secret("tls").in_namespace(namespace));
    let converted = convert((Vec::from_iter(sites), secrets), "--new-gateway infra/edge", "");
    converted.assert_faithful();
    let names = Vec::from_iter(converted.of_kind("Gateway").iter().map(|it| text(&it["metadata"]["name"])));
    assert_eq!(names, ["edge", "edge-2"]);
    let lines = ["https://h00.test/ -> web", "https://h69.test/ -> web", "http://h69.test/ -> web"];
    converted.serve().await.expect(&lines).await;
}

#[test]
fn routes_that_are_already_there_play_no_part() {
    let site = ingress("site").host("a.test", ["Prefix / -> web"]);
    let other = convert(ingress("other").host("b.test", ["Prefix / -> other"]), "", "");
    let converted = convert((&site, other.objects()), "", "");
    converted.assert_faithful();
    assert_eq!(converted.items(), convert(site, "", "").items());
}

#[test]
fn it_refuses_to_print_nothing() {
    let folder = tempdir().unwrap();
    write_atomically(
        folder.path().join("site.yaml"),
        documents(ingress("site").class("other").default_backend("web")),
    );
    for (flags, cause) in [
        ("--manifests site.yaml --ingress-class mine", "no managed Ingress"),
        ("--manifests - --requests -", "only once"),
        ("--manifests site.yaml --http-listener web", "--gateway"),
    ] {
        let ran = run_in(&folder, &format!("convert {flags}"));
        assert!(ran.status == 2 && ran.stdout.is_empty() && ran.stderr.contains(cause), "{ran:#?}");
    }
}

#[test]
fn of_the_applications_only_protected_paths_and_odd_snippets_lose_their_backends() {
    let flags = format!("{NGINX} --allow-snippets --enable-ssl-passthrough");
    let stopped = |converted: &super::Converted| {
        let mut all = converted.findings();
        all.retain(|finding| ["withheld", "closed", "un"].iter().any(|kind| finding.starts_with(kind)));
        all.dedup();
        all
    };
    assert_eq!(stopped(&convert(applications::all(), &flags, "")), ["unserved nextcloud"]);
    let converted = super::convert_plainly(applications::all(), &flags, "");
    let mut stopped = stopped(&converted);
    let closed = ["guarded", "keycloak", "keycloak-console", "longhorn", "nextcloud", "older", "wiki"];
    // Its snippet adds a query to one path, and answers another by itself.
    assert_eq!(stopped.pop().unwrap(), "unserved nextcloud");
    assert_eq!(stopped, closed.map(|name| format!("closed {name}")));
    assert!(
        super::list(&converted.json["probes"]["differences"]).all(|found| found["lost_protection"] == false)
    );
}
