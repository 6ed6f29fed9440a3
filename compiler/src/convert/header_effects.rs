//! The net effect of a route's rules on each header, whichever annotation or filter wrote them. `convert` writes it
//! as a filter, and `diff` compares it.

use std::collections::BTreeMap;

use http::HeaderName;
use http::header::HOST;
use postern_core::spec::{Condition, HeaderEdit, HeaderRules, Piece, Policies};

use super::simulator::names_host;

/// The edits of each header, in order, from the last one that always replaces it.
#[derive(Default)]
pub struct HeaderEffects<'a>(pub BTreeMap<&'a str, Vec<ResolvedEdit<'a>>>);

/// An edit whose value is expanded as far as the caller can.
pub struct ResolvedEdit<'a> {
    /// `None` removes the header.
    pub value: Option<String>,
    /// Tells `$host` the variable from `$host` the text.
    pub variables: usize,
    pub append: bool,
    pub conditions: &'a [Condition],
}

impl<'a> HeaderEffects<'a> {
    /// `resolve` gives `None` to leave an edit out.
    pub fn of_request(
        policies: &'a Policies,
        resolve: impl FnMut(&'a HeaderEdit) -> Option<ResolvedEdit<'a>>,
    ) -> Self {
        let edits = policies.upstream.request_edits.iter().filter(|edit| !keeps_host(edit));
        Self::default().with_edits(edits, resolve).with_rules(policies.upstream.request_headers.as_ref())
    }

    pub fn of_response(
        policies: &'a Policies,
        is_https: bool,
        is_forwarded: bool,
        resolve: impl FnMut(&'a HeaderEdit) -> Option<ResolvedEdit<'a>>,
    ) -> Self {
        let mut effects = Self::default();
        for name in
            policies.response.hidden_headers.iter().filter(|name| is_forwarded && !is_transport_header(name))
        {
            effects.add(name.as_str(), ResolvedEdit::REMOVE);
        }
        if let Some(value) = policies.response.hsts.as_ref().filter(|_| is_https) {
            effects.add("strict-transport-security", ResolvedEdit::fixed(value.as_bytes(), false));
        }
        effects
            .with_edits(policies.response.response_edits.iter(), resolve)
            .with_rules(policies.response.response_headers.as_ref())
    }

    pub fn with_rules(mut self, rules: Option<&'a HeaderRules>) -> Self {
        let Some(HeaderRules { remove, set, add }) = rules else { return self };
        for name in remove {
            self.add(name.as_str(), ResolvedEdit::REMOVE);
        }
        for (entries, append) in [(set, false), (add, true)] {
            for (name, value) in entries {
                self.add(name.as_str(), ResolvedEdit::fixed(value.as_bytes(), append));
            }
        }
        self
    }

    fn with_edits(
        mut self,
        edits: impl Iterator<Item = &'a HeaderEdit>,
        mut resolve: impl FnMut(&'a HeaderEdit) -> Option<ResolvedEdit<'a>>,
    ) -> Self {
        for edit in edits {
            if let Some(resolved) = resolve(edit) {
                self.add(edit.name.as_str(), resolved);
            }
        }
        self
    }

    fn add(&mut self, name: &'a str, edit: ResolvedEdit<'a>) {
        let edits = self.0.entry(name).or_default();
        if !edit.append && edit.conditions.is_empty() {
            edits.clear();
        }
        edits.push(edit);
    }
}

impl ResolvedEdit<'_> {
    pub const REMOVE: Self = Self { value: None, variables: 0, append: false, conditions: &[] };

    pub fn fixed(value: &[u8], append: bool) -> Self {
        Self {
            value: Some(String::from_utf8_lossy(value).into_owned()),
            variables: 0,
            append,
            conditions: &[],
        }
    }

    pub fn text(&self) -> &str {
        self.value.as_deref().unwrap_or_default()
    }
}

/// An empty value equals a removal, since that is how nginx writes one.
impl PartialEq for ResolvedEdit<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.text(), self.variables, self.append, self.conditions)
            == (other.text(), other.variables, other.append, other.conditions)
    }
}

/// Whether it is one of the response headers that nginx keeps to itself, as a matter of transport.
fn is_transport_header(name: &HeaderName) -> bool {
    matches!(name.as_str(), "server" | "date" | "x-pad") || name.as_str().starts_with("x-accel-")
}

/// Whether the edit only sets Host to the request's host.
fn keeps_host(edit: &HeaderEdit) -> bool {
    edit.name == HOST && matches!(edit.value.pieces(), [Piece::Variable(variable)] if names_host(variable))
}
