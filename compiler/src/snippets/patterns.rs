//! The regular expressions in a snippet, found without building any.

use postern_core::spec::pattern_states;

use super::syntax::{self, Directive};

/// One word for each directive that may have a pattern: its largest, read as a pattern.
pub(crate) fn patterns_in(text: &str) -> Vec<String> {
    let mut found = Vec::new();
    collect(&syntax::parse(text, syntax::ANNOTATION).unwrap_or_default(), &mut found);
    found
}

fn collect(directives: &[Directive], found: &mut Vec<String>) {
    for directive in directives {
        let words = directive.words();
        if matches!(&*directive.name, "if" | "rewrite" | "location") {
            // The last word of an `if` may have the condition's bracket on it.
            let readings = words.iter().flat_map(|word| [word, word.strip_suffix(')').unwrap_or(word)]);
            found.extend(readings.max_by_key(|source| pattern_states(source)).map(str::to_owned));
        } else if matches!(&*directive.name, "gzip_disable" | "proxy_cookie_flags" | "charset") {
            found.extend(words.iter().map(|word| word.trim_start_matches('~').to_owned()));
        } else if words.contains(&"-t") {
            found.push(words.join("|").replace(|it: char| !it.is_ascii_alphanumeric(), "_"));
        }
        collect(directive.block.as_deref().unwrap_or_default(), found);
    }
}
