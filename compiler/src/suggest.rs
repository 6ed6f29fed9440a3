//! Finds the name that a misspelt one was meant to be.

/// The closest of `names`, if it is close enough to be a slip.
pub(crate) fn nearest<'a>(written: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.to_ascii_lowercase().replace('_', "-");
    let tolerance = (written.len() / 4).clamp(1, 3);
    let similar = names.filter(|name| name.len().abs_diff(written.len()) <= tolerance);
    let (edits, name) = similar.map(|name| (strsim::levenshtein(&written, name), name)).min()?;
    (edits <= tolerance).then_some(name)
}
