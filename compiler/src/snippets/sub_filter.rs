//! `sub_filter` and its settings, which replace text in a response's body.

use postern_core::spec::{Name, Substitutions, Template};

use super::inherited::{either, with_html};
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

    pub fn within(&self, outer: &Self) -> Self {
        let mut both = outer.clone();
        both.extend(self.clone());
        Self { rules: either(&self.rules, &outer.rules), ..both }
    }

    pub fn substitutions(self) -> Option<Substitutions> {
        (!self.rules.is_empty()).then(|| Substitutions {
            rules: self.rules,
            once: self.once.unwrap_or(true),
            types: with_html(self.types.as_deref().unwrap_or_default()),
            keeps_last_modified: self.keeps_last_modified.unwrap_or(false),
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
