//! The router against a plain reference matcher that shares none of its code.

use std::rc::Rc;

use proptest::prelude::*;

use super::*;
use crate::request::{ForwardingConfig, Peer};
use crate::spec::{Action, Anchor, Case, HostPattern, ObjectRef, Origin, PathMatch, Pattern, Rule, Settings};

#[derive(Clone, Debug)]
enum Declared {
    Exact(String),
    Prefix(String),
    StartsWith(String),
    Regex(String, Anchor, Case),
}

impl Declared {
    fn route(&self) -> Arc<Route> {
        let path = match self {
            Self::Exact(path) => PathMatch::Exact(path.as_bytes().into()),
            Self::Prefix(path) => PathMatch::Prefix(path.trim_end_matches('/').as_bytes().into()),
            Self::StartsWith(path) => PathMatch::StartsWith(path.as_bytes().into()),
            Self::Regex(source, anchor, case) => {
                PathMatch::Pattern(Pattern::new(source, *anchor, *case).unwrap())
            }
        };
        let object = ObjectRef { kind: "Ingress", namespace: "a".into(), name: "b".into() };
        let origin = Origin { object, rule: Rule::DefaultBackend, declared_path: "".into(), place: None };
        Arc::new(Route {
            origin,
            path,
            policies: Arc::default(),
            action: Action::Respond(Reason::NoService),
            predicates: None,
        })
    }

    fn reference(&self) -> Box<dyn Fn(&str) -> bool + '_> {
        let elements = |path: &str| {
            path.split('/').filter(|part| !part.is_empty()).map(str::to_owned).collect::<Vec<_>>()
        };
        match self {
            Self::Exact(exact) => Box::new(move |path| path == exact),
            Self::Prefix(prefix) => Box::new(move |path| elements(path).starts_with(&elements(prefix))),
            Self::StartsWith(start) => Box::new(move |path| path.starts_with(start)),
            Self::Regex(source, anchor, case) => {
                let (start, end) = match anchor {
                    Anchor::Start => ("^", ""),
                    Anchor::Anywhere => ("", ""),
                    Anchor::Whole => ("^", "$"),
                };
                let case = if *case == Case::Insensitive { "i" } else { "" };
                let regex =
                    regex::bytes::Regex::new(&format!("(?{case}-u){start}(?:{source}){end}")).unwrap();
                Box::new(move |path| regex.is_match(path.as_bytes()))
            }
        }
    }
}

const PATH: &str = "(/[abB]{1,2}){1,3}/?|/";

/// `start` generates the start of its source.
fn pattern(start: &str) -> impl Strategy<Value = Declared> + use<> {
    let anchor = prop::sample::select(&[Anchor::Start, Anchor::Start, Anchor::Anywhere, Anchor::Whole][..]);
    let case = prop::sample::select(&[Case::Sensitive, Case::Insensitive][..]);
    let rest = r"(a|b|B|/|a\?|\.|\(a\|/b\)|\[ab\]\+|\(\?i:b\)|\|/b/|\$){0,3}";
    let source = prop::string::string_regex(&format!("{start}{rest}")).unwrap();
    (source, anchor, case).prop_map(|(source, anchor, case)| Declared::Regex(source, anchor, case))
}

fn declared() -> impl Strategy<Value = Declared> {
    prop_oneof![
        3 => PATH.prop_map(Declared::Exact),
        3 => "(/[abB]{1,2}){1,3}/?".prop_map(Declared::Prefix),
        1 => "(/[abB]{1,2}){2,3}".prop_map(Declared::StartsWith),
        2 => pattern("/[abB]"),
    ]
}

fn request(host: &str, path: &str) -> Request {
    let head = http::Request::get(path).header("host", host).body(()).unwrap().into_parts().0;
    let peer = Rc::new(Peer::new([192, 0, 2, 1].into(), false));
    let mut request = Request::new(head, peer, &ForwardingConfig::default(), &Settings::default());
    request.check().unwrap();
    request
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_first_matching_route_wins(
        routes in prop_oneof![prop::collection::vec(declared(), 0..40), prop::collection::vec(pattern("/[ab]\\[abB/\\]"), 9..30)],
        paths in prop::collection::vec(PATH, 30),
    ) {
        let router = Router::new(&Hosts::from_iter([Arc::new(Host::new(HostPattern::Any, routes.iter().map(Declared::route).collect()))]));
        let references: Vec<_> = routes.iter().map(Declared::reference).collect();
        for path in paths {
            let expected = references.iter().position(|matches| matches(&path)).ok_or(Reason::NoRoute);
            prop_assert_eq!(router.virtual_host("a").unwrap().unwrap().route(&request("a", &path)), expected, "{}", path);
        }
    }

    #[test]
    fn an_exact_host_beats_a_wildcard_which_beats_none(
        hosts in prop::collection::btree_set(r"(\*\.)?[ab](\.[ab]){0,2}|\*", 0..10),
        names in prop::collection::vec(r"[abA](\.[abA]){0,3}\.?(:80)?", 20),
    ) {
        let pattern = |host: &String| match host.strip_prefix("*.") {
            Some(parent) => HostPattern::OneLabel(parent.into()),
            None if host == "*" => HostPattern::Any,
            None => HostPattern::Exact(host.as_str().into()),
        };
        let router = Router::new(&hosts.iter().map(|host| Arc::new(Host::new(pattern(host), Vec::new()))).collect());
        for sent in names {
            let name = sent.trim_end_matches(":80").trim_end_matches('.').to_lowercase();
            let wildcard = name.split_once('.').map(|(_, parent)| format!("*.{parent}"));
            let expected = [Some(name.clone()), wildcard, Some("*".to_owned())].into_iter().flatten().find(|host| hosts.contains(host));
            let found = router.virtual_host(request(&sent, "/").host.name()).unwrap();
            prop_assert_eq!(found.map(|virtual_host| virtual_host.host.pattern.to_string()), expected);
        }
    }
}

#[test]
fn a_dollar_matches_before_a_final_newline_however_many_routes_there_are() {
    for count in 1..12 {
        let ends =
            (0..count).map(|end| Declared::Regex(format!("/[a-z]+{end}$"), Anchor::Start, Case::Sensitive));
        let routes = ends.chain([Declared::Prefix("/".into())]).map(|declared| declared.route());
        let router =
            Router::new(&Hosts::from_iter([Arc::new(Host::new(HostPattern::Any, routes.collect()))]));
        assert_eq!(
            router.virtual_host("a").unwrap().unwrap().route(&request("a", "/x0%0A")),
            Ok(0),
            "{count}"
        );
    }
}
