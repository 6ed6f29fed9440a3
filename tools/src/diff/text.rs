//! A report for a person: lost access rules, then the other causes from the most frequent, each with an example.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::report::{Difference, Kind, Report, counted};
use crate::text::{Style, Text};

/// How many requests are named for one cause, beside its example.
const OTHERS_SHOWN: usize = 3;

struct Group<'a> {
    cause: &'a str,
    is_loss: bool,
    count: u64,
    /// The most frequent first.
    members: Vec<&'a Difference<'a>>,
}

pub fn render(report: &Report, text: &mut Text) {
    let noun = if report.probes { "probe" } else { "request" };
    let groups = groups(report);
    for group in &groups {
        render_group(group, noun, text);
    }
    for (heading, lines) in [("Ports that differ", &report.ports), ("Notes", &report.notes)] {
        if !lines.is_empty() {
            text.styled(Style::Strong, heading).end();
            for line in lines {
                text.plain("  ").plain(line).end();
            }
            text.end();
        }
    }
    for lines in &report.unreadable {
        text.styled(Style::Warning, format_args!("Could not read {}", counted(lines.lines, "line")));
        text.plain(format_args!(", first at {}: {}", lines.first, lines.cause)).end();
    }
    let mut compared = counted(report.requests, noun);
    if report.distinct != report.requests {
        compared += &format!(" ({} distinct)", report.distinct);
    }
    if groups.is_empty() {
        let (style, but) =
            if report.ports.is_empty() { (Style::Good, "") } else { (Style::Strong, ", but ports differ") };
        text.styled(style, format_args!("No difference in {compared}{but}.")).end();
        return;
    }
    let total = |wanted: fn(&Difference) -> bool| {
        report
            .differences
            .iter()
            .filter(|found| wanted(found))
            .fold(0, |sum, found| found.count.saturating_add(sum))
    };
    let (all, lost) = (total(|_| true), total(|found| found.loses_access_rule()));
    let verb = if all == 1 { "differs" } else { "differ" };
    text.styled(
        Style::Strong,
        format_args!("{all} of {compared} {verb}, for {}.", counted(groups.len() as u64, "cause")),
    );
    if lost > 0 {
        text.styled(Style::Bad, format_args!(" {} lost an access rule.", counted(lost, noun)));
    }
    text.end();
}

/// A request is listed under each of its causes, but a cause that a loss already tells of is not repeated.
fn groups<'a>(report: &'a Report) -> Vec<Group<'a>> {
    let mut groups = BTreeMap::new();
    for found in &report.differences {
        for (position, change) in found.changes.iter().enumerate() {
            let (cause, is_loss) = (&*change.cause, change.kind == Kind::LostProtection);
            if found.changes[..position].iter().all(|graver| !graver.cause.ends_with(cause)) {
                let group =
                    groups.entry(cause).or_insert(Group { cause, is_loss, count: 0, members: Vec::new() });
                group.count = group.count.saturating_add(found.count);
                group.members.push(found);
            }
        }
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|group| (!group.is_loss, Reverse(group.count)));
    groups
}

fn render_group(group: &Group, noun: &str, text: &mut Text) {
    if group.is_loss {
        text.styled(Style::Bad, "PROTECTION LOST, ");
    }
    text.styled(Style::Warning, format_args!("{}: ", counted(group.count, noun)))
        .styled(Style::Strong, group.cause)
        .end();
    let Some((example, others)) = group.members.split_first() else { return };
    render_request(example, text);
    let summaries = example.views.map(|view| view.summary(example.request));
    let width = summaries.iter().map(|(summary, _)| summary.len()).max().unwrap_or_default().min(60);
    for (side, (summary, place)) in ["old", "new"].into_iter().zip(summaries) {
        text.plain(format_args!("    {side}  {summary:width$}"));
        if let Some(place) = place {
            text.styled(Style::Faint, format_args!("  {place}"));
        }
        text.end();
    }
    others.iter().take(OTHERS_SHOWN).for_each(|found| render_request(found, text));
    if let Some(more @ 1..) = others.len().checked_sub(OTHERS_SHOWN) {
        text.styled(Style::Faint, format_args!("  and {more} more, which `-o json` lists")).end();
    }
    text.end();
}

fn render_request(found: &Difference, text: &mut Text) {
    text.plain("  ").plain(found.request);
    if found.count > 1 {
        text.styled(Style::Faint, format_args!("  ({} times)", found.count));
    }
    text.end();
}
