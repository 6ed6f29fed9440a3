//! Everything wrong or surprising in a set of objects: the compiler's diagnostics, and the analyses that are
//! too slow, too dependent on the time or too much a matter of taste to run with every table.

mod addresses;
mod authorities;
mod backends;
mod certificates;
mod classes;
mod declared;
mod gaps;
mod gateway;
mod inherited;
mod migration;
mod notes;
mod patterns;
mod placeholders;
mod shadows;

use std::sync::Arc;

pub use authorities::{VerifyingHosts, unusable_authorities};
pub(crate) use classes::unclaimed;
pub(crate) use gateway::parents;
pub use migration::{Migration, Need};
pub use notes::notes;
pub use patterns::RegexHost;
use postern_core::spec::{Origin, Spec};
use serde::Serialize;

use self::declared::Declared;
use self::gaps::Gaps;
use self::gateway::Managed;
use crate::destinations::Refusals;
use crate::{Compiler, Diagnostic, Field, Loaded, Lookups, Options, Status, Store};

#[derive(Default)]
pub struct Report {
    /// How many were managed, and so were checked.
    pub ingresses: usize,
    pub gateways: usize,
    /// Gateway API's, of every kind.
    pub routes: usize,
    /// In the order of the files, or else of the objects' names.
    pub diagnostics: Vec<Arc<Diagnostic>>,
    pub notes: Vec<Note>,
    /// Present when some Ingresses are ingress-nginx's.
    pub migration: Option<Migration>,
}

/// Something that could not be checked, or that is worth knowing and needs no fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Note {
    pub code: &'static str,
    pub text: String,
}

/// `now` is in seconds since the Unix epoch.
pub fn check(loaded: &Loaded, options: &Options, now: i64) -> Report {
    let (store, fetched) = (&loaded.store, &loaded.compiled.lookups);
    let mut pass = Pass::new(store, options.clone(), fetched, now);
    let migration = migration::summarise(&pass, store, fetched, now);
    pass.notes.extend(migration::uncounted(&pass, store));
    let (unclaimed, others) = classes::left_out(&pass.declared, &pass.diagnostics, store, options);
    pass.diagnostics
        .extend(unclaimed.into_iter().chain(classes::nothing_to_check(&pass, store)).map(Arc::new));
    pass.notes.extend(others.into_iter().chain(pass.managed.left_out(store)));
    sort(&mut pass.diagnostics);
    Report {
        ingresses: pass.declared.len(),
        gateways: pass.managed.gateways(),
        routes: pass.managed.routes().count(),
        diagnostics: pass.diagnostics,
        notes: pass.notes,
        migration,
    }
}

/// The same for a live table, where an object that is absent is an error and not a gap in what we were shown.
pub fn live(
    known: &[Arc<Diagnostic>],
    spec: &Spec,
    statuses: &[Arc<Status>],
    compiler: &Compiler,
    store: &Store,
    now: i64,
) -> Vec<Arc<Diagnostic>> {
    let timeless = known.iter().filter(|found| found.code != crate::Code::CertificateExpired).cloned();
    let managed = Managed::new(statuses);
    let (declared, options) = (compiler.declared(), compiler.options());
    let mut all: Vec<_> = timeless
        .chain(analyse(spec, &declared, &managed, (store, options), now).0)
        .chain(classes::left_out(&declared, known, store, options).0.into_iter().map(Arc::new))
        .collect();
    sort(&mut all);
    all
}

/// One reading of the objects.
struct Pass {
    options: Options,
    declared: Vec<Declared>,
    managed: Managed,
    diagnostics: Vec<Arc<Diagnostic>>,
    notes: Vec<Note>,
    regex_hosts: Vec<RegexHost>,
}

impl Pass {
    fn new(store: &Store, options: Options, fetched: &Lookups, now: i64) -> Self {
        let mut compiler = Compiler::new(options.clone());
        let compiled = compiler.compile(store);
        let (declared, managed) = (compiler.declared(), Managed::new(&compiled.statuses));
        let (found, regex_hosts) = analyse(&compiled.spec, &declared, &managed, (store, &options), now);
        let mut gaps = Gaps::new(store, fetched);
        let refused = Refusals::of(&compiled.spec, store, &options).diagnostics(&compiled.spec);
        let all = compiled.diagnostics.into_iter().chain(found).chain(refused.into_iter().map(Arc::new));
        let diagnostics = all.filter(|found| !gaps.explains(found)).map(placeholders::explain).collect();
        let notes = [gaps.notes(), inherited::notes(&compiled.spec, store, &compiler)].concat();
        Self { options, declared, managed, diagnostics, notes, regex_hosts }
    }
}

fn analyse(
    spec: &Spec,
    declared: &[Declared],
    managed: &Managed,
    (store, options): (&Store, &Options),
    now: i64,
) -> (Vec<Arc<Diagnostic>>, Vec<RegexHost>) {
    let mut found = Vec::new();
    let regex_hosts = patterns::analyse(spec, declared, &mut found);
    shadows::analyse(spec, declared, &mut found);
    backends::analyse(spec, store, &mut found);
    certificates::analyse(spec, declared, managed, now, &mut found);
    found.extend(unusable_authorities(spec.ingress().hosts(), now));
    addresses::analyse(spec, options, &mut found);
    gateway::analyse(spec, managed, store, &mut found);
    (found.into_iter().map(Arc::new).collect(), regex_hosts)
}

/// A rule that serves several hosts or makes several routes is reported once.
fn sort(diagnostics: &mut Vec<Arc<Diagnostic>>) {
    fn key(found: &Diagnostic) -> impl Ord {
        (found.place.is_none(), &found.place, &found.object, &found.field, found.code, &found.cause)
    }
    diagnostics.sort_by(|a, b| key(a).cmp(&key(b)));
    diagnostics.dedup();
}

fn blame(origin: &Origin, diagnostic: Diagnostic) -> Diagnostic {
    diagnostic.about(origin.object.clone()).in_field(Field::Route(origin.rule)).at(origin.place.clone())
}

/// `3 Ingresses`, from the two forms of a noun.
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
