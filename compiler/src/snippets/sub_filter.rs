//! `sub_filter` and its settings, which replace text in a response's body.

use postern_core::spec::{Name, Substitutions, Template};

use super::interpret::Interpreter;
use super::syntax::Directive;
use super::{SnippetDiagnostic, unsupported};

/// What one block says. Each part that it leaves out is inherited.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct SubFilter {
    rules: Vec<(Template, Template)>,
    once: Option<bool>,
    types: Option<Vec<Name>>,
    keeps_last_modified: Option<bool>,
}

impl SubFilter {
    pub fn extend(&mut self, later: Self) {
        self.rules.extend(later.rules);
        self.once = later.once.or(self.once);
        self.types = later.types.or(self.types.take());
        self.keeps_last_modified = later.keeps_last_modified.or(self.keeps_last_modified);
    }

    pub fn within(&self, outer: &Self) -> Option<Substitutions> {
        let rules = [&self.rules, &outer.rules].into_iter().find(|rules| !rules.is_empty())?.clone();
        let listed = self.types.as_ref().or(outer.types.as_ref()).into_iter().flatten().cloned();
        let types = Vec::from_iter(listed.chain(["text/html".into()]));
        Some(Substitutions {
            rules,
            once: self.once.or(outer.once).unwrap_or(true),
            types: types.iter().all(|name| &**name != "*").then_some(types),
            keeps_last_modified: self.keeps_last_modified.or(outer.keeps_last_modified).unwrap_or(false),
        })
    }
}

impl Interpreter {
    pub fn sub_filter(
        &mut self,
        directive: &Directive,
        filter: &mut SubFilter,
    ) -> Result<(), SnippetDiagnostic> {
        match (directive.name.as_str(), &directive.words()[..]) {
            ("sub_filter_once", _) => filter.once = Some(directive.switch()?),
            ("sub_filter_last_modified", _) => filter.keeps_last_modified = Some(directive.switch()?),
            ("sub_filter_types", []) => return Err(directive.misused("TYPE...")),
            ("sub_filter_types", types) => {
                unsupported::check_unread(directive)?;
                filter.types.get_or_insert_default().extend(types.iter().map(|name| Name::from(*name)));
            }
            (_, [from, to]) if !from.is_empty() => {
                self.count(directive, "substitutions")?;
                filter.rules.push((self.template(directive, from)?, self.template(directive, to)?));
            }
            _ => return Err(directive.misused("TEXT REPLACEMENT")),
        }
        Ok(())
    }
}
