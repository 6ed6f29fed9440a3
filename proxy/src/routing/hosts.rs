//! A map from host patterns, searched by name. Routes and certificates both use it.

use foldhash::HashMap;

use crate::spec::{HostPattern, Name};

pub struct HostMap<T> {
    exact: HashMap<Name, T>,
    one_label: HashMap<Name, T>,
    any: Option<T>,
}

impl<T> HostMap<T> {
    /// The value of the most specific pattern that covers `name`.
    pub fn find(&self, name: &str) -> Option<&T> {
        self.exact.get(name).or_else(|| self.find_wildcard(name)).or(self.any.as_ref())
    }

    pub fn get(&self, pattern: &HostPattern) -> Option<&T> {
        match pattern {
            HostPattern::Exact(name) => self.exact.get(name),
            HostPattern::OneLabel(parent) => self.one_label.get(parent),
            HostPattern::Any => self.any.as_ref(),
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.exact.values().chain(self.one_label.values()).chain(&self.any)
    }

    fn find_wildcard(&self, name: &str) -> Option<&T> {
        let (label, parent) = name.split_once('.')?;
        let is_label = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
        self.one_label.get(parent).filter(|_| is_label)
    }
}

impl<T> Default for HostMap<T> {
    fn default() -> Self {
        Self { exact: HashMap::default(), one_label: HashMap::default(), any: None }
    }
}

impl<'a, T> FromIterator<(&'a HostPattern, T)> for HostMap<T> {
    fn from_iter<I: IntoIterator<Item = (&'a HostPattern, T)>>(entries: I) -> Self {
        let (entries, mut map) = (entries.into_iter(), Self::default());
        map.exact.reserve(entries.size_hint().0);
        for (pattern, value) in entries {
            match pattern {
                HostPattern::Exact(name) => map.exact.insert(name.clone(), value),
                HostPattern::OneLabel(parent) => map.one_label.insert(parent.clone(), value),
                HostPattern::Any => map.any.replace(value),
            };
        }
        map
    }
}
