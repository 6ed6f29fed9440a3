//! A route's access rules as a RoutePolicy's. `None` is one that it cannot say.

use http::Method;
use postern_core::spec::{
    AccessPolicies, AddressRule, BasicAuth, Builtin, ClientLimits, ExternalAuth, Firewall, Remote,
    RemoteHost, Route, RuleSource, Satisfy, ServicePort, Verdict,
};

use super::Draft;
use crate::annotations::{External, NGINX, POSTERN};
use crate::ingress::auth::{OWN_URL, request_edits};
use crate::objects::route_policy as written;
use crate::values;

const EVERYONE: [&str; 2] = ["0.0.0.0/0", "::/0"];
const USUAL_BURST: u32 = 5;

impl Draft<'_, '_> {
    pub fn protect(&mut self, route: &Route) -> Option<()> {
        let (routing, access) = (&route.policies.routing, &route.policies.access);
        let host = self.simulator.host.policies.as_deref();
        let names_client = routing.real_ip.is_some() || host.is_some_and(|it| it.routing.real_ip.is_some());
        let is_verified = routing.client_auth.is_none() || self.simulator.verifies_clients();
        // Without `set_real_ip_from`, a rule would judge the balancer's address.
        if routing.closed.is_some() || !is_verified || (names_client && self.simulator.is_restricted(route)) {
            return None;
        }
        self.protects = true;
        if !access.addresses.is_empty() {
            self.spec.addresses = Some(addresses(&access.addresses, access.satisfy)?);
        }
        if let Some(auth) = &access.basic_auth {
            self.spec.basic_auth = Some(self.basic_auth(auth, route)?);
        }
        if let Some(auth) = &access.external_auth {
            self.spec.external_auth = Some(self.external_auth(auth)?);
        }
        if let Some(firewall) = &access.firewall {
            self.spec.firewall = Some(self.firewall(firewall)?);
        }
        let is_any = access.satisfy == Satisfy::Any && access.rules().any(|rule| rule.counts_for_satisfy());
        self.spec.satisfy = is_any.then(|| "Any".to_owned());
        self.spec.client_limits = access.limits.as_deref().map(limits);
        Some(())
    }

    /// The table has the users, and only the Ingress says where they are kept.
    fn basic_auth(&self, auth: &BasicAuth, route: &Route) -> Option<written::BasicAuth> {
        let annotations = &self.simulator.source.ingress(&route.origin.object)?.metadata.annotations;
        let get =
            |name| [POSTERN, NGINX].iter().find_map(|prefix| annotations.get(&format!("{prefix}{name}")));
        let secret = values::reference(get("auth-secret")?).ok()?;
        let namespace = secret.namespace.unwrap_or(route.origin.object.namespace.clone());
        let realm = str::from_utf8(auth.challenge.as_bytes())
            .ok()?
            .strip_prefix("Basic realm=\"")?
            .strip_suffix('"')?;
        Some(written::BasicAuth {
            secret_ref: written::ObjectRef {
                name: secret.name.to_string(),
                namespace: self.foreign(&namespace),
            },
            format: get("auth-secret-type").filter(|it| it.trim() == "auth-map").map(|_| "Map".to_owned()),
            realm: (!realm.is_empty()).then(|| realm.replace("\\\"", "\"").replace("\\\\", "\\")),
        })
    }

    fn external_auth(&mut self, auth: &ExternalAuth) -> Option<written::ExternalAuth> {
        let (usual, own) = auth.request_edits.split_at_checked(request_edits(&External::default()).len())?;
        let value = |name: &str| usual.iter().find(|edit| edit.name == name).map(|edit| &edit.value);
        let has_method = auth.method != Method::GET || !value("x-original-uri")?.pieces().is_empty();
        let redirect = value("x-auth-request-redirect").filter(|it| **it != Builtin::RequestUri.into());
        let page = self.printer.optional(auth.sign_in.as_ref())?;
        let leads_back = page
            .as_deref()
            .and_then(|it| it.strip_suffix(OWN_URL)?.strip_suffix('=')?.rsplit_once(['?', '&']));
        let lifetimes = auth.cache.iter().flat_map(|cache| &cache.lifetimes).map(|(status, time)| {
            format!("{} {}s", status.as_ref().map_or("any", |it| it.as_str()), time.as_secs())
        });
        let variables = auth.variables.iter().map(|(name, value)| self.printer.assignment(name, value));
        Some(written::ExternalAuth {
            variables: variables.collect::<Option<_>>()?,
            url: self.url(&auth.service)?,
            method: has_method.then(|| auth.method.to_string()),
            sign_in: leads_back.map(|(page, _)| page.to_owned()).or(page.clone()),
            sign_in_parameter: leads_back.map(|(_, name)| name.to_owned()).filter(|name| name != "rd"),
            request_redirect: self.printer.optional(redirect)?,
            request_headers: own.iter().map(|edit| self.printer.edit(edit)).collect::<Option<_>>()?,
            response_headers: auth.copied_headers.iter().map(ToString::to_string).collect(),
            always_set_cookie: auth.always_set_cookie.then_some(true),
            cache_key: self.printer.optional(auth.cache.as_ref().map(|cache| &cache.key))?,
            cache_durations: lifetimes.collect(),
        })
    }

    fn url(&mut self, remote: &Remote) -> Option<String> {
        let (scheme, usual_port) = if remote.is_https { ("https", 443) } else { ("http", 80) };
        let authority = match &remote.host {
            RemoteHost::Same => "$host".to_owned(),
            RemoteHost::Named { name, target } if target.backend.port == ServicePort::Number(usual_port) => {
                name.to_str().ok()?.to_owned()
            }
            RemoteHost::Named { name, target } => format!("{}:{}", name.to_str().ok()?, target.backend.port),
        };
        Some(format!("{scheme}://{authority}{}", self.printer.text(&remote.target)?))
    }

    fn firewall(&mut self, firewall: &Firewall) -> Option<written::Firewall> {
        let text =
            |source: &RuleSource| if let RuleSource::Text(it) = source { Some(it.to_string()) } else { None };
        Some(written::Firewall {
            enforce: Some(false),
            core_rule_set: firewall.sources.contains(&RuleSource::CoreRuleSet).then_some(true),
            rules: firewall.sources.iter().find_map(text),
            transaction_id: self.printer.optional(firewall.transaction_id.as_ref())?,
        })
    }
}

/// In the rules that were not built field by field.
pub fn is_same(wanted: &AccessPolicies, got: &AccessPolicies) -> bool {
    let sources = |access: &AccessPolicies| access.firewall.as_ref().map(|it| it.sources.clone());
    (&wanted.basic_auth, &wanted.external_auth, sources(wanted))
        == (&got.basic_auth, &got.external_auth, sources(got))
}

/// A policy's lists have a fixed order, and an nginx list may have any.
pub fn addresses(rules: &[AddressRule], satisfy: Satisfy) -> Option<written::Addresses> {
    let (mut listed, last) = match rules.iter().position(|rule| rule.network.is_none()) {
        Some(end) => (&rules[..end], Some(rules[end].verdict)),
        None => (rules, None),
    };
    let mut take = |verdict| {
        let (run, rest) = listed.split_at(listed.iter().take_while(|rule| rule.verdict == verdict).count());
        listed = rest;
        Vec::from_iter(run.iter().flat_map(|rule| rule.network).map(|network| network.to_string()))
    };
    let [block, mut deny, allow, late] =
        [Verdict::Block, Verdict::Deny, Verdict::Allow, Verdict::Deny].map(&mut take);
    let everyone = || Vec::from(EVERYONE.map(str::to_owned));
    let allow = match last {
        _ if !listed.is_empty() => return None,
        // An empty list would be left out of the manifest.
        Some(Verdict::Deny) if allow.is_empty() => {
            deny = everyone();
            None
        }
        Some(Verdict::Deny) => Some(allow),
        None if allow.is_empty() => None,
        None if satisfy == Satisfy::All && late.is_empty() => Some(everyone()),
        Some(Verdict::Allow) if late.is_empty() => Some(everyone()),
        _ => return None,
    };
    Some(written::Addresses { allow, deny, block })
}

fn limits(limits: &ClientLimits) -> written::ClientLimits {
    let number = |count: u32| i32::try_from(count).unwrap_or(i32::MAX);
    let rate = |seconds| limits.rates.iter().find(|rate| rate.period.as_secs() == seconds);
    let multiplier = limits.rates.first().map(|rate| rate.burst / rate.requests);
    let [status, other] = [limits.rate_status, limits.concurrent_status].map(|it| i32::from(it.as_u16()));
    written::ClientLimits {
        requests_per_second: rate(1).map(|rate| number(rate.requests.get())),
        requests_per_minute: rate(60).map(|rate| number(rate.requests.get())),
        burst_multiplier: multiplier.filter(|it| *it != USUAL_BURST).map(number),
        connections: limits.concurrent.map(number),
        exempt: limits.exempt.iter().map(ToString::to_string).collect(),
        status: Some(status),
        connections_status: Some(other).filter(|other| *other != status),
    }
}
