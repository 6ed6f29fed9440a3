//! Performs the checks that access rules need: rate limits, the firewall, passwords, tokens and auth requests.

use postern_core::pipeline::AccessCheck;
use postern_core::policy::LocalResponse;
use postern_core::spec::Reason;

use super::basic_auth::Passwords;
use super::exchange::Exchange;
use super::external_auth::{self, Verdicts};
use super::firewall::{self, Inspections};
use super::jwt::KeySets;
use super::keyed_limits;
use super::limits::Limiter;
use super::zones::{self, Zones};

/// What the checks remember between requests.
pub struct AccessState {
    limiter: Limiter,
    pub(super) zones: Zones,
    pub(super) inspections: Inspections,
    passwords: Passwords,
    pub(super) key_sets: KeySets,
    pub(super) verdicts: Verdicts,
}

impl AccessState {
    pub fn new(workers: usize) -> Self {
        Self {
            limiter: Limiter::default(),
            zones: Zones::default(),
            inspections: Inspections::new(workers),
            passwords: Passwords::new(workers),
            key_sets: KeySets::default(),
            verdicts: Verdicts::default(),
        }
    }
}

pub async fn perform(check: AccessCheck<'_>, exchange: &mut Exchange) -> Result<(), LocalResponse> {
    let route = exchange.route().ok_or(Reason::NoRoute)?;
    let state = &exchange.connection.worker.shared.access;
    match check {
        // It got its permit before an internal redirect.
        AccessCheck::RateLimit(_) if exchange.request.is_redirected() && !exchange.permits.is_empty() => {
            Ok(())
        }
        AccessCheck::RateLimit(limits) => {
            let client = exchange.request.client.address;
            let owner = limits.owner.as_ref().unwrap_or(&route.spec.origin.object);
            let permit = state.limiter.admit(limits, owner, client)?;
            exchange.permits.extend(permit);
            Ok(())
        }
        AccessCheck::ZoneLimit(_) if exchange.zone_permit.is_some() || exchange.is_subrequest => Ok(()),
        AccessCheck::ZoneLimit(limits) => Box::pin(zones::admit(limits, exchange)).await,
        AccessCheck::Inspection(rules) => Box::pin(firewall::inspect_request(rules, exchange)).await,
        AccessCheck::Password(auth) => state.passwords.check(auth, exchange).await,
        AccessCheck::Token(jwt) => Box::pin(super::jwt::check(jwt, &route.clone(), exchange)).await,
        AccessCheck::AuthRequest(auth) => external_auth::check(auth, &route.clone(), exchange).await,
        AccessCheck::KeyedLimit(_) if exchange.request.is_redirected() || exchange.is_subrequest => Ok(()),
        AccessCheck::KeyedLimit(limits) => Box::pin(keyed_limits::admit(limits, exchange)).await,
    }
}
