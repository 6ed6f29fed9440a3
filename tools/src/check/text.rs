//! Findings for a person: each with its place, line, cause and fix, then the totals, then the migration.

use compiler::lint::counted;

use super::findings::{Finding, Findings, Migration};
use crate::explain::words::list;
use crate::text::{Style, Text};

pub fn render(findings: &Findings, text: &mut Text) {
    for found in &findings.diagnostics {
        finding(found, text);
    }
    for note in &findings.notes {
        text.styled(Style::Strong, "note").plain(format_args!(": {}", note.text)).end();
    }
    if !findings.notes.is_empty() {
        text.end();
    }
    text.plain(format_args!("Checked {}: ", checked(findings)));
    let (errors, warnings) = (findings.errors, findings.warnings);
    if errors + warnings == 0 {
        text.styled(Style::Good, "no errors or warnings");
    } else {
        let style = |count, style| if count == 0 { Style::Plain } else { style };
        text.styled(style(errors, Style::Bad), counted(errors, "error", "errors")).plain(", ");
        text.styled(style(warnings, Style::Warning), counted(warnings, "warning", "warnings"));
    }
    text.plain(".").end();
    if let Some(summary) = &findings.ingress_nginx {
        migration(summary, text.end());
    }
}

/// Such as `2 Ingresses, 1 Gateway and 3 routes`.
fn checked(findings: &Findings) -> String {
    let kinds = [
        (findings.ingresses, "Ingress", "Ingresses"),
        (findings.gateways, "Gateway", "Gateways"),
        (findings.routes, "route", "routes"),
    ];
    let found = kinds.into_iter().filter(|(count, ..)| *count > 0);
    match &Vec::from_iter(found.map(|(count, one, many)| counted(count, one, many)))[..] {
        [] => "0 Ingresses".to_owned(),
        [only] => only.clone(),
        [others @ .., last] => format!("{} and {last}", others.join(", ")),
    }
}

fn finding(found: &Finding, text: &mut Text) {
    let style = if found.is_error() { Style::Bad } else { Style::Warning };
    text.styled(style, format_args!("{}[{}]", found.severity, found.code));
    text.styled(Style::Strong, format_args!(": {}", found.cause)).end();

    let number = found.line.map(|line| line.to_string()).unwrap_or_default();
    let gutter = " ".repeat(number.len().max(2));
    let subject = Vec::from_iter([&found.object, &found.field].into_iter().flatten().map(String::as_str));
    let whereabouts = match (found.place(), subject.join(", ")) {
        (Some(place), subject) if subject.is_empty() => place,
        (Some(place), subject) => format!("{place}  ({subject})"),
        (None, subject) => subject,
    };
    if !whereabouts.is_empty() {
        text.styled(Style::Faint, format_args!("{gutter}--> ")).plain(whereabouts).end();
    }
    if let Some(source) = &found.source {
        text.styled(Style::Faint, format_args!("{number:>2} | ")).plain(source.trim_start()).end();
    }
    text.styled(Style::Faint, format_args!("{gutter} = ")).styled(Style::Strong, "fix");
    text.plain(format_args!(": {}", found.fix)).end().end();
}

fn migration(summary: &Migration, text: &mut Text) {
    let style = if summary.needs.is_empty() { Style::Good } else { Style::Warning };
    let verb = if summary.unchanged == 1 { "works" } else { "work" };
    let all = counted(summary.ingresses, "Ingress", "Ingresses");
    text.styled(Style::Strong, "From ingress-nginx: ");
    text.styled(style, format_args!("{} of {all} {verb} unchanged", summary.unchanged));
    text.plain(" with `--dialect ingress-nginx`.").end();
    for needs in summary.needs.chunk_by(|a, b| a.object == b.object) {
        text.plain("  ").styled(Style::Strong, &needs[0].object).plain(" needs:").end();
        for need in needs {
            let field = need.field.as_deref().map(|field| format!("{}: ", short(field))).unwrap_or_default();
            text.plain(format_args!("    {field}{}", need.fix)).end();
        }
    }
    for host in &summary.regex_hosts {
        let culprits = host.caused_by.iter().map(|it| format!("`{}` on {}", it.annotation, it.object));
        text.plain("  ").styled(Style::Strong, &host.host);
        text.plain(format_args!(" is in regex mode, because of {}.", list(culprits))).end();
        if !host.widened.is_empty() {
            let paths = list(host.widened.iter().map(|it| format!("`{}`", it.path)));
            text.plain(format_args!("    That widens {paths}.")).end();
        }
    }
    if summary.needs_dialect_flag {
        let advice =
            "  The findings above are not for that dialect. Pass the flag to check as ingress-nginx routes.";
        text.styled(Style::Warning, advice).end();
    }
}

/// An annotation by its name alone.
fn short(field: &str) -> &str {
    field.strip_suffix(']').and_then(|key| key.rsplit_once('/')).map_or(field, |(_, name)| name)
}
