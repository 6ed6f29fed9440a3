//! Hosts and forwarded headers.

use std::net::IpAddr;

use http::{HeaderName, HeaderValue};
use postern_core::policy::prepare_headers;
use postern_core::request::{ForwardingConfig, HostName, Peer, Request};
use postern_core::spec::{Action, ObjectRef, Origin, PathMatch, Reason, Route, Rule};

use super::lines;

/// A name is the start of what was sent, cannot change a URL's meaning, and has one form for all its spellings.
pub fn host(input: &[u8]) -> bool {
    let parse = |text: &[u8]| HostName::parse(HeaderValue::from_bytes(text).ok()?).ok();
    let name = |text: &[u8]| parse(text).map(|host| host.name().to_owned());
    assert_eq!(name(&input.to_ascii_uppercase()), name(input));
    let Some(host) = parse(input) else { return false };
    let found = host.name();
    assert_eq!(host.as_sent(), input);
    assert!(!found.is_empty() && input.to_ascii_lowercase().starts_with(found.as_bytes()));
    assert!(input.iter().all(|byte| byte.is_ascii_graphic() && !b"/\\@?#%".contains(byte)));
    assert!(!found.ends_with('.') && (found.starts_with('[') || !found.contains(':')));
    for ending in ["", ":80"] {
        assert_eq!(name(format!("{found}{ending}").as_bytes()).as_deref(), Some(found));
    }
    true
}

/// Whatever headers a stranger sends, directly or through a trusted proxy, it cannot choose its address.
pub fn forwarded(input: &[u8]) -> bool {
    let (stranger, balancer) = (IpAddr::from([203, 0, 113, 9]), IpAddr::from([10, 0, 0, 1]));
    let Some(direct) = prepared(input, stranger) else { return false };
    assert!(direct.client.address == stranger && !direct.client.secure);
    for (name, value) in [
        ("x-forwarded-for", "203.0.113.9"),
        ("x-real-ip", "203.0.113.9"),
        ("x-forwarded-proto", "http"),
        ("x-forwarded-host", "a.test"),
        ("x-forwarded-port", "80"),
    ] {
        // Some servers read `_` as `-`.
        let alike = direct.headers.iter().filter(|(found, _)| found.as_str().replace('_', "-") == name);
        assert_eq!(Vec::from_iter(alike.map(|(_, value)| value)), [value], "{name}");
    }
    assert!(!direct.headers.contains_key("forwarded"));

    let relayed = prepared(&[input, b"\nx-forwarded-for:203.0.113.9, 10.0.0.2"].concat(), balancer);
    assert_eq!(relayed.expect("one more hop is valid").client.address, stranger);

    let trusted = prepared(input, balancer).expect("the headers are valid");
    assert_eq!(trusted.headers["x-real-ip"], trusted.client.address.to_string());
    assert!(trusted.headers["x-forwarded-for"].as_bytes().ends_with(b"10.0.0.1"));
    true
}

/// A request with these `name:value` lines, as the backend would get it.
fn prepared(fields: &[u8], peer: IpAddr) -> Option<Request> {
    let mut builder = http::Request::get("/").header("host", "a.test");
    for line in lines(fields) {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
        builder = builder.header(HeaderName::from_bytes(name).ok()?, &value[1..]);
    }
    let edge =
        ForwardingConfig { trusted_proxies: vec!["10.0.0.0/8".parse().ok()?], ..ForwardingConfig::default() };
    let peer = Peer::new(peer, false).into();
    let mut request = Request::new(builder.body(()).ok()?.into_parts().0, peer, &edge, &Default::default());
    request.check().ok()?;
    let object = ObjectRef { kind: "Ingress", namespace: "a".into(), name: "b".into() };
    let route = Route {
        origin: Origin { object, rule: Rule::DefaultBackend, declared_path: "".into(), place: None },
        path: PathMatch::Prefix([].into()),
        policies: Default::default(),
        action: Action::Respond(Reason::NoService),
        predicates: None,
    };
    prepare_headers(&route, 0, &mut request).ok()?;
    request.merge_added_headers();
    Some(request)
}
