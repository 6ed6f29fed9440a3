//! Objects as YAML, with comments on their rules. No text can leave its scalar or its comment.

use std::fmt::Write;

use compiler::convert::api::Object;
use serde_json::{Map, Value};

/// The fields that read best first. The others follow in alphabetical order.
const FIRST: [&str; 15] = [
    "apiVersion",
    "type",
    "group",
    "kind",
    "name",
    "namespace",
    "metadata",
    "parentRefs",
    "hostnames",
    "matches",
    "path",
    "filters",
    "protocol",
    "scheme",
    "mode",
];
/// No field of the API has this name.
const COMMENT: &str = "#";

pub fn documents(objects: &[Object]) -> serde_json::Result<String> {
    let mut out = String::new();
    for object in objects {
        let mut value = serde_json::to_value(object)?;
        for (position, rule) in object.rules().iter().enumerate() {
            if let Some(comment) = &rule.comment {
                value["spec"]["rules"][position][COMMENT] = comment.as_str().into();
            }
        }
        out += "---\n";
        value.as_object().into_iter().for_each(|fields| mapping(fields, 0, false, &mut out));
    }
    Ok(out)
}

/// With `is_item`, the first field follows a dash that is already written.
fn mapping(fields: &Map<String, Value>, indent: usize, is_item: bool, out: &mut String) {
    let mut fields = Vec::from_iter(fields.iter().filter(|(key, _)| *key != COMMENT));
    fields.sort_by_key(|(key, _)| FIRST.iter().position(|first| first == key).unwrap_or(FIRST.len()));
    for (position, (key, value)) in fields.into_iter().enumerate() {
        let margin = if is_item && position == 0 { 0 } else { indent };
        let _ = write!(out, "{:margin$}{key}:", "");
        match value {
            Value::Object(inner) if !inner.is_empty() => {
                out.push('\n');
                mapping(inner, indent + 2, false, out);
            }
            Value::Array(items) if !items.is_empty() => {
                out.push('\n');
                items.iter().for_each(|value| item(value, indent + 2, out));
            }
            other => *out += &format!(" {}\n", scalar(other)),
        }
    }
}

fn item(value: &Value, indent: usize, out: &mut String) {
    if let Some(comment) = value.get(COMMENT).and_then(Value::as_str) {
        let visible = |next: char| {
            if is_printable(next) { next.to_string() } else { next.escape_default().to_string() }
        };
        let _ = writeln!(out, "{:indent$}# {}", "", String::from_iter(comment.chars().map(visible)));
    }
    let _ = write!(out, "{:indent$}- ", "");
    match value {
        Value::Object(fields) if !fields.is_empty() => mapping(fields, indent + 2, true, out),
        other => *out += &format!("{}\n", scalar(other)),
    }
}

fn scalar(value: &Value) -> String {
    let Value::String(text) = value else { return value.to_string() };
    let is_word =
        ["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&&*text.to_lowercase());
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-._".contains(&byte));
    if is_plain && !is_word {
        return text.clone();
    }
    if text.chars().all(is_printable) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let escaped = text.chars().map(|next| match next {
        '"' | '\\' | '\n' => next.escape_default().to_string(),
        _ if is_printable(next) => next.to_string(),
        _ => format!("\\U{:08X}", u32::from(next)),
    });
    format!("\"{}\"", String::from_iter(escaped))
}

fn is_printable(character: char) -> bool {
    matches!(character, ' '..='~')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_stays_text() {
        let rule = json!({"#": "a\nkind: B\u{2028}", "value": "é\n\"", "type": "no", "name": "1e3", "path": "it's: #"});
        let mut out = String::new();
        item(&rule, 0, &mut out);
        let lines = [
            r"# a\nkind: B\u{2028}",
            "- type: 'no'",
            "  name: '1e3'",
            "  path: 'it''s: #'",
            r#"  value: "\U000000E9\n\"""#,
        ];
        assert_eq!(Vec::from_iter(out.lines()), lines);
    }
}
