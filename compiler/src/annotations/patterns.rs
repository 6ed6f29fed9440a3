//! The regular expressions in annotations, found without building any.

use super::NGINX;
use super::hosts::alias_names;
use crate::snippets;

/// The source of each pattern that parsing the annotation might build.
pub(crate) fn patterns_in(key: &str, value: &str) -> Vec<String> {
    match key.strip_prefix(NGINX) {
        Some("canary-by-header-pattern" | "auth-tls-match-cn") => vec![value.trim().to_owned()],
        Some("server-alias") => {
            alias_names(value).filter_map(|name| name.strip_prefix('~')).map(str::to_owned).collect()
        }
        Some("configuration-snippet" | "server-snippet" | "auth-snippet") => snippets::patterns_in(value),
        _ => Vec::new(),
    }
}
