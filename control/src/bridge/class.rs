//! Translates each class's Ingresses together, since the paths on a host affect each other.
//!
//! An invalid Ingress must not take a path from a valid one, so the others are translated beside its last valid
//! version, or without it. One that has an access rule stays, because its hosts must honour that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use compiler::annotations::Canary;
use compiler::objects::{Ingress, IngressClass, Kind};
use compiler::{Code, Diagnostic, Lookups, NamespacedName, Options, Store};
use foldhash::HashMap;
use postern_core::spec::Name;

use super::Setup;
use super::config::Binding;
use super::draft::{Draft, Pass, Restrictions, Target};
use super::screen::{class_of, screen};
use crate::Metrics;

/// The configured classes whose IngressClass names our controller.
#[derive(Default)]
pub(super) struct Classes(pub BTreeMap<Name, Class>);

#[derive(Default)]
pub(super) struct Class {
    pub drafts: BTreeMap<NamespacedName, Draft>,
    pub restrictions: Restrictions,
    target: Target,
    /// As they were when the drafts were made.
    members: Vec<Arc<Ingress>>,
    last_valid: HashMap<NamespacedName, Arc<Ingress>>,
    lookups: Lookups,
    global_errors: Vec<Arc<Diagnostic>>,
}

impl Classes {
    /// Translates again each class that something has changed for.
    pub fn update(
        &mut self,
        store: &mut Store,
        setup: &Setup,
        targets: &BTreeMap<Name, Target>,
        metrics: &Metrics,
    ) {
        let changes = store.take_changes();
        let mut before = std::mem::take(&mut self.0);
        for object in store.classes().filter(|class| *class.spec.controller == setup.config.controller_name) {
            let name = &object.metadata.name;
            let Some(binding) = setup.config.classes.get(name) else { continue };
            let members = Vec::from_iter(store.ingresses().filter(|it| class_of(it) == Some(name)).cloned());
            let (known, target) = (before.remove(name), targets[name]);
            let is_current = known.as_ref().is_some_and(|known| {
                known.target == target
                    && known.members.len() == members.len()
                    && known.members.iter().zip(&members).all(|(old, new)| old.routes_like(new))
                    && !changes.referable.iter().any(|(kind, key)| known.depends_on(*kind, key))
            });
            let mut class = known.unwrap_or_default();
            (class.members, class.target) = (members, target);
            if !is_current {
                let started = Instant::now();
                class.translate(object, binding, store, setup);
                metrics.compiled_in(started.elapsed());
            }
            self.0.insert(name.clone(), class);
        }
    }

    pub fn lookups(&self) -> Lookups {
        let mut all = Lookups::default();
        self.0.values().for_each(|class| all.include(&class.lookups));
        all
    }

    /// What is wrong with the operator's own objects.
    pub fn global_errors(&self) -> impl Iterator<Item = &Arc<Diagnostic>> {
        self.0.values().flat_map(|class| &class.global_errors)
    }

    /// Not without the operator's own access rules. A missing ConfigMap of headers must not hold up a new access rule.
    pub fn may_start(&self, options: &Options) -> bool {
        let settings = options.config_map.as_ref().map(|key| key.of_kind(Kind::ConfigMap.name()));
        self.global_errors().all(|found| found.code != Code::UnusableConfigMap || found.object != settings)
    }
}

impl Class {
    /// Each with its draft. `members` has the latest status, and the same order.
    pub fn ingresses(&self) -> impl Iterator<Item = (&Arc<Ingress>, &Draft)> {
        self.members.iter().zip(self.drafts.values())
    }

    fn depends_on(&self, kind: Kind, key: &NamespacedName) -> bool {
        // The Service of a mirror or of an auth filter is named in a URL, which no compile looks up.
        let mirrors = |ingress: &Arc<Ingress>| {
            let mut annotations = ingress.metadata.annotations.iter();
            annotations.any(|(name, url)| {
                (name.ends_with("/mirror-target") || name.ends_with("/auth-url")) && url.contains(&*key.name)
            })
        };
        self.lookups.contains(kind, key) || (kind == Kind::Service && self.members.iter().any(mirrors))
    }

    fn translate(&mut self, class: &Arc<IngressClass>, binding: &Binding, store: &Store, setup: &Setup) {
        let screened = Vec::from_iter(self.members.iter().map(|it| screen(it, binding, setup.wildcards)));
        let mut pass =
            Pass::new(class, screened.iter().map(|it| it.ingress.clone()), store, setup, self.target);
        self.lookups = std::mem::take(&mut pass.lookups);
        self.drafts = screened.iter().map(|it| (it.ingress.key(), pass.draft(it, binding))).collect();

        let mut last_valid = std::mem::take(&mut self.last_valid);
        let (mut stand_ins, mut present) = (Vec::new(), Vec::new());
        for (member, draft) in screened.iter().zip(self.drafts.values_mut()) {
            let (key, uid) = (member.ingress.key(), &member.ingress.metadata.uid);
            let valid = match draft.errors.is_empty() {
                true => Some(member.ingress.clone()),
                false => last_valid.remove(&key).filter(|valid| valid.metadata.uid == *uid),
            };
            match draft.errors.is_empty() || draft.is_restricted {
                true => present.push(member),
                false => stand_ins.extend(valid.clone()),
            }
            draft.is_kept_canary = !draft.errors.is_empty()
                && valid.as_ref().is_some_and(|it| Canary::is_asked_by(&it.metadata.annotations));
            self.last_valid.extend(valid.map(|valid| (key, valid)));
        }
        if present.len() < screened.len() {
            let ingresses = present.iter().map(|it| it.ingress.clone()).chain(stand_ins);
            pass = Pass::new(class, ingresses, store, setup, self.target);
            self.lookups.include(&pass.lookups);
            self.drafts.extend(present.iter().map(|it| (it.ingress.key(), pass.draft(it, binding))));
        }
        (self.restrictions, self.global_errors) = (pass.restrictions, pass.global_errors);
    }
}
