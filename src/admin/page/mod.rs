//! The page on the admin port. It is drawn here. Its script only asks for it again, and follows the tail.

mod charts;
mod filter;
mod forms;
mod html;
mod row;
mod state;
mod tables;

use std::collections::HashSet;

use compiler::Code;
use tools::backends::Backends;
use tools::selection::Selection;

use self::filter::Filter;
use self::html::Html;
use self::row::{Row, Table};
use self::state::State;
use super::live::{Diagnostics, Live};

pub const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self'; img-src 'self'; \
                          form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
pub const STYLE: &str = include_str!("page.css");
pub const SCRIPT: &str = include_str!("page.js");
pub const ICON: &str = include_str!("icon.svg");

const ROWS_ON_A_PAGE: usize = 100;
const VIEWS: [(&str, &str); 5] = [
    ("routes", "Routes"),
    ("backends", "Backends"),
    ("certificates", "Certificates"),
    ("diagnostics", "Diagnostics"),
    ("tail", "Tail"),
];

/// `None` once the controller has stopped.
pub fn render(live: &Live, query: &str) -> Option<String> {
    live.watchers().watch_routes();
    let (state, diagnostics) = (State::new(query), live.diagnostics()?);
    let filter = Filter::new(state.get("filter"), live);
    let (page, shown) = draw(live, &state, &filter, &diagnostics)?;
    let page = if live.check(&shown) { draw(live, &state, &filter, &diagnostics)?.0 } else { page };
    Some(page.into_string())
}

/// Also gives the backends whose health it shows.
fn draw(
    live: &Live,
    state: &State,
    filter: &Filter,
    diagnostics: &Diagnostics,
) -> Option<(Html, HashSet<String>)> {
    let (view, title) = VIEWS.into_iter().find(|(name, _)| *name == state.get("view")).unwrap_or(VIEWS[0]);
    let (backends, certificates) = (live.backends(&Selection::default())?, live.certificates());
    let table = match view {
        "backends" => Some(tables::backends(&backends, state)),
        "certificates" => Some(tables::certificates(&certificates)),
        "diagnostics" => Some(tables::diagnostics(diagnostics)),
        "tail" => None,
        _ => Some(tables::routes(&live.routes(&Selection::default()), &backends, state)),
    };
    let mut page = Html::default();
    header(live.version, title, state, diagnostics, &mut page);
    forms::explain_box(live, state, &mut page);
    page.markup("<section id=\"tables\"><div class=\"bar\">");
    let counts = [
        live.route_count(),
        backends.backends.len(),
        certificates.certificates.len(),
        diagnostics.diagnostics.len(),
    ];
    tabs(view, counts, (&backends, diagnostics), state, &mut page);
    let mut shown = HashSet::new();
    match table {
        Some(table) => shown.extend(
            listing(&table, live, filter, state, &mut page).iter().flat_map(|row| row.backends.clone()),
        ),
        None => forms::tail(state, &mut page),
    }
    page.markup("</section></main></body></html>\n");
    Some((page, shown))
}

fn header(version: u64, title: &str, state: &State, diagnostics: &Diagnostics, page: &mut Html) {
    let number = Some(state.get("page")).filter(|it| !it.is_empty()).map(|number| format!("page {number}"));
    let parts = [
        state.get("url"),
        title,
        state.get("filter"),
        state.get("backend"),
        number.as_deref().unwrap_or_default(),
        "postern",
    ];
    page.markup("<!doctype html><html lang=\"en\"><head><meta charset=\"utf-8\"><title>");
    page.text(Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" · ")).markup(concat!(
        "</title><meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">",
        "<link rel=\"stylesheet\" href=\"page.css\"><link rel=\"icon\" href=\"icon.svg\">",
        "<script type=\"module\" src=\"page.js\"></script></head><body>",
        "<header><a class=\"brand\" href=\"?\"><img src=\"icon.svg\" alt=\"\">postern</a><span class=\"faint\">",
        env!("CARGO_PKG_VERSION"),
        "</span><span id=\"state\" data-live>",
    ));
    let broken = diagnostics.diagnostics.iter().find(|found| found.code == Code::BrokenFile.name());
    match version {
        0 => page.element("span", "state warning", "Waiting for the first complete table"),
        _ if broken.is_some() => {
            page.element("span", "state bad", format_args!("Held at table version {version}"))
        }
        _ => page.element("span", "state good", format_args!("Table version {version}")),
    };
    page.markup("</span><a href=\"metrics\">Metrics</a></header><main><p id=\"stale\" class=\"banner\" role=\"status\"></p>");
    page.markup("<p id=\"held\" class=\"banner\" data-live>");
    if let Some(found) = broken {
        let place = found.place().map(|place| format!("{place}: ")).unwrap_or_default();
        page.text(format_args!("Changes to every file are held until this is mended. {place}"))
            .prose(&found.cause);
    }
    page.markup("</p>");
}

fn tabs(
    view: &str,
    counts: [usize; 4],
    (backends, diagnostics): (&Backends, &Diagnostics),
    state: &State,
    page: &mut Html,
) {
    let failing = backends.backends.iter().filter(|backend| backend.is_failing()).count();
    let errors = diagnostics.diagnostics.iter().filter(|found| found.is_error()).count();
    page.markup("<nav id=\"tabs\" data-live>");
    for (position, (name, title)) in VIEWS.into_iter().enumerate() {
        page.markup("<a class=\"tab\"").attribute("href", format_args!("?{}", state.view(name).query()));
        page.markup(if name == view { " aria-current=\"page\">" } else { ">" }).text(title);
        if let Some(count) = counts.get(position) {
            page.element("span", "count", count);
        }
        let trouble = match name {
            "backends" if failing > 0 => Some(format!("{failing} failing")),
            "diagnostics" if errors > 0 => Some(compiler::lint::counted(errors, "error", "errors")),
            _ => None,
        };
        if let Some(trouble) = trouble {
            page.element("span", "count alarm", trouble);
        }
        page.markup("</a>");
    }
    page.markup("</nav>");
}

/// Draws one page of the rows that the filter keeps, and gives those.
fn listing<'a>(
    table: &'a Table,
    live: &Live,
    filter: &Filter,
    state: &State,
    page: &mut Html,
) -> Vec<&'a Row> {
    let rows = filter.apply(&table.rows);
    let last = rows.len().div_ceil(ROWS_ON_A_PAGE).max(1);
    let number = state.get("page").parse().unwrap_or(1).clamp(1, last);
    let shown = (number - 1) * ROWS_ON_A_PAGE..rows.len().min(number * ROWS_ON_A_PAGE);

    page.markup("<form role=\"search\">");
    state.without(&["filter", "page", "backend"]).hidden_fields(page);
    page.markup("<input type=\"search\" name=\"filter\" aria-label=\"Filter\" placeholder=\"Words or a URL, then Enter\"");
    page.attribute("value", state.get("filter")).markup("></form></div><div id=\"rows\" data-live>");
    let mut pager = Html::default();
    if last > 1 {
        pager.markup("<div class=\"pager\">");
        pager.element("span", "range", format_args!("{}–{} of {}", shown.start + 1, shown.end, rows.len()));
        for (title, to) in [("First", 1), ("Previous", number - 1), ("Next", number + 1), ("Last", last)] {
            match to != number && (1..=last).contains(&to) {
                true => pager.link(&state.without(&["page"]).with("page", to)).text(title).markup("</a>"),
                false => pager.element("span", "faint", title),
            };
        }
        pager.markup("</div>");
    }
    if rows.is_empty() {
        page.element(
            "p",
            "empty",
            if table.rows.is_empty() { table.empty } else { "Nothing matches the filter." },
        );
    } else {
        page.html(&pager).markup("<table><thead><tr>");
        for title in &table.head {
            page.markup("<th>").text(title).markup("</th>");
        }
        page.markup("</tr></thead><tbody>");
        rows[shown.clone()].iter().for_each(|row| draw_row(row, &table.head, live, page));
        page.markup("</tbody></table>").html(&pager);
    }
    page.markup("</div>");
    // A row comes into a list of the failing only once its backend has been checked.
    let candidates =
        table.rows.iter().take(ROWS_ON_A_PAGE).filter(|_| state.get("filter").contains("failing"));
    rows[shown].iter().copied().chain(candidates).collect()
}

fn draw_row(row: &Row, head: &[&str], live: &Live, page: &mut Html) {
    let mut charts = Html::default();
    row.route.into_iter().for_each(|route| charts::draw(&live.watchers().history(route), &mut charts));
    page.markup("<tr").attribute("data-key", &row.key).markup(">");
    for ((class, cell), title) in row.cells.iter().chain([&("charts", charts)]).zip(head) {
        page.markup("<td")
            .attribute("class", class)
            .attribute("data-title", title)
            .markup(">")
            .html(cell)
            .markup("</td>");
    }
    page.markup("</tr>");
}
