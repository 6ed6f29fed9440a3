//! The Ingresses that were not checked, because they are not managed.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use super::declared::Declared;
use super::{Note, Pass, counted};
use crate::annotations::{DEFAULT_CLASS, LEGACY_CLASS};
use crate::diagnostic::quoted;
use crate::ingress::class::is_selected;
use crate::objects::{Ingress, IngressClass, Kind};
use crate::{Code, Diagnostic, Field, Options, Provenance, Store};

/// A warning for each that no controller claims, and one note for those that another does.
pub(super) fn left_out(
    declared: &[Declared],
    diagnostics: &[Arc<Diagnostic>],
    store: &Store,
    options: &Options,
) -> (Vec<Diagnostic>, Option<Note>) {
    let told =
        diagnostics.iter().filter(|found| matches!(found.code, Code::MissingClass | Code::CatchAllDisabled));
    let managed = declared.iter().map(|it| it.ingress.reference());
    let known: HashSet<_> = managed.chain(told.filter_map(|found| found.object.clone())).collect();
    let knows_classes = store.provenance() == Provenance::Cluster || store.classes().next().is_some();
    let (mut found, mut others) = (Vec::new(), BTreeMap::<&str, usize>::new());
    let selected = store.ingresses().filter(|ingress| is_selected(ingress, store, options));
    for ingress in selected.filter(|ingress| !known.contains(&ingress.reference())) {
        match unclaimed(ingress, store).filter(|_| knows_classes) {
            Some(diagnostic) => found.push(diagnostic),
            None => *others.entry(class_name(ingress, store).unwrap_or("none")).or_default() += 1,
        }
    }
    let count =
        counted(others.values().sum(), "Ingress of another class was", "Ingresses of other classes were");
    let classes = Vec::from_iter(others.iter().map(|(name, count)| format!("{count} of {}", quoted(name))));
    let note = Note { code: "other_classes", text: format!("{count} not checked: {}", classes.join(", ")) };
    (found, (!others.is_empty()).then_some(note))
}

pub(super) fn nothing_to_check(pass: &Pass, store: &Store) -> Option<Diagnostic> {
    (pass.declared.is_empty() && pass.managed.gateways() + pass.managed.routes().count() == 0).then(|| {
        let has_resources = Kind::ALL.into_iter().any(|kind| kind.is_custom() && store.has_any(kind));
        let (cause, fix) = match store.ingresses().next() {
            None if has_resources => (
                "no Gateway is managed",
                "include the Gateway and its class, or pass `--gateway-controller`, as to `serve`",
            ),
            None => ("there is no Ingress or Gateway", "check the path, or the context and namespace"),
            Some(_) => (
                "no Ingress is managed",
                "pass `--dialect`, `--ingress-class` or `--controller-class`, as to `serve`",
            ),
        };
        Diagnostic::new(Code::NothingToCheck, format!("{cause}, so nothing was checked"), fix)
    })
}

/// By the field, the old annotation, or the default.
pub(super) fn class_name<'a>(ingress: &'a Ingress, store: &'a Store) -> Option<&'a str> {
    let is_default = |class: &IngressClass| class.metadata.annotations.get(DEFAULT_CLASS) == Some("true");
    let written =
        [ingress.spec.ingress_class_name.as_deref(), ingress.metadata.annotations.get(LEGACY_CLASS)];
    let default = || store.classes().find(|class| is_default(class)).map(|class| &*class.metadata.name);
    written.into_iter().flatten().find(|name| !name.is_empty()).or_else(default)
}

pub(crate) fn unclaimed(ingress: &Ingress, store: &Store) -> Option<Diagnostic> {
    let names = Vec::from_iter(store.classes().map(|class| &*class.metadata.name));
    let cause = match ingress.spec.ingress_class_name.as_deref().filter(|name| !name.is_empty()) {
        Some(name) if !names.contains(&name) => format!("there is no IngressClass {}", quoted(name)),
        None if class_name(ingress, store).is_none() => {
            "it names no class and none is the default".to_owned()
        }
        _ => return None,
    };
    let fix = match names.is_empty() {
        true => "create an IngressClass, and name it in `ingressClassName`".to_owned(),
        false => format!("set `ingressClassName` to one that exists: {}", names.join(", ")),
    };
    let diagnostic = Diagnostic::new(Code::UnclaimedIngress, format!("{cause}, so we do not serve it"), fix);
    Some(ingress.blame(Field::Other("spec.ingressClassName".into()), diagnostic))
}
