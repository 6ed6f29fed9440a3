//! A site's traffic: many hosts, a browser's requests and pages of a usual size.

use testkit::{Objects, ingress};

use crate::table::{Settings, Table, Visit};

/// The certificate has this name, so one connection may ask for every host.
pub const WILDCARD: &str = "*.site.test";
pub const PAGE: &str = "/products/42?ref=home";
const HOSTS: usize = 200;
const COOKIE_BYTES: usize = 1024;
const BROWSER: [(&str, &str); 12] = [
    ("sec-ch-ua", r#""Chromium";v="140", "Not=A?Brand";v="24", "Google Chrome";v="140""#),
    ("sec-ch-ua-mobile", "?0"),
    ("sec-ch-ua-platform", r#""Linux""#),
    ("Upgrade-Insecure-Requests", "1"),
    (
        "User-Agent",
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    ),
    ("Accept", "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8"),
    ("Sec-Fetch-Site", "same-origin"),
    ("Sec-Fetch-Mode", "navigate"),
    ("Sec-Fetch-Dest", "document"),
    ("Referer", "https://www.site.test/products?page=2"),
    ("Accept-Encoding", "gzip, deflate, br, zstd"),
    ("Accept-Language", "en-GB,en;q=0.9"),
];

pub fn hosts() -> impl Iterator<Item = String> {
    (0..HOSTS).map(|n| format!("h{n:03}.site.test"))
}

pub fn table() -> Table {
    let ingresses = hosts().enumerate().map(|(n, host)| {
        ingress(&format!("site-{n}")).host(&host, ["Prefix / -> app"]).tls("site", [host.as_str()])
    });
    let browser = BROWSER.into_iter().map(|(name, value)| (name, value.to_owned()));
    let headers: Vec<_> = browser.chain([("Cookie", cookie())]).collect();
    let visits = hosts().map(|host| Visit { host, path: PAGE.into(), headers: headers.clone() });
    Table {
        extra: None,
        settings: Settings::Site,
        objects: Vec::from_iter(ingresses).objects(),
        visits: visits.collect(),
    }
}

fn cookie() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut value = || String::from_iter((0..123).map(|_| random.alphanumeric()));
    let mut cookie = Vec::from_iter((0..8).map(|n| format!("c{n}={}", value()))).join("; ");
    cookie.extend(std::iter::repeat_n('0', COOKIE_BYTES - cookie.len()));
    cookie
}
