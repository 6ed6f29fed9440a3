//! The line of a file that a diagnostic points at, with nothing in it that might be a secret.
//!
//! One line may hold a whole object, a header rule or a comment, so only what is known to be harmless is shown.

use compiler::{Diagnostic, Field, manifests};
use foldhash::HashMap;
use postern_core::spec::Name;

const MAX_CHARACTERS: usize = 160;
const HIDDEN: &str = "...";
/// The fields whose values say where requests go.
const HARMLESS: &[&str] = &[
    "apiVersion",
    "kind",
    "ingressClassName",
    "host",
    "hosts",
    "secretName",
    "http",
    "paths",
    "path",
    "pathType",
    "backend",
    "defaultBackend",
    "service",
    "name",
    "port",
    "number",
    "gatewayClassName",
    "listeners",
    "protocol",
    "hostname",
    "hostnames",
    "parentRefs",
    "sectionName",
    "namespace",
    "matches",
    "method",
    "filters",
    "type",
    "backendRefs",
    "weight",
];

/// Reads each file once.
#[derive(Default)]
pub struct Excerpts(HashMap<Name, Vec<String>>);

impl Excerpts {
    pub fn of(&mut self, diagnostic: &Diagnostic) -> Option<String> {
        // Without an object the file is broken, and the line may be anything.
        let place = diagnostic.place.as_ref().filter(|_| diagnostic.object.is_some())?;
        let lines = self.0.entry(place.file.clone()).or_insert_with(|| read(&place.file).unwrap_or_default());
        let line = lines.get((place.line as usize).checked_sub(1)?)?;
        let line = line.split_once(" #").map_or(&**line, |(before, _)| before);
        let line = line.split_once("\t#").map_or(line, |(before, _)| before).trim_end();
        let shown = match &diagnostic.field {
            Some(Field::Annotation(key)) => entry(line, key, &diagnostic.cause),
            Some(Field::Other(key)) if !is_harmless(line) => entry(line, key, ""),
            _ => is_harmless(line).then(|| line.to_owned()),
        };
        shown.filter(|shown| shown.chars().count() <= MAX_CHARACTERS)
    }
}

/// A pipe cannot be read again.
fn read(file: &str) -> Option<Vec<String>> {
    std::fs::metadata(file).ok().filter(std::fs::Metadata::is_file)?;
    let text = manifests::text(std::fs::read(file).ok()?)?;
    Some(text.replace("\r\n", "\n").split(['\n', '\r']).map(str::to_owned).collect())
}

/// A line that starts with `key`. Its value stays only if it is a switch, or `cause` quotes it anyway.
fn entry(line: &str, key: &str, cause: &str) -> Option<String> {
    let after_key = line.trim_start_matches([' ', '\t', '-', '"', '\'']).strip_prefix(key)?;
    let value = after_key.trim_start_matches(['"', '\'']).strip_prefix(':')?;
    let bare = value.trim().trim_end_matches(',').trim_matches(['"', '\'']);
    Some(match matches!(bare, "" | "true" | "false") || cause.contains(&format!("`{bare}`")) {
        true => line.to_owned(),
        false => format!("{} {HIDDEN}", &line[..line.len() - value.len()]),
    })
}

/// Whether the line starts with a key, has only harmless ones, and does not run on into another object.
fn is_harmless(line: &str) -> bool {
    let Some((first, _)) = line.trim_start_matches([' ', '\t', '-', '{']).split_once(':') else {
        return false;
    };
    let is_key = |word: &str| {
        let word = word.trim_matches(['"', '\'']);
        // A header has a `value` too.
        HARMLESS.contains(&word) || (word == "value" && matches!(first, "path" | "matches"))
    };
    let mut before_colons = line.split(':').rev().skip(1);
    is_key(first)
        && before_colons.all(|text| text.rsplit([' ', '\t', '{', '[', ',']).next().is_some_and(is_key))
        && line.matches('}').count() <= line.matches('{').count()
}
