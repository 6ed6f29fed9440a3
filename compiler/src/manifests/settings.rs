//! A file of settings: one YAML or JSON document, read as manifests are.

use foldhash::HashSet;
use granit_parser::Event;
use postern_core::spec::SourceLocation;
use serde::de::DeserializeOwned;

use super::decode::Decoder;
use super::tree::{Node, Reader, Value};
use super::{ParseError, encoding};
use crate::diagnostic::quoted;
use crate::{Code, Diagnostic};

/// `fix` is for a value that `T` refuses.
pub fn parse<T: DeserializeOwned>(
    file: &str,
    bytes: Vec<u8>,
    fix: &'static str,
) -> Result<T, Box<Diagnostic>> {
    encoding::decode(&bytes).and_then(|text| read(&text, fix)).map_err(|ParseError { line, cause, fix }| {
        Box::new(
            Diagnostic::new(Code::BrokenFile, cause, fix)
                .at(Some(SourceLocation { file: file.into(), line })),
        )
    })
}

fn read<T: DeserializeOwned>(text: &str, fix: &'static str) -> Result<T, ParseError> {
    let (mut reader, mut documents) = (Reader::new(text, 0), Vec::new());
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => break,
            (Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd, _) => {}
            token => documents.push(reader.node(token, 0)?),
        }
    }
    documents.retain(|document| !matches!(document.value, Value::Null));
    match &documents[..] {
        [] => Err(ParseError::new(1, "the file is empty", fix)),
        [root] => {
            refuse_repeats(root)?;
            T::deserialize(Decoder(root)).map_err(|error| error.in_settings(root, fix))
        }
        [_, second, ..] => {
            Err(ParseError::new(second.line as usize, "this is a second document", "merge the two"))
        }
    }
}

fn refuse_repeats(node: &Node) -> Result<(), ParseError> {
    let mut names = HashSet::default();
    for (key, value) in node.pairs() {
        if let Some(name) = key.text().filter(|name| !names.insert(*name)) {
            return Err(ParseError::new(
                key.line as usize,
                format!("{} is given twice", quoted(name)),
                "keep one",
            ));
        }
        refuse_repeats(value)?;
    }
    node.items().iter().try_for_each(refuse_repeats)
}
