//! The page's whole state, which is its query. So every view has a link, and each link or form keeps the rest.

use super::html::Html;

/// The explanation stays while the tables change under it.
pub const OF_EXPLANATION: [&str; 6] = ["url", "method", "header", "client", "client_subject", "gateway"];

#[derive(Clone)]
pub struct State(Vec<(String, String)>);

impl State {
    pub fn new(query: &str) -> Self {
        let mut pairs = Vec::from_iter(form_urlencoded::parse(query.as_bytes()).into_owned());
        pairs.retain(|(_, value)| !value.trim().is_empty());
        for (_, method) in pairs.iter_mut().filter(|(name, _)| name == "method") {
            *method = method.trim().to_ascii_uppercase();
        }
        Self(pairs)
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(known, _)| known == name).map(|(_, value)| &**value)
    }

    /// Empty if it is absent.
    pub fn get<'a>(&'a self, name: &'a str) -> &'a str {
        self.all(name).next().unwrap_or_default()
    }

    /// Another view, from its start.
    pub fn view(&self, view: &str) -> Self {
        let kept = self.0.iter().filter(|(name, _)| OF_EXPLANATION.contains(&&**name));
        Self(kept.cloned().collect()).with("view", view)
    }

    /// With one more value.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn without(&self, names: &[&str]) -> Self {
        Self(self.0.iter().filter(|(name, _)| !names.contains(&&**name)).cloned().collect())
    }

    pub fn query(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish()
    }

    pub fn hidden_fields(&self, page: &mut Html) {
        for (name, value) in &self.0 {
            page.markup("<input type=\"hidden\"")
                .attribute("name", name)
                .attribute("value", value)
                .markup(">");
        }
    }
}
