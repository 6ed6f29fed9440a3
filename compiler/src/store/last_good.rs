//! Values that stay in use because their replacements are unusable. Each goes when its object is mended
//! or deleted, except that a deleted ConfigMap counts as unusable. None survives a restart.

use std::sync::Arc;

use foldhash::HashMap;
use postern_core::spec::Certificate;

use crate::annotations::{Annotations, last_valid_values};
use crate::objects::{ConfigMap, Ingress, IngressTls, Kind, Port, Secret};
use crate::{Capabilities, NamespacedName, configmap};

type Secrets = HashMap<NamespacedName, Arc<Secret>>;

#[derive(Clone, Default)]
pub(crate) struct LastGood {
    /// By Ingress.
    annotations: HashMap<NamespacedName, Annotations>,
    /// By Ingress: its `spec.tls` from before it was pointed at an unusable Secret.
    tls: HashMap<NamespacedName, Box<[IngressTls]>>,
    /// By Secret.
    certificates: HashMap<NamespacedName, Arc<Certificate>>,
    /// What was in force before each was deleted or given an invalid access setting.
    config_maps: HashMap<NamespacedName, Arc<ConfigMap>>,
}

impl LastGood {
    pub fn annotations(&self, ingress: &NamespacedName) -> Option<&Annotations> {
        self.annotations.get(ingress)
    }

    pub fn tls(&self, ingress: &NamespacedName) -> &[IngressTls] {
        self.tls.get(ingress).map_or(&[], |entries| entries)
    }

    pub fn certificate(&self, secret: &NamespacedName) -> Option<&Arc<Certificate>> {
        self.certificates.get(secret)
    }

    pub fn config_map(&self, key: &NamespacedName) -> Option<&Arc<ConfigMap>> {
        self.config_maps.get(key)
    }

    pub(super) fn of_config_maps(&self) -> Self {
        Self { config_maps: self.config_maps.clone(), ..Self::default() }
    }

    pub(super) fn replace_config_map(
        &mut self,
        key: &NamespacedName,
        old: Option<&Arc<ConfigMap>>,
        new: Option<&ConfigMap>,
        capabilities: &Capabilities,
    ) {
        let kept = self.config_maps.remove(key);
        if new.is_none_or(|new| !configmap::invalid_fail_closed_keys(new, capabilities).is_empty()) {
            let in_force =
                old.map_or(kept.clone(), |old| configmap::in_force(old, kept.as_ref(), capabilities));
            self.config_maps.extend(in_force.map(|map| (key.clone(), map)));
        }
    }

    pub(super) fn retain_config_maps(&mut self, keep: impl Fn(&NamespacedName) -> bool) {
        self.config_maps.retain(|key, _| keep(key));
    }

    pub(super) fn replace_ingress(&mut self, old: &Ingress, new: &Ingress, secrets: &Secrets) {
        let key = new.key();
        let (kept_annotations, kept_tls) = (self.annotations.remove(&key), self.tls.remove(&key));
        if old.metadata.uid != new.metadata.uid {
            return;
        }
        let annotations = last_valid_values(
            &new.metadata.annotations,
            &old.metadata.annotations,
            kept_annotations.as_ref(),
        );
        if !annotations.is_empty() {
            self.annotations.insert(key.clone(), annotations);
        }
        let tls = kept_tls.or_else(|| (old.spec.tls != new.spec.tls).then(|| old.spec.tls.clone()));
        if let Some(tls) = tls.filter(|_| !has_its_certificates(new, secrets)) {
            self.tls.insert(key, tls);
        }
    }

    pub(super) fn replace_secret(&mut self, old: &Secret, new: &Secret) {
        if new.certificate().is_ok() {
            self.certificates.remove(&new.key);
        } else if let Ok(certificate) = old.certificate() {
            self.certificates.insert(new.key.clone(), certificate.clone());
        }
    }

    pub(super) fn forget_replaced_tls(&mut self, ingresses: &super::Ingresses, secrets: &Secrets) {
        self.tls.retain(|key, _| {
            ingresses.value(key).is_some_and(|ingress| !has_its_certificates(ingress, secrets))
        });
    }

    pub(super) fn forget(&mut self, kind: Kind, key: &NamespacedName) {
        if kind == Kind::Ingress {
            self.annotations.remove(key);
            self.tls.remove(key);
        } else if kind == Kind::Secret {
            self.certificates.remove(key);
        }
    }
}

/// `new`, with the names that its numbers had in `old`, if any was renamed. A Service and its slices are
/// joined by port name but updated one after the other, so a rename would otherwise leave a gap.
pub(super) fn with_former_names(old: &[Port], new: &[Port]) -> Option<Arc<[Port]>> {
    let former_name = |port: &Port| {
        let same_number = || {
            old.iter().filter(|before| (before.number, before.udp_number) == (port.number, port.udp_number))
        };
        match same_number().find(|before| before.name == port.name) {
            Some(unchanged) => unchanged.former_name.clone(),
            None => same_number().next().map(|renamed| renamed.name.clone()),
        }
    };
    let ports = new.iter().map(|port| Port { former_name: former_name(port), ..port.clone() });
    new.iter().any(|port| former_name(port).is_some()).then(|| ports.collect())
}

fn has_its_certificates(ingress: &Ingress, secrets: &Secrets) -> bool {
    let key = ingress.key();
    let mut names = ingress.spec.tls.iter().filter_map(|entry| entry.secret_name.as_ref());
    names.all(|name| secrets.get(&key.sibling(name)).is_some_and(|secret| secret.certificate().is_ok()))
}
