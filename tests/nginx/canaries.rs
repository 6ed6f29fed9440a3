//! Splitting a backend's traffic with a second Ingress.

use testkit::{Ingress, ingress, service};

use crate::balancing::{cookie, reached};
use crate::{annotated, dialect, postern, route};

#[tokio::test]
async fn the_header_decides_then_the_cookie_then_the_weight_in_both_dialects() {
    let (header, by_cookie) = (("canary-by-header", "X-Canary"), ("canary-by-cookie", "beta"));
    let pairs = [
        pair("none", &[], &[header, by_cookie]),
        pair("all", &[], &[header, by_cookie, ("canary-weight", "100")]),
        pair(
            "value",
            &[],
            &[header, ("canary-by-header-value", "blue"), ("canary-by-header-pattern", "red")],
        ),
        pair("pattern", &[], &[header, ("canary-by-header-pattern", "^b[a-z]+e")]),
    ];
    for postern in [dialect(), postern()] {
        let proxy = postern.serve(&pairs).await;
        for (name, header, cookie, to_canary) in [
            ("none", "", "", false),
            ("none", "always", "never", true),
            ("none", "maybe", "always", true),
            ("all", "", "", true),
            ("all", "never", "always", false),
            ("all", "", "never", false),
            ("value", "blue", "", true),
            ("value", "red", "", false),
            ("value", "always", "", false),
            ("pattern", "blueish", "", true),
            ("pattern", "Blue", "", false),
        ] {
            let request = proxy.get(&format!("http://{name}.test/")).header("x-canary", header);
            let expected = if to_canary { format!("{name}-canary") } else { name.into() };
            let found = reached(request.header("cookie", format!("a=1; beta={cookie}")), 3).await;
            assert_eq!(found, [expected], "header {header:?}, cookie {cookie:?}");
        }
    }
}

/// The bounds are six standard deviations out.
#[tokio::test]
async fn the_weight_is_a_share_of_the_total() {
    let pairs = [
        pair("half", &[], &[("canary-weight", "50")]),
        pair("tenth", &[], &[("canary-weight", "100"), ("canary-weight-total", "1000")]),
    ];
    let proxy = dialect().serve(pairs).await;
    for (name, expected) in [("half", 140..=260), ("tenth", 4..=76)] {
        let request = proxy.get(&format!("http://{name}.test/"));
        let mut connection = request.connect().await.unwrap();
        for _ in 0..400 {
            assert_eq!(connection.send(request.clone()).await.unwrap().status, 200);
        }
        let share = proxy.backend(&format!("{name}-canary")).requests().len();
        assert!(expected.contains(&share), "{share} of 400 at {name}");
    }
}

#[tokio::test]
async fn a_canary_attaches_to_the_primarys_backend_and_keeps_the_primarys_rules() {
    let all = [("canary", "true"), ("canary-weight", "100")];
    let canary = |name, host, path: &str| annotated(name, &all).host(host, [path]);
    let ingresses = [
        route("a", "stable", &[("upstream-vhost", "primary.test")]),
        ingress("sharing").host("sharing.test", ["Prefix / -> stable"]),
        canary("older", "a.test", "Prefix / -> older")
            .annotate("nginx/upstream-vhost", "canary.test")
            .created(1),
        canary("younger", "a.test", "Prefix / -> younger").created(2),
        canary("orphan", "orphan.test", "Prefix / -> orphan"),
        route("b", "b", &[]),
        canary("unready", "b.test", "Prefix / -> empty"),
        route("down", "down", &[]),
        canary("rescuer", "down.test", "Prefix / -> rescuer"),
        route("locked", "locked", &[("denylist-source-range", "127.0.0.1")]),
        canary("unlocked", "locked.test", "Prefix / -> unlocked"),
    ];
    let proxy = dialect().serve((ingresses, service("empty"), service("down"))).await;
    let echo = proxy.get("http://a.test/").await.echo();
    assert_eq!((&*echo.backend, echo.header("host")), ("older", Some("primary.test")));
    proxy
        .expect([
            "http://sharing.test/ -> older",
            "http://orphan.test/ -> 404",
            "http://b.test/ -> b",
            "http://down.test/ -> 503",
            "http://locked.test/ -> 403",
        ])
        .await;
}

#[tokio::test]
async fn a_session_stays_on_its_side_of_the_split_unless_the_behaviour_is_legacy() {
    let (affinity, header) = (("affinity", "cookie"), ("canary-by-header", "X-Canary"));
    let pairs = [
        pair("sticky", &[affinity], &[header]),
        pair("legacy", &[affinity], &[header, ("affinity-canary-behavior", "legacy")]),
    ];
    let proxy = dialect().serve(pairs).await;
    let get = |name, choice| proxy.get(&format!("http://{name}.test/")).header("x-canary", choice);
    for (first, then, side) in [("always", "never", "sticky-canary"), ("never", "always", "sticky")] {
        let response = get("sticky", first).await;
        assert_eq!(reached(get("sticky", then).header("cookie", cookie(&response)), 3).await, [side]);
    }
    let response = get("legacy", "always").await;
    assert_eq!((&*response.outcome(), response.header("set-cookie")), ("legacy-canary", None));
}

/// `NAME.test` to the Service `NAME`, with a canary on `NAME-canary`.
pub fn pair(name: &str, primary: &[(&str, &str)], canary: &[(&str, &str)]) -> [Ingress; 2] {
    let second = format!("{name}-canary");
    let canary = annotated(&second, canary).annotate("nginx/canary", true);
    [route(name, name, primary), canary.host(&format!("{name}.test"), [format!("Prefix / -> {second}")])]
}
