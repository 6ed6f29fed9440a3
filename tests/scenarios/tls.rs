//! Which certificate is served, and how it changes.

use testkit::{Certificate, KeyFormat, Postern, Proxy, TLS12, TLS13, ingress, until};

use super::site;

async fn sni_picks_the_exact_certificate_then_a_wildcard_then_the_default(postern: Postern) {
    let [exact, wild, default] =
        ["a.x.test", "*.x.test", "default.test"].map(|host| Certificate::new([host]));
    let ingresses = [
        ingress("wild").tls("wild", ["*.x.test"]).host("*.x.test", ["Prefix / -> wild"]),
        ingress("exact").tls("exact", ["a.x.test"]).host("a.x.test", ["Prefix / -> exact"]),
        site(),
    ];
    let secrets = [exact.secret("exact"), wild.secret("wild"), default.secret("default")];
    let proxy = postern.flags("--default-certificate shop/default").serve((ingresses, secrets)).await;
    for (sni, host, certificate, backend) in [
        ("a.x.test", "a.x.test", &exact, "exact"),
        ("b.x.test", "b.x.test", &wild, "wild"),
        ("b.x.test", "c.x.test", &wild, "wild"),
        ("c.b.x.test", "a.test", &default, "app"),
        ("a.test", "a.test", &default, "app"),
        ("", "a.x.test", &default, "exact"),
    ] {
        for version in [&TLS12, &TLS13] {
            let response = proxy.get(&format!("https://{host}/")).sni(sni).tls_version(version).await;
            assert_eq!((response.shows(certificate), &*response.outcome()), (true, backend), "SNI {sni:?}");
        }
    }
}

async fn every_usual_key_encoding_loads(postern: Postern) {
    use KeyFormat::*;
    let mut proxy = postern.serve(()).await;
    for format in [RsaPkcs1, RsaPkcs8, EcSec1, EcPkcs8, Ed25519] {
        let (name, certificate) =
            (format!("{format:?}").to_lowercase(), Certificate::with_key("a.test", format));
        proxy.apply((certificate.secret(&name), site().tls(&name, ["a.test"]))).await;
        assert!(proxy.get("https://a.test/").await.shows(&certificate), "{format:?}");
    }
}

async fn a_certificate_can_arrive_late_rotate_go_and_come_back(postern: Postern) {
    let as_default = postern.clone().flags("--default-certificate shop/rotating");
    for (postern, site) in [(postern, site().tls("rotating", ["a.test"])), (as_default, site())] {
        let [first, second, third] = [(); 3].map(|()| Certificate::new(["a.test"]));
        let mut proxy = postern.serve(&site).await;
        proxy.expect(["https://a.test/ -> app"]).await;
        let mut open = proxy.get("https://a.test/").connect().await.unwrap();

        for certificate in [&first, &second] {
            proxy.apply((&site, certificate.secret("rotating"))).await;
            until("the new certificate", async || shows(&proxy, certificate).await).await;
        }
        proxy.apply(&site).await;
        until("the deleted certificate to go", async || !shows(&proxy, &second).await).await;
        proxy.apply((&site, third.secret("rotating"))).await;
        until("the recreated certificate", async || shows(&proxy, &third).await).await;
        assert_eq!(open.send(proxy.get("https://a.test/")).await.unwrap().outcome(), "app");
    }
}

async fn a_bad_replacement_keeps_the_last_good_certificate(postern: Postern) {
    let [good, next, neighbour] = ["a.test", "a.test", "b.test"].map(|host| Certificate::new([host]));
    let rest = (site().tls("a", ["a.test"]).tls("b", ["b.test"]), neighbour.secret("b"));
    let mismatched = Certificate { key_pem: good.key_pem.clone(), ..next.clone() };
    let garbage = Certificate { pem: "not PEM".into(), ..next.clone() };
    let mut proxy = postern.serve((&rest, good.secret("a"))).await;
    for bad in [mismatched, garbage] {
        proxy.apply((&rest, bad.secret("a"))).await;
        proxy.metric("postern_last_good_in_use", |count| count == 1.0).await;
        assert!(shows(&proxy, &good).await);
        assert!(proxy.get("https://b.test/").await.shows(&neighbour));

        proxy.apply((&rest, good.secret("a"))).await;
        proxy.metric("postern_last_good_in_use", |count| count == 0.0).await;
    }
    proxy.process.logged("shop/a").await;
    assert!(!proxy.process.stderr().contains(good.key_pem.lines().nth(1).unwrap()), "the key is in the log");
}

async fn naming_a_missing_secret_is_reported_and_costs_no_request(postern: Postern) {
    let [own, neighbour] = ["a.test", "b.test"].map(|host| Certificate::new([host]));
    let secrets = [own.secret("a"), neighbour.secret("b")];
    let naming = |secret| site().tls(secret, ["a.test"]).tls("b", ["b.test"]);
    let mut proxy = postern.serve((&secrets, naming("a"))).await;
    proxy.apply((&secrets, naming("mistyped"))).await;
    assert!(proxy.process.logged("mistyped").await.contains("shop/site"));
    proxy.expect(["https://a.test/ -> app"]).await;
    assert!(proxy.get("https://b.test/").await.shows(&neighbour));
}

async fn shows(proxy: &Proxy, certificate: &Certificate) -> bool {
    proxy.get("https://a.test/").await.shows(certificate)
}

scenarios![
    sni_picks_the_exact_certificate_then_a_wildcard_then_the_default,
    every_usual_key_encoding_loads,
    a_certificate_can_arrive_late_rotate_go_and_come_back,
    a_bad_replacement_keeps_the_last_good_certificate,
    naming_a_missing_secret_is_reported_and_costs_no_request,
];
