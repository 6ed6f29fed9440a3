//! A RoutePolicy's rules and header edits: what snippets say for an Ingress.

use http::StatusCode;
use http::header::{REFERER, USER_AGENT};
use postern_core::spec::{
    AfterRewrite, Case, Condition, Encoding, HeaderEdit, Name, PathRewrite, Pattern, Piece, Step, Template,
    Test, Variable,
};

use super::access::addresses;
use super::translate::{Outcome, PolicyTranslator, invalid};
use crate::diagnostic::quoted;
use crate::ingress::host_wide::block;
use crate::objects::route_policy as written;
use crate::snippets::with_numbered_groups;
use crate::values::{self, Parsed, header_name, header_value};

/// Of the steps, and of each list of edits. Every request pays for them.
const MAX_ITEMS: usize = 256;

impl PolicyTranslator<'_> {
    pub fn script(&mut self, spec: &written::RoutePolicy) -> Outcome<Vec<Step>> {
        let lists = [
            ("blockedUserAgents", USER_AGENT, &spec.blocked_user_agents),
            ("blockedReferers", REFERER, &spec.blocked_referers),
        ];
        let mut steps = Vec::new();
        for (name, header, sources) in lists {
            let step = |source: &String| Ok(block(header.clone(), Test::Matches(pattern(source)?)));
            steps.extend(self.field(name, |_| sources.iter().map(step).collect::<Outcome<Vec<_>>>())?);
        }
        self.field("rules", |this| {
            bounded(spec.rules.len().max(spec.actions().count()))?;
            for rule in &spec.rules {
                let actions =
                    rule.then.iter().map(|action| this.action(action)).collect::<Outcome<Vec<_>>>()?;
                match &rule.when {
                    Some(condition) => steps.push(Step::If(this.condition(condition)?, actions.into())),
                    None => steps.extend(actions),
                }
            }
            Ok(())
        })?;
        steps.extend(self.optional("rewrite", &spec.rewrite, |this, it| this.rewrite(it))?);
        Ok(steps)
    }

    pub fn edits(&self, all: &[written::HeaderEdit]) -> Outcome<Vec<HeaderEdit>> {
        bounded(all.len() + all.iter().map(|edit| edit.when.len()).sum::<usize>())?;
        let edit = |written: &written::HeaderEdit| {
            Ok(HeaderEdit {
                name: header_name(&written.name)?,
                value: self.header_template(&written.value)?,
                append: written.append == Some(true),
                conditions: written.when.iter().map(|it| self.condition(it)).collect::<Outcome<_>>()?,
            })
        };
        all.iter().map(edit).collect()
    }

    pub fn template(&self, text: &str) -> Outcome<Template> {
        Ok(template(text, |name| self.defined.contains(name))?)
    }

    pub fn header_template(&self, text: &str) -> Outcome<Template> {
        header_value(text)?;
        self.template(text.trim())
    }

    pub fn assignment(&self, written: &written::Assignment) -> Outcome<(Name, Template)> {
        let name = written.name.to_ascii_lowercase();
        if Template::parse_leniently(&format!("${name}")) != Ok(Variable::Own((&name).into()).into()) {
            let fix = "use letters, digits and `_`, and not the name of a built-in variable";
            return Err(invalid(format!("{} cannot be a variable's name", quoted(&name)), fix));
        }
        Ok((name.into(), self.template(&written.value)?))
    }

    pub fn condition(&self, written: &written::Condition) -> Outcome<Condition> {
        let test = match (&written.equals, &written.one_of[..], &written.matches) {
            (None, [], None) => Test::IsSet,
            (Some(text), [], None) => Test::Equals(self.template(text)?),
            (None, values, None) => Test::OneOf(values.iter().map(Into::into).collect()),
            (None, [], Some(source)) => Test::Matches(pattern(source)?),
            _ => {
                return Err(invalid(
                    "a condition has several tests",
                    "keep one of `equals`, `oneOf` and `matches`",
                ));
            }
        };
        Ok(Condition { subject: self.template(&written.value)?, test, negated: written.negate == Some(true) })
    }

    fn action(&self, written: &written::Action) -> Outcome<Step> {
        let written::Action { set, respond, redirect, rewrite, addresses: lists, stop } = written;
        let respond = respond.as_ref().map(|it| {
            Ok(Step::Respond(
                status(it.status, 200, 599)?,
                it.body.as_deref().map(|text| self.template(text)).transpose()?,
            ))
        });
        let redirect = redirect.as_ref().map(|it| {
            let (status, location) =
                (status(it.status.unwrap_or(302), 300, 399)?, self.header_template(&it.location)?);
            Ok(Step::Redirect { status, location, trim_slash: it.trim_slash == Some(true) })
        });
        let steps = [
            set.as_ref().map(|it| self.assignment(it).map(|(name, value)| Step::Set(name, value))),
            respond,
            redirect,
            rewrite.as_ref().map(|it| self.rewrite(it)),
            lists.as_ref().map(|it| addresses(it).map(|rules| Step::CheckAddresses(rules.into()))),
            (*stop == Some(true)).then_some(Ok(Step::Break)),
        ];
        let mut steps = steps.into_iter().flatten();
        let only = steps.next().filter(|_| steps.next().is_none());
        only.unwrap_or_else(|| {
            Err(invalid("an action does not have exactly one field", "make each an item of its own"))
        })
    }

    fn rewrite(&self, written: &written::Rewrite) -> Outcome<Step> {
        let pattern = pattern(&written.pattern)?;
        let part = |text: &str| self.header_template(text).map(|it| with_numbered_groups(&it, &pattern));
        let (path, query) = (part(&written.path)?, written.query.as_deref().map(part).transpose()?);
        let redirect = written.redirect_status.map(|code| status(code, 300, 399)).transpose()?;
        let is_relative =
            matches!(path.pieces().first(), None | Some(Piece::Text(_))) && !written.path.starts_with('/');
        if written.path.contains('?') || (is_relative && redirect.is_none()) {
            return Err(invalid(
                "a rewrite's `path` is not a path",
                "start it with `/`, and put a query in `query`",
            ));
        }
        Ok(Step::Rewrite(Box::new(PathRewrite {
            keep_query: written.drop_query != Some(true),
            encoding: if written.decode == Some(true) { Encoding::Minimal } else { Encoding::AsSent },
            then: redirect.map_or(AfterRewrite::Break, AfterRewrite::Redirect),
            pattern,
            path,
            query,
        })))
    }
}

/// Text with variables, in which `$$` is a dollar sign.
pub(crate) fn template(text: &str, is_own: impl Fn(&str) -> bool) -> Parsed<Template> {
    let mut pieces = Vec::new();
    for (position, part) in text.split("$$").enumerate() {
        let part = Template::parse(part, &is_own).map_err(|error| values::invalid(error.to_string()))?;
        pieces.extend(
            (position > 0).then(|| Piece::Text("$".into())).into_iter().chain(part.pieces().iter().cloned()),
        );
    }
    Ok(pieces.into_iter().collect())
}

pub(super) fn status(code: i32, lowest: u16, highest: u16) -> Outcome<StatusCode> {
    Ok(values::status(&code.to_string(), lowest, highest)?)
}

fn pattern(source: &str) -> Parsed<Pattern> {
    match source.strip_prefix("(?i)") {
        Some(rest) => values::pattern(rest, Case::Insensitive),
        None => values::pattern(source, Case::Sensitive),
    }
}

pub(super) fn bounded(count: usize) -> Outcome<()> {
    (count <= MAX_ITEMS)
        .then_some(())
        .ok_or_else(|| invalid(format!("it has more than {MAX_ITEMS} items"), "remove some"))
}
