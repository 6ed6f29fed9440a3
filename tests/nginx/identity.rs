//! Whose word counts about who a client is.

use testkit::{Objects, Raw, config_map};

use crate::external_auth::auth_service;
use crate::{check, configured, dialect, named, postern, settings, site};

#[tokio::test]
async fn where_every_peer_is_believed_each_rule_judges_the_last_public_hop() {
    let (auth, url) = auth_service();
    let snippet = |name, text| site(name, &[("configuration-snippet", text)]);
    let sites = [
        site("allowed", &[("allowlist-source-range", "192.0.2.1, 2001:db8::1")]),
        site("denied", &[("denylist-source-range", "203.0.113.9, 2001:db8::9")]),
        snippet("deny", "allow 192.0.2.1; allow 2001:db8::1; deny all;"),
        snippet("if", "if ($remote_addr !~ '^(192.0.2.1|2001:db8::1)$') { return 403; }"),
        snippet("set", "set $who $remote_addr; if ($who !~ '^(192.0.2.1|2001:db8::1)$') { return 403; }"),
        site(
            "limited",
            &[("limit-rpm", "1"), ("limit-burst-multiplier", "1"), ("limit-allowlist", "192.0.2.1")],
        ),
        site("cached", &[("auth-url", &url), ("auth-cache-key", "$remote_addr")]),
        site("open", &[]),
    ];
    let keys = [("use-forwarded-headers", "true")];
    let mut proxy = configured().flags("--allow-snippets").serve((&sites, settings(keys))).await;
    let sockets = proxy.sockets;
    let get = |name: &str, chain: &str| {
        sockets.get(&format!("http://{name}.test/")).header("x-forwarded-for", chain)
    };
    for name in ["allowed", "denied", "deny", "if", "set"] {
        for (chain, outcome) in [
            ("192.0.2.1", "app"),
            ("203.0.113.9, 192.0.2.1, 10.0.0.1", "app"),
            ("2001:db8::9, 2001:db8::1, fd00::1", "app"),
            ("192.0.2.1, 203.0.113.9", "403"),
            ("192.0.2.1, ::ffff:203.0.113.9, 100.64.0.1", "403"),
            ("2001:db8::1, 2001:db8::9, 10.0.0.1", "403"),
        ] {
            assert_eq!(get(name, chain).await.outcome(), outcome, "{chain} at {name}");
        }
    }
    for (claim, outcome) in [("192.0.2.7", "app"), ("192.0.2.8", "app"), ("192.0.2.1", "503")] {
        assert_eq!(get("limited", &format!("{claim}, 203.0.113.9")).await.outcome(), outcome);
    }
    assert_eq!(get("cached", "192.0.2.1").await.outcome(), "app");
    auth.behave(|behaviour| behaviour.status = Some(403));
    assert_eq!(get("cached", "192.0.2.1, 203.0.113.9").await.outcome(), "403");

    let echo =
        sockets.get("http://open.test/seen").header("x-forwarded-for", "192.0.2.1, 203.0.113.9").await.echo();
    assert_eq!(echo.header("x-real-ip"), Some("192.0.2.1"));
    assert_eq!(proxy.access("/seen").await["client"], "192.0.2.1");

    proxy.apply((&sites, settings([keys[0], ("block-cidrs", "203.0.113.9, 10.0.0.9")]))).await;
    for (chain, outcome) in
        [("192.0.2.1, 203.0.113.9", "403"), ("10.0.0.9, 10.0.0.1", "403"), ("10.0.0.1", "app")]
    {
        assert_eq!(get("open", chain).await.outcome(), outcome, "{chain}");
    }

    let changed = |keys: &[_]| {
        let found =
            check((&sites, settings(keys.iter().copied())), "--allow-snippets --configmap edge/settings");
        named(&found, "unlisted_proxies")
    };
    assert_eq!(
        changed(&keys),
        ["allowed", "denied", "deny", "if", "limited", "set"].map(|it| format!("shop/{it}"))
    );
    assert_eq!(changed(&[keys[0], ("proxy-real-ip-cidr", "0.0.0.0/0")]), changed(&keys));
    assert!(changed(&[keys[0], ("proxy-real-ip-cidr", "10.0.0.0/8")]).is_empty() && changed(&[]).is_empty());
}

#[tokio::test]
async fn a_trusted_proxy_vouches_only_for_the_address_the_scheme_and_the_port() {
    for (postern, is_standard) in [(postern(), true), (dialect(), false)] {
        let proxy = postern.flags("--trusted-proxies ::ffff:127.0.0.0/104").serve(site("a", &[])).await;
        let headers = [
            ("x-forwarded-for", "192.0.2.1", Some("192.0.2.1")),
            ("x-forwarded-proto", "https", Some("https")),
            ("x-forwarded-port", "8443", Some("8443")),
            ("x-forwarded-host", "other.test", Some("a.test")),
            ("ssl-client-verify", "SUCCESS", None),
            ("ssl-client-subject-dn", "CN=root", None),
            ("x-forwarded-user", "root", Some("root").filter(|_| !is_standard)),
        ];
        let request =
            headers.iter().fold(proxy.get("http://a.test/"), |all, (name, value, _)| all.header(name, value));
        let echo = request.await.echo();
        for (name, _, expected) in headers {
            assert_eq!(echo.header(name).and_then(|value| value.split(',').next()), expected, "{name}");
        }
        assert_eq!(echo.header("host"), Some("a.test"));
    }
}

#[tokio::test]
async fn only_a_trusted_proxy_may_send_a_cdns_address_header_in_the_standard_dialect() {
    for (trusted, expected) in [("127.0.0.1", Some("192.0.2.1")), ("10.0.0.0/8", None)] {
        let proxy = postern().flags(&format!("--trusted-proxies {trusted}")).serve(site("a", &[])).await;
        for name in ["true-client-ip", "cf-connecting-ip"] {
            assert_eq!(
                proxy.get("http://a.test/").header(name, "192.0.2.1").await.echo().header(name),
                expected
            );
        }
    }
}

#[tokio::test]
async fn a_header_that_the_config_map_writes_is_never_the_clients() {
    let keys = settings([("proxy-add-original-uri-header", "true"), ("proxy-set-headers", "edge/requests")]);
    let headers = config_map("requests", [("X-Country", "$geoip2_country_code")]).in_namespace("edge");
    let proxy = configured().serve((site("a", &[]), keys, headers)).await;
    let request = proxy.get("http://a.test/x?y").header("x-original-uri", "/admin").header("x-country", "NL");
    let echo = request.await.echo();
    assert_eq!(["x-original-uri", "x-country"].map(|name| echo.header(name)), [Some("/x?y"), None]);
}

#[test]
fn a_key_that_restricts_access_and_cannot_be_honoured_is_an_error() {
    for (key, harmless, restricting) in [
        ("plugins", "", "crowdsec"),
        ("modsecurity-snippet", "", "SecRuleEngine On"),
        ("stream-snippet", "", "deny 192.0.2.1;"),
        ("global-rate-limit-memcached-host", "", "memcached"),
        ("bind-address", "0.0.0.0, ::", "10.0.0.7"),
        ("limit-conn-zone-variable", "$binary_remote_addr", "$http_x_token"),
        ("use-forwarded-headers", "true", "yes"),
        ("ssl-reject-handshake", "true", "on"),
        ("server-snippet", "gzip on;", "gzip on\ndeny all;"),
        ("location-snippet", "access_log off;", "access_log off\nreturn 403;"),
    ] {
        let refused = |value| {
            let found = check((site("a", &[]), settings([(key, value)])), "--configmap edge/settings");
            named(&found, "unusable_config_map")
        };
        assert_eq!(
            (refused(harmless), refused(restricting)),
            (vec![], vec!["edge/settings".to_owned()]),
            "{key}"
        );
    }
}

#[test]
fn a_sidecars_address_is_no_local_user_of_the_admin_port() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    testkit::in_own_network(async {
        let proxy = postern().flags("--admin-addr [::]:10254").serve(()).await;
        for (source, path, status) in [
            ("127.0.0.1", "/api/routes", 200),
            ("127.0.0.6", "/api/routes", 403),
            ("127.0.0.6", "/readyz", 200),
        ] {
            let socket = tokio::net::TcpSocket::new_v4().unwrap();
            socket.bind(format!("{source}:0").parse().unwrap()).unwrap();
            let mut stream = socket.connect(([127, 0, 0, 1], proxy.admin.port()).into()).await.unwrap();
            stream
                .write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes())
                .await
                .unwrap();
            let mut line = [0; 12];
            stream.read_exact(&mut line).await.unwrap();
            assert_eq!(String::from_utf8_lossy(&line), format!("HTTP/1.1 {status}"), "{path} from {source}");
        }
    });
}

#[test]
fn every_peers_proxy_header_is_read_and_only_a_listed_ones_is_believed() {
    testkit::in_own_network(async {
        let public = public_address();
        let denying = |name, address| site(name, &[("denylist-source-range", address)]);
        let sites = [site("open", &[]), denying("user", "192.0.2.1"), denying("cdn", "198.51.100.7")];
        let mut proxy = configured().flags("--http-addr 0.0.0.0:8080").serve((&sites, settings([]))).await;
        // The last column is the site that denies the request, which shows whose address was judged.
        for (forwarded, listed, balancer, named, judged) in [
            ("false", "", "127.0.0.1", "198.51.100.7", "cdn"),
            ("false", "", public, "198.51.100.7", ""),
            ("false", public, public, "198.51.100.7", "cdn"),
            ("false", "10.0.0.0/8", "127.0.0.1", "127.0.0.1", ""),
            ("true", "127.0.0.0/8,198.51.100.0/24", "127.0.0.1", "192.0.2.1", "user"),
            ("true", "127.0.0.0/8", "127.0.0.1", "198.51.100.7", "cdn"),
            ("true", "198.51.100.0/24", "127.0.0.1", "127.0.0.1", ""),
            ("true", "", "127.0.0.1", "192.0.2.1", "cdn"),
        ] {
            let keys = [
                ("use-proxy-protocol", "true"),
                ("use-forwarded-headers", forwarded),
                ("proxy-real-ip-cidr", listed),
            ];
            proxy.apply((&sites, settings(keys))).await;
            for name in ["user", "cdn", "open"] {
                let mut client = Raw::connect(format!("{balancer}:8080").parse().unwrap()).await;
                client.send("PROXY TCP4 198.51.100.7 192.0.2.99 5000 80\r\n").await;
                client
                    .send(format!(
                        "GET / HTTP/1.0\r\nHost: {name}.test\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n"
                    ))
                    .await;
                let status = if name == judged { "403" } else { "200" };
                assert_eq!(
                    &client.read_to_end().await[9..12],
                    status,
                    "{name} from {balancer} with {keys:?}"
                );
            }
            let echo = proxy.backend("app").requests().pop().unwrap();
            assert_eq!(echo.header("x-real-ip"), Some(named), "from {balancer} with {keys:?}");
        }
    });
}

/// Connects to `socket`, and claims to be `source`.
async fn claiming(socket: String, source: &str) -> Raw {
    let mut client = crate::tcp::connect(socket.parse().unwrap()).await;
    client.send(format!("PROXY TCP4 {source} 192.0.2.99 5000 80\r\n")).await;
    client
}

#[test]
fn an_unlisted_peer_holds_its_connections_whatever_sources_it_names() {
    let ask = async |client: &mut Raw| {
        client.send("HEAD / HTTP/1.1\r\nHost: a.test\r\n\r\n").await;
        assert!(client.read_until("\r\n\r\n").await.starts_with("HTTP/1.1 200 "));
    };
    testkit::in_own_network(async {
        let public = public_address();
        for port in [8080, 5434] {
            let keys = settings([("use-proxy-protocol", "true"), ("proxy-real-ip-cidr", "0.0.0.0/0")]);
            let objects = (site("a", &[]), keys, config_map("tcp", [("5434", "shop/app:80:PROXY")]));
            let flags = "--http-addr 0.0.0.0:8080 --max-connections 10 --tcp-services-configmap shop/tcp";
            let _proxy = configured().flags(flags).serve(objects).await;
            let modest = (0..3).map(|_| ("127.0.0.1", "198.51.100.7".to_owned()));
            let hog = (0..7).map(|number| (public, format!("192.0.2.{number}")));
            let mut clients = Vec::new();
            for (peer, source) in modest.chain(hog).chain([("127.0.0.1", "198.51.100.8".to_owned())]) {
                let mut client = claiming(format!("{peer}:{port}"), &source).await;
                ask(&mut client).await;
                clients.push(client);
            }
            for client in &mut clients[..3] {
                ask(client).await;
            }
        }
    });
}

#[test]
fn an_unlisted_peer_holds_its_handshakes_whatever_sources_it_names() {
    testkit::in_own_network(async {
        let (public, mut hog) = (public_address(), Vec::new());
        let flags = "--https-addr 0.0.0.0:8443 --max-handshakes 4 --handshake-timeout 1h";
        let proxy = configured().flags(flags).serve(settings([("use-proxy-protocol", "true")])).await;
        for number in 0..5 {
            let mut client = claiming(format!("{public}:8443"), &format!("192.0.2.{number}")).await;
            client.send("\x16\x03\x01").await;
            hog.push(client);
        }
        proxy
            .metric(r#"postern_connections_dropped_total{reason="handshake_limit"}"#, |count| count == 1.0)
            .await;
        // Only a handshake that was admitted gets an alert for its empty ClientHello.
        let mut other = claiming("127.0.0.1:8443".into(), "198.51.100.7").await;
        other.send("\x16\x03\x01\0\x04\x01\0\0\0").await;
        assert!(other.read_to_end().await.starts_with('\x15'));
    });
}

#[test]
fn ipv6_peers_are_refused_when_the_config_map_says_so() {
    testkit::in_own_network(async {
        let objects = |disabled| (site("a", &[]), settings([("disable-ipv6", disabled)]));
        let mut proxy = configured().flags("--http-addr [::]:8080").serve(objects("false")).await;
        let get = |socket: &str| testkit::Request::new(socket.parse().unwrap(), "GET", "http://a.test/");
        assert_eq!(get("[::1]:8080").await.outcome(), "app");
        proxy.apply(objects("true")).await;
        assert!(get("[::1]:8080").try_send().await.is_err());
        assert_eq!(get("127.0.0.1:8080").await.outcome(), "app");
    });
}

/// Gives the test's own network an address that is not private. Connections to it also come from it.
pub fn public_address() -> &'static str {
    let script = "PATH=$PATH:/usr/sbin:/sbin; ip address add 203.0.113.5 dev lo";
    assert!(std::process::Command::new("sh").args(["-c", script]).status().unwrap().success());
    "203.0.113.5"
}

#[test]
fn no_ingress_works_unchanged_without_the_config_maps_plugin() {
    let objects = (site("a", &[]), settings([("plugins", "crowdsec")]));
    let output = crate::run(objects, "check --dialect ingress-nginx --configmap edge/settings");
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stdout).contains("0 of 1"), "{output:?}");
}

#[tokio::test]
async fn an_annotation_with_a_forbidden_word_closes_its_ingress() {
    let sites =
        [site("a", &[("upstream-vhost", "vault.internal")]), site("b", &[("upstream-vhost", "app.test")])];
    let proxy =
        configured().serve((sites, settings([("annotation-value-word-blocklist", "vault, _by_lua")]))).await;
    proxy.expect(["http://a.test/ -> 503", "http://b.test/ -> app"]).await;
}
