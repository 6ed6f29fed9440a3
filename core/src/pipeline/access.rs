//! The access phase: limits and the firewall, then the address list, basic auth and external auth, as `satisfy` combines them.

use std::ops::ControlFlow;

use super::satisfy::SatisfyEvaluator;
use super::{AccessCheck, Answer, Driver, route};
use crate::policy::LocalResponse;
use crate::spec::{AccessRule, Reason, Verdict};

/// An error is a certain denial.
pub(super) async fn check<D: Driver>(driver: &mut D) -> Result<(), LocalResponse> {
    let route = route(driver)?.clone();
    let policies = &*route.policies.access;
    let mut evaluator = SatisfyEvaluator::new(policies.satisfy);
    for rule in policies.rules() {
        let answer = match rule {
            // `policy::decide` has enforced these.
            AccessRule::Closed(_) | AccessRule::ClientCertificate(_) | AccessRule::Script(_) => continue,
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
