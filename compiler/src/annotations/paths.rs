//! How paths are matched and rewritten.

use http::StatusCode;
use postern_core::spec::{AfterRewrite, Anchor, Encoding, Name, PathRewrite, Pattern, Step, Template};

use super::{Annotation, Group, OnInvalid, POSTERN, Settings, State, set, tuning};
use crate::literal;
use crate::snippets::with_numbered_groups;
use crate::values::{Parsed, Refusal, boolean, location_with, not_one_of};

#[derive(Clone, Debug, PartialEq)]
pub struct RewriteTarget {
    pub text: Name,
    path: Template,
    query: Option<Template>,
}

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
            state: State::Supported,
            is_convertible: true,
            is_in_policy: false,
            on_invalid: OnInvalid::UseDefault,
            parse: replace_prefix,
        },
        Annotation {
            prefix: POSTERN,
            name: "path-regex",
            doc: "Reads every ImplementationSpecific path as a case-sensitive regex, matched at the `start` of the \
                  path, `anywhere` in it, or on the `whole` of it.",
            example: "whole",
            state: State::Supported,
            is_convertible: true,
            is_in_policy: false,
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
        tuning("use-regex", "true", set!(use_regex = boolean)).convertible()
            .doc("Makes the Ingress's paths caseless regexes, anchored at the start. In the ingress-nginx dialect it \
                  does so to every path of the host."),
        tuning("rewrite-target", "/$2", rewrite_target).convertible()
            .doc("Replaces the whole path, with `$1` to `$9` or `$name` for captures, and implies `use-regex`. A target equal to \
                  the path does nothing, and one that starts with a scheme is a 302."),
    ],
};

impl RewriteTarget {
    pub(crate) fn step(&self, pattern: Pattern, encoding: Encoding) -> Step {
        let is_redirect = ["http://", "https://", "$scheme"].iter().any(|start| self.text.starts_with(start));
        Step::Rewrite(Box::new(PathRewrite {
            path: with_numbered_groups(&self.path, &pattern),
            query: self.query.as_ref().map(|query| with_numbered_groups(query, &pattern)),
            pattern,
            keep_query: !self.text.ends_with('?'),
            encoding,
            then: if is_redirect { AfterRewrite::Redirect(StatusCode::FOUND) } else { AfterRewrite::Break },
        }))
    }
}

fn rewrite_target(value: &str, settings: &mut Settings) -> Parsed<()> {
    let (text, defined) = (value.trim(), &settings.defined | &settings.path_groups);
    let kept = text.strip_suffix('?').unwrap_or(text);
    let (path, query) = kept.split_once('?').unwrap_or((kept, ""));
    let query = (!query.is_empty()).then(|| location_with(query, &defined)).transpose()?;
    settings.rewrite_target =
        Some(RewriteTarget { text: text.into(), path: location_with(path, &defined)?, query });
    Ok(())
}

fn replace_prefix(value: &str, settings: &mut Settings) -> Result<(), Refusal> {
    let Some(prefix) = literal::replacement(value.trim()) else {
        return Err(not_one_of(
            value,
            "a URL path that starts with `/` and has no query, `//` or dot segment",
        ));
    };
    settings.replace_prefix = Some(prefix.into());
    Ok(())
}
