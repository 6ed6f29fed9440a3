//! Snippets: nginx text that a tenant writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use compiler::firewall_rules::{included, screen};
use compiler::snippets::{Context, Existing, HttpBlock, Ranking, Snippet};
use postern_core::spec::{
    Action, ObjectRef, Origin, PathMatch, Policies, Reason, Route, Rule, Verdict, is_reserved_header,
};

/// Whatever follows a denial, the snippet is refused with one of its lines, or the denial stays first and no
/// header rule could break a message.
pub fn snippets(input: &[u8]) -> bool {
    let Ok(rest) = str::from_utf8(input) else { return false };
    let text = format!("deny all;\n{rest}");
    let [server, own] = [Context::Server, Context::Location].map(|context| {
        let lines = 1..=text.split('\n').count();
        let outcome = Snippet::parse(&text, context);
        outcome
            .inspect_err(|error| assert!(lines.contains(&(error.line as usize)) && !error.fix.is_empty()))
            .ok()
    });
    _ = Snippet::parse(rest, Context::Auth);
    if server.is_none() && own.is_none() {
        return false;
    }

    let (server, mut route) = (server.unwrap_or_default(), root());
    own.unwrap_or_default().apply_to_route(&server, Existing::default(), &mut route);
    let first = &route.policies.access.addresses[0];
    assert_eq!((first.verdict, first.network), (Verdict::Deny, None));

    let (origin, mut routes) = (route.origin.clone(), vec![Arc::new(route)]);
    _ = server.add_locations(&[(&server, origin)], &mut routes, Ranking::AsNginx, &Policies::default());
    assert_eq!(routes.iter().filter(|route| route.action == Action::Respond(Reason::NoService)).count(), 1);
    for edit in routes.iter().flat_map(|route| {
        route.policies.upstream.request_edits.iter().chain(&route.policies.response.response_edits)
    }) {
        assert!(!is_reserved_header(&edit.name) && !edit.value.to_string().contains(['\r', '\n', '\0']));
    }
    true
}

/// It is refused with one of its lines, or none of its servers shares a port.
pub fn http_snippet(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let lines = 1..=text.split('\n').count();
    let outcome = HttpBlock::parse(text).inspect_err(|error| assert!(lines.contains(&(error.line as usize))));
    let Ok(http) = outcome else { return false };
    let ports =
        Vec::from_iter(http.servers.iter().map(|it| BTreeSet::from_iter(it.ports.iter().map(|it| it.0))));
    let all = BTreeSet::from_iter(ports.iter().flatten().chain(&[80, 443]));
    assert_eq!(all.len(), ports.iter().map(BTreeSet::len).sum::<usize>() + 2);
    Snippet::default().within(&Arc::new(http)).apply_to_host(&mut Policies::default());
    true
}

/// What passes names no file but our own, on any line.
pub fn firewall_rules(input: &[u8]) -> bool {
    let Some(rules) = str::from_utf8(input).ok().and_then(|text| screen(text).ok()) else { return false };
    for line in rules.lines().map(str::to_ascii_lowercase) {
        match included(&line) {
            Some(file) => assert!(file.starts_with("/etc/nginx/") && !file.contains("..")),
            None => assert!(line.starts_with("sec") && !line.ends_with('\\')),
        }
        assert!(
            ["fromfile", "exec:", "secauditlog", "secremoterules"].iter().all(|word| !line.contains(word))
        );
    }
    true
}

fn root() -> Route {
    let object = ObjectRef { kind: "Ingress", namespace: "shop".into(), name: "site".into() };
    Route {
        origin: Origin { object, rule: Rule::Implied, declared_path: "".into(), place: None },
        path: PathMatch::Prefix([].into()),
        policies: Arc::default(),
        action: Action::Respond(Reason::NoService),
        predicates: None,
    }
}
