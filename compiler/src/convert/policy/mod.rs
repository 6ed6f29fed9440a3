//! What no filter can say of a route, as a RoutePolicy. Each is compiled again, and must give the same access rules.

mod access;
mod rules;
mod tuning;

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use postern_core::spec::{Name, ObjectRef, PathMatch, Route, Step};

pub use self::rules::{Printer, always_answers, answers};
use super::manifest::to_json;
use super::simulator::HostSimulator;
use crate::gateway::route_policy::try_out;
use crate::objects::Kind;
use crate::objects::gateway::{Filter, Reference, RouteRule};
use crate::objects::route_policy::{Condition, RoutePolicy, Rule};

/// Leaves room for the digest, within the 253 bytes of a name.
const MAX_STEM_BYTES: usize = 240;

/// The policy of one rule.
pub struct Draft<'s, 'a> {
    pub spec: RoutePolicy,
    pub printer: Printer<'a>,
    simulator: &'s HostSimulator<'a>,
    owner: &'s ObjectRef,
    route: Option<&'a Route>,
    /// How many of the rules are the host's.
    host_rules: usize,
    /// Whether it must have the route's access rules.
    protects: bool,
}

impl<'s, 'a> Draft<'s, 'a> {
    /// `None` if some step cannot be said.
    pub fn new(
        simulator: &'s HostSimulator<'a>,
        owner: &'s ObjectRef,
        route: Option<&'a Route>,
        [of_host, of_route]: [&[&'a Step]; 2],
    ) -> Option<Self> {
        let mut printer = Printer::new(simulator.source.spec, &[of_host, of_route].concat(), route);
        let mut spec = RoutePolicy { rules: printer.rules(of_host)?, ..RoutePolicy::default() };
        let host_rules = spec.rules.len();
        let (last, others) = match of_route {
            [others @ .., Step::Rewrite(last)] => (Some(last), others),
            all => (None, all),
        };
        spec.rules.extend(printer.rules(others)?);
        if let Some(last) = last {
            spec.rewrite = Some(printer.rewrite(last)?);
        }
        Some(Self { spec, printer, simulator, owner, route, host_rules, protects: false })
    }

    /// Adds the policy to `rule`, unless it says nothing. `None` if it would not mean what the route does.
    pub fn attach(mut self, rule: RouteRule) -> Option<RouteRule> {
        // The rule's own match need not have the groups of the route's pattern.
        if let Some(PathMatch::Pattern(pattern)) = self.route.map(|route| &route.path)
            && self.printer.reads_captures
            && pattern.groups() > 0
        {
            let when = Condition {
                value: "$uri".into(),
                matches: Some(rules::regex(pattern)),
                ..Default::default()
            };
            self.spec.rules.insert(self.host_rules, Rule { when: Some(when), then: Vec::new() });
        }
        if self.spec == RoutePolicy::default() {
            return Some(rule);
        }
        let (json, source) = (to_json(&self.spec), self.simulator.source);
        let policy = Arc::new(serde::Deserialize::deserialize(&json).ok()?);
        let effects = try_out(&policy, &self.owner.namespace, source.store, source.options)?;
        let wanted = self.route.filter(|_| self.protects);
        wanted
            .is_none_or(|it| access::is_same(&it.policies.access, &effects.policies.access))
            .then_some(())?;
        let reference = Reference {
            group: Some(Kind::RoutePolicy.group().into()),
            kind: Some(Kind::RoutePolicy.name().into()),
            name: name(&self.owner.name, &json.to_string()),
            ..Reference::default()
        };
        let filter = Filter { extension_ref: Some(reference.into()), ..Filter::of_type("ExtensionRef") };
        let filters = rule.filters.iter().cloned().chain([filter]).collect();
        Some(RouteRule { filters, policy: Some(policy), ..rule })
    }
}

/// It follows from the content, so a route and its policy always change as one.
fn name(owner: &str, content: &str) -> Name {
    let stem = owner[..owner.floor_char_boundary(MAX_STEM_BYTES)].trim_end_matches(['-', '.']);
    let digest = digest(&SHA256, content.as_bytes());
    digest.as_ref()[..5].iter().fold(format!("{stem}-"), |name, byte| format!("{name}{byte:02x}")).into()
}
