//! What `ca.crt` and `ca.crl` must hold before a client's or a backend's certificate is accepted.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use testkit::{Authority, Backend, secret, until};

use crate::{check, dialect, route, site};

#[tokio::test]
async fn a_client_needs_a_chain_to_a_root_and_a_current_list_from_each_issuer() {
    let (root, other) = (Authority::new("root"), Authority::new("other"));
    let staff = root.intermediate("staff");
    let (ann, bob) = (staff.client("ann"), staff.client("bob"));
    let whole = staff.pem() + &root.pem();
    let lists = staff.revocation_list(&bob) + &root.revocation_list(&bob);
    let expired = staff.revocation_list_until(&bob, UNIX_EPOCH + Duration::from_secs(1_600_000_000));
    let namesake = Authority::new("staff").revocation_list(&bob);
    let cases = [
        ("whole", whole.clone(), String::new(), "app", ""),
        ("current", whole.clone(), lists.clone(), "app", ""),
        ("renewed", whole.clone(), expired.clone() + &lists, "app", ""),
        (
            "intermediate",
            staff.pem(),
            String::new(),
            "400",
            "up to the self-signed root [unusable_authorities]",
        ),
        ("unrelated", staff.pem() + &other.pem(), String::new(), "400", "[unusable_authority]"),
        ("expired", whole.clone(), expired + &root.revocation_list(&bob), "400", "store a current list"),
        ("partial", whole.clone(), staff.revocation_list(&bob), "400", "a list from each authority"),
        ("namesake", whole, namesake + &root.revocation_list(&bob), "400", "a list from each authority"),
    ];
    let objects = Vec::from_iter(cases.iter().map(|(name, authorities, lists, ..)| {
        (
            site(name, &[("auth-tls-secret", name)]),
            secret(name, [("ca.crt", &**authorities), ("ca.crl", lists)]),
        )
    }));
    let proxy = dialect().serve(&objects).await;
    let found = check(&objects, "");
    for (name, _, _, outcome, advice) in cases {
        let response = proxy.get(&format!("https://{name}.test/")).client_certificate(&ann).await;
        assert_eq!(response.outcome(), outcome, "{name}");
        let about = |line: &&String| {
            line.starts_with(&format!("Ingress shop/{name}:")) && line.contains("[unusable_")
        };
        let line = found.iter().find(about).map_or("", String::as_str);
        assert!(line.contains(advice) && line.is_empty() == advice.is_empty(), "{name}: {found:#?}");
    }
    assert_eq!(proxy.get("https://current.test/").client_certificate(&bob).await.status, 400);
}

#[tokio::test]
async fn a_list_that_expires_while_serving_refuses_open_connections_too() {
    let root = Authority::new("root");
    let (ann, bob) = (root.client("ann"), root.client("bob"));
    let objects = |until| {
        let list = root.revocation_list_until(&bob, until);
        (site("a", &[("auth-tls-secret", "ca")]), secret("ca", [("ca.crt", &*root.pem()), ("ca.crl", &list)]))
    };
    let mut proxy = dialect().serve(()).await;
    let request = proxy.get("https://a.test/").client_certificate(&ann);
    // On a slow machine a list may expire before it is first used, and then another is tried.
    let mut connection = loop {
        let end = SystemTime::now() + Duration::from_secs(3);
        proxy.apply(objects(end)).await;
        let mut connection = request.connect().await.unwrap();
        if connection.send(request.clone()).await.unwrap().status == 200 {
            break connection;
        }
        assert!(SystemTime::now() > end, "a current list refused a good certificate");
    };
    until("the list to expire", async || request.clone().await.status == 400).await;
    assert_eq!(connection.send(request).await.unwrap().status, 400);
}

#[tokio::test]
async fn a_pooled_connection_outlasts_neither_its_authority_nor_its_list() {
    let (root, other) = (Authority::new("root"), Authority::new("other"));
    let (pod, revoked) = (Backend::start_tls("pod", &root.server(["pod.test"])), root.client("revoked"));
    let mut proxy = dialect().flags("--workers 1 --pool-idle-timeout 1h").serve(()).await;
    for protocol in ["HTTPS", "GRPCS"] {
        let objects = |authority: &Authority, list: &str| {
            let annotations = [
                ("backend-protocol", protocol),
                ("proxy-ssl-secret", "ca"),
                ("proxy-ssl-verify", "on"),
                ("proxy-ssl-name", "pod.test"),
            ];
            let trust = secret("ca", [("ca.crt", &*authority.pem()), ("ca.crl", list)]);
            (route("a", "pod", &annotations), trust, &pod)
        };
        for (authority, outcome) in [(&root, "pod"), (&other, "502")] {
            proxy.apply(objects(authority, "")).await;
            proxy.expect([format!("http://a.test/ -> {outcome}")]).await;
        }
        // On a slow machine a list may expire before it is first used, and then another is tried.
        loop {
            let end = SystemTime::now() + Duration::from_secs(3);
            proxy.apply(objects(&root, &root.revocation_list_until(&revoked, end))).await;
            if proxy.get("http://a.test/").await.outcome() == "pod" {
                break;
            }
            assert!(SystemTime::now() > end, "a current list refused a good certificate");
        }
        proxy.expect_soon("http://a.test/ -> 502").await;
    }
}

#[tokio::test]
async fn a_backend_needs_a_chain_to_a_root_and_no_list_against_it() {
    let root = Authority::new("root");
    let pods = root.intermediate("pods");
    let (own, other) = (pods.server(["pod.test"]), pods.client("other"));
    let expired = pods.revocation_list_until(&other, UNIX_EPOCH + Duration::from_secs(1_600_000_000));
    let whole = pods.pem() + &root.pem();
    let cases = [
        ("root", root.pem(), String::new(), "pod"),
        ("current", whole.clone(), pods.revocation_list(&other), "pod"),
        ("intermediate", pods.pem(), String::new(), "502"),
        ("expired", whole.clone(), expired, "502"),
        ("revoked", whole, pods.revocation_list(&own), "502"),
    ];
    let objects = Vec::from_iter(cases.iter().map(|(name, authorities, lists, _)| {
        let annotations = [
            ("backend-protocol", "HTTPS"),
            ("proxy-ssl-secret", name),
            ("proxy-ssl-verify", "on"),
            ("proxy-ssl-name", "pod.test"),
        ];
        (route(name, "pod", &annotations), secret(name, [("ca.crt", &**authorities), ("ca.crl", lists)]))
    }));
    let pod = Backend::start_tls("pod", &own);
    let proxy = dialect().serve((&objects, &pod)).await;
    proxy.expect(cases.map(|(name, _, _, outcome)| format!("http://{name}.test/ -> {outcome}"))).await;
    assert_eq!(
        crate::named(&check(&objects, ""), "unusable_authorit"),
        ["shop/expired", "shop/intermediate"]
    );
}
