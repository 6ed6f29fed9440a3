//! Each namespace's limits on routes and patterns. An object is counted from its text, so one that is over a limit
//! is refused before anything of it is built.

use foldhash::HashMap;
use postern_core::spec::{Name, pattern_states};

use super::standard::REGEX_CHARACTERS;
use crate::annotations::patterns_in;
use crate::objects::Ingress;
use crate::{Code, Diagnostic, Options};

/// A pattern of this size takes about as much memory as any does.
const ORDINARY_STATES: usize = 64;
const STATES_PER_PATTERN: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    Routes,
    Patterns,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub routes: usize,
    pub patterns: usize,
}

/// What each namespace has used so far.
#[derive(Default)]
pub(crate) struct Quotas<'a>(HashMap<&'a Name, Usage>);

impl<'a> Quotas<'a> {
    /// Takes all of `wanted` or, with the limit that it would pass, none.
    pub fn take(&mut self, namespace: &'a Name, wanted: Usage, options: &Options) -> Option<Limit> {
        let used = self.0.entry(namespace).or_default();
        let total = Usage { routes: used.routes + wanted.routes, patterns: used.patterns + wanted.patterns };
        if total.routes > options.max_routes_per_namespace {
            return Some(Limit::Routes);
        }
        if total.patterns > options.max_patterns_per_namespace {
            return Some(Limit::Patterns);
        }
        *used = total;
        None
    }
}

impl Usage {
    pub fn exceeds(self, options: &Options) -> bool {
        self.routes > options.max_routes_per_namespace || self.patterns > options.max_patterns_per_namespace
    }

    /// Any path may become a regex, since another Ingress can put its host in regex mode. A host without paths
    /// still takes room.
    pub fn of(ingress: &Ingress) -> Self {
        let (rules, annotations) = (&ingress.spec.rules, &ingress.metadata.annotations);
        let routes: usize = rules.iter().map(|rule| rule.paths.len().max(1)).sum();
        let paths = rules.iter().flat_map(|rule| &rule.paths).map(|declared| match &*declared.path {
            path if path.contains(REGEX_CHARACTERS) => pattern_cost(path),
            path if path.len() > ORDINARY_STATES && path.contains('.') => pattern_cost(path) - 1,
            _ => 0,
        });
        let annotated = annotations.iter().flat_map(|(key, value)| patterns_in(key, value));
        Self {
            routes: routes + usize::from(ingress.spec.default_backend.is_some()),
            patterns: paths.chain(annotated.map(|source| pattern_cost(&source))).sum(),
        }
    }
}

impl Limit {
    pub fn diagnostic(self, options: &Options) -> Diagnostic {
        let (code, limit, what, fix) = match self {
            Self::Routes => (
                Code::TooManyRoutes,
                options.max_routes_per_namespace,
                "routes",
                "remove some routes, or raise `--max-routes-per-namespace`",
            ),
            Self::Patterns => (
                Code::TooManyPatterns,
                options.max_patterns_per_namespace,
                "regular expressions, of which a large one counts as many",
                "write `+` in place of long counted repeats such as `{1,100}`, or raise `--max-patterns-per-namespace`",
            ),
        };
        Diagnostic::new(
            code,
            format!("it would take its namespace past {limit} {what}, so it is not served"),
            fix,
        )
    }
}

/// How many ordinary patterns this one counts as.
pub(crate) fn pattern_cost(source: &str) -> usize {
    1 + pattern_states(source).saturating_sub(ORDINARY_STATES) / STATES_PER_PATTERN
}
