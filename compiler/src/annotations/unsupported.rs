//! ingress-nginx annotations that we don't implement. They are not safe to ignore, so they close their routes.

use super::{Annotation, ClosedScope, Group, Settings, State, fail_closed};
use crate::values::Refusal;

pub(super) const GROUP: Group = Group {
    title: "Not supported",
    introduction: "Unless it is empty, this is treated as invalid, since its absence could open what it protects.",
    annotations: &[Annotation {
        state: State::Unsupported,
        ..fail_closed(ClosedScope::Routes, "stream-snippet", "deny all;", refuse)
            .doc("nginx configuration, which may deny requests.")
    }],
};

fn refuse(value: &str, _: &mut Settings) -> Result<(), Refusal> {
    if value.trim().is_empty() { Ok(()) } else { Err(Refusal::Unsupported) }
}
