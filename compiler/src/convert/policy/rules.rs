//! Steps, conditions and text as a RoutePolicy writes them. `None` is something that it cannot say.

use std::collections::BTreeSet;

use postern_core::spec::{
    AfterRewrite, Anchor, Builtin, Case, Condition, Encoding, HeaderEdit, Name, PathRewrite, Pattern, Piece,
    Route, Satisfy, Spec, Step, Template, Test, Variable,
};

use super::access::addresses;
use crate::convert::ResolvedEdit;
use crate::gateway::route_policy::template;
use crate::ingress::standard::has_alternatives;
use crate::objects::route_policy as written;

pub struct Printer<'a> {
    /// Whether some text outside a rewrite has `$1` to `$9`.
    pub reads_captures: bool,
    spec: &'a Spec,
    /// The variables that the policy itself gives a value.
    defined: BTreeSet<Name>,
}

impl<'a> Printer<'a> {
    pub fn new(spec: &'a Spec, steps: &[&Step], route: Option<&Route>) -> Self {
        let auth = route.and_then(|route| route.policies.access.external_auth.as_ref());
        let mut defined =
            BTreeSet::from_iter(auth.iter().flat_map(|it| &it.variables).map(|it| it.0.clone()));
        steps.iter().for_each(|step| define(step, &mut defined));
        Self { reads_captures: false, spec, defined }
    }

    pub fn text(&mut self, text: &Template) -> Option<String> {
        let is_same_there = |variable: &Variable| match variable {
            Variable::Builtin(Builtin::Ingress | Builtin::DeclaredPath) => false,
            Variable::Own(name) => {
                !self.spec.settings.definitions.as_ref().is_some_and(|all| all.contains_key(name))
            }
            _ => true,
        };
        text.variables().all(is_same_there).then_some(())?;
        let mut printed = String::new();
        for (position, piece) in text.pieces().iter().enumerate() {
            let runs_on = matches!(text.pieces().get(position + 1), Some(Piece::Text(next))
                if next.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_'));
            printed += &match piece {
                Piece::Text(text) => text.replace('$', "$$"),
                Piece::Variable(variable) if runs_on => format!("${{{}}}", &variable.to_string()[1..]),
                Piece::Variable(variable) => variable.to_string(),
            };
        }
        self.reads_captures |= text.variables().any(|it| matches!(it, Variable::Capture(_)));
        (template(&printed, |name| self.defined.contains(name)).ok()? == *text).then_some(printed)
    }

    pub fn optional(&mut self, text: Option<&Template>) -> Option<Option<String>> {
        text.map_or(Some(None), |text| self.text(text).map(Some))
    }

    pub fn rules(&mut self, steps: &[&Step]) -> Option<Vec<written::Rule>> {
        let rule = |step: &&Step| match step {
            Step::If(condition, steps) => Some(written::Rule {
                when: Some(self.condition(condition)?),
                then: steps.iter().map(|step| self.action(step)).collect::<Option<_>>()?,
            }),
            step => Some(written::Rule { when: None, then: vec![self.action(step)?] }),
        };
        steps.iter().map(rule).collect()
    }

    pub fn conditions(&mut self, all: &[Condition]) -> Option<Vec<written::Condition>> {
        all.iter().map(|condition| self.condition(condition)).collect()
    }

    pub fn edit(&mut self, edit: &HeaderEdit) -> Option<written::HeaderEdit> {
        Some(written::HeaderEdit {
            name: edit.name.to_string(),
            value: self.text(&edit.value)?,
            append: edit.append.then_some(true),
            when: self.conditions(&edit.conditions)?,
        })
    }

    /// The value of an edit with variables has been printed already.
    pub fn resolved(&mut self, name: &str, edit: &ResolvedEdit) -> Option<written::HeaderEdit> {
        Some(written::HeaderEdit {
            name: name.to_owned(),
            value: if edit.variables > 0 { edit.text().to_owned() } else { edit.text().replace('$', "$$") },
            append: edit.append.then_some(true),
            when: self.conditions(edit.conditions)?,
        })
    }

    pub fn assignment(&mut self, name: &str, value: &Template) -> Option<written::Assignment> {
        Some(written::Assignment { name: name.to_owned(), value: self.text(value)? })
    }

    pub fn rewrite(&mut self, rewrite: &PathRewrite) -> Option<written::Rewrite> {
        let reads_captures = self.reads_captures;
        let (path, query) = (self.text(&rewrite.path)?, self.optional(rewrite.query.as_ref())?);
        self.reads_captures = reads_captures;
        Some(written::Rewrite {
            pattern: regex(&rewrite.pattern),
            drop_query: (!rewrite.keep_query).then_some(true),
            decode: (rewrite.encoding == Encoding::Minimal).then_some(true),
            redirect_status: match rewrite.then {
                AfterRewrite::Break => None,
                AfterRewrite::Redirect(status) => Some(status.as_u16().into()),
                AfterRewrite::Continue | AfterRewrite::Last => return None,
            },
            path,
            query,
        })
    }

    fn condition(&mut self, condition: &Condition) -> Option<written::Condition> {
        let (value, negate) = (self.text(&condition.subject)?, condition.negated.then_some(true));
        let mut written = written::Condition { value, negate, ..Default::default() };
        match &condition.test {
            Test::IsSet => {}
            Test::Equals(text) => written.equals = Some(self.text(text)?),
            Test::OneOf(values) if values.is_empty() => return None,
            Test::OneOf(values) => written.one_of = values.iter().map(ToString::to_string).collect(),
            Test::Matches(pattern) => written.matches = Some(regex(pattern)),
        }
        Some(written)
    }

    fn action(&mut self, step: &Step) -> Option<written::Action> {
        let mut action = written::Action::default();
        match step {
            Step::Set(name, value) => action.set = Some(self.assignment(name, value)?),
            Step::Respond(status, text) => {
                let body = self.optional(text.as_ref())?;
                action.respond = Some(written::Respond { status: status.as_u16().into(), body });
            }
            Step::Redirect { status, location, trim_slash } => {
                action.redirect = Some(written::Redirect {
                    location: self.text(location)?,
                    status: Some(status.as_u16().into()),
                    trim_slash: trim_slash.then_some(true),
                });
            }
            Step::Rewrite(rewrite) => action.rewrite = Some(self.rewrite(rewrite)?),
            Step::CheckAddresses(rules) => action.addresses = Some(addresses(rules, Satisfy::All)?),
            Step::Break => action.stop = Some(true),
            Step::If(..) | Step::Internal | Step::Location(_) => return None,
        }
        Some(action)
    }
}

/// Whether the step answers some requests itself.
pub fn answers(step: &Step) -> bool {
    match step {
        Step::If(_, steps) => steps.iter().any(answers),
        Step::Rewrite(rewrite) => matches!(rewrite.then, AfterRewrite::Redirect(_)),
        Step::Set(..) | Step::Break => false,
        _ => true,
    }
}

/// Whether no request gets past the steps.
pub fn always_answers(steps: &[&Step]) -> bool {
    let mut reached = steps.iter().take_while(|step| !step.may_end_script());
    reached.any(|step| matches!(step, Step::Respond(..) | Step::Redirect { .. }))
}

/// One that is searched for, and matches the same texts with the same groups.
pub fn regex(pattern: &Pattern) -> String {
    let (flags, source) = (if pattern.case() == Case::Insensitive { "(?i)" } else { "" }, pattern.source());
    match pattern.anchor() {
        Anchor::Anywhere => format!("{flags}{source}"),
        Anchor::Whole => format!("{flags}^(?:{source})$"),
        _ if has_alternatives(source) => format!("{flags}^(?:{source})"),
        _ => format!("{flags}^{}", source.strip_prefix('^').unwrap_or(source)),
    }
}

fn define(step: &Step, defined: &mut BTreeSet<Name>) {
    let pattern = match step {
        Step::Set(name, _) => return defined.extend([name.clone()]),
        Step::Rewrite(rewrite) => &rewrite.pattern,
        Step::If(condition, steps) => {
            steps.iter().for_each(|step| define(step, defined));
            let Test::Matches(pattern) = &condition.test else { return };
            pattern
        }
        _ => return,
    };
    defined.extend(pattern.named_groups().into_iter().map(|(_, name)| name.to_ascii_lowercase().into()));
}
