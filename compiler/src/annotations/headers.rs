//! Header rules, in the JSON of Gateway API's header filter. Values may be credentials, so no message has one.

use http::{HeaderName, HeaderValue};
use postern_core::spec::{HeaderRules, is_reserved_header};
use serde::Deserialize;
use serde_json::Value;

use super::{Annotation, BRIDGE, Group, OnInvalid, POSTERN, State};
use crate::values::Refusal;

const MAX_ENTRIES: usize = 16;
const MAX_NAME_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 4096;
const SHAPE: &str = "the JSON must be an object with only `set` and `add` (lists of objects with a string \
                     `name` and `value`) and `remove` (a list of names)";

pub(super) const GROUP: Group = Group {
    title: "Headers",
    introduction: "The value is a JSON object with any of `set`, `add` and `remove`. Each list holds at most 16 \
                   entries, and there is at least one in all. A name is an HTTP token of at most 256 bytes, and \
                   appears once, ignoring case. A value is at most 4,096 bytes, with no control character but tab. \
                   Framing and hop-by-hop headers, such as Content-Length and Connection, are refused.",
    annotations: &[
        Annotation { prefix: BRIDGE, doc: "The same as postern's own annotation.", ..REQUEST },
        REQUEST,
        Annotation { prefix: BRIDGE, doc: "The same as postern's own annotation.", ..RESPONSE },
        RESPONSE,
    ],
};

const REQUEST: Annotation = Annotation {
    prefix: POSTERN,
    name: "request-headers",
    doc: "Edits the request. It runs after the forwarded headers are set, so it can override them.",
    example: r#"{"set":[{"name":"X-Env","value":"prod"}],"remove":["X-Debug"]}"#,
    state: State::Supported,
    is_convertible: true,
    is_in_policy: false,
    on_invalid: OnInvalid::KeepLastValid,
    parse: |value, settings| rules(value).map(|rules| settings.request_headers = Some(rules)),
};

const RESPONSE: Annotation = Annotation {
    prefix: POSTERN,
    name: "response-headers",
    doc: "Edits the response.",
    example: r#"{"add":[{"name":"Vary","value":"Origin"}],"remove":["X-Powered-By"]}"#,
    state: State::Supported,
    is_convertible: true,
    is_in_policy: false,
    on_invalid: OnInvalid::KeepLastValid,
    parse: |value, settings| rules(value).map(|rules| settings.response_headers = Some(rules)),
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    set: Vec<Entry>,
    add: Vec<Entry>,
    remove: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    value: String,
}

fn rules(json: &str) -> Result<HeaderRules, Refusal> {
    decode(json).and_then(|written| validate(&written)).map_err(Refusal::Invalid)
}

fn decode(json: &str) -> Result<Written, String> {
    let tree: Value = serde_json::from_str(json).map_err(|error| {
        format!("it is not valid JSON at line {}, column {}", error.line(), error.column())
    })?;
    // serde would also read a struct from a list of its fields.
    let mut entries = ["set", "add"].into_iter().filter_map(|list| tree[list].as_array()).flatten();
    if !tree.is_object() || !entries.all(Value::is_object) {
        return Err(SHAPE.to_owned());
    }
    // The text is read again because the tree has lost any repeated field.
    serde_json::from_str(json).map_err(|error| match error.to_string() {
        message if message.starts_with("duplicate field") => format!("the JSON has a {message}"),
        _ => SHAPE.to_owned(),
    })
}

fn validate(written: &Written) -> Result<HeaderRules, String> {
    let lengths = [written.set.len(), written.add.len(), written.remove.len()];
    if lengths == [0; 3] {
        return Err("it has no entry in `set`, `add` or `remove`".to_owned());
    }
    if lengths.iter().any(|length| *length > MAX_ENTRIES) {
        return Err(format!("one of its lists has more than {MAX_ENTRIES} entries"));
    }
    let mut seen = Vec::new();
    let mut pairs = |list: &str, entries: &[Entry]| -> Result<Vec<_>, String> {
        let pair = |(position, entry): (usize, &Entry)| {
            let pair = name(&entry.name, &mut seen).and_then(|name| Ok((name, value(&entry.value)?)));
            pair.map_err(|cause| format!("{list}[{position}] {cause}"))
        };
        entries.iter().enumerate().map(pair).collect()
    };
    let (set, add) = (pairs("set", &written.set)?, pairs("add", &written.add)?);
    let remove = written.remove.iter().enumerate();
    let remove = remove
        .map(|(position, text)| name(text, &mut seen).map_err(|cause| format!("remove[{position}] {cause}")));
    Ok(HeaderRules { remove: remove.collect::<Result<_, _>>()?, set, add })
}

fn name(text: &str, seen: &mut Vec<HeaderName>) -> Result<HeaderName, String> {
    let is_token =
        text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte));
    let name = HeaderName::try_from(text).ok().filter(|_| is_token && text.len() <= MAX_NAME_BYTES);
    let name =
        name.ok_or_else(|| format!("has a name that is not an HTTP token of 1 to {MAX_NAME_BYTES} bytes"))?;
    if is_reserved_header(&name) {
        return Err(format!("names `{name}`, which is a framing or hop-by-hop header"));
    }
    if seen.contains(&name) {
        return Err(format!("names `{name}` a second time"));
    }
    seen.push(name.clone());
    Ok(name)
}

fn value(text: &str) -> Result<HeaderValue, String> {
    if text.len() > MAX_VALUE_BYTES {
        return Err(format!("has a value of more than {MAX_VALUE_BYTES} bytes"));
    }
    // HTTP/2 forbids the spaces around a value that HTTP/1 ignores.
    let mut value = HeaderValue::from_bytes(text.trim_matches([' ', '\t']).as_bytes())
        .map_err(|_| "has a control character in its value")?;
    value.set_sensitive(true);
    Ok(value)
}
