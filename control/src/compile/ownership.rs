//! Host ownership: with the option on, a host belongs to the namespace of the oldest Ingress that names it.

use std::sync::Arc;

use foldhash::HashMap;
use proxy::spec::{HostPattern, Name};

use super::Report;
use super::ingress::Translated;
use crate::{Code, Diagnostic, Field, Options};

/// Empty when the option is off.
#[derive(Default)]
pub(super) struct Owners<'a>(HashMap<&'a HostPattern, &'a Name>);

impl<'a> Owners<'a> {
    /// `ingresses` are oldest first.
    pub fn new(ingresses: &'a [Arc<Translated>], options: &Options, report: &mut Report) -> Self {
        let mut owners = Self::default();
        if !options.host_ownership {
            return owners;
        }
        for translated in ingresses {
            for (host, field) in named_hosts(translated) {
                let owner = *owners.0.entry(host).or_insert(translated.namespace());
                if owner != translated.namespace() {
                    let cause =
                        format!("the host `{host}` belongs to the namespace `{owner}`, so this is refused");
                    let fix = "use another host, or move the Ingress to that namespace";
                    report.add(
                        translated.ingress.blame(field, Diagnostic::new(Code::HostNotOwned, cause, fix)),
                    );
                }
            }
        }
        owners
    }

    pub fn of(&self, host: &HostPattern) -> Option<&'a Name> {
        self.0.get(host).copied()
    }

    /// Another namespace whose names an alias would take. Aliases with a star come before wildcard rules.
    pub fn other_owner_within(&self, alias: &HostPattern, ingress: &Translated) -> Option<&'a Name> {
        let is_taken = |host: &HostPattern| match (alias, host) {
            (HostPattern::Suffix(end), HostPattern::OneLabel(parent)) => {
                format!(".{parent}").ends_with(&format!(".{end}"))
            }
            (HostPattern::Leading(_), HostPattern::OneLabel(_)) => true,
            _ => alias == host,
        };
        self.0
            .iter()
            .filter(|(host, owner)| **owner != ingress.namespace() && is_taken(host))
            .map(|(_, owner)| *owner)
            .min()
    }

    pub fn admits(&self, host: &HostPattern, ingress: &Translated) -> bool {
        self.of(host).is_none_or(|owner| owner == ingress.namespace())
    }
}

fn named_hosts(translated: &Translated) -> impl Iterator<Item = (&HostPattern, Field)> {
    let rules = translated.rules.iter().map(|rule| (&rule.host, Field::Host { rule: rule.position }));
    let tls = translated.tls.iter();
    rules.chain(
        tls.flat_map(|entry| entry.hosts.iter().flatten().map(|host| (host, Field::Tls(entry.position)))),
    )
}
