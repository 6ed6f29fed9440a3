//! What one Ingress's annotations ask for, parsed. `None` leaves a choice to the dialect.

use http::StatusCode;
use postern_core::spec::{Anchor, HeaderRules, Name, RouteTracing};

use super::access::Access;
use super::auth::{Basic, External};
use super::backend::Backends;
use super::balance::{Balancing, Cookie};
use super::canary::Canary;
use super::cors::CrossOrigin;
use super::firewall::FirewallSettings;
use super::hosts::Hosts;
use super::paths::RewriteTarget;
use super::redirect::Redirects;
use super::requests::Requests;
use super::responses::Responses;
use super::snippets::Snippets;
use crate::values::Defined;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// The widest effect of any rule that could not be honoured.
    pub closed_scope: Option<ClosedScope>,
    /// What the operator forbids in the value of any of ingress-nginx's annotations.
    pub blocked_words: Vec<Name>,
    pub defined: Defined,
    /// The named groups of the Ingress's paths, which only `rewrite-target` can read.
    pub path_groups: Defined,
    /// Our own switch. When it is on, it holds the status that the redirect has by default.
    pub https_redirect: Option<Option<StatusCode>>,
    pub https_redirect_status: Option<StatusCode>,
    pub request_headers: Option<HeaderRules>,
    pub response_headers: Option<HeaderRules>,
    pub replace_prefix: Option<Name>,
    pub path_regex: Option<Anchor>,
    pub use_regex: bool,
    pub rewrite_target: Option<RewriteTarget>,
    pub redirects: Redirects,
    pub hosts: Hosts,
    pub access: Access,
    pub basic_auth: Basic,
    pub external_auth: External,
    pub cors: CrossOrigin,
    pub requests: Requests,
    pub responses: Responses,
    pub backends: Backends,
    pub balancing: Balancing,
    pub cookie: Cookie,
    pub canary: Canary,
    pub snippets: Snippets,
    pub firewall: FirewallSettings,
    pub tracing: RouteTracing,
}

/// What returns 503, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClosedScope {
    /// The routes that would be authenticated: all but ACME challenges.
    Authenticated,
    Routes,
    /// Its own routes, and every other route on the hosts that its namespace owns.
    Hosts,
}

impl ClosedScope {
    pub fn effect(self) -> &'static str {
        match self {
            Self::Authenticated => "the Ingress's routes return 503, except ACME challenges",
            Self::Routes => "the Ingress's routes return 503",
            Self::Hosts => {
                "the Ingress's routes return 503, as does all of each host that its namespace owns"
            }
        }
    }
}

impl Settings {
    pub(crate) fn close(&mut self, closed_scope: ClosedScope) {
        self.closed_scope = self.closed_scope.max(Some(closed_scope));
    }

    /// Whether it may refuse a client. A rule that cannot be honoured counts.
    pub(crate) fn restricts_access(&self) -> bool {
        // No `..`: whoever adds a field must say here whether it can refuse a client.
        let Self {
            closed_scope,
            hosts,
            access,
            basic_auth,
            external_auth,
            snippets,
            firewall,
            blocked_words: _,
            defined: _,
            path_groups: _,
            https_redirect: _,
            https_redirect_status: _,
            request_headers: _,
            response_headers: _,
            replace_prefix: _,
            path_regex: _,
            use_regex: _,
            rewrite_target: _,
            redirects: _,
            cors: _,
            requests: _,
            responses: _,
            backends: _,
            balancing: _,
            cookie: _,
            canary: _,
            tracing: _,
        } = self;
        closed_scope.is_some()
            || hosts.restricts_access()
            || access.restricts_access()
            || (basic_auth.is_on || basic_auth.secret.is_some() || external_auth.url.is_some())
            || snippets.may_deny_or_divert()
            || firewall.is_asked_for()
    }

    /// The same, for the other Ingresses of its hosts.
    pub(crate) fn restricts_hosts(&self) -> bool {
        self.closed_scope == Some(ClosedScope::Hosts)
            || self.hosts.restricts_access()
            || self.snippets.server.as_ref().is_some_and(|it| it.may_deny_or_divert())
    }

    /// The target for a path, unless the two are the same: that asks for nothing.
    pub(crate) fn rewrite_of(&self, path: &str) -> Option<&RewriteTarget> {
        self.rewrite_target.as_ref().filter(|target| *target.text != *path)
    }

    /// Whether the path is a caseless regex.
    pub(crate) fn makes_regex(&self, path: &str) -> bool {
        self.use_regex || self.rewrite_of(path).is_some()
    }
}
