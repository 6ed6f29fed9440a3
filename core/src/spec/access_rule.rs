//! The one list of what can refuse a client. Match [`AccessRule`] without a wildcard, so that a new rule does not
//! compile until the pipeline, `explain`, `check`, `diff` and `convert` each handle it.

use std::sync::Arc;

use super::{AddressRule, BasicAuth, ClientAuth, ClientLimits, ExternalAuth, Policies, Reason, Step};

/// A view of the [`Policies`] that are in use. Variants are in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AccessRule<'a> {
    Closed(Reason),
    ClientCertificate(&'a ClientAuth),
    /// A script with a step that may deny.
    Script(&'a [Step]),
    Limits(&'a ClientLimits),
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
            | Self::Addresses(_)
            | Self::BasicAuth(_)
            | Self::ExternalAuth(_) => true,
            Self::Limits(_) => false,
        }
    }

    /// Whether [`Satisfy`](super::Satisfy) combines it with others. The rest must always pass.
    pub fn counts_for_satisfy(self) -> bool {
        match self {
            Self::Addresses(_) | Self::BasicAuth(_) | Self::ExternalAuth(_) => true,
            Self::Closed(_) | Self::ClientCertificate(_) | Self::Script(_) | Self::Limits(_) => false,
        }
    }
}

impl Policies {
    /// In the order in which they run.
    pub fn access_rules(&self) -> impl Iterator<Item = AccessRule<'_>> {
        self.routing_phase_rules().chain(self.access_phase_rules())
    }

    /// Those that run while the request is routed, before any redirect.
    pub fn routing_phase_rules(&self) -> impl Iterator<Item = AccessRule<'_>> {
        let is_harmless = |rule: &AccessRule| matches!(rule, AccessRule::Script(steps) if !steps.iter().any(Step::may_deny));
        self.by_phase().routing.into_iter().flatten().filter(move |rule| !is_harmless(rule))
    }

    /// Those that run once the route is final.
    pub fn access_phase_rules(&self) -> impl Iterator<Item = AccessRule<'_>> {
        self.by_phase().access.into_iter().flatten()
    }

    /// Every request asks this, so it does not short-circuit: the caller has the only branch.
    #[inline]
    pub fn has_access_phase(&self) -> bool {
        self.by_phase().access.iter().fold(false, |found, rule| found | rule.is_some())
    }

    /// Whether some clients may be denied. A path that also reads as such a route's is refused.
    pub fn restricts_access(&self) -> bool {
        self.access_rules().any(AccessRule::restricts_access)
    }

    #[inline(always)]
    fn by_phase(&self) -> ByPhase<'_> {
        // No `..`: whoever adds a field must say here whether it is an access rule.
        let Self {
            closed,
            client_auth,
            script,
            limits,
            addresses,
            basic_auth,
            external_auth,
            satisfy: _,
            max_body_bytes: _,
            cors: _,
            redirects: _,
            https_redirect: _,
            redirect: _,
            rewrite: _,
            missing_backend_status: _,
            standby: _,
            spool_after_bytes: _,
            mirrors: _,
            forwarding: _,
            request_edits: _,
            request_headers: _,
            preserve_header_case: _,
            timeouts: _,
            deadlines: _,
            retry: _,
            follow_internal_redirects: _,
            error_pages: _,
            hidden_headers: _,
            swaps: _,
            anonymous: _,
            hsts: _,
            response_edits: _,
            response_headers: _,
            compression: _,
            throttle: _,
            unlogged: _,
        } = self;
        ByPhase {
            routing: [
                closed.map(AccessRule::Closed),
                client_auth.as_deref().map(AccessRule::ClientCertificate),
                Some(AccessRule::Script(script)),
            ],
            access: [
                limits.as_deref().map(AccessRule::Limits),
                (!addresses.is_empty()).then_some(AccessRule::Addresses(addresses)),
                basic_auth.as_deref().map(AccessRule::BasicAuth),
                external_auth.as_ref().map(AccessRule::ExternalAuth),
            ],
        }
    }
}

struct ByPhase<'a> {
    routing: [Option<AccessRule<'a>>; 3],
    access: [Option<AccessRule<'a>>; 4],
}
