//! An Ingress's firewall: its own rules, and then the ConfigMap's.

use std::sync::Arc;

use postern_core::spec::{Firewall, FirewallEngine, RuleSource};

use super::references::RuleError;
use super::translate::Translator;
use crate::annotations::FirewallSettings;
use crate::{Code, Diagnostic};

pub(super) fn load(translator: &mut Translator) -> Result<Option<Arc<Firewall>>, RuleError> {
    let (own, global) = (&translator.settings.firewall, translator.globals.firewall.as_ref());
    let is_on = own.is_on.unwrap_or(global.is_some());
    let Some(engine) = translator.options.capabilities.firewall.filter(|_| is_on) else {
        if own.is_on.is_none() && own.is_asked_for() {
            let annotation =
                if own.rules.is_some() { "modsecurity-snippet" } else { "enable-owasp-core-rules" };
            let cause = "the firewall is not turned on, so this has no effect, as in ingress-nginx";
            let diagnostic = Diagnostic::new(Code::SnippetNotice, cause, "add `enable-modsecurity`");
            translator.report_annotation(annotation, diagnostic);
        }
        return Ok(None);
    };
    build(own, None, global, engine)
}

/// `first` goes before all other rules, so its settings win.
pub(crate) fn build(
    own: &FirewallSettings,
    first: Option<RuleSource>,
    global: Option<&Arc<Firewall>>,
    engine: &dyn FirewallEngine,
) -> Result<Option<Arc<Firewall>>, RuleError> {
    if *own == FirewallSettings::default() {
        return Ok(global.cloned());
    }
    let sources =
        Vec::from_iter(first.into_iter().chain(own.sources(global.map_or(&[], |global| &global.sources))));
    let rules = engine.load(&sources).map_err(|error| RuleError {
        cause: format!("the firewall's rules do not load: {error}"),
        fix: "correct the rules",
    })?;
    Ok(Some(Arc::new(Firewall {
        sources,
        rules,
        transaction_id: own.transaction_id.clone(),
        is_global: false,
    })))
}
