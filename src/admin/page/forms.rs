//! The two parts of the page that ask a question: the explanation, and the tail.

use tools::explain::{self, Question};
use tools::tail::Filter;
use tools::text::Text;

use super::html::{Html, class};
use super::state::{OF_EXPLANATION, State};
use crate::admin::live::Live;

pub fn explain_box(live: &Live, state: &State, page: &mut Html) {
    page.markup("<section id=\"explain\"><form class=\"fields\">");
    field(page, ["url", "Where does this URL go?", "https://shop.example.com/cart?id=7"], state.get("url"));
    field(page, ["method", "Method", "GET"], state.get("method"));
    field(page, ["client", "Client address", "any"], state.get("client"));
    for (name, title, example, is_shown) in [
        ("gateway", "Gateway", "by its host", live.has_gateways()),
        ("client_subject", "Client certificate", "", false),
    ] {
        if is_shown || !state.get(name).is_empty() {
            field(page, [name, title, example], state.get(name));
        }
    }
    for header in state.all("header").chain([""]) {
        field(page, ["header", "Header", "Name: value"], header);
    }
    state.without(&OF_EXPLANATION).hidden_fields(page);
    page.markup("<button type=\"button\" id=\"more\" class=\"quiet\" aria-label=\"Add a header\">+</button><button>Explain</button></form>");
    if !state.get("url").is_empty() {
        page.markup("<pre id=\"explanation\" data-live>");
        explanation(live, state, page);
        page.markup("</pre>");
    }
    page.markup("</section>");
}

/// The script fills its table.
pub fn tail(state: &State, page: &mut Html) {
    page.markup("</div><form class=\"fields\">");
    let titles = [
        ("Host", "any"),
        ("Path starts with", "/"),
        ("Status", "404,5xx"),
        ("Reason", "any"),
        ("Object", "namespace/name"),
    ];
    for (name, (title, example)) in Filter::NAMES.into_iter().zip(titles) {
        field(page, [name, title, example], state.get(name));
    }
    state.without(&Filter::NAMES).hidden_fields(page);
    page.markup(concat!(
        "<button>Filter</button><button type=\"button\" id=\"pause\" class=\"quiet\" aria-pressed=\"false\">Pause</button></form>",
        "<p id=\"tail-state\" class=\"range\" role=\"status\">The tail needs JavaScript.</p>",
        "<table id=\"tail\"><thead><tr><th>Time</th><th>Status</th><th>Request</th><th>Rule</th><th>Pod</th>",
        "<th>Took</th></tr></thead><tbody></tbody></table>",
    ));
}

fn field(page: &mut Html, [name, title, example]: [&'static str; 3], value: &str) {
    page.markup("<label")
        .attribute("class", name)
        .markup(">")
        .markup(title)
        .markup("<input spellcheck=\"false\"");
    page.attribute("name", name)
        .attribute("placeholder", example)
        .attribute("value", value)
        .markup("></label>");
}

fn explanation(live: &Live, state: &State, page: &mut Html) {
    match live.explain(&Question::decode(&state.query())) {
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
}
