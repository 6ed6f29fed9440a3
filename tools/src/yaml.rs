//! Objects as YAML, with comments on their rules. No text can leave its scalar or its comment.

use compiler::convert::Manifest;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;
use serde_saphyr::{CommentPosition, Commented, ser_options};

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

pub fn documents(objects: &[Manifest]) -> anyhow::Result<String> {
    let mut out = String::new();
    for object in objects {
        let mut value = serde_json::to_value(object)?;
        for (position, rule) in object.rules().iter().enumerate() {
            if let Some(comment) = &rule.comment {
                value["spec"]["rules"][position][COMMENT] = (**comment).into();
            }
        }
        out += "---\n";
        out += &document(&value)?;
    }
    Ok(out)
}

pub(crate) fn document(value: &Value) -> anyhow::Result<String> {
    let options = ser_options! {
        compact_list_indent: false,
        prefer_block_scalars: false,
        comment_position: CommentPosition::Above,
    };
    Ok(serde_saphyr::to_string_with_options(&Readable(value), options)?)
}

/// A value with its fields in reading order, and its comment inside the first of them.
struct Readable<'a>(&'a Value);

impl Serialize for Readable<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = match self.0 {
            Value::Object(fields) => fields,
            Value::Array(items) => return serializer.collect_seq(items.iter().map(Readable)),
            scalar => return scalar.serialize(serializer),
        };
        let mut comment = fields.get(COMMENT).and_then(Value::as_str);
        let mut fields = Vec::from_iter(fields.iter().filter(|(key, _)| *key != COMMENT));
        fields.sort_by_key(|(key, _)| FIRST.iter().position(|first| first == key).unwrap_or(FIRST.len()));
        let mut map = serializer.serialize_map(Some(fields.len()))?;
        for (key, value) in fields {
            match comment.take() {
                Some(comment) => map.serialize_entry(key, &Commented(Readable(value), visible(comment)))?,
                None => map.serialize_entry(key, &Readable(value))?,
            }
        }
        map.end()
    }
}

/// A comment may hold a client's text, which must not hide from a reviewer.
fn visible(comment: &str) -> String {
    let shown = |next: char| match next {
        ' '..='~' => next.to_string(),
        _ => next.escape_default().to_string(),
    };
    comment.chars().map(shown).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_stays_text() {
        let texts = json!([{"value": "é\n\"\u{2028}", "type": "no", "name": "1e3", "path": "it's: #"}]);
        let rule = json!({"#": "a\nkind: B\u{2028}", "matches": texts, "timeouts": {}});
        let out = document(&json!({"rules": [rule]})).unwrap();
        let lines = [
            "rules:",
            "  - matches:",
            r"      # a\nkind: B\u{2028}",
            r#"      - type: "no""#,
            r#"        name: "1e3""#,
            r#"        path: "it's: #""#,
            r#"        value: "é\n\"\L""#,
            "    timeouts: {}",
        ];
        assert_eq!(Vec::from_iter(out.lines()), lines);
    }
}
