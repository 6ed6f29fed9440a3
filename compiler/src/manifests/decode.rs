//! A serde deserializer over a tree. Its errors have a line and a field path, and never a value.
//!
//! A scalar takes the type of its field, so `https-redirect: true` and `number: "80"` both work.

use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Expected, MapAccess, SeqAccess, Unexpected, Visitor};

use super::ParseError;
use super::tree::{Node, Pair, Value};
use crate::objects::Kind;

#[derive(Clone, Copy)]
pub(super) struct Decoder<'n>(pub &'n Node<'n>);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Error {
    message: String,
    line: Option<u32>,
    path: String,
}

impl Error {
    pub fn broken(self, kind: Kind, object: &Node) -> ParseError {
        let line = self.line.unwrap_or(object.line) as usize;
        let cause = format!("{}{}: {}", kind.name(), self.path, self.message);
        ParseError::new(line, cause, "correct the field; `kubectl explain` shows its shape")
    }

    /// For a file that is one value, and no object.
    pub fn in_settings(self, root: &Node, fix: &'static str) -> ParseError {
        let cause = match self.path.strip_prefix('.') {
            Some(path) => format!("{path}: {}", self.message),
            None => self.message,
        };
        ParseError::new(self.line.unwrap_or(root.line) as usize, cause, fix)
    }

    fn expected(what: &str) -> Self {
        de::Error::custom(format_args!("expected {what}"))
    }

    fn inside(self, step: fmt::Arguments, line: u32) -> Self {
        Self { path: format!("{step}{}", self.path), line: self.line.or(Some(line)), ..self }
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { message: message.to_string(), line: None, path: String::new() }
    }

    fn invalid_type(_: Unexpected, expected: &dyn Expected) -> Self {
        Self::expected(&expected.to_string())
    }

    fn invalid_value(_: Unexpected, expected: &dyn Expected) -> Self {
        Self::expected(&expected.to_string())
    }
}

impl<'de> Deserializer<'de> for Decoder<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Value::Mapping(_) = self.0.value {
            return visitor.visit_map(Pairs::new(self.0, true)?);
        }
        visitor.visit_str(self.0.text().ok_or_else(|| Error::expected("a string"))?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(
            self.0
                .text()
                .and_then(super::json::boolean)
                .ok_or_else(|| Error::expected("`true` or `false`"))?,
        )
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        // Kubernetes would read a leading zero as octal, which is seldom what was meant.
        let text = self.0.text().filter(|text| *text == "0" || !text.starts_with('0'));
        let number = text.and_then(|text| text.strip_suffix(".0").unwrap_or(text).parse().ok());
        visitor.visit_i32(number.ok_or_else(|| Error::expected("a whole number with no leading zero"))?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if matches!(self.0.value, Value::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Value::Sequence(items) = &self.0.value else { return Err(Error::expected("a list")) };
        visitor.visit_seq(Items(items.iter().enumerate()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Pairs::new(self.0, false)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Pairs::new(self.0, true)?)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct enum identifier
    }
}

struct Items<'n>(std::iter::Enumerate<std::slice::Iter<'n, Node<'n>>>);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        let Some((position, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(Decoder(item))
            .map(Some)
            .map_err(|error| error.inside(format_args!("[{position}]"), item.line))
    }
}

struct Pairs<'n> {
    rest: std::slice::Iter<'n, Pair<'n>>,
    current: Option<&'n Pair<'n>>,
    /// Templates leave keys with nothing after them, and Kubernetes reads such a field as absent.
    skip_null: bool,
}

impl<'n> Pairs<'n> {
    fn new(node: &'n Node<'n>, skip_null: bool) -> Result<Self, Error> {
        let Value::Mapping(pairs) = &node.value else { return Err(Error::expected("a mapping")) };
        Ok(Self { rest: pairs.iter(), current: None, skip_null })
    }
}

impl<'de> MapAccess<'de> for Pairs<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.current = self.rest.find(|(_, value)| !(self.skip_null && matches!(value.value, Value::Null)));
        let Some((key, _)) = self.current else { return Ok(None) };
        // `{{ .Values.name }}` is valid YAML: a mapping whose key is a mapping.
        let name = key
            .text()
            .ok_or_else(|| Error::expected("a name as the key; is this a template that was not rendered?"))?;
        seed.deserialize(StrDeserializer::new(name))
            .map(Some)
            .map_err(|error| Error { line: Some(key.line), ..error })
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (key, value) = self.current.ok_or_else(|| Error::expected("a key"))?;
        let name = key.text().unwrap_or_default();
        seed.deserialize(Decoder(value)).map_err(|error| error.inside(format_args!(".{name}"), key.line))
    }
}
