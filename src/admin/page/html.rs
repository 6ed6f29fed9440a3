//! Markup in which text stays text: tags are literals of ours, and everything else is escaped.

use std::fmt::Display;

use tools::text::{Style, escape};

use super::state::State;

#[derive(Clone, Default)]
pub struct Html(String);

impl Html {
    pub fn markup(&mut self, markup: &'static str) -> &mut Self {
        self.0 += markup;
        self
    }

    /// Safe between tags, and in an attribute within double quotes.
    pub fn text(&mut self, text: impl Display) -> &mut Self {
        for character in escape(&text.to_string()).chars() {
            match character {
                '&' => self.0 += "&amp;",
                '<' => self.0 += "&lt;",
                '>' => self.0 += "&gt;",
                '"' => self.0 += "&quot;",
                _ => self.0.push(character),
            }
        }
        self
    }

    pub fn html(&mut self, other: &Self) -> &mut Self {
        self.0 += &other.0;
        self
    }

    pub fn element(&mut self, tag: &'static str, class: &'static str, text: impl Display) -> &mut Self {
        self.markup("<").markup(tag).markup(" class=\"").markup(class).markup("\">");
        self.text(text).markup("</").markup(tag).markup(">")
    }

    /// What stands between backticks is set as code.
    pub fn prose(&mut self, text: &str) -> &mut Self {
        for (position, part) in text.split('`').enumerate() {
            if position % 2 == 0 {
                self.text(part)
            } else {
                self.element("code", "", part)
            };
        }
        self
    }

    /// For inside a tag that is still open.
    pub fn attribute(&mut self, name: &'static str, value: impl Display) -> &mut Self {
        self.markup(" ").markup(name).markup("=\"").text(value).markup("\"")
    }

    /// Opens a link to this page in another state.
    pub fn link(&mut self, state: &State) -> &mut Self {
        self.markup("<a").attribute("href", format_args!("?{}", state.query())).markup(">")
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

pub fn class(style: Style) -> &'static str {
    match style {
        Style::Plain => "",
        Style::Strong => "strong",
        Style::Faint => "faint",
        Style::Good => "good",
        Style::Warning => "warning",
        Style::Bad => "bad",
    }
}
