//! What a proposed object would do to the live table. It is tried on copies, so the live state never sees it.

mod disclosure;
mod findings;

use std::sync::Arc;

use postern_core::spec::ObjectRef;

use self::disclosure::Disclosure;
pub use self::findings::{Finding, added};
use crate::lint::counted;
use crate::objects::{Kind, Object};
use crate::{Compiled, Compiler, Diagnostic, Lookups, NamespacedName, Store};

/// Of each kind of message. The rest are counted.
const MAX_MESSAGES: usize = 10;

/// A copy of the live state.
pub struct Trial {
    store: Store,
    compiler: Compiler,
    /// The Secrets and ConfigMaps that are in the store if they exist.
    fetched: Lookups,
}

/// Nothing in it describes an object of another namespace.
#[derive(Debug, Default)]
pub struct Verdict {
    pub denials: Vec<String>,
    pub warnings: Vec<String>,
}

/// Gives those of the objects that exist.
pub type Fetch<'a> = dyn FnMut(Vec<(Kind, NamespacedName)>) -> Vec<Object> + 'a;

impl Trial {
    /// `compiler` and `fetched` are those of `store`.
    pub fn new(store: &Store, compiler: &Compiler, fetched: &Lookups) -> Self {
        Self { store: store.clone(), compiler: compiler.clone(), fetched: fetched.clone() }
    }

    /// `old` is the API server's version, which our copy may lag behind. `now` is in seconds since the Unix epoch.
    pub fn review(mut self, old: Option<Object>, new: Object, fetch: &mut Fetch, now: i64) -> Verdict {
        let (kind, key, subject) = (new.kind(), new.key(), new.reference());
        match old {
            Some(old) => self.store.insert(old),
            None => self.store.remove(kind, &key),
        }
        let before = self.compile(fetch).diagnostics;
        let was_managed = self.manages(&key);
        self.store.insert(new);
        let after = self.compile(fetch).diagnostics;

        let mut findings = added(&before, &after, std::slice::from_ref(&subject), &self.store);
        let is_known = |found: &&Arc<Diagnostic>| {
            found.object.as_ref() == Some(&subject) && findings.iter().all(|new| new.diagnostic != **found)
        };
        let known = Vec::from_iter(after.iter().filter(is_known).take(MAX_MESSAGES + 1).cloned());
        findings.extend(known.into_iter().map(|diagnostic| Finding { diagnostic, drops_route: false }));
        let is_served = match kind {
            Kind::Ingress => was_managed || self.manages(&key),
            _ => kind.is_custom() && !self.store.awaits_resources(),
        };
        if findings.is_empty() && !is_served {
            return Verdict::default();
        }
        // Gateway API reports through status.
        Verdict::new(
            findings,
            !kind.is_custom(),
            |shown| Disclosure::new(self.store, self.compiler.options(), (kind, &key), shown, now),
            &subject,
        )
    }

    fn manages(&self, ingress: &NamespacedName) -> bool {
        self.store.ingress(ingress).is_some() && self.compiler.unmanaged().get(ingress).is_none()
    }

    /// One ConfigMap may name another, so it may take several rounds.
    fn compile(&mut self, fetch: &mut Fetch) -> Compiled {
        loop {
            let (compiled, mut wanted) = (self.compiler.compile_routes(&self.store), Vec::new());
            for kind in [Kind::Secret, Kind::ConfigMap] {
                for key in compiled.lookups.of_kind(kind) {
                    if !self.store.has(kind, key) && !self.fetched.contains(kind, key) && key.is_valid() {
                        self.fetched.insert(kind, key.clone());
                        wanted.push((kind, key.clone()));
                    }
                }
            }
            let found = if wanted.is_empty() { Vec::new() } else { fetch(wanted) };
            if found.is_empty() {
                return compiled;
            }
            found.into_iter().for_each(|object| self.store.insert(object));
        }
    }
}

impl Verdict {
    fn new(
        mut findings: Vec<Finding>,
        may_deny: bool,
        disclose: impl FnOnce(&[Finding]) -> Disclosure,
        subject: &ObjectRef,
    ) -> Self {
        let mut verdict = Self::default();
        let is_foreign = |found: &mut Finding| {
            found.diagnostic.object.as_ref().is_none_or(|object| object.namespace != subject.namespace)
        };
        let foreign = Vec::from_iter(findings.extract_if(.., is_foreign).filter(|found| found.drops_route));
        findings.sort_by_key(|found| (!found.drops_route, found.diagnostic.object.as_ref() != Some(subject)));
        let left_out = findings.split_off(findings.len().min(MAX_MESSAGES));
        let disclosure = disclose(&findings);
        let mut say = |drops_route: bool, message: String| {
            let messages = if drops_route && may_deny { &mut verdict.denials } else { &mut verdict.warnings };
            if !messages.contains(&message) {
                messages.push(message);
            }
        };
        for found in &findings {
            say(found.drops_route, disclosure.describe(&found.diagnostic));
        }
        if !foreign.is_empty() {
            say(true, disclosure::FOREIGN_ROUTE.to_owned());
        }
        disclosure.lints().take(MAX_MESSAGES).for_each(|message| say(false, message));
        if let Some(first) = left_out.first() {
            let more = counted(left_out.len(), "more finding is", "more findings are");
            say(first.drops_route, format!("{more} left out. `postern check --on-cluster` lists all"));
        }
        verdict
    }
}
