//! What every part of one compile works with, and what it yields beside the Spec.

use std::sync::Arc;

use postern_core::spec::Policies;

use crate::configmap::Globals;
use crate::{Diagnostic, Lookups, Options, Store};

pub(crate) struct Context<'a> {
    pub store: &'a Store,
    pub options: &'a Options,
    pub globals: &'a Globals,
    pub pool: &'a mut Pool,
}

#[derive(Default)]
pub(crate) struct Report {
    pub diagnostics: Vec<Arc<Diagnostic>>,
    pub lookups: Lookups,
}

impl Report {
    pub fn add(&mut self, diagnostic: Diagnostic) {
        self.diagnostics.push(Arc::new(diagnostic));
    }
}

/// The policies used most lately, so that routes with equal ones share them, whole or by the group.
#[derive(Clone, Default)]
pub(crate) struct Pool(Vec<Arc<Policies>>);

impl Pool {
    const SIZE: usize = 32;

    pub fn share(&mut self, mut policies: Policies) -> Arc<Policies> {
        let known = self.0.iter().position(|known| **known == policies);
        let shared = match known {
            Some(position) => self.0.remove(position),
            None => {
                // Asked first, because a change would copy a group that is shared.
                if policies.routing.script.capacity() > policies.routing.script.len() {
                    policies.routing.script.shrink_to_fit();
                }
                self.0.iter().for_each(|known| policies.share_with(known));
                Arc::new(policies)
            }
        };
        self.0.truncate(Self::SIZE - 1);
        self.0.insert(0, shared.clone());
        shared
    }

    pub fn forget_unused(&mut self) {
        self.0.retain(|policies| Arc::strong_count(policies) > 1);
    }
}
