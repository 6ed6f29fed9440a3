//! For `explain`: why objects that may be for a host are not in the table.

use std::sync::Arc;

use super::gateway::obstacles;
use crate::objects::Ingress;
use crate::{Code, Diagnostic, Options, Status, Store, of_other_classes};

const MAX_OF_A_KIND: usize = 5;

pub fn notes(
    host: &str,
    store: &Store,
    options: &Options,
    diagnostics: &[Arc<Diagnostic>],
    statuses: &[Arc<Status>],
) -> Vec<String> {
    let of_files = diagnostics.iter().filter_map(|found| match found.code {
        Code::BrokenFile => Some(format!("no file's changes apply for now: {found}")),
        Code::UnknownKind => Some(found.to_string()),
        _ => None,
    });
    let all =
        other_classes(store, options, host).into_iter().chain(obstacles(store, diagnostics, statuses, host));
    all.chain(of_files.take(MAX_OF_A_KIND)).collect()
}

/// A 404 is a poor answer to someone whose Ingress is right there, under another class.
fn other_classes(store: &Store, options: &Options, host: &str) -> Vec<String> {
    let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}"));
    let names_host = |name: &str| name.eq_ignore_ascii_case(host) || Some(name) == wildcard.as_deref();
    let mut others = of_other_classes(store, options);
    others.retain(|(ingress, _)| {
        ingress.spec.rules.iter().any(|rule| rule.host.as_deref().is_some_and(names_host))
    });
    let note = |(ingress, class): (&Ingress, Option<&str>)| {
        let (has, flag) = match class {
            Some("nginx") => ("the class `nginx`".to_owned(), "`--dialect ingress-nginx`"),
            Some(class) => (format!("the class `{class}`"), "`--ingress-class` or `--controller-class`"),
            None => ("no class".to_owned(), "`--watch-ingress-without-class`"),
        };
        format!(
            "{} names this host, but has {has} and is left out; {flag} would include it",
            ingress.reference()
        )
    };
    others.into_iter().take(MAX_OF_A_KIND).map(note).collect()
}
