//! A RoutePolicy's limits. Each is counted across all the rules that have the policy.

use std::num::NonZeroU32;
use std::sync::Arc;

use postern_core::spec::{
    AccessPolicies, Builtin, ClientLimits, KeyedLimit, Name, Rate, Template, Variable, Zone,
};

use super::access::networks;
use super::rules::status;
use super::translate::{Outcome, PolicyTranslator, invalid};
use crate::Code;
use crate::annotations::Access;
use crate::gateway::error::ConditionError;
use crate::objects::route_policy as written;
use crate::values::{header_name, time};

const MAX_RATE_LIMITS: usize = 16;

impl PolicyTranslator<'_> {
    pub fn client_limits(&mut self, written: &written::ClientLimits) -> Outcome<Option<ClientLimits>> {
        let count =
            |number: Option<i32>| number.map_or(Ok(0), |number| positive(number).map(NonZeroU32::get));
        let asked = Access {
            per_second: count(written.requests_per_second)?,
            per_minute: count(written.requests_per_minute)?,
            concurrent: count(written.connections)?,
            burst_multiplier: written.burst_multiplier.map(positive).transpose()?,
            exempt: networks(&written.exempt)?,
            ..Access::default()
        };
        let usual = written.status.unwrap_or(429);
        let limits = asked
            .limits(status(usual, 400, 599)?, status(written.connections_status.unwrap_or(usual), 400, 599)?);
        Ok(limits.map(|limits| ClientLimits { owner: Some(self.resource.reference()), ..limits }))
    }

    /// A key that comes from a token or an auth service reaches the limit in a variable.
    pub fn add_rate_limits(
        &mut self,
        all: &[written::RateLimit],
        access: &mut AccessPolicies,
    ) -> Outcome<()> {
        if all.len() > MAX_RATE_LIMITS {
            return Err(invalid(format!("it has more than {MAX_RATE_LIMITS} limits"), "remove some"));
        }
        for (position, written) in all.iter().enumerate() {
            let variable = Name::from(format!("postern_limit_key_{position}"));
            let key: Template =
                match (written.header.as_deref().map(header_name).transpose()?, &written.claim) {
                    (None, None) => Builtin::ClientAddress.into(),
                    (Some(_), Some(_)) => {
                        return Err(invalid("a limit has both `header` and `claim`", "keep one of the two"));
                    }
                    (None, Some(claim)) => {
                        let jwt = access.jwt.as_mut().ok_or_else(|| {
                            invalid("a limit has a `claim`, and no token is checked", "add `jwt`")
                        })?;
                        Arc::make_mut(jwt).variables.push((claim.into(), variable.clone()));
                        Variable::Own(variable).into()
                    }
                    // The client's own header of such a name is forged.
                    (Some(name), None) => match (&mut access.external_auth, &mut access.jwt) {
                        (Some(auth), _) if auth.copied_headers.contains(&name) => {
                            Arc::make_mut(auth)
                                .variables
                                .push((variable.clone(), Variable::ResponseHeader(name).into()));
                            Variable::Own(variable).into()
                        }
                        (_, Some(jwt))
                            if let Some((claim, _)) =
                                jwt.headers.iter().find(|(_, it)| *it == name).cloned() =>
                        {
                            Arc::make_mut(jwt).variables.push((claim, variable.clone()));
                            Variable::Own(variable).into()
                        }
                        _ => Variable::Header(name).into(),
                    },
                };
            let requests = positive(written.requests)?;
            let rate = Rate { requests, period: time(&written.period)?, burst: requests.get() - 1 };
            // With other figures it is another limit, which starts afresh.
            let name = format!("{}[{position}] {requests}/{}", self.resource.key(), written.period).into();
            access.keyed_limits.push(KeyedLimit {
                zone: Zone { name, key },
                rate,
                is_shared: written.shared == Some(true),
            });
        }
        if access.keyed_limits.iter().any(|limit| limit.is_shared)
            && self.options.capabilities.lacks_limit_store
        {
            let cause = "there is no store to share a limit through, so each replica counts alone";
            let warning =
                ConditionError::new("Invalid", Code::IgnoredField, cause, "pass `--rate-limit-store`");
            self.warn("rateLimits", warning);
        }
        Ok(())
    }
}

pub(super) fn positive(number: i32) -> Outcome<NonZeroU32> {
    let valid = u32::try_from(number).ok().and_then(NonZeroU32::new);
    valid.ok_or_else(|| invalid(format!("{number} is not a count"), "write 1 or more"))
}
