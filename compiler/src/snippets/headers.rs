//! The directives that edit headers, in nginx's syntax and in the headers-more module's.

use http::{HeaderName, HeaderValue, StatusCode, header};
use postern_core::spec::{
    Anchor, Builtin, Case, Condition, HeaderEdit, Name, Pattern, Piece, Template, Test, Variable,
    is_reserved_header,
};

use super::inherited::{Inherited, either, with_html};
use super::interpret::Interpreter;
use super::syntax::Directive;
use super::{Block, SnippetDiagnostic, precedence, upstream};
use crate::diagnostic::quoted;

/// The statuses that get `expires`, and `add_header` without `always`.
const SUCCESSES: [&str; 10] = ["200", "201", "204", "206", "301", "302", "303", "304", "307", "308"];

impl Interpreter {
    pub fn add_header(&mut self, directive: &Directive, block: &mut Block) -> Result<(), SnippetDiagnostic> {
        let (name, value, conditions) = match directive.words()[..] {
            [name, value] => (name, value, vec![status_in(SUCCESSES)]),
            [name, value, "always"] => (name, value, Vec::new()),
            _ => return Err(directive.misused("NAME VALUE [always]")),
        };
        let edit = self.edit(directive, name, value)?.map(|edit| {
            let is_single = [header::CONTENT_TYPE, header::ETAG, header::LAST_MODIFIED].contains(&edit.name);
            HeaderEdit { append: !is_single, conditions, ..edit }
        });
        block.added.get_or_insert_default().extend(edit);
        Ok(())
    }

    /// `more_set_headers`, `more_clear_headers` and their `input` forms.
    pub fn more(&mut self, directive: &Directive) -> Result<Vec<HeaderEdit>, SnippetDiagnostic> {
        let (is_input, clears) = (directive.name.contains("input"), directive.name.contains("clear"));
        let misused = || directive.misused(if clears { "NAME..." } else { "\"NAME: VALUE\"..." });
        let (mut edits, mut statuses, mut types) = (Vec::new(), Vec::new(), Vec::new());
        let (mut append, mut only_if_present) = (false, false);
        let mut words = directive.words().into_iter();
        while let Some(word) = words.next() {
            match word {
                "-s" if !is_input => statuses.extend(words.next().ok_or_else(misused)?.split_whitespace()),
                "-t" => types.extend(words.next().ok_or_else(misused)?.split_whitespace()),
                "-a" if !is_input && !clears => append = true,
                "-r" if is_input => only_if_present = true,
                _ if word.starts_with('-') => return Err(misused()),
                _ => {
                    let (name, value) = word.split_once(':').unwrap_or((word, ""));
                    edits.extend(self.edit(directive, name, if clears { "" } else { value.trim_start() })?);
                }
            }
        }
        if directive.arguments.is_empty()
            || statuses.len() > self.bounds.of_a_kind
            || statuses.iter().any(|word| word.parse::<StatusCode>().is_err())
        {
            return Err(misused());
        }

        let mut conditions = Vec::from_iter((!statuses.is_empty()).then(|| status_in(statuses)));
        if !types.is_empty() {
            let types: Vec<_> = types.iter().map(|name| precedence::escaped(name.as_bytes())).collect();
            let source = format!("^(?:{}) *(?:;|$)", types.join("|"));
            let subject = if is_input { Variable::Header } else { Variable::ResponseHeader };
            let test = Test::Matches(self.pattern(directive, &source, Case::Insensitive)?);
            conditions.push(Condition::new(subject(header::CONTENT_TYPE), test));
        }
        for edit in &mut edits {
            let absent =
                Condition::new(Variable::Header(edit.name.clone()), Test::Equals(Template::default()));
            edit.conditions.clone_from(&conditions);
            edit.conditions.extend(only_if_present.then_some(Condition { negated: true, ..absent }));
            edit.append = append;
        }
        if is_input && edits.iter().any(|edit| upstream::is_forwarding_header(&edit.name)) {
            let cause =
                "forwarding headers are written afterwards, so it cannot change them, as in ingress-nginx";
            self.notice(directive, cause, "use the `request-headers` annotation");
            edits.retain(|edit| !upstream::is_forwarding_header(&edit.name));
        }
        Ok(edits)
    }

    /// `more_clear_headers` with names that end in `*`. Those hold for every response, so it takes no option.
    pub fn clear_by_prefix(
        &mut self,
        directive: &Directive,
        block: &mut Block,
    ) -> Result<(), SnippetDiagnostic> {
        for word in directive.words() {
            match word.strip_suffix('*') {
                _ if word.starts_with('-') => {
                    return Err(
                        directive.diagnostic("it has both an option and a wildcard", "name each header")
                    );
                }
                Some(start) => {
                    self.count(directive, "header rules")?;
                    block.cleared.push(header_name(directive, start)?.as_str().into());
                }
                None => block.replaced.extend(self.edit(directive, word, "")?),
            }
        }
        Ok(())
    }

    /// `None`, and a notice, for a header that only the proxy may write.
    pub fn edit(
        &mut self,
        directive: &Directive,
        name: &str,
        value: &str,
    ) -> Result<Option<HeaderEdit>, SnippetDiagnostic> {
        self.count(directive, "header rules")?;
        let name = header_name(directive, name)?;
        if is_reserved_header(&name) {
            let cause = format!("postern writes {} itself, so this is ignored", quoted(name.as_str()));
            self.notice(directive, cause, "remove it; WebSockets need no set-up");
            return Ok(None);
        }
        Ok(Some(HeaderEdit::set(name, checked(directive, self.template(directive, value)?)?)))
    }
}

pub(super) fn expires(directive: &Directive) -> Result<Vec<HeaderEdit>, SnippetDiagnostic> {
    let values = directive.value("1h|-1|max|epoch|off", |word| {
        let seconds = |text| crate::values::duration(text).map(|duration| duration.as_secs().cast_signed());
        let (seconds, date) = match word {
            "off" => return Some(None),
            "epoch" => (-1, Some("Thu, 01 Jan 1970 00:00:01 GMT")),
            "max" => (315_360_000, Some("Thu, 31 Dec 2037 23:55:55 GMT")),
            _ if word.starts_with('-') => (-seconds(&word[1..])?, None),
            _ => (seconds(word.strip_prefix('+').unwrap_or(word))?, None),
        };
        let control = if seconds < 0 { "no-cache".to_owned() } else { format!("max-age={seconds}") };
        Some(Some((
            Template::literal(&control),
            date.map_or(Variable::Date(seconds).into(), Template::literal),
        )))
    })?;
    let edit = |name, value: Template| HeaderEdit {
        conditions: vec![status_in(SUCCESSES)],
        ..HeaderEdit::set(name, value)
    };
    let edits =
        values.map(|(control, date)| [edit(header::CACHE_CONTROL, control), edit(header::EXPIRES, date)]);
    Ok(edits.into_iter().flatten().collect())
}

/// Names the charset in a listed Content-Type that has none.
pub(super) fn charset(settings: &Inherited) -> Option<HeaderEdit> {
    let suffix = Piece::Text(format!("; charset={}", settings.charset.as_ref()?.as_ref()?).into());
    let found = Variable::ResponseHeader(header::CONTENT_TYPE);
    let test = match charset_types(settings) {
        Some(types) => Test::OneOf(types.into()),
        None => Test::Matches(Pattern::new("^[^;]+$", Anchor::Anywhere, Case::Sensitive).ok()?),
    };
    let value = Template::from_iter([Piece::Variable(found.clone()), suffix]);
    Some(HeaderEdit {
        conditions: vec![Condition::new(found, test)],
        ..HeaderEdit::set(header::CONTENT_TYPE, value)
    })
}

/// The same for a type that we choose.
pub(super) fn with_charset(media_type: &Template, settings: &Inherited) -> Template {
    let text = media_type.to_string();
    let is_listed = charset_types(settings).is_none_or(|types| types.iter().any(|it| **it == *text));
    match settings.charset.clone().flatten().filter(|_| is_listed && !text.contains(';')) {
        Some(charset) => Template::literal(&format!("{text}; charset={charset}")),
        None => media_type.clone(),
    }
}

fn charset_types(settings: &Inherited) -> Option<Vec<Name>> {
    const USUAL: [&str; 5] =
        ["text/xml", "text/plain", "text/vnd.wap.wml", "application/javascript", "application/rss+xml"];
    with_html(&either(&settings.charset_types, &USUAL.map(Name::from)))
}

pub(super) fn header_name(directive: &Directive, name: &str) -> Result<HeaderName, SnippetDiagnostic> {
    if name.contains(['*', '$']) {
        return Err(directive.diagnostic("a header's name has a wildcard or a variable", "name each header"));
    }
    // A bad name is often a name and its value run together, so it is not quoted.
    name.parse()
        .map_err(|_| directive.diagnostic("a header's name is not valid", "check its colon and quotes"))
}

/// The template, if its own text may stand in a header. A value that is folded over lines becomes one line.
pub(super) fn checked(directive: &Directive, template: Template) -> Result<Template, SnippetDiagnostic> {
    let unfolded = |piece: &Piece| {
        let Piece::Text(text) = piece else { return Ok(piece.clone()) };
        let text = text.replace("\r\n", "\n").replace("\n ", " ").replace("\n\t", " ");
        match HeaderValue::from_bytes(text.as_bytes()) {
            Ok(_) => Ok(Piece::Text(text.into())),
            Err(_) => {
                Err(directive.diagnostic("its value has a line break or a control character", "remove that"))
            }
        }
    };
    template.pieces().iter().map(unfolded).collect()
}

fn status_in<'a>(statuses: impl IntoIterator<Item = &'a str>) -> Condition {
    Condition::new(Builtin::Status, Test::OneOf(statuses.into_iter().map(Name::from).collect()))
}
