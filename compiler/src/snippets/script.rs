//! `return`, `rewrite`, `set` and `if`: the directives that run in order for each request.

use http::StatusCode;
use postern_core::spec::{
    AfterRewrite, Builtin, Case, Condition, Encoding, Name, PathMatch, PathRewrite, Pattern, Piece, Step,
    Template, Test, Variable,
};

use super::block::Statement;
use super::interpret::{Interpreter, Scope};
use super::syntax::Directive;
use super::{Block, SnippetDiagnostic, headers};

impl Interpreter {
    pub fn response(&mut self, directive: &Directive) -> Result<Step, SnippetDiagnostic> {
        let misused = || directive.misused("STATUS [URL|TEXT]");
        let (status, text) = match directive.words()[..] {
            [url] if is_url(url) => ("302", url),
            [status] => (status, ""),
            [status, text] => (status, text),
            _ => return Err(misused()),
        };
        let status = status.parse::<StatusCode>().ok().filter(|status| !status.is_informational());
        let status = status.ok_or_else(misused)?;
        let template = self.template(directive, text)?;
        Ok(match status.as_u16() {
            301..=303 | 307 | 308 if !text.is_empty() => {
                Step::Redirect { status, location: headers::checked(directive, template)?, trim_slash: false }
            }
            400.. if text.is_empty() => Step::Respond(status, None),
            _ => Step::Respond(status, Some(template)),
        })
    }

    pub fn rewrite(&mut self, directive: &Directive) -> Result<Step, SnippetDiagnostic> {
        let misused = || directive.misused("PATTERN TARGET [last|break|redirect|permanent]");
        let (source, target, flag) = match directive.words()[..] {
            [_, ""] | [_, "", _] => return Err(misused()),
            [source, target] => (source, target, None),
            [source, target, flag] => (source, target, Some(flag)),
            _ => return Err(misused()),
        };
        let then = match flag {
            Some("permanent") => AfterRewrite::Redirect(StatusCode::MOVED_PERMANENTLY),
            Some("redirect") => AfterRewrite::Redirect(StatusCode::FOUND),
            None | Some("last" | "break") if is_url(target) => AfterRewrite::Redirect(StatusCode::FOUND),
            Some("last") => AfterRewrite::Last,
            Some("break") => AfterRewrite::Break,
            None => AfterRewrite::Continue,
            Some(_) => return Err(misused()),
        };
        let pattern = self.pattern(directive, source, Case::Sensitive)?;

        let (target, keep_query) = target.strip_suffix('?').map_or((target, true), |kept| (kept, false));
        let (path, query) =
            target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
        let mut part = |text| {
            let template = headers::checked(directive, self.template(directive, text)?)?;
            Ok(with_numbered_groups(&template, &pattern))
        };
        let (path, query) = (part(path)?, query.map(part).transpose()?);
        let rewrite = PathRewrite { pattern, path, query, keep_query, encoding: Encoding::Minimal, then };
        Ok(Step::Rewrite(Box::new(rewrite)))
    }

    pub fn limit_except(&mut self, directive: &Directive) -> Result<Step, SnippetDiagnostic> {
        let misused = || directive.misused("METHOD... { allow ...; deny ...; }");
        let body =
            directive.block.as_ref().filter(|_| !directive.arguments.is_empty()).ok_or_else(misused)?;
        let mut methods =
            Vec::from_iter(directive.arguments.iter().map(|it| Name::from(it.to_ascii_uppercase())));
        methods.extend(methods.iter().any(|it| it == "GET").then(|| "HEAD".into()));
        let is_other =
            Condition { negated: true, ..Condition::new(Builtin::Method, Test::OneOf(methods.into())) };
        let rules = self.block(body, Scope::LimitExcept)?.addresses;
        Ok(Step::If(is_other, [Step::CheckAddresses(rules.into())].into()))
    }

    pub fn assignment(&mut self, directive: &Directive) -> Result<(Name, Template), SnippetDiagnostic> {
        match directive.words()[..] {
            [name, value] if name.starts_with('$') => {
                Ok((self.define(directive, &name[1..])?, self.template(directive, value)?))
            }
            _ => Err(directive.misused("$NAME VALUE")),
        }
    }

    pub fn branch(
        &mut self,
        directive: &Directive,
        scope: Scope,
        block: &mut Block,
    ) -> Result<(), SnippetDiagnostic> {
        let misused = || directive.misused("($VARIABLE [=|!=|~|~*|!~|!~* VALUE]) { ... }");
        let (words, body) =
            parenthesised(directive.words()).zip(directive.block.as_ref()).ok_or_else(misused)?;
        let subject = self.template(directive, words.first().ok_or_else(misused)?)?;
        if !matches!(subject.pieces(), [Piece::Variable(_)]) {
            return Err(misused());
        }
        let (test, negated) = match words[1..] {
            [] => (Test::IsSet, false),
            [operator @ ("=" | "!="), value] => {
                (Test::Equals(self.template(directive, value)?), operator == "!=")
            }
            [operator @ ("~" | "~*" | "!~" | "!~*"), source] => {
                let case = if operator.ends_with('*') { Case::Insensitive } else { Case::Sensitive };
                (Test::Matches(self.pattern(directive, source, case)?), operator.starts_with('!'))
            }
            _ => return Err(misused()),
        };
        let body =
            self.block(body, if scope == Scope::Server { Scope::ServerIf } else { Scope::LocationIf })?;
        block.statements.push(Statement::If(Condition { subject, test, negated }, Box::new(body)));
        Ok(())
    }
}

/// A script's match sets a variable for each named group. This step has a route's own pattern do so too.
pub(super) fn named_groups(path: &PathMatch) -> Option<Step> {
    let PathMatch::Pattern(pattern) = path else { return None };
    let condition = Condition::new(Builtin::Uri, Test::Matches(pattern.clone()));
    (!pattern.named_groups().is_empty()).then(|| Step::If(condition, Box::default()))
}

/// A rewrite escapes its captures, so its own named groups are better read by number.
pub(crate) fn with_numbered_groups(template: &Template, pattern: &Pattern) -> Template {
    let groups = pattern.named_groups();
    let number = |piece: &Piece| {
        let Piece::Variable(Variable::Own(own)) = piece else { return None };
        let (number, _) = groups.iter().find(|(_, name)| name.eq_ignore_ascii_case(own))?;
        u8::try_from(*number).ok().filter(|number| *number <= 9).map(Variable::Capture)
    };
    template
        .pieces()
        .iter()
        .map(|piece| number(piece).map_or_else(|| piece.clone(), Piece::Variable))
        .collect()
}

/// The words between `(` and `)`, which may stand alone or touch their neighbours.
fn parenthesised(mut words: Vec<&str>) -> Option<Vec<&str>> {
    match words.first()?.strip_prefix('(')? {
        "" => _ = words.remove(0),
        rest => words[0] = rest,
    }
    let last = words.pop()?.strip_suffix(')')?;
    words.extend(Some(last).filter(|rest| !rest.is_empty()));
    Some(words)
}

fn is_url(target: &str) -> bool {
    ["http://", "https://", "$scheme"].iter().any(|start| target.starts_with(start))
}
