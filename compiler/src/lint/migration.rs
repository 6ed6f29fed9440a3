//! For someone still on ingress-nginx: which Ingresses can move as they are, and what the others need.

use std::collections::BTreeMap;

use foldhash::HashMap;
use postern_core::spec::ObjectRef;

use super::classes::class_name;
use super::declared::Declared;
use super::{Note, Pass, RegexHost};
use crate::objects::Ingress;
use crate::{Code, Diagnostic, Dialect, Field, Lookups, Options, Severity, Store};

/// Other controllers' usual classes. Files without an IngressClass do not say whose an Ingress is.
const OTHER_CLASSES: &str = "alb ambassador apisix azure-application-gateway azure/application-gateway caddy cilium \
    cloudflare-tunnel contour gce gce-internal gloo haproxy istio kong openshift-default pomerium skipper tailscale traefik";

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
    let in_dialect = Vec::from_iter(in_dialect(pass).filter(|it| !is_anothers(it, pass, store)));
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

/// Names the Ingresses that [`summarise`] leaves out.
pub(super) fn uncounted(pass: &Pass, store: &Store) -> Option<Note> {
    let others = in_dialect(pass).filter(|it| is_anothers(it, pass, store));
    let names = Vec::from_iter(others.map(|it| it.ingress.reference().to_string())).join(", ");
    let text = format!(
        "these have another controller's class, and do not count as ingress-nginx's: {names}. Files with no \
         IngressClass are read whole; `--ingress-class nginx` leaves them out"
    );
    (!names.is_empty()).then_some(Note { code: "other_controllers", text })
}

fn in_dialect(pass: &Pass) -> impl Iterator<Item = &Declared> {
    pass.declared.iter().filter(|it| it.dialect == Dialect::IngressNginx)
}

fn is_anothers(declared: &Declared, pass: &Pass, store: &Store) -> bool {
    let is_listed = |name: &str| OTHER_CLASSES.split(' ').any(|other| other == name);
    store.classes().next().is_none()
        && pass.options.ingress_classes.is_empty()
        && class_name(&declared.ingress, store).is_some_and(is_listed)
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
        let refused = pass.diagnostics.iter().filter(|found| found.code == Code::CatchAllDisabled);
        let served = ingresses.iter().map(|declared| declared.ingress.reference());
        let names = Vec::from_iter(served.chain(refused.filter_map(|found| found.object.clone())));
        let needs = names.iter().cloned().filter_map(|name| {
            let mut needs = own.remove(&name).unwrap_or_default();
            needs.extend_from_slice(&global);
            needs.dedup();
            (!needs.is_empty()).then_some((name, needs))
        });
        Self {
            needs_dialect_flag,
            ingresses: names.len(),
            needs: needs.collect(),
            regex_hosts: pass.regex_hosts.clone(),
        }
    }
}

/// Other warnings are about what ingress-nginx does too.
fn stands_in_the_way(found: &Diagnostic) -> bool {
    found.severity() == Severity::Error
        || found.changes_traffic
        || matches!(
            found.code,
            Code::UnsupportedAnnotation
                | Code::CatchAllDisabled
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
