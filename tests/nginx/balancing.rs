//! Choosing an endpoint: in turn, by latency, by hash, and by cookie.

use std::collections::BTreeSet;

use md5::{Digest, Md5};
use testkit::{Backend, Request, Response};

use crate::{annotated, dialect, pods, pool, postern, route};

const COOKIE: (&str, &str) = ("affinity", "cookie");

#[tokio::test]
async fn round_robin_ignores_latency_and_ewma_avoids_the_slow_pod() {
    let pods = pods(2);
    let names = ["round_robin", "ewma"].map(|name| (name.replace('_', "-"), name));
    let sites = names
        .each_ref()
        .map(|(name, value)| (route(name, name, &[("load-balance", value)]), pool(name, &pods)));
    let proxy = dialect().flags("--workers 1").serve(sites).await;
    // A request that pod-0 never answers makes it the slower one, however busy the machine is.
    pods[0].behave(|behaviour| behaviour.hold = true);
    for (name, expected) in [("round-robin", 40..=40), ("ewma", 0..=34)] {
        let [before, served] = [0, 1].map(|index| pods[index].requests().len());
        for sent in 1..=80 {
            let held = pods[0].requests().len();
            let request = tokio::spawn(proxy.get(&format!("http://{name}.test/")).try_send());
            testkit::until("a pod to take it", async || {
                request.is_finished() || pods[0].requests().len() > held
            })
            .await;
            assert_eq!(pods[0].requests().len() + pods[1].requests().len(), before + served + sent);
        }
        let slow = pods[0].requests().len() - before;
        assert!(expected.contains(&slow), "{name} sent {slow} of 80 to the slow pod");
    }
}

#[test]
fn service_upstream_uses_the_cluster_ip_unless_the_service_is_headless() {
    testkit::in_own_network(async {
        let (pod, virtual_ip) =
            (Backend::start("pod"), Backend::start_at("virtual", ([10, 244, 9, 9], 80).into(), None));
        let services = ["through", "direct", "headless"].map(|name| {
            let mut service = testkit::service(name).endpoint(pod.address);
            if name != "headless" {
                service.service["spec"]["clusterIP"] = virtual_ip.address.ip().to_string().into();
            }
            service
        });
        let through = |name| route(name, name, &[("service-upstream", "true")]);
        let sites = [through("through"), through("headless"), route("direct", "direct", &[])];
        let proxy = dialect().serve((sites, services)).await;
        proxy
            .expect([
                "http://through.test/ -> virtual",
                "http://headless.test/ -> pod",
                "http://direct.test/ -> pod",
            ])
            .await;
    });
}

#[tokio::test]
async fn a_hash_keeps_a_key_on_its_pod_across_replicas_and_when_another_pod_leaves() {
    let pods = pods(6);
    let by_user = ("upstream-hash-by", "$arg_user");
    let subset = [by_user, ("upstream-hash-by-subset", "true"), ("upstream-hash-by-subset-size", "2")];
    let objects = |count| {
        (
            route("a", "a", &[by_user]),
            route("subset", "subset", &subset),
            pool("a", &pods[..count]),
            pool("subset", &pods),
        )
    };
    let (mut first, second) = (dialect().serve(objects(6)).await, postern().serve(objects(6)).await);
    let homes = async |proxy: &testkit::Sockets| {
        let mut homes = Vec::new();
        for user in 0..40 {
            homes.push(proxy.get(&format!("http://a.test/?user={user}")).await.echo().backend);
        }
        homes
    };
    let before = homes(&first).await;
    assert!(BTreeSet::from_iter(&before).len() >= 3, "{before:?}");
    assert_eq!(homes(&second).await, before);

    first.apply(objects(5)).await;
    for (before, after) in before.iter().zip(homes(&first).await) {
        assert_eq!(*before == after, before != "pod-5");
    }
    assert_eq!(reached(first.get("http://subset.test/?user=7"), 40).await.len(), 2);
}

#[tokio::test]
async fn the_affinity_cookie_is_issued_once_and_keeps_its_pod() {
    let pods = pods(4);
    let usual = annotated("a", &[COOKIE]).host("a.test", ["Prefix /app -> a"]);
    for postern in [dialect(), postern()] {
        let proxy = postern.serve((&usual, pool("a", &pods))).await;
        let request = proxy.get("http://a.test/app/x");
        let first = request.clone().await;
        assert!(cookie(&first).starts_with("INGRESSCOOKIE="));
        assert_eq!(attributes(&first), ["httponly", "path=/app"]);
        assert_eq!(attributes(&proxy.get("https://a.test/app").await), ["httponly", "path=/app", "secure"]);

        let returning = request.clone().header("cookie", format!("other=1; {}", cookie(&first)));
        assert_eq!(returning.clone().await.header("set-cookie"), None);
        assert_eq!(reached(returning, 12).await, [first.outcome()]);
        assert!(reached(request, 40).await.len() > 1);
    }
}

#[tokio::test]
async fn annotations_set_the_cookies_attributes() {
    let tuned = [
        COOKIE,
        ("session-cookie-name", "route"),
        ("session-cookie-path", "/shop"),
        ("session-cookie-domain", "a.test"),
        ("session-cookie-max-age", "3600"),
        ("session-cookie-secure", "true"),
        ("session-cookie-samesite", "None"),
        ("session-cookie-conditional-samesite-none", "true"),
    ];
    let dated = route("dated", "dated", &[COOKIE, ("session-cookie-expires", "315576000")]);
    let proxy = dialect().serve((route("a", "a", &tuned), dated)).await;
    let response = proxy.get("http://a.test/").header("user-agent", "Mozilla/5.0 Chrome/120.0").await;
    assert!(cookie(&response).starts_with("route="));
    assert_eq!(
        attributes(&response),
        ["domain=a.test", "httponly", "max-age=3600", "path=/shop", "samesite=none", "secure"]
    );
    let old_browser =
        proxy.get("http://a.test/").header("user-agent", "Mozilla/5.0 Chrome/60.0.3112.113").await;
    assert_eq!(
        attributes(&old_browser),
        ["domain=a.test", "httponly", "max-age=3600", "path=/shop", "secure"]
    );

    let response = proxy.get("http://dated.test/").await;
    let year = |date: &str| date.split([' ', '-']).nth(3).unwrap().parse::<u32>().unwrap() % 100;
    let expiry = attributes(&response).remove(0);
    let years = year(expiry.strip_prefix("expires=").unwrap()) - year(response.header("date").unwrap());
    assert!((9..=11).contains(&years), "{expiry}");
}

#[tokio::test]
async fn a_persistent_session_from_ingress_nginx_keeps_its_pod_as_others_arrive() {
    let pods = pods(8);
    let site = route("a", "app", &[COOKIE, ("affinity-mode", "persistent")]);
    let mut proxy = dialect().serve((&site, pool("app", &pods[..2]))).await;
    let md5 = |text: String| format!("{:x}", Md5::digest(text));
    let issued = |pod: &Backend| {
        let (key, owner) =
            (md5(format!("shop-app-80{}", pod.address)), md5(md5("shop-app-80".into()) + "shop-app-80"));
        format!("INGRESSCOOKIE={key}|{owner}")
    };
    let mut sessions: Vec<_> = pods[..2].iter().map(|pod| (issued(pod), pod.name().to_owned())).collect();
    for _ in 0..10 {
        let response = proxy.get("http://a.test/").await;
        sessions.push((cookie(&response).to_owned(), response.outcome()));
    }
    proxy.apply((&site, pool("app", &pods))).await;
    for (cookie, pod) in sessions {
        assert_eq!(reached(proxy.get("http://a.test/").header("cookie", cookie), 3).await, [pod]);
    }
}

#[tokio::test]
async fn a_session_leaves_a_failed_pod_only_when_asked() {
    for (change, moves) in [("true", true), ("false", false)] {
        let mut pods = pods(2);
        let site = route("a", "app", &[COOKIE, ("session-cookie-change-on-failure", change)]);
        let proxy = dialect().serve((site, pool("app", &pods))).await;
        let first = proxy.get("http://a.test/").await;
        pods.iter_mut().find(|pod| pod.name() == first.outcome()).unwrap().stop().await;
        let second = proxy.get("http://a.test/").header("cookie", cookie(&first)).await;
        assert_eq!(
            (second.status, second.header("set-cookie").is_some()),
            (if moves { 200 } else { 502 }, moves)
        );
        if moves {
            let third = proxy.get("http://a.test/").header("cookie", cookie(&second)).await;
            assert_eq!((third.outcome(), third.header("set-cookie")), (second.outcome(), None));
        }
    }
}

/// The different outcomes of sending this many times, sorted.
pub async fn reached(request: Request, times: usize) -> Vec<String> {
    let mut outcomes = BTreeSet::new();
    for _ in 0..times {
        outcomes.insert(request.clone().await.outcome());
    }
    outcomes.into_iter().collect()
}

/// `name=value`, as a browser sends it back.
pub fn cookie(response: &Response) -> &str {
    response.header("set-cookie").expect("a cookie").split(';').next().unwrap()
}

fn attributes(response: &Response) -> Vec<String> {
    let parts = response.header("set-cookie").expect("a cookie").split("; ").skip(1);
    BTreeSet::from_iter(parts.map(str::to_lowercase)).into_iter().collect()
}
