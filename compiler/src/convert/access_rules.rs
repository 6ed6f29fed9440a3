//! What counts as an access rule, and the regexes that close the other readings of a restricted path.

use std::fmt;

use ipnet::IpNet;
use postern_core::spec::{AccessRule, AddressRule, Case, PathMatch, Policies, Step, Verdict};

use super::paths::literal;

/// Paths that some backend may read as any other: with a backslash, a newline, or a parameter on a segment that
/// is empty or only dots.
pub const ANY_READING: &str = r"(?s).*([\\\n]|/\.{0,2};).*";

/// A reason to refuse some requests, which Gateway API's standard channel has no field for. Of several, the first is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AccessRuleKind {
    Closed,
    ClientCertificate,
    Addresses,
    BasicAuth,
    ExternalAuth,
    Firewall,
    Snippet,
    InternalRedirect,
}

/// Completes a sentence about a path or a host.
impl fmt::Display for AccessRuleKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Closed => "has a rule that cannot be honoured (see `postern check`)",
            Self::ClientCertificate => "checks client certificates",
            Self::Addresses => "has an address list",
            Self::BasicAuth => "has basic auth",
            Self::ExternalAuth => "has external auth",
            Self::Firewall => "is behind the firewall",
            Self::Snippet => "has a rule that refuses or diverts some requests",
            Self::InternalRedirect => "is rewritten to a path that may be restricted",
        })
    }
}

pub fn of_host(policies: &Policies, is_secure: bool) -> Option<AccessRuleKind> {
    let covers_host = |access_rule: &AccessRuleKind| match access_rule {
        // Without TLS each route decides, since it may be an ACME challenge.
        AccessRuleKind::ClientCertificate => is_secure,
        // Each step is judged by itself, since it may cover only some paths.
        AccessRuleKind::Snippet => false,
        _ => true,
    };
    policies.routing.rules().filter_map(of_rule).filter(covers_host).min()
}

pub fn of_route(policies: &Policies) -> impl Iterator<Item = AccessRuleKind> {
    policies.access_rules().filter_map(of_rule)
}

fn of_rule(rule: AccessRule) -> Option<AccessRuleKind> {
    match rule {
        AccessRule::Closed(_) => Some(AccessRuleKind::Closed),
        AccessRule::ClientCertificate(_) => Some(AccessRuleKind::ClientCertificate),
        AccessRule::Script(_) => Some(AccessRuleKind::Snippet),
        // It keeps nobody out, so the route is converted without it.
        AccessRule::Limits(_) | AccessRule::ZoneLimits(_) | AccessRule::KeyedLimits(_) => None,
        AccessRule::Firewall(_) => Some(AccessRuleKind::Firewall),
        AccessRule::Addresses(rules) => (!admits_everyone(rules)).then_some(AccessRuleKind::Addresses),
        AccessRule::BasicAuth(_) => Some(AccessRuleKind::BasicAuth),
        AccessRule::ExternalAuth(_) | AccessRule::Jwt(_) => Some(AccessRuleKind::ExternalAuth),
    }
}

/// For a step that depends on more than the path.
pub fn of_step(step: &Step) -> Option<AccessRuleKind> {
    let is_conditional =
        matches!(step, Step::If(..) | Step::Internal | Step::CheckAddresses(_) | Step::Location(_));
    (is_conditional && step.may_deny_or_divert()).then_some(AccessRuleKind::Snippet)
}

/// A regex for the paths that would match if their `;parameters` were dropped, beside [`ANY_READING`].
///
/// Parameters after the path's literal start change nothing unless a regex decides there: `is_contested`.
pub fn with_parameters(path: &PathMatch, is_contested: bool) -> Option<String> {
    let start = path.required_start();
    let ends = (2..start.len()).filter(|end| start[*end] == b'/');
    let mut choices = Vec::from_iter(ends.map(|end| literal(&start[..end])));
    if is_contested {
        choices.push(literal(start) + ".*");
    } else if !start.is_empty() && !start.ends_with(b"/") {
        choices.push(literal(start));
    }
    let is_caseless =
        |it: &postern_core::spec::Pattern| it.case() == Case::Insensitive || it.source().contains("(?");
    let flags = if matches!(path, PathMatch::Pattern(pattern) if is_caseless(pattern)) { "(?i)" } else { "" };
    match &choices[..] {
        [] => None,
        [only] => Some(format!("{flags}{only};.*")),
        _ => Some(format!("{flags}({});.*", choices.join("|"))),
    }
}

/// As cert-manager's solver says it, to escape a global list.
fn admits_everyone(rules: &[AddressRule]) -> bool {
    let allowed = Vec::from_iter(rules.iter().take_while(|rule| rule.verdict == Verdict::Allow));
    let covers = |all: IpNet| allowed.iter().any(|rule| rule.network.is_none_or(|network| network == all));
    allowed.len() == rules.len()
        || (covers(IpNet::V4(Default::default())) && covers(IpNet::V6(Default::default())))
}
