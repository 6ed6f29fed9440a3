//! The access phase: limits and the firewall, then the address list, basic auth, a token and external auth, as
//! `satisfy` combines them, and last the limits that go by who signed in.

use std::ops::ControlFlow;

use super::satisfy::SatisfyEvaluator;
use super::{AccessCheck, Answer, Driver, route};
use crate::policy::LocalResponse;
use crate::spec::{AccessPolicies, AccessRule, Reason, Verdict};

/// An error is a certain denial.
pub(super) async fn check<D: Driver>(driver: &mut D) -> Result<(), LocalResponse> {
    let route = route(driver)?.clone();
    for layer in route.policies.access.layers() {
        admit(layer, driver).await?;
        if !layer.keyed_limits.is_empty()
            && let Answer::Deny(denial) =
                driver.check_access(AccessCheck::KeyedLimit(&layer.keyed_limits)).await
        {
            return Err(denial);
        }
    }
    Ok(())
}

async fn admit<D: Driver>(policies: &AccessPolicies, driver: &mut D) -> Result<(), LocalResponse> {
    let mut evaluator = SatisfyEvaluator::new(policies.satisfy);
    for rule in policies.own_rules() {
        let answer = match rule {
            // `policy::decide` has enforced these.
            AccessRule::Closed(_) | AccessRule::ClientCertificate(_) | AccessRule::Script(_) => continue,
            // They hold too for a client that an earlier rule admits alone.
            AccessRule::KeyedLimits(_) => continue,
            AccessRule::Limits(limits) => driver.check_access(AccessCheck::RateLimit(limits)).await,
            AccessRule::ZoneLimits(limits) => driver.check_access(AccessCheck::ZoneLimit(limits)).await,
            AccessRule::Firewall(firewall) => driver.check_access(AccessCheck::Inspection(firewall)).await,
            AccessRule::Addresses(rules) => match driver.client_address(rules) {
                Some(client) => {
                    match rules.iter().find(|rule| rule.covers(client)).map(|rule| rule.verdict) {
                        Some(Verdict::Allow) => Answer::Allow,
                        Some(Verdict::Deny) => Answer::Deny(Reason::AddressDenied.into()),
                        Some(Verdict::Block) => return Err(Reason::AddressDenied.into()),
                        None => continue,
                    }
                }
                None if rules.iter().any(|rule| rule.verdict == Verdict::Allow) => Answer::Unknown,
                // A list that only denies admits nobody, whatever their address.
                None => continue,
            },
            AccessRule::BasicAuth(auth) => driver.check_access(AccessCheck::Password(auth)).await,
            AccessRule::Jwt(jwt) => driver.check_access(AccessCheck::Token(jwt)).await,
            AccessRule::ExternalAuth(auth) => driver.check_access(AccessCheck::AuthRequest(auth)).await,
        };
        if rule.counts_for_satisfy() {
            if let ControlFlow::Break(outcome) = evaluator.add(answer) {
                return outcome;
            }
        } else if let Answer::Deny(denial) = answer {
            return Err(denial);
        }
    }
    evaluator.finish()
}
