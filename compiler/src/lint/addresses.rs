//! Where the ConfigMap trusts every peer about the client's address, and access rules and limits do not.

use postern_core::spec::{AccessRule, Builtin, ObjectRef, Policies, Spec, Step, Template, Variable};

use super::blame;
use crate::objects::Kind;
use crate::{Code, Diagnostic, Field, Options};

const FIX: &str =
    "list your balancers and CDNs in the ConfigMap's `proxy-real-ip-cidr`, without `0.0.0.0/0` or `::/0`";

pub(super) fn analyse(spec: &Spec, options: &Options, found: &mut Vec<Diagnostic>) {
    let real = spec.settings.real_address.as_ref();
    if real.is_none_or(|real| real.covers_everyone()) {
        found.extend(unlisted_ports(spec, options));
    }
    let Some(real) = real.filter(|real| real.covers_everyone()) else { return };
    let cause = match &real.header {
        Some(header) => format!(
            "no proxy is listed, so its address rules and limits judge the last public hop, where ingress-nginx \
             judged the first address in `{header}`. Behind a CDN, that hop is the CDN"
        ),
        None if real.proxy_protocol => {
            "no proxy is listed, so its address rules and limits trust a PROXY header only from a private \
             address. Behind a balancer with a public one, they judge the balancer"
                .to_owned()
        }
        None => return,
    };
    let mut named = foldhash::HashSet::<&ObjectRef>::default();
    for host in spec.hosts() {
        let is_host_wide = host.policies.as_deref().is_some_and(judges_address);
        for route in host.routes.iter().filter(|route| is_host_wide || judges_address(&route.policies)) {
            let origin = &route.origin;
            if !origin.object.name.is_empty() && named.insert(&origin.object) {
                let diagnostic = blame(origin, Diagnostic::new(Code::UnlistedProxies, &cause, FIX));
                found.push(Diagnostic { field: None, ..diagnostic });
            }
        }
    }
}

/// The address in a PROXY header matters only where it is sent on.
fn unlisted_ports(spec: &Spec, options: &Options) -> impl Iterator<Item = Diagnostic> {
    let ports = spec.streams().filter(|(_, it)| it.expects_proxy_header && it.sends_proxy_header);
    ports.filter_map(|(socket, _)| {
        let cause = "unless the peer is listed, this port trusts a PROXY header only from a private address";
        let fix = "if the balancer has a public address, list it in `--trusted-proxies` or `proxy-real-ip-cidr`, \
                   without `0.0.0.0/0` or `::/0`";
        let map = options.tcp_services.as_ref()?.of_kind(Kind::ConfigMap.name());
        let field = Field::Other(format!("data[{}]", socket.public_port).into());
        Some(Diagnostic::new(Code::UnlistedProxies, cause, fix).about(map).in_field(field))
    })
}

fn judges_address(policies: &Policies) -> bool {
    let uses_address = |rule: AccessRule| match rule {
        AccessRule::Limits(_) => true,
        AccessRule::ZoneLimits(limits) => limits.zones().any(|zone| has_address(&zone.key)),
        AccessRule::KeyedLimits(limits) => limits.iter().any(|limit| has_address(&limit.zone.key)),
        AccessRule::Addresses(rules) => rules.iter().any(|rule| rule.network.is_some()),
        // Every script is searched below, since one that only redirects may also judge the address.
        AccessRule::Script(_) => false,
        AccessRule::Closed(_)
        | AccessRule::ClientCertificate(_)
        | AccessRule::Firewall(_)
        | AccessRule::BasicAuth(_)
        | AccessRule::Jwt(_)
        | AccessRule::ExternalAuth(_) => false,
    };
    policies.access_rules().any(uses_address) || policies.routing.script.iter().any(reads_address)
}

fn reads_address(step: &Step) -> bool {
    match step {
        Step::Set(_, value) => has_address(value),
        Step::If(condition, steps) => has_address(&condition.subject) || steps.iter().any(reads_address),
        Step::CheckAddresses(rules) => rules.iter().any(|rule| rule.network.is_some()),
        Step::Location(location) => judges_address(&location.policies),
        _ => false,
    }
}

fn has_address(template: &Template) -> bool {
    template.variables().any(|it| *it == Variable::Builtin(Builtin::ClientAddress))
}
