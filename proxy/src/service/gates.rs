//! The rules that decide whether a client may use a route: limits, then addresses, then authentication.

use postern_core::policy::{LocalResponse, judge_address};
use postern_core::spec::{Reason, Satisfy, Verdict};

use super::basic_auth::Passwords;
use super::exchange::Exchange;
use super::external_auth::{self, Verdicts};
use super::limits::Limiter;

/// What the gates remember between requests.
pub struct GateState {
    limiter: Limiter,
    passwords: Passwords,
    pub(super) verdicts: Verdicts,
}

impl GateState {
    pub fn new(workers: usize) -> Self {
        Self {
            limiter: Limiter::default(),
            passwords: Passwords::new(workers),
            verdicts: Verdicts::default(),
        }
    }
}

pub async fn pass(exchange: &mut Exchange) -> Result<(), LocalResponse> {
    let route = exchange.route().ok_or(Reason::NoRoute)?.clone();
    let (policies, worker) = (&route.spec.policies, exchange.connection.worker.clone());
    let state = &worker.shared.gates;
    if let Some(limits) = policies.limits.as_ref().filter(|_| exchange.permit.is_none()) {
        exchange.permit =
            state.limiter.admit(limits, &route.spec.origin.object, exchange.request.client.address)?;
    }

    let mut evaluator = SatisfyEvaluator { satisfy: policies.satisfy, refusal: None };
    let address = judge_address(policies, &exchange.request);
    if address == Some(Verdict::Block) {
        return Err(Reason::AddressDenied.into());
    }
    if let Some(verdict) = address
        && evaluator.hear(if verdict == Verdict::Allow {
            Ok(())
        } else {
            Err(Reason::AddressDenied.into())
        })?
    {
        return Ok(());
    }
    if let Some(auth) = &policies.basic_auth
        && evaluator.hear(state.passwords.check(auth, exchange).await)?
    {
        return Ok(());
    }
    if let Some(auth) = &policies.external_auth
        && evaluator.hear(external_auth::check(auth, &route, exchange).await)?
    {
        return Ok(());
    }
    evaluator.refusal.map_or(Ok(()), Err)
}

struct SatisfyEvaluator {
    satisfy: Satisfy,
    refusal: Option<LocalResponse>,
}

impl SatisfyEvaluator {
    /// True when the request is admitted without hearing more, and an error when it is refused.
    fn hear(&mut self, verdict: Result<(), LocalResponse>) -> Result<bool, LocalResponse> {
        match (verdict, self.satisfy) {
            (Ok(()), satisfy) => Ok(satisfy == Satisfy::Any),
            (Err(refusal), Satisfy::All) => Err(refusal),
            (Err(refusal), Satisfy::Any) => {
                // A client that could still sign in is asked to, rather than turned away.
                let asks = |refusal: &LocalResponse| {
                    matches!(refusal.reason, Reason::Unauthenticated | Reason::SignIn)
                };
                if asks(&refusal) || !self.refusal.as_ref().is_some_and(asks) {
                    self.refusal = Some(refusal);
                }
                Ok(false)
            }
        }
    }
}
