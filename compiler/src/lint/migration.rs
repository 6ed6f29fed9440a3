//! For someone still on ingress-nginx: which Ingresses can move as they are, and what the others need.

use std::collections::BTreeMap;

use foldhash::HashMap;
use postern_core::spec::ObjectRef;

use super::classes::class_name;
use super::declared::Declared;
use super::{Pass, RegexHost};
use crate::objects::Ingress;
use crate::{Code, Diagnostic, Dialect, Field, Lookups, Options, Severity, Store};

pub struct Migration {
    /// The flags did not ask for the dialect, so this comes from a second reading that does.
    pub needs_dialect_flag: bool,
    pub ingresses: usize,
    /// The Ingresses that do not work unchanged.
    pub needs: BTreeMap<ObjectRef, Vec<Need>>,
    pub regex_hosts: Vec<RegexHost>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need {
    pub code: Code,
    pub field: Option<Field>,
    pub fix: String,
}

pub(super) fn summarise(pass: &Pass, store: &Store, fetched: &Lookups, now: i64) -> Option<Migration> {
    let in_dialect = Vec::from_iter(pass.declared.iter().filter(|it| it.dialect == Dialect::IngressNginx));
    if !in_dialect.is_empty() {
        return Some(Migration::new(pass, &in_dialect, false));
    }
    if pass.options.dialect.is_some() || !store.ingresses().any(|ingress| is_of_nginx(ingress, store)) {
        return None;
    }
    let options = Options {
        dialect: Some(Dialect::IngressNginx),
        ingress_classes: Vec::new(),
        controller_classes: Vec::new(),
        ..pass.options.clone()
    };
    let pass = Pass::new(store, options, fetched, now);
    let theirs = Vec::from_iter(pass.declared.iter().filter(|it| is_of_nginx(&it.ingress, store)));
    (!theirs.is_empty()).then(|| Migration::new(&pass, &theirs, true))
}

impl Migration {
    pub fn unchanged(&self) -> usize {
        self.ingresses - self.needs.len()
    }

    fn new(pass: &Pass, ingresses: &[&Declared], needs_dialect_flag: bool) -> Self {
        let mut own = HashMap::<_, Vec<Need>>::default();
        for found in pass.diagnostics.iter().filter(|found| stands_in_the_way(found)) {
            let Some(name) = &found.object else { continue };
            let need = Need { code: found.code, field: found.field.clone(), fix: found.fix.clone() };
            own.entry(name).or_default().push(need);
        }
        let global = pass.diagnostics.iter().filter(|found| found.code == Code::UnusableConfigMap);
        let global = Vec::from_iter(global.filter_map(|found| {
            let fix = format!("mend {}, without which nothing is served", found.object.as_ref()?);
            Some(Need { code: found.code, field: None, fix })
        }));
        let needs = ingresses.iter().filter_map(|declared| {
            let name = declared.ingress.reference();
            let mut needs = own.remove(&name).unwrap_or_default();
            needs.extend_from_slice(&global);
            needs.dedup();
            (!needs.is_empty()).then_some((name, needs))
        });
        Self {
            needs_dialect_flag,
            ingresses: ingresses.len(),
            needs: needs.collect(),
            regex_hosts: pass.regex_hosts.clone(),
        }
    }
}

/// Other warnings are about what ingress-nginx does too.
fn stands_in_the_way(found: &Diagnostic) -> bool {
    found.severity() == Severity::Error
        || matches!(
            found.code,
            Code::UnsupportedAnnotation
                | Code::InvalidAnnotation
                | Code::UnlistedProxies
                | Code::HostRuleIgnored
        )
}

fn is_of_nginx(ingress: &Ingress, store: &Store) -> bool {
    let Some(name) = class_name(ingress, store) else { return false };
    match store.classes().find(|class| &*class.metadata.name == name) {
        Some(class) => &*class.spec.controller == Dialect::IngressNginx.controller(),
        None => name == Dialect::IngressNginx.class(),
    }
}
