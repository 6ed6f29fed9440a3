//! nginx's configuration syntax: text in, a tree of directives out. Words end and escapes work as in nginx.

use std::iter::Peekable;
use std::str::Chars;

use super::{SnippetDiagnostic, unsupported};

/// An `if`, in a location within a location, in a `server`.
const MAX_DEPTH: usize = 4;

pub(super) const ANNOTATION: Bounds = Bounds { bytes: 64 << 10, directives: 1024, of_a_kind: 128 };
/// Its maps may be long lists of bots or networks.
pub(super) const HTTP_SNIPPET: Bounds = Bounds { bytes: 1 << 20, directives: 65_536, of_a_kind: 4096 };

#[derive(Clone, Copy)]
pub(super) struct Bounds {
    bytes: usize,
    directives: usize,
    /// Of patterns, locations, header rules and variables, each. They multiply one another's cost in memory.
    pub of_a_kind: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Directive {
    pub line: u32,
    pub name: String,
    pub arguments: Vec<String>,
    pub block: Option<Vec<Directive>>,
}

pub(super) fn parse(text: &str, bounds: Bounds) -> Result<Vec<Directive>, SnippetDiagnostic> {
    let mut reader = Reader { rest: text.chars().peekable(), line: 1, directives: 0, bounds };
    if text.len() > bounds.bytes {
        return Err(
            reader.diagnostic(format!("the snippet is longer than {} bytes", bounds.bytes), "shorten it")
        );
    }
    reader.block(0)
}

impl Directive {
    pub fn diagnostic(&self, cause: impl Into<String>, fix: impl Into<String>) -> SnippetDiagnostic {
        SnippetDiagnostic::new(self.line, Some(&self.name), cause, fix)
    }

    /// `form` is what should follow the name.
    pub fn misused(&self, form: &str) -> SnippetDiagnostic {
        self.diagnostic("its arguments are not understood", format!("write `{} {form}`", self.name))
    }

    pub fn words(&self) -> Vec<&str> {
        self.arguments.iter().map(String::as_str).collect()
    }

    /// Its only argument, as `read` takes it.
    pub fn value<T>(&self, form: &str, read: impl FnOnce(&str) -> Option<T>) -> Result<T, SnippetDiagnostic> {
        let value = if let [only] = &self.arguments[..] { read(only) } else { None };
        value.ok_or_else(|| self.misused(form))
    }

    pub fn switch(&self) -> Result<bool, SnippetDiagnostic> {
        self.value("on|off", |word| match word.to_ascii_lowercase().as_str() {
            "on" => Some(true),
            "off" => Some(false),
            _ => None,
        })
    }
}

enum Token {
    Word(String),
    Semicolon,
    Open,
    Close,
    End,
}

struct Reader<'a> {
    rest: Peekable<Chars<'a>>,
    line: u32,
    directives: usize,
    bounds: Bounds,
}

impl Reader<'_> {
    /// Reads up to the `}` that ends the block, or at depth 0 to the end of the text.
    fn block(&mut self, depth: usize) -> Result<Vec<Directive>, SnippetDiagnostic> {
        let mut directives = Vec::new();
        loop {
            self.skip_blanks();
            let line = self.line;
            match (self.token()?, depth) {
                (Token::Word(name), _) => {
                    let directive = Directive { line, name, arguments: Vec::new(), block: None };
                    directives.push(self.finish(directive, depth)?);
                }
                (Token::End, 0) | (Token::Close, 1..) => return Ok(directives),
                (Token::End, _) => return Err(self.diagnostic("a block is not closed", "add its `}`")),
                (Token::Close, _) => return Err(self.diagnostic("this `}` closes no block", "remove it")),
                _ => return Err(self.diagnostic("a `;` or `{` follows no directive", "remove it")),
            }
        }
    }

    fn finish(&mut self, mut directive: Directive, depth: usize) -> Result<Directive, SnippetDiagnostic> {
        self.directives += 1;
        if self.directives > self.bounds.directives {
            let cause = format!("the snippet has more than {} directives", self.bounds.directives);
            return Err(directive.diagnostic(cause, "shorten it"));
        }
        loop {
            match self.token().map_err(|diagnostic| directive.diagnostic(diagnostic.cause, diagnostic.fix))? {
                Token::Word(word) => directive.arguments.push(word),
                Token::Semicolon => return Ok(directive),
                // Any other block may hold another language, which would only give a misleading error.
                Token::Open
                    if !matches!(
                        &*directive.name,
                        "if" | "location" | "limit_except" | "server" | "map" | "geo"
                    ) =>
                {
                    return Err(unsupported::refuse(&directive));
                }
                Token::Open if depth == MAX_DEPTH => {
                    return Err(directive.diagnostic("it is nested too deeply", "move it out of its block"));
                }
                Token::Open if matches!(&*directive.name, "map" | "geo") => {
                    // An entry's first word may be a credential.
                    let hide = |error| SnippetDiagnostic { directive: Some(directive.name.clone()), ..error };
                    return Ok(Directive { block: Some(self.block(depth + 1).map_err(hide)?), ..directive });
                }
                Token::Open => return Ok(Directive { block: Some(self.block(depth + 1)?), ..directive }),
                Token::Close | Token::End => return Err(directive.diagnostic("it has no end", "add a `;`")),
            }
        }
    }

    fn token(&mut self) -> Result<Token, SnippetDiagnostic> {
        self.skip_blanks();
        Ok(match self.rest.next_if(|next| matches!(next, ';' | '{' | '}' | '"' | '\'')) {
            Some(';') => Token::Semicolon,
            Some('{') => Token::Open,
            Some('}') => Token::Close,
            Some(quote) => Token::Word(self.quoted(quote)?),
            None if self.rest.peek().is_none() => Token::End,
            None => Token::Word(self.bare()),
        })
    }

    fn skip_blanks(&mut self) {
        while let Some(skipped) = self.take_if(|next| is_blank(next) || next == '#') {
            while skipped == '#' && self.take_if(|next| next != '\n').is_some() {}
        }
    }

    /// Inside a word, `#`, `}` and quotes are ordinary, and so is the `{` of `${name}`.
    fn bare(&mut self) -> String {
        let (mut word, mut after_dollar) = (String::new(), false);
        while let Some(next) =
            self.take_if(|next| !(is_blank(next) || next == ';' || (next == '{' && !after_dollar)))
        {
            after_dollar = next == '$';
            self.push(next, &mut word);
        }
        word
    }

    fn quoted(&mut self, quote: char) -> Result<String, SnippetDiagnostic> {
        let mut word = String::new();
        while let Some(next) = self.take_if(|next| next != quote) {
            self.push(next, &mut word);
        }
        if self.rest.next().is_none() {
            return Err(self.diagnostic("a quote is not closed", format!("add the closing {quote}")));
        }
        match self.rest.peek() {
            Some(&next) if !is_blank(next) && !matches!(next, ';' | '{' | ')') => {
                Err(self.diagnostic("text follows a closing quote", "escape the inner quote with `\\`"))
            }
            _ => Ok(word),
        }
    }

    /// An unknown escape keeps its backslash, which is what lets patterns be written plainly.
    fn push(&mut self, next: char, word: &mut String) {
        match self.take_if(|_| next == '\\') {
            None => word.push(next),
            Some(escaped @ ('"' | '\'' | '\\')) => word.push(escaped),
            Some('t') => word.push('\t'),
            Some('r') => word.push('\r'),
            Some('n') => word.push('\n'),
            Some(other) => word.extend(['\\', other]),
        }
    }

    fn take_if(&mut self, wanted: impl FnOnce(char) -> bool) -> Option<char> {
        let taken = self.rest.next_if(|&next| wanted(next))?;
        self.line += u32::from(taken == '\n');
        Some(taken)
    }

    fn diagnostic(&self, cause: impl Into<String>, fix: impl Into<String>) -> SnippetDiagnostic {
        SnippetDiagnostic::new(self.line, None, cause, fix)
    }
}

fn is_blank(character: char) -> bool {
    matches!(character, ' ' | '\t' | '\r' | '\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Vec<Directive>, SnippetDiagnostic> {
        super::parse(text, ANNOTATION)
    }

    fn words(text: &str) -> Vec<String> {
        parse(text).unwrap().remove(0).arguments
    }

    #[test]
    fn words_end_where_nginx_ends_them() {
        assert_eq!(words("d a#b}c\"d${host}e # f;\n g;"), ["a#b}c\"d${host}e", "g"]);
        assert_eq!(words("if ($a = 'b c'){}"), ["($a", "=", "b c", ")"]);
        assert_eq!(words("d \"a;{#\" '' a\\ b\\;;"), ["a;{#", "", "a\\ b\\;"]);
    }

    #[test]
    fn only_nginxs_escapes_lose_their_backslash() {
        assert_eq!(words(r#"d "a\tb\"c\\d\.e\n" \'\d;"#), ["a\tb\"c\\d\\.e\n", "'\\d"]);
    }

    #[test]
    fn a_directive_has_the_line_where_it_starts() {
        let lines: Vec<_> = parse("# a\n\na 'b\nc';\r\nd\ne;").unwrap().iter().map(|d| d.line).collect();
        assert_eq!(lines, [3, 5]);
    }

    #[test]
    fn size_count_and_depth_are_bounded() {
        let cause = |text: String| parse(&text).unwrap_err().cause;
        assert!(cause(" ".repeat(ANNOTATION.bytes + 1)).contains("longer than"));
        assert!(cause("a;".repeat(ANNOTATION.directives + 1)).contains("more than"));
        assert!(cause("if {".repeat(10_000)).contains("too deeply"));
    }
}
