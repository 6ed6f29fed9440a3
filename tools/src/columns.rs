//! Aligned tables of text.

use crate::text::{Style, Text, escape};

/// One long cell does not push every row's later columns off the screen.
const MAX_WIDTH: usize = 60;

pub type Cell = (Style, String);

pub fn render(head: &[&str], rows: Vec<Vec<Cell>>, text: &mut Text) {
    let head = head.iter().map(|title| (Style::Strong, (*title).to_owned())).collect();
    let rows: Vec<Vec<Cell>> = [head].into_iter().chain(rows).collect();
    let width = |cell: &Cell| escape(&cell.1).chars().count();
    let widest = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(width).filter(|it| *it <= MAX_WIDTH).max()
    };
    let widths = Vec::from_iter((0..rows[0].len()).map(|column| widest(column).unwrap_or_default()));
    for row in &rows {
        for (cell, column) in row.iter().zip(&widths) {
            text.styled(cell.0, &cell.1).plain(" ".repeat(column.saturating_sub(width(cell)) + 2));
        }
        text.end();
    }
}

/// The line under a table.
pub fn total(count: &str, table_version: Option<u64>, text: &mut Text) {
    let version = table_version.map(|version| format!(", in table version {version}")).unwrap_or_default();
    text.styled(Style::Faint, format_args!("{count}{version}.")).end();
}
