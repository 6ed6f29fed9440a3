//! What one Ingress's annotations ask for, parsed.

use http::StatusCode;
use ipnet::IpNet;
use proxy::spec::{
    AddressRule, Anchor, HeaderRules, HttpsRedirect, Name, Policies, Reason, Rewrite, Transport, Verdict,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// The widest effect of any rule that could not be honoured.
    pub closure: Option<Closure>,
    /// Set when the redirect is on, to the status that it has by default.
    pub https_redirect: Option<StatusCode>,
    pub https_redirect_status: Option<StatusCode>,
    pub request_headers: Option<HeaderRules>,
    pub response_headers: Option<HeaderRules>,
    pub replace_prefix: Option<Name>,
    pub path_regex: Option<Anchor>,
    pub allowed: Option<Vec<IpNet>>,
    pub denied: Vec<IpNet>,
    pub transport: Option<Transport>,
    /// The Ingress is a canary of another, and has no routes of its own.
    pub canary: bool,
}

/// What answers 503, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closure {
    /// The routes that would be authenticated: all but ACME challenges.
    Authenticated,
    Routes,
    /// Every route of the Ingress's hosts, whichever Ingress it came from.
    Hosts,
}

impl Closure {
    pub fn effect(self) -> &'static str {
        match self {
            Self::Authenticated => "the Ingress's routes answer 503, except ACME challenges",
            Self::Routes => "the Ingress's routes answer 503",
            Self::Hosts => "every path on the Ingress's hosts answers 503",
        }
    }
}

impl Settings {
    /// The policies of an ordinary route.
    pub(crate) fn policies(&self) -> Policies {
        let status = self.https_redirect.map(|default| self.https_redirect_status.unwrap_or(default));
        Policies {
            closed: self.closure.map(|_| Reason::RouteClosed),
            https_redirect: status.map(|status| HttpsRedirect { status, trim_slash: false }),
            addresses: self.address_rules(),
            rewrite: self.replace_prefix.clone().map(Rewrite::ReplacePrefix),
            request_headers: self.request_headers.clone(),
            response_headers: self.response_headers.clone(),
            ..Policies::default()
        }
    }

    /// Lifts what a certificate authority could not get past. Address lists stay.
    pub(crate) fn exempt_acme(&self, policies: &mut Policies) {
        policies.https_redirect = None;
        if self.closure == Some(Closure::Authenticated) {
            policies.closed = None;
        }
    }

    fn address_rules(&self) -> Vec<AddressRule> {
        let rule = |verdict, network: Option<&IpNet>| AddressRule { verdict, network: network.copied() };
        let mut rules: Vec<_> =
            self.denied.iter().map(|network| rule(Verdict::Deny, Some(network))).collect();
        if let Some(allowed) = &self.allowed {
            rules.extend(allowed.iter().map(|network| rule(Verdict::Allow, Some(network))));
            rules.push(rule(Verdict::Deny, None));
        }
        rules
    }
}
