//! The fuzzers' rules, on seeded mutations of their seed inputs.
#![cfg(test)]

#[path = "../fuzz/checks/mod.rs"]
mod checks;

use std::panic::catch_unwind;

use fastrand::Rng;
use testkit::{Certificate, KeyFormat};

const CASES: usize = 1000;

macro_rules! parsers {
    ($($check:ident: $test:ident,)*) => {$(
        #[test]
        fn $test() {
            let seeds = include_str!(concat!("../fuzz/seeds/", stringify!($check), ".txt"));
            holds(checks::$check, seeds.lines().map(unescape).collect());
        }
    )*};
}

parsers! {
    annotations: an_annotation_is_refused_whole_and_never_touches_framing,
    chunks: chunks_end_at_one_place_however_they_are_split,
    fastcgi: fastcgi_records_are_read_however_they_are_split,
    firewall_rules: a_tenants_firewall_rules_name_no_file,
    forwarded: a_stranger_cannot_choose_what_the_backend_is_told,
    host: a_host_has_one_harmless_form,
    http_snippet: an_http_snippet_shares_no_port_or_is_refused_with_a_line,
    manifests: a_manifest_compiles_in_any_order_or_is_refused_with_a_line,
    path: a_path_normalises_as_the_reference_does,
    proxy_header: a_proxy_header_is_read_however_it_is_split,
    response: a_response_has_one_framing_however_it_is_split,
    rewrite: a_rewrite_stays_under_its_new_prefix,
    selector: a_longer_selector_selects_no_more,
    snippets: a_snippet_keeps_its_denial_or_is_refused_with_a_line,
    tap: the_tap_masks_only_the_target,
}

#[test]
fn pem_is_read_with_any_line_ending() {
    let seeds = [KeyFormat::EcSec1, KeyFormat::Ed25519].map(|format| {
        let Certificate { pem, key_pem, .. } = Certificate::with_key("a.test", format);
        (pem + &key_pem).into_bytes()
    });
    holds(checks::pem, seeds.into());
}

fn holds(check: fn(&[u8]) -> bool, seeds: Vec<Vec<u8>>) {
    let (mut random, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..CASES {
        let mut input = random.choice(&seeds).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let (donor, at) = (random.choice(&seeds).unwrap(), random.usize(..=input.len()));
            let piece = donor.iter().skip(random.usize(..donor.len())).take(random.usize(..6));
            input.splice(at..input.len().min(at + random.usize(..4)), piece.copied());
        }
        let outcome = catch_unwind(|| check(&input));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("with {}", input.escape_ascii())));
    }
    assert!((1..CASES).contains(&accepted), "{accepted} of {CASES} inputs were accepted");
}

/// The escapes of `printf %b` that the seeds use.
fn unescape(line: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), line.as_bytes());
    while !rest.is_empty() {
        let (byte, width) = match rest {
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', b'x', ..] => (u8::from_str_radix(str::from_utf8(&rest[2..4]).unwrap(), 16).unwrap(), 4),
            _ => (rest[0], 1),
        };
        bytes.push(byte);
        rest = &rest[width..];
    }
    bytes
}
