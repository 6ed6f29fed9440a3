//! Lists of client addresses, and limits on each client.

use std::num::NonZeroU32;
use std::time::Duration;

use http::StatusCode;
use ipnet::IpNet;
use postern_core::spec::{AddressRule, ClientLimits, Rate, Satisfy, Verdict};

use super::{Annotation, ClosedScope, Group, Parser, fail_closed, set, tuning};
use crate::values::{Parsed, choice, integer, networks};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub allowed: Option<Vec<IpNet>>,
    pub denied: Vec<IpNet>,
    pub satisfy: Satisfy,
    pub per_second: u32,
    pub per_minute: u32,
    pub concurrent: u32,
    pub burst_multiplier: Option<NonZeroU32>,
    pub exempt: Vec<IpNet>,
}

pub(super) const ADDRESSES: Group = Group {
    title: "Client addresses",
    introduction: "A list has IP addresses and CIDR ranges, separated by commas. One bad item or a final comma \
                   makes it invalid. An empty allow list is unset, and an empty deny list is invalid. Each list replaces the ConfigMap's.",
    annotations: &[
        rule("whitelist-source-range", "10.0.0.0/8", set!(access.allowed = networks))
            .in_policy().doc("The older name of `allowlist-source-range`."),
        rule("allowlist-source-range", "10.0.0.0/8, 2001:db8::1", set!(access.allowed = networks))
            .in_policy().doc("Every other client gets 403. It wins over the older name."),
        rule("denylist-source-range", "203.0.113.0/24", set!(access.denied = networks))
            .in_policy().doc("These clients get 403, even if they are also allowed."),
        tuning("satisfy", "any", set!(access.satisfy = |value| choice(value, SATISFY)))
            .in_policy().doc("Whether a request must pass `all` (default) or `any` of the address list, basic auth and external auth."),
    ],
};

pub(super) const LIMITS: Group = Group {
    title: "Limits",
    introduction: "Each is counted for one client address, across the Ingress's routes, in one replica. All apply \
                   together, 0 or less means no limit, and the excess gets 503.",
    annotations: &[
        rule("limit-rps", "10", set!(access.per_second = limit)).in_policy().doc("Requests a second."),
        rule("limit-rpm", "600", set!(access.per_minute = limit)).in_policy().doc("Requests a minute."),
        rule("limit-connections", "5", set!(access.concurrent = limit))
            .in_policy()
            .doc("Requests in flight."),
        tuning("limit-burst-multiplier", "2", set!(access.burst_multiplier = integer::<NonZeroU32>))
            .in_policy()
            .doc("A burst of this many times the rate (5) passes without delay."),
        rule("limit-whitelist", "10.0.0.0/8", set!(access.exempt = networks))
            .in_policy()
            .doc("The older name of `limit-allowlist`."),
        rule("limit-allowlist", "10.0.0.0/8", set!(access.exempt = networks))
            .in_policy()
            .doc("Clients that no limit applies to."),
    ],
};

const SATISFY: &[(&str, Satisfy)] = &[("all", Satisfy::All), ("any", Satisfy::Any)];

impl Access {
    /// A limit only slows clients down.
    pub(crate) fn restricts_access(&self) -> bool {
        // No `..`: whoever adds a field must say here whether it can refuse a client.
        let Self {
            allowed,
            denied,
            satisfy: _,
            per_second: _,
            per_minute: _,
            concurrent: _,
            burst_multiplier: _,
            exempt: _,
        } = self;
        allowed.is_some() || !denied.is_empty()
    }

    /// `blocked` come before the Ingress's own lists.
    pub(crate) fn address_rules(&self, blocked: &[IpNet]) -> Vec<AddressRule> {
        let rule = |verdict, network: Option<&IpNet>| AddressRule { verdict, network: network.copied() };
        let mut rules = Vec::from_iter(blocked.iter().map(|network| rule(Verdict::Block, Some(network))));
        rules.extend(self.denied.iter().map(|network| rule(Verdict::Deny, Some(network))));
        if let Some(allowed) = &self.allowed {
            rules.extend(allowed.iter().map(|network| rule(Verdict::Allow, Some(network))));
            rules.push(rule(Verdict::Deny, None));
        }
        rules
    }

    pub(crate) fn has_limits(&self) -> bool {
        self.per_second > 0 || self.per_minute > 0 || self.concurrent > 0
    }

    pub(crate) fn limits(
        &self,
        rate_status: StatusCode,
        concurrent_status: StatusCode,
    ) -> Option<ClientLimits> {
        let multiplier = self.burst_multiplier.map_or(5, NonZeroU32::get);
        let rates =
            [(self.per_second, 1), (self.per_minute, 60)].into_iter().filter_map(|(count, seconds)| {
                let (period, burst) = (Duration::from_secs(seconds), count.saturating_mul(multiplier));
                Some(Rate { requests: NonZeroU32::new(count)?, period, burst })
            });
        let (rates, concurrent): (Vec<_>, _) =
            (rates.collect(), (self.concurrent > 0).then_some(self.concurrent));
        self.has_limits().then(|| ClientLimits {
            owner: None,
            rates,
            concurrent,
            exempt: self.exempt.clone(),
            rate_status,
            concurrent_status,
        })
    }
}

fn limit(value: &str) -> Parsed<u32> {
    if value.trim().parse::<i64>().is_ok_and(i64::is_negative) { Ok(0) } else { integer(value) }
}

const fn rule(name: &'static str, example: &'static str, parse: Parser) -> Annotation {
    fail_closed(ClosedScope::Routes, name, example, parse)
}
