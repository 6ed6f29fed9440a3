//! The operator's leave for other namespaces to use a host.

use std::str::FromStr;

use postern_core::spec::{HostPattern, Name};

use crate::is_dns_name;

/// One `HOST[=NAMESPACE]`. The host is a name, `*.name` for everything below a name, or `*` for every host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedHost {
    host: HostPattern,
    /// Without it, every namespace.
    namespace: Option<Name>,
}

impl SharedHost {
    pub(crate) fn covers(&self, host: &HostPattern, namespace: &str) -> bool {
        let is_below =
            |name: &str, parent: &str| name.strip_suffix(parent).is_some_and(|it| it.ends_with('.'));
        let has_host = match (&self.host, host) {
            (HostPattern::Any, _) => true,
            (HostPattern::Suffix(parent), HostPattern::Exact(name)) => is_below(name, parent),
            (HostPattern::Suffix(parent), HostPattern::OneLabel(name) | HostPattern::Suffix(name)) => {
                name == parent || is_below(name, parent)
            }
            (shared, host) => shared == host,
        };
        has_host && self.namespace.as_deref().is_none_or(|only| only == namespace)
    }
}

impl FromStr for SharedHost {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let (host, namespace) =
            text.split_once('=').map_or((&*text, None), |(host, only)| (host, Some(only)));
        let name = |name: &str| {
            is_dns_name(name).then(|| Name::from(name)).ok_or(
                "write a host such as `shop.example.com`, `*.example.com` or `*`, and perhaps `=NAMESPACE` after it",
            )
        };
        let host = match host.strip_prefix("*.") {
            _ if host == "*" => HostPattern::Any,
            Some(parent) => HostPattern::Suffix(name(parent)?),
            None => HostPattern::Exact(name(host)?),
        };
        Ok(Self { host, namespace: namespace.map(name).transpose()? })
    }
}
