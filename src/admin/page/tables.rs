//! The page's four tables.

use std::collections::HashSet;
use std::fmt::Display;

use compiler::lint::counted;
use tools::backends::Backends;
use tools::explain::ListenerView;
use tools::explain::words::list;
use tools::routes::{RouteView, Routes};
use tools::text::Style;

use super::html::{Html, class};
use crate::admin::live::{Certificates, Diagnostics};

const DAY: i64 = 24 * 60 * 60;

pub struct Table {
    pub head: Vec<&'static str>,
    pub rows: Vec<Row>,
    /// What to say when there is no row.
    pub empty: &'static str,
}

#[derive(Default)]
pub struct Row {
    pub cells: Html,
    /// What the filter searches, in lower case.
    pub words: String,
}

pub fn routes(table: &Routes, backends: &Backends) -> Table {
    let failing = backends.backends.iter().filter(|backend| backend.is_failing());
    let failing: HashSet<_> = failing.map(|backend| backend.name.to_string()).collect();
    let has_gateways = table.has_gateways();
    let streams = table.streams.iter().map(|stream| {
        let (mut row, (host, kind)) = (Row::default(), stream.matches());
        row.cell("name", host).cell("path", kind).cell("name", &stream.backend).cell("", "").cell("", "");
        row
    });
    let (path, owner) = ("Path, in order of precedence", "Ingress");
    let (path, owner) =
        if has_gateways { ("Match, in order of precedence", "Object and listener") } else { (path, owner) };
    Table {
        head: vec!["Host", path, "Goes to", "Policies", owner],
        rows: streams.chain(table.routes.iter().map(|it| route(it, has_gateways, &failing))).collect(),
        empty: "No Ingress or Gateway of our class has a route.",
    }
}

pub fn backends(table: &Backends) -> Table {
    let (failing, others): (Vec<_>, Vec<_>) = table.backends.iter().partition(|backend| backend.is_failing());
    let rows = failing.into_iter().chain(others).flat_map(|backend| {
        backend.rows().into_iter().map(|[(_, address), listed, seen]| {
            let mut row = Row::default();
            row.cell("name", &backend.name)
                .cell("name", address)
                .state(listed.0, &listed.1)
                .state(seen.0, &seen.1);
            row
        })
    });
    Table {
        head: vec!["Backend", "Endpoint", "Kubernetes says", "We have seen"],
        rows: rows.collect(),
        empty: "No route has a backend.",
    }
}

pub fn certificates(table: &Certificates) -> Table {
    let now = tools::check::now();
    let rows = table.certificates.iter().map(|certificate| {
        let left = certificate.not_after - now;
        let (style, state) = match usize::try_from(left.div_euclid(DAY)) {
            Err(_) => (Style::Bad, "expired".to_owned()),
            Ok(days) => {
                (if days < 14 { Style::Warning } else { Style::Good }, counted(days, "day left", "days left"))
            }
        };
        let default = certificate.is_default.then_some("any other name");
        let hosts = default.into_iter().chain(certificate.hosts.iter().map(String::as_str));
        let mut row = Row::default();
        row.cell("name", &certificate.secret).cell("", list(hosts)).cell("", list(&certificate.names));
        row.cell("name", &certificate.expires).state(style, &state);
        certificate.hosts.iter().chain(&certificate.names).for_each(|name| row.index(name));
        row
    });
    Table {
        head: vec!["Secret", "Served for", "Valid for", "Expires", "State"],
        rows: rows.collect(),
        empty: "No Secret is in use, so HTTPS gets a self-signed certificate.",
    }
}

pub fn diagnostics(table: &Diagnostics) -> Table {
    let rows = table.diagnostics.iter().map(|found| {
        let mut row = Row::default();
        row.state(if found.is_error() { Style::Bad } else { Style::Warning }, found.severity)
            .cell("name", found.code);
        let object = found.object.as_deref().unwrap_or_default();
        row.cells.markup("<td class=\"subject\">").text(object);
        for detail in [found.field.clone(), found.place()].into_iter().flatten() {
            row.cells.element("small", "", &detail);
            row.index(detail);
        }
        row.cells
            .markup("</td><td>")
            .prose(&found.cause)
            .markup("<small>Fix: ")
            .prose(&found.fix)
            .markup("</small></td>");
        [object, &found.cause].into_iter().for_each(|text| row.index(text));
        row
    });
    Table {
        head: vec!["Severity", "Code", "Object", "Cause"],
        rows: rows.collect(),
        empty: "Nothing is wrong or surprising.",
    }
}

fn route(route: &RouteView, has_gateways: bool, failing: &HashSet<String>) -> Row {
    let mut row = Row::default();
    row.cell("name", &route.host).detailed("path", &route.rule.matches, &route.rule.predicates);
    match route.backends.first() {
        None => drop(row.cell("name warning", &route.action)),
        Some(first) => {
            row.cells
                .markup("<td class=\"name\">")
                .link("", &[("view", "backends"), ("filter", &first.backend.to_string())]);
            row.cells.text(&route.action).markup("</a>");
            if route.backends.iter().any(|share| failing.contains(&share.backend.to_string())) {
                row.cells.element("span", "count alarm", "failing");
                row.index("failing");
            }
            row.cells.markup("</td>");
            row.index(&route.action);
        }
    }
    row.cells.markup("<td>");
    for policy in route.notable_policies() {
        row.cells
            .markup("<span class=\"chip\" title=\"")
            .text(&policy.effect)
            .markup("\">")
            .text(&policy.name)
            .markup("</span> ");
        row.index(&policy.name);
    }
    row.cells.markup("</td>");
    row.detailed("name faint", route.owner(has_gateways), route.listener.iter().map(ListenerView::label));
    row
}

impl Row {
    fn cell(&mut self, class: &'static str, text: impl Display) -> &mut Self {
        self.cells.element("td", class, &text);
        self.index(text);
        self
    }

    /// With a small line for each detail.
    fn detailed(&mut self, class: &'static str, text: &str, details: impl IntoIterator<Item = impl Display>) {
        self.cells.markup("<td class=\"").markup(class).markup("\">").text(text);
        self.index(text);
        for detail in details {
            self.cells.element("small", "", &detail);
            self.index(detail);
        }
        self.cells.markup("</td>");
    }

    fn state(&mut self, style: Style, text: &str) -> &mut Self {
        self.cells.markup("<td class=\"status\">").element("span", class(style), text).markup("</td>");
        self.index(text);
        self
    }

    fn index(&mut self, text: impl Display) {
        self.words += &format!("{text} ").to_lowercase();
    }
}
