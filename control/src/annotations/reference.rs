//! The reference page, written from the declarations.

use super::{Annotation, BRIDGE, GROUPS, NGINX, OnInvalid, POSTERN};

const SHORT_PREFIXES: [(&str, &str); 3] = [(POSTERN, "postern"), (BRIDGE, "bridge"), (NGINX, "nginx")];

/// The text of `docs/annotations.md`.
pub fn reference_page() -> String {
    let mut page = String::from(
        "# Annotations\n\n\
         <!-- Generated from control/src/annotations. To update: UPDATE_DOCS=1 cargo test --workspace --test control reference -->\n\n\
         An annotation applies to the routes of its own Ingress, unless this page says otherwise. Every invalid value \
         gets a [diagnostic](routing.md#diagnostics). Where ours and the bridge's are both set, ours wins. \
         The tables shorten the prefixes:\n\n\
         | Short | Prefix |\n|---|---|\n",
    );
    page.extend(SHORT_PREFIXES.map(|(prefix, short)| format!("| {short} | `{prefix}` |\n")));
    for group in GROUPS {
        page += &format!("\n## {}\n\n{}\n\n", group.title, group.introduction);
        page += "| Prefix | Name | Meaning | Example | If invalid |\n|---|---|---|---|---|\n";
        let (bridged, others): (Vec<_>, Vec<_>) =
            group.annotations.iter().partition(|entry| entry.prefix == BRIDGE);
        page.extend(others.into_iter().chain(bridged).map(row));
    }
    page
}

fn row(annotation: &Annotation) -> String {
    let Annotation { prefix, name, doc, example, on_invalid, .. } = annotation;
    let short = SHORT_PREFIXES.iter().find(|(long, _)| long == prefix).map_or(*prefix, |(_, short)| short);
    let invalid = match on_invalid {
        OnInvalid::UseDefault => "the default is used",
        OnInvalid::KeepLastValid => {
            "the last valid value is used; with none, the Ingress's routes answer 503"
        }
        OnInvalid::Close(closure) => closure.effect(),
    };
    format!("| {short} | `{name}` | {doc} | `{example}` | {invalid} |\n")
}
