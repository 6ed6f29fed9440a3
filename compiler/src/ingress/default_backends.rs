//! The default backends that serve hosts beyond their own Ingress's. None serves another namespace's host.

use std::sync::Arc;

use foldhash::HashSet;
use postern_core::spec::{HostPattern, PathMatch, Route, Rule};

use super::hosts::HostRuleRef;
use super::ownership::{Owners, created, how_to_share};
use super::translate::Translated;
use crate::{Code, Diagnostic, Field};

pub(crate) struct DefaultBackends<'a> {
    /// The oldest of each namespace, oldest first.
    without_rules: Vec<&'a Translated>,
    ingresses: &'a [Arc<Translated>],
    owners: &'a Owners<'a>,
}

impl<'a> DefaultBackends<'a> {
    /// `ingresses` are oldest first.
    pub fn new(ingresses: &'a [Arc<Translated>], owners: &'a Owners) -> Self {
        let mut namespaces = HashSet::default();
        let without_rules = ingresses.iter().map(Arc::as_ref).filter(|it| {
            it.default_backend.is_some()
                && it.ingress.spec.rules.is_empty()
                && namespaces.insert(it.namespace())
        });
        Self { without_rules: without_rules.collect(), ingresses, owners }
    }

    /// That of the oldest Ingress without rules.
    pub fn without_rules(&self, host: &HostPattern) -> Option<&'a Arc<Route>> {
        self.without_rules.iter().find_map(|author| self.offer(author, host))
    }

    /// In the standard dialect, the route for requests that match no path.
    pub fn for_host(&self, host: &HostPattern, claims: &[HostRuleRef<'a>]) -> Option<&'a Arc<Route>> {
        let own = claims.iter().find_map(|claim| claim.ingress.default_backend.as_ref());
        let oldest = || self.ingresses.iter().find_map(|author| self.offer(author, host));
        own.or_else(|| self.without_rules(host)).or_else(|| (*host == HostPattern::Any).then(oldest)?)
    }

    /// Tells the oldest Ingress without rules, if the host would use it but for its owner.
    pub fn withheld_from(&self, host: &HostPattern, claims: &[HostRuleRef]) -> Option<Diagnostic> {
        let author = self.without_rules.first().filter(|author| self.offer(author, host).is_none())?;
        let is_root = |route: &Arc<Route>| matches!(&route.path, PathMatch::Prefix(path) if path.is_empty());
        if claims.iter().any(|it| it.ingress.default_backend.is_some() || it.rule.routes.iter().any(is_root))
        {
            return None;
        }
        let cause =
            format!("{}, so this serves neither it nor other namespaces' hosts", self.owners.describe(host));
        let diagnostic = Diagnostic::new(Code::HostRuleIgnored, cause, how_to_share(author.namespace()));
        Some(author.ingress.blame(Field::Route(Rule::DefaultBackend), diagnostic))
    }

    /// Unknown hosts stay with a default backend that was there before any rule without a host.
    fn offer(&self, author: &'a Translated, host: &HostPattern) -> Option<&'a Arc<Route>> {
        author.default_backend.as_ref().filter(|_| match host {
            HostPattern::Any => {
                self.owners.admits_broader(host, author.namespace(), created(&author.ingress))
            }
            _ => self.owners.admits(host, author.namespace()),
        })
    }
}
