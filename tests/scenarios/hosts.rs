//! Which host takes a request, default backends, and Ingresses that share a host.

use testkit::{Certificate, Load, Objects, Postern, ingress};

use super::site;

/// The table under "Hostname wildcards" in the Kubernetes documentation of Ingress.
async fn the_documented_wildcard_examples_hold(postern: Postern) {
    let proxy = postern.serve(ingress("wild").host("*.foo.com", ["Prefix / -> wild"])).await;
    proxy
        .expect(["http://bar.foo.com/ -> wild", "http://baz.bar.foo.com/ -> 404", "http://foo.com/ -> 404"])
        .await;
}

async fn an_exact_host_beats_a_wildcard_which_beats_no_host(postern: Postern) {
    let rules = [
        ingress("any").host("", ["Prefix /app -> any", "Prefix /tools -> any"]),
        ingress("wild").host("*.x.test", ["Prefix /app -> wild", "Prefix /wild -> wild"]),
        ingress("exact").host("a.x.test", ["Prefix /app -> exact"]),
    ];
    let proxy = postern.serve(rules).await;
    proxy
        .expect([
            "http://a.x.test/app -> exact",
            "http://b.x.test/app -> wild",
            "http://other.test/app -> any",
            "http://other.test/ -> 404",
            // Once a host is chosen, no other host's paths are tried.
            "http://a.x.test/wild -> 404",
            "http://a.x.test/tools -> 404",
            "http://b.x.test/tools -> 404",
        ])
        .await;
}

async fn a_host_is_compared_without_case_port_or_final_dot_and_passed_on_as_sent(postern: Postern) {
    let proxy = postern.serve(site()).await;
    for host in ["A.Test", "a.test:8080", "a.test.", "A.TEST.:443"] {
        assert_eq!(proxy.get(&format!("http://{host}/")).await.echo().header("host"), Some(host));
    }
}

async fn a_default_backend_never_takes_the_host_of_another_ingress(postern: Postern) {
    let own = ingress("own").host("a.test", ["Prefix /app -> app"]).default_backend("own");
    let other = ingress("other").host("b.test", ["Prefix /app -> other"]);
    let mut proxy = postern.serve((&own, &other)).await;
    proxy
        .expect([
            "http://a.test/app -> app",
            "http://a.test/else -> own",
            "http://b.test/else -> 404",
            "http://unknown.test/ -> own",
        ])
        .await;

    proxy.apply((own, other, ingress("without-rules").default_backend("global"))).await;
    proxy
        .expect([
            "http://a.test/else -> own",
            "http://b.test/app -> other",
            "http://b.test/else -> global",
            "http://unknown.test/ -> global",
        ])
        .await;
}

async fn ingresses_merge_on_a_host_and_the_oldest_keeps_a_contested_path(postern: Postern) {
    let old = ingress("zulu").created(1).host("a.test", ["Prefix /both -> old", "Prefix /one -> old"]);
    let new = ingress("alpha")
        .created(2)
        .annotate("postern/replace-prefix", "/")
        .host("a.test", ["Prefix /both -> new", "Prefix /two -> new"]);
    let proxy = postern.serve((new, old)).await;
    for (path, backend, target) in [("/both", "old", "/both"), ("/one", "old", "/one"), ("/two", "new", "/")]
    {
        let echo = proxy.get(&format!("http://a.test{path}")).await.echo();
        assert_eq!((&*echo.backend, &*echo.target), (backend, target));
    }
    assert!(proxy.process.logged("shop/alpha").await.contains("zulu"), "the loser is told who won");
}

async fn renaming_an_ingress_drops_no_request(postern: Postern) {
    let copy = ingress("copy").host("a.test", ["Prefix / -> app"]);
    let mut proxy = postern.serve(site()).await;
    let load = Load::start(proxy.get("http://a.test/"));
    proxy.apply((site(), &copy)).await;
    proxy.apply(copy).await;
    assert_eq!(load.failures().await, [""; 0]);
    proxy.get("http://a.test/last").await;
    assert_eq!(proxy.access("/last").await["ingress"], "copy");
}

async fn routes_follow_edits_and_deletions(postern: Postern) {
    let mut proxy = postern.serve(site()).await;
    proxy.expect(["http://a.test/ -> app"]).await;
    proxy.apply(ingress("site").host("a.test", ["Prefix / -> next"])).await;
    proxy.expect(["http://a.test/ -> next"]).await;
    proxy.apply(()).await;
    proxy.expect(["http://a.test/ -> 404"]).await;
}

async fn a_second_namespace_gets_no_path_or_certificate_unless_the_host_is_shared(postern: Postern) {
    let certificate = Certificate::new(["a.test"]);
    let late = ingress("late")
        .created(2)
        .tls("late", ["a.test"])
        .host("a.test", ["Prefix /login -> late"])
        .host("b.test", ["Prefix / -> late"]);
    let objects = (site().created(1), (late, certificate.secret("late")).in_namespace("other"));

    let merging = postern.clone().flags("--share-host a.test=other").serve(&objects).await;
    merging.expect(["http://a.test/login -> late", "http://a.test/ -> app"]).await;
    drop(merging);

    let owning = postern.serve(&objects).await;
    owning.expect(["http://a.test/login -> app", "http://b.test/ -> late"]).await;
    assert!(!owning.get("https://a.test/").await.shows(&certificate));
    owning.process.logged("other/late").await;
}

scenarios![
    the_documented_wildcard_examples_hold,
    an_exact_host_beats_a_wildcard_which_beats_no_host,
    a_host_is_compared_without_case_port_or_final_dot_and_passed_on_as_sent,
    a_default_backend_never_takes_the_host_of_another_ingress,
    ingresses_merge_on_a_host_and_the_oldest_keeps_a_contested_path,
    renaming_an_ingress_drops_no_request,
    routes_follow_edits_and_deletions,
    a_second_namespace_gets_no_path_or_certificate_unless_the_host_is_shared,
];
