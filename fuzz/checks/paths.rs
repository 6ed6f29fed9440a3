//! Normalising, other readings, and rewriting.

use std::sync::Arc;

use compiler::annotations::POSTERN;
use compiler::manifests::{Manifest, fill};
use compiler::{Options, Store, compile};
use postern_core::request::{
    ForwardingConfig, NormalPath, Peer, Request, RequestTarget, has_dot_segment, other_readings,
};
use postern_core::routing::Router;

/// The normal form is what a plain reference gives, and any part of it can be given back as it was sent.
pub fn path(input: &[u8]) -> bool {
    let Some(raw) = target(input) else { return false };
    let readings = other_readings(raw);
    let (found, expected) = (NormalPath::of(raw), decode(raw).and_then(|decoded| resolve(&decoded)));
    assert_eq!(found.is_ok(), expected.is_some());
    let (Ok(found), Some(expected)) = (found, expected) else { return false };
    assert_eq!(found.as_ref().map_or(raw, NormalPath::as_bytes), expected);

    if expected != raw || raw.contains(&b';') || raw.contains(&b'\\') {
        assert!(readings.contains(&raw.to_vec()) && readings.contains(&expected));
    }
    assert!(readings.iter().all(|reading| reading.starts_with(b"/")));
    if let Some(found) = found {
        for start in (0..expected.len()).filter(|at| expected[*at] == b'/').take(8) {
            let mut tail = Vec::new();
            found.push_as_sent(raw, start..expected.len(), &mut tail);
            let tail = decode(&tail).expect("no escape is cut");
            assert!(!segments(&tail).any(|segment| matches!(segment, b"." | b"..")));
            assert_eq!(resolve(&tail).as_deref(), Some(&expected[start..]));
        }
    }
    true
}

/// A rewrite changes the prefix and nothing else, and no reading of its result climbs out of the new prefix.
pub fn rewrite(input: &[u8]) -> bool {
    thread_local!(static ROUTER: Router = router());
    let Some(raw) = target(input) else { return false };
    let (head, ()) =
        http::Request::get("/").header("host", "a.test").body(()).expect("a request").into_parts();
    let mut request = Request::new(
        head,
        Peer::new([192, 0, 2, 1].into(), false).into(),
        &ForwardingConfig::default(),
        &Default::default(),
    );
    request.target = RequestTarget::Raw(raw.to_vec().into());
    let Ok(()) = request.check() else { return false };
    let site = ROUTER
        .with(|router| router.virtual_host("a.test").ok().flatten().cloned())
        .expect("the host is routed");
    let route = &site.routes()[site.route(&request).expect("the last route takes every path")];
    let matched = request.path().to_vec();
    let Ok(()) = postern_core::policy::decide(&site, &mut request).outcome else { return false };
    let sent = request.current_target();

    let (prefix, replacement) = REWRITES
        .into_iter()
        .find(|(prefix, _)| *prefix == &*route.origin.declared_path)
        .expect("the route is one of ours");
    let (prefix, replacement) = (prefix.trim_end_matches('/'), replacement.trim_end_matches('/'));
    let expected = [replacement.as_bytes(), &matched[prefix.len()..]].concat();
    assert_eq!(decode(sent.path()).and_then(|path| resolve(&path)), resolve(&expected));
    assert_eq!(sent.query(), request.target.query());
    assert!(sent.path().starts_with(b"/") && !has_dot_segment(sent.path()));
    assert!(other_readings(sent.path()).iter().all(|reading| reading.starts_with(replacement.as_bytes())));
    true
}

const REWRITES: [(&str, &str); 3] = [("/a", "/new/"), ("/a/b", "/"), ("/", "/root")];

fn router() -> Router {
    let ingress = |(number, (prefix, replacement))| {
        format!(
            "---\n{{apiVersion: networking.k8s.io/v1, kind: Ingress, \
             metadata: {{name: r{number}, annotations: {{{POSTERN}replace-prefix: {replacement} }}}}, \
             spec: {{rules: [{{host: a.test, http: {{paths: [{{pathType: Prefix, path: {prefix}, \
             backend: {{service: {{name: app, port: {{number: 80}}}}}}}}]}}}}]}}}}\n"
        )
    };
    let text: String = REWRITES.into_iter().enumerate().map(ingress).collect();
    let mut store = Store::default();
    fill(&mut store, &[Arc::new(Manifest::parse("routes", text.into()).expect("the manifest is valid"))]);
    Router::new(compile(&store, &Options::default()).spec.ingress().hosts())
}

/// What the HTTP parsers let through.
fn target(input: &[u8]) -> Option<&[u8]> {
    (input.starts_with(b"/") && input.iter().all(|byte| *byte > b' ' && *byte != b'#')).then_some(input)
}

fn decode(mut raw: &[u8]) -> Option<Vec<u8>> {
    let mut decoded = Vec::new();
    loop {
        let (byte, rest) = match raw {
            [] => return (!decoded.contains(&0)).then_some(decoded),
            [b'%', rest @ ..] => {
                let digits = rest.get(..2).filter(|digits| digits.iter().all(u8::is_ascii_hexdigit))?;
                (u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?, &rest[2..])
            }
            [byte, rest @ ..] => (*byte, rest),
        };
        decoded.push(byte);
        raw = rest;
    }
}

/// `None` for a climb above the root.
fn resolve(path: &[u8]) -> Option<Vec<u8>> {
    let mut kept = Vec::new();
    for segment in segments(path) {
        match segment {
            b"" | b"." => {}
            b".." => _ = kept.pop()?,
            name => kept.push(name),
        }
    }
    if matches!(segments(path).last(), Some(b"" | b"." | b"..")) {
        kept.push(b"");
    }
    Some([b"/", &kept.join(&b'/')[..]].concat())
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/')
}
