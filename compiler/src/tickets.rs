//! The keys for TLS session tickets that replicas share. Each is in a Secret, under the Unix time from which it is used.

use std::sync::Arc;

use postern_core::spec::TicketKeys;

use crate::context::Report;
use crate::objects::Kind;
use crate::{Code, Diagnostic, Options, Store};

/// Without any, each replica has keys of its own.
pub(crate) fn keys(options: &Options, store: &Store, report: &mut Report) -> Option<Arc<TicketKeys>> {
    let key = options.ticket_secret.as_ref()?;
    report.lookups.insert(Kind::Secret, key.clone());
    let values = store.secret(key).and_then(|secret| secret.values().ok());
    let parsed = values.and_then(|values| {
        values.map(|(name, bytes)| Some((name.parse().ok()?, bytes.try_into().ok()?))).collect()
    });
    if parsed.is_none() {
        let cause = "the Secret of `--session-ticket-secret` is missing or has other entries than keys, so a session resumes \
                     only on the replica that began it";
        let fix = format!(
            "create it empty for postern to fill, or store {} random bytes under the name `0`",
            TicketKeys::KEY_BYTES
        );
        report.add(Diagnostic::new(Code::MissingSecret, cause, fix).about(key.of_kind(Kind::Secret.name())));
    }
    parsed.map(|keys| Arc::new(TicketKeys(keys)))
}
