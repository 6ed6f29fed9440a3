//! What a route asks of a request beside its path.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName, Method};

use super::{Name, Pattern, StepLimit};

/// All must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Predicates {
    pub method: Option<Method>,
    /// A header that is repeated is read as one value, joined by commas.
    pub headers: Vec<(HeaderName, ValueMatch)>,
    /// Names and values are decoded first. Of a parameter that is repeated, the first counts.
    pub query: Vec<(Name, ValueMatch)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ValueMatch {
    Exact(Name),
    Pattern(Pattern),
}

impl Predicates {
    /// `query` is without its `?`.
    pub fn hold(&self, method: &Method, headers: &HeaderMap, query: &[u8]) -> Result<bool, StepLimit> {
        if self.method.as_ref().is_some_and(|wanted| wanted != method) {
            return Ok(false);
        }
        for (name, wanted) in &self.headers {
            if !joined(headers, name).map_or(Ok(false), |value| wanted.matches(&value))? {
                return Ok(false);
            }
        }
        for (name, wanted) in &self.query {
            let found = form_urlencoded::parse(query).find(|(key, _)| **key == **name);
            if !found.map_or(Ok(false), |(_, value)| wanted.matches(value.as_bytes()))? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl ValueMatch {
    fn matches(&self, value: &[u8]) -> Result<bool, StepLimit> {
        match self {
            Self::Exact(exact) => Ok(exact.as_bytes() == value),
            Self::Pattern(pattern) => pattern.is_match(value),
        }
    }
}

fn joined<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<Cow<'a, [u8]>> {
    let values = headers.get_all(name).into_iter().map(|value| Cow::Borrowed(value.as_bytes()));
    values.reduce(|mut all, next| {
        all.to_mut().extend(b",".iter().chain(&*next));
        all
    })
}
