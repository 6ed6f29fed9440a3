//! A route's policies in words, in the order in which they run. No secret or header value is among them.

use std::time::Duration;

use postern_core::spec::{
    AccessPolicies, AccessRule, AddressRule, AfterRewrite, AllowedOrigin, ClientAuth, ClientLimits, Cors,
    Demand, ErrorRedirect, ErrorTarget, ExternalAuth, Firewall, HeaderEdit, HeaderNames, HeaderRules,
    KeyedLimit, Listener, PageStatus, Policies, Preflight, Rate, Reason, RemoteHost, Retry, Rewrite,
    RoutingPolicies, RuleSource, Satisfy, Step, Variable, Verdict, WeightedBackend, ZoneLimits,
};
use serde::{Deserialize, Serialize};

use super::words::{self, list};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub name: String,
    pub effect: String,
    /// Its result depends on more than the request, or on what the query did not say.
    pub at_run_time: bool,
}

pub fn describe(policies: &Policies) -> Vec<Policy> {
    let mut all = Lines::default();
    let sources = list(policies.sources.iter().map(|source| format!("{}/{}", source.namespace, source.name)));
    all.add("RoutePolicy", Some(sources).filter(|names| !names.is_empty()));
    before_access(policies, &mut all);
    policies.access.layers().for_each(|layer| access(layer, &mut all));
    to_backend(policies, &mut all);
    to_client(policies, &mut all);
    all.0
}

/// What a listener does in the handshake.
pub fn of_listener(listener: &Listener) -> Vec<Policy> {
    describe(&Policies::from(RoutingPolicies {
        client_auth: listener.client_auth().cloned(),
        ..RoutingPolicies::default()
    }))
}

/// What happens to one backend's share alone.
pub fn of_target(target: &WeightedBackend) -> Vec<Policy> {
    let mut all = Lines::default();
    if let Some(filters) = &target.filters {
        all.add("request headers", edits(&[], filters.request_headers.as_ref()));
        all.add("reply headers", edits(&[], filters.response_headers.as_ref()));
    }
    all.0
}

/// Such as `request 10s, each attempt 2s`.
pub fn timeouts(policies: &Policies) -> Option<String> {
    /// What a rule without a limit has in its place.
    const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);
    let silence = &policies.upstream.timeouts;
    let limits = match policies.upstream.deadlines.as_deref() {
        Some(deadlines) => vec![("request", deadlines.request), ("each attempt", deadlines.attempt)],
        None if silence.read >= Some(NEVER) && silence.connect.is_none() => return Some("none".to_owned()),
        None => vec![("connect", silence.connect), ("read", silence.read), ("send", silence.send)],
    };
    let limits = limits.into_iter().filter_map(|(stage, limit)| Some(format!("{stage} {:?}", limit?)));
    Some(list(limits)).filter(|text| !text.is_empty())
}

/// Such as `at most 3 attempts, also after 503, 100ms apart`.
pub fn retries(retry: &Retry) -> String {
    let statuses = list(retry.on_statuses.iter().map(|status| status.as_str()));
    let parts = [
        Some(format!("at most {} attempts", retry.attempts)),
        (!statuses.is_empty()).then(|| format!("also after {statuses}")),
        retry.backoff.map(|wait| format!("{wait:?} apart")),
    ];
    list(parts.into_iter().flatten())
}

#[derive(Default)]
struct Lines(Vec<Policy>);

impl Lines {
    fn add(&mut self, name: &str, effect: Option<String>) {
        self.0.extend(effect.map(|effect| Policy { name: name.to_owned(), effect, at_run_time: false }));
    }

    fn add_undecided(&mut self, name: &str, effect: Option<String>) {
        self.0.extend(effect.map(|effect| Policy { name: name.to_owned(), effect, at_run_time: true }));
    }
}

fn before_access(policies: &Policies, all: &mut Lines) {
    let names = policies.routing.header_names.map(|names| match names {
        HeaderNames::Plain => "only letters, digits and `-`",
        HeaderNames::Underscores => "may have `_`",
        HeaderNames::Any => "any",
    });
    all.add("header names", names.map(str::to_owned));
    let real_ip = policies.routing.real_ip.as_ref();
    all.add(
        "client address",
        real_ip.map(|it| format!("from {}, when {} sends it", it.header, list(&it.peers))),
    );
    policies.routing.rules().for_each(|rule| access_rule(rule, policies.access.satisfy, all));
    all.add("body limit", policies.routing.max_body_bytes.map(|limit| format!("413 above {limit} bytes")));
    all.add("CORS", policies.routing.cors.as_deref().map(cors));
    for step in &policies.routing.script {
        let name = match step {
            Step::Rewrite(_) => "rewrite",
            Step::Redirect { .. } => "redirect",
            _ => "rule",
        };
        all.add(name, Some(describe_step(step)));
    }
    all.add(
        "HTTPS redirect",
        policies.routing.https_redirect.as_ref().map(|it| format!("plain HTTP gets {}", it.status.as_str())),
    );
    all.add("redirect", policies.routing.redirect.as_deref().map(words::redirect));
    match &policies.routing.rewrite {
        Some(Rewrite::ReplacePrefix(with)) => all.add("replace prefix", Some(format!("with `{with}`"))),
        Some(Rewrite::ReplacePath(with)) => all.add("replace path", Some(format!("with `{with}`"))),
        None => {}
    }
}

fn cors(cors: &Cors) -> String {
    let origin = |origin: &AllowedOrigin| match origin {
        AllowedOrigin::Exact(exact) => exact.to_string(),
        AllowedOrigin::OneLabel { before, after } | AllowedOrigin::Labels { before, after } => {
            format!("{before}*{after}")
        }
        AllowedOrigin::Any => "*".to_owned(),
    };
    let origins = match cors.origins.as_deref() {
        None => "any origin".to_owned(),
        Some([]) => "no origin".to_owned(),
        Some(origins) => list(origins.iter().map(origin)),
    };
    let Preflight::Fetch { echo_method, echo_headers } = cors.preflight else {
        return format!("allows {origins}");
    };
    let settings = cors.headers.iter().map(|(name, value)| {
        format!("{} {}", name.as_str().trim_start_matches("access-control-"), words::bytes(value.as_bytes()))
    });
    let echoes = [(echo_method, "any method"), (echo_headers, "any header")];
    let echoes = echoes.into_iter().filter(|(is_on, _)| *is_on).map(|(_, what)| what.to_owned());
    Vec::from_iter([format!("allows {origins}")].into_iter().chain(echoes).chain(settings)).join("; ")
}

fn access(layer: &AccessPolicies, all: &mut Lines) {
    let (combined, required): (Vec<_>, Vec<_>) =
        layer.own_rules().partition(|rule| rule.counts_for_satisfy());
    let (last, first): (Vec<_>, Vec<_>) =
        required.into_iter().partition(|it| matches!(it, AccessRule::KeyedLimits(_)));
    first.into_iter().for_each(|rule| access_rule(rule, layer.satisfy, all));
    all.add("satisfy", (layer.satisfy == Satisfy::Any).then(|| "any one of the following admits".to_owned()));
    combined.into_iter().chain(last).for_each(|rule| access_rule(rule, layer.satisfy, all));
}

fn access_rule(rule: AccessRule, satisfy: Satisfy, all: &mut Lines) {
    let (name, effect) = match rule {
        AccessRule::Closed(reason) => return all.add("closed", Some(closed(reason).to_owned())),
        AccessRule::ClientCertificate(auth) => ("client certificate", client_certificate(auth)),
        // Every script is listed step by step, whether or not it may deny.
        AccessRule::Script(_) => return,
        AccessRule::Limits(limits) => ("limits", client_limits(limits)),
        AccessRule::ZoneLimits(limits) => ("shared limits", zone_limits(limits)),
        AccessRule::Firewall(rules) => ("firewall", firewall(rules)),
        AccessRule::Addresses(rules) => ("address list", addresses(rules, satisfy)),
        AccessRule::BasicAuth(auth) => {
            let plural = if auth.users.len() == 1 { "" } else { "s" };
            ("basic auth", format!("{} known user{plural}", auth.users.len()))
        }
        AccessRule::Jwt(jwt) => ("token", format!("one from `{}` for {}", jwt.issuer, list(&jwt.audiences))),
        AccessRule::KeyedLimits(limits) => ("rate limits", list(limits.iter().map(keyed_limit))),
        AccessRule::ExternalAuth(auth) => ("external auth", external_auth(auth)),
    };
    all.add_undecided(name, Some(effect));
}

fn closed(reason: Reason) -> &'static str {
    match reason {
        Reason::InvalidBackend | Reason::UnsupportedBackend => "the rule has no backend",
        _ => "a rule cannot be honoured; `postern check` says which",
    }
}

fn client_certificate(auth: &ClientAuth) -> String {
    let demand = match auth.demand {
        Demand::Required => "a valid one is required",
        Demand::Optional => "optional, but it must be valid",
        Demand::Unchecked => "optional, and the backend judges it",
    };
    let subject =
        auth.subject.as_ref().map(|subject| format!(", with a subject matching `{}`", subject.source()));
    format!("{demand}{}", subject.unwrap_or_default())
}

fn client_limits(limits: &ClientLimits) -> String {
    let rates = limits.rates.iter().map(rate);
    format!(
        "for each client, {}",
        list(rates.chain(limits.concurrent.map(|count| format!("{count} at once"))))
    )
}

fn rate(rate: &Rate) -> String {
    format!("{} requests in {:?} with a burst of {}", rate.requests, rate.period, rate.burst)
}

fn keyed_limit(limit: &KeyedLimit) -> String {
    let key = match limit.zone.key.variables().next() {
        Some(Variable::Header(name)) => name.as_str(),
        Some(Variable::Own(_)) => "signed-in client",
        _ => "client address",
    };
    let place = if limit.is_shared { "across all replicas" } else { "in each replica" };
    format!("{} requests in {:?} for each {key} {place}", limit.rate.requests, limit.rate.period)
}

fn zone_limits(limits: &ZoneLimits) -> String {
    let rates = limits.rates.iter().map(|it| rate(&it.rate));
    let all = rates.chain(limits.concurrent.iter().map(|(_, count)| format!("{count} at once")));
    list(
        all.zip(limits.zones())
            .map(|(limit, zone)| format!("{limit} for each `{}` in `{}`", zone.key, zone.name)),
    )
}

fn firewall(firewall: &Firewall) -> String {
    let sources = firewall.sources.iter().map(|source| match source {
        RuleSource::Defaults => "the usual settings",
        RuleSource::CoreRuleSet => "the Core Rule Set",
        RuleSource::Text(_) => "a snippet's rules",
    });
    format!("ModSecurity, with {}", list(sources))
}

fn addresses(rules: &[AddressRule], satisfy: Satisfy) -> String {
    let runs = rules.chunk_by(|a, b| a.verdict == b.verdict).map(|rules| {
        let verb = match rules[0].verdict {
            Verdict::Allow => "allow",
            Verdict::Deny => "deny",
            Verdict::Block if satisfy == Satisfy::Any => "deny, even with a password,",
            Verdict::Block => "deny",
        };
        let network = |rule: &AddressRule| rule.network.map_or("all".to_owned(), |it| it.to_string());
        format!("{verb} {}", list(rules.iter().map(network)))
    });
    runs.collect::<Vec<_>>().join("; ")
}

fn external_auth(auth: &ExternalAuth) -> String {
    if let Some((protocol, target)) = auth.ext_authz.as_ref().zip(auth.service.backend()) {
        return format!(
            "{} must allow it, over {}",
            target.backend,
            if protocol.is_grpc { "gRPC" } else { "HTTP" }
        );
    }
    let host = match &auth.service.host {
        RemoteHost::Named { name, .. } => words::bytes(name.as_bytes()),
        RemoteHost::Same => "$host".to_owned(),
    };
    let scheme = if auth.service.is_https { "https" } else { "http" };
    let sign_in = if auth.sign_in.is_some() { "; a 401 redirects to sign in" } else { "" };
    format!("{scheme}://{host}{} must answer 2xx{sign_in}", without_query(&auth.service.target))
}

fn to_backend(policies: &Policies, all: &mut Lines) {
    all.add_undecided(
        "standby",
        policies
            .backend
            .fallback_backend
            .as_ref()
            .map(|it| format!("{} serves when there is no endpoint", it.backend)),
    );
    for mirror in &policies.body.mirrors {
        let to = mirror
            .url
            .as_ref()
            .map_or(mirror.target.backend.to_string(), |(host, _)| words::bytes(host.as_bytes()));
        match mirror.share {
            (some, of) if some == of => all.add("mirror", Some(format!("a copy goes to {to}"))),
            (some, of) => all.add_undecided("mirror", Some(format!("a copy of {some} in {of} goes to {to}"))),
        }
    }
    all.add(
        "request headers",
        edits(&policies.upstream.request_edits, policies.upstream.request_headers.as_ref()),
    );
    let params = policies.upstream.fastcgi.as_ref().filter(|it| !it.params.is_empty());
    all.add("FastCGI", params.map(|it| format!("set {}", list(it.params.iter().map(|(name, _)| name)))));
    all.add("timeouts", timeouts(policies));
    all.add("body timeout", policies.body.timeout.map(|it| format!("a pause of {} s", it.as_secs_f64())));
    all.add("retries", policies.upstream.retry.as_deref().map(retries));
}

fn to_client(policies: &Policies, all: &mut Lines) {
    for page in &policies.upstream.error_redirects {
        all.add_undecided("error page", Some(error_redirect(page, policies.upstream.intercepts_errors)));
    }
    let pages = policies.upstream.error_pages.as_ref().map(|pages| {
        let target =
            pages.target.as_ref().map_or("a plain 404".to_owned(), |target| target.backend.to_string());
        format!("{} go to {target}", list(pages.statuses.iter().map(|status| status.as_str())))
    });
    all.add_undecided("error pages", pages);
    all.add(
        "reply rewrites",
        (!policies.response.header_rewrites.is_empty())
            .then(|| "in Location, Refresh or Set-Cookie".to_owned()),
    );
    all.add(
        "HSTS",
        policies
            .response
            .hsts
            .as_ref()
            .map(|value| format!("`{}` over HTTPS", words::bytes(value.as_bytes()))),
    );
    let cleared = list(policies.response.cleared_prefixes.iter().map(|start| format!("remove {start}*")));
    all.add("reply headers", Some(cleared).filter(|it| !it.is_empty()));
    all.add(
        "reply headers",
        edits(&policies.response.response_edits, policies.response.response_headers.as_ref()),
    );
    all.add(
        "body rewrites",
        (policies.response.substitutions.as_ref())
            .map(|it| list(it.rules.iter().map(|(from, _)| format!("{from:?}"))) + " replaced"),
    );
    all.add("compression", policies.response.compression.as_deref().map(words::compression));
    all.add(
        "speed limit",
        policies.response.throttle.map(|it| format!("{} bytes a second", it.bytes_per_second)),
    );
    all.add("access log", policies.response.unlogged.then(|| "off".to_owned()));
}

fn error_redirect(page: &ErrorRedirect, intercepts: bool) -> String {
    let target = match &page.target {
        ErrorTarget::Location(location) => format!("`{}`", without_query(location)),
        ErrorTarget::Named(name, location) => format!("`{name}` ({})", inside(location)),
    };
    let status = match page.page_status {
        PageStatus::OfError => String::new(),
        PageStatus::OfPage => ", with the page's status".to_owned(),
        PageStatus::Fixed(status) => format!(", as a {}", status.as_str()),
    };
    let whose = if intercepts { "any" } else { "postern's own" };
    format!("{whose} {} leads to {target}{status}", list(page.statuses.iter().map(|it| it.as_str())))
}

fn inside(location: &Policies) -> String {
    let rules = [&location.access.addresses].into_iter().filter(|it| !it.is_empty());
    let steps = location.routing.script.iter().map(describe_step);
    let all = list(steps.chain(rules.map(|rules| addresses(rules, Satisfy::All))));
    if all.is_empty() { "answer 404".to_owned() } else { all }
}

fn describe_step(step: &Step) -> String {
    match step {
        Step::Set(name, _) => format!("set `${name}`"),
        Step::If(condition, steps) => {
            format!(
                "if {}: {}",
                words::condition(condition),
                steps.iter().map(describe_step).collect::<Vec<_>>().join(", ")
            )
        }
        Step::Redirect { status, location, .. } => format!("{} to `{location}`", status.as_str()),
        Step::Respond(status, _) => format!("answer {}", status.as_str()),
        Step::Rewrite(rule) => {
            let then = match rule.then {
                AfterRewrite::Break => String::new(),
                AfterRewrite::Continue | AfterRewrite::Last => ", and is routed again".to_owned(),
                AfterRewrite::Redirect(status) => format!(", as a {} redirect", status.as_str()),
            };
            format!("`{}` becomes `{}`{then}", rule.pattern.source(), rule.path)
        }
        Step::Break => "stop".to_owned(),
        Step::Internal => "answer 404, unless a rewrite or an error led here".to_owned(),
        Step::CheckAddresses(rules) => addresses(rules, Satisfy::All),
        Step::Location(nested) => format!("in `{}`: {}", nested.declared, inside(&nested.policies)),
    }
}

fn edits(edits: &[HeaderEdit], rules: Option<&HeaderRules>) -> Option<String> {
    let verb = |edit: &HeaderEdit| match (edit.append, edit.value.pieces().is_empty()) {
        (true, _) => "add",
        (false, true) => "remove",
        (false, false) => "set",
    };
    let mut all: Vec<String> = edits.iter().map(|edit| format!("{} {}", verb(edit), edit.name)).collect();
    if let Some(rules) = rules {
        all.extend(rules.remove.iter().map(|name| format!("remove {name}")));
        all.extend(rules.set.iter().map(|(name, _)| format!("set {name}")));
        all.extend(rules.add.iter().map(|(name, _)| format!("add {name}")));
    }
    (!all.is_empty()).then(|| all.join(", "))
}

/// A query may hold a key.
fn without_query(target: &impl ToString) -> String {
    target.to_string().split('?').next().unwrap_or_default().to_owned()
}
