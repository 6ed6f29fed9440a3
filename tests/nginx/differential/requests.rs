//! Random requests, and what a proxy does with one.

use std::fmt;

use fastrand::Rng;
use testkit::{Echo, Sockets};

use super::manifests::{Manifest, one_in, pick};

const OTHER_HOSTS: [&str; 14] = [
    "a.test",
    "c.test",
    "www.c.test",
    "alias.test",
    "y.w.test",
    "n1.w.test",
    "a_b-c.w.test",
    "p.q.w.test",
    "w.test",
    "p.q.deep.test",
    "shop.example.org",
    "shop.w.test",
    "unknown.example",
    "192.0.2.1",
];
const WORDS: [&str; 12] =
    ["foo", "foo", "foo", "bar", "bar", "foobar", "api", "v1", "42", "x.png", "axb", "healthz"];
const ODDITIES: [&str; 24] = [
    "", "", ".", "..", "%2e%2E", "%2F", "a%2Fb", "%66oo", "a%20b", "a+b", "%3A", "%25", "%252F", "%C3%A9",
    "%FF", "a%3Fb", "%23", "bar%0A", "a;b=c", "..;", "%5C", "%7B%22", "%zz", "%00",
];
const QUERIES: [&str; 8] = ["", "", "", "", "?", "?a=1", "?next=/", "?a=%2F&b=c+d"];

#[derive(Clone)]
pub struct Probe {
    pub scheme: &'static str,
    pub host: String,
    pub target: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Forward { backend: String, target: String },
    Response { status: u16, location: Option<String> },
}

impl Probe {
    /// Mostly near something that the set declares.
    pub fn random(rng: &mut Rng, set: &[Manifest]) -> Self {
        let rules = set.iter().flat_map(|manifest| &manifest.rules);
        let declared: Vec<_> =
            rules.flat_map(|(host, paths)| paths.iter().map(|path| (*host, path.text))).collect();
        let (host, path) = rng.choice(declared).unwrap_or_default();
        let host = match host.is_empty() || one_in(rng, 4) {
            true => pick(rng, &OTHER_HOSTS).to_owned(),
            false => host.replace('*', "any"),
        };
        let host = match rng.u8(..16) {
            0 => host.to_uppercase(),
            1 => host + ":8080",
            2 => host + ".",
            _ => host,
        };
        let target = random_path(rng, path) + pick(rng, &QUERIES);
        Self { scheme: if one_in(rng, 5) { "https" } else { "http" }, host, target }
    }

    /// `number` finds the request in the access log.
    pub async fn send(&self, proxy: &Sockets, number: usize) -> Outcome {
        let Self { scheme, host, target } = self;
        let mut raw = proxy.get(&format!("{scheme}://{host}/")).raw().await.unwrap();
        raw.send(format!(
            "GET {target} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: {number}\r\nConnection: close\r\n\r\n"
        ))
        .await;
        let response = raw.read_to_end().await;
        let (head, body) = response.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{self}: {response:?}"));
        if let Ok(Echo { backend, target, .. }) = serde_json::from_str(body) {
            return Outcome::Forward { backend, target };
        }
        let mut headers = head.split("\r\n").filter_map(|line| line.split_once(": "));
        let location = headers.find(|(name, _)| name.eq_ignore_ascii_case("location"));
        Outcome::Response {
            status: head[9..12].parse().unwrap(),
            location: location.map(|(_, url)| url.into()),
        }
    }

    /// The line that this outcome is counted under.
    pub fn kind(&self, outcome: &Outcome) -> String {
        match outcome {
            Outcome::Forward { target, .. } if *target == self.target => "forwarded".into(),
            Outcome::Forward { .. } => "rewritten".into(),
            Outcome::Response { status, .. } => status.to_string(),
        }
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.host, self.target)
    }
}

fn random_path(rng: &mut Rng, declared: &str) -> String {
    let stem = match rng.u8(..8) {
        0 | 1 => "",
        2 if !declared.contains(['?', '{', '\\']) => declared,
        _ => declared.split(['(', '[', '?', '|', '*']).next().unwrap_or_default(),
    };
    let mut path = stem.trim_end_matches('/').to_owned();
    for _ in 0..pick(rng, &[0, 0, 1, 1, 2, 3]) {
        let separator =
            if path.is_empty() { "/" } else { pick(rng, &["/", "/", "/", "/", "/", "/", "", "%2F"]) };
        let pool: &[&str] = if one_in(rng, 3) { &ODDITIES } else { &WORDS };
        path = path + separator + pick(rng, pool);
    }
    if path.is_empty() || one_in(rng, 5) {
        path.push('/');
    }
    match rng.u8(..20) {
        0 | 1 => path.to_uppercase(),
        2 => format!("/{path}"),
        3 => format!("/bar/..{path}"),
        _ => path,
    }
}
