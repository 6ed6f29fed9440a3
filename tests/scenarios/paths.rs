//! Which path rule takes a request, and what URL the backend sees.

use testkit::{Postern, ingress};

use super::site;

/// The table under "Examples" in the Kubernetes documentation of Ingress, one host for each row.
async fn the_documented_path_examples_hold(postern: Postern) {
    let rows: &[(&[&str], &[&str])] = &[
        (&["Prefix / -> one"], &["/ -> one", "/any/thing -> one"]),
        (&["Exact /foo -> one"], &["/foo -> one", "/bar -> 404", "/foo/ -> 404"]),
        (&["Exact /foo/ -> one"], &["/foo -> 404"]),
        (&["Prefix /foo -> one"], &["/foo -> one", "/foo/ -> one"]),
        (&["Prefix /foo/ -> one"], &["/foo -> one", "/foo/ -> one"]),
        (&["Prefix /aaa/bb -> one"], &["/aaa/bbb -> 404"]),
        (
            &["Prefix /aaa/bbb -> one"],
            &["/aaa/bbb -> one", "/aaa/bbb/ -> one", "/aaa/bbb/ccc -> one", "/aaa/bbbxyz -> 404"],
        ),
        (&["Prefix /aaa/bbb/ -> one"], &["/aaa/bbb -> one"]),
        (&["Prefix / -> one", "Prefix /aaa -> two"], &["/aaa/ccc -> two"]),
        (
            &["Prefix / -> one", "Prefix /aaa -> two", "Prefix /aaa/bbb -> three"],
            &["/aaa/bbb -> three", "/ccc -> one"],
        ),
        (&["Prefix /foo -> one", "Exact /foo -> two"], &["/foo -> two"]),
    ];
    let (mut table, mut expected) = (ingress("table"), Vec::new());
    for (row, (paths, requests)) in rows.iter().enumerate() {
        table = table.host(&format!("row{row}.test"), *paths);
        expected.extend(requests.iter().map(|request| format!("http://row{row}.test{request}")));
    }
    let unmatched = ingress("unmatched").host("a.test", ["Prefix /aaa -> one"]).default_backend("fallback");
    expected.push("http://a.test/ccc -> fallback".into());
    postern.serve((table, unmatched)).await.expect(expected).await;
}

async fn a_prefix_is_literal_and_compares_whole_elements(postern: Postern) {
    let paths = ["Prefix /staff -> staff", "Prefix /v2.1 -> versioned", "Prefix / -> rest"];
    let proxy = postern.serve(ingress("site").host("a.test", paths)).await;
    proxy
        .expect([
            "http://a.test/staff/rota?week=1 -> staff",
            "http://a.test/staffroom -> rest",
            "http://a.test/old/staff/ -> rest",
            "http://a.test/Staff -> rest",
            "http://a.test/?back=/staff -> rest",
            "http://a.test/v2.1/items -> versioned",
            "http://a.test/v2-1/items -> rest",
        ])
        .await;
}

async fn the_longest_path_wins_and_then_exact(postern: Postern) {
    let paths = ["Prefix /a -> short", "Prefix /a/b -> long", "Exact /a -> exact", "Exact /c/ -> exact"];
    let proxy = postern.serve((site(), ingress("more").host("a.test", paths))).await;
    proxy
        .expect([
            "http://a.test/a -> exact",
            "http://a.test/a/ -> short",
            "http://a.test/a/b -> long",
            "http://a.test/a/bc -> short",
            "http://a.test/c/ -> exact",
            "http://a.test/c -> app",
            "http://a.test/c/d -> app",
        ])
        .await;
}

async fn implementation_specific_is_a_prefix_unless_it_is_a_pattern(postern: Postern) {
    let paths = ["/help -> help", "/media/* -> media", "/v1.0 -> dotted", "/old/(in|out)$ -> old"];
    let rules = ingress("site")
        .host("a.test", paths.map(|path| format!("ImplementationSpecific {path}")))
        .host("empty.test", ["ImplementationSpecific -> app"])
        .host("root.test", ["ImplementationSpecific / -> app"]);
    let proxy = postern.serve(rules).await;
    proxy
        .expect([
            "http://a.test/help/start -> help",
            "http://a.test/helpers -> 404",
            "http://a.test/media/2026/a.png -> media",
            "http://a.test/mediator -> 404",
            "http://a.test/v1.0/x -> dotted",
            "http://a.test/v1x0/x -> 404",
            "http://a.test/old/out -> old",
            "http://a.test/OLD/out -> 404",
            "http://a.test/old/out/more -> 404",
            "http://a.test/very/old/out -> 404",
            "http://empty.test/panel/ -> app",
            "http://root.test/panel/ -> app",
        ])
        .await;
}

async fn a_pattern_is_anchored_as_its_ingress_asks(postern: Postern) {
    let anchored = |mode: &str| {
        ingress(mode).annotate("postern/path-regex", mode).host(
            &format!("{mode}.test"),
            ["ImplementationSpecific /[0-9]{2} -> pattern", "Prefix /a.b -> literal"],
        )
    };
    let proxy = postern.serve(["start", "anywhere", "whole"].map(anchored)).await;
    proxy
        .expect([
            "http://start.test/123 -> pattern",
            "http://start.test/x/12 -> 404",
            "http://anywhere.test/x/123 -> pattern",
            "http://anywhere.test/x/a.b -> 404",
            "http://anywhere.test/a.b -> literal",
            "http://whole.test/12 -> pattern",
            "http://whole.test/123 -> 404",
        ])
        .await;
}

async fn a_broken_pattern_costs_only_its_own_path_even_after_a_restart(postern: Postern) {
    let broken =
        ingress("broken").host("b.test", ["ImplementationSpecific /bad/(a| -> bad", "Prefix /ok -> app"]);
    let expected = ["http://a.test/ -> app", "http://b.test/ok -> app", "http://b.test/bad/a -> 404"];
    let mut proxy = postern.serve(&broken).await;
    assert!(proxy.process.logged("/bad/(a|").await.contains("shop/broken"));
    proxy.apply((broken, site())).await;
    proxy.expect(expected).await;

    let proxy = proxy.restart().await;
    proxy.ready().await;
    proxy.expect(expected).await;
}

async fn a_path_is_matched_in_normal_form_and_forwarded_as_sent(postern: Postern) {
    let proxy = postern.serve((site(), ingress("staff").host("a.test", ["Prefix /staff -> staff"]))).await;
    for (target, backend) in [
        ("/x/../staff", "staff"),
        ("/./staff", "staff"),
        ("//staff", "staff"),
        ("/%73taff", "staff"),
        ("/staff%2Fx", "staff"),
        ("/%2573taff", "app"),
        ("/repos/team%2Fname/a%3Fb%23c%25", "app"),
        ("/find?q=a+b%26c&&d;e=", "app"),
    ] {
        let echo = proxy.get(&format!("http://a.test{target}")).await.echo();
        assert_eq!((&*echo.backend, &*echo.target), (backend, target));
    }
    proxy
        .expect(
            ["/../etc", "/a/../..", "/a%00b", "/a%zz", "/a%2"]
                .map(|bad| format!("http://a.test{bad} -> 400")),
        )
        .await;
}

scenarios![
    the_documented_path_examples_hold,
    a_prefix_is_literal_and_compares_whole_elements,
    the_longest_path_wins_and_then_exact,
    implementation_specific_is_a_prefix_unless_it_is_a_pattern,
    a_pattern_is_anchored_as_its_ingress_asks,
    a_broken_pattern_costs_only_its_own_path_even_after_a_restart,
    a_path_is_matched_in_normal_form_and_forwarded_as_sent,
];
