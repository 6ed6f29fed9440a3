//! ingress-nginx annotations that we don't implement. Those that are not safe to ignore close their routes.

use super::{Annotation, ClosedScope, Group, Settings, State, fail_closed, tuning};
use crate::values::{Refusal, boolean};

pub(super) const GROUP: Group = Group {
    title: "Not supported",
    introduction: "Unless its value plainly asks for nothing, each of these gets a diagnostic. Those whose absence \
                   would open what they protect are treated as invalid.",
    annotations: &[
        snippet("stream-snippet"),
        ignored("enable-opentelemetry", "true", TRACING),
        ignored("opentelemetry-trust-incoming-span", "true", TRACING),
        ignored("opentelemetry-operation-name", "checkout", TRACING),
    ],
};

const TRACING: &str = "We make no spans. Trace headers pass through, and the access log has the trace's ID.";

const fn ignored(name: &'static str, example: &'static str, doc: &'static str) -> Annotation {
    Annotation { state: State::Unsupported, ..tuning(name, example, refuse_unless_off).doc(doc) }
}

const fn snippet(name: &'static str) -> Annotation {
    let parse = |value: &str, _: &mut Settings| {
        if value.trim().is_empty() { Ok(()) } else { Err(Refusal::Unsupported) }
    };
    let annotation = fail_closed(ClosedScope::Routes, name, "deny all;", parse)
        .doc("nginx configuration, which may deny requests.");
    Annotation { state: State::Unsupported, ..annotation }
}

fn refuse_unless_off(value: &str, _: &mut Settings) -> Result<(), Refusal> {
    if boolean(value) == Ok(false) || value.trim() == "off" { Ok(()) } else { Err(Refusal::Unsupported) }
}
