//! The page's four tables.

use std::collections::HashSet;

use compiler::lint::counted;
use proxy::telemetry::RouteKey;
use tools::backends::Backends;
use tools::explain::ListenerView;
use tools::explain::words::list;
use tools::routes::{RouteView, Routes};
use tools::text::Style;

use super::row::{Row, Table};
use super::state::State;
use crate::admin::live::{Certificates, Diagnostics};

const DAY: i64 = 24 * 60 * 60;

pub fn routes(table: &Routes, backends: &Backends, state: &State) -> Table {
    let failing = backends.backends.iter().filter(|backend| backend.is_failing());
    let failing: HashSet<_> = failing.map(|backend| backend.name.to_string()).collect();
    let (has_gateways, to_backends) = (table.has_gateways(), state.view("backends"));
    let goes_to = |row: &mut Row, action: &str, backends: Vec<String>| {
        let is_failing = backends.iter().any(|backend| failing.contains(backend));
        let only = backends.iter().fold(to_backends.clone(), |state, backend| state.with("backend", backend));
        let cell = row.open("name").link(&only).text(action);
        if is_failing {
            cell.element("span", "count alarm", "failing");
        }
        cell.markup("</a>");
        row.index(format_args!("{action} {}", if is_failing { "failing" } else { "" }));
        row.backends = backends;
    };
    let streams = table.streams.iter().map(|stream| {
        let ((host, kind), backend) = (stream.matches(), stream.backend.to_string());
        let mut row =
            Row { subjects: Vec::from_iter(stream.host.clone()), ..Row::new(format_args!("{host} {kind}")) };
        goes_to(row.cell("name", host).cell("path", kind), &backend, vec![backend.clone()]);
        let object = stream.object.as_deref().unwrap_or_default();
        row.cell("", "")
            .cell("name faint", object.strip_prefix("Ingress ").filter(|_| !has_gateways).unwrap_or(object));
        row
    });
    let routes = table.routes.iter().map(|route| {
        let listener = route.listener.as_ref().map(ListenerView::label);
        let mut row =
            Row::new(format_args!("{} {} {} {listener:?}", route.host, route.rule.object, route.rule.field));
        (row.subjects, row.route) =
            (vec![route.host.clone()], route.origin.as_ref().map(|it| RouteKey::new(&route.host, it)));
        row.cell("name", &route.host).detailed("path", &route.rule.matches, &route.rule.predicates);
        match Vec::from_iter(route.backends.iter().map(|share| share.backend.to_string())) {
            none if none.is_empty() => drop(row.cell("name warning", &route.action)),
            backends => goes_to(&mut row, &route.action, backends),
        }
        policies(route, &mut row);
        row.detailed("name faint", route.owner(has_gateways), listener);
        row
    });
    let (path, owner) = match has_gateways {
        true => ("Match, in order of precedence", "Object and listener"),
        false => ("Path, in order of precedence", "Ingress"),
    };
    Table {
        head: vec!["Host", path, "Goes to", "Policies", owner, "Traffic"],
        rows: streams.chain(routes).collect(),
        empty: "No Ingress or Gateway of our class has a route.",
    }
}

/// Only those that `backend` names, if it names any.
pub fn backends(table: &Backends, state: &State) -> Table {
    let named = HashSet::<_>::from_iter(state.all("backend"));
    let chosen = table.backends.iter().filter(|it| named.is_empty() || named.contains(&*it.name.to_string()));
    let (failing, others): (Vec<_>, Vec<_>) = chosen.partition(|backend| backend.is_failing());
    let rows = failing.into_iter().chain(others).flat_map(|backend| {
        backend.rows().into_iter().map(|[(_, address), listed, seen, (_, age), (_, pod)]| {
            let name = backend.name.to_string();
            let mut row = Row::new(format_args!("{name} {address}"));
            row.cell("name", &name).cell("name", address).cell("name", pod);
            row.state(listed.0, &listed.1).state(seen.0, &seen.1).open("faint").text(age);
            row.index(if backend.is_failing() { "failing" } else { "" });
            Row { subjects: vec![name.clone()], backends: vec![name], ..row }
        })
    });
    Table {
        head: vec!["Backend", "Endpoint", "Pod", "Kubernetes says", "We have seen", "When"],
        rows: rows.collect(),
        empty: if named.is_empty() { "No route has a backend." } else { "No route has that backend now." },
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
        let mut row = Row {
            subjects: [&certificate.hosts[..], &certificate.names].concat(),
            ..Row::new(&certificate.secret)
        };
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
        let object = found.object.as_deref().unwrap_or_default();
        let mut row = Row::new(format_args!("{} {object} {:?}", found.code, found.field));
        row.state(if found.is_error() { Style::Bad } else { Style::Warning }, found.severity)
            .cell("name", found.code);
        row.detailed("subject", object, [found.field.clone(), found.place()].into_iter().flatten());
        row.open("").prose(&found.cause).markup("<small>Fix: ").prose(&found.fix).markup("</small>");
        row.index(&found.cause);
        row
    });
    Table {
        head: vec!["Severity", "Code", "Object", "Cause"],
        rows: rows.collect(),
        empty: "Nothing is wrong or surprising.",
    }
}

/// Their names, which open to what each does.
fn policies(route: &RouteView, row: &mut Row) {
    let mut names = Vec::from_iter(route.notable_policies().map(|policy| &policy.name));
    names.dedup();
    names.iter().for_each(|name| row.index(name));
    let cell = row.open("");
    if !names.is_empty() {
        cell.markup("<details><summary>");
        for name in &names {
            cell.element("span", "chip", name).markup(" ");
        }
        cell.markup("</summary>");
        for policy in route.notable_policies() {
            cell.markup("<p>").text(format_args!("{}: ", policy.name)).prose(&policy.effect).markup("</p>");
        }
        cell.markup("</details>");
    }
}
