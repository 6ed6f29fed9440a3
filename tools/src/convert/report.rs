//! What a conversion changes: the access rules first, then what else could not be carried, then the requests that
//! differ. Its JSON is released behaviour, and is also a List that can be applied.

use std::collections::{BTreeMap, BTreeSet};

use compiler::convert::Manifest;
use compiler::convert::{Finding, Kind};
use serde::Serialize;

use crate::diff::{self, Report};
use crate::text::{Style, Text};

/// How many objects are named for a cause that nearly all of them have.
const SHOWN: usize = 5;

#[derive(Serialize)]
pub struct Conversion<'a> {
    #[serde(rename = "apiVersion")]
    pub api_version: &'static str,
    pub kind: &'static str,
    pub items: &'a [Manifest],
    pub findings: &'a BTreeSet<Finding>,
    pub log: Option<Report<'a>>,
    pub probes: Report<'a>,
}

impl Conversion<'_> {
    pub fn is_faithful(&self) -> bool {
        self.log.iter().chain([&self.probes]).all(|report| report.differences.is_empty())
            && !self.findings.iter().any(|finding| finding.kind.stops_traffic())
    }

    pub fn render(mut self, text: &mut Text) {
        let findings = Vec::from_iter(self.findings);
        for section in findings.chunk_by(|one, next| heading(one.kind) == heading(next.kind)) {
            let (style, title) = heading(section[0].kind);
            text.styled(style, title).end();
            render_findings(section, text);
            text.end();
        }
        if let Some(log) = &mut self.log {
            log.notes.retain(|note| !self.probes.notes.contains(note));
            text.styled(Style::Strong, "Compared on the log").end().end();
            diff::render(log, text);
            text.end();
        }
        text.styled(Style::Strong, "Compared on probes").end().end();
        diff::render(&self.probes, text);
    }
}

/// A cause that many share is given once.
fn render_findings(findings: &[&Finding], text: &mut Text) {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for finding in findings {
        by_cause.entry((finding.kind, &finding.cause)).or_default().push(finding);
    }
    for ((kind, cause), group) in by_cause {
        if let [only] = group[..] {
            text.plain("  ").plain(only).end();
            continue;
        }
        let shown = if matches!(kind, Kind::Narrowed | Kind::PlainOnly) { SHOWN } else { group.len() };
        text.plain(format_args!("  For each of these, {cause}")).end();
        for finding in group.iter().take(shown) {
            text.plain("    ").plain(finding.subject()).end();
        }
        if let Some(more @ 1..) = group.len().checked_sub(shown) {
            text.styled(Style::Faint, format_args!("    and {more} more, which `-o json` lists")).end();
        }
    }
}

fn heading(kind: Kind) -> (Style, &'static str) {
    match kind {
        Kind::Withheld | Kind::Closed => {
            (Style::Bad, "CLOSED, because Gateway API cannot say the access rule")
        }
        Kind::Unserved | Kind::UnknownPort => (Style::Bad, "Not served"),
        Kind::Manual => (Style::Warning, "To do by hand"),
        Kind::Narrowed | Kind::Deeper | Kind::FallsThrough | Kind::PlainOnly | Kind::Changed => {
            (Style::Warning, "Changed")
        }
        Kind::Dropped => (Style::Warning, "Not carried"),
    }
}
