//! A route's policies in words, in the order in which they run. No secret or header value is among them.

use proxy::spec::{
    AfterRewrite, AllowedOrigin, Demand, HeaderEdit, HeaderRules, Policies, RemoteHost, Rewrite, Satisfy,
    Step, Verdict,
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
    before_access(policies, &mut all);
    access(policies, &mut all);
    to_backend(policies, &mut all);
    to_client(policies, &mut all);
    all.0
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
    all.add(
        "closed",
        policies.closed.map(|_| "a rule cannot be honoured; `postern check` says which".to_owned()),
    );
    let certificate = policies.client_auth.as_ref().map(|auth| {
        let demand = match auth.demand {
            Demand::Required => "a valid one is required",
            Demand::Optional => "optional, but it must be valid",
            Demand::Unchecked => "optional, and the backend judges it",
        };
        let subject =
            auth.subject.as_ref().map(|subject| format!(", with a subject matching `{}`", subject.source()));
        format!("{demand}{}", subject.unwrap_or_default())
    });
    all.add_undecided("client certificate", certificate);
    all.add("body limit", policies.max_body_bytes.map(|limit| format!("413 above {limit} bytes")));
    let origin = |origin: &AllowedOrigin| match origin {
        AllowedOrigin::Exact(exact) => exact.to_string(),
        AllowedOrigin::OneLabel { before, after } | AllowedOrigin::Labels { before, after } => {
            format!("{before}*{after}")
        }
        AllowedOrigin::Any => "*".to_owned(),
    };
    let origins = policies
        .cors
        .as_ref()
        .map(|cors| cors.origins.as_ref().map(|origins| list(origins.iter().map(origin))));
    all.add("CORS", origins.map(|origins| format!("allows {}", origins.as_deref().unwrap_or("any origin"))));
    for step in &policies.script {
        let name = match step {
            Step::Rewrite(_) => "rewrite",
            Step::Redirect { .. } => "redirect",
            _ => "rule",
        };
        all.add(name, Some(describe_step(step)));
    }
    all.add(
        "HTTPS redirect",
        policies.https_redirect.as_ref().map(|it| format!("plain HTTP gets {}", it.status.as_str())),
    );
    all.add(
        "replace prefix",
        policies
            .rewrite
            .as_ref()
            .map(|(Rewrite::ReplacePrefix(with) | Rewrite::ReplacePath(with))| format!("with `{with}`")),
    );
}

fn access(policies: &Policies, all: &mut Lines) {
    let limits = policies.limits.as_ref().map(|limits| {
        let rates = limits
            .rates
            .iter()
            .map(|it| format!("{} requests in {:?} with a burst of {}", it.requests, it.period, it.burst));
        format!(
            "for each client, {}",
            list(rates.chain(limits.concurrent.map(|count| format!("{count} at once"))))
        )
    });
    all.add_undecided("limits", limits);
    all.add(
        "satisfy",
        (policies.satisfy == Satisfy::Any).then(|| "any one of the following admits".to_owned()),
    );
    let addresses = policies.addresses.chunk_by(|a, b| a.verdict == b.verdict).map(|rules| {
        let verb = if rules[0].verdict == Verdict::Allow { "allow" } else { "deny" };
        format!(
            "{verb} {}",
            list(
                rules.iter().map(|rule| rule.network.map_or("all".to_owned(), |network| network.to_string()))
            )
        )
    });
    all.add_undecided(
        "address list",
        Some(addresses.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty()),
    );
    all.add_undecided(
        "basic auth",
        policies.basic_auth.as_ref().map(|auth| {
            format!("{} known user{}", auth.users.len(), if auth.users.len() == 1 { "" } else { "s" })
        }),
    );
    let external = policies.external_auth.as_ref().map(|auth| {
        let host = match &auth.service.host {
            RemoteHost::Named { name, .. } => words::bytes(name.as_bytes()),
            RemoteHost::Same => "$host".to_owned(),
        };
        let scheme = if auth.service.is_https { "https" } else { "http" };
        let sign_in = if auth.sign_in.is_some() { "; a 401 redirects to sign in" } else { "" };
        format!("{scheme}://{host}{} must answer 2xx{sign_in}", without_query(&auth.service.target))
    });
    all.add_undecided("external auth", external);
}

fn to_backend(policies: &Policies, all: &mut Lines) {
    all.add_undecided(
        "standby",
        policies.standby.as_ref().map(|it| format!("{} serves when there is no endpoint", it.backend)),
    );
    for mirror in &policies.mirrors {
        let to = mirror
            .url
            .as_ref()
            .map_or(mirror.target.backend.to_string(), |(host, _)| words::bytes(host.as_bytes()));
        all.add("mirror", Some(format!("a copy goes to {to}")));
    }
    all.add("request headers", edits(&policies.request_edits, policies.request_headers.as_ref()));
    let timeouts = [
        ("connect", policies.timeouts.connect),
        ("read", policies.timeouts.read),
        ("send", policies.timeouts.send),
    ];
    let timeouts = timeouts.into_iter().filter_map(|(stage, limit)| Some(format!("{stage} {:?}", limit?)));
    all.add("timeouts", Some(list(timeouts)).filter(|text| !text.is_empty()));
    all.add("retries", policies.retry.as_ref().map(|retry| format!("at most {} attempts", retry.attempts)));
}

fn to_client(policies: &Policies, all: &mut Lines) {
    let pages = policies.error_pages.as_ref().map(|pages| {
        let target =
            pages.target.as_ref().map_or("a plain 404".to_owned(), |target| target.backend.to_string());
        format!("{} go to {target}", list(pages.statuses.iter().map(|status| status.as_str())))
    });
    all.add_undecided("error pages", pages);
    all.add(
        "reply rewrites",
        (!policies.swaps.is_empty()).then(|| "in Location, Refresh or Set-Cookie".to_owned()),
    );
    all.add(
        "HSTS",
        policies.hsts.as_ref().map(|value| format!("`{}` over HTTPS", words::bytes(value.as_bytes()))),
    );
    all.add("reply headers", edits(&policies.reply_edits, policies.response_headers.as_ref()));
    all.add("compression", policies.compression.as_ref().map(|it| format!("gzip at level {}", it.level)));
    all.add("speed limit", policies.throttle.map(|it| format!("{} bytes a second", it.bytes_per_second)));
    all.add("access log", policies.unlogged.then(|| "off".to_owned()));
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
