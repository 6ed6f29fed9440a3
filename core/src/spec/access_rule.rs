//! The one list of what can refuse a client. Match [`AccessRule`] without a wildcard, so that a new rule does not
//! compile until the pipeline, `explain`, `check`, `diff` and `convert` each handle it.

use std::sync::Arc;

use http::HeaderName;

use super::{
    AccessPolicies, AddressRule, BasicAuth, ClientAuth, ClientLimits, ExternalAuth, Firewall, Jwt,
    KeyedLimit, Policies, Reason, RoutingPolicies, Step, ZoneLimits,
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
    Jwt(&'a Jwt),
    ExternalAuth(&'a Arc<ExternalAuth>),
    /// Never empty.
    KeyedLimits(&'a [KeyedLimit]),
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
            | Self::Jwt(_)
            | Self::ExternalAuth(_) => true,
            Self::Limits(_) | Self::ZoneLimits(_) | Self::KeyedLimits(_) => false,
        }
    }

    /// Whether [`Satisfy`](super::Satisfy) combines it with others. The rest must always pass.
    pub fn counts_for_satisfy(self) -> bool {
        match self {
            Self::Addresses(_) | Self::BasicAuth(_) | Self::Jwt(_) | Self::ExternalAuth(_) => true,
            Self::Closed(_)
            | Self::ClientCertificate(_)
            | Self::Script(_)
            | Self::Limits(_)
            | Self::ZoneLimits(_)
            | Self::KeyedLimits(_)
            | Self::Firewall(_) => false,
        }
    }
}

impl Policies {
    /// In the order in which they run.
    pub fn access_rules(&self) -> impl Iterator<Item = AccessRule<'_>> {
        // No `..` in this file: whoever adds a field must say here whether it is an access rule. The later phases
        // run only for a client that was admitted.
        let Self { routing, access, sources: _, dialect: _, backend: _, body: _, upstream: _, response: _ } =
            self;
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
    /// Of every layer.
    pub fn rules(&self) -> impl Iterator<Item = AccessRule<'_>> {
        self.layers().flat_map(Self::own_rules)
    }

    /// The outer ones, and then these. A request must pass each.
    pub fn layers(&self) -> impl Iterator<Item = &Self> + Clone {
        self.outer.iter().map(Arc::as_ref).chain([self])
    }

    pub fn own_rules(&self) -> impl Iterator<Item = AccessRule<'_>> {
        self.slots().into_iter().flatten()
    }

    /// Every request asks this, so it does not short-circuit: the caller has the only branch.
    #[inline]
    pub fn has_rules(&self) -> bool {
        self.slots().iter().fold(!self.outer.is_empty(), |found, rule| found | rule.is_some())
    }

    pub fn has_basic_auth(&self) -> bool {
        self.layers().any(|layer| layer.basic_auth.is_some())
    }

    pub fn external_auths(&self) -> impl Iterator<Item = &Arc<ExternalAuth>> {
        self.layers().filter_map(|layer| layer.external_auth.as_ref())
    }

    /// The request headers that only an auth service or a token may give.
    pub fn granted_headers(&self) -> impl Iterator<Item = &HeaderName> {
        let of_tokens = self.layers().flat_map(|layer| &layer.jwt).flat_map(|jwt| &jwt.headers);
        self.external_auths().flat_map(|auth| &auth.copied_headers).chain(of_tokens.map(|(_, name)| name))
    }

    #[inline(always)]
    fn slots(&self) -> [Option<AccessRule<'_>>; 8] {
        let Self {
            outer: _,
            limits,
            zone_limits,
            firewall,
            addresses,
            basic_auth,
            jwt,
            external_auth,
            keyed_limits,
            satisfy: _,
        } = self;
        [
            limits.as_deref().map(AccessRule::Limits),
            zone_limits.as_deref().map(AccessRule::ZoneLimits),
            firewall.as_deref().map(AccessRule::Firewall),
            (!addresses.is_empty()).then_some(AccessRule::Addresses(addresses)),
            basic_auth.as_deref().map(AccessRule::BasicAuth),
            jwt.as_deref().map(AccessRule::Jwt),
            external_auth.as_ref().map(AccessRule::ExternalAuth),
            (!keyed_limits.is_empty()).then_some(AccessRule::KeyedLimits(keyed_limits)),
        ]
    }
}
