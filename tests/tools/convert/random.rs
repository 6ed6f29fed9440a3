//! Seeded random Ingresses are converted, and random requests compared on both sides.
//!
//! `POSTERNTEST_SETS` raises the count, and `POSTERNTEST_SEED` picks the first set.

use std::collections::BTreeSet;

use fastrand::Rng;
use testkit::{Certificate, Ingress, Objects, Value, documents, ingress, tempdir, write_atomically};

use super::{Converted, convert, list, text};
use crate::command::run_in;

const USUAL_SETS: u64 = 60;
const REQUESTS_PER_SET: usize = 300;
/// The backend of every path that has an access rule, so that the test need not ask postern which those are.
const GUARDED: &str = "guarded";

const HOSTS: [&str; 6] = ["a.test", "a.test", "a.test", "x.w.test", "*.w.test", ""];
const NAMES: [&str; 8] =
    ["a.test", "a.test", "a.test", "x.w.test", "y.w.test", "z.y.w.test", "b.test", "www.a.test"];
const LITERALS: [&str; 9] = ["/", "/", "/a", "/a/", "/ab", "/a/b", "/A/b/", "/b", "/a/x.css"];
const PATTERNS: [&str; 13] = [
    "/a(/|$)(.*)",
    "/a/(.*)",
    "/(a|b)/?(.*)",
    "/(.*)",
    "/a(.*)",
    r"/.*\.css$",
    "/[ab]+/b",
    "/a$",
    "/b|/x.css",
    "/a/.+",
    "/(?!a)(.*)",
    "/a/b/?$",
    "/a.b",
];
const SEGMENTS: [&str; 10] = ["a", "a", "a", "b", "b", "ab", "A", "B", "x.css", "c"];
const ODD_SEGMENTS: [&str; 12] =
    ["", ".", "..", "..;", "a;x", "b;.css", ";x", "%61", "a%2Fb", "a%5Cb", "x.css%0A", "%2e%2e"];
const ANNOTATIONS: [(&str, &str); 18] = [
    ("nginx/use-regex", "true"),
    ("nginx/rewrite-target", "/$2"),
    ("nginx/rewrite-target", "/v/$1"),
    ("nginx/rewrite-target", "/"),
    ("postern/replace-prefix", "/v"),
    ("postern/path-regex", "anywhere"),
    ("nginx/app-root", "/a"),
    ("nginx/permanent-redirect", "https://c.test$request_uri"),
    ("nginx/ssl-redirect", "false"),
    ("nginx/enable-cors", "true"),
    ("nginx/upstream-vhost", "inner.test"),
    ("nginx/server-alias", "b.test"),
    ("nginx/from-to-www-redirect", "true"),
    ("nginx/server-snippet", "rewrite ^/c/(.*) /$1 last;"),
    ("nginx/server-snippet", "rewrite ^/a /b/ last;"),
    ("nginx/server-snippet", "if ($uri ~ ^/ab) { return 403; }"),
    ("nginx/server-alias", "*.y.w.test, b.*"),
    ("nginx/configuration-snippet", "rewrite ^/a/b/(.*) /$1 last;"),
];
const GUARDS: [(&str, &str); 5] = [
    ("nginx/allowlist-source-range", "10.0.0.0/8"),
    ("nginx/auth-url", "http://auth.test/"),
    ("nginx/enable-modsecurity", "true"),
    ("nginx/configuration-snippet", "deny all;"),
    ("nginx/configuration-snippet", "if ($http_x_key) { return 403; }"),
];

pub struct Case {
    pub objects: Vec<Value>,
    pub flags: String,
    dialect: &'static str,
    log: String,
    urls: String,
}

#[test]
fn every_difference_was_reported_and_nothing_refused_gets_through() {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
    let (first, sets) =
        (setting("POSTERNTEST_SEED").unwrap_or(0), setting("POSTERNTEST_SETS").unwrap_or(USUAL_SETS));
    let (mut faults, mut seen) = (Vec::new(), BTreeSet::new());
    for seed in first..first + sets {
        let case = Case::new(seed);
        let converted = convert(&case.objects, &case.flags, &case.log);
        let unpinned =
            list(&converted.json["log"]["differences"]).filter(|found| could_be_pinned(found, &converted));
        let mut own = Vec::from_iter(unpinned.map(|found| ("is in the log, and differs", found.clone())));
        for found in list(&case.diff(converted.objects())["differences"]) {
            seen.extend(list(&found["changes"]).map(|change| text(&change["kind"]).to_owned()));
            seen.extend(was_refused(found).then(|| "refused".to_owned()));
            if is_opened(found) {
                own.push(("was refused, and is forwarded", found.clone()));
            } else if !is_reported(found, &converted) {
                own.push(("differs in a way that was not reported", found.clone()));
            }
        }
        // Nor when about half of the routes and policies are missing.
        let (mut partial, mut rng) = (converted.objects(), Rng::with_seed(seed));
        partial.retain(|object| !matches!(text(&object["kind"]), "HTTPRoute" | "RoutePolicy") || rng.bool());
        let differences = case.diff(partial)["differences"].take();
        let opened = list(&differences).filter(|it| is_opened(it));
        own.extend(opened.map(|found| ("was refused, and is forwarded by only some routes", found.clone())));
        faults.extend(own.first().map(|(fault, found)| {
            let ingresses = Vec::from_iter(case.objects.iter().filter(|it| it["kind"] == "Ingress"));
            let (request, changes) = (&found["request"], &found["changes"]);
            format!("seed {seed}, {}: {request} {fault}: {changes}\n{}", case.flags, documents(ingresses))
        }));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let expected = ["backend", "redirect", "refused", "status", "target"];
    assert!(sets < USUAL_SETS || expected.iter().all(|kind| seen.contains(*kind)), "only {seen:?} was seen");
}

/// A guarded backend may still be reached, but only behind each access rule that it had.
fn is_opened(found: &Value) -> bool {
    let rules = |side: &str| {
        let is_access = |it: &&Value| {
            matches!(text(&it["name"]), "address list" | "external auth")
                || text(&it["effect"]).contains("answer 403")
        };
        Vec::from_iter(list(&found[side]["policies"]).filter(is_access))
    };
    let (before, after) = (rules("old"), rules("new"));
    let is_as_guarded = found["old"]["outcome"] == "forward"
        && found["lost_protection"] != true
        && !before.is_empty()
        && before.iter().all(|rule| after.contains(rule));
    found["new"]["outcome"] == "forward" && was_refused(found) && !is_as_guarded
}

fn was_refused(found: &Value) -> bool {
    let old = &found["old"];
    found["lost_protection"] == true
        || list(&old["backends"]).any(|backend| backend["service"] == GUARDED)
        || matches!(old["reason"].as_str(), Some("ambiguous_path" | "address_denied" | "route_closed"))
        || old["status"] == 403
}

/// Whether a finding or a probe had told of a difference of this kind.
fn is_reported(found: &Value, converted: &Converted) -> bool {
    let findings = converted.findings();
    let has =
        |kinds: &str| findings.iter().any(|finding| kinds.split(' ').any(|kind| finding.starts_with(kind)));
    let says = |words| list(&converted.json["findings"]).any(|it| text(&it["cause"]).contains(words));
    match found["new"]["reason"].as_str() {
        Some("invalid_backend" | "ambiguous_path") if has("closed withheld unserved") => return true,
        Some("invalid_backend") => {
            return (found["old"]["reason"] == "no_route" && says("where it is refused"))
                || (found["old"]["host"]["pattern"] == "*" && says("may be refused on those too"));
        }
        Some("ambiguous_path") => return says("gets 400") || says("no longer comes before"),
        Some("no_connection") if says("Fix: create the Secret") => return true,
        _ => {}
    }
    let is_plain_only = |it: &Value| {
        it["kind"] == "plain_only" && it["host"].as_str().unwrap_or("*") == found["old"]["host"]["pattern"]
    };
    if text(&found["request"]).contains("https://") && list(&converted.json["findings"]).any(is_plain_only) {
        return true;
    }
    let probed = list(&converted.json["probes"]["differences"]).flat_map(|found| list(&found["changes"]));
    let probed = BTreeSet::from_iter(probed.map(|change| text(&change["kind"])));
    let has_moved = found["old"]["rule"]["declared_path"] != found["new"]["rule"]["declared_path"]
        || found["old"]["host"]["pattern"] != found["new"]["host"]["pattern"];
    list(&found["changes"]).map(|change| text(&change["kind"])).all(|kind| match kind {
        _ if probed.contains(kind) => true,
        "target" | "redirect" => has("narrowed changed deeper falls_through"),
        _ => has_moved && has("narrowed deeper falls_through"),
    })
}

/// An ordinary URL that reached an open backend must still reach it, unless its host is withheld or a
/// rewrite might have led it to a protected one.
fn could_be_pinned(found: &Value, converted: &Converted) -> bool {
    let has_moved =
        list(&found["changes"]).any(|change| matches!(text(&change["kind"]), "backend" | "status"));
    let is_withheld = converted.findings().iter().any(|finding| finding.starts_with("withheld"));
    let is_detour =
        list(&converted.json["findings"]).any(|it| text(&it["cause"]).contains("may be restricted"));
    has_moved && found["old"]["outcome"] == "forward" && !was_refused(found) && !is_withheld && !is_detour
}

impl Case {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let dialect = pick(rng, &["standard", "ingress-nginx", "ingress-nginx"]);
        let (fidelity, has_policies) = (pick(rng, &["", "", "--full-fidelity"]), seed.is_multiple_of(2));
        let flags =
            format!("--dialect {dialect} --allow-snippets {fidelity} --route-policies={has_policies}");
        let has_tls = rng.bool();
        let mut objects = Vec::from_iter((0..rng.u8(2..6)).map(|age| random_ingress(rng, age, has_tls).0));
        let secret = Certificate::new(["a.test", "b.test", "www.a.test", "*.w.test"]).secret("tls");
        objects.extend((secret.in_namespace("other"), secret).objects());
        let log =
            String::from_iter((0..rng.usize(..2) * 30).map(|_| format!("http://a.test{}\n", path(rng, 0))));
        let urls = (0..REQUESTS_PER_SET).map(|_| {
            let scheme = if has_tls && rng.bool() { "https" } else { "http" };
            format!("{scheme}://{}{}\n", pick(rng, &NAMES), path(rng, 5))
        });
        Self { objects, flags, dialect, log, urls: urls.collect() }
    }

    fn diff(&self, new: Vec<Value>) -> Value {
        let folder = tempdir().unwrap();
        write_atomically(folder.path().join("old.yaml"), documents(&self.objects));
        write_atomically(folder.path().join("new.yaml"), documents(new));
        write_atomically(folder.path().join("urls"), &self.urls);
        let flags = format!("--dialect {} --allow-snippets --requests urls -o json", self.dialect);
        run_in(&folder, &format!("diff --old old.yaml --new new.yaml {flags}")).json()
    }
}

fn random_ingress(rng: &mut Rng, age: u8, has_tls: bool) -> Ingress {
    let (host, is_guarded) = (pick(rng, &HOSTS), rng.u8(..4) == 0);
    let paths = (0..rng.u8(1..4)).map(|position| {
        let backend = if is_guarded { GUARDED.to_owned() } else { format!("s{age}{position}") };
        match rng.u8(..5) {
            0 | 1 => format!("ImplementationSpecific {} -> {backend}", pick(rng, &PATTERNS)),
            kind => format!(
                "{} {} -> {backend}",
                if kind == 2 { "Exact" } else { "Prefix" },
                pick(rng, &LITERALS)
            ),
        }
    });
    let mut made = ingress(&format!("i{age}")).host(host, Vec::from_iter(paths)).created(age);
    for _ in 0..rng.u8(..3) {
        let (key, value) = pick(rng, &ANNOTATIONS);
        made = made.annotate(key, value);
    }
    if is_guarded {
        let (key, value) = pick(rng, &GUARDS);
        made = made.annotate(key, value);
    } else if rng.u8(..10) == 0 {
        made = made
            .annotate("nginx/server-snippet", "location ~ /b/.*\\.css$ { deny all; }")
            .default_backend("rest");
    }
    made = if has_tls && !host.is_empty() && rng.bool() { made.tls("tls", [host]) } else { made };
    made.namespace(pick(rng, &["shop", "shop", "other"]))
}

/// One segment in `odd` is one that servers read in different ways. With 0, none is.
fn path(rng: &mut Rng, odd: u8) -> String {
    let segments = (0..rng.u8(..5)).map(|_| match odd > 0 && rng.u8(..odd) == 0 {
        true => pick(rng, &ODD_SEGMENTS),
        false => pick(rng, &SEGMENTS),
    });
    let path = Vec::from_iter(segments).join("/");
    format!("/{path}{}", pick(rng, &["", "", "", "?q=1", if path.is_empty() { "" } else { "/" }]))
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
