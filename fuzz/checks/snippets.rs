//! Snippets: nginx text that a tenant writes.

use std::sync::Arc;

use compiler::snippets::{Context, Existing, Ranking, Snippet};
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
