//! Manifest files as people have them: YAML or JSON, in any usual encoding, among kinds that aren't managed.
//!
//! A file is taken whole or not at all. Only one object's tree is in memory at a time, even in a `List`.

mod decode;
mod documents;
mod encoding;
mod fields;
mod gateway_fields;
mod json;
mod object;
pub mod settings;
mod tree;

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use postern_core::spec::{Name, SourceLocation};

use crate::objects::{Kind, Object};
use crate::{Code, Diagnostic, Store};

pub const MAX_FILE_BYTES: u64 = 1 << 30;

/// The objects of one file.
#[derive(Debug, Default)]
pub struct Manifest {
    pub file: Name,
    /// Each with its line.
    pub objects: Vec<(Object, u32)>,
    /// Errors that spoil no more than one object.
    pub diagnostics: Vec<Arc<Diagnostic>>,
    pub whole: Vec<serde_json::Value>,
    pub detail: Detail,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    #[default]
    Trimmed,
    /// Also keep every object but Secrets as JSON, whatever its kind.
    Whole,
}

impl Manifest {
    pub fn parse(file: &str, bytes: Vec<u8>) -> Result<Self, Box<Diagnostic>> {
        Self::parse_in(Detail::Trimmed, file, bytes)
    }

    pub fn parse_in(detail: Detail, file: &str, bytes: Vec<u8>) -> Result<Self, Box<Diagnostic>> {
        let mut manifest = Self { file: file.into(), detail, ..Self::default() };
        let is_template = |line: &[u8]| {
            line.trim_ascii_start().starts_with(b"{{") || line.windows(4).any(|part| part == b": {{")
        };
        let has_template = bytes.split(|byte| *byte == b'\n').take(200).any(is_template);
        match encoding::decode(&bytes).and_then(|text| documents::read(&text, &mut manifest)) {
            Ok(()) => Ok(manifest),
            Err(ParseError { line, cause, fix }) => {
                let place = SourceLocation { file: manifest.file, line };
                let fix = if has_template {
                    "if it is a Helm template, give the output of `helm template` instead"
                } else {
                    fix
                };
                Err(Box::new(Diagnostic::new(Code::BrokenFile, cause, fix).at(Some(place))))
            }
        }
    }
}

/// Makes the store hold exactly these files' objects. Of two with one name the later wins, as with kubectl.
pub fn fill(store: &mut Store, manifests: &[Arc<Manifest>]) {
    let mut diagnostics: Vec<_> =
        manifests.iter().flat_map(|manifest| &manifest.diagnostics).cloned().collect();
    let mut winners = HashMap::with_capacity(manifests.iter().map(|manifest| manifest.objects.len()).sum());
    for manifest in manifests.iter().rev() {
        for (object, line) in manifest.objects.iter().rev() {
            match winners.entry((object.kind(), object.key())) {
                Entry::Vacant(free) => {
                    free.insert((&manifest.file, *line));
                    store.insert(object.clone());
                }
                Entry::Occupied(winner) => {
                    let (file, winning_line) = winner.get();
                    let cause =
                        format!("it is defined again at {file}:{winning_line}, so this one is unused");
                    let place = SourceLocation { file: manifest.file.clone(), line: *line };
                    let diagnostic =
                        Diagnostic::new(Code::DuplicateObject, cause, "remove or rename one of the two");
                    diagnostics.push(Arc::new(diagnostic.about(object.reference()).at(Some(place))));
                }
            }
        }
    }
    for kind in Kind::ALL {
        store.retain(kind, |key| winners.contains_key(&(kind, key.clone())));
    }
    store.set_source_diagnostics(diagnostics);
}

/// A file's text, with the lines that its places count.
pub fn text(bytes: Vec<u8>) -> Option<String> {
    encoding::decode(&bytes).ok().map(String::from)
}

/// Why a file cannot be used. It never quotes a value, which might be a Secret's.
#[derive(Debug)]
struct ParseError {
    line: u32,
    cause: String,
    fix: &'static str,
}

impl ParseError {
    fn new(line: usize, cause: impl Into<String>, fix: &'static str) -> Self {
        Self { line: line.try_into().unwrap_or(u32::MAX), cause: cause.into(), fix }
    }
}
