//! How a request is carried, as opposed to where it goes. A dialect changes these for every route at once, so
//! each is one note and never a difference.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use http::header::SERVER;
use postern_core::spec::{Forwarding, Policies};

use crate::explain::words;

/// For each topic, the changes seen.
#[derive(Default)]
pub struct Transport(BTreeMap<&'static str, BTreeSet<String>>);

impl Transport {
    pub fn observe(&mut self, old: &Policies, new: &Policies) {
        for ((topic, old), (_, new)) in topics(old).into_iter().zip(topics(new)) {
            if old != new {
                self.0.entry(topic).or_default().insert(format!("{old} -> {new}"));
            }
        }
    }

    pub fn notes(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(topic, changes)| format!("{topic}: {}", Vec::from_iter(changes).join("; ")))
    }
}

fn topics(policies: &Policies) -> [(&'static str, String); 11] {
    let either = |test: bool, yes: &str, no: &str| if test { yes } else { no }.to_owned();
    let time = |time: Option<Duration>, flag: &str| {
        time.map_or(flag.to_owned(), |time| format!("{}s", time.as_secs_f64()))
    };
    let forwarding = match policies.upstream.forwarding {
        Forwarding::Strict => "postern's",
        Forwarding::Lenient { full_chain: true, .. } => "ingress-nginx's, with the full chain",
        Forwarding::Lenient { .. } => "ingress-nginx's, with X-Scheme and X-Original-Forwarded-For",
    };
    let retry = policies.upstream.retry.as_ref().map(|retry| format!("up to {} attempts", retry.attempts));
    [
        ("Body limit", policies.routing.max_body_bytes.map_or("none".to_owned(), size)),
        ("Buffering of request bodies", either(policies.body.spool_after_bytes.is_some(), "on", "off")),
        ("Timeout to connect", time(policies.upstream.timeouts.connect, "--connect-timeout")),
        ("Timeout to read", time(policies.upstream.timeouts.read, "--backend-timeout")),
        ("Timeout to send", time(policies.upstream.timeouts.send, "the default")),
        ("Retries", retry.unwrap_or("only what is always safe".to_owned())),
        ("Forwarded headers", forwarding.to_owned()),
        ("Server header", either(policies.response.hidden_headers.contains(&SERVER), "removed", "passed on")),
        ("Spelling of header names", either(policies.upstream.preserve_header_case, "kept", "lower case")),
        ("X-Accel-Redirect", either(policies.upstream.follow_internal_redirects, "followed", "passed on")),
        (
            "Compression",
            policies.response.compression.as_deref().map_or("none".to_owned(), words::compression),
        ),
    ]
}

fn size(bytes: u64) -> String {
    let unit =
        [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(bits, _)| bytes.trailing_zeros() >= *bits);
    unit.map_or(format!("{bytes} bytes"), |(bits, unit)| format!("{} {unit}", bytes >> bits))
}
