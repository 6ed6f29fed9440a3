//! The keys of the latest changes, from which a compiler learns what to compile again.

use std::collections::VecDeque;

use crate::NamespacedName;
use crate::objects::Kind;

/// After more changes than this, everything is compiled again.
const LENGTH: usize = 4096;

#[derive(Clone, Default)]
pub(crate) struct Journal {
    /// Counts every change.
    pub revision: usize,
    latest: VecDeque<(Kind, NamespacedName)>,
}

impl Journal {
    pub fn push(&mut self, kind: Kind, key: NamespacedName) {
        if self.latest.len() == LENGTH {
            self.latest.pop_front();
        }
        self.latest.push_back((kind, key));
        self.revision += 1;
    }

    /// `None` if some are forgotten.
    pub fn since(&self, revision: usize) -> Option<impl Iterator<Item = &(Kind, NamespacedName)> + Clone> {
        Some(self.latest.range(self.latest.len().checked_sub(self.revision.checked_sub(revision)?)?..))
    }
}
