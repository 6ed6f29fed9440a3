//! Annotations, manifests and PEM: what a tenant can write.

use std::sync::Arc;

use compiler::annotations::{Annotation, Settings};
use compiler::lint::check;
use compiler::manifests::{Manifest, fill};
use compiler::{Loaded, Options, Store, compile};
use postern_core::routing::RouteTable;
use postern_core::spec::{Certificate, CertificateError, HeaderRules, TrustRoots, is_reserved_header};

/// Every annotation reads the input. A refusal changes nothing, and no value touches a framing header.
pub fn annotations(input: &[u8]) -> bool {
    let Ok(value) = str::from_utf8(input) else { return false };
    let mut accepted = false;
    for annotation in Annotation::all() {
        let mut settings = Settings::default();
        let outcome = (annotation.parse)(value, &mut settings);
        assert!(outcome.is_ok() || settings == Settings::default(), "{}", annotation.name);
        [&settings.request_headers, &settings.response_headers]
            .into_iter()
            .flatten()
            .for_each(spares_framing);
        // Some take any text, and say nothing of whether the input is well formed.
        let has_syntax = || (annotation.parse)("any, text!", &mut Settings::default()).is_err();
        accepted = accepted || (outcome.is_ok() && settings != Settings::default() && has_syntax());
    }
    accepted
}

/// A file is refused with a line, or it compiles to a table, statuses and findings that do not depend on the
/// order of its objects. No filter touches a framing header.
pub fn manifests(input: &[u8]) -> bool {
    let mut manifest = match Manifest::parse("input", input.to_vec()) {
        Ok(manifest) => manifest,
        Err(broken) => {
            let last = input.iter().filter(|byte| b"\r\n".contains(byte)).count() + 2;
            assert!((1..=last).contains(&(broken.place.expect("an error has a place").line as usize)));
            return false;
        }
    };
    manifest.objects.sort_by_key(|(object, _)| object.reference());
    manifest.objects.dedup_by_key(|(object, _)| object.reference());
    let reversed = manifest.objects.iter().rev().cloned().collect();
    let [one, other] = [manifest.objects, reversed].map(|objects| {
        let manifest = Manifest { objects, ..Manifest::default() };
        let mut store = Store::default();
        fill(&mut store, &[Arc::new(manifest)]);
        let compiled = compile(&store, &Options::default());
        let statuses = Vec::from_iter(compiled.statuses.iter().map(|status| status.to_json("a.test/b")));
        let loaded = Loaded { store, compiled };
        let found = check(&loaded, &Options::default(), 0).diagnostics;
        (loaded.compiled.spec, statuses, found)
    });
    assert_eq!(one, other);
    let spec = one.0;
    // The index would drop a host or a listener that came twice.
    assert_eq!(RouteTable::new(&spec).ingress().router.virtual_hosts().count(), spec.ingress().hosts().len());
    for route in spec.gateway_listeners().flat_map(|it| it.hosts()).flat_map(|host| &host.routes) {
        let own = route.targets().iter().filter_map(|target| target.filters.as_deref());
        let own = own.flat_map(|filters| [&filters.request_headers, &filters.response_headers]);
        own.chain([&route.policies.upstream.request_headers, &route.policies.response.response_headers])
            .flatten()
            .for_each(spares_framing);
    }
    spec.hosts().next().is_some()
}

fn spares_framing(rules: &HeaderRules) {
    let mut headers = http::HeaderMap::from_iter([(http::header::CONTENT_LENGTH, 1.into())]);
    rules.apply(&mut headers);
    assert_eq!(headers.remove("content-length"), Some(1.into()));
    assert!(!headers.keys().any(is_reserved_header));
}

/// Line endings do not matter, and nothing is accepted without both a certificate and a key.
pub fn pem(input: &[u8]) -> bool {
    let parse = |pem: &[u8]| Certificate::from_pem(pem, pem);
    let has = |text: &[u8]| input.windows(text.len()).any(|found| found == text);
    if !has(b"CERTIFICATE") {
        assert!(TrustRoots::from_pem(input).is_err());
    }
    let Ok(certificate) = parse(input) else { return false };
    assert!(has(b"CERTIFICATE") && has(b"PRIVATE KEY"));
    assert!(
        certificate.names.iter().all(|name| *name == name.to_ascii_lowercase() && certificate.covers(name))
    );
    let windows = Vec::from_iter(super::lines(input)).join(&b"\r\n"[..]);
    assert_eq!(parse(&windows), Ok::<_, CertificateError>(certificate));
    true
}

/// A selector with one more requirement selects no more.
pub fn selector(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let selects =
        |text: &str| Some(text.parse::<compiler::NamespaceSelector>().ok()?.selects(&"shop".into(), None));
    assert_ne!(selects(&format!("{text},absent")), Some(true));
    selects(text).is_some()
}
