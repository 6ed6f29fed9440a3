//! Which diagnostics a change adds, and which of those cost a route.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use postern_core::spec::ObjectRef;

use crate::diagnostic::Dependency;
use crate::objects::Kind;
use crate::{Code, Diagnostic, Field, NamespacedName, Severity, Store};

pub struct Finding {
    pub diagnostic: Arc<Diagnostic>,
    /// A route is closed or dropped, now or at the next restart, and no object that arrives later would mend that.
    pub drops_route: bool,
}

/// What stays the same while a diagnostic does, even if its rule moves or its invalid value gives way to another.
#[derive(PartialEq, Eq, Hash)]
struct Identity<'a> {
    code: Code,
    object: Option<&'a ObjectRef>,
    is_lacking: bool,
    setting: Option<&'a Field>,
    cause: Option<String>,
}

/// Those of `after` that `before` lacks. `store` is that of `after`.
pub fn added(
    before: &[Arc<Diagnostic>],
    after: &[Arc<Diagnostic>],
    changed: &[ObjectRef],
    store: &Store,
) -> Vec<Finding> {
    // A compiler keeps most of its diagnostics from one table to the next.
    let addresses = |all: &[Arc<Diagnostic>]| HashSet::from_iter(all.iter().map(Arc::as_ptr));
    let (in_before, in_after) = (addresses(before), addresses(after));
    let mut known = HashMap::<Identity, usize>::default();
    for gone in before.iter().filter(|found| !in_after.contains(&Arc::as_ptr(found))) {
        *known.entry(Identity::of(gone)).or_default() += 1;
    }
    let new = after.iter().filter(|found| !in_before.contains(&Arc::as_ptr(found))).filter(|&found| {
        known.get_mut(&Identity::of(found)).filter(|count| **count > 0).map(|count| *count -= 1).is_none()
    });

    let closings = || after.iter().filter(|found| found.code == Code::RouteClosed);
    let lacking = closings().filter(|found| found.lacks.is_some());
    let lacking = HashSet::from_iter(lacking.map(|found| (&found.object, &found.field)));
    let waits =
        |found: &Diagnostic| is_waiting(found, store) || lacking.contains(&(&found.object, &found.field));
    let culprits = closings().filter(|found| found.depends_on.is_none() && !waits(found));
    let culprits = HashSet::from_iter(culprits.filter_map(|found| found.object.as_ref()));
    let judge = |found: &Arc<Diagnostic>| {
        let is_at_fault = match found.depends_on.as_deref() {
            Some(Dependency::Closed(other)) => changed.contains(other) && culprits.contains(other),
            _ => !waits(found),
        };
        Finding { diagnostic: found.clone(), drops_route: is_at_fault && costs_route(found.code) }
    };
    new.map(judge).collect()
}

impl<'a> Identity<'a> {
    fn of(found: &'a Diagnostic) -> Self {
        let setting =
            found.field.as_ref().filter(|field| matches!(field, Field::Annotation(_) | Field::Other(_)));
        let without_positions = || {
            let parts = found.cause.split('[');
            String::from_iter(parts.map(|part| part.trim_start_matches(|it: char| it.is_ascii_digit())))
        };
        Self {
            code: found.code,
            object: found.object.as_ref(),
            is_lacking: found.lacks.is_some(),
            setting,
            cause: setting.is_none().then(without_positions),
        }
    }
}

fn costs_route(code: Code) -> bool {
    match code {
        Code::ContestedPath | Code::CatchAllDisabled => true,
        // The route is served, and it is the Secret that needs mending.
        Code::InvalidCertificate | Code::StaleCertificate => false,
        _ => code.severity() == Severity::Error,
    }
}

fn is_waiting(found: &Diagnostic, store: &Store) -> bool {
    let is_absent = |object: &ObjectRef| {
        let key = NamespacedName::new(object.namespace.clone(), object.name.clone());
        object.kind == Kind::ConfigMap.name() && !store.has(Kind::ConfigMap, &key)
    };
    found.lacks.is_some()
        || found.depends_on.as_deref() == Some(&Dependency::MissingRule)
        || found.object.as_ref().is_some_and(is_absent)
}
