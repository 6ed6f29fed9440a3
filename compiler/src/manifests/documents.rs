//! Finds the objects in a file: in documents, in lists, and in JSON values that follow one another.

use granit_parser::Event;
use serde::de::IgnoredAny;

use super::encoding::line_after;
use super::tree::{Node, Reader, Token, Value, merge};
use super::{Manifest, ParseError, object};

pub(super) fn read(text: &str, manifest: &mut Manifest) -> Result<(), ParseError> {
    let mut lines_before = 0;
    for part in json_values(text).unwrap_or_else(|| vec![text]) {
        stream(&mut Reader::new(part, lines_before), manifest)?;
        lines_before += line_after(part.as_bytes()) - 1;
    }
    manifest.objects.shrink_to_fit();
    Ok(())
}

/// `jq` prints values with nothing between them, which is not YAML.
fn json_values(text: &str) -> Option<Vec<&str>> {
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while let Some(value) = values.next() {
        value.ok()?;
        parts.push(&text[start..values.byte_offset()]);
        start = values.byte_offset();
    }
    Some(parts)
}

fn stream(reader: &mut Reader, manifest: &mut Manifest) -> Result<(), ParseError> {
    loop {
        reader.start_object();
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(()),
            (Event::StreamStart | Event::DocumentStart(..), _) => {}
            (Event::DocumentEnd, _) => reader.end_document(),
            (Event::MappingStart(..), line) => document(reader, line, manifest)?,
            (Event::SequenceStart(..), _) => {
                // A sequence of something else, such as a JSON patch, is not for us.
                items(reader, |item| {
                    if object::has_kind(&item) { object::read(&item, None, manifest) } else { Ok(()) }
                })?;
            }
            token => object::read(&reader.node(token, 0)?, None, manifest)?,
        }
    }
}

/// Reads a top-level mapping. Its `items` are decoded as they come, before its `kind` may be known: kubectl
/// sorts the keys.
fn document<'a>(reader: &mut Reader<'a>, line: usize, manifest: &mut Manifest) -> Result<(), ParseError> {
    let mut pairs: Vec<(Node<'a>, Node<'a>)> = Vec::new();
    let mut listed = Manifest { file: manifest.file.clone(), detail: manifest.detail, ..Manifest::default() };
    let mut without_kind = Vec::new();
    loop {
        let key = match reader.next()? {
            (Event::MappingEnd, _) => break,
            token => reader.node(token, 1)?,
        };
        let token: Token = reader.next()?;
        if key.text() != Some("items") || !matches!(token.0, Event::SequenceStart(_, 0, _)) {
            pairs.push((key, reader.node(token, 1)?));
            continue;
        }
        // The API server's own lists name the kind once, and first.
        let header = Node { line: key.line, is_plain: false, value: Value::Mapping(pairs.as_slice().into()) };
        let implied = object::item_type(&header);
        items(reader, |item| {
            if implied.is_none() && !object::has_kind(&item) {
                without_kind.push(item);
                return Ok(());
            }
            object::read(&item, implied, &mut listed)
        })?;
    }
    let root = Node { line: line.try_into().unwrap_or(u32::MAX), is_plain: false, value: merge(pairs)? };
    if object::is_list(&root) {
        manifest.objects.append(&mut listed.objects);
        manifest.whole.append(&mut listed.whole);
        manifest.diagnostics.append(&mut listed.diagnostics);
        without_kind.iter().try_for_each(|item| object::read(item, object::item_type(&root), manifest))?;
    } else if !listed.objects.is_empty() && !object::has_kind(&root) {
        return Err(ParseError::new(
            line,
            "this list has no `kind`, so it may be cut short",
            "add `kind: List`",
        ));
    }
    object::read(&root, None, manifest)
}

fn items<'a>(
    reader: &mut Reader<'a>,
    mut each: impl FnMut(Node<'a>) -> Result<(), ParseError>,
) -> Result<(), ParseError> {
    loop {
        reader.start_object();
        match reader.next()? {
            (Event::SequenceEnd, _) => return Ok(()),
            token => each(reader.node(token, 2)?)?,
        }
    }
}
