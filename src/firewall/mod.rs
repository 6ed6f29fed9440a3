//! libmodsecurity, as the engine behind [`FirewallEngine`].

mod sources;
mod transaction;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, Weak};

use modsecurity::{ModSecurity, Rules};
use parking_lot::Mutex;
use postern_core::spec::{FirewallEngine, InspectedHead, Intervention, RuleSet, RuleSource, Transaction};

/// Failures are kept so that a broken snippet is not parsed, with the Core Rule Set, at every compile.
const MAX_FAILURES: usize = 256;

pub static ENGINE: LazyLock<Engine> = LazyLock::new(|| Engine {
    library: ModSecurity::builder().with_log_callbacks().build(),
    loaded: Mutex::default(),
});

pub struct Engine {
    library: ModSecurity,
    /// Routes with equal sources share one copy, since the Core Rule Set is large.
    loaded: Mutex<HashMap<Vec<RuleSource>, Loaded>>,
}

type Loaded = Result<Weak<LoadedRules>, String>;

struct LoadedRules(Rules);

impl FirewallEngine for Engine {
    fn load(&self, sources: &[RuleSource]) -> Result<Arc<dyn RuleSet>, String> {
        let mut loaded = self.loaded.lock();
        if let Some(rules) = loaded.get(sources).cloned().transpose()?.and_then(|rules| rules.upgrade()) {
            return Ok(rules);
        }
        let keeps_failures = loaded.values().filter(|it| it.is_err()).count() < MAX_FAILURES;
        loaded.retain(|_, it| it.as_ref().map_or(keeps_failures, |rules| rules.strong_count() > 0));
        let rules = sources::parse(sources).map(LoadedRules).map(Arc::new);
        loaded.insert(sources.to_vec(), rules.as_ref().map(Arc::downgrade).map_err(Clone::clone));
        Ok(rules?)
    }
}

impl RuleSet for LoadedRules {
    fn inspect(self: Arc<Self>, head: &InspectedHead) -> Result<Box<dyn Transaction>, Intervention> {
        Ok(Box::new(transaction::Inspection::begin(self, head)?))
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.library.whoami())
    }
}
