//! ModSecurity. A build without it closes the routes that ask for it.

use postern_core::spec::{Name, RuleSource, Template};

use super::{ClosedScope, Group, Settings, fail_closed, set, tuning};
use crate::firewall_rules::screen;
use crate::values::{Parsed, Refusal, boolean, template};

/// Of an Ingress, or of the ConfigMap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FirewallSettings {
    /// Set before parsing.
    pub lacks_engine: bool,
    pub is_on: Option<bool>,
    pub has_core_rules: bool,
    pub rules: Option<Name>,
    pub transaction_id: Option<Template>,
}

pub(super) const GROUP: Group = Group {
    title: "Firewall",
    introduction: "These need [the build with ModSecurity](firewall.md), and are invalid without it.",
    annotations: &[
        fail_closed(ClosedScope::Routes, "enable-modsecurity", "true", |value, settings| {
            settings.firewall.switch(value).map(|is_on| settings.firewall.is_on = Some(is_on))
        })
        .in_policy()
        .doc("Inspect requests and responses. `false` opts out of the ConfigMap's firewall."),
        fail_closed(ClosedScope::Routes, "enable-owasp-core-rules", "true", |value, settings| {
            settings.firewall.switch(value).map(|is_on| settings.firewall.has_core_rules = is_on)
        })
        .in_policy()
        .doc("Add the Core Rule Set."),
        fail_closed(ClosedScope::Routes, "modsecurity-snippet", "SecRuleEngine On", rules)
            .in_policy()
            .doc("Rules and settings, in place of the usual settings. It needs `--allow-snippets`."),
        tuning(
            "modsecurity-transaction-id",
            "$request_id",
            set!(firewall.transaction_id = template, with variables),
        )
        .in_policy()
        .doc("Names the request in the firewall's log lines, in place of its X-Request-ID."),
    ],
};

impl FirewallSettings {
    pub(crate) fn switch(&self, value: &str) -> Parsed<bool> {
        let is_on = value.trim() != "off" && boolean(value)?;
        if is_on && self.lacks_engine { Err(needs_engine()) } else { Ok(is_on) }
    }

    pub(crate) fn is_asked_for(&self) -> bool {
        self.is_on.unwrap_or(self.has_core_rules || self.rules.is_some())
    }

    /// In the order in which ingress-nginx loads them. `outer` are those of the ConfigMap, if it turns the firewall on.
    pub(crate) fn sources(&self, outer: &[RuleSource]) -> Vec<RuleSource> {
        let own =
            self.rules.clone().map(RuleSource::Text).or(outer.is_empty().then_some(RuleSource::Defaults));
        let core = (self.has_core_rules && !outer.contains(&RuleSource::CoreRuleSet))
            .then_some(RuleSource::CoreRuleSet);
        // The same rules cannot be loaded twice.
        own.into_iter().filter(|own| !outer.contains(own)).chain(core).chain(outer.iter().cloned()).collect()
    }
}

pub(crate) fn needs_engine() -> Refusal {
    Refusal::WithFix {
        cause: "this build of postern has no firewall".to_owned(),
        fix: "use the `waf` image or build with `--features waf`, or put a firewall in front and remove this"
            .to_owned(),
    }
}

fn rules(text: &str, settings: &mut Settings) -> Parsed<()> {
    if settings.firewall.lacks_engine {
        return Err(needs_engine());
    }
    settings.snippets.check_allowed()?;
    screen(text).map(|rules| settings.firewall.rules = Some(rules.into()))
}
