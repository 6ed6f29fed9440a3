//! Finds the name that a misspelt one was meant to be.

/// The closest of `names`, if it is close enough to be a slip.
pub(crate) fn nearest<'a>(written: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.to_ascii_lowercase().replace('_', "-");
    let tolerance = (written.len() / 4).clamp(1, 3);
    let similar = names.filter(|name| name.len().abs_diff(written.len()) <= tolerance);
    let (edits, name) = similar.map(|name| (distance(written.as_bytes(), name.as_bytes()), name)).min()?;
    (edits <= tolerance).then_some(name)
}

/// Levenshtein's.
fn distance(one: &[u8], other: &[u8]) -> usize {
    let mut row: Vec<usize> = (0..=other.len()).collect();
    for (done, byte) in one.iter().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], done + 1);
        for (column, wanted) in other.iter().enumerate() {
            let best = (diagonal + usize::from(byte != wanted)).min(row[column] + 1).min(row[column + 1] + 1);
            diagonal = std::mem::replace(&mut row[column + 1], best);
        }
    }
    row[other.len()]
}
