//! The one list of what can refuse a client. Match [`AccessRule`] without a wildcard, so that a new rule does not
//! compile until the pipeline, `explain`, `check`, `diff` and `convert` each handle it.

use std::sync::Arc;

use super::{
    AccessPolicies, AddressRule, BasicAuth, ClientAuth, ClientLimits, ExternalAuth, Firewall, Policies,
    Reason, RoutingPolicies, Step, ZoneLimits,
};

/// A view of the [`Policies`] that are in use. Variants are in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AccessRule<'a> {
    Closed(Reason),
    ClientCertificate(&'a ClientAuth),
    /// A script with a step that may deny.
    Script(&'a [Step]),
    Limits(&'a ClientLimits),
    ZoneLimits(&'a ZoneLimits),
    Firewall(&'a Firewall),
    /// Never empty.
    Addresses(&'a [AddressRule]),
    BasicAuth(&'a BasicAuth),
    ExternalAuth(&'a Arc<ExternalAuth>),
}

impl AccessRule<'_> {
    /// Whether it can keep a client out for good. A limit only slows clients down.
    pub fn restricts_access(self) -> bool {
        match self {
            Self::Closed(_)
            | Self::ClientCertificate(_)
            | Self::Script(_)
            | Self::Firewall(_)
            | Self::Addresses(_)
            | Self::BasicAuth(_)
            | Self::ExternalAuth(_) => true,
            Self::Limits(_) | Self::ZoneLimits(_) => false,
        }
    }

    /// Whether [`Satisfy`](super::Satisfy) combines it with others. The rest must always pass.
    pub fn counts_for_satisfy(self) -> bool {
        match self {
            Self::Addresses(_) | Self::BasicAuth(_) | Self::ExternalAuth(_) => true,
            Self::Closed(_)
            | Self::ClientCertificate(_)
            | Self::Script(_)
            | Self::Limits(_)
            | Self::ZoneLimits(_)
            | Self::Firewall(_) => false,
        }
    }
}

impl Policies {
    /// In the order in which they run.
    pub fn access_rules(&self) -> impl Iterator<Item = AccessRule<'_>> {
        // No `..` in this file: whoever adds a field must say here whether it is an access rule. The later phases
        // run only for a client that was admitted.
        let Self { routing, access, dialect: _, backend: _, body: _, upstream: _, response: _ } = self;
        routing.rules().chain(access.rules())
    }

    /// Whether some clients may be denied. A path that also reads as such a route's is refused.
    pub fn restricts_access(&self) -> bool {
        self.access_rules().any(AccessRule::restricts_access)
    }
}

impl RoutingPolicies {
    /// The access rules that run while the request is routed, before any redirect.
    pub fn rules(&self) -> impl Iterator<Item = AccessRule<'_>> {
        let Self {
            closed,
            client_auth,
            script,
            refuses_odd_requests: _,
            header_names: _,
            real_ip: _,
            max_body_bytes: _,
            cors: _,
            redirects: _,
            https_redirect: _,
            redirect: _,
            rewrite: _,
        } = self;
        let rules = [
            closed.map(AccessRule::Closed),
            client_auth.as_deref().map(AccessRule::ClientCertificate),
            script.iter().any(Step::may_deny).then_some(AccessRule::Script(script)),
        ];
        rules.into_iter().flatten()
    }
}

impl AccessPolicies {
    pub fn rules(&self) -> impl Iterator<Item = AccessRule<'_>> {
        self.slots().into_iter().flatten()
    }

    /// Every request asks this, so it does not short-circuit: the caller has the only branch.
    #[inline]
    pub fn has_rules(&self) -> bool {
        self.slots().iter().fold(false, |found, rule| found | rule.is_some())
    }

    #[inline(always)]
    fn slots(&self) -> [Option<AccessRule<'_>>; 6] {
        let Self { limits, zone_limits, firewall, addresses, basic_auth, external_auth, satisfy: _ } = self;
        [
            limits.as_deref().map(AccessRule::Limits),
            zone_limits.as_deref().map(AccessRule::ZoneLimits),
            firewall.as_deref().map(AccessRule::Firewall),
            (!addresses.is_empty()).then_some(AccessRule::Addresses(addresses)),
            basic_auth.as_deref().map(AccessRule::BasicAuth),
            external_auth.as_ref().map(AccessRule::ExternalAuth),
        ]
    }
}
