//! The page on the admin port. It is drawn here and has no script, so its policy can forbid all scripts.
//!
//! Its whole state is in the query, so every view has a link: `view`, `filter`, `page`, and `explain`'s own.

mod html;
mod tables;

use tools::explain::{self, Question};
use tools::selection::{Selection, parameter};
use tools::text::Text;

use self::html::{Html, class};
use self::tables::Table;
use super::live::Live;

pub const POLICY: &str = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; \
                          base-uri 'none'; frame-ancestors 'none'";
pub const STYLE: &str = include_str!("page.css");
pub const ICON: &str = include_str!("icon.svg");

const ROWS_ON_A_PAGE: usize = 100;

/// `None` once the controller has stopped.
pub fn render(live: &Live, query: &str) -> Option<String> {
    let everything = Selection::default();
    let (backends, certificates, diagnostics) =
        (live.backends(&everything)?, live.certificates(), live.diagnostics()?);
    let failing = backends.backends.iter().filter(|backend| backend.is_failing()).count();
    let errors = diagnostics.diagnostics.iter().filter(|found| found.is_error()).count();
    let tabs = [
        ("routes", "Routes", live.route_count(), None),
        (
            "backends",
            "Backends",
            backends.backends.len(),
            (failing > 0).then(|| format!("{failing} failing")),
        ),
        ("certificates", "Certificates", certificates.certificates.len(), None),
        (
            "diagnostics",
            "Diagnostics",
            diagnostics.diagnostics.len(),
            (errors > 0).then(|| compiler::lint::counted(errors, "error", "errors")),
        ),
    ];
    let asked = parameter(query, "view");
    let (view, table) = match asked.as_deref() {
        Some(view @ "backends") => (view, tables::backends(&backends)),
        Some(view @ "certificates") => (view, tables::certificates(&certificates)),
        Some(view @ "diagnostics") => (view, tables::diagnostics(&diagnostics)),
        _ => ("routes", tables::routes(&live.routes(&everything), &backends)),
    };

    let mut page = Html::default();
    header(live.version, &mut page);
    explain_box(live, query, &mut page);
    page.markup("<section id=\"tables\"><div class=\"bar\"><nav>");
    for (name, title, count, trouble) in tabs {
        page.link(if name == view { "tab current" } else { "tab" }, &[("view", name)]);
        page.text(title).element("span", "count", count);
        if let Some(trouble) = trouble {
            page.element("span", "count alarm", trouble);
        }
        page.markup("</a>");
    }
    page.markup("</nav>");
    listing(view, &table, query, &mut page);
    page.markup("</section></main></body></html>\n");
    Some(page.into_string())
}

fn header(version: u64, page: &mut Html) {
    page.markup(concat!(
        "<!doctype html><html lang=\"en\"><head><meta charset=\"utf-8\"><title>postern</title>",
        "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">",
        "<link rel=\"stylesheet\" href=\"page.css\"><link rel=\"icon\" href=\"icon.svg\"></head><body>",
        "<header><a class=\"brand\" href=\"?\"><img src=\"icon.svg\" alt=\"\">postern</a><span class=\"faint\">",
        env!("CARGO_PKG_VERSION"),
        "</span>",
    ));
    match version {
        0 => page.element("span", "state warning", "Waiting for the first complete table"),
        version => page.element("span", "state good", format_args!("Table version {version}")),
    };
    page.markup("<a href=\"metrics\">Metrics</a></header><main>");
}

fn explain_box(live: &Live, query: &str, page: &mut Html) {
    let given = |name| parameter(query, name).unwrap_or_default();
    let field = |page: &mut Html, name: &'static str, title: &'static str, example: &'static str| {
        page.markup("<label class=\"").markup(name).markup("\">").markup(title);
        page.markup("<input spellcheck=\"false\" name=\"")
            .markup(name)
            .markup("\" placeholder=\"")
            .markup(example);
        page.markup("\" value=\"").text(given(name)).markup("\"></label>");
    };
    page.markup("<section id=\"explain\"><form>");
    field(page, "url", "Where does this URL go?", "https://shop.example.com/cart?id=7");
    field(page, "method", "Method", "GET");
    field(page, "header", "Header", "Name: value");
    field(page, "client", "Client address", "any");
    if live.has_gateways() {
        field(page, "gateway", "Gateway", "by its host");
    }
    for kept in ["view", "filter"] {
        page.markup("<input type=\"hidden\" name=\"")
            .markup(kept)
            .markup("\" value=\"")
            .text(given(kept))
            .markup("\">");
    }
    page.markup("<button>Explain</button></form>");
    if parameter(query, "url").is_some() {
        page.markup("<pre id=\"explanation\">");
        match live.explain(&Question::decode(query)) {
            _ if live.version == 0 => drop(page.element("span", "warning", "There is no table yet.")),
            Ok(found) => {
                let mut text = Text::new(true);
                explain::render(&found, &mut text);
                for line in text.lines() {
                    for (style, part) in line.into_iter().filter(|(_, part)| !part.is_empty()) {
                        page.element("span", class(style), part);
                    }
                    page.markup("\n");
                }
            }
            Err(cause) => drop(page.element("span", "bad", cause)),
        }
        page.markup("</pre>");
    }
    page.markup("</section>");
}

/// The rows that have every word of the filter, one page of them.
fn listing(view: &str, table: &Table, query: &str, page: &mut Html) {
    let filter = parameter(query, "filter").unwrap_or_default();
    let lowered = filter.to_lowercase();
    let rows =
        table.rows.iter().filter(|row| lowered.split_whitespace().all(|word| row.words.contains(word)));
    let rows = Vec::from_iter(rows);
    let last = rows.len().div_ceil(ROWS_ON_A_PAGE).max(1);
    let number = parameter(query, "page").and_then(|number| number.parse().ok()).unwrap_or(1).clamp(1, last);
    let shown = (number - 1) * ROWS_ON_A_PAGE..rows.len().min(number * ROWS_ON_A_PAGE);

    page.markup("<form role=\"search\"><input type=\"hidden\" name=\"view\" value=\"").text(view);
    page.markup("\"><input type=\"search\" name=\"filter\" aria-label=\"Filter\" placeholder=\"Filter, then Enter\" value=\"");
    page.text(&filter).markup("\"></form></div>");
    if rows.is_empty() {
        page.element(
            "p",
            "empty",
            if table.rows.is_empty() { table.empty } else { "Nothing matches the filter." },
        );
        return;
    }
    let mut pager = Html::default();
    pager.markup("<div class=\"pager\">");
    pager.element("span", "range", format_args!("{}–{} of {}", shown.start + 1, shown.end, rows.len()));
    for (title, to) in [("First", 1), ("Previous", number - 1), ("Next", number + 1), ("Last", last)] {
        match to != number && (1..=last).contains(&to) {
            true => pager
                .link("step", &[("view", view), ("filter", &filter), ("page", &to.to_string())])
                .text(title)
                .markup("</a>"),
            false => pager.element("span", "step faint", title),
        };
    }
    pager.markup("</div>");
    let pager = if last > 1 { pager } else { Html::default() };

    page.html(&pager).markup("<div class=\"scroll\"><table><thead><tr>");
    for title in &table.head {
        page.markup("<th>").text(title).markup("</th>");
    }
    page.markup("</tr></thead><tbody>");
    for row in &rows[shown] {
        page.markup("<tr>").html(&row.cells).markup("</tr>");
    }
    page.markup("</tbody></table></div>").html(&pager);
}
