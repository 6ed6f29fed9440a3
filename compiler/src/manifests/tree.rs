//! YAML events to small trees that remember their lines, with aliases and merge keys resolved.
//!
//! An alias shares its anchor's tree, and is charged for all of it, so an expansion bomb is refused before
//! anything is expanded.

use std::borrow::Cow;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::ParseError;

const MAX_DEPTH: usize = 128;
const MAX_OBJECT_NODES: usize = 4_000_000;
const MAX_ALIASED_BYTES: usize = 256 << 20;
/// What a node counts for, beside its text, when it is aliased.
const NODE_BYTES: usize = 16;

#[derive(Clone)]
pub(super) struct Node<'a> {
    pub line: u32,
    /// It is a scalar without quotes or a tag, so it may be a number or a boolean.
    pub is_plain: bool,
    pub value: Value<'a>,
}

#[derive(Clone)]
pub(super) enum Value<'a> {
    Null,
    /// The field that it lands in decides whether it is a string, a number or a boolean.
    Scalar(Cow<'a, str>),
    Sequence(Rc<[Node<'a>]>),
    Mapping(Rc<[Pair<'a>]>),
}

pub(super) type Pair<'a> = (Node<'a>, Node<'a>);

impl<'a> Node<'a> {
    pub fn text(&self) -> Option<&str> {
        if let Value::Scalar(text) = &self.value { Some(text) } else { None }
    }

    pub fn items(&self) -> &[Self] {
        if let Value::Sequence(items) = &self.value { items } else { &[] }
    }

    pub fn pairs(&self) -> &[Pair<'a>] {
        if let Value::Mapping(pairs) = &self.value { pairs } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.pairs().iter().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }
}

/// An event and its line.
pub(super) type Token<'a> = (Event<'a>, usize);

pub(super) struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    lines_before: usize,
    anchors: HashMap<usize, Anchored<'a>>,
    aliased_bytes: usize,
    /// The size of all that has been read, with aliases expanded.
    bytes: usize,
    deepest: usize,
    object_nodes: usize,
}

struct Anchored<'a> {
    node: Node<'a>,
    bytes: usize,
    height: usize,
}

impl<'a> Reader<'a> {
    /// `text` starts after `lines_before` lines of its file.
    pub fn new(text: &'a str, lines_before: usize) -> Self {
        let options = granit_parser::options! { emit_comments: false };
        let (parser, anchors) = (Parser::new_from_str_with_options(text, options), HashMap::default());
        Self { parser, lines_before, anchors, aliased_bytes: 0, bytes: 0, deepest: 0, object_nodes: 0 }
    }

    pub fn next(&mut self) -> Result<Token<'a>, ParseError> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.lines_before + span.start.line())),
            Some(Err(error)) => Err(ParseError::new(
                self.lines_before + error.marker().line(),
                format!("this is not valid YAML or JSON: {}", error.info()),
                "check the indentation, quotes and brackets near this line",
            )),
            None => Ok((Event::StreamEnd, self.lines_before)),
        }
    }

    /// Starts the count towards [`MAX_OBJECT_NODES`] again.
    pub fn start_object(&mut self) {
        self.object_nodes = 0;
    }

    pub fn end_document(&mut self) {
        self.anchors.clear();
    }

    /// Reads the rest of the node that starts with `token`.
    pub fn node(&mut self, (event, line): Token<'a>, depth: usize) -> Result<Node<'a>, ParseError> {
        self.object_nodes += 1;
        if self.object_nodes > MAX_OBJECT_NODES {
            return Err(ParseError::new(
                line,
                format!("one object has more than {MAX_OBJECT_NODES} values"),
                "split it",
            ));
        }
        let (anchor, bytes_before) = (event.anchor_id(), self.bytes);
        let deepest_before = std::mem::take(&mut self.deepest);
        self.reach(depth, line)?;
        self.bytes += NODE_BYTES;
        let mut is_plain = matches!(event, Event::Scalar(_, ScalarStyle::Plain, _, None));
        let value = match event {
            Event::Alias(anchor) => {
                is_plain = self.anchors.get(&anchor).is_some_and(|anchored| anchored.node.is_plain);
                self.alias(anchor, depth, line)?
            }
            Event::Scalar(text, ScalarStyle::Plain, _, None)
                if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") =>
            {
                Value::Null
            }
            Event::Scalar(text, ..) => {
                self.bytes += text.len();
                Value::Scalar(text)
            }
            Event::SequenceStart(..) => self.sequence(depth)?,
            Event::MappingStart(..) => self.mapping(depth)?,
            _ => return Err(ParseError::new(line, "the document ends too soon", "complete it")),
        };
        let node = Node { line: line.try_into().unwrap_or(u32::MAX), is_plain, value };
        if let Some(anchor) = anchor {
            let (bytes, height) = (self.bytes - bytes_before, self.deepest - depth);
            self.anchors.insert(anchor, Anchored { node: node.clone(), bytes, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    fn reach(&mut self, depth: usize, line: usize) -> Result<(), ParseError> {
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            return Err(ParseError::new(
                line,
                format!("values are nested more than {MAX_DEPTH} deep"),
                "flatten them",
            ));
        }
        Ok(())
    }

    fn alias(&mut self, anchor: usize, depth: usize, line: usize) -> Result<Value<'a>, ParseError> {
        let Some(Anchored { node, bytes, height }) = self.anchors.get(&anchor) else {
            return Err(ParseError::new(line, "this alias is inside its own anchor", "write the value out"));
        };
        let (value, height) = (node.value.clone(), *height);
        self.bytes += bytes;
        self.aliased_bytes += bytes;
        if self.aliased_bytes > MAX_ALIASED_BYTES {
            let cause = format!("aliases expand to more than {} MiB", MAX_ALIASED_BYTES >> 20);
            return Err(ParseError::new(line, cause, "use fewer aliases, or split the file"));
        }
        self.reach(depth + height, line)?;
        Ok(value)
    }

    fn sequence(&mut self, depth: usize) -> Result<Value<'a>, ParseError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::Sequence(items.into())),
                token => items.push(self.node(token, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value<'a>, ParseError> {
        let mut pairs = Vec::new();
        loop {
            let key = match self.next()? {
                (Event::MappingEnd, _) => return merge(pairs),
                token => self.node(token, depth + 1)?,
            };
            let token = self.next()?;
            pairs.push((key, self.node(token, depth + 1)?));
        }
    }
}

/// Makes a mapping, replacing each `<<` with the pairs that it brings and the mapping lacks.
pub(super) fn merge(pairs: Vec<Pair<'_>>) -> Result<Value<'_>, ParseError> {
    let is_merge = |(key, _): &&Pair| key.text() == Some("<<");
    if !pairs.iter().any(|pair| is_merge(&pair)) {
        return Ok(Value::Mapping(pairs.into()));
    }
    let mut merged: Vec<&Pair> = pairs.iter().filter(|pair| !is_merge(pair)).collect();
    let mut taken: HashSet<_> = merged.iter().map(|(key, _)| key.text()).collect();
    for (_, value) in pairs.iter().filter(is_merge) {
        let sources =
            if let Value::Sequence(items) = &value.value { items } else { std::slice::from_ref(value) };
        for source in sources {
            if !matches!(source.value, Value::Mapping(_)) {
                return Err(ParseError::new(
                    source.line as usize,
                    "`<<` is given something other than a mapping",
                    "merge a mapping",
                ));
            }
            merged.extend(source.pairs().iter().filter(|(key, _)| taken.insert(key.text())));
        }
    }
    Ok(Value::Mapping(merged.into_iter().cloned().collect()))
}
