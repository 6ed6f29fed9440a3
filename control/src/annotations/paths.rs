//! How paths are matched and rewritten.

use proxy::spec::Anchor;

use super::{Annotation, Group, OnInvalid, POSTERN, Refusal, Settings, not_one_of};
use crate::compile::literal;

pub(super) const GROUP: Group = Group {
    title: "Paths",
    introduction: "[Routing](routing.md) has the rules that these change.",
    annotations: &[
        Annotation {
            prefix: POSTERN,
            name: "replace-prefix",
            doc: "Replaces what a Prefix or Exact path matched, and keeps the rest as the client wrote it. With `/` \
                  on the Prefix `/booking`, `/booking/step/2` arrives as `/step/2`. Patterns and default backends \
                  are not rewritten.",
            example: "/v2",
            on_invalid: OnInvalid::UseDefault,
            parse: replace_prefix,
        },
        Annotation {
            prefix: POSTERN,
            name: "path-regex",
            doc: "Reads every ImplementationSpecific path as a case-sensitive regex, matched at the `start` of the \
                  path, `anywhere` in it, or on the `whole` of it.",
            example: "whole",
            on_invalid: OnInvalid::UseDefault,
            parse: |value, settings| {
                settings.path_regex = Some(match value.trim() {
                    "start" => Anchor::Start,
                    "anywhere" => Anchor::Anywhere,
                    "whole" => Anchor::Whole,
                    _ => return Err(not_one_of(value, "`start`, `anywhere` or `whole`")),
                });
                Ok(())
            },
        },
    ],
};

fn replace_prefix(value: &str, settings: &mut Settings) -> Result<(), Refusal> {
    // Gateway API gives the empty replacement the meaning of `/`.
    let prefix = Some(value.trim()).filter(|prefix| !prefix.is_empty()).unwrap_or("/");
    let is_path_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~!$&'()*+,;=:@%".contains(&byte);
    let escapes_are_valid =
        prefix.split('%').skip(1).all(|rest| literal::escaped_byte(rest.as_bytes()).is_some());
    if !prefix.bytes().all(is_path_byte) || !escapes_are_valid || literal::parse(prefix).is_err() {
        return Err(not_one_of(
            value,
            "a URL path that starts with `/` and has no query, `//` or dot segment",
        ));
    }
    settings.replace_prefix = Some(prefix.into());
    Ok(())
}
