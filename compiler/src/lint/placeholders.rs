//! Recognises a value that still holds a variable of envsubst's or Flux's, such as `${DOMAIN}`.

use std::sync::Arc;

use crate::Diagnostic;

/// The value is then fine as it is, and its usual fix would mislead.
pub(super) fn explain(found: Arc<Diagnostic>) -> Arc<Diagnostic> {
    let Some(name) = variable(&found.cause) else { return found };
    let fix = format!(
        "`${{{name}}}` was not substituted. Check what is deployed, as in `envsubst < FILE | postern check \
         --manifests -`, or give the value itself"
    );
    Arc::new(Diagnostic { fix, ..Diagnostic::clone(&found) })
}

/// nginx's own variables are written in lower case.
fn variable(text: &str) -> Option<&str> {
    text.split("${").skip(1).filter_map(|rest| rest.split(['}', ':']).next()).find(|name| {
        name.starts_with(|it: char| it.is_ascii_uppercase())
            && name.bytes().all(|it| it.is_ascii_uppercase() || it.is_ascii_digit() || it == b'_')
    })
}
