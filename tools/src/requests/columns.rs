//! A list saved as a table. A URL may hold a comma, so only a row of column names says that commas part cells.

use super::line::{self, Fault, Line};
use super::request::{Parts, Scheme};

pub struct Columns {
    separator: u8,
    url: usize,
    method: Option<usize>,
    host: Option<usize>,
    scheme: Option<usize>,
}

impl Columns {
    /// `None` unless the line names several columns, one of which is for URLs.
    pub fn named_by(text: &[u8]) -> Option<Self> {
        b",;\t".iter().find_map(|&separator| {
            let cells = Some(cells(text, separator)).filter(|cells| cells.len() > 1)?;
            let column = |names: &[&str]| {
                names
                    .iter()
                    .find_map(|name| cells.iter().position(|cell| cell.eq_ignore_ascii_case(name.as_bytes())))
            };
            Some(Self {
                separator,
                url: column(&["url", "target", "request_uri", "uri", "path"])?,
                method: column(&["method", "request_method"]),
                host: column(&["host", "vhost"]),
                scheme: column(&["scheme"]),
            })
        })
    }

    pub fn read(&self, text: &[u8]) -> Line<'static> {
        let cells = cells(text, self.separator);
        let cell = |column: Option<usize>| cells.get(column?).copied().filter(|cell| !cell.is_empty());
        if matches!(line::read(text), Line::Ignored) || Self::named_by(text).is_some() {
            return Line::Ignored;
        }
        let parts = cell(Some(self.url)).ok_or(Fault::Unknown).and_then(line::listed).map(|parts| Parts {
            method: cell(self.method).map_or(parts.method, |method| method.to_ascii_uppercase().into()),
            scheme: parts.scheme.or(cell(self.scheme).and_then(Scheme::named)),
            host: parts.host.or(cell(self.host).map(Into::into)),
            target: parts.target,
        });
        parts.map(Parts::into_owned).into()
    }
}

fn cells(text: &[u8], separator: u8) -> Vec<&[u8]> {
    let mut is_quoted = false;
    let cells = text.split(|&byte| {
        is_quoted ^= byte == b'"';
        byte == separator && !is_quoted
    });
    cells.map(|cell| line::unquoted(line::trim(cell))).collect()
}
