//! The `$geoip2_*` variables, from a database that is written here in MaxMind's format.

use testkit::write_atomically;

use crate::{configured, settings, site};

/// The addresses whose first bit is 0 are in `country`, and the rest are unknown.
fn database(country: &str) -> Vec<u8> {
    let text = |text: &str| [&[0x40 | text.len() as u8], text.as_bytes()].concat();
    let map = |entries: &[(&str, Vec<u8>)]| {
        let pairs = entries.iter().flat_map(|(key, value)| [text(key), value.clone()].concat());
        Vec::from_iter([0xe0 | entries.len() as u8].into_iter().chain(pairs))
    };
    let metadata = map(&[
        ("binary_format_major_version", vec![0xa1, 2]),
        ("binary_format_minor_version", vec![0xa0]),
        ("build_epoch", vec![0x01, 0x02, 1]),
        ("database_type", text("GeoLite2-Country")),
        ("description", map(&[])),
        ("ip_version", vec![0xa1, 4]),
        ("languages", vec![0x00, 0x04]),
        ("node_count", vec![0xc1, 1]),
        ("record_size", vec![0xa1, 24]),
    ]);
    let record = map(&[("country", map(&[("iso_code", text(country))]))]);
    [&[0, 0, 17, 0, 0, 1][..], &[0; 16], &record, b"\xab\xcd\xefMaxMind.com", &metadata].concat()
}

#[tokio::test]
async fn a_country_decides_and_a_replaced_database_is_followed() {
    let folder = testkit::tempdir().unwrap();
    let file = folder.path().join("GeoLite2-Country.mmdb");
    write_atomically(&file, database("NO"));
    let snippet =
        "if ($geoip2_country_code != NO) { return 403; } proxy_set_header X-Country $geoip2_country_code;";
    let objects = (settings([("use-geoip2", "true")]), site("a", &[("configuration-snippet", snippet)]));
    let flags =
        format!("--allow-snippets --trusted-proxies 127.0.0.2/32 --geoip-dir {}", folder.path().display());
    let proxy = configured().flags(&flags).serve(&objects).await;
    assert_eq!(proxy.get("http://a.test/").await.echo().header("x-country"), Some("NO"));
    let abroad = proxy.get("http://a.test/").source([127, 0, 0, 2]).header("x-forwarded-for", "203.0.113.1");
    assert_eq!(abroad.await.status, 403);

    write_atomically(&file, "half a download");
    proxy.process.logged("last good content").await;
    proxy.expect(["http://a.test/ -> app"]).await;
    write_atomically(&file, database("SE"));
    proxy.expect_soon("http://a.test/ -> 403").await;

    configured().flags("--allow-snippets").serve(&objects).await.expect(["http://a.test/ -> 503"]).await;
}
