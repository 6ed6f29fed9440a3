//! An explanation for a person: the answer first, then the steps in the order in which they happen.

use postern_core::spec::Reason;

use super::explanation::NO_CONNECTION;
use super::views::{BackendView, CertificateView, Header, ListenerView, RuleView};
use super::{Explanation, Outcome, words};
use crate::text::{Style, Text};

const LABEL_WIDTH: usize = 13;
const AT_RUN_TIME: &str = "  [decided at run time]";

pub fn render(found: &Explanation, text: &mut Text) {
    text.styled(Style::Strong, &found.request).end().plain("  ");
    verdict(found, text);
    text.end().end();

    if let Some(listener) = &found.listener {
        render_listener(listener, text);
    }
    match &found.host {
        Some(host) => {
            label(text, "Host")
                .plain(&host.pattern)
                .styled(Style::Faint, format_args!("  ({})", host.why))
                .end();
            if let Some(note) = &host.note {
                label(text, "").styled(Style::Warning, note).end();
            }
        }
        // A port has no hosts.
        None if !found.request.contains("://") => {}
        None => drop(label(text, "Host").plain("none matches").end()),
    }
    if let Some(certificate) = &found.certificate {
        render_certificate(certificate, label(text, "Certificate"));
    }
    if let Some(rule) = &found.rule {
        label(text, "Rule").plain(rule.conditions()).end();
        label(text, "").styled(Style::Faint, origin(rule)).end();
        if let Some(dialect) = &rule.dialect {
            label(text, "Dialect").plain(dialect).end();
        }
    }
    for (position, policy) in found.policies.iter().enumerate() {
        label(text, if position == 0 { "Policies" } else { "" }).plain(format_args!(
            "{}. {}: {}",
            position + 1,
            policy.name,
            policy.effect
        ));
        text.styled(Style::Warning, if policy.at_run_time { AT_RUN_TIME } else { "" }).end();
    }
    let total: u64 = found.backends.iter().map(|backend| u64::from(backend.weight)).sum();
    for backend in &found.backends {
        render_backend(backend, (found.backends.len() > 1).then_some(total), text);
    }
    if let Some(target) = &found.target {
        label(text, "It gets").plain(target).end();
        headers(&found.request_headers, "", text);
    }
    headers(&found.response_headers, "Client gets", text);
    for (position, miss) in found.near_misses.iter().enumerate() {
        let is_elsewhere = found.host.as_ref().is_none_or(|host| host.pattern != miss.host);
        let host = if is_elsewhere { format!(" on {}", miss.host) } else { String::new() };
        label(text, if position == 0 { "Near misses" } else { "" })
            .plain(format_args!("{}{host}: {}", miss.rule.conditions(), miss.why))
            .end();
        label(text, "").styled(Style::Faint, format_args!("  {}", origin(&miss.rule))).end();
    }
    for note in &found.notes {
        label(text, "Note").styled(Style::Warning, note).end();
    }
    if let Some(version) = found.table_version {
        label(text, "Table").plain(format_args!("version {version}")).end();
    }
}

fn verdict(found: &Explanation, text: &mut Text) {
    let (status, reason) = (found.status.unwrap_or_default(), found.reason.as_deref().unwrap_or_default());
    match found.outcome {
        Outcome::Forward => {
            let name = |backend: &BackendView| match (backend.status, backend.unavailable.as_deref()) {
                (Some(status), Some(reason)) if is_refusal(reason) => format!("a {status}"),
                _ => backend.name(),
            };
            let backends = found.backends.iter().map(name).collect::<Vec<_>>().join(" or ");
            let target = found.target.as_ref().map(|target| format!(" as {target}")).unwrap_or_default();
            let failure = found.backends.iter().flat_map(|backend| &backend.failures).next();
            let is_down = |backend: &BackendView| backend.is_failing || backend.unavailable.is_some();
            let style = match failure {
                _ if found.backends.iter().all(is_down) => Style::Bad,
                None if !found.backends.iter().any(is_down) => Style::Good,
                _ => Style::Warning,
            };
            text.styled(style, "goes to").plain(format_args!(" {backends}{target}"));
            if let Some(failure) = failure {
                let how = if style == Style::Bad { "fails" } else { "may fail" };
                text.styled(style, format_args!(", and {how} ({failure})"));
            }
        }
        Outcome::Redirect => {
            text.styled(Style::Warning, format_args!("redirects ({status})"));
            text.plain(format_args!(" to {}", found.location.as_deref().unwrap_or_default()));
        }
        Outcome::Respond if reason == NO_CONNECTION => drop(text.styled(Style::Bad, "gets no connection")),
        Outcome::Respond => {
            text.styled(
                if status < 400 { Style::Warning } else { Style::Bad },
                format_args!("gets {status}"),
            );
            text.plain(format_args!(" ({reason}): {}", meaning(reason)));
        }
    }
}

fn render_listener(listener: &ListenerView, text: &mut Text) {
    let ListenerView { gateway, listener_set, name, protocol, port, hostname, is_shared } = listener;
    let socket = if *is_shared { "  (on the socket that Ingress has)" } else { "" };
    label(text, "Gateway").plain(gateway).styled(Style::Faint, socket).end();
    let set = listener_set.as_ref().map(|set| format!(" of ListenerSet {set}")).unwrap_or_default();
    let hosts = if hostname == "*" { "any host" } else { hostname };
    label(text, "Listener").plain(format_args!("{name}{set}: {protocol} on port {port}, for {hosts}")).end();
}

fn render_certificate(certificate: &CertificateView, text: &mut Text) {
    match (&certificate.secret, &certificate.expires) {
        (None, _) if !certificate.is_default => {
            text.plain("the listener's, whose Secret was not seen; without that it is not served").end();
            return;
        }
        (Some(secret), Some(expires)) => {
            let default = if certificate.is_default { "the default, " } else { "" };
            text.plain(format_args!(
                "{default}Secret {secret}, for {}, until {expires}",
                words::list(&certificate.names)
            ));
        }
        _ => drop(text.plain("postern's self-signed default")),
    }
    text.styled(
        Style::Warning,
        if certificate.covers_host { "" } else { "  [clients will not trust it for this host]" },
    )
    .end();
}

fn render_backend(backend: &BackendView, total_weight: Option<u64>, text: &mut Text) {
    label(text, if backend.canary { "Canary" } else { "Backend" }).plain(format_args!(
        "{}, {}",
        backend.name(),
        backend.protocol
    ));
    if let Some(total) = total_weight {
        text.plain(format_args!(", weight {} of {total}", backend.weight))
            .styled(Style::Warning, AT_RUN_TIME);
    }
    label(text.end(), "");
    match (&backend.unavailable, &backend.endpoints[..]) {
        (Some(reason), _) => {
            let fate = backend.status.map_or("no connection".to_owned(), |status| status.to_string());
            let how_long = if is_refusal(reason) { "" } else { " for now" };
            text.styled(Style::Bad, format_args!("{fate}{how_long} ({reason}): {}", meaning(reason)))
        }
        (None, [only]) => text.plain(format_args!("endpoint {only}")),
        (None, all) => text.plain(format_args!("endpoints {}, {}", words::list(all), backend.balance)),
    };
    text.end();
    for failure in &backend.failures {
        label(text, "").styled(Style::Bad, failure).end();
    }
    for policy in &backend.policies {
        label(text, "").plain(format_args!("{}: {}", policy.name, policy.effect)).end();
    }
}

/// Whether the manifests keep requests from a backend, and not its state.
fn is_refusal(reason: &str) -> bool {
    let refusals =
        [Reason::InvalidBackend, Reason::InvalidFilter, Reason::UnsupportedBackend, Reason::RouteClosed];
    refusals.iter().any(|known| known.name() == reason)
}

fn headers(headers: &[Header], title: &str, text: &mut Text) {
    for (position, header) in headers.iter().enumerate() {
        label(text, if position == 0 { title } else { "" })
            .styled(Style::Faint, format_args!("{}: ", header.name))
            .plain(&header.value)
            .end();
    }
}

fn label<'a>(text: &'a mut Text, label: &str) -> &'a mut Text {
    text.styled(Style::Strong, label).plain(" ".repeat(LABEL_WIDTH.saturating_sub(label.len())))
}

fn origin(rule: &RuleView) -> String {
    let place = rule.file.as_ref().zip(rule.line).map(|(file, line)| format!(", {file}:{line}"));
    format!("{}, {}{}", rule.object, rule.field, place.unwrap_or_default())
}

fn meaning(reason: &str) -> &'static str {
    Reason::ALL.iter().find(|known| known.name() == reason).map_or("", |known| known.meaning())
}
