//! One row of a table, with what the filter and the connection checks need to know of it.

use std::fmt::Display;

use proxy::telemetry::RouteKey;
use tools::text::Style;

use super::html::{Html, class};

pub struct Table {
    pub head: Vec<&'static str>,
    pub rows: Vec<Row>,
    /// What to say when there is no row.
    pub empty: &'static str,
}

#[derive(Default)]
pub struct Row {
    /// Names it from one refresh to the next, so that focus stays with it.
    pub key: String,
    /// Each with its class.
    pub cells: Vec<(&'static str, Html)>,
    /// What the filter searches, in lower case.
    pub words: String,
    /// The hosts or the backend that it is about.
    pub subjects: Vec<String>,
    pub backends: Vec<String>,
    /// For its charts, which are drawn only if it is shown.
    pub route: Option<RouteKey>,
}

impl Row {
    pub fn new(key: impl Display) -> Self {
        Self { key: key.to_string(), ..Self::default() }
    }

    pub fn open(&mut self, class: &'static str) -> &mut Html {
        self.cells.push((class, Html::default()));
        &mut self.cells.last_mut().expect("it was just added").1
    }

    pub fn cell(&mut self, class: &'static str, text: impl Display) -> &mut Self {
        self.detailed(class, text, [""; 0])
    }

    /// With a small line for each detail.
    pub fn detailed(
        &mut self,
        class: &'static str,
        text: impl Display,
        details: impl IntoIterator<Item = impl Display>,
    ) -> &mut Self {
        let mut cell = Html::default();
        cell.text(&text);
        self.index(text);
        for detail in details {
            cell.element("small", "", &detail);
            self.index(detail);
        }
        self.cells.push((class, cell));
        self
    }

    pub fn state(&mut self, style: Style, text: &str) -> &mut Self {
        self.open("status").element("span", class(style), text);
        self.index(text);
        self
    }

    pub fn index(&mut self, text: impl Display) {
        self.words += &format!("{text} ").to_lowercase();
    }
}
