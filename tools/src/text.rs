//! Styled text for people. Text from manifests, logs and other proxies can never drive the terminal.

use std::fmt::{Display, Write as _};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Plain,
    Strong,
    Faint,
    Good,
    Warning,
    Bad,
}

const CODES: [(Style, &str); 5] = [
    (Style::Strong, "1"),
    (Style::Faint, "2"),
    (Style::Good, "1;32"),
    (Style::Warning, "1;33"),
    (Style::Bad, "1;31"),
];

/// Lines of styled text. Only [`Text::end`] makes a line break.
pub struct Text {
    buffer: String,
    has_colour: bool,
}

impl Text {
    pub fn new(has_colour: bool) -> Self {
        Self { buffer: String::new(), has_colour }
    }

    pub fn into_string(self) -> String {
        self.buffer
    }

    pub fn plain(&mut self, text: impl Display) -> &mut Self {
        self.styled(Style::Plain, text)
    }

    pub fn styled(&mut self, style: Style, text: impl Display) -> &mut Self {
        let code = CODES.iter().find(|(known, _)| *known == style).map(|(_, code)| code);
        let text = escape(&text.to_string());
        let _ = match code.filter(|_| self.has_colour) {
            Some(code) => write!(self.buffer, "\x1b[{code}m{text}\x1b[0m"),
            None => self.buffer.write_str(&text),
        };
        self
    }

    /// Each line's runs of one style, for a medium other than a terminal. Every escape in the buffer is managed.
    pub fn lines(&self) -> impl Iterator<Item = Vec<(Style, &str)>> {
        fn run(part: &str) -> (Style, &str) {
            let (code, text) = part.split_once('m').unwrap_or_default();
            (CODES.iter().find(|(_, known)| *known == code).map_or(Style::Plain, |(style, _)| *style), text)
        }
        self.buffer.lines().map(|line| {
            let mut parts = line.split("\x1b[");
            parts.next().map(|first| (Style::Plain, first)).into_iter().chain(parts.map(run)).collect()
        })
    }

    pub fn end(&mut self) -> &mut Self {
        self.buffer.truncate(self.buffer.trim_end_matches(' ').len());
        self.buffer.push('\n');
        self
    }
}

/// Writes control characters, and those that reorder text, as escapes.
pub fn escape(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut out, next| {
        if is_unsafe(next) {
            out.extend(next.escape_default())
        } else {
            out.push(next)
        }
        out
    })
}

/// JSON itself escapes only the ASCII controls below DEL. The others can stand only inside its strings.
pub fn escape_json(json: &str) -> String {
    json.chars().fold(String::with_capacity(json.len()), |mut out, next| {
        let _ = if next >= '\x7f' && is_unsafe(next) {
            write!(out, "\\u{:04x}", u32::from(next))
        } else {
            out.write_char(next)
        };
        out
    })
}

fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_cannot_drive_the_terminal() {
        let mut text = Text::new(true);
        text.styled(Style::Bad, "a\x1b[2J\n\u{202e}é").end();
        assert_eq!(text.buffer, "\x1b[1;31ma\\u{1b}[2J\\n\\u{202e}é\x1b[0m\n");
        assert_eq!(escape_json("{\n\"\u{9b}\"}"), "{\n\"\\u009b\"}");
    }
}
