//! Errors, bounds and precedence. What each directive does to traffic is tested on the binary.

use std::sync::Arc;

use postern_core::spec::{
    Action, Anchor, BackendId, BackendTls, Case, HttpVersion, ObjectRef, Origin, PathMatch, Pattern,
    Policies, Route, Rule, ServicePort, Transport, Via, WeightedBackend,
};

use super::{Context, Existing, Ranking, Snippet};

fn route(declared: &str, path: PathMatch, transport: Transport) -> Route {
    let object = ObjectRef { kind: "Ingress", namespace: "shop".into(), name: "site".into() };
    let port = ServicePort::Number(80);
    let backend = BackendId { namespace: "shop".into(), service: "app".into(), port, via: Via::Endpoints };
    Route {
        origin: Origin { object, rule: Rule::Implied, declared_path: declared.into(), place: None },
        path,
        policies: Arc::default(),
        action: Action::Forward(vec![WeightedBackend::new(backend, transport)]),
        predicates: None,
    }
}

fn applied(server: &str, own: &str, transport: Transport) -> Route {
    let mut route = route("/", PathMatch::Prefix([].into()), transport);
    let server = Snippet::parse(server, Context::Server).unwrap();
    Snippet::parse(own, Context::Location).unwrap().apply_to_route(&server, Existing::default(), &mut route);
    route
}

/// Own paths read `Exact /a`, `Prefix /a` or `Regex /a`, in order of precedence.
fn table(own: &[String], server: &str, ranking: Ranking) -> Vec<Arc<Route>> {
    let own = own.iter().map(|declared| {
        let path = match declared.split_once(' ').unwrap() {
            ("Exact", path) => PathMatch::Exact(path.as_bytes().into()),
            ("Prefix", path) => PathMatch::Prefix(path.trim_end_matches('/').as_bytes().into()),
            (_, source) => {
                PathMatch::Pattern(Pattern::new(source, Anchor::Start, Case::Insensitive).unwrap())
            }
        };
        Arc::new(route(declared, path, Transport::default()))
    });
    let mut routes: Vec<_> = own.collect();
    let origin = routes[0].origin.clone();
    let snippet = Snippet::parse(server, Context::Server).unwrap();
    snippet.add_locations(&[(&snippet, origin)], &mut routes, ranking, &Policies::default()).unwrap();
    routes
}

fn chosen<'a>(routes: &'a [Arc<Route>], path: &str) -> &'a str {
    &routes.iter().find(|route| route.path.matches(path.as_bytes()).unwrap()).unwrap().origin.declared_path
}

#[test]
fn an_error_names_its_line_its_directive_and_a_fix() {
    use Context::{Auth, Location, Server};
    for (context, text, line, directive, fix) in [
        (Location, "deny all;\naccess_by_lua_block { ngx.exit(403) }", 2, "access_by_lua_block", "auth-url"),
        (Server, "location /a {\n\n  proxy_pass http://b;\n}", 3, "proxy_pass", "a Service"),
        (Location, "include /etc/passwd;", 1, "include", "in the snippet"),
        (Location, "limit_except GET {\n return 403; }", 2, "return", "`allow` and `deny`"),
        (Location, "proxy_ssl_verify on;", 1, "proxy_ssl_verify", "proxy-ssl-secret"),
        (Location, "allow 10.0.0.0/33;", 1, "allow", "CIDR"),
        (Location, "deny all", 1, "deny", "`;`"),
        (Location, "if ($a) {\n deny all; }", 2, "deny", "outside"),
        (Location, "if (-f $uri) { return 403; }", 1, "if", "$VARIABLE"),
        (Location, "if ($uri ~ '(') { return 403; }", 1, "if", "pattern"),
        (Location, "map $host $a { }", 1, "map", "http-snippet"),
        (Location, "set $host a;", 1, "set", "your own"),
        (Location, "if ($time_iso8601 ~ T02) { return 403; }", 1, "if", "another variable"),
        (Location, "return 101;", 1, "return", "STATUS"),
        (Location, "rewrite ^ /a forever;", 1, "rewrite", "permanent"),
        (Location, r"add_header A 'b\r\nC: d';", 1, "add_header", "remove"),
        (Location, "more_clear_input_headers X-*;", 1, "more_clear_input_headers", "each header"),
        (Location, "expires modified 1h;", 1, "expires", "max"),
        (Server, "if ($uri) { add_header A b; }", 1, "add_header", "configuration-snippet"),
        (Server, "location /a { }\nlocation ^~ /a { }", 2, "location", "join"),
        (Location, "location @named { return 403; }", 1, "location", "`/`"),
        (Auth, "if ($request_method = OPTIONS) { return 200; }", 1, "if", "auth service"),
    ] {
        let error = Snippet::parse(text, context).unwrap_err();
        assert_eq!((error.line, error.directive.as_deref()), (line, Some(directive)), "{text}");
        assert!(error.fix.contains(fix), "{text}: {}", error.fix);
    }
}

#[test]
fn a_snippet_cannot_close_the_block_around_it() {
    let error = Snippet::parse("return 200;\n}\nlocation /b {", Context::Location).unwrap_err();
    assert_eq!(error.to_string(), "line 2: this `}` closes no block");
}

#[test]
fn an_error_never_quotes_a_headers_value() {
    for text in [
        "proxy_set_header Authorization Bearer hunter2;",
        "more_set_input_headers 'Authorization Bearer hunter2';",
        "proxy_set_header Authorization 'hunter2$';",
        "proxy_set_header Authorization 'hunter2;",
    ] {
        let error = Snippet::parse(text, Context::Location).unwrap_err();
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
    }
}

#[test]
fn a_variable_must_be_built_in_or_set_somewhere() {
    let text = "add_header A $late$http_a;\nset $LATE 1;\nif ($country = NL) { return 403; }";
    let snippet = Snippet::parse(text, Context::Location).unwrap();
    assert_eq!(snippet.check_references(|_| false).unwrap_err().line, 3);
    assert_eq!(snippet.check_references(|name| name == "country"), Ok(()));
}

#[test]
fn tuning_changes_nothing_and_gets_a_notice() {
    let text = "sendfile on;\nproxy_buffers 4 256k;\nproxy_set_header Connection upgrade;";
    let notices = Snippet::parse(text, Context::Location).unwrap().notices;
    assert_eq!(notices.iter().map(|notice| notice.line).collect::<Vec<_>>(), [1, 2, 3]);
    assert_eq!(*applied("", text, Transport::default()).policies, Policies::default());
}

#[test]
fn each_kind_of_costly_directive_is_bounded() {
    for (directive, kind) in [
        ("rewrite a /N;", "patterns"),
        ("location /N { }", "locations"),
        ("more_clear_headers N;", "header rules"),
        ("set $aN b;", "variables"),
    ] {
        let parse = |count| {
            let text: String =
                (0..count).map(|number: u8| directive.replace('N', &number.to_string())).collect();
            Snippet::parse(&text, Context::Server)
        };
        assert!(parse(128).is_ok());
        assert!(parse(129).unwrap_err().cause.ends_with(kind));
    }
}

#[test]
fn times_read_as_nginxs() {
    use crate::values::duration;
    let milliseconds = |text| duration(text).map(|time| time.as_millis());
    assert_eq!(
        ["90", "500ms", "1h 30m", "1M"].map(milliseconds),
        [90_000, 500, 5_400_000, 2_592_000_000].map(Some)
    );
    assert_eq!(["", "s", "1.5s", "1x", "99999999999999999y", "100y"].map(milliseconds), [None; 6]);
}

#[test]
fn each_protocol_obeys_only_its_own_directives() {
    let own = "proxy_set_header A http; grpc_set_header A grpc; proxy_read_timeout 5s;";
    let seen = |version| {
        let policies = applied("grpc_read_timeout 9s;", own, Transport::new(version, None)).policies;
        let values: Vec<_> =
            policies.upstream.request_edits.iter().map(|edit| edit.value.to_string()).collect();
        (values.join(" "), policies.upstream.timeouts.read.unwrap().as_secs())
    };
    assert_eq!(seen(HttpVersion::Http1), ("http".to_owned(), 5));
    assert_eq!(seen(HttpVersion::Http2), ("grpc".to_owned(), 9));
}

#[test]
fn tls_directives_name_the_backend_and_never_turn_tls_on() {
    let (server, own) = ("proxy_ssl_server_name on;", "proxy_ssl_name $service_name.$namespace.svc;");
    let tls = |tls| {
        applied(server, own, Transport::new(HttpVersion::Http1, tls)).targets()[0].transport.tls.clone()
    };
    let named = BackendTls { name: Some("app.shop.svc".into()), send_name: true, ..BackendTls::default() };
    assert_eq!(tls(Some(Arc::default())), Some(Arc::new(named)));
    assert_eq!(tls(None), None);
}

#[test]
fn a_plain_location_loses_to_a_hosts_pattern_only_where_it_did_in_nginx() {
    let (own, server) = (["Regex /".to_owned()], "location /administration { deny all; }");
    assert_eq!(chosen(&table(&own, server, Ranking::AsNginx), "/administration"), "Regex /");
    assert_eq!(chosen(&table(&own, server, Ranking::ByLength), "/administration"), "/administration");
}

/// nginx's own procedure, on blocks of a modifier, a path and a name.
fn nginx_chooses<'a>(blocks: &'a [(&str, String, String)], path: &str) -> &'a str {
    let with = |wanted: &'static [&str]| blocks.iter().filter(move |block| wanted.contains(&block.0));
    let longest =
        with(&["", "^~"]).rev().filter(|block| path.starts_with(&block.1)).max_by_key(|block| block.1.len());
    let found = (with(&["="]).find(|block| block.1 == path))
        .or(longest.filter(|block| block.0 == "^~"))
        .or_else(|| with(&["~"]).find(|block| path.contains(&block.1)))
        .or(longest);
    &found.unwrap().2
}

#[test]
fn the_first_route_that_matches_is_the_location_that_nginx_chooses() {
    const PATHS: [&str; 9] = ["/a", "/a/", "/ab", "/a/b", "/a/b/", "/a/bb", "/a/b/c", "/b", "/b/a"];
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..500 {
        let (mut blocks, mut server) = (Vec::<(&str, String, String)>::new(), String::new());
        for path in random.choose_multiple(PATHS, 4) {
            let modifier = random.choice(["", "=", "^~", "~"]).unwrap();
            server += &format!("location {modifier} {path} {{ deny all; }}");
            blocks.push((modifier, path.to_owned(), format!("{modifier} {path}").trim().to_owned()));
        }
        let mut elements = random.choose_multiple(["/a", "/ab", "/a/b", "/a/b/c", "/b"], 2);
        elements.sort_by_key(|element| std::cmp::Reverse(element.len()));
        let exact = random.choice(PATHS).unwrap();
        let mut own = vec![format!("Exact {exact}")];
        blocks.push(("=", exact.to_owned(), own[0].clone()));
        for element in elements.into_iter().chain([""]) {
            let name = format!("Prefix {element}/");
            blocks
                .extend([("=", element.to_owned(), name.clone()), ("", format!("{element}/"), name.clone())]);
            own.push(name);
        }
        let routes = table(&own, &server, Ranking::AsNginx);
        for path in PATHS.iter().flat_map(|path| [path.to_string(), format!("{path}x"), format!("{path}/b")])
        {
            assert_eq!(
                chosen(&routes, &path),
                nginx_chooses(&blocks, &path),
                "{path} with {own:?} and {server}"
            );
        }
    }
}
