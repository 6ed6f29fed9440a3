//! A tree as JSON, with the types that kubectl would give its scalars.

use serde_json::{Number, Value as Json};

use super::tree::{Node, Value};

pub(super) fn of(node: &Node) -> Json {
    match &node.value {
        Value::Null => Json::Null,
        Value::Scalar(text) if node.is_plain => plain(text),
        Value::Scalar(text) => text.as_ref().into(),
        Value::Sequence(items) => items.iter().map(of).collect(),
        Value::Mapping(pairs) => Json::Object(
            pairs.iter().filter_map(|(key, value)| Some((key.text()?.to_owned(), of(value)))).collect(),
        ),
    }
}

/// Kubernetes reads YAML 1.1, in which `on` is a boolean and `0644` is octal.
pub(super) fn boolean(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "true" | "yes" | "y" | "on" => Some(true),
        "false" | "no" | "n" | "off" => Some(false),
        _ => None,
    }
}

fn plain(text: &str) -> Json {
    let octal =
        text.strip_prefix('0').and_then(|digits| u64::from_str_radix(digits.trim_start_matches('o'), 8).ok());
    let number = octal.map(Number::from).or_else(|| text.parse().ok());
    boolean(text).map(Json::Bool).or(number.map(Json::Number)).unwrap_or_else(|| text.into())
}
