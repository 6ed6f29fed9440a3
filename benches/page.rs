//! Puts a benchmark's figures into the manual.

use std::fs;

use anyhow::{Context, Result};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/performance.md");

/// Replaces what stands between `<!-- name -->` and `<!-- /name -->`.
pub fn replace(name: &str, text: &str) -> Result<()> {
    let (page, start, end) =
        (fs::read_to_string(PAGE)?, format!("<!-- {name} -->"), format!("<!-- /{name} -->"));
    let parts = page.split_once(&start).and_then(|(before, rest)| Some((before, rest.split_once(&end)?.1)));
    let (before, after) = parts.with_context(|| format!("{PAGE} lacks the markers {start} and {end}"))?;
    Ok(fs::write(PAGE, format!("{before}{start}\n\n{text}\n{end}{after}"))?)
}
