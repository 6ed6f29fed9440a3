//! The same requests to a real nginx and to postern, for seeded random sets of Ingresses.
//!
//! `POSTERNTEST_REQUESTS` raises the count, and `POSTERNTEST_SEED` picks the first set.

mod config;
mod manifests;
mod requests;

use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fs};

use fastrand::Rng;
use testkit::{Backend, Certificate, Objects, Process, Proxy, Sockets, TempDir, until};
use tokio::net::TcpStream;

use self::manifests::{Manifest, SERVICES};
use self::requests::Outcome::{self, Response};
use self::requests::Probe;

const DIFFERENCES: &str = include_str!("../../../docs/ingress-nginx-differences.md");
const REQUESTS_PER_SET: usize = 100;
const USUAL_REQUESTS: usize = 1000;
/// A run that misses one of these has not compared much.
const OUTCOMES: [&str; 9] = ["forwarded", "rewritten", "301", "302", "308", "400", "403", "404", "503"];

#[test]
fn routing_agrees_with_a_real_nginx() {
    testkit::in_own_network(async {
        let setting = |name| env::var(name).ok().map(|value| value.parse::<usize>().expect(name));
        let sets = setting("POSTERNTEST_REQUESTS").unwrap_or(USUAL_REQUESTS).div_ceil(REQUESTS_PER_SET);
        let first = setting("POSTERNTEST_SEED").unwrap_or(0);
        let backends: Vec<_> =
            SERVICES[..SERVICES.len() - 1].iter().map(|name| Backend::start(name)).collect();
        let logging = crate::settings([("enable-access-log-for-default-backend", "true")]);
        // ingress-nginx shares every host between namespaces.
        let mut proxy = crate::configured().flags("--workers 1 --share-host *").serve(&logging).await;
        let (mut counts, mut disagreements) = (BTreeMap::<String, usize>::new(), Vec::new());
        for seed in first..first + sets {
            let mut rng = Rng::with_seed(seed as u64);
            let (set, servers) = loadable_set(&mut rng);
            let ingresses: Vec<_> = set.iter().map(Manifest::ingress).collect();
            proxy.apply((ingresses, &logging, &backends, backends.in_namespace("blog"))).await;
            let nginx = Nginx::start(&servers, &backends).await;
            for number in seed * REQUESTS_PER_SET..(seed + 1) * REQUESTS_PER_SET {
                let probe = Probe::random(&mut rng, &set);
                let (theirs, ours) =
                    tokio::join!(probe.send(&nginx.sockets, number), probe.send(&proxy, number));
                match theirs == ours {
                    true => *counts.entry(probe.kind(&ours)).or_default() += 1,
                    false => {
                        let is_covered_alias = manifests::is_alias_under_tls_wildcard(&set, &probe.host);
                        disagreements.push(Disagreement { number, probe, theirs, ours, is_covered_alias });
                    }
                }
            }
        }

        let reasons = reasons(&proxy).await;
        let mut unlisted = Vec::new();
        for found in disagreements {
            match found.listed_as(reasons.get(&found.number).map_or("", String::as_str)) {
                Some(words) => *counts.entry(format!("differs: {words}")).or_default() += 1,
                None => unlisted.push(found),
            }
        }
        println!("{} requests to {sets} sets of Ingresses: {counts:#?}", sets * REQUESTS_PER_SET);
        report(&unlisted);
        for outcome in OUTCOMES {
            assert!(counts.contains_key(outcome), "no request ended as {outcome}");
        }
    });
}

struct Disagreement {
    number: usize,
    probe: Probe,
    theirs: Outcome,
    ours: Outcome,
    is_covered_alias: bool,
}

impl Disagreement {
    /// The words by which the page of differences lists this one.
    fn listed_as(&self, our_reason: &str) -> Option<&'static str> {
        let unescaped = |url: &str| url.replace("%3F", "?").replace("%23", "#");
        let words = match (&self.theirs, &self.ours) {
            _ if our_reason == "ambiguous_path" => "A path that also reads as a protected route's",
            _ if our_reason == "unsafe_rewrite" => "A rewrite that would make a `.` or `..` segment",
            (Response { status: 503, .. }, Response { status: 403, .. }) => {
                "denied, on a route without endpoints"
            }
            (
                Response { status: 302, location: Some(theirs) },
                Response { status: 302, location: Some(ours) },
            ) if unescaped(ours) == *theirs => "in a capture of a rewrite that redirects",
            (Response { status: 308, .. }, _) if self.is_covered_alias => "an alias that lies under another",
            _ => return None,
        };
        assert!(DIFFERENCES.contains(words), "the page of differences does not say {words:?}");
        Some(words)
    }
}

struct Nginx {
    sockets: Sockets,
    _process: Process,
    _folder: TempDir,
}

impl Nginx {
    async fn start(servers: &str, backends: &[Backend]) -> Self {
        let (folder, certificate) = (testkit::tempdir().unwrap(), Certificate::new(["nginx.test"]));
        let upstream =
            |backend: &Backend| format!("upstream {} {{ server {}; }}\n", backend.name(), backend.address);
        let write = |name, text: &str| fs::write(folder.path().join(name), text).unwrap();
        write("nginx.conf", include_str!("nginx.conf"));
        write("generated.conf", &(backends.iter().map(upstream).collect::<String>() + servers));
        write("tls.pem", &(certificate.pem + &certificate.key_pem));
        let mut process = Process::spawn(
            Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path()),
        );
        let sockets = Sockets { http: ([127, 0, 0, 1], 80).into(), https: ([127, 0, 0, 1], 443).into() };
        until("nginx to listen", async || {
            assert_eq!(process.status(), None, "nginx refused:\n{servers}");
            TcpStream::connect(sockets.http).await.and(TcpStream::connect(sockets.https).await).is_ok()
        })
        .await;
        Self { sockets, _process: process, _folder: folder }
    }
}

fn loadable_set(rng: &mut Rng) -> (Vec<Manifest>, String) {
    loop {
        let set = manifests::random_set(rng);
        if let Some(servers) = config::servers(&set) {
            return (set, servers);
        }
    }
}

/// Why postern answered by itself, for each request's number.
async fn reasons(proxy: &Proxy) -> BTreeMap<usize, String> {
    proxy.get("http://a.test/the-last-line").await;
    proxy.access("/the-last-line").await;
    let entry = |line: &testkit::Value| {
        Some((line["user_agent"].as_str()?.parse().ok()?, line["reason"].as_str()?.to_owned()))
    };
    proxy.access_log().iter().filter_map(entry).collect()
}

fn report(unlisted: &[Disagreement]) {
    let Some(first) = unlisted.first() else { return };
    for Disagreement { number, probe, theirs, ours, .. } in unlisted.iter().take(200) {
        println!("seed {}: {probe}\n    nginx   {theirs:?}\n    postern {ours:?}", number / REQUESTS_PER_SET);
    }
    let (set, servers) = loadable_set(&mut Rng::with_seed((first.number / REQUESTS_PER_SET) as u64));
    let ingresses = testkit::documents(set.iter().map(Manifest::ingress).collect::<Vec<_>>());
    panic!("{} requests differ. The first one's set:\n{ingresses}\n{servers}", unlisted.len());
}
