//! Tells what one line is: a request from a log or a list, something to pass over, or neither.

use std::borrow::Cow;

use memchr::{memchr, memmem};

use super::json;
use super::request::{Parts, is_host, is_method};

/// In a list, these may be in any case.
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// What editors and log rotation leave around a line: marks, spaces that aren't ASCII, and NUL.
const PADDING: [&str; 5] = ["\u{feff}", "\u{a0}", "\u{200b}", "\u{3000}", "\0"];
const QUOTES: [(&str, &str); 6] = [("\"", "\""), ("'", "'"), ("`", "`"), ("<", ">"), ("“", "”"), ("‘", "’")];
/// How lines start that are comments, or that a controller or kubectl writes about itself.
const NOT_TRAFFIC: [&str; 20] = [
    "#",
    "// ",
    "---",
    "===",
    "NGINX Ingress controller",
    "Release:",
    "Build:",
    "Repository:",
    "nginx version:",
    "nginx: [",
    "Defaulted container ",
    "Found ",
    "TRACE ",
    "DEBUG ",
    "INFO ",
    "WARN ",
    "ERROR ",
    "+ ",
    "sep=",
    "```",
];

pub enum Line<'a> {
    Request(Parts<'a>),
    /// Blank, a comment, or a controller's own.
    Ignored,
    Unreadable(ParseError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ParseError {
    Unknown,
    NotHttp,
    NoPath,
    OtherScheme,
    BadHost,
    ExtraWords,
    MethodLast,
    NotUtf8,
    CutShort,
    BadJson,
    NoTarget,
    TooLong,
}

impl ParseError {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Unknown => "neither a URL, a path, nor an access log line in a known format",
            Self::NotHttp => "it is not an HTTP request, or its method is not valid",
            Self::NoPath => "the request has no path, as with `OPTIONS *` and CONNECT",
            Self::OtherScheme => "the URL is neither http nor https",
            Self::BadHost => "the host is not a name or an address; write an international name as `xn--`",
            Self::ExtraWords => "more words follow the URL; write a space in it as `%20`",
            Self::MethodLast => "a method follows the URL; put it first, or name the columns as `url,method`",
            Self::NotUtf8 => "the URL is not UTF-8; save the file as UTF-8",
            Self::CutShort => "the log line ends inside its request",
            Self::BadJson => "the JSON is not valid, or is not one object on one line",
            Self::NoTarget => "the JSON has no `target`, `request_uri`, `request` or `path`",
            Self::TooLong => "the line is longer than 1 MiB",
        }
    }
}

impl Line<'_> {
    pub fn into_owned(self) -> Line<'static> {
        match self {
            Self::Request(parts) => Line::Request(parts.into_owned()),
            Self::Ignored => Line::Ignored,
            Self::Unreadable(error) => Line::Unreadable(error),
        }
    }
}

impl<'a> From<Result<Parts<'a>, ParseError>> for Line<'a> {
    fn from(read: Result<Parts<'a>, ParseError>) -> Self {
        read.map_or_else(Self::Unreadable, Self::Request)
    }
}

pub fn read(text: &[u8]) -> Line<'_> {
    if memchr(0x1b, text).is_some() {
        return read(&without_colours(text)).into_owned();
    }
    let text = without_prefixes(trim(text));
    if is_not_traffic(text) {
        return Line::Ignored;
    }
    if text.starts_with(b"{") {
        return json::read(text);
    }
    if let Some(logged) = logged(text) {
        return logged.into();
    }
    match (listed(text), memmem::find(text, b" {\"")) {
        // Behind a prefix that we don't know, such as a pod's name.
        (Err(ParseError::Unknown), Some(start)) => json::read(&text[start + 1..]),
        (listed, _) => listed.into(),
    }
}

/// `METHOD TARGET PROTOCOL`. nginx logs what it refused too, so the target may hold spaces.
pub fn request_line(text: &[u8]) -> Result<Parts<'_>, ParseError> {
    let (method, rest) = first_word(text);
    if !is_method(method) || rest.is_empty() {
        return Err(ParseError::NotHttp);
    }
    Parts::of(method, rest[..memmem::rfind(rest, b" HTTP/").unwrap_or(rest.len())].trim_ascii())
}

/// The common log format and all that extend it: `CLIENT - USER [TIME] "REQUEST"`.
fn logged(text: &[u8]) -> Option<Result<Parts<'_>, ParseError>> {
    let quote = memchr(b'"', text)?;
    let before = text[..quote].trim_ascii_end().strip_suffix(b"]")?;
    let rest = &text[quote + 1..];
    let Some(end) = memchr::memchr_iter(b'"', rest).find(|&end| !is_escaped(&rest[..end])) else {
        return Some(Err(ParseError::CutShort));
    };
    let parts = match memchr(b'\\', &rest[..end]) {
        None => request_line(&rest[..end]),
        Some(_) => request_line(&unescaped(&rest[..end])).map(Parts::into_owned),
    };
    Some(parts.map(|parts| Parts { host: parts.host.or(virtual_host(before).map(Cow::from)), ..parts }))
}

/// Apache's `vhost_combined` starts with `NAME:PORT`, before the client's three fields.
fn virtual_host(before_request: &[u8]) -> Option<&[u8]> {
    let fields = before_request[..memchr::memrchr(b'[', before_request)?].trim_ascii_end();
    let word = fields.rsplit(|byte| *byte == b' ').nth(3)?;
    let (name, port) = word.split_at(memchr(b':', word)?);
    (is_host(name) && name.contains(&b'.') && port[1..].iter().all(u8::is_ascii_digit)).then_some(name)
}

/// `[METHOD] URL`, as people and spreadsheets write it.
pub fn listed(text: &[u8]) -> Result<Parts<'_>, ParseError> {
    let text = unquoted(text.strip_prefix(b"- ").or(text.strip_prefix(b"* ")).unwrap_or(text));
    let end = text.iter().position(|byte| b" \t,;".contains(byte)).unwrap_or(text.len());
    let word = unquoted(&text[..end]);
    let known = METHODS.iter().map(|name| name.as_bytes()).find(|name| name.eq_ignore_ascii_case(word));
    let (method, rest) = match (known.or(is_method(word).then_some(word)), &text[end..]) {
        (Some(method), [separator @ (b',' | b';'), rest @ ..]) => {
            (method, first_cell(trim(rest), *separator))
        }
        (Some(method), rest) => (method, trim(rest)),
        (None, _) => (&b"GET"[..], text),
    };
    let (url, rest) = first_word(rest);
    let last_cell = url.iter().rposition(|byte| b",;".contains(byte)).map(|end| &url[end + 1..]);
    if last_cell.is_some_and(|cell| METHODS.iter().any(|name| name.as_bytes() == unquoted(cell))) {
        return Err(ParseError::MethodLast);
    }
    let url = unquoted(url);
    let host = &url[..memchr(b'/', url).ok_or(ParseError::Unknown)?];
    let parts = match host {
        [] | [.., b':'] => Parts::of(method, url)?,
        _ if host.contains(&b'.') && is_host(host) => Parts::at_host(method, None, url),
        _ => return Err(ParseError::Unknown),
    };
    if !(rest.is_empty() || rest.starts_with(b"#") || rest.starts_with(b"HTTP/")) {
        return Err(ParseError::ExtraWords);
    }
    str::from_utf8(url).map(|_| parts).map_err(|_| ParseError::NotUtf8)
}

fn first_cell(text: &[u8], separator: u8) -> &[u8] {
    let (text, end) = text.strip_prefix(b"\"").map_or((text, separator), |quoted| (quoted, b'"'));
    &text[..memchr(end, text).unwrap_or(text.len())]
}

/// Drops what `kubectl logs --prefix --timestamps` and a node's log files put first.
fn without_prefixes(mut text: &[u8]) -> &[u8] {
    loop {
        let (word, rest) = first_word(text);
        text = match word {
            [b'[', b'p', b'o', b'd', b'/', .., b']'] => rest,
            b"stdout" | b"stderr" => first_word(rest).1,
            _ if has_shape(word, b"0000-00-00T00:") => rest,
            _ => return text,
        };
    }
}

fn is_not_traffic(text: &[u8]) -> bool {
    // Also with a prefix that we don't know: klog's `I0102 03:04:05.678`, and nginx's error log.
    let starts = std::iter::once(0).chain(memchr::memchr_iter(b' ', text).map(|space| space + 1)).take(4);
    let is_own = |text: &[u8]| {
        has_shape(text, b"0000/00/00 00:00:00 [")
            || matches!(text, [b'I' | b'W' | b'E' | b'F', rest @ ..] if has_shape(rest, b"0000 00:00:00."))
    };
    text.iter().all(|byte| b",;".contains(byte))
        || NOT_TRAFFIC.iter().any(|start| text.starts_with(start.as_bytes()))
        || starts.map(|start| &text[start..]).any(is_own)
}

/// Whether `text` starts as `shape` does, in which `0` stands for any digit.
fn has_shape(text: &[u8], shape: &[u8]) -> bool {
    text.len() >= shape.len()
        && shape
            .iter()
            .zip(text)
            .all(|(wanted, byte)| byte == wanted || (*wanted == b'0' && byte.is_ascii_digit()))
}

fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    let (word, rest) = text.split_at(memchr::memchr2(b' ', b'\t', text).unwrap_or(text.len()));
    (word, rest.trim_ascii_start())
}

pub fn trim(mut text: &[u8]) -> &[u8] {
    loop {
        text = text.trim_ascii();
        let strip =
            |padding: &&str| text.strip_prefix(padding.as_bytes()).or(text.strip_suffix(padding.as_bytes()));
        let Some(shorter) = PADDING.iter().find_map(strip) else { return text };
        text = shorter;
    }
}

pub fn unquoted(text: &[u8]) -> &[u8] {
    let inside = |(open, close): &(&str, &str)| {
        let inside = text.strip_prefix(open.as_bytes())?.strip_suffix(close.as_bytes())?;
        memmem::find(inside, close.as_bytes()).is_none().then_some(inside)
    };
    QUOTES.iter().find_map(inside).map_or(text, trim)
}

fn is_escaped(before: &[u8]) -> bool {
    before.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1
}

/// Undoes nginx's `\xHH`, and Apache's `\"` and `\\`.
fn unescaped(mut text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(text.len());
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    while let Some(&first) = text.first() {
        let escape = match *text {
            [b'\\', b'x', high, low, ..] => {
                digit(high).zip(digit(low)).map(|(high, low)| (high * 16 + low, 4))
            }
            [b'\\', byte @ (b'"' | b'\\'), ..] => Some((byte, 2)),
            _ => None,
        };
        let (byte, length) = escape.unwrap_or((first, 1));
        plain.push(byte);
        text = &text[length..];
    }
    plain
}

/// Drops each escape character, with the colour code that it starts.
fn without_colours(text: &[u8]) -> Vec<u8> {
    let mut pieces = text.split(|byte| *byte == 0x1b);
    let mut plain = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let end = piece.iter().position(u8::is_ascii_alphabetic).filter(|_| piece.starts_with(b"["));
        plain.extend_from_slice(&piece[end.map_or(0, |end| end + 1)..]);
    }
    plain
}
