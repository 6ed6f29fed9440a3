//! Finds the files that rules name by their paths in ingress-nginx's image. One that is mounted there is used.

use std::path::Path;

use compiler::firewall_rules::{CORE_RULE_SET_FOLDER, DEFAULTS_FILE, included};
use modsecurity::{ModSecurityError, Rules};
use postern_core::spec::RuleSource;

const DEFAULTS: &str = include_str!("defaults.conf");
/// Where Debian's `modsecurity-crs` has its settings, and its rules.
const SETTINGS_FOLDER: &str = "/etc/modsecurity/crs";
const RULES_FOLDER: &str = "/usr/share/modsecurity-crs";
const WHOLE_SET: &str = "nginx-modsecurity.conf";
const PARTS: [&str; 4] = [
    "crs-setup.conf",
    "rules/REQUEST-900-EXCLUSION-RULES-BEFORE-CRS.conf",
    "rules/*.conf",
    "rules/RESPONSE-999-EXCLUSION-RULES-AFTER-CRS.conf",
];

/// Each source is added by itself, as nginx adds them, which decides whose settings win.
pub fn parse(sources: &[RuleSource]) -> Result<Rules, String> {
    let mut rules = Rules::new();
    for source in sources {
        let text = match source {
            RuleSource::Defaults => include(DEFAULTS_FILE),
            RuleSource::CoreRuleSet => include(&format!("{CORE_RULE_SET_FOLDER}{WHOLE_SET}")),
            RuleSource::Text(text) => {
                text.lines().map(|line| included(line).map_or_else(|| format!("{line}\n"), include)).collect()
            }
        };
        rules.add_plain(&text).map_err(|error| match error {
            ModSecurityError::RulesAddPlain(cause) => cause
                .replace("Rules error. File: <<reference missing or not informed>>. ", "")
                .trim()
                .to_owned(),
            other => other.to_string(),
        })?;
    }
    Ok(rules)
}

fn include(file: &str) -> String {
    let in_set =
        file.strip_prefix(CORE_RULE_SET_FOLDER).filter(|_| !Path::new(CORE_RULE_SET_FOLDER).exists());
    match in_set {
        Some(WHOLE_SET) => PARTS.map(include_part).concat(),
        Some(part) => include_part(part),
        None if file == DEFAULTS_FILE && !Path::new(file).exists() => DEFAULTS.to_owned(),
        None => format!("Include {file}\n"),
    }
}

fn include_part(part: &str) -> String {
    let setting = Path::new(SETTINGS_FOLDER).join(part.trim_start_matches("rules/"));
    let path = if setting.exists() { setting } else { Path::new(RULES_FOLDER).join(part) };
    format!("Include {}\n", path.display())
}
