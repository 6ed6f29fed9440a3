//! A list saved as a table. A URL may hold a comma, so only a row of column names says that commas part cells.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::line::{self, Line, ParseError};
use super::request::{Parts, Scheme};

/// Reads a file's lines as a list or a log, and as rows once it has accepted a header.
pub struct LineReader {
    /// One for each separator. Building one costs far more than reading a row.
    readers: [Reader; 3],
    columns: Option<Columns>,
}

#[derive(Clone, Copy)]
struct Columns {
    reader: usize,
    url: usize,
    method: Option<usize>,
    host: Option<usize>,
    scheme: Option<usize>,
}

impl LineReader {
    pub fn new() -> Self {
        let readers = b",;\t".map(|separator| ReaderBuilder::new().delimiter(separator).build());
        Self { readers, columns: None }
    }

    /// Whether the line names several columns, one of which is for URLs. If so, later lines are its rows.
    pub fn accept_header(&mut self, text: &[u8]) -> bool {
        let named = self.named_by(text);
        self.columns = named.or(self.columns);
        named.is_some()
    }

    pub fn read<'a>(&mut self, text: &'a [u8]) -> Line<'a> {
        let Some(columns) = self.columns else { return line::read(text) };
        if matches!(line::read(text), Line::Ignored) || self.named_by(text).is_some() {
            return Line::Ignored;
        }
        let cells = cells(&mut self.readers[columns.reader], text);
        let cell =
            |column: Option<usize>| cells.get(column?).map(Vec::as_slice).filter(|cell| !cell.is_empty());
        let parts =
            cell(Some(columns.url)).ok_or(ParseError::Unknown).and_then(line::listed).map(|parts| Parts {
                method: cell(columns.method)
                    .map_or(parts.method, |method| method.to_ascii_uppercase().into()),
                scheme: parts.scheme.or(cell(columns.scheme).and_then(Scheme::named)),
                host: parts.host.or(cell(columns.host).map(Into::into)),
                target: parts.target,
            });
        parts.map(Parts::into_owned).into()
    }

    fn named_by(&mut self, text: &[u8]) -> Option<Columns> {
        self.readers.iter_mut().enumerate().find_map(|(position, reader)| {
            let cells = Some(cells(reader, text)).filter(|cells| cells.len() > 1)?;
            let column = |names: &[&str]| {
                names
                    .iter()
                    .find_map(|name| cells.iter().position(|cell| cell.eq_ignore_ascii_case(name.as_bytes())))
            };
            Some(Columns {
                reader: position,
                url: column(&["url", "target", "request_uri", "uri", "path"])?,
                method: column(&["method", "request_method"]),
                host: column(&["host", "vhost"]),
                scheme: column(&["scheme"]),
            })
        })
    }
}

fn cells(reader: &mut Reader, mut text: &[u8]) -> Vec<Vec<u8>> {
    reader.reset();
    let (mut cells, mut cell, mut length) = (Vec::new(), vec![0; text.len() + 1], 0);
    loop {
        let (result, read, written) = reader.read_field(text, &mut cell[length..]);
        (text, length) = (&text[read..], length + written);
        match result {
            ReadFieldResult::InputEmpty => {}
            ReadFieldResult::Field { .. } => {
                cells.push(line::unquoted(line::trim(&cell[..std::mem::take(&mut length)])).to_vec());
            }
            ReadFieldResult::OutputFull | ReadFieldResult::End => return cells,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_cell_may_hold_separators_and_quotes() {
        let found = cells(&mut Reader::new(), br#""a ""b"", c",5" disk, /d ,"#);
        assert_eq!(found, [&br#"a "b", c"#[..], br#"5" disk"#, b"/d", b""]);
    }
}
