//! The reference page, written from the declarations.

use crate::annotations::{Annotation, BRIDGE, GROUPS, NGINX, OnInvalid, POSTERN, State};
use crate::configmap::Key;

const SHORT_PREFIXES: [(&str, &str); 3] = [(POSTERN, "postern"), (BRIDGE, "bridge"), (NGINX, "nginx")];

/// The text of `docs/annotations.md`.
pub fn reference_page() -> String {
    let mut page = String::from(
        "# Annotations and ConfigMap keys\n\n\
         <!-- Generated from compiler/src/annotations and compiler/src/configmap. To update: UPDATE_DOCS=1 cargo test --workspace --test compiler reference -->\n\n\
         An annotation applies to the routes of its own Ingress, in either dialect, unless this page says otherwise. \
         Every invalid value and unknown name gets a [diagnostic](diagnostics.md). Where postern's annotation and another are \
         both set, postern's wins. [Differences from ingress-nginx](ingress-nginx-differences.md) has a page of its own.\n\n\
         The Converted column says whether [`postern convert`](convert.md) carries the effect to Gateway API. Its report \
         names each annotation and supported key that it leaves out, and any part of the others that it cannot express.\n\n\
         | ingress-nginx's | Supported | Not needed | Not supported | All |\n|---|---|---|---|---|\n",
    );
    page += &counts(
        "Annotations",
        Annotation::all().filter(|entry| entry.prefix == NGINX).map(|entry| entry.state),
    );
    page += &counts("[ConfigMap keys](#configmap-keys) listed here", Key::all().map(Key::state));
    page += "\nThe tables shorten the prefixes:\n\n| Short | Prefix |\n|---|---|\n";
    page.extend(SHORT_PREFIXES.map(|(prefix, short)| format!("| {short} | `{prefix}` |\n")));
    for group in GROUPS {
        page += &format!("\n## {}\n\n{}\n\n", group.title, group.introduction);
        page += "| Prefix | Name | State | Meaning | Example | If invalid | Converted |\n|---|---|---|---|---|---|---|\n";
        let (bridged, others): (Vec<_>, Vec<_>) =
            group.annotations.iter().partition(|entry| entry.prefix == BRIDGE);
        page.extend(others.into_iter().chain(bridged).map(row));
    }
    page += "\n## ConfigMap keys\n\n\
             `--configmap NS/NAME` names the ConfigMap, and changes to it apply at once. A key that is set applies to \
             the Ingresses of both dialects, and an empty one is unset. Any other key has no effect, and gets a warning. \
             While the ConfigMap is missing or an access rule is invalid, its last good value is used; with none, the proxy \
             does not become ready. Any other invalid value gives way to the default.\n\n\
             | Key | State | Meaning | Converted |\n|---|---|---|---|\n";
    page.extend(Key::all().map(|key| {
        let fail_closed = if key.fails_closed() { ", guard" } else { "" };
        format!(
            "| `{}` | {}{fail_closed} | {} | {} |\n",
            key.name,
            key.state().name(),
            key.meaning(),
            converted(key.is_convertible())
        )
    }));
    page
}

fn counts(title: &str, states: impl Iterator<Item = State>) -> String {
    let states: Vec<_> = states.collect();
    let [supported, not_needed, unsupported] = [State::Supported, State::NotNeeded, State::Unsupported]
        .map(|wanted| states.iter().filter(|state| **state == wanted).count());
    format!("| {title} | {supported} | {not_needed} | {unsupported} | {} |\n", states.len())
}

fn row(annotation: &Annotation) -> String {
    let Annotation { prefix, name, doc, example, state, is_convertible, on_invalid, .. } = annotation;
    let short = SHORT_PREFIXES.iter().find(|(long, _)| long == prefix).map_or(*prefix, |(_, short)| short);
    let invalid = match on_invalid {
        OnInvalid::UseDefault if *state != State::Supported => "no effect",
        OnInvalid::UseDefault => "the default is used",
        OnInvalid::KeepLastValid => {
            "the last valid value is used; with none, the Ingress's routes return 503"
        }
        OnInvalid::Close(closed_scope) => closed_scope.effect(),
    };
    let (state, example) = (state.name(), example.replace('|', "\\|"));
    format!(
        "| {short} | `{name}` | {state} | {doc} | `{example}` | {invalid} | {} |\n",
        converted(*is_convertible)
    )
}

fn converted(is_convertible: bool) -> &'static str {
    if is_convertible { "yes" } else { "no" }
}
